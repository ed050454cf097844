// Finding an upstream's transport and revision.
import { setTimeout as sleep } from 'node:timers/promises';
import { createInterface } from 'node:readline';
import { expect, test } from '@jest/globals';
import { until } from '../support/until.ts';
import {
  gateway,
  KINDS,
  overHttp,
  overStdio,
  raw,
  said,
  upstream,
  type Fronting,
  type Script,
} from './support.ts';

const methodsOf = ({ received }) => received.map(({ method }) => method);
const modern = { supportedVersions: ['2026-07-28'], capabilities: { tools: {} } };

async function echoing(up: { backend: object }, options?: Fronting) {
  const running = await gateway(up, options);
  const client = await running.join();
  await until(async () => (await client.listTools()).tools.length > 0);
  const echo = async () => said(await client.callTool({ name: 'echo', arguments: { text: 'hi' } }));
  expect(await echo()).toBe('hi');
  return { ...running, echo };
}

async function failing(up: { backend: object }, reason: string, options?: Fronting) {
  const running = await gateway(up, options);
  await until(() => running.logText().includes(JSON.stringify(reason).slice(1, -1)));
}

test.each(KINDS)('an official server is found in one start: %s', async (kind) => {
  const up = await upstream(kind);
  await echoing(up);
  expect(methodsOf(up).includes('initialize')).toBe(kind.startsWith('2025'));
  expect(up.pids).toHaveLength(kind.endsWith('stdio') ? 1 : 0);
});

test('an old server is spoken to in its own revision', async () => {
  const up = await raw({}, { over: 'http', revision: '2024-11-05' });
  await echoing(up);
  const call = up.requests.find(({ body }) => body?.method === 'tools/call');
  expect(call.headers['mcp-protocol-version']).toBe('2024-11-05');
  expect(call.headers).not.toHaveProperty('mcp-method');
});

test('a child that starts slowly is not taken for an old one', async () => {
  const up = await overStdio(async (input, output) => {
    await sleep(700);
    createInterface(input).on('line', (line) => {
      const { id, method } = JSON.parse(line);
      const result = {
        'server/discover': modern,
        'tools/list': { tools: [{ name: 'echo', inputSchema: { type: 'object' } }] },
        'tools/call': { content: [{ type: 'text', text: 'hi' }] },
      }[method];
      output.write(`${JSON.stringify({ jsonrpc: '2.0', id, result: result ?? {} })}\n`);
    });
  });
  await echoing(up, { upstream: { connect_timeout: 3000 } });
  expect(methodsOf(up)).not.toContain('initialize');
  expect(up.pids).toHaveLength(1);
});

test.each<[string, Script[string], number]>([
  ['ignores', () => undefined, 1],
  ['says nothing useful to', () => ({}), 1],
  ['exits on', (_, peer) => peer.exit(), 2],
])('a child that %s server/discover gets initialize', async (_, discover, starts) => {
  const up = await raw({ 'server/discover': discover });
  await echoing(up, { upstream: { connect_timeout: 2000 } });
  expect(up.pids).toHaveLength(starts);
});

test('a child that answers server/discover only after it has refused initialize is still found', async () => {
  let isReady = false;
  const up = await raw(
    {
      'server/discover': () => (isReady ? modern : undefined),
      initialize: (_, peer) => ((isReady = true), peer.refuse(-32601)),
    },
    { revision: '2026-07-28' },
  );
  await echoing(up, { upstream: { connect_timeout: 2000 } });
  expect(up.pids).toHaveLength(1);
});

test('a child that hangs after server/discover gets initialize at its next start', async () => {
  const stuck = new Set<number>();
  const unlessStuck =
    (result: object) =>
    (_, { instance }) =>
      stuck.has(instance) ? undefined : result;
  const up = await raw({
    'server/discover': (_, { instance }) => void stuck.add(instance),
    ping: unlessStuck({}),
    initialize: unlessStuck({ protocolVersion: '2024-11-05', capabilities: { tools: {} } }),
  });
  await echoing(up, { upstream: { connect_timeout: 600 } });
  expect(up.pids.length).toBeGreaterThan(stuck.size);
});

test('what was found is tried first, and given up when the upstream has changed', async () => {
  const up = await raw({
    'server/discover': (_, peer) => (peer.instance < 3 ? peer.refuse(-32601) : modern),
    initialize: (_, peer) =>
      peer.instance < 3
        ? { protocolVersion: '2025-06-18', capabilities: { tools: {} } }
        : peer.refuse(-32022),
  });
  const { echo } = await echoing(up);
  for (const starts of [2, 3]) {
    up.drop();
    await until(() => up.pids.length === starts);
    expect(await echo()).toBe('hi');
  }
  const openings = methodsOf(up).filter((method) => /^initialize|discover/.test(method));
  expect(openings).toEqual(['server/discover', 'initialize', 'initialize', 'initialize', 'server/discover']);
});

test('a server that is rolled back to 2025 is found again', async () => {
  let isOld = false;
  const unlessOld = (result: object) => (message, peer) =>
    isOld && message.params._meta?.['io.modelcontextprotocol/protocolVersion']
      ? peer.refuse(-32000, 'Bad Request')
      : result;
  const up = await raw(
    {
      'server/discover': unlessOld(modern),
      'tools/call': unlessOld({ content: [{ type: 'text', text: 'hi' }] }),
    },
    { over: 'http' },
  );
  const { echo } = await echoing(up);
  isOld = true;
  await until(async () => (await echo().catch(() => '')) === 'hi');
  expect(methodsOf(up)).toContain('initialize');
});

test('the revisions that a refusal lists decide what initialize asks for', async () => {
  const supported = ['2099-01-01', '2025-06-18'];
  const up = await raw(
    { 'server/discover': (_, peer) => peer.refuse(-32022, 'No', { supported }) },
    { revision: '2025-06-18' },
  );
  await echoing(up);
  expect(up.received[1].params.protocolVersion).toBe('2025-06-18');
  expect(up.received[1].params.capabilities.elicitation).toEqual({});
});

test('a server that refuses a revision which it lists is asked once more', async () => {
  let asked = 0;
  const discover = (_, peer) =>
    asked++ === 0 ? peer.refuse(-32022, 'No', { supported: ['2026-07-28'] }) : modern;
  const up = await raw({ 'server/discover': discover }, { over: 'http', revision: '2026-07-28' });
  await echoing(up);
  expect(methodsOf(up)).not.toContain('initialize');
});

test('a server of later revisions alone is not sent initialize', async () => {
  const up = await raw(
    { 'server/discover': () => ({ supportedVersions: ['2099-01-01'] }) },
    { over: 'http' },
  );
  await failing(up, 'it speaks only "2099-01-01"');
  expect(methodsOf(up)).not.toContain('initialize');
});

test('a pinned revision and transport are not searched for', async () => {
  const up = await upstream('2025-sse');
  await echoing(up, { upstream: { revision: '2025-03-26', transport: 'sse' } });
  expect(up.requests[0].method).toBe('GET');
  expect(up.received[0]).toMatchObject({ method: 'initialize', params: { protocolVersion: '2025-03-26' } });
});

test('an answer in another revision than the pinned one is refused', async () => {
  const up = await raw({}, { over: 'http', revision: '2024-11-05' });
  await failing(up, 'in 2025-11-25 (mcp.revision). initialize: it answered in revision "2024-11-05"', {
    upstream: { revision: '2025-11-25' },
  });
  expect(methodsOf(up)).not.toContain('notifications/initialized');
});

test.each([401, 403, 429, 503])(
  'status %d is an outage, and says nothing of the revision',
  async (status) => {
    const up = await overHttp((_, res) => res.writeHead(status).end());
    await failing(up, `HTTP status ${status}`);
    expect(new Set(up.requests.map(({ body }) => body?.method))).toEqual(new Set(['server/discover']));
  },
);

test('silence over HTTP is an outage', async () => {
  const up = await overHttp(() => {});
  await failing(up, 'did not finish its handshake in 100 ms', { upstream: { connect_timeout: 100 } });
  expect(methodsOf(up)).not.toContain('initialize');
});
