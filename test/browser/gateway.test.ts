import { expect, jest, test } from '@jest/globals';
import { Divisions } from '../../services/divisions.ts';
import { start } from '../support/server.ts';
import { gateway } from '../upstreams/support.ts';
import { showApp, WITH_APPS } from './app-host.ts';

jest.setTimeout(60_000);

test("an upstream's view works behind a prefix", async () => {
  const { mcp: target } = await start({ classes: [Divisions] });
  const entry = { include: ['*'], kinds: ['tools'], prefix: 'geo_' };
  const { join } = await gateway({ backend: { target } }, { entry });
  const host = await join('2025', { capabilities: WITH_APPS });
  const { view, calls } = await showApp(host, 'geo_find_division', { query: '朝阳', limit: 6 });
  await view.getByRole('button', { name: '211300' }).click();
  await view.getByText('双塔区', { exact: true }).waitFor();
  expect(calls).toEqual([{ name: 'list_subdivisions', arguments: { code: '211300' } }]);
});
