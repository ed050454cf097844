// What an operator is told of upstreams: slips in the file, the commands' verdicts, and the metrics of calls.
import { expect, test } from '@jest/globals';
import { Backend, Service } from 'mcp-berth';
import { caller } from '../support/backend.ts';
import { berth, project } from '../support/berth.ts';
import { start, textOf } from '../support/server.ts';
import { fronting, gateway, upstream } from './support.ts';

const command = [process.execPath, '-e', 'process.exit(3)'];
const run = (args: string[], text: string) =>
  berth(args, { cwd: project({ 'mcp_config.yaml': text }) }).exited;
const refusal = (setup) =>
  start(setup).then(
    () => 'started',
    (error) => error.message,
  );

test.each([
  [{ backend: { isolation: 'caller' } }, /error: .*\.isolation: .*\n.*under the backend's `mcp`/],
  [{ backend: { transport: 'sse' } }, /error: .*\.transport: .*\n.*under the backend's `mcp`/],
  [{ backend: { isolaton: 'caller' } }, /error: .*\.isolaton: unknown key/],
  [{ entry: { methods: [{ method: 'a' }], isolation: 'caller' } }, /error: .*\.isolation: .*\n.*backend's/],
  [{ backend: { command: undefined, url: 'http://127.0.0.1:1' } }, /error: .*\.url: .*\n.*`target`/],
  [{ backend: { headers: { a: 'b' } } }, /error: .*\.headers: .*\n.*`credentials.headers`/],
  [{ backend: { disabled: true } }, /error: .*\.disabled: .*\n.*`mcp.expose`/],
  [{ backend: { disabledTools: ['a'] } }, /error: .*\.disabledTools: .*\n.*`exclude`/],
  [{ backend: { command: undefined } }, /error: .*needs a command or a target/],
  [{ backend: { protocol: 'trpc' } }, /error: .*is trpc\n.*Add protocol: mcp/],
  [{ entry: {} }, /selects nothing of up\n.*Add methods, include or read_only/],
])('%j is refused', async (slip, expected) => {
  expect(await refusal(fronting({ backend: { command } }, slip))).toMatch(expected);
});

test("other hosts' keys stay warnings elsewhere, and check finds an upstream that nothing uses", async () => {
  const service = [
    { name: 'old', target: 'ip://127.0.0.1:1', url: 'a', disabled: true, transport: 'b' },
    { name: 'idle', protocol: 'mcp', command },
  ];
  const text = `${textOf({ client: { service } })}mcpServers: { a: { command: b } }\n`;
  const { code, stderr } = await run(['check'], text);
  expect(stderr).toMatch(/warning: mcpServers: .*\n.*client\.service/);
  expect(stderr.match(/nothing exposes or injects \w+/g)).toEqual(['nothing exposes or injects idle']);
  expect(code).toBe(0);
});

test('tools and call fail with the reason when an upstream is down', async () => {
  const text = textOf(fronting({ backend: { command } }));
  for (const { code, stderr } of await Promise.all([run(['tools'], text), run(['call', 'echo'], text)])) {
    expect(stderr).toMatch(/^berth: the tools of up are missing: .*code 3/m);
    expect(code).toBe(1);
  }
});

class Up extends Backend('up') {}

@Service()
class Needy {
  constructor(readonly up: Up) {}
}

test('a refused reload does not blame an upstream that it never tried', async () => {
  const up = await upstream('2025-http');
  const gw = await gateway(up, { onDisk: true, classes: [Needy] });
  const renamed = gw.reload({
    service: { mcp: { expose: [{ backend: 'other', include: ['*'] }] } },
    client: { service: [{ name: 'other', protocol: 'mcp', ...up.backend }] },
  });
  await expect(renamed).rejects.toMatchObject({ problems: [{ severity: 'error' }] });
});

test("an upstream's calls are counted by its name, with no filter", async () => {
  const { backend, metric } = await caller(
    { protocol: 'mcp', ...(await upstream('2025-http')).backend },
    {},
    'up',
  );
  await metric('berth_upstream_up');
  for (const name of ['echo', 'echo', 'fail', 'refuse']) await backend.call(undefined, name).catch(() => {});
  await backend.call(undefined, 'wait', {}, undefined, { timeout: 50 }).catch(() => {});
  const count = (code: string) =>
    metric('berth_upstream_call_duration_seconds_count', {
      backend: 'up',
      mcp_method_name: 'tools/call',
      code,
    });
  expect(await Promise.all(['0', 'tool_error', '-32602', 'trpc_101'].map(count))).toEqual([2, 1, 1, 1]);
});

test.each([
  ['mcp', 'fs', 'fs'],
  ['restful', 'api.example.com', 'api.example.com'],
  ['restful', 'trpc.shop.orders.Orders', 'Orders'],
  ['http', 'plain', ''],
])('the prometheus filter labels the %s backend %s as "%s"', async (protocol, name, CalleeService) => {
  const { url } = await start();
  const target = protocol === 'http' ? url.replace('http', 'ip') : `${url}/none`;
  const { backend, metric } = await caller({ protocol, target, filter: ['prometheus'] }, {}, name);
  await backend.call(undefined, protocol === 'restful' ? 'GET /a' : 'a').catch(() => {});
  expect(await metric('Development_trpc_ClientFilter_requests', { CalleeService })).toBe(1);
});
