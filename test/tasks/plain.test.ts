// `task_status` and `task_cancel`, for clients without tasks.
import { once } from 'node:events';
import { expect, test } from '@jest/globals';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { Content, type Context, defineFilter, RpcError, Service, Tool } from 'mcp-berth';
import { z } from 'zod';
import { call, CAN_ANSWER, MODERN, peer, rpc } from '../mcp/wire.ts';
import { connect, WAYS } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { bearer, extensionClient, pair, replica, useRedis, type TaskSetup } from './support.ts';

const redis = useRedis();

/** Tools that go on once the test has called `finish`. */
function jobs(setup: TaskSetup = {}, wait = 0) {
  let finish: () => void;
  const gate = new Promise<void>((resolve) => (finish = resolve));
  const seen = { runs: 0, stopped: false };

  @Service()
  class Jobs {
    @Tool({ description: 'Count', output: z.array(z.number()), task: { required: true } })
    async count(_: object, ctx: Context) {
      ctx.progress(1, 4, 'warming up');
      await gate;
      return [1, 2];
    }

    @Tool({ description: 'Record', task: true })
    record() {
      return Content.of('Here:', Content.audio(Buffer.from('abc'), 'audio/wav')).withMeta({ mine: 1 });
    }

    @Tool({ description: 'Fail', task: true, input: z.object({ code: z.number() }) })
    fail({ code }: { code: number }) {
      throw new RpcError(code, 'Out of paper.');
    }

    @Tool({ description: 'Hang', task: true })
    async hang(_: object, ctx: Context) {
      await once(ctx.signal, 'abort');
      seen.stopped = true;
    }

    @Tool({ description: 'Ask', task: true })
    async ask(_: object, ctx: Context) {
      seen.runs++;
      await gate;
      const schema = z.object({ name: z.string().min(2) });
      const name = (message: string) => ctx.elicit({ message, schema }).then(({ content }) => content.name);
      return [...(await Promise.all([name('A'), name('B')])), await name('C')].join();
    }

    @Tool({ description: 'Pay', task: true, input: z.object({ card: z.string() }), redact: ['card'] })
    async pay({ card }: { card: string }, ctx: Context) {
      ctx.progress(1, 2, `charging ${card}`);
      await gate;
      await ctx.elicit({ message: `Use ${card}?` });
      return `Charged ${card}.`;
    }

    @Tool({ description: 'Inline', output: z.object({ ok: z.boolean() }) })
    inline() {
      return { ok: true };
    }
  }
  return { finish, seen, setup: { classes: [Jobs], tasks: { tools: { enabled: true, wait } }, ...setup } };
}

/** The arguments of `task_status`, as a model would read them from the text. */
const argumentsIn = ({ content: [{ text }] }) => JSON.parse(/task_status with (\{.*?\})/.exec(text)[1]);
const isPending = (result) => result._meta?.['mcp-berth/task'] !== undefined;

const lastStatus = (client, handle) =>
  until(async () => {
    const result = await client.callTool({ name: 'task_status', arguments: argumentsIn(handle) });
    return !isPending(result) && result;
  });

test.each(WAYS)('an official client (%s) runs a tool that requires a task and has an output', async (way) => {
  const { setup, finish } = jobs({}, 30);
  const client = await connect(way, (await replica(setup)).mcp);
  const { tools } = await client.listTools();
  expect(tools.filter((tool) => tool.outputSchema).map(({ name }) => name)).toEqual(['inline']);

  const handle = await client.callTool({ name: 'count' });
  expect(handle.isError).toBeUndefined();
  expect(handle.structuredContent).toBeUndefined();
  const { task_id } = argumentsIn(handle);
  expect(handle._meta['mcp-berth/task']).toEqual({ taskId: task_id, status: 'working' });
  await until(async () => {
    const { content } = await client.callTool({ name: 'task_status', arguments: { task_id } });
    return content[0].text.startsWith('count is still running.\nProgress: 1 of 4, warming up\n');
  });

  finish();
  const result = await lastStatus(client, handle);
  expect(result.content).toEqual([{ type: 'text', text: '[1,2]' }]);
  expect(result.structuredContent).toEqual(way === '2026' ? [1, 2] : { result: [1, 2] });
});

test('the list depends on the client, is not shared by caches, and keeps the two under search', async () => {
  const { setup } = jobs({ mcp: { cache: { ttl: 1000, scope: 'public' } }, onDisk: true });
  const list = async (client) => (await client.send(rpc('tools/list'))).result;
  const names = async (client) => (await list(client)).tools.map(({ name }) => name);
  const { mcp, reload } = await replica(setup);
  const [plain, extended] = [await peer(mcp, MODERN), await extensionClient(mcp)];
  expect((await names(plain)).slice(-2)).toEqual(['task_status', 'task_cancel']);
  expect(await names(extended)).not.toContain('task_status');
  expect(await list(extended)).toMatchObject({ cacheScope: 'private' });
  expect((await list(extended)).tools[0].outputSchema.type).toBe('array');

  await reload({ service: { mcp: { tasks: setup.tasks, search: { enabled: true } } } });
  expect(await names(plain)).toEqual(['search_tools', 'call_tool', 'task_status', 'task_cancel']);
  const handle = (await plain.call('call_tool', { name: 'record' })).result;
  await until(async () => (await plain.call('task_status', argumentsIn(handle))).said === 'Here:');

  await reload({ service: { mcp: {} } });
  expect(await names(plain)).not.toContain('task_status');
  expect((await plain.call('record')).said).toBe('Here:');
});

test('a short call needs no id, and task_status waits for the end with progress', async () => {
  const { setup, finish } = jobs({}, 20_000);
  const { mcp } = await replica(setup);
  const plain = await peer(mcp);
  expect((await plain.call('record')).said).toBe('Here:');

  // It requires a task, so it does not wait.
  const { task_id } = argumentsIn((await plain.call('count')).result);
  const waiting = plain.start(call('task_status', { task_id }, 1, { _meta: { progressToken: 'p' } }));
  const { params } = await waiting.message('notifications/progress');
  expect(params).toEqual({ progressToken: 'p', progress: 1, total: 4, message: 'warming up' });
  finish();
  expect((await waiting.whole).result.structuredContent).toEqual({ result: [1, 2] });
});

test("task_status answers within the service's timeout, and cancelling it leaves the task", async () => {
  const { setup, seen } = jobs({ service: { tools: { task_status: { timeout: 400 } } } }, 20_000);
  const { mcp } = await replica(setup);
  const extended = await extensionClient(mcp);
  const task_id = await extended.create('hang');
  const dropped = extended.start(call('task_status', { task_id }));
  expect((await extended.call('task_status', { task_id })).said).toContain('hang is still running.');
  dropped.drop();
  expect([(await extended.get(task_id)).status, seen.stopped]).toEqual(['working', false]);
  await extended.cancel(task_id);
});

test("a result fits the reader's revision, and a failure is a tool error", async () => {
  const { mcp } = await replica(jobs().setup);
  const extended = await extensionClient(mcp);
  const old = await peer(mcp, '2024-11-05');
  const read = async (name: string, args = {}) => {
    const task_id = await extended.create(name, args);
    await extended.ended(task_id);
    return (await old.call('task_status', { task_id })).result;
  };
  expect(await read('record')).toEqual({
    content: [
      { type: 'text', text: 'Here:' },
      expect.objectContaining({ type: expect.not.stringMatching('audio') }),
    ],
    _meta: { mine: 1 },
  });
  expect(await read('fail', { code: 10_001 })).toEqual({
    content: [{ type: 'text', text: 'Out of paper.' }],
    isError: true,
    _meta: { 'mcp-berth/error': { code: 10_001 } },
  });
  expect(await read('fail', { code: -32603 })).toMatchObject({
    content: [{ text: 'fail failed: Out of paper.' }],
    isError: true,
  });
});

test("task_cancel stops the method, on any replica, and for the task's own caller alone", async () => {
  const tokens = ['alice', 'bob'].map((name) => ({ name, token: `${name}-0123456789abcdef0123456789` }));
  const { setup, seen } = jobs({ service: { auth: { tokens } } });
  const [a, b] = await pair(redis(), setup);
  const [first, second, bob] = await Promise.all(
    [a, b, b].map(({ mcp }, i) => peer(mcp, MODERN, {}, bearer(tokens[i >> 1].token))),
  );
  const args = argumentsIn((await first.call('hang')).result);
  for (const name of ['task_status', 'task_cancel'])
    expect((await bob.call(name, args)).result).toMatchObject({
      isError: true,
      content: [{ text: expect.stringContaining('Unknown task') }],
    });
  expect(seen.stopped).toBe(false);

  expect((await second.call('task_cancel', args)).said).toContain('hang is cancelled.');
  await until(() => seen.stopped);
  expect((await second.call('task_status', args)).result).toMatchObject({
    isError: true,
    content: [{ text: 'hang was cancelled.' }],
  });

  const done = argumentsIn((await first.call('record')).result);
  await until(async () => (await second.call('task_status', done)).said === 'Here:');
  expect((await second.call('task_cancel', done)).said).toContain('record has already ended');
});

test.each(WAYS)("task_status puts the task's questions to an official client (%s)", async (way) => {
  const { setup, finish, seen } = jobs();
  const asked: string[] = [];
  // The first answer to B does not fit.
  const answer = ({ params: { message } }) => {
    const name = message === 'B' && !asked.includes('B') ? '?' : `${message}!`;
    asked.push(message);
    return { action: 'accept', content: { name } };
  };
  const client = await connect(way, (await replica(setup)).mcp, {
    capabilities: { elicitation: {} },
    prepare: (each) =>
      each.setRequestHandler(way === '2026' ? 'elicitation/create' : ElicitRequestSchema, answer),
  });
  const handle = await client.callTool({ name: 'ask' });
  finish();
  expect((await lastStatus(client, handle)).content[0].text).toBe('A!,B!,C!');
  expect([asked.sort(), seen.runs]).toEqual([['A', 'B', 'B', 'C'], 1]);
});

test('a question is withdrawn when another client answers it, and left to those that can', async () => {
  const { setup, finish } = jobs();
  const { mcp } = await replica(setup);
  const extended = await extensionClient(mcp);
  finish();
  const task_id = await extended.create('pay', { card: '1' });
  const { inputRequests } = await extended.reaches(task_id, 'input_required');
  for (const revision of [MODERN, '2025-06-18'])
    expect((await (await peer(mcp, revision)).call('task_status', { task_id })).said).toContain(
      'waiting for an answer that this client cannot give',
    );

  const waiting = (await peer(mcp, '2025-11-25', CAN_ANSWER)).start(call('task_status', { task_id }));
  const question = await waiting.message('elicitation/create');
  await extended.update(task_id, { [Object.keys(inputRequests)[0]]: { action: 'accept' } });
  expect((await waiting.message('notifications/cancelled')).params.requestId).toBe(question.id);
  expect((await waiting.whole).result.isError).toBeUndefined();
});

test("a client's refusal of a question reaches the method", async () => {
  const { setup, finish } = jobs();
  const { mcp } = await replica(setup);
  const extended = await extensionClient(mcp);
  finish();
  const task_id = await extended.create('pay', { card: '1' });
  await extended.reaches(task_id, 'input_required');
  const client = await peer(mcp, '2025-11-25', CAN_ANSWER);
  const { id } = await client.start(call('task_status', { task_id })).message('elicitation/create');
  await client.send({ jsonrpc: '2.0', id, error: { code: -1, message: 'No dialogs here' } });
  const { result } = await extended.ended(task_id);
  expect(result).toMatchObject({
    isError: true,
    content: [{ text: expect.stringContaining('No dialogs here') }],
  });
});

test.each(['2025', '2026'] as const)('the log has no marked value and no whole id (%s)', async (way) => {
  const card = '4111222233334444';
  const { setup, finish } = jobs();
  const { mcp, logText, server } = await replica(setup);
  const client = await connect(way, mcp, {
    capabilities: { elicitation: {} },
    prepare: (each) =>
      each.setRequestHandler(way === '2026' ? 'elicitation/create' : ElicitRequestSchema, () => ({
        action: 'accept',
      })),
  });
  const handle = await client.callTool({ name: 'pay', arguments: { card } });
  const status = { name: 'task_status', arguments: argumentsIn(handle) };
  await until(async () => (await client.callTool(status)).content[0].text.includes(`charging ${card}`));
  finish();
  expect((await lastStatus(client, handle)).content[0].text).toBe(`Charged ${card}.`);
  await client.close();
  await server.close();
  for (const text of ['charging [redacted]', 'Use [redacted]?', 'Charged [redacted].'])
    expect(logText()).toContain(text);
  expect(logText()).not.toContain(card);
  expect(logText()).not.toContain(status.arguments.task_id);
});

test('a task that holds the one connection of a transactional filter can be read and cancelled', async () => {
  let queue: Promise<unknown> = Promise.resolve();
  const inTurn = (_, __, next) => (queue = queue.catch(() => undefined).then(() => next()));
  const extensions = [defineFilter('tx', inTurn, { transactional: true, on: 'tools/call' })];
  const { setup, seen } = jobs({ extensions, service: { filter: ['tx'], timeout: 2000 } });
  const client = await peer((await replica(setup)).mcp);
  const args = argumentsIn((await client.call('hang')).result);
  expect((await client.call('task_status', args)).said).toContain('hang is still running.');
  expect((await client.call('task_cancel', args)).said).toContain('hang is cancelled.');
  await until(() => seen.stopped);
});

test('during a drain, a task can be read and cancelled', async () => {
  const { setup, finish } = jobs({}, 20_000);
  const { mcp, server } = await replica(setup);
  const client = await extensionClient(mcp);
  const [count, hang] = [await client.create('count'), await client.create('hang')];
  const closing = server.close();
  await until(async () => (await client.call('inline')).status === 503);
  const waiting = client.start(call('task_status', { task_id: count }, 1, { _meta: { progressToken: 1 } }));
  await waiting.message('notifications/progress');
  finish();
  expect((await waiting.whole).said).toBe('[1,2]');
  expect((await client.call('task_cancel', { task_id: hang })).said).toContain('hang is cancelled.');
  await closing;
});

test.each([MODERN, '2025-11-25'])('a gateway gets results and never ids (%s)', async (revision) => {
  const { setup, finish } = jobs({ mcp: { revisions: [revision] } });
  finish();
  const { mcp } = await start({
    client: { service: [{ name: 'up', protocol: 'mcp', target: (await replica(setup)).mcp }] },
    service: { mcp: { expose: [{ backend: 'up', include: ['count', 'record', 'task_*'], prefix: 'up_' }] } },
  });
  const client = await connect('2025', mcp);
  expect((await client.listTools()).tools.map(({ name }) => name)).toEqual(['up_count', 'up_record']);
  expect((await client.callTool({ name: 'up_count' })).structuredContent).toEqual({ result: [1, 2] });
  expect((await client.callTool({ name: 'up_record' })).content[0].text).toBe('Here:');
});

test('clients are told to list again when a reload makes a tool a task', async () => {
  const { setup } = jobs({ onDisk: true });
  const { mcp, reload } = await replica(setup);
  const events = await (await peer(mcp)).get();
  const tasks = { poll_interval: 20, ...setup.tasks };
  await reload({ service: { mcp: { tasks }, tools: { inline: { task: true } } } });
  expect(await events.message('notifications/tools/list_changed')).toBeDefined();
});
