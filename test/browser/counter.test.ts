import { expect, test } from '@jest/globals';
import { Counter } from '../../docs/examples/counter/counter.ts';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { showApp, WITH_APPS } from './app-host.ts';

test("the manual's view calls its app-only tool", async () => {
  const client = await connect('2025', (await start({ classes: [Counter] })).mcp, {
    capabilities: WITH_APPS,
  });
  const { view, calls } = await showApp(client, 'show_counter');
  await view.getByRole('status').getByText('0').waitFor();
  await view.getByRole('button').click();
  await view.getByRole('status').getByText('1').waitFor();
  expect(calls).toEqual([{ name: 'add_one', arguments: {} }]);
}, 60_000);
