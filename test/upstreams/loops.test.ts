import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { Backend, Context, Prompt, Service, Tool } from 'mcp-berth';
import { BERTH, freePort, project } from '../support/berth.ts';
import { connect, launch } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { gateway, raw, said, tool } from './support.ts';

const LOOP = 'leads back to the gateway in a loop';

class Next extends Backend('next') {}

let calls = 0;

@Service()
class Own {
  constructor(private readonly next: Next) {}

  @Tool()
  again(_: object, ctx: Context) {
    calls++;
    return this.next.call(ctx, 'again');
  }
  @Prompt()
  greet() {
    return 'Hello';
  }
}

/** A gateway that exposes nothing until `expose` is called, when whatever it leads to is up. */
async function leadingTo(target: number, port: number, prefix: string, entry?: object) {
  const client = {
    service: [{ name: 'next', protocol: 'mcp', target: `http://127.0.0.1:${target}/mcp`, ...entry }],
  };
  const running = await start({ onDisk: true, classes: [Own], client, service: { port } });
  const mcp = { expose: [{ backend: 'next', prefix, include: ['*'] }] };
  return { ...running, expose: () => running.reload({ service: { port, mcp } }) };
}

const namesOf = (entries) => entries.map(({ name }) => name).sort();

test.each([undefined, '2025-03-26'])('a gateway that lists itself in %s does so once', async (revision) => {
  const port = await freePort();
  const self = await leadingTo(port, port, 'self_', { mcp: { revision } });
  await self.expose();
  await until(() => self.logText().includes(LOOP));
  const client = await connect('2025', self.mcp);
  const { tools } = await client.listTools();
  expect(namesOf(tools)).toEqual(['again', 'self_again']);
  expect(JSON.stringify(tools)).not.toContain('mcp-berth/');
  expect(namesOf((await client.listPrompts()).prompts)).toEqual(['greet', 'self_greet']);
});

test('a gateway that lists itself as each caller does so once', async () => {
  const port = await freePort();
  const self = await leadingTo(port, port, 'self_', { credentials: { forward_headers: ['X-User'] } });
  await self.expose();
  const client = await connect('2025', self.mcp, { headers: { 'x-user': 'ann' } });
  expect(namesOf((await client.listTools()).tools)).toEqual(['again', 'self_again']);
  await until(() => self.logText().includes(LOOP));
});

test('two gateways that list each other stop after one round', async () => {
  const ports = [await freePort(), await freePort()];
  const [a, b] = [await leadingTo(ports[1], ports[0], 'b_'), await leadingTo(ports[0], ports[1], 'a_')];
  await Promise.all([a.expose(), b.expose()]);
  await until(() => a.logText().includes(LOOP) && b.logText().includes(LOOP));
  const client = await connect('2026', a.mcp);
  expect(namesOf((await client.listTools()).tools)).toEqual(['again', 'b_a_again', 'b_again']);
});

test('names stop growing behind a gateway that drops their marks', async () => {
  const tools = ['x', 'b_a_x', 'b_a_b_a_x', 'b_a_b_a_b_a_x'].map((name) => tool(name));
  const gw = await gateway(await raw({}, { over: 'http', tools }), {
    entry: { include: ['*'], prefix: 'a_' },
  });
  expect(namesOf((await (await gw.join()).listTools()).tools)).toEqual(['a_b_a_b_a_x', 'a_b_a_x', 'a_x']);
  await until(() => gw.logText().includes(LOOP));
});

test.each(['', 'a_'])('names that repeat by themselves are kept under the prefix %j', async (prefix) => {
  const up = await raw(
    { 'resources/list': () => ({ resources: [{ name: '8.8.8.8', uri: 'dns://google' }] }) },
    {
      over: 'http',
      tools: [tool('google_drive_google_drive_search')],
      capabilities: { tools: {}, resources: {} },
    },
  );
  const client = await (await gateway(up, { entry: { include: ['*'], prefix } })).join();
  expect(namesOf((await client.listTools()).tools)).toEqual([`${prefix}google_drive_google_drive_search`]);
  expect((await client.listResources()).resources.map(({ uri }) => uri)).toEqual(['dns://google']);
});

test('a gateway that is its own child starts one child', async () => {
  const mcp = { expose: [{ backend: 'self', prefix: 'self_', include: ['*'] }] };
  const log = { default: [{ writer: 'file', formatter: 'json', writer_config: { filename: 'all.log' } }] };
  const self = { name: 'self', protocol: 'mcp', command: [process.execPath, BERTH, 'stdio'] };
  const file = {
    server: { service: [{ name: 'trpc.a.b.C', protocol: 'http_no_protocol', port: 0, mcp }] },
    client: { service: [self] },
    plugins: { log },
  };
  const folder = project({ 'mcp_config.yaml': JSON.stringify(file) });
  const client = await launch('2025', [BERTH, 'stdio'], folder);
  expect((await client.listTools()).tools).toEqual([]);
  const logged = () => readFileSync(join(folder, 'all.log'), 'utf8');
  await until(
    () => logged().includes('started by the same command') && logged().includes('started the child'),
  );
  expect(logged().match(/started the child/g)).toHaveLength(1);
});

test('a call that goes round fails after eight gateways', async () => {
  const port = await freePort();
  const self = await leadingTo(port, port, 'self_');
  calls = 0;
  const result = await (await connect('2025', self.mcp)).callTool({ name: 'again' });
  expect([result.isError, calls]).toEqual([true, 9]);
  expect(said(result)).toContain('calling each other in a loop');
});
