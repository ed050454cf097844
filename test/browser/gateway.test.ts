import { expect, jest, test } from '@jest/globals';
import { Divisions } from '../../services/divisions.ts';
import { start } from '../support/server.ts';
import { gateway } from '../upstreams/support.ts';
import { showApp, WITH_APPS } from './app-host.ts';

jest.setTimeout(60_000);

test.each([
  ['2025', '2026-07-28'],
  ['2026', '2025-11-25'],
] as const)('%s: the view of a %s upstream works behind a prefix', async (way, revision) => {
  const { mcp: target } = await start({ classes: [Divisions] });
  const entry = { include: ['*'], kinds: ['tools'], prefix: 'geo_' };
  const { join } = await gateway({ backend: { target } }, { entry, upstream: { revision } });
  const host = await join(way, { capabilities: WITH_APPS });
  const { view, calls } = await showApp(host, 'geo_find_division', { query: '朝阳', limit: 6 });
  await view.getByRole('button', { name: '211300' }).click();
  await view.getByText('双塔区', { exact: true }).waitFor();
  expect(calls).toEqual([{ name: 'list_subdivisions', arguments: { code: '211300' } }]);
});
