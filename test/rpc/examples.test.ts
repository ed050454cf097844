// The shipped file and the manual's example, through the built command.
import { expect, test } from '@jest/globals';
import { berth, freePort } from '../support/berth.ts';
import { connect } from '../support/clients.ts';
import { dial } from './support.ts';

test('the shipped file serves its clock over http and trpc too', async () => {
  const env = { PORT: 0, METRICS_PORT: 0, HTTP_PORT: 0, TRPC_PORT: 0, ADMIN_PORT: 0 };
  const server = berth(['serve'], { env });
  const [, http] = await server.printed(/listening on (\S+) \(http\)/);
  const [, trpc] = await server.printed(/listening on (\S+) \(trpc\)/);
  const path = '/trpc.berth.Clock/current_time';
  const tokyo = { zone: 'Asia/Tokyo', time: expect.stringMatching(/\+09:00$/) };
  expect(await (await fetch(`${http}${path}?zone=Asia/Tokyo`)).json()).toMatchObject(tokyo);
  expect((await (await dial(trpc)).call(path, { zone: 'Asia/Tokyo' })).value).toMatchObject(tokyo);
});

test('the manual’s fleet calls its backend from a class and from the file', async () => {
  const env = { PORT: 0, TRPC_PORT: await freePort() };
  const server = berth(['serve', '--conf', 'docs/examples/fleet/mcp_config.yaml'], { env });
  const client = await connect('2026', (await server.printed(/Streamable HTTP: (\S+)/))[1]);
  const call = async (name: string, args: object) =>
    (await client.callTool({ name, arguments: args })).structuredContent;
  expect(await call('count_stock', { sku: 'tea' })).toEqual({ count: 12 });
  expect(await call('can_order', { sku: 'tea', count: 13 })).toEqual({ possible: false });
});
