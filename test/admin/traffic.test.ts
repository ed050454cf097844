import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, test } from '@jest/globals';
import { binOf, Tally, Timeline } from '../../framework/admin/traffic/series.ts';
import { connect, WAYS } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { FILE_SECRET, MARKER, SECRET_SETTINGS, Shop } from './shop.ts';
import { startAdmin } from './support.ts';
import fc from 'fast-check';

async function serve(setup = {}) {
  const running = await startAdmin({ classes: [Shop], ...setup });
  const api = (path: string) => running.json(`/ui/api/${path}`);
  const list = async (query = '') => (await api(`calls?${query}`)).calls;
  /** A bare 2026-07-28 request, which is quick to repeat and lets each call name its client. */
  const call = async (name: string, args = {}, { client = 'bare', headers = {} } = {}) => {
    const _meta = {
      'io.modelcontextprotocol/protocolVersion': '2026-07-28',
      'io.modelcontextprotocol/clientInfo': { name: client, version: '1' },
      'io.modelcontextprotocol/clientCapabilities': {},
    };
    const response = await fetch(running.mcp, {
      method: 'POST',
      headers: {
        'content-type': 'application/json',
        accept: 'application/json, text/event-stream',
        'mcp-protocol-version': '2026-07-28',
        'mcp-method': 'tools/call',
        'mcp-name': name,
        ...headers,
      },
      body: JSON.stringify({
        jsonrpc: '2.0',
        id: 1,
        method: 'tools/call',
        params: { name, arguments: args, _meta },
      }),
    });
    await response.text();
  };
  const details = async () => Promise.all((await list()).map(({ id }) => api(`calls/${id}`)));
  return { ...running, api, list, call, details };
}

const names = (calls: any[]) => calls.map(({ name }) => name);

test('the figures equal the traffic sent, by tool, overall and by client', async () => {
  const { api, mcp } = await serve();
  for (const way of WAYS) {
    const client = await connect(way, mcp);
    await client.callTool({ name: 'wait', arguments: { ms: 30 } });
    await client.callTool({ name: 'refuse', arguments: { why: 'no' } });
  }
  for (const span of ['5m', '1h']) {
    const { methods, chart } = await api(`overview?span=${span}`);
    const [wait, refuse] = ['wait', 'refuse'].map((name) => methods.find((method) => method.name === name));
    expect([wait.calls, wait.failed, refuse.calls, refuse.failed]).toEqual([3, 0, 3, 3]);
    expect(wait.p50).toBeGreaterThan(25);
    expect(chart).toMatchObject({ calls: methods.reduce((sum, { calls }) => sum + calls, 0), failed: 3 });
    const { points } = (await api(`overview?span=${span}&method=${wait.id}`)).chart;
    expect(points.reduce((sum, { calls }) => sum + calls, 0)).toBe(3);
  }
  const { clients, services } = await api('overview');
  expect(
    clients.map(({ name, revision, transport, failed }) => [name, revision.slice(0, 4), transport, failed]),
  ).toEqual([
    ['test-client', '2026', 'streamable', 1],
    ['test-client', '2025', 'streamable', 1],
    ['test-client', '2025', 'sse', 1],
  ]);
  expect(services).toMatchObject([
    { mcp, protocol: 'http_no_protocol', sessions: { sse: 1, streamable: 1 } },
  ]);
});

test('an RPC is listed under its method, with its redacted bodies', async () => {
  const { url, details } = await serve({ service: { protocol: 'http' } });
  const body = JSON.stringify({ id: 7, card: MARKER });
  await fetch(`${url}/Shop/echo`, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
  await until(async () => (await details()).length > 0);
  const shown = { text: '{"id":7,"card":"[redacted]"}', cut: false };
  expect(await details()).toMatchObject([
    { name: 'echo', protocol: 'http', http: { status: 200 }, request: shown, response: shown },
  ]);
});

test('calls are filtered by tool, failure, slowness and id, newest first', async () => {
  const { api, list, call } = await serve();
  await call('wait', { ms: 120 });
  await call('refuse', { why: 'no' }, { headers: { 'x-request-id': 'mine' } });
  await call('echo');
  const echo = (await api('overview')).methods.find(({ name }) => name === 'echo');
  expect(names(await list())).toEqual(['echo', 'refuse', 'wait']);
  expect(names(await list(`method=${echo.id}`))).toEqual(['echo']);
  expect(names(await list('failed=1'))).toEqual(['refuse']);
  expect(names(await list('id=mine'))).toEqual(['refuse']);
  expect(names(await list('slower=100'))).toContain('wait');
  expect(await list('slower=60000')).toEqual([]);
});

test("a flood evicts neither slow calls nor another tool's last failure", async () => {
  const { list, call } = await serve({ admin: { rpcz: { capacity: 20 } } });
  await call('echo');
  await call('wait', { ms: 120 });
  await call('crash');
  for (let i = 0; i < 25; i++) await Promise.all([call('echo'), call('refuse', { why: 'no' })]);
  const kept = names(await list());
  expect(kept).toEqual(expect.arrayContaining(['wait', 'crash']));
  expect(kept.length).toBeLessThanOrEqual(21);
});

test('with a capacity of 0, calls are counted and not kept', async () => {
  const { api, list, call, status } = await serve({ admin: { rpcz: { capacity: 0 } } });
  await call('crash');
  expect(await list()).toEqual([]);
  expect(await status('/ui/api/calls/1')).toBe(404);
  expect((await api('overview')).chart.failed).toBe(1);
});

test('no secret is shown, wherever it was put', async () => {
  const { api, call, details, url, server } = await serve({
    service: SECRET_SETTINGS,
    register: (service) => service.handle('/plain', (_, res) => res.writeHead(201).end()),
  });
  server.admin.check('db', () => Promise.reject(new Error(`cannot sign in with ${FILE_SECRET}`)));
  const args = { shown: 'visible', deep: [{ api_key: MARKER }], card: MARKER, note: FILE_SECRET };
  await call('echo', args, {
    client: FILE_SECRET,
    headers: { authorization: `Bearer ${MARKER}`, 'x-request-id': FILE_SECRET },
  });
  await call('refuse', { why: `bad login ${FILE_SECRET}` });
  await call('crash');
  await call(FILE_SECRET);
  await fetch(`${url}/plain?token=${MARKER}&page=2`);
  const calls = await until(async () => ((await details()).length === 5 ? details() : undefined));
  expect(JSON.stringify([calls, await api('calls'), await api('overview')])).not.toContain(MARKER);

  const [plain, , crash, refuse, echo] = calls;
  expect(plain).toMatchObject({
    name: 'GET /plain',
    http: { url: '/plain?token=[redacted]&page=2', status: 201 },
  });
  expect(crash.failure.causes).toEqual([
    expect.stringMatching(/^Error: the ledger refused \[redacted]\n +at /),
    expect.stringContaining('postgres://shop:[redacted]@db/orders'),
  ]);
  expect(refuse.failure).toMatchObject({ code: 409, message: 'bad login [redacted]' });
  expect(JSON.parse(echo.request.text).params.arguments.shown).toBe('visible');
  expect(JSON.parse(echo.response.text).result.structuredContent.card).toBe('[redacted]');
});

test('a secret that a cut falls in is not shown in part', async () => {
  const { call, details } = await serve({ service: { ...SECRET_SETTINGS, access_log: { max_body: 200 } } });
  const pads = Array.from({ length: 12 }, (_, i) => 85 + 3 * i);
  for (const pad of pads)
    await call(
      'echo',
      { note: '.'.repeat(pad) + FILE_SECRET },
      { client: '.'.repeat(pad - 10) + FILE_SECRET },
    );
  const calls = await details();
  expect(calls.map(({ request }) => request.cut)).toEqual(pads.map(() => true));
  expect(JSON.stringify(calls)).not.toContain(MARKER.slice(0, 4));
});

test('with max_body 0 no body is shown, and an error still is', async () => {
  const { call, details } = await serve({ service: { access_log: { max_body: 0 } } });
  await call('refuse', { why: 'out of stock' });
  const [{ request, response, failure }] = await details();
  expect([request, response, failure.message]).toEqual([undefined, undefined, 'out of stock']);
});

test('made-up tool and client names fill no table', async () => {
  const { api, call } = await serve();
  for (let i = 0; i < 60; i++) await call(`tool${i}`, {}, { client: `client${i}` });
  const { methods, clients } = await api('overview');
  expect(names(methods)).toEqual(['echo', 'wait', 'refuse', 'crash', 'tools/call']);
  expect([clients.length, clients[0].name]).toEqual([50, 'client59']);
});

test('kept calls do not keep large bodies or messages alive', async () => {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  const used = () => {
    collect();
    const { heapUsed, external } = process.memoryUsage();
    return (heapUsed + external) / 2 ** 20;
  };
  const { call, list } = await serve({ service: { access_log: { enabled: false } } });
  const send = () => call('refuse', { why: 'x '.repeat(400_000) });
  await send();
  const before = used();
  for (let i = 0; i < 25; i++) await send();
  expect(await list('failed=1')).toHaveLength(26);
  await until(() => used() - before < 10, 5000);
});

test('a percentile is within 10% of the true one', () => {
  const durations = fc.array(fc.double({ min: 0.02, max: 600_000, noNaN: true }), {
    minLength: 1,
    size: 'medium',
  });
  const property = fc.property(durations, fc.constantFrom(50, 95, 99), (values, percent) => {
    const tally = new Tally();
    for (const value of values) tally.add(value, binOf(value), false);
    const exact = values.toSorted((a, b) => a - b)[Math.ceil((values.length * percent) / 100) - 1];
    expect(Math.abs(tally.percentile(percent) / exact - 1)).toBeLessThan(0.1);
  });
  fc.assert(property, { seed: 1 });
});

test('a timeline forgets all but its last 60 steps', () => {
  const timeline = new Timeline(10);
  for (let time = 0; time < 1000; time += 5) timeline.at(time).add(1, binOf(1), false);
  expect(timeline.since(0).map(([slot, { calls }]) => [slot, calls])).toEqual(
    Array.from({ length: 60 }, (_, i) => [40 + i, 2]),
  );
});
