// Backends' tools that the gateway runs as its own tasks.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { Backend, Service, Tool, type Context } from 'mcp-berth';
import { http, MODERN } from '../mcp/wire.ts';
import { startExchange } from '../rest/credentials-support.ts';
import { api, exposing, openapi, type Exposure } from '../rest/support.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { fronting, gateway, raw, said, upstream } from '../upstreams/support.ts';
import { bearer, extensionClient, fleet, legacyClient, replica, useRedis } from './support.ts';

const redis = useRedis();
const ACCEPT = { action: 'accept', content: {} };
const asTasks = (task: unknown = true) => ({ include: ['*'], policy: { task } });
const warningsOf = ({ server }) => server.problems.map(({ message }) => message).join('\n');

const DOCUMENT = openapi({
  '/export': { post: { operationId: 'export', responses: { 200: { description: 'Done' } } } },
});
const rest = (url: string, exposure: Exposure = {}) =>
  exposing(DOCUMENT, url, { entry: asTasks(), ...exposure });

describe('a REST operation', () => {
  test("outlasts the service's timeout, and is cut off when it is cancelled", async () => {
    const open = [];
    const back = await api((_, res) => open.push(res));
    const client = await extensionClient((await start(rest(back.url, { service: { timeout: 300 } }))).mcp);
    const first = await client.create('export');
    await until(() => open[0]);
    const second = await client.create('export');
    await sleep(320);
    open[0].setHeader('content-type', 'application/json').end('{"rows":3}');
    expect(said((await client.ended(first)).result)).toBe('{"rows":3}');
    await client.cancel(second);
    await until(() => open[1]?.destroyed);
  });

  test("names the backend's timeout, at startup and when that cuts it", async () => {
    const gw = await start(rest((await api(() => {})).url, { backend: { timeout: 50 } }));
    expect(warningsOf(gw)).toContain('the timeout of back ends its tasks after 50 ms');
    const client = await extensionClient(gw.mcp);
    const { result } = await client.ended(await client.create('export'));
    expect(said(result)).toContain('within 50 ms, which is its timeout under client.service');
  });
});

test("a .proto's method is given the tool's own timeout, not the service's", async () => {
  @Service({ name: 'lab.Lab' })
  class Lab {
    @Tool({ name: 'Left', description: 'Says how long it has' })
    left(_: unknown, ctx: Context) {
      return { minutes: Math.round((ctx.deadline - Date.now()) / 60_000) };
    }
  }
  const proto = `syntax = "proto3"; package lab; message Time { int32 minutes = 1; }
    service Lab { rpc Left(Time) returns (Time); }`;
  const files = { onDisk: true, files: { 'lab.proto': proto } };
  const lab = await start({ ...files, classes: [Lab], service: { protocol: 'trpc', proto: ['lab.proto'] } });
  const target = `ip://${new URL(lab.url).host}`;
  const gw = await replica({
    ...files,
    mcp: { expose: [{ backend: 'lab', methods: [{ method: 'Left', name: 'left' }] }] },
    service: { timeout: '5s', tools: { left: { task: true, timeout: '10m' } } },
    client: { service: [{ name: 'lab', protocol: 'trpc', target, proto: ['lab.proto'] }] },
  });
  const client = await legacyClient(gw.mcp);
  const { result } = await client.result(await client.create('left')).whole;
  expect(result.structuredContent).toEqual({ minutes: 10 });
});

describe("an upstream's tool", () => {
  test('reports to a task of the extension, and asks through it', async () => {
    const up = await upstream('2025-http');
    up.catalog.add({ name: 'both', inputSchema: { type: 'object' } }, async (_, { meta, notify, ask }) => {
      await notify('notifications/progress', {
        progressToken: meta.progressToken,
        progress: 1,
        message: 'Begun',
      });
      await until(() => seen);
      return { content: [], structuredContent: await ask('roots/list') };
    });
    let seen = false;
    const client = await extensionClient((await start(fronting(up, { entry: asTasks() }))).mcp);
    const id = await client.create('both');
    seen = await until(async () => (await client.get(id)).statusMessage === 'Begun');
    const [key] = Object.keys((await client.reaches(id, 'input_required')).inputRequests);
    await client.update(id, { [key]: { roots: [{ uri: 'file:///a' }] } });
    expect((await client.ended(id)).result.structuredContent).toEqual({ roots: [{ uri: 'file:///a' }] });
  });

  test('asks a client without tasks, whose call may yet become one', async () => {
    const mcp = { tasks: { tools: { enabled: true } } };
    const gw = await gateway(await upstream('2026-http'), { entry: asTasks(), mcp });
    const prepare = (client) => client.setRequestHandler('elicitation/create', () => ({ action: 'decline' }));
    const client = await gw.join('2026', { capabilities: { elicitation: { form: {} } }, prepare });
    const result = await client.callTool({ name: 'elicit_twice', arguments: {} });
    expect(JSON.parse(said(result))).toEqual([{ action: 'decline' }, { action: 'decline' }]);
  });

  test('asks twice through a 2025 task', async () => {
    const client = await legacyClient(
      (await start(fronting(await upstream('2026-http'), { entry: asTasks() }))).mcp,
    );
    const reply = client.result(await client.create('elicit_twice'));
    for (const message of ['First?', 'Second?']) {
      const question = await until(() => reply.messages.find(({ params }) => params?.message === message));
      await client.answer(question, { action: 'accept', content: { name: message } });
    }
    expect(JSON.parse((await reply.whole).said).map(({ content }) => content.name)).toEqual([
      'First?',
      'Second?',
    ]);
  });
});

test.each([MODERN, '2025-11-25'])(
  "a task uses a %s upstream's own task, and cancels it",
  async (revision) => {
    let ctx: Context;
    @Service()
    class Works {
      @Tool({ description: 'Asks, and goes on until it is cancelled', task: true })
      async work(_: unknown, given: Context) {
        given.progress(1, 2, (await given.elicit({ message: 'Go?' })).action);
        ctx = given;
        await new Promise(() => {});
      }
    }
    const { mcp: target } = await replica({ classes: [Works] });
    const gw = await start(fronting({ backend: { target } }, { entry: asTasks(), upstream: { revision } }));
    const client = await extensionClient(gw.mcp);
    const id = await client.create('work');
    const [key] = Object.keys((await client.reaches(id, 'input_required')).inputRequests);
    await client.update(id, { [key]: ACCEPT });
    await until(async () => (await client.get(id)).statusMessage === 'accept');
    expect(ctx.taskId).toEqual(expect.any(String));
    await client.cancel(id);
    await until(() => ctx.signal.aborted);
  },
);

test("a session's own connection outlasts the session and idle_timeout under a task, and ends with that", async () => {
  let isOver = false;
  class Up extends Backend('up') {}
  @Service()
  class Twice {
    constructor(private readonly up: Up) {}

    @Tool({ description: 'Calls twice', task: true })
    async twice(_: unknown, ctx: Context) {
      const instance = async () => JSON.parse(said(await this.up.call(ctx, 'inspect'))).instance;
      const first = await instance();
      ctx.progress(1, 2, 'Between');
      await until(() => isOver);
      return first === (await instance()) ? 'same' : 'another';
    }
  }
  const up = await upstream('2025-http');
  const gw = await start(
    fronting(up, { classes: [Twice], upstream: { isolation: 'session', idle_timeout: 40 } }),
  );
  const client = await legacyClient(gw.mcp);
  const id = await client.create('twice');
  await until(async () => (await client.get(id)).statusMessage === 'Between');
  await http('DELETE', gw.mcp, client.headers);
  await sleep(100);
  isOver = true;
  expect(said((await (await extensionClient(gw.mcp)).ended(id)).result)).toBe('same');
  await until(() => gw.metric('berth_upstream_ends_total', { reason: 'session_ended' }));
});

describe('a restart', () => {
  /** Drains a replica under a task whose backend has got the call, and returns how the task ends on another. */
  async function restarted(setup, name: string, isSent: () => unknown, headers = {}) {
    const next = fleet(redis(), {
      ...setup,
      service: { ...setup.service, mcp: { ...setup.service.mcp, tasks: { lease: 300 } } },
    });
    const [first, second] = [await next(), await next()];
    const id = await (await extensionClient(first.mcp, headers)).create(name);
    await until(isSent);
    await first.server.close();
    const { result, error } = await (await extensionClient(second.mcp, headers)).ended(id);
    return { told: error?.message ?? said(result), warnings: warningsOf(first), second };
  }
  const entry = asTasks({ restart: true });

  test('is warned of once for an entry, for the tools that may not be safe to repeat', async () => {
    const of = (operationId: string) => ({ operationId, responses: { 200: { description: 'Done' } } });
    const document = openapi({
      '/a': { get: of('read'), put: of('replace'), post: of('add'), patch: of('change') },
    });
    const { url } = await api(() => {});
    const warned = async (exposure: Exposure) =>
      (await fleet(redis(), exposing(document, url, exposure))()).server.problems.map(({ message }) =>
        message.replace(/^a restart, .*idempotent: /, ''),
      );
    expect(await warned({ entry })).toEqual(['add, change']);
    const methods = [{ method: 'add', annotations: { idempotentHint: true } }];
    const service = { tools: { change: { task: true } } };
    expect(await warned({ entry: { ...entry, methods }, service })).toEqual([]);
    const own = { tools: { change: { task: { restart: true } } } };
    expect(await warned({ entry: asTasks(), service: own })).toEqual(['change']);
  });

  test('sends the call again', async () => {
    const back = await api((_, res) => back.received.length > 1 && res.end('again'));
    const backend = { credentials: { headers: { 'X-Api-Key': 'k3y-0f-the-backend' } } };
    const { told, warnings } = await restarted(
      rest(back.url, { entry, backend }),
      'export',
      () => back.received[0],
    );
    expect([told, warnings, back.received[1].headers['x-api-key']]).toEqual([
      'again',
      expect.stringMatching(/^a restart, as in a deploy, .*: export$/),
      'k3y-0f-the-backend',
    ]);
  });

  test.each([MODERN, '2025-11-25'])(
    "by a drain cancels the %s upstream's task, and begins another",
    async (revision) => {
      const runs: Context[] = [];
      @Service()
      class Works {
        @Tool({ description: 'Ends on its second run', task: true })
        work(_: unknown, ctx: Context) {
          return runs.push(ctx) > 1 ? 'again' : new Promise(() => {});
        }
      }
      const { mcp: target } = await replica({ classes: [Works] });
      const setup = fronting({ backend: { target } }, { entry, upstream: { revision } });
      expect((await restarted(setup, 'work', () => runs[0])).told).toBe('again');
      await until(() => runs[0].signal.aborted);
    },
  );

  test("does not fall back on the server's key in place of the caller's", async () => {
    const back = await api(() => {});
    const credentials = { query: { key: 'k3y-0f-the-backend' }, forward_headers: ['X-User-Token'] };
    const setup = rest(back.url, { entry, backend: { credentials } });
    const { told, warnings } = await restarted(setup, 'export', () => back.received[0], {
      'x-user-token': 'of-ann',
    });
    expect(told).toContain("cannot call back without the caller's header x-user-token");
    expect(warnings).toContain('a restart will fail');
    expect(back.received).toHaveLength(1);
  });

  test("asks an upstream nothing without the caller's token, and leaves the caller its tools", async () => {
    const { issuer, credentials, service } = await startExchange();
    const up = await raw({ 'tools/call': () => {} }, { over: 'http', revision: MODERN });
    const headers = bearer(await issuer.sign({ sub: 'ann' }));
    const calls = () => up.received.filter(({ method }) => method === 'tools/call');
    const setup = fronting(up, { entry, service, backend: { credentials } });
    const { told, warnings, second } = await restarted(setup, 'echo', () => calls()[0], headers);
    expect(told).toContain("cannot call up without the caller's token");
    expect(warnings).toContain('a restart will fail');
    expect(calls()).toHaveLength(1);
    expect(up.requests.filter((each) => !each.headers.authorization)).toEqual([]);
    await (await extensionClient(second.mcp, headers)).create('echo');
  });
});
