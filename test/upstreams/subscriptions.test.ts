import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, jest, test } from '@jest/globals';
import { defineFilter, RpcError, Verifier } from 'mcp-berth';
import { connect, WAYS, type ClientSetup, type Way } from '../support/clients.ts';
import { startRedis, type RedisServer } from '../support/redis.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { before, library } from './fixtures/library.ts';
import { fronting, gateway, upstream, type Fronting } from './support.ts';

/** Resolves once the subscription is acknowledged. */
async function subscriber(way: Way, url: string, uris: string[], setup: ClientSetup = {}) {
  const heard: string[] = [];
  const client = await connect(way, url, setup);
  client.fallbackNotificationHandler = async ({ method, params }) => {
    if (method === 'notifications/resources/updated') heard.push(params.uri);
  };
  const listening = way === '2026' && (await client.listen({ resourceSubscriptions: uris }));
  if (!listening) for (const uri of uris) await client.subscribeResource({ uri });
  const leave = () => (listening ? listening.close() : client.unsubscribeResource({ uri: uris[0] }));
  return { client, heard, leave };
}

const touch = (client: any, uri: string, rest = {}) =>
  client.callTool({ name: 'touch', arguments: { uri, ...rest } });
const tokens = ['ann', 'bob'].map((name) => ({ name, token: `${name}-0123456789abcdef` }));
const as = (i: number) => ({ headers: { authorization: `Bearer ${tokens[i].token}` } });

/** A 2025 session whose requests go wherever the test sends them. */
async function session(url: string, given = {}) {
  const headers = { 'content-type': 'application/json', ...given };
  const post = (to: string, method: string, params: object) =>
    fetch(to, { method: 'POST', headers, body: JSON.stringify({ jsonrpc: '2.0', id: 1, method, params }) });
  const opened = await post(url, 'initialize', { protocolVersion: '2025-11-25', capabilities: {} });
  headers['mcp-session-id'] = opened.headers.get('mcp-session-id');
  async function stream(to: string, more = {}) {
    const stop = new AbortController();
    const { body } = await fetch(to, {
      headers: { ...headers, accept: 'text/event-stream', ...more },
      signal: stop.signal,
    });
    const open = { text: '', close: () => stop.abort() };
    const sink = new WritableStream({ write: (chunk) => void (open.text += Buffer.from(chunk)) });
    body.pipeTo(sink).catch(() => undefined);
    return open;
  }
  return {
    stream,
    ask: async (to: string, method: string, params: object) => (await post(to, method, params)).json() as any,
    end: (to: string) => fetch(to, { method: 'DELETE', headers }),
  };
}

test.each(['2025-stdio', '2025-http', '2026-stdio', '2026-http'] as const)(
  'an update of a %s upstream reaches every kind of client',
  async (kind) => {
    const up = await upstream(kind);
    const gw = await gateway(up);
    const all = await Promise.all(WAYS.map((way) => subscriber(way, gw.mcp, ['test://note'])));
    await up.catalog.updated('test://note');
    await until(() => all.every(({ heard }) => heard.length > 0));
    expect(all.map(({ heard }) => heard)).toEqual(WAYS.map(() => ['test://note']));
  },
);

test('subscribers share one subscription, which ends with the last of them', async () => {
  const up = await library('up');
  const gw = await gateway(up);
  const all = [];
  for (const way of WAYS) all.push(await subscriber(way, gw.mcp, ['x://a']));
  expect(up.received.filter(({ method }) => method === 'resources/subscribe')).toHaveLength(1);
  await Promise.all([all[0].leave(), all[1].leave()]);
  await touch(all[0].client, 'x://a', { as: 'x://a/part' });
  await until(() => all[2].heard.length > 0);
  expect(all.map(({ heard }) => heard)).toEqual([[], [], ['x://a']]);
  await all[2].leave();
  await until(() => up.subscribed.size === 0);
});

test('an update of a part reaches those who have subscribed to it, and to the whole', async () => {
  const gw = await gateway(await library('up'));
  const [whole, part] = [
    await subscriber('2026', gw.mcp, ['x://a']),
    await subscriber('2025', gw.mcp, ['x://a/1']),
  ];
  await touch(part.client, 'x://a/1');
  await until(() => whole.heard.length + part.heard.length === 2);
  expect([whole.heard, part.heard]).toEqual([['x://a'], ['x://a/1']]);
});

test('while a list fails, nobody is told of what it may exclude', async () => {
  const script = { 'resources/templates/list': (_, peer) => peer.refuse(-32603) };
  const up = await library('up', { resources: ['x://a'], script });
  const gw = await gateway(up, { entry: { include: ['*'], exclude: ['user'] } });
  const { client, heard } = await subscriber('2026', gw.mcp, ['x://users/1', 'x://a']);
  for (const uri of ['x://users/1', 'x://a']) await touch(client, uri);
  await until(() => heard.includes('x://a'));
  expect(heard).toEqual(['x://a']);
});

test("a subscription follows its stream's forwarded header", async () => {
  const up = await library('up', { over: 'http' });
  const { mcp } = await gateway(up, { backend: { credentials: { forward_headers: ['X-Key'] } } });
  const { ask, stream } = await session(mcp, { 'x-key': 'old' });
  await ask(mcp, 'resources/subscribe', { uri: 'x://a' });
  const events = await stream(mcp, { 'x-key': 'new' });
  await until(() => events.text.includes('x://a'));
  await until(() => !up.subscribed.has('1 x://a'));
  expect([...up.subscribed]).toEqual(['2 x://a']);
});

test('over HTTP+SSE, an update waits for a fresh token, and is checked with that', async () => {
  const exp = Date.now() / 1000 + 3600;
  @Verifier('any')
  class Any {
    verify(token: string) {
      return { id: 'ann', claims: token === 'old' ? { exp } : {} };
    }
  }
  const up = await library('up');
  const gw = await gateway(up, { extensions: [Any], service: { auth: { verifier: 'any' } } });
  const headers = { authorization: 'Bearer old' };
  const { client, heard } = await subscriber('sse', gw.mcp, ['x://a'], { headers });
  const fresh = { authorization: 'Bearer new' };
  const other = await subscriber('2026', gw.mcp, ['x://a'], { headers: fresh });
  const clock = jest.spyOn(Date, 'now').mockReturnValue(exp * 1000 + 1);
  const reads = up.reads.length;
  await touch(other.client, 'x://a');
  await until(() => other.heard.length > 0).finally(() => clock.mockRestore());
  expect([heard, up.reads.length]).toEqual([[], reads + 1]);
  Object.assign(headers, fresh);
  await client.ping();
  await until(() => heard.length > 0);
  expect(up.reads).toHaveLength(reads + 2);
});

test('a subscription ends when its session expires', async () => {
  const up = await library('up');
  const { mcp } = await gateway(up, { mcp: { sessions: { idle: 400 } } });
  await (await session(mcp)).ask(mcp, 'resources/subscribe', { uri: 'x://a' });
  expect([...up.subscribed]).toEqual(['1 x://a']);
  await until(() => up.subscribed.size === 0);
});

test('a subscription outlasts its child, and a reload', async () => {
  const [up, next, other] = [await library('up'), await library('up'), await library('other')];
  const gw = await gateway(up, { onDisk: true });
  const { client, heard } = await subscriber('2025', gw.mcp, ['x://a']);
  process.kill(up.pids[0]);
  // The resource may have changed with the child.
  await until(() => heard.length === 1);
  expect(up.subscribed).toContain('2 x://a');

  await gw.reload(fronting(next));
  await until(() => next.subscribed.has('1 x://a') && heard.length === 2);
  await touch(client, 'x://a');
  await until(() => heard.length === 3);
  await gw.reload(before(other));
  await until(() => other.subscribed.has('1 x://a') && heard.length === 4);
  await gw.reload({
    ...before(other),
    service: { mcp: { expose: [{ backend: 'other', include: ['touch'] }] } },
  });
  await until(() => other.subscribed.size === 0);
});

test('an update has the URI that was subscribed to, of the upstream that it names', async () => {
  const [a, b] = [await library('a', { resources: ['x://a'] }), await library('b', { resources: ['x://a'] })];
  const { client, heard } = await subscriber('2026', (await start(before(a, b))).mcp, [
    'x://a',
    'via-b+x://a',
  ]);
  await client.callTool({ name: 'b_touch', arguments: { uri: 'x://a' } });
  await until(() => heard.length > 0);
  expect(heard).toEqual(['via-b+x://a']);
});

test('a subscriber who cannot read the resource is not told', async () => {
  const gate = defineFilter('gate', (ctx, request, next) => {
    if (ctx.method === 'resources/read' && ctx.caller.id === 'bob') throw new RpcError(403, 'No.');
    return next(request);
  });
  const gw = await gateway(await library('up'), {
    extensions: [gate],
    entry: { include: ['*'], policy: { filter: ['gate'] } },
    service: { auth: { tokens } },
  });
  const bobs = await Promise.all(WAYS.map((way) => subscriber(way, gw.mcp, ['x://a'], as(1))));
  const ann = await subscriber('2025', gw.mcp, ['x://a'], as(0));
  for (const count of [1, 2]) {
    await touch(ann.client, 'x://a');
    await until(() => ann.heard.length === count);
  }
  expect(bobs.flatMap(({ heard }) => heard)).toEqual([]);
});

test("with callers' own credentials, each has a subscription of its own", async () => {
  const streams = new Map<string, () => void>();
  const listen = ({ id, params: { notifications } }, { res, send }) => {
    const _meta = { 'io.modelcontextprotocol/subscriptionId': id };
    send({ method: 'notifications/subscriptions/acknowledged', params: { _meta, notifications } });
    const update = () => send({ method: 'notifications/resources/updated', params: { _meta, uri: 'x://a' } });
    if (notifications.resourceSubscriptions?.length) streams.set(res.req.headers['x-key'], update);
  };
  const script = { 'subscriptions/listen': listen };
  const up = await library('up', { over: 'http', revision: '2026-07-28', script });
  const gw = await gateway(up, { backend: { credentials: { forward_headers: ['X-Key'] } } });
  const one = await subscriber('2026', gw.mcp, ['x://a'], { headers: { 'x-key': 'one' } });
  const two = await subscriber('2025', gw.mcp, ['x://a'], { headers: { 'x-key': 'two' } });
  streams.get('two')();
  await until(() => two.heard.length > 0);
  expect(one.heard).toEqual([]);
  streams.get('one')();
  await until(() => one.heard.length > 0);
  expect(two.heard).toEqual(['x://a']);
});

describe('on two replicas', () => {
  let redis: RedisServer;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis.close());

  async function replicas(up: { backend: object }, options: Fronting = {}) {
    await redis.command('FLUSHALL');
    const setup = { ...options, plugins: { store: { redis: { url: redis.url } } } };
    return [await gateway(up, setup), await gateway(up, setup)];
  }

  test("a change in one replica's child reaches a stream on the other, and a flood stays out of the feed", async () => {
    const up = await library('up');
    const [a, b] = await replicas(up);
    const caller = await a.join();
    const { heard, leave } = await subscriber('2026', b.mcp, ['x://a']);
    expect(up.subscribed.size).toBe(2);
    const feed = async () =>
      Promise.all((await redis.command('KEYS', '*changes*')).map((key) => redis.command('DUMP', key)));
    const entries = await feed();
    await touch(caller, 'x://a', { times: 3000 });
    await until(() => heard.length > 0);
    expect(heard.length).toBeLessThan(30);
    expect(await feed()).toEqual(entries);
    await leave();
    await until(() => up.subscribed.size === 0);
  });

  test('a change that both hear is told once', async () => {
    const up = await upstream('2025-http');
    const [, b] = await replicas(up);
    const { heard } = await subscriber('2025', b.mcp, ['test://note', 'test://items/1']);
    for (const [i, uri] of ['test://note', 'test://items/1'].entries()) {
      await up.catalog.updated(uri);
      await until(() => heard.length > i);
    }
    expect(heard).toEqual(['test://note', 'test://items/1']);
  });

  test('a session subscribes, listens, resumes and ends on different replicas', async () => {
    const up = await library('up');
    const [a, b] = await replicas(up, { upstream: { isolation: 'session' } });
    const { ask, stream, end } = await session(a.mcp);
    const update = () => ask(a.mcp, 'tools/call', { name: 'touch', arguments: { uri: 'x://a' } });
    const first = await stream(b.mcp);
    await ask(a.mcp, 'resources/subscribe', { uri: 'x://a' });
    await update();
    await until(() => first.text.includes('x://a'));

    first.close();
    await until(async () => (await b.metric('berth_mcp_streams', { kind: 'get' })) === 0);
    await update();
    await sleep(400);
    const second = await stream(a.mcp, { 'last-event-id': /^id: ?(.*)$/m.exec(first.text)[1] });
    await until(() => second.text.includes('x://a'));
    expect(second.text).toContain('notifications/resources/updated');
    await end(b.mcp);
    // Each replica keeps the child that it fetches the lists from.
    await until(() => up.pids.filter(isRunning).length === 2);
  });

  test('a stream that resumes where nothing was watched is told', async () => {
    const up = await upstream('2025-http');
    const [a, b] = await replicas(up);
    await b.server.close();
    const { ask, stream } = await session(a.mcp);
    await ask(a.mcp, 'resources/subscribe', { uri: 'test://note' });
    const first = await stream(a.mcp);
    await until(() => first.text.includes('id:'));
    await a.server.close();
    await up.catalog.updated('test://note');
    const next = await gateway(up, { plugins: { store: { redis: { url: redis.url } } } });
    const second = await stream(next.mcp, { 'last-event-id': /^id: ?(.*)$/m.exec(first.text)[1] });
    await until(() => second.text.includes('test://note'));
    expect(second.text).toContain('notifications/resources/updated');
  });

  test('a change on a replica that was cut off, and had not heard of the subscription, is told', async () => {
    const up = await library('up');
    const [, b] = await replicas(up);
    await redis.command('ACL', 'SETUSER', 'cut', 'on', '>pass', '~*', '&*', '+@all');
    const url = redis.url.replace('//', '//cut:pass@');
    const caller = await (await gateway(up, { plugins: { store: { redis: { url } } } })).join('2026');
    await redis.command('ACL', 'SETUSER', 'cut', 'off');
    await redis.command('CLIENT', 'KILL', 'USER', 'cut');
    const { heard } = await subscriber('2026', b.mcp, ['x://a']);
    await touch(caller, 'x://a');
    await redis.command('ACL', 'SETUSER', 'cut', 'on');
    await until(() => heard.length > 0);
    expect(heard[0]).toBe('x://a');
  });

  test("with isolation, an update is its caller's alone, whose connection does not expire", async () => {
    const up = await library('up');
    const options = { upstream: { isolation: 'caller', idle_timeout: 200 }, service: { auth: { tokens } } };
    const [a, b] = await replicas(up, options);
    const [ann, bob] = await Promise.all([0, 1].map((i) => subscriber('2026', b.mcp, ['x://a'], as(i))));
    const caller = await a.join('2025', as(0));
    await touch(caller, 'x://a');
    await until(() => ann.heard.length === 1);
    const children = up.pids.length;
    await sleep(500);
    await touch(ann.client, 'x://a');
    await until(() => ann.heard.length === 2);
    expect([bob.heard, up.pids.length]).toEqual([[], children]);
  });

  test('a replica that starts later watches too, and an outage of the store loses nothing', async () => {
    const up = await library('up');
    const [, b] = await replicas(up);
    const { heard } = await subscriber('2026', b.mcp, ['x://a']);
    const late = await gateway(up, { plugins: { store: { redis: { url: redis.url } } } });
    await until(() => up.subscribed.size === 3);
    const caller = await late.join('2026');
    await redis.stop();
    await touch(caller, 'x://a');
    await redis.start();
    await until(() => heard.length > 0);
    expect(heard[0]).toBe('x://a');
  });
});

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
