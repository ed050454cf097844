// The call that becomes a task: where it leaves its request, what its method can do afterwards, and how it ends.
import { once as untilEvent } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import {
  Backend,
  Code,
  Content,
  defineFilter,
  definePlugin,
  RpcError,
  Service,
  Tool,
  ToolSource,
  type Context,
} from 'mcp-berth';
import { z } from 'zod';
import { call, CAN_ANSWER, http, MODERN, notification, peer } from '../mcp/wire.ts';
import { until } from '../support/until.ts';
import { collector } from '../telemetry/support.ts';
import { upstream } from '../upstreams/support.ts';
import {
  bearer,
  extensionClient,
  fleet,
  legacyClient,
  replica,
  useRedis,
  type TaskSetup,
} from './support.ts';

const redis = useRedis();
const CALLS = 'mcp_server_operation_duration_seconds';
const Name = z.object({ name: z.string() });
const accept = (content = {}) => ({ action: 'accept', content });
const textOf = (task) => task.result.content[0].text;
const keysOf = (task) => Object.keys(task.inputRequests ?? {});

/** A setup with one tool, `job`. */
function job(options: object, run: (ctx: Context, args: any) => unknown, setup: TaskSetup = {}): TaskSetup {
  @Service()
  class Jobs {
    @Tool({ description: 'A job', task: true, ...options })
    job(args: any, ctx: Context) {
      return run(ctx, args);
    }
  }
  return { classes: [Jobs], ...setup };
}

async function serve(...given: Parameters<typeof job>) {
  const app = await replica(job(...given));
  return { ...app, client: await extensionClient(app.mcp) };
}

/** Two replicas, with a client of each. */
async function two(setup: TaskSetup, ofFirst?: TaskSetup) {
  const next = fleet(redis(), setup);
  const [first, second] = [await next(ofFirst), await next()];
  return { first, second, own: await extensionClient(first.mcp), client: await extensionClient(second.mcp) };
}

function gate() {
  let open: (value?: unknown) => void;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}

function transaction(events: string[]): TaskSetup {
  const tx = defineFilter(
    'tx',
    (_ctx, _request, next) =>
      next().then(
        (result) => (events.push('commit'), result),
        (error) => (events.push('rollback'), Promise.reject(error)),
      ),
    { transactional: true, on: 'tools/call' },
  );
  return { extensions: [tx], service: { filter: ['tx'] } };
}

describe('leaving the request', () => {
  test('the task outlasts the timeout of the service, and shows its progress', async () => {
    const [first, second] = [gate(), gate()];
    const run = async (ctx: Context) => {
      ctx.progress(1, 4);
      await first.opened;
      ctx.progress(2, 4, 'Halfway');
      ctx.progress(1, 4, 'Dropped');
      await second.opened;
      return { id: ctx.taskId, deadline: ctx.deadline ?? null };
    };
    const { client } = await serve({}, run, { service: { timeout: 300 } });
    const id = await client.create('job');
    await until(async () => (await client.get(id)).statusMessage === '1 of 4');
    first.open();
    await until(async () => (await client.get(id)).statusMessage === 'Halfway');
    await sleep(320);
    second.open();
    expect((await client.ended(id)).result.structuredContent).toEqual({ id, deadline: null });
  });

  test('neither a cancellation of its request nor the end of its session touches it', async () => {
    const { opened, open } = gate();
    const { mcp } = await serve({}, async (ctx) => (await opened, `aborted: ${ctx.signal.aborted}`));
    const client = await legacyClient(mcp);
    const id = await client.create('job');
    await client.send(notification('notifications/cancelled', { requestId: 1 }));
    expect((await http('DELETE', mcp, client.headers)).status).toBe(200);
    open();
    expect((await (await legacyClient(mcp)).result(id).whole).said).toBe('aborted: false');
  });

  test('without a task, detach does nothing and there is no id', async () => {
    const { mcp } = await serve(
      { task: { manual: true } },
      async (ctx) => (await ctx.detach(), `${ctx.taskId}`),
    );
    for (const revision of [MODERN, '2025-11-25'])
      expect((await (await peer(mcp, revision)).call('job')).said).toBe('undefined');
  });

  test('a call that is refused makes no task, and one with no room does not run', async () => {
    let runs = 0;
    const { client } = await serve({ input: Name }, () => `run ${++runs}`, { tasks: { max: 1 } });
    expect((await client.call('job')).result).toMatchObject({ resultType: 'complete', isError: true });
    expect(textOf(await client.ended(await client.create('job', { name: 'a' })))).toBe('run 1');
    const refused = await client.call('job', { name: 'b' });
    expect(refused.error.data.retryAfterMs).toBeGreaterThan(0);
    expect(runs).toBe(1);
  });

  test('a client that leaves while the record is written leaves nothing running', async () => {
    let runs = 0;
    let signal: AbortSignal;
    const watch = defineFilter('watch', (ctx, _request, next) => (({ signal } = ctx), next()), {
      on: 'tools/call',
    });
    const setup = { extensions: [watch], service: { filter: ['watch'] } };
    const { mcp, metric } = await fleet(
      redis(),
      job({ task: { restart: true } }, () => ++runs, setup),
    )();
    const client = await extensionClient(mcp);
    redis().pause();
    const reply = client.start(call('job'));
    await until(() => signal);
    reply.drop();
    await until(() => signal.aborted);
    redis().resume();
    await until(() => metric('berth_mcp_task_duration_seconds_count'));
    await until(async () => (await metric('berth_mcp_running_tasks')) === 0);
    expect(runs).toBe(0);
  });

  test('a filter that answers early, and lets the method run on, leaves no task behind', async () => {
    const { opened, open } = gate();
    const early = defineFilter(
      'early',
      (_ctx, _request, next) => (void sleep(1).then(() => next()), 'Accepted'),
      { on: 'tools/call' },
    );
    const setup = { extensions: [early], service: { filter: ['early'] } };
    const { client, metric } = await serve({}, (ctx) => open(`id ${ctx.taskId}`), setup);
    expect((await client.call('job')).said).toBe('Accepted');
    expect(await opened).toBe('id undefined');
    expect(await metric('berth_mcp_kept_tasks')).toBe(0);
  });

  test('a 2025 client that asked for a task gets one or an error, never a bare result', async () => {
    const deny = defineFilter('deny', (_ctx, args: any, next) => {
      if (args.name === 'denied') throw new RpcError(7, 'Not you.');
      return args.name === 'cached' ? 'From the cache' : next();
    });
    const setup = { extensions: [deny], service: { tools: { job: { filter: ['deny'] } } } };
    const { mcp } = await serve({ input: Name, task: { manual: true } }, () => 'No detach', setup);
    const client = await legacyClient(mcp);
    const outcome = async (args) => (await client.result(await client.create('job', args)).whole).said;
    expect(await outcome({ name: 'a' })).toBe('No detach');
    expect(await outcome({ name: 'cached' })).toBe('From the cache');
    expect(await outcome({})).toMatch(/^Invalid arguments for job/);
    expect((await client.call('job', { name: 'denied' }, { task: {} })).error).toEqual({
      code: 7,
      message: 'Not you.',
    });
  });
});

describe('the outcome', () => {
  test.each([
    [
      'an error of the tool',
      new RpcError(7, 'No stock.'),
      { status: 'completed', result: { isError: true } },
    ],
    [
      "a code of JSON-RPC's",
      new RpcError(-32603, 'Broken.'),
      { status: 'failed', error: { code: -32603, message: 'Broken.' } },
    ],
  ])('%s', async (_, error, expected) => {
    const { client } = await serve({}, () => Promise.reject(error));
    expect(await client.ended(await client.create('job'))).toMatchObject(expected);
  });

  test("the tool's own timeout fails it", async () => {
    const setup = { service: { tools: { job: { timeout: 150 } } } };
    const { client } = await serve({}, (ctx) => untilEvent(ctx.signal, 'abort'), setup);
    const { error } = await client.ended(await client.create('job'));
    expect(error.message).toBe('The call timed out after 150 ms.');
  });

  test.each([
    ['result', () => 'x'.repeat(2000)],
    ['error', () => Promise.reject(new RpcError(7, 'x'.repeat(2000)))],
  ])('a large %s is a tool error, and rolls back', async (_, run) => {
    const events: string[] = [];
    const { client } = await serve({}, run, { ...transaction(events), tasks: { max_result_size: 1000 } });
    const task = await client.ended(await client.create('job'));
    expect(task.result.isError).toBe(true);
    expect(textOf(task)).toMatch(/^The result of job is 2\d{3} bytes, and a task keeps 1000 at most/);
    expect(events).toEqual(['rollback']);
  });

  test('a result keeps its own _meta, and the transaction commits before it is seen', async () => {
    const events: string[] = [];
    const { client } = await serve({}, () => Content.text('Done').withMeta({ own: 1 }), transaction(events));
    expect((await client.ended(await client.create('job'))).result._meta).toMatchObject({ own: 1 });
    expect(events).toEqual(['commit']);
  });

  test('a cancellation aborts the signal, and rolls back a method that ignores it', async () => {
    const events: string[] = [];
    const run = async (ctx: Context) => (await untilEvent(ctx.signal, 'abort'), 'Done anyway');
    const { client, metric } = await serve({}, run, transaction(events));
    const id = await client.create('job');
    await client.cancel(id);
    await until(() => metric(`${CALLS}_count`, { gen_ai_tool_name: 'job', error_type: 'cancelled' }));
    expect((await client.get(id)).status).toBe('cancelled');
    expect(events).toEqual(['rollback']);
  });

  test.each([
    ['rolls back', ['rollback']],
    ['is not logged as completed', []],
  ])('a run that has lost its record unawares %s', async (_, expected) => {
    const events: string[] = [];
    const run = async () => (await redis().command('FLUSHALL'), 'Done');
    const { mcp, lines } = await fleet(
      redis(),
      job({}, run, expected.length > 0 ? transaction(events) : {}),
    )();
    await (await extensionClient(mcp)).create('job');
    const end = await until(() => lines().find(({ M }) => M === 'task'));
    expect(end).toMatchObject({
      outcome: 'interrupted',
      error: expect.stringContaining("lost the task's record"),
    });
    expect(events).toEqual(expected);
  });

  test('once is refused where a restart would roll back what it remembers', async () => {
    let runs = 0;
    const run = (ctx: Context) => ctx.once('insert', () => ++runs);
    const { client, logText } = await serve({ task: { restart: true } }, run, transaction([]));
    expect((await client.ended(await client.create('job'))).result.isError).toBe(true);
    await until(() => logText().includes('ctx.once cannot run under a transactional filter'));
    expect(runs).toBe(0);
  });
});

describe('questions', () => {
  test('several are open at once, and one whose answer does not fit is put again under a new key', async () => {
    const { client } = await serve({}, async (ctx) => {
      const [who, roots] = await Promise.all([
        ctx.elicit({ key: 'who', message: 'Who?', schema: Name }),
        ctx.roots({ key: 'where' }),
      ]);
      return `${who.content.name} in ${roots[0].uri}`;
    });
    const id = await client.create('job');
    const open = (...keys) =>
      until(async () => {
        const task = await client.get(id);
        return keysOf(task).sort().join() === keys.join() && task;
      });
    await open('where', 'who');
    await client.update(id, { who: accept({ name: 5 }) });
    await open('where', 'who~2');
    await until(async () => /is not valid: name/.test((await client.get(id)).statusMessage));
    await client.update(id, {
      who: accept({ name: 'Late' }),
      'who~2': accept({ name: 'Ann' }),
      where: { roots: [{ uri: 'file:///a' }] },
    });
    expect(textOf(await client.ended(id))).toBe('Ann in file:///a');
  });

  test('one that nobody answers is withdrawn, and the method goes on', async () => {
    const { opened, open } = gate();
    let code: number;
    const run = async (ctx: Context) => {
      await ctx.elicit({ message: 'Sure?' }).catch((error) => (code = error.code));
      await opened;
    };
    const { client } = await serve({}, run, { mcp: { ask_timeout: 100 } });
    const id = await client.create('job');
    expect(await until(() => code)).toBe(21);
    expect(keysOf(await client.reaches(id, 'working'))).toEqual([]);
    open();
  });

  test('a client that lacks the capability is not asked', async () => {
    const { mcp } = await serve({}, (ctx) => ctx.elicit({ message: 'Sure?' }));
    const client = await extensionClient(mcp, {}, { extensions: { 'io.modelcontextprotocol/tasks': {} } });
    const { error } = await client.ended(await client.create('job'));
    expect(error).toMatchObject({ code: -32021, data: { requiredCapabilities: { elicitation: {} } } });
  });

  test('a 2025 client may answer with an error', async () => {
    const { mcp } = await serve({}, (ctx) => ctx.elicit({ message: 'Sure?' }));
    const client = await legacyClient(mcp);
    const result = client.result(await client.create('job'));
    const { id } = await result.message('elicitation/create');
    await client.send({ jsonrpc: '2.0', id, error: { code: -1, message: 'Busy' } });
    expect((await result.whole).said).toBe('The client refused elicitation/create: "Busy"');
  });
});

describe('asking first', () => {
  /** Asks and reserves, becomes a task, and then asks again under the same key. */
  function booking(askMode: string, counts = { runs: 0, reserved: 0, paid: 0 }) {
    const run = async (ctx: Context) => {
      const seat = await ctx.once('reserve', () => ++counts.reserved);
      const who = await ctx.elicit({ key: 'who', message: 'Who?', schema: Name });
      await ctx.detach();
      counts.runs++;
      await ctx.once('pay', () => ++counts.paid);
      const other = await ctx.elicit({ key: 'who', message: 'With whom?', schema: Name });
      return `Seat ${seat} for ${who.content.name} and ${other.content.name}`;
    };
    return {
      counts,
      setup: job({ askMode, task: { manual: true, restart: true } }, run, { tasks: { lease: 600 } }),
    };
  }

  async function book(url: string, way: string, copies = 1): Promise<string[]> {
    if (way === '2025') {
      const client = await legacyClient(url);
      const reply = client.start(call('job', {}, 1, { task: {} }));
      await client.answer(await reply.message('elicitation/create'), accept({ name: 'Ann' }));
      return [(await reply.whole).result.task.taskId];
    }
    const client = await extensionClient(url);
    const { requestState } = (await client.call('job')).result;
    const last = () =>
      client.create('job', {}, { requestState, inputResponses: { who: accept({ name: 'Ann' }) } });
    const ids = await Promise.all(Array.from({ length: copies }, last));
    return [...ids, await last()];
  }

  test.each(['replay', 'wait'])(
    'with %s, each copy of the last round gets the same task',
    async (askMode) => {
      const { counts, setup } = booking(askMode);
      const { mcp } = await replica(setup);
      const ids = await book(mcp, askMode, 3);
      expect(new Set(ids).size).toBe(1);
      const client = await extensionClient(mcp);
      await client.reaches(ids[0], 'input_required');
      await client.update(ids[0], { 'who-2': accept({ name: 'Bo' }) });
      expect(textOf(await client.ended(ids[0]))).toBe('Seat 1 for Ann and Bo');
      expect(counts).toEqual({ runs: 1, reserved: 1, paid: 1 });
    },
  );

  test.each(['replay', 'wait', '2025'])('with %s, a restart asks and does nothing twice', async (way) => {
    const { counts, setup } = booking(way === '2025' ? 'replay' : way);
    const next = fleet(redis(), setup);
    const first = await next();
    const [id] = await book(first.mcp, way);
    const second = await next();
    const client = await extensionClient(second.mcp);
    expect(keysOf(await client.reaches(id, 'input_required'))).toEqual(['who-2']);
    await first.server.close();
    await until(() => counts.runs === 2);
    await client.update(id, { 'who-2': accept({ name: 'Bo' }) });
    expect(textOf(await client.ended(id))).toBe('Seat 1 for Ann and Bo');
    expect(counts).toEqual({ runs: 2, reserved: 1, paid: 1 });
    const end = await until(() => first.lines().find(({ M }) => M === 'task'));
    expect([end.outcome, end.error]).toEqual(['handed_over', undefined]);
  });
});

describe('a task that follows rounds', () => {
  test.each([true, false])('repeats no effect or question of theirs, with restart %s', async (restart) => {
    let [runs, paid] = [0, 0];
    const run = async (ctx: Context) => {
      if (++runs > 1) await ctx.detach();
      if (restart && runs === 2) await untilEvent(ctx.signal, 'abort');
      const receipt = await ctx.once('pay', () => ++paid);
      return `${receipt} ${(await ctx.elicit({ key: 'sure', message: 'Sure?' })).action}`;
    };
    const { first, own, client } = await two(job({ task: { manual: true, restart } }, run));
    const { requestState } = (await own.call('job')).result;
    const id = await own.create('job', {}, { requestState, inputResponses: { sure: accept() } });
    await first.server.close();
    expect(textOf(await client.ended(id))).toBe('1 accept');
  });

  test('gets a plain id although an earlier question is no longer asked', async () => {
    let runs = 0;
    const run = (ctx: Context) =>
      ++runs === 1 ? ctx.roots({ key: 'where' }) : untilEvent(ctx.signal, 'abort');
    const setup = { service: { timeout: '2s' }, tasks: { tools: { enabled: true, wait: 1 } } };
    const { mcp, client: reader } = await serve({}, run, setup);
    const client = await peer(mcp, MODERN, CAN_ANSWER);
    const { requestState } = (await client.call('job')).result;
    const { result } = await client.call(
      'job',
      {},
      { requestState, inputResponses: { where: { roots: [] } } },
    );
    expect(result._meta['mcp-berth/task'].status).toBe('working');
    await reader.cancel(result._meta['mcp-berth/task'].taskId);
  });

  test('is found by a last round that is sent again, although the tool is busy with it', async () => {
    const run = async (ctx: Context) => {
      await ctx.roots({ key: 'where' });
      await ctx.detach();
      await untilEvent(ctx.signal, 'abort');
    };
    const service = { tools: { job: { max_concurrent: 1 } } };
    const { client } = await serve({ task: { manual: true } }, run, { service });
    const { requestState } = (await client.call('job')).result;
    const last = { requestState, inputResponses: { where: { roots: [] } } };
    const id = await client.create('job', {}, last);
    expect(await client.create('job', {}, last)).toBe(id);
    await client.cancel(id);
  });

  test('is not told to retry a parked round, whose outcome is fixed', async () => {
    const run = async (ctx: Context, { asks }) => (asks && (await ctx.roots({ key: 'where' })), ctx.detach());
    const { client } = await serve({ askMode: 'wait', task: { manual: true } }, run, { tasks: { max: 1 } });
    await client.create('job');
    const { requestState } = (await client.call('job', { asks: true })).result;
    const last = await client.call(
      'job',
      { asks: true },
      { requestState, inputResponses: { where: { roots: [] } } },
    );
    expect(last.said).toBe('No task can be made now. The steps before that point have run.');
  });
});

describe('a restart', () => {
  const RESTART = { task: { restart: true } };

  test('reports no progress below that of the record', async () => {
    const { opened, open } = gate();
    let [runs, replayed] = [0, false];
    const run = async (ctx: Context) => {
      ctx.progress(1, 3, 'lock');
      if (++runs === 2) {
        // Its write follows that of the report, if there is one.
        await ctx.once('mark', () => 1);
        replayed = true;
        await opened;
      }
      ctx.progress(2, 3, 'render');
      if (runs === 2) ctx.progress(3, 3, 'mail');
      await untilEvent(ctx.signal, 'abort');
    };
    const { first, own, client } = await two(job(RESTART, run));
    const id = await own.create('job');
    const shown = async () => (await client.get(id)).statusMessage;
    await until(async () => (await shown()) === 'render');
    await first.server.close();
    await until(() => replayed);
    expect(await shown()).toBe('render');
    open();
    await until(async () => (await shown()) === 'mail');
    await client.cancel(id);
  });

  test('lets an effect that is not awaited run past the end of the task', async () => {
    const { opened, open } = gate();
    let audit: Promise<unknown>;
    const run = (ctx: Context) => ((audit = ctx.once('audit', () => opened)), 'Done');
    const client = await extensionClient((await fleet(redis(), job(RESTART, run))()).mcp);
    expect(textOf(await client.ended(await client.create('job')))).toBe('Done');
    open('Noted');
    expect(await audit).toBe('Noted');
  });

  test.each([{ amount: 2 }, '{"amount":2}'])(
    'gives filters what call_tool gave them for %j',
    async (args) => {
      const seen: unknown[] = [];
      const cents = defineFilter('cents', (_ctx, given: any, next) => ((given.amount *= 100), next()));
      const run = (ctx: Context, { amount }) => seen.push(amount) === 1 && untilEvent(ctx.signal, 'abort');
      const service = { tools: { job: { filter: ['cents'] } } };
      const setup = { extensions: [cents], service, mcp: { search: { enabled: true } } };
      const { first, own, client } = await two(job(RESTART, run, setup));
      const id = await own.create('call_tool', { name: 'job', arguments: args });
      await first.server.close();
      await client.ended(id);
      expect(seen).toEqual([200, 200]);
    },
  );

  test("does not give one effect's answer to the same question of another", async () => {
    class Up extends Backend('up') {}
    @Service()
    class Front {
      constructor(private readonly up: Up) {}
      @Tool({ description: 'Deletes two things', ...RESTART })
      async job(_: unknown, ctx: Context) {
        const remove = async () =>
          (await this.up.call(ctx, 'elicit', { message: 'Delete it?' })).content[0].text;
        return [await ctx.once('draft', remove), await ctx.once('backup', remove)].join();
      }
    }
    const service = [{ name: 'up', protocol: 'mcp', ...(await upstream('2026-http')).backend }];
    const setup = { classes: [Front], client: { service } };
    const { first, own, client } = await two(setup, { server: { max_close_wait_time: 200 } });
    const id = await own.create('job');
    const asked: string[] = [];
    const next = () => until(async () => keysOf(await client.get(id)).find((key) => !asked.includes(key)));
    asked.push(await next());
    await client.update(id, { [asked[0]]: accept({ name: 'a' }) });
    asked.push(await next());
    await first.server.close();
    await client.update(id, { [await next()]: { action: 'decline' } });
    expect(textOf(await client.ended(id))).toMatch(/accept.*decline/);
  });

  test('does not put a question again that was refused before the call became a task', async () => {
    const errors: string[] = [];
    const run = async (ctx: Context) => {
      await ctx.roots().catch(({ code, message }) => errors.push(`${code} ${message}`));
      await ctx.detach();
      if (errors.length === 1) await untilEvent(ctx.signal, 'abort');
    };
    const { first, client } = await two(job({ task: { manual: true, restart: true } }, run));
    const legacy = await legacyClient(first.mcp);
    const reply = legacy.start(call('job', {}, 1, { task: {} }));
    const { id } = await reply.message('roots/list');
    await legacy.send({ jsonrpc: '2.0', id, error: { code: -1, message: 'Busy' } });
    const { taskId } = (await reply.whole).result.task;
    await first.server.close();
    await client.ended(taskId);
    expect(errors).toEqual(Array(2).fill('51 The client refused roots/list: "Busy"'));
  });

  test('withdraws a question at ask_timeout that it never comes to', async () => {
    let runs = 0;
    const run = (ctx: Context) => (++runs === 1 ? ctx.roots() : untilEvent(ctx.signal, 'abort'));
    const { first, own, client } = await two(job(RESTART, run, { mcp: { ask_timeout: 50 } }), { mcp: {} });
    const id = await own.create('job');
    await client.reaches(id, 'input_required');
    await first.server.close();
    expect(keysOf(await client.reaches(id, 'working'))).toEqual([]);
    await client.cancel(id);
  });

  test('asks again if the question has changed, tries a failed effect again, and counts towards no rate limit', async () => {
    const { opened, open } = gate();
    let [price, tries] = [10, 0];
    const answered: number[] = [];
    const run = async (ctx: Context) => {
      const pay = () => ctx.once('pay', () => (++tries === 1 ? Promise.reject(new Error('Down')) : tries));
      const receipt = await pay().catch(pay);
      await ctx.elicit({ key: 'sure', message: `Pay ${price}?` });
      answered.push(price);
      await opened;
      return `Receipt ${receipt}`;
    };
    const service = { tools: { job: { rate_limit: { calls: 1, per: '1h' } } } };
    const { first, own, client } = await two(job(RESTART, run, { service }));
    const id = await own.create('job');
    await client.reaches(id, 'input_required');
    await client.update(id, { sure: accept() });
    await until(() => answered.length === 1);
    price = 20;
    await first.server.close();

    const { inputRequests } = await client.reaches(id, 'input_required');
    expect(inputRequests).toMatchObject({ 'sure~2': { params: { message: 'Pay 20?' } } });
    expect(answered).toEqual([10]);
    await client.update(id, { 'sure~2': accept() });
    open();
    expect(textOf(await client.ended(id))).toBe('Receipt 2');
  });

  test('that a filter sheds is tried later, and a handover counts as no fault', async () => {
    let [runs, arrivals] = [0, 0];
    const run = (ctx: Context) => (++runs === 1 ? untilEvent(ctx.signal, 'abort') : 'Done');
    const shed = defineFilter(
      'shed',
      (_ctx, _request, next) =>
        ++arrivals === 2 ? Promise.reject(new RpcError(Code.Overload, 'Busy.')) : next(),
      { on: 'tools/call' },
    );
    const errors: unknown[] = [];
    const observer = definePlugin({
      type: 'telemetry',
      name: 'own',
      setup: (_, host) =>
        host.observe({ ended: ({ name, errorType }) => name === 'job' && errors.push(errorType) }),
    });
    const setup = { extensions: [shed], service: { filter: ['shed'] }, tasks: { lease: 400 } };
    const observed = { extensions: [shed, observer], plugins: { telemetry: { own: {} } } };
    const { first, second, own, client } = await two(job(RESTART, run, setup), observed);
    const id = await own.create('job');
    await until(() => runs === 1);
    await first.server.close();
    await until(() => second.lines().some(({ outcome }) => outcome === 'postponed'));
    expect(textOf(await client.ended(id))).toBe('Done');
    expect(errors).toEqual(['cancelled']);
  });

  test('withdraws a question that it no longer asks, and keeps one that it does', async () => {
    let price = 10;
    const run = async (ctx: Context) => {
      await Promise.all([ctx.elicit({ key: 'sure', message: `Pay ${price}?` }), ctx.roots({ key: 'where' })]);
    };
    const { first, own, client } = await two(job(RESTART, run));
    const id = await own.create('job');
    const open = async () =>
      keysOf(await client.get(id))
        .sort()
        .join();
    await until(async () => (await open()) === 'sure,where');
    price = 20;
    await first.server.close();
    await until(async () => (await open()) === 'sure~2,where');
    await client.update(id, { 'sure~2': accept(), where: { roots: [] } });
    expect((await client.ended(id)).result.isError).toBeUndefined();
  });

  test('does not put a question again that the method has given up on', async () => {
    const codes: number[] = [];
    const run = async (ctx: Context) => {
      await ctx.elicit({ message: 'Sure?' }).catch((error) => codes.push(error.code));
      if (codes.length === 1) await untilEvent(ctx.signal, 'abort');
      return 'Went on';
    };
    const { first, own, client } = await two(job(RESTART, run), { mcp: { ask_timeout: 50 } });
    const id = await own.create('job');
    await until(() => codes.length === 1);
    await first.server.close();
    expect(textOf(await client.ended(id))).toBe('Went on');
    expect(codes).toEqual([21, 21]);
  });
});

describe('a client with plain tools', () => {
  const idIn = (reply) => /task_[\da-f]{44}/.exec(reply.text)[0];

  const SLOW = { tools: { enabled: true, wait: '1m' } };

  test('gets the id before the timeout of the service, and the method has none until then', async () => {
    const { opened, open } = gate();
    const run = async (ctx: Context) => `${ctx.taskId} ${(await opened, ctx.taskId)}`;
    const { mcp, client } = await serve({}, run, { service: { timeout: 600 }, tasks: SLOW });
    const id = idIn(await (await peer(mcp, '2025-06-18')).call('job'));
    open();
    expect(textOf(await client.ended(id))).toBe(`undefined ${id}`);
  });

  test('does not wait for a tool that may restart, which has one id through its questions', async () => {
    const ids: string[] = [];
    const run = async (ctx: Context) => {
      ids.push(ctx.taskId);
      await ctx.roots({ key: 'where' });
      return ctx.taskId;
    };
    const { first, client } = await two(job({ task: { restart: true } }, run, { tasks: SLOW }));
    const id = idIn(await (await peer(first.mcp, MODERN, CAN_ANSWER)).call('job'));
    await client.reaches(id, 'input_required');
    await first.server.close();
    await client.update(id, { where: { roots: [] } });
    expect([textOf(await client.ended(id)), ...ids]).toEqual([id, id, id]);
  });

  test('gets the id at detach if the tool may restart, and an effect that was running by then is kept', async () => {
    const { opened, open } = gate();
    const ids: string[] = [];
    let effects = 0;
    const run = async (ctx: Context) => {
      const paying = ctx.once('pay', async () => {
        await opened;
        effects++;
        return ctx.once('receipt', () => effects);
      });
      await ctx.detach();
      ids.push(ctx.taskId);
      const receipt = await paying;
      if (ids.length === 1) await untilEvent(ctx.signal, 'abort');
      return `Receipt ${receipt}`;
    };
    const setup = { tasks: { lease: 600, ...SLOW } };
    const next = fleet(redis(), job({ task: { manual: true, restart: true } }, run, setup));
    const first = await next();
    const id = idIn(await (await peer(first.mcp, '2025-06-18')).call('job'));
    const client = await extensionClient((await next()).mcp);
    const closing = first.server.close();
    await sleep(30);
    open();
    await closing;
    expect(textOf(await client.ended(id))).toBe('Receipt 1');
    expect(ids).toEqual([id, id]);
  });

  test('is asked in the ordinary way meanwhile, and gets the id only after its answer', async () => {
    const { opened, open } = gate();
    const run = async (ctx: Context) => {
      const { action } = await ctx.elicit({ message: 'Sure?' });
      await opened;
      return action;
    };
    const { mcp, client: reader } = await serve({}, run, { tasks: { tools: { enabled: true, wait: 100 } } });
    const client = await peer(mcp, '2025-06-18', CAN_ANSWER);
    const reply = client.start(call('job'));
    const question = await reply.message('elicitation/create');
    await sleep(150);
    expect(reply.ended).toBe(false);
    await client.answer(question, accept());
    const id = idIn(await reply.whole);
    open();
    expect(textOf(await reader.ended(id))).toBe('accept');
  });
});

describe('what operators see', () => {
  test("a task's start, its own lines and its end have its id, and a throw is a tool_error", async () => {
    const run = async (ctx: Context) => {
      const logger = ctx.logger.child({ step: 1 });
      logger.info('before');
      await ctx.detach();
      logger.info('after');
      throw new Error('The ledger is down');
    };
    const ann = { name: 'ann', token: 'ann-0123456789abcdef' };
    const { mcp, lines } = await serve({ task: { manual: true } }, run, {
      service: { auth: { tokens: [ann] } },
    });
    const id = await (await extensionClient(mcp, bearer(ann.token))).create('job');
    const line = (message: string) => lines().find(({ M }) => M === message);
    const task = { task_id: `${id.slice(0, 21)}...`, name: 'job' };
    expect(await until(() => line('task'))).toMatchObject({ ...task, outcome: 'tool_error' });
    expect(line('task_start')).toMatchObject({ ...task, caller: 'ann', attempt: 1 });
    expect(line('call failed')).toMatchObject({ ...task, error: { message: 'The ledger is down' } });
    expect([line('before').task_id, line('after').task_id]).toEqual([undefined, task.task_id]);
  });

  test.each([
    ['cancelled', {}, undefined],
    ['expired', { ttl: 100 }, expect.stringContaining('ttl')],
  ])("a task that is %s has the metric's word in the log", async (status, tasks, error) => {
    const { client, lines, metric } = await serve({}, (ctx) => untilEvent(ctx.signal, 'abort'), { tasks });
    const id = await client.create('job');
    if (status === 'cancelled') await client.cancel(id);
    const end = await until(() => lines().find(({ M }) => M === 'task'));
    expect([end.outcome, end.error]).toEqual([status, error]);
    expect(await metric('berth_mcp_task_duration_seconds_count', { status })).toBe(1);
  });

  test("the log has the result under the call's request id, with no marked value and no whole id", async () => {
    const run = (ctx: Context, { name }) => (ctx.progress(1, 2, `Charging ${name}`), `Charged ${name}`);
    const { client, lines, logText } = await serve({ input: Name, redact: ['name'] }, run);
    const id = await client.create('job', { name: 'card-4111' });
    expect(textOf(await client.ended(id))).toBe('Charged card-4111');
    const end = await until(() => lines().find(({ M }) => M === 'task'));
    await until(() => lines().some(({ M, body }) => M === 'response' && body.includes('Charged')));

    expect(end).toMatchObject({ outcome: 'completed', attempt: 1, task_id: `${id.slice(0, 21)}...` });
    expect(JSON.parse(end.body).result.content[0].text).toBe('Charged [redacted]');
    const response = lines().find(({ M, request_id }) => M === 'response' && request_id === end.request_id);
    expect(response).toMatchObject({ status: 200, body: expect.stringContaining(end.task_id) });
    expect(logText()).not.toContain(id);
    expect(logText()).not.toContain('4111');
  });

  test("another replica hides the marked values of a caller's own tool", async () => {
    @Service()
    class Own {
      @ToolSource()
      tools() {
        const run = ({ name }) => ({ name: 'second-secret', said: `Charged ${name}` });
        return [{ name: 'job', description: 'A job', input: Name, redact: ['name'], task: true, run }];
      }
    }
    const next = fleet(redis(), { classes: [Own] });
    const [first, second] = [await next(), await next()];
    const id = await (await extensionClient(first.mcp)).create('job', { name: 'first-secret' });
    await (await extensionClient(second.mcp)).ended(id);
    await until(() => second.logText().includes('Charged'));
    expect(second.logText()).not.toMatch(/(first|second)-secret/);
  });

  test('the span covers the task, and the latency is the wait for the handle', async () => {
    const otlp = await collector();
    const { opened, open } = gate();
    const run = async () => (await opened, Promise.reject(new RpcError(7, 'No stock.')));
    const { client, server, metric } = await serve({}, run, { plugins: otlp.plugins({}) });
    const id = await client.create('job');
    await sleep(200);
    open();
    await client.ended(id);
    const labels = { gen_ai_tool_name: 'job', error_type: 'tool_error' };
    expect(await until(() => metric(`${CALLS}_count`, labels))).toBe(1);
    const latency = await metric(`${CALLS}_sum`, labels);
    const waited = await metric('berth_call_wait_seconds_sum');
    await server.close();

    const span = otlp.spans().find(({ name }) => name === 'tools/call job');
    const seconds = Number(BigInt(span.endTimeUnixNano) - BigInt(span.startTimeUnixNano)) / 1e9;
    expect(seconds - (latency - waited)).toBeGreaterThan(0.15);
    expect(span.attributes['berth.task_id']).toBe(`${id.slice(0, 21)}...`);
  });
});
