import { expect, test } from '@jest/globals';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { TasksClientExtension } from '@modelcontextprotocol/client/ext/tasks';
import { defineFilter, Service, Tool } from 'mcp-berth';
import { CAN_ANSWER, call, modern, MODERN, peer, rpc, ssePeer } from '../mcp/wire.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import {
  bearer,
  extensionClient,
  legacyClient,
  pair,
  replica,
  TASKS,
  useRedis,
  WITH_TASKS,
} from './support.ts';
import { auth, jobs, named, TOKENS } from './wire-fixture.ts';

const redis = useRedis();
const listenTo = (taskIds: unknown, others = {}) =>
  rpc('subscriptions/listen', { notifications: { taskIds, ...others } }, 'ear');
const pushed = (reply) =>
  reply.messages.filter(({ method }) => method === 'notifications/tasks').map(({ params }) => params);

test('the official client runs a task, answers it and cancels another', async () => {
  const { mcp } = await replica(jobs());
  const tasks = new TasksClientExtension();
  const client = new Client({ name: 'test', version: '1' }, {
    capabilities: CAN_ANSWER,
    extensions: [tasks],
    versionNegotiation: { mode: { pin: MODERN } },
  } as any);
  await client.connect(new StreamableHTTPClientTransport(new URL(mcp)));
  await client.listTools();
  const begin = async (name: string) => ((await tasks.callTool({ name })) as any).task.taskId;
  expect(client.getServerCapabilities()).toMatchObject({ extensions: { [TASKS]: {} } });
  expect(client.getServerCapabilities()).not.toHaveProperty('tasks');

  const asking = await begin('ask');
  const onUpdate = (task) =>
    task.inputRequests ? tasks.update(asking, { who: named('Ann') } as any) : undefined;
  expect(await tasks.waitFor(asking, { onUpdate })).toMatchObject({
    status: 'completed',
    result: { content: [{ text: 'Hello, Ann' }] },
  });
  expect(await tasks.waitFor(await begin('primes'))).toMatchObject({ result: { structuredContent: [2, 3] } });
  const held = await begin('hold');
  await tasks.cancel(held);
  expect((await tasks.waitFor(held)).status).toBe('cancelled');
  await client.close();
});

test('a task shows what its status calls for, and takes its answers one by one', async () => {
  const client = await extensionClient((await replica(jobs())).mcp);
  const { result: handle } = await client.call('pair');
  expect(handle).toEqual({
    resultType: 'task',
    taskId: expect.any(String),
    status: 'working',
    createdAt: new Date(handle.createdAt).toISOString(),
    lastUpdatedAt: new Date(handle.lastUpdatedAt).toISOString(),
    ttlMs: 3_600_000,
    pollIntervalMs: 20,
    _meta: expect.any(Object),
  });
  const id = handle.taskId;
  const open = async () => Object.keys((await client.get(id)).inputRequests ?? {});
  await until(async () => (await open()).length === 2);
  const { result } = await client.update(id, { first: named('Ann'), other: { ignored: true } });
  expect(result).toEqual({ resultType: 'complete', _meta: expect.any(Object) });
  expect(await open()).toEqual(['second']);
  expect((await client.ask('tasks/update', id)).error.message).toBe('inputResponses must be an object.');
  await client.update(id, { first: named('Eve'), second: named('Bob') });
  expect((await client.ended(id)).result).toEqual({
    resultType: 'complete',
    content: [{ type: 'text', text: 'Ann and Bob' }],
  });
  expect((await client.cancel(id)).result).toEqual(result);

  const failing = async (code: number) => client.ended(await client.create('fail', { code }));
  expect(await failing(10_001)).toMatchObject({ status: 'completed', result: { isError: true } });
  const failed = await failing(-32603);
  expect(failed).toMatchObject({ status: 'failed', statusMessage: 'Out of stock', error: { code: -32603 } });
  expect(failed).not.toHaveProperty('result');
});

test('what the extension rules out is refused with its code', async () => {
  const { mcp } = await replica(jobs());
  const [client, plain] = [await extensionClient(mcp), await extensionClient(mcp, {}, {})];
  const id = await client.create('hold');
  const lacking = { code: -32021, data: { requiredCapabilities: { extensions: { [TASKS]: {} } } } };
  for (const method of ['tasks/get', 'tasks/update', 'tasks/cancel']) {
    expect(await plain.ask(method, id)).toMatchObject({ status: 400, error: lacking });
    expect((await client.ask(method, 'no such id')).error.code).toBe(-32602);
    for (const name of ['other', undefined]) {
      const reply = await client.send(rpc(method, { taskId: id }), { 'mcp-name': name });
      expect([reply.status, reply.error.code]).toEqual([400, -32020]);
    }
  }
  for (const method of ['tasks/list', 'tasks/result'])
    expect((await client.ask(method, id)).error.code).toBe(-32601);
  expect((await plain.call('must')).error).toMatchObject(lacking);
  expect((await plain.send(listenTo([id]))).error).toMatchObject(lacking);
  expect((await plain.call('primes', {}, { task: {} })).said).toBe('[2,3]');
  expect((await client.call('greet', {}, { task: {} })).said).toBe('hello');
  expect((await client.get(id)).status).toBe('working');
  await client.cancel(id);
});

test("a listener on another replica is pushed each state of its caller's tasks, until they end", async () => {
  const [one, two] = await pair(redis(), { ...jobs(), service: { auth } });
  const ann = await extensionClient(one.mcp, bearer(TOKENS.ann.token));
  const bob = await extensionClient(two.mcp, bearer(TOKENS.bob.token));
  const [id, bobs] = [await ann.create('ask'), await bob.create('hold')];
  const elsewhere = await extensionClient(two.mcp, bearer(TOKENS.ann.token));
  const ear = elsewhere.start(listenTo([id, bobs, 'unknown', id]));
  await until(() => pushed(ear).at(-1)?.inputRequests?.who);
  expect(ear.messages[0].params.notifications).toEqual({ taskIds: [id] });
  await ann.update(id, { who: named('Ann') });

  expect((await ear.whole).result.resultType).toBe('complete');
  const { resultType: _, ...last } = await ann.get(id);
  expect(pushed(ear).at(-1)).toEqual({ ...last, _meta: { 'io.modelcontextprotocol/subscriptionId': 'ear' } });
  expect((await bob.send(listenTo([id]))).messages[0].params.notifications).toEqual({});
  expect((await bob.ask('tasks/get', id)).error.code).toBe(-32602);
  await bob.cancel(bobs);
  for (const wrong of ['id', [1], Array.from({ length: 101 }, String)])
    expect((await bob.send(listenTo(wrong))).error.message).toBe('taskIds must be a list of up to 100 ids.');
});

test('the tasks that a replica pushes are bounded, and an ended stream makes room', async () => {
  const client = await extensionClient((await replica({ ...jobs(), mcp: { max_streams: 5 } })).mcp);
  const ids = await Promise.all(Array.from({ length: 51 }, () => client.create('hold')));
  const first = client.start(listenTo(ids));
  await first.message('notifications/tasks');
  expect((await client.send(listenTo(ids))).status).toBe(503);
  first.drop();
  await until(async () => (await client.start(listenTo(ids)).begun).status === 200);
  await Promise.all(ids.map((id) => client.cancel(id)));
});

test('results that exceed the buffer of a stream go out as the client reads them', async () => {
  const { mcp } = await replica({ ...jobs(), mcp: { max_stream_buffer: 100_000 } });
  const [client, sse] = [await extensionClient(mcp), await ssePeer(mcp)];
  const ids = await Promise.all(Array.from({ length: 8 }, () => client.create('large', { asks: false })));
  await Promise.all(ids.map(client.ended));
  expect(pushed(await client.send(listenTo(ids))).map(({ taskId }) => taskId)).toEqual(ids);
  await sse.ask(modern(listenTo(ids), WITH_TASKS));
  expect(pushed(sse.events).map(({ taskId }) => taskId)).toEqual(ids);
});

test('over HTTP+SSE a task is started and pushed on the one stream', async () => {
  const client = await ssePeer((await replica(jobs())).mcp);
  const { result } = await client.ask(modern(call('must'), WITH_TASKS));
  await client.ask(modern(listenTo([result.taskId]), WITH_TASKS));
  expect(pushed(client.events).at(-1).result.content[0].text).toBe('done');
});

test('a filter sees the requests about tasks, and may edit what they return', async () => {
  const seen = [];
  const stamp = defineFilter(
    'stamp',
    async (ctx, { taskId }, next) => {
      seen.push([ctx.method, taskId]);
      return { ...(await next()), statusMessage: 'stamped' };
    },
    { on: ['tasks/get', 'tasks/cancel'] },
  );
  const client = await extensionClient(
    (await replica({ ...jobs(), extensions: [stamp], service: { filter: ['stamp'] } })).mcp,
  );
  const id = await client.create('hold');
  await client.cancel(id);
  expect(await client.get(id)).toMatchObject({ status: 'cancelled', statusMessage: 'stamped' });
  expect(seen).toEqual([
    ['tasks/cancel', id],
    ['tasks/get', id],
  ]);
});

test('a server with no tasks offers none, and ignores a request for one', async () => {
  @Service()
  class Plain {
    @Tool({ description: 'Greet' })
    greet() {
      return 'hello';
    }
  }
  const { mcp } = await start({ classes: [Plain] });
  const [old, client] = [await legacyClient(mcp), await peer(mcp, MODERN, WITH_TASKS)];
  expect(old.greeting.result.capabilities).not.toHaveProperty('tasks');
  expect((await old.call('greet', {}, { task: {} })).said).toBe('hello');
  expect((await old.ask('tasks/get', 'id')).error.code).toBe(-32601);
  expect((await client.send(rpc('server/discover'))).result.capabilities).not.toHaveProperty('extensions');
  expect((await client.send(rpc('tasks/get', { taskId: 'id' }))).error.code).toBe(-32601);
  expect((await client.send(listenTo(['id']))).messages[0].params.notifications).toEqual({});
});
