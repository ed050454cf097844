// Whose connection a call gets, and what happens when it is lost, idle, reloaded or stopped.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import type { Server } from 'mcp-berth';
import { caller } from '../support/backend.ts';
import { freePort } from '../support/berth.ts';
import { connect, type Way } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import {
  fronting,
  gateway,
  raw,
  said,
  text,
  tool,
  type Peer,
  type RawSetup,
  type Script,
} from './support.ts';

function isAlive(pid: number) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** `who` tells the number of its child or session, `hold` waits for `release`, and `die` ends the child. */
async function numbered(script: Script = {}, setup: RawSetup = {}) {
  const held: Peer[] = [];
  const run = ({ params }, peer: Peer) => {
    if (params.name === 'who') return text(peer.instance);
    if (params.name === 'die') peer.exit();
    else held.push(peer);
  };
  const tools = ['who', 'hold', 'die'].map((name) => tool(name));
  const up = await raw({ 'tools/call': run, ...script }, { tools, ...setup });
  const release = () => held.splice(0).forEach((peer) => peer.reply(text(peer.instance)));
  return { ...up, held, release, alive: () => up.pids.filter(isAlive) };
}

const call = async (client, name = 'who') => said(await client.callTool({ name }));
const tokenOf = (name: string) => `${name}-0123456789abcdef0123456789abcdef`;

async function guarded(up, upstream: object, backend?: object) {
  const tokens = ['ann', 'bob', 'cy'].map((name) => ({ name, token: tokenOf(name) }));
  const gw = await gateway(up, { upstream, backend, service: { auth: { tokens } } });
  const as = (name: string, way: Way = '2025', headers = {}) =>
    gw.join(way, { headers: { authorization: `Bearer ${tokenOf(name)}`, ...headers } });
  return { ...gw, as };
}

async function direct(up, mcp: object = {}) {
  const server = { admin: { port: await freePort() } };
  const running = await caller({ protocol: 'mcp', ...up.backend, mcp }, { server }, 'up');
  const admin = (path: string) => fetch(running.server.urls.admin + path);
  return {
    ...running,
    call: async (name = 'who', timeout?: number) =>
      said(await running.backend.call(undefined, name, {}, undefined, { timeout })),
    status: async (path: string) => (await admin(path)).status,
    state: async () => ((await (await admin('/cmds/upstreams')).json()) as any).upstreams[0],
  };
}

test('a caller keeps one child across sessions and revisions, which expires when it is idle', async () => {
  const up = await numbered();
  const gw = await guarded(up, { isolation: 'caller', idle_timeout: 400 });
  const [ann, ann2, bob] = await Promise.all([gw.as('ann'), gw.as('ann', '2026'), gw.as('bob', '2026')]);
  const [a, a2, b] = await Promise.all([ann, ann2, bob].map((client) => call(client)));
  expect(a2).toBe(a);
  expect([a, b].sort()).toEqual(['2', '3']);

  const running = call(ann, 'hold');
  await until(() => up.held.length === 1 && up.alive().length === 2);
  up.release();
  expect(await running).toBe(a);
  await until(() => up.alive().length === 1);
  expect(await gw.metric('berth_upstream_ends_total', { reason: 'idle' })).toBe(2);
});

test("a session's child ends with it, and a client that cannot be told apart is refused", async () => {
  const up = await numbered();
  const gw = await gateway(up, { upstream: { isolation: 'session' } });
  const [one, two] = [await gw.join('2025'), await gw.join('sse')];
  expect([await call(one), await call(two), await call(one)]).toEqual(['2', '3', '2']);
  expect(await call(await gw.join('2026'))).toContain('neither an authenticated caller nor a session');
  expect(gw.logText()).toContain('has no auth');

  await one.transport.terminateSession();
  await until(() => !isAlive(up.pids[1]));
  expect(await call(two)).toBe('3');
  await two.close();
  await until(() => up.alive().length === 1);
});

test('max_isolated spares running calls, and leaves room for other callers', async () => {
  const up = await numbered();
  const gw = await guarded(up, { isolation: 'session', max_isolated: 2 });
  const [ann, ann2, bob, cy] = await Promise.all(['ann', 'ann', 'bob', 'cy'].map((name) => gw.as(name)));
  const ofAnn = call(ann, 'hold');
  await until(() => up.held.length === 1);
  expect(await call(ann2)).toContain('all the connections that one caller may have are in use');
  const ofBob = call(bob, 'hold');
  await until(() => up.held.length === 2);
  expect(await call(cy)).toContain('all the connections that callers may have are in use');

  up.held.pop().reply(text('done'));
  await ofBob;
  expect(await call(cy)).toBe('4');
  expect(up.pids.map(isAlive)).toEqual([true, true, false, true]);
  up.release();
  expect(await ofAnn).toBe('2');
  expect(await gw.metric('berth_upstream_refused_calls_total', { reason: 'max_isolated' })).toBe(2);
});

test("callers' own credentials never share a session, and need no connection each in 2026-07-28", async () => {
  const credentials = { forward_headers: ['X-User'] };
  const old = await numbered({}, { over: 'http' });
  const gw = await guarded(old, {}, { credentials });
  const ann = await gw.as('ann', '2025', { 'x-user': 'a' });
  const bob = await gw.as('bob', '2026', { 'x-user': 'b' });
  for (const client of [ann, bob, ann, bob]) await call(client);
  const calls = old.requests.filter(({ body }) => body?.method === 'tools/call');
  const pairs = calls.map(({ headers }) => `${headers['x-user']} ${headers['mcp-session-id']}`);
  const [first, second] = pairs;
  expect(pairs).toEqual([first, second, first, second]);
  expect([first[0], second[0], first.slice(1) === second.slice(1)]).toEqual(['a', 'b', false]);
  const careless = await gw.as('cy', '2026', { 'x-user': `cy:${tokenOf('cy')}` });
  await call(careless).catch(() => undefined);
  expect(JSON.stringify(old.requests)).not.toContain(tokenOf('cy'));

  const modern = await numbered({}, { over: 'http', revision: '2026-07-28' });
  const small = await guarded(modern, { max_isolated: 1 }, { credentials });
  const running = [];
  for (const name of ['ann', 'bob']) {
    running.push(call(await small.as(name, '2026', { 'x-user': name }), 'hold'));
    await until(() => modern.held.length === running.length);
  }
  expect(modern.held.map(({ res }) => res.req.headers['x-user'])).toEqual(['ann', 'bob']);
  modern.release();
  await Promise.all(running);
});

test('a call that kills the child fails alone and is not sent again, however often it comes', async () => {
  const up = await numbered();
  const gw = await direct(up);
  expect(await Promise.all([gw.call(), gw.call(), gw.call()])).toEqual(['1', '1', '1']);
  for (const next of ['2', '3', '4']) {
    await expect(gw.call('die')).rejects.toMatchObject({ code: 141 });
    expect(await Promise.all([gw.call(), gw.call()])).toEqual([next, next]);
  }
  expect(up.received.filter(({ params }) => params?.name === 'die')).toHaveLength(3);
  expect(await gw.metric('berth_upstream_starts_total', { reason: 'restart' })).toBe(3);
  await gw.server.close();
  expect(up.alive()).toEqual([]);
});

test.each(['2025-11-25', '2026-07-28'])('calls wait for a server of %s that restarts', async (revision) => {
  const up = await numbered({}, { over: 'http', revision });
  const gw = await direct(up);
  await gw.call();
  up.stop();
  await sleep(50);
  const waiting = Promise.all([gw.call(), gw.call()]);
  await until(async () => (await gw.state()).state === 'restarting');
  await up.resume();
  await waiting;
  expect(up.received.filter(({ method }) => method === 'tools/call')).toHaveLength(3);
});

test('a required upstream governs readiness, and while it is down its calls fail', async () => {
  const up = await numbered({}, { over: 'http' });
  up.stop();
  const gw = await direct(up, { required: true });
  await until(async () => (await gw.state()).state === 'down');
  expect([await gw.status('/is_healthy'), await gw.status('/is_healthy/upstream/up')]).toEqual([503, 503]);
  expect(await gw.metrics()).toContain('berth_upstream_up{backend="up",required="true"} 0');
  await expect(gw.call()).rejects.toMatchObject({ code: 111, message: expect.stringMatching(/^up is down/) });

  await up.resume();
  await until(async () => (await gw.status('/is_healthy')) === 200);
  expect(await gw.state()).toMatchObject({ state: 'up', revision: '2025-11-25', connections: { shared: 1 } });
  await gw.server.close();
  const told = gw.logText().match(/(?<=an upstream is )\w+/g);
  expect(told).toEqual(['down', 'back']);
});

test('a child that dies at its start is not started for each call, and readiness stays', async () => {
  const up = await numbered({ initialize: (_, peer) => peer.exit() });
  const gw = await direct(up, { revision: '2025-11-25' });
  for (let i = 0; i < 30; i++) await expect(gw.call()).rejects.toMatchObject({ code: 111 });
  expect(up.pids.length).toBeLessThan(8);
  expect([await gw.status('/is_healthy'), await gw.status('/is_healthy/upstream/up')]).toEqual([200, 503]);
});

test('a connection that answers nothing is replaced, although calls keep coming', async () => {
  const isFrozen = (peer: Peer) => peer.instance === 1 && up.held.length > 0;
  const up = await numbered({ ping: (_, peer) => (isFrozen(peer) ? undefined : {}) }, { over: 'http' });
  const gw = await direct(up, { connect_timeout: 500 });
  await gw.call();
  const calls = setInterval(() => void gw.call('hold', 650).catch(() => undefined), 50);
  await until(() => gw.metric('berth_upstream_ends_total', { reason: 'lost' })).finally(() =>
    clearInterval(calls),
  );
  expect(await gw.call()).toBe('2');
});

test('an upstream is down while its proxy answers for it, and keeps its session', async () => {
  let isAway = false;
  const answer = (result: (peer: Peer) => object) => (_, peer: Peer) =>
    isAway ? void peer.res.writeHead(502).end() : result(peer);
  const script = { ping: answer(() => ({})), 'tools/call': answer((peer) => text(peer.instance)) };
  const gw = await direct(await numbered(script, { over: 'http' }));
  await gw.call();
  isAway = true;
  await expect(gw.call()).rejects.toMatchObject({ code: 502 });
  await until(async () => (await gw.state()).state === 'down');
  isAway = false;
  await until(async () => (await gw.state()).state === 'up');
  expect(await gw.call()).toBe('1');
});

test('a stop ends a child that is still starting', async () => {
  const up = await numbered({ initialize: () => undefined });
  const gw = await direct(up, { required: true });
  await until(() => up.received.some(({ method }) => method === 'initialize'));
  await gw.server.close();
  expect(up.alive()).toEqual([]);
});

test('a reload keeps a child unless its entry changes, and then lets its calls finish', async () => {
  const up = await numbered();
  const gw = await gateway(up, { onDisk: true });
  const client = await gw.join();
  await gw.reload();
  await gw.reload(fronting(up, { backend: { timeout: 9000 } }));
  const running = call(client, 'hold');
  await until(() => up.held.length === 1);

  await gw.reload(fronting(up, { backend: { env: { MODE: 'other' } } }));
  expect((await client.listTools()).tools).toHaveLength(3);
  expect(await call(client)).toBe('2');
  up.release();
  expect(await running).toBe('1');
  await until(() => !isAlive(up.pids[0]));

  const refused = fronting(up, {
    upstream: { required: true },
    entry: { include: ['*'], policy: { filter: ['nope'] } },
  });
  await expect(gw.reload(refused)).rejects.toThrow('nope');
  await until(() => up.alive().length === 1);
  expect(await call(client)).toBe('2');

  await gw.reload({ service: {}, client: {} });
  await until(() => up.alive().length === 0);
  expect(await gw.metrics()).not.toContain('berth_upstream_up{');
});

test('replaced children that still run calls count in max_isolated', async () => {
  const up = await numbered({
    'tools/call': ({ params }, peer) => {
      if (params.name === 'who') return text(peer.instance);
      up.held.push(peer);
      peer.send({ id: 'r', method: 'roots/list' });
    },
  });
  const gw = await gateway(up, { upstream: { max_isolated: 1 } });
  const prepare = (client) => (client.fallbackRequestHandler = async () => ({ roots: [] }));
  const running = [];
  for (const count of [1, 2]) {
    running.push(call(await gw.join('2025', { capabilities: { roots: {} }, prepare }), 'hold'));
    await until(() => up.received.filter(({ id }) => id === 'r').length === count);
  }
  const third = await gw.join();
  expect(await call(third)).toContain('all the connections that callers may have are in use');
  expect(up.pids).toHaveLength(2);
  up.release();
  expect(await Promise.all(running)).toEqual(['1', '2']);
  expect(await call(third)).toBe('3');
});

test("a hung upstream leaves half of max_calls to the service's other tools", async () => {
  const [up, other] = [await numbered(), await raw({}, { over: 'http' })];
  const setup = fronting(up, { service: { max_calls: 4 } }) as any;
  setup.client.service.push({ name: 'other', protocol: 'mcp', ...other.backend });
  setup.service.mcp.expose.push({ backend: 'other', prefix: '', include: ['*'] });
  const client = await connect('2026', (await start(setup)).mcp);
  const running = [call(client, 'hold'), call(client, 'hold')];
  await until(() => up.held.length === 2);
  expect(await call(client)).toContain('up is busy');
  expect(said(await client.callTool({ name: 'echo', arguments: { text: 'hi' } }))).toBe('hi');
  up.release();
  await Promise.all(running);
  expect(await call(client)).toBe('1');
});

test("a session's end spares others' calls on the stateless connection that it opened", async () => {
  const up = await numbered({}, { over: 'http', revision: '2026-07-28' });
  const backend = { credentials: { forward_headers: ['X-User'] } };
  const gw = await gateway(up, { backend, upstream: { idle_timeout: 100 } });
  const [ann, bob] = await Promise.all(
    ['a', 'b'].map((name) => gw.join('2025', { headers: { 'x-user': name } })),
  );
  await Promise.all([ann.listTools(), bob.listTools()]);
  await until(async () => (await gw.metric('berth_upstream_connections')) === 0);
  call(ann, 'hold').catch(() => undefined);
  await until(() => up.held.length === 1);
  const running = call(bob, 'hold');
  await until(() => up.held.length === 2);
  await ann.transport.terminateSession();
  up.release();
  expect(await running).toBe('0');
});

test('a stop does not wait for first lists', async () => {
  const up = await numbered({ 'tools/list': () => undefined });
  const setup = fronting(up, { upstream: { start_wait: 25_000 }, server: { max_close_wait_time: 60_000 } });
  let server: Server;
  const starting = start({ ...setup, register: (_, made) => (server = made) });
  await until(() => up.received.some(({ method }) => method === 'tools/list'));
  await Promise.all([server.close(), starting]);
  expect(up.alive()).toEqual([]);
}, 20_000);

test('a reload with a mistake in an entry does not run its command', async () => {
  const up = await numbered();
  const gw = await gateway(up, { onDisk: true });
  await expect(gw.reload(fronting(up, { backend: { env: { A: 'b' }, filter: ['nope'] } }))).rejects.toThrow(
    'nope',
  );
  expect(up.pids).toHaveLength(1);
});
