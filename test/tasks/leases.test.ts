import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, describe, expect, test } from '@jest/globals';
import { Context, defineFilter, RpcError, Service, Tool, ToolSource, Verifier } from 'mcp-berth';
import { z } from 'zod';
import { call, modern, rpc } from '../mcp/wire.ts';
import { Relay } from '../soak/relay.ts';
import { berth } from '../support/berth.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import {
  bearer,
  extensionClient,
  legacyClient,
  replica,
  useRedis,
  WITH_TASKS,
  type TaskSetup,
} from './support.ts';

const redis = useRedis();
const LEASE = 200;
const ENDED = 'berth_mcp_task_duration_seconds_count';
const RESTARTS = 'berth_mcp_task_restarts_total';
const [ANN, BOB] = ['ann', 'bob'].map((name) => ({
  name,
  token: `${name}-0123456789abcdef`,
  scopes: ['work'],
}));

const relays: Relay[] = [];
afterEach(() => relays.splice(0).forEach((relay) => relay.close()));

function gate() {
  let open: () => void;
  return Object.assign(new Promise<void>((resolve) => (open = resolve)), { open: () => open() });
}

const orAborted = (ctx: Context, waiting: Promise<unknown>) =>
  Promise.race([waiting, once(ctx.signal, 'abort').then(() => ctx.signal.throwIfAborted())]);

/** The tools `job`, which may restart, and `fragile`, which may not. By default they run until `end` is opened. */
function work(body?: (ctx: Context, run: number, args: any) => unknown, options = {}) {
  const runs: Context[] = [];
  const end = gate();
  const run = async (args, ctx: Context) => {
    runs.push(ctx);
    return body ? body(ctx, runs.length, args) : orAborted(ctx, end).then(() => 'done');
  };
  @Service()
  class Work {
    @Tool({ description: 'Restarts', input: z.looseObject({}), task: { restart: true }, ...options })
    job(args, ctx: Context) {
      return run(args, ctx);
    }
    @Tool({ description: 'Does not', task: true })
    fragile(args, ctx: Context) {
      return run(args, ctx);
    }
  }
  return { runs, end, classes: [Work] };
}

/** Replicas of one deployment. Each has a network to Redis of its own: cutting that is a crash, to the others. */
function deployment(shared: TaskSetup) {
  const prefix = `${randomUUID()}:`;
  const next = async (changed: TaskSetup = {}) => {
    const relay = new Relay(redis().port);
    const setup = { ...shared, ...changed };
    const server = await replica({
      ...setup,
      server: { max_close_wait_time: 1000, ...setup.server },
      tasks: { lease: LEASE, ...setup.tasks },
      plugins: { store: { redis: { url: await relay.listen(), prefix } }, ...setup.plugins },
    });
    relays.push(relay);
    const logged = (text: string) =>
      until(() => server.lines().find((line) => JSON.stringify(line).includes(text)));
    return { ...server, relay, logged, client: await extensionClient(server.mcp, bearer(ANN.token)) };
  };
  return Object.assign(next, { prefix });
}

const said = (task) => task.result?.content[0].text;
const YES = { action: 'accept', content: { sure: true } };
const confirm = (ctx: Context) =>
  ctx.elicit({ message: 'Sure?', schema: z.object({ sure: z.boolean() }), key: 'sure' });

describe('limits', () => {
  test('running tasks are bounded for a caller and for a replica, and a reload changes that', async () => {
    const { classes, end } = work();
    const service = { auth: { tokens: [ANN, BOB] } };
    const tasks = { max_running: 3, max_running_per_caller: 2 };
    const server = await replica({ classes, service, tasks, onDisk: true });
    const [ann, bob] = await Promise.all(
      [ANN, BOB].map(({ token }) => extensionClient(server.mcp, bearer(token))),
    );
    const replies = await Promise.all([1, 2, 3, 4].map(() => ann.call('job')));
    expect(replies.map(({ status }) => status).sort((a, b) => a - b)).toEqual([200, 200, 429, 429]);
    expect(replies.find(({ error }) => error).error).toEqual({
      code: 22,
      message: 'Too many of your tasks are running (max_running_per_caller). Retry in 5 s.',
      data: { retryAfterMs: 5000 },
    });
    await bob.create('job');
    expect((await bob.call('job')).error.message).toContain('(max_running)');
    expect(await server.metric('berth_rejections_total', { reason: 'tasks_max_running', tool: 'job' })).toBe(
      1,
    );
    expect(await server.metric('berth_mcp_running_tasks')).toBe(3);

    await server.reload({ service: { ...service, mcp: { tasks: { max: 4 } } } });
    const id = await bob.create('job');
    end.open();
    await bob.ended(id);
    expect((await bob.call('job')).error.message).toBe('Too many tasks are kept (max). Retry in 60 s.');
    expect(await server.metric(ENDED, { status: 'completed', tool: 'job' })).toBe(4);
    expect(await server.metric('berth_mcp_running_tasks')).toBe(0);
    expect(await server.metric('berth_mcp_kept_tasks')).toBe(4);
    expect(await server.metric('berth_mcp_kept_task_bytes')).toBeGreaterThan(4096);
  });

  test('tasks leave half of max_calls to others, and a cancelled one counts until its method returns', async () => {
    const end = gate();
    const { classes, runs } = work(() => end);
    const server = await replica({ classes, service: { max_calls: 2 } });
    const client = await extensionClient(server.mcp);
    await client.cancel(await client.create('job'));
    await until(() => runs[0].signal.aborted);
    expect((await client.call('job')).error.message).toContain('(max_running)');
    end.open();
    await until(async () => (await client.call('job')).result?.taskId);
    expect(await server.metric(ENDED, { status: 'cancelled' })).toBe(1);
  });

  test('a task is aborted at its ttl, and a call that is too large to keep is refused', async () => {
    const { classes, runs } = work();
    const server = await replica({ classes, tasks: { ttl: 100, max_request_size: 2000 } });
    const client = await extensionClient(server.mcp);
    expect((await client.call('job', { text: 'x'.repeat(2000) })).said).toContain('keeps 2000 at most');
    await client.create('job');
    await until(() => runs[0].signal.aborted);
    expect(runs[0].signal.reason.message).toBe('The task did not finish within its ttl of 100 ms.');
    expect(await server.metric(ENDED, { status: 'expired' })).toBe(1);
  });

  test('a refused reload does not turn tasks on', async () => {
    const server = await start({ service: { mcp: {} }, onDisk: true });
    const client = await extensionClient(server.mcp);
    const extensions = async () => (await client.send(rpc('server/discover'))).result.capabilities.extensions;
    await expect(server.reload({ service: { mcp: { tasks: {} }, filter: ['none'] } })).rejects.toThrow(
      'none',
    );
    expect(await extensions()).toBeUndefined();
    await server.reload({ service: { mcp: { tasks: {} } } });
    expect(await extensions()).toEqual(WITH_TASKS.extensions);
  });
});

describe('a lease', () => {
  const block = (time: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, time);

  test.each(['memory', 'Redis'])('outlasts a blocked event loop on a lone replica with %s', async (store) => {
    const { classes, runs } = work(async (ctx) => {
      await sleep(10);
      block(300);
      await sleep(50);
      return ctx.once('step', () => 'done');
    });
    const setup = { classes, tasks: { lease: 100 } };
    const client = await extensionClient(
      (await (store === 'memory' ? replica(setup) : deployment(setup)())).mcp,
    );
    expect(said(await client.ended(await client.create('job')))).toBe('done');
    expect(runs).toHaveLength(1);
  });

  test('outlasts a blink, in which one task finishes, one is answered and one is cancelled', async () => {
    const end = gate();
    const { classes, runs } = work((ctx, run) =>
      run === 1
        ? confirm(ctx).then(({ action }) => action)
        : orAborted(ctx, run === 2 ? end : gate()).then(() => 'done'),
    );
    const next = deployment({ classes, tasks: { lease: 5000 } });
    const [one, other] = [await next(), await next()];
    const ids = [
      await one.client.create('job'),
      await one.client.create('job'),
      await one.client.create('job'),
    ];
    await one.client.reaches(ids[0], 'input_required');
    one.relay.cut('reset');
    end.open();
    await other.client.update(ids[0], { sure: YES });
    await other.client.cancel(ids[2]);
    expect((await one.client.call('job')).status).toBe(503);
    one.relay.mend();
    expect(said(await other.client.ended(ids[0]))).toBe('accept');
    expect(said(await other.client.ended(ids[1]))).toBe('done');
    await until(async () => (await one.metric('berth_mcp_running_tasks')) === 0);
    expect(runs.map(({ signal }) => signal.reason?.message)).toEqual([
      undefined,
      undefined,
      'The task was cancelled.',
    ]);
  });

  test('after a long outage, a task that cannot restart has gone on, and the other runs again at no cost', async () => {
    const { classes, runs, end } = work();
    const one = await deployment({ classes, tasks: { max_attempts: 1 } })();
    const ids = [await one.client.create('fragile'), await one.client.create('job')];
    one.relay.cut('reset');
    await one.logged('its lease could not be renewed');
    expect(runs.map(({ signal }) => signal.aborted)).toEqual([false, true]);
    end.open();
    one.relay.mend();
    await until(() => one.metric('berth_store_up'));
    for (const id of ids) expect(said(await one.client.ended(id))).toBe('done');
    expect(runs.map(({ name }) => name)).toEqual(['fragile', 'job', 'job']);
  });

  test('a replica that is cut off starts no further effect, and cannot overwrite its successor', async () => {
    const [effects, go] = [[], gate()];
    const { classes, runs } = work(async (ctx, run) => {
      const first = await ctx.once('first', () => effects.push(`first ${run}`));
      if (run === 1) await go;
      await ctx.once('second', () => effects.push(`second ${run}`)).catch(() => undefined);
      return `run ${run} after ${first}`;
    });
    const next = deployment({ classes });
    const one = await next();
    const id = await one.client.create('job');
    await until(() => effects.length);
    const other = await next();
    one.relay.cut('silent');
    go.open();
    expect(said(await other.client.ended(id))).toBe('run 2 after 1');
    one.relay.mend();
    await until(async () => (await one.metric('berth_mcp_running_tasks')) === 0);
    expect([effects, runs[0].signal.aborted]).toEqual([['first 1', 'second 2'], true]);
    expect(said(await other.client.get(id))).toBe('run 2 after 1');
    expect(await other.metric(RESTARTS, { reason: 'lapse', tool: 'job' })).toBe(1);
    expect(await other.logged('its replica fell silent')).toMatchObject({
      task_id: expect.stringContaining(id.slice(0, 20)),
      attempt: 2,
    });
  });
});

describe('the sweeper', () => {
  test('fails a task that may not restart, has no attempts left or was committing, and leaves a cancelled one', async () => {
    const [committing, committed] = [gate(), gate()];
    const { classes, runs } = work((ctx, _, { quick }) => (quick ? 'done' : orAborted(ctx, gate())));
    const commit = async (_, request, next) => {
      const result = await next();
      if (!request.quick) return result;
      committing.open();
      await committed;
      return result;
    };
    const extensions = [defineFilter('tx', commit, { transactional: true, on: 'tools/call' })];
    const next = deployment({ classes, extensions, service: { filter: ['tx'] }, tasks: { max_attempts: 1 } });
    const [one, other] = [await next(), await next()];
    const create = (name: string, args = {}) => one.client.create(name, args);
    const ids = [
      await create('fragile'),
      await create('job'),
      await create('job', { quick: 1 }),
      await create('job'),
    ];
    await committing;
    one.relay.cut('reset');
    await other.client.cancel(ids[3]);
    const ends = await Promise.all(ids.map(other.client.ended));
    expect(ends.map(({ error, status }) => error?.message ?? status)).toEqual([
      'The replica that ran the task stopped before it finished. Part of its work may have been done.',
      expect.stringContaining('no more attempts (max_attempts is 1)'),
      expect.stringContaining('during its commit. Its work may have been committed.'),
      'cancelled',
    ]);
    expect(await other.metric(ENDED, { status: 'interrupted' })).toBe(3);
    committed.open();
    one.relay.mend();
    await until(() => runs[0].signal.aborted);
    expect(runs).toHaveLength(4);
  });

  test('leaves a task whose tool it lacks to a later replica, and fails it if none comes', async () => {
    const { classes, runs } = work();
    const next = deployment({ classes });
    const [one, lacking] = [await next(), await next({ classes: [], tasks: { lease: 5000 } })];
    const id = await one.client.create('job');
    await one.server.close();
    const later = await next();
    await until(() => runs.length === 2);
    await later.server.close();
    expect((await lacking.client.get(id)).status).toBe('working');
    await next({ classes: [], tasks: { lease: 100 } });
    expect((await lacking.client.ended(id)).error.message).toContain('job can no longer be run again');
  });

  test('waits anew for a replica with the tool each time that a task is handed over', async () => {
    const { classes, runs } = work();
    const next = deployment({ classes, tasks: { lease: '1m' } });
    const [one, lacking] = [await next(), await next({ classes: [], tasks: { lease: 200 } })];
    const other = await next();
    const id = await one.client.create('job');
    other.relay.cut('reset');
    await one.server.close();
    await sleep(100);
    other.relay.mend();
    await until(() => runs.length === 2);
    await sleep(800);
    await other.server.close();
    await sleep(50);
    expect((await lacking.client.get(id)).status).toBe('working');
  });

  test('gives a place that comes free to a waiting task before a new one, in its own async context', async () => {
    const [scope, scopes, end] = [new AsyncLocalStorage<string>(), [], gate()];
    const { classes, runs } = work((ctx, run) => {
      scopes.push(scope.getStore());
      return orAborted(ctx, run === 1 ? end : gate());
    });
    const own = defineFilter('own', (ctx, _, next) => (ctx.name === 'job' ? next() : scope.run('x', next)));
    const next = deployment({ classes, extensions: [own], service: { filter: ['own'] } });
    const full = await next({ tasks: { lease: 400, max_running: 1 } });
    const first = await full.client.create('fragile');
    const [one, crashing] = [await next(), await next({ tasks: { max_running: 1 } })];
    const doomed = await crashing.client.create('fragile');
    await one.client.create('job');
    await one.server.close();
    // Its failure shows that a sweep has seen the other too.
    crashing.relay.cut('reset');
    await full.client.ended(doomed);
    end.open();
    await full.client.ended(first);
    expect((await full.client.call('fragile')).status).toBe(429);
    await until(() => runs.length === 4);
    expect(scopes).toEqual(['x', 'x', undefined, undefined]);
  });

  test('spreads tasks over replicas with room, and waits out a limit or a refusal that may pass', async () => {
    const { classes, runs, end } = work();
    let refusals = 0;
    const shed = defineFilter('shed', (ctx, _, next) => {
      if (ctx.name === 'job' && refusals-- > 0) throw new RpcError(22, 'Busy', { retryAfter: 10 });
      return next();
    });
    const service = (job = {}) => ({
      filter: ['shed'],
      tools: { job: { rate_limit: { calls: 6, per: '1h' }, ...job } },
    });
    const next = deployment({
      classes,
      extensions: [shed],
      service: service(),
      tasks: { lease: 5000, max_attempts: 1 },
    });
    const one = await next();
    const others = [
      await next({ tasks: { lease: 400, max_attempts: 1, max_running: 2 } }),
      await next({ tasks: { lease: 400, max_attempts: 1 }, service: service({ max_concurrent: 3 }) }),
    ];
    const ids = await Promise.all(Array.from({ length: 6 }, () => one.client.create('job')));
    refusals = 4;
    await one.server.close();
    await until(() => runs.length === 11);
    // The sixth counts for a moment each time it is tried.
    const running = () => Promise.all(others.map(({ metric }) => metric('berth_mcp_running_tasks')));
    await until(async () => (await running()).join() === '2,3');
    expect(runs).toHaveLength(11);
    end.open();
    for (const id of ids) expect(said(await others[0].client.ended(id))).toBe('done');
  });
});

describe('a restart', () => {
  test.each([
    ['2026-07-28', extensionClient],
    ['2025-11-25', legacyClient],
  ])(
    'of a %s call has its claims, headers and trace, and the store has no credential',
    async (revision, connect) => {
      const [token, trace] = ['key-0123456789', 'ab'.repeat(16)];
      const scope = new AsyncLocalStorage<string>();
      const seen = [];
      const { classes } = work((ctx, run, args) => {
        const { caller, headers, metadata, meta, client } = ctx;
        seen.push({
          caller,
          headers,
          metadata,
          meta,
          revision: client.revision,
          list: [...args.list],
          scope: scope.getStore(),
        });
        args.list.push('changed');
        return run === 1 ? orAborted(ctx, gate()) : 'done';
      });
      const claims = { plan: 'pro', authorization_details: [{ type: 'pay' }] };
      const hidden = { tokens: ['SECRET'], credentials: { git: 'SECRET' }, db: 'postgres://ann:SECRET@db/x' };
      @Verifier('own')
      class Own {
        verify(sent: string) {
          return {
            id: 'ann',
            scopes: [],
            claims: { ...claims, raw: sent, git: { accessToken: 'SECRET' }, ...hidden },
          };
        }
      }
      const next = deployment({
        classes,
        extensions: [Own],
        service: {
          auth: { verifier: 'own', header: 'X-Pass' },
          access_log: { redact: ['x-ssn'], show: ['X-Region'] },
        },
        client: {
          service: [
            {
              name: 'git',
              protocol: 'restful',
              target: 'http://127.0.0.1:1',
              credentials: { forward_headers: ['X-Pat', 'X-Region'] },
            },
          ],
        },
      });
      const one = await next();
      const secrets = Object.fromEntries(
        ['cookie', 'x-goog-key', 'x-ssn', 'x-pat'].map((name) => [name, 'SECRET']),
      );
      const info = JSON.stringify({ lane: btoa('blue'), password: btoa('SECRET') });
      const headers = {
        ...secrets,
        'x-pass': token,
        'x-copy': token,
        'x-team': 'red',
        'x-region': 'eu',
        'trpc-trans-info': info,
      };
      const _meta = {
        traceparent: `00-${trace}-${'c'.repeat(16)}-01`,
        note: 'kept',
        apiKey: 'SECRET',
        deep: { password: 'SECRET' },
      };
      const id = await (await connect(one.mcp, headers)).create('job', { list: ['own'] }, { _meta });
      await one.server.close();

      const [key] = await redis().command('KEYS', `${next.prefix}*${id}*`);
      const stored = (await redis().command('HGETALL', key)).join();
      expect(stored).toContain('x-team');
      expect(stored).not.toMatch(new RegExp(`SECRET|${token}|${btoa('SECRET')}`));
      const other = await next();
      await scope.run('a poller', () => other.client.ended(id));
      expect(seen[1]).toMatchObject({
        caller: { id: 'ann', claims },
        headers: { 'x-team': 'red', 'x-region': 'eu', 'x-pat': '[withheld]' },
        metadata: { lane: 'blue', traceparent: expect.stringContaining(trace) },
        meta: { note: 'kept' },
        list: ['own'],
        scope: undefined,
        revision,
      });
    },
  );

  test.each([
    ['its token has been removed', { auth: { tokens: [BOB] } }, 'its caller is no longer allowed'],
    ['it lacks a scope', { auth: { tokens: [ANN] }, tools: { job: { scopes: ['more'] } } }, 'more'],
    ['the service has no auth', {}, 'no longer knows its caller'],
  ])('does not run if %s', async (_, service, message) => {
    const { classes, runs } = work();
    const next = deployment({ classes, service: { auth: { tokens: [ANN] } } });
    const one = await next();
    const id = await one.client.create('job');
    await one.server.close();
    const other = await next({ service });
    await until(() => other.metric(ENDED, { status: 'failed' }));
    expect((await (await next()).client.get(id)).error.message).toContain(message);
    expect(runs).toHaveLength(1);
  });

  test("of a caller's own tool waits for a replica whose source has it with restart", async () => {
    let runs = 0;
    const source = (has: boolean, restart = true) => {
      @Service()
      class Own {
        @ToolSource()
        async tools() {
          const run = (_, ctx) => (++runs === 1 ? orAborted(ctx, gate()) : 'done');
          return has ? [{ name: 'macro', description: 'Own', task: { restart }, run }] : [];
        }
      }
      return { classes: [Own] };
    };
    const next = deployment({ ...source(true), tasks: { lease: 600 } });
    const [one, lacking] = [await next(), await next(source(false))];
    const id = await one.client.create('macro');
    await one.server.close();
    await lacking.logged('postponed');
    await lacking.server.close();
    const changed = await next(source(true, false));
    await changed.logged('postponed');
    await changed.server.close();
    expect(runs).toBe(1);
    expect(said(await (await next()).client.ended(id))).toBe('done');
  });
});

describe('a drain', () => {
  test('hands a task over once its running effect is stored, with its open question', async () => {
    const [effects, go] = [[], gate()];
    const { classes, runs } = work(async (ctx, run) => {
      await ctx.once('outer', async () => {
        effects.push(`outer ${run}`);
        await go;
        await ctx.once('inner', () => effects.push(`inner ${run}`));
      });
      await ctx.once('next', () => effects.push(`next ${run}`));
      return (await confirm(ctx)).action;
    });
    const next = deployment({
      classes,
      tasks: { lease: '1m', max_attempts: 1 },
      server: { max_close_wait_time: 10_000 },
    });
    const [one, two] = [await next(), await next()];
    const id = await one.client.create('job');
    const stream = await (await legacyClient(one.mcp)).listen();
    const closing = one.server.close();
    await stream.whole;
    expect(runs[0].signal.aborted).toBe(false);
    go.open();
    await closing;
    await two.client.reaches(id, 'input_required');
    const three = await next();
    await two.server.close();
    expect(Object.keys((await three.client.get(id)).inputRequests)).toEqual(['sure']);
    await three.client.update(id, { sure: YES });
    expect(said(await three.client.ended(id))).toBe('accept');
    expect(effects).toEqual(['outer 1', 'inner 1', 'next 2']);
    expect(await three.metric(RESTARTS, { reason: 'handover' })).toBe(1);
  });

  test('lets no successor begin until the method and its clean-up have returned', async () => {
    const [steps, end] = [[], gate()];
    const { classes } = work(async (ctx, run) => {
      if (run === 3) return steps.push('successor');
      if (run === 1) return end;
      ctx.defer(() => sleep(50).then(() => steps.push('cleaned up')));
      await once(ctx.signal, 'abort');
      await sleep(50);
      steps.push('returned');
    });
    const next = deployment({ classes, tasks: { lease: '1m' }, server: { max_close_wait_time: 10_000 } });
    const [one, other] = [await next(), await next()];
    await one.client.create('fragile');
    const id = await one.client.create('job');
    const closing = one.server.close();
    await other.client.ended(id);
    end.open();
    await closing;
    expect(steps).toEqual(['returned', 'cleaned up', 'successor']);
  });

  test('when its time is up, cuts an effect off and fails the tasks that cannot restart', async () => {
    const { classes, runs } = work((ctx, run) =>
      run > 2 ? 'done' : ctx.once('step', () => orAborted(ctx, gate())),
    );
    const next = deployment({ classes, tasks: { lease: '1m' } });
    const [one, other] = [await next(), await next()];
    const ids = [await one.client.create('fragile'), await one.client.create('job')];
    await one.server.close();
    expect((await other.client.get(ids[0])).error).toEqual({
      code: -32603,
      message: 'The server stopped before the task finished. Part of its work may have been done.',
    });
    expect(said(await other.client.ended(ids[1]))).toBe('done');
    expect(runs.map(({ signal }) => signal.aborted)).toEqual([true, true, false]);
    await one.logged('with an effect cut off');
  });

  test('with the memory store hands nothing over, and its tasks can be answered and fetched', async () => {
    const { classes, runs } = work(async (ctx) => (await confirm(ctx)).action);
    const { server, mcp } = await replica({
      classes,
      tasks: { poll_interval: 200 },
      server: { max_close_wait_time: 10_000 },
    });
    const client = await extensionClient(mcp);
    const id = await client.create('job');
    await client.reaches(id, 'input_required');
    const closing = server.close();
    await until(async () => (await client.send(rpc('tools/list'))).status === 503);
    await client.update(id, { sure: YES });
    expect(said(await client.ended(id))).toBe('accept');
    await closing;
    expect(runs).toHaveLength(1);
  });
});

describe("the manual's example", () => {
  const CONF = ['--conf', 'docs/examples/durable/mcp_config.yaml'];

  /** It never answers the first charge of `b`. */
  async function payments() {
    const keys: string[] = [];
    const server = createServer((req, res) => {
      const key = req.headers['idempotency-key'] as string;
      if (!key.endsWith(':b') || keys.includes(key)) res.end(`paid ${key.at(-1)}`);
      keys.push(key);
    }).unref();
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    return { keys, env: { PORT: 0, LEASE: 400, REDIS_URL: redis().url, PAYMENTS_URL: url } };
  }

  test('survives a SIGKILL, and repeats the effect that was cut off with the same key', async () => {
    const { keys, env } = await payments();
    const processes = [berth(['serve', ...CONF], { env }), berth(['serve', ...CONF], { env })];
    const [one, other] = await Promise.all(
      processes.map(async ({ printed }) => extensionClient((await printed(/Streamable HTTP: (\S+)/))[1])),
    );
    const id = await one.create('charge', { accounts: ['a', 'b', 'c'] });
    await until(() => keys.length === 2);
    processes[0].child.kill('SIGKILL');
    expect(JSON.parse(said(await other.ended(id)))).toEqual({
      receipts: ['paid a', 'paid b', 'paid c'],
    });
    expect(keys).toEqual(['a', 'b', 'b', 'c'].map((account) => `${id}:${account}`));
  });

  test('over stdio keeps its tasks to itself, and exits when its client leaves', async () => {
    const { keys, env } = await payments();
    const { child, printed, exited } = berth(['stdio', ...CONF], { env });
    child.stdin.write(`${JSON.stringify(modern(call('charge', { accounts: ['b'] }), WITH_TASKS))}\n`);
    const [, id] = await printed(/"taskId":"(\w+)"/);
    await until(() => keys.length);
    expect(await redis().command('KEYS', `*${id}*`)).toEqual([]);
    child.stdin.end();
    expect((await exited).code).toBe(0);
  });
});
