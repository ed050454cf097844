import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import {
  CallToolResultSchema,
  ElicitRequestSchema,
  TaskStatusNotificationSchema,
} from '@modelcontextprotocol/sdk/types.js';
import { defineFilter, RpcError, Service, ToolSource } from 'mcp-berth';
import { z } from 'zod';
import { resultIn } from '../../framework/mcp/tasks/wire/reading.ts';
import { exactJson } from '../../framework/transport/mcp/messages.ts';
import { REVISIONS } from '../../framework/transport/mcp/revisions.ts';
import { AUDIENCE, startIssuer } from '../auth/support.ts';
import { CAN_ANSWER, hello, peer, post, rpc, ssePeer, stream } from '../mcp/wire.ts';
import { BERTH, freePort, project } from '../support/berth.ts';
import { connect, launch } from '../support/clients.ts';
import { textOf } from '../support/server.ts';
import { until } from '../support/until.ts';
import { bearer, extensionClient, fleet, legacyClient, pair, RELATED, replica, useRedis } from './support.ts';
import { auth, jobs, named, TOKENS } from './wire-fixture.ts';

const redis = useRedis();
const [ANN, BOB] = [bearer(TOKENS.ann.token), bearer(TOKENS.bob.token)];
const answering = (answer: () => unknown = () => named('Ann')) => ({
  capabilities: CAN_ANSWER,
  prepare: (client) => client.setRequestHandler(ElicitRequestSchema, answer as any),
});
const supportOf = (tools) =>
  Object.fromEntries(tools.map(({ name, execution }) => [name, execution?.taskSupport]));

/** What the official client reports of a call. */
async function drive(client, name: string, args = {}, options = {}) {
  await client.listTools();
  const messages = [];
  for await (const message of client.experimental.tasks.callToolStream(
    { name, arguments: args },
    undefined,
    options,
  ))
    messages.push(message);
  return { first: messages[0].type, said: messages.at(-1).result?.content[0].text, messages };
}

test.each(['2025', 'sse'] as const)(
  'the official client gets questions, progress and results: %s',
  async (way) => {
    const tools = jobs();
    const { mcp, metric } = await replica(tools);
    const client = await connect(way, mcp, answering());
    expect(client.getServerCapabilities().tasks).toEqual({ requests: { tools: { call: {} } }, cancel: {} });
    expect(await drive(client, 'pair')).toMatchObject({ first: 'taskCreated', said: 'Ann and Ann' });
    const { messages } = await drive(client, 'fail', { code: 10_001 });
    expect(messages.at(-2).task).toMatchObject({ status: 'failed', statusMessage: 'Out of stock' });

    const [progress, statuses] = [[], []];
    client.setNotificationHandler(TaskStatusNotificationSchema, ({ params }) => statuses.push(params.status));
    await until(() => way === 'sse' || metric('berth_mcp_streams', { kind: 'get' }));
    const held = drive(client, 'hold', {}, { onprogress: (notice) => progress.push(notice) });
    await until(async () => (await metric('berth_mcp_running_tasks')) > 0);
    tools.release();
    await until(() => progress.length > 0);
    tools.release();
    expect((await held).said).toBe('held');
    expect(progress).toEqual([
      { progress: 1, total: 2, message: 'halfway', _meta: { [RELATED]: expect.any(Object) } },
    ]);
    await until(() => statuses.length > 0);
    expect(statuses).toEqual(['completed']);
  },
);

test('over stdio the official client runs a task, and lists it', async () => {
  const cwd = project({
    'jobs.ts': `import { Service, Tool } from 'mcp-berth';
      @Service() export class Jobs {
        @Tool({ description: 'Ask', task: true })
        async ask(_, ctx) { return (await ctx.elicit({ message: 'Go', url: 'https://shop.example' })).action; }
      }`,
    'mcp_config.yaml': textOf({ service: { modules: ['./jobs.ts'], mcp: { tasks: { poll_interval: 20 } } } }),
  });
  const client = await launch(
    '2025',
    [BERTH, 'stdio'],
    cwd,
    answering(() => ({ action: 'decline' })),
  );
  expect(await drive(client, 'ask')).toMatchObject({ first: 'taskCreated', said: 'decline' });
  expect((await client.experimental.tasks.listTasks()).tasks).toMatchObject([{ status: 'completed' }]);
});

test('the list says which tools are tasks, and a call must keep to that', async () => {
  const { mcp } = await replica(jobs());
  const [client, older] = [await legacyClient(mcp), await peer(mcp, '2025-06-18')];
  const listed = supportOf((await client.send(rpc('tools/list'))).result.tools);
  expect(listed).toMatchObject({ greet: undefined, hold: 'optional', must: 'required' });
  expect((await client.call('greet', {}, { task: {} })).error.code).toBe(-32601);
  expect((await client.call('must')).error.code).toBe(-32601);
  expect((await client.call('must', {}, { task: 5 })).error.code).toBe(-32602);
  expect((await client.call('primes')).said).toBe('[2,3]');
  const { result } = await client.call('must', {}, { task: { ttl: 1 } });
  expect(result.task).toMatchObject({ status: 'working', ttl: 3_600_000, pollInterval: 20 });
  expect((await client.list()).error.code).toBe(-32601);
  expect((await client.ask('tasks/update', result.task.taskId)).error.code).toBe(-32601);

  expect(older.greeting.result.capabilities).not.toHaveProperty('tasks');
  expect((await older.send(rpc('tools/list'))).text).not.toContain('execution');
  expect((await older.call('primes', {}, { task: {} })).said).toBe('[2,3]');
  expect((await older.call('must')).error.message).toMatch(
    /2025-06-18 has none.*2025-11-25.*mcp.tasks.tools/,
  );
  expect((await older.send(rpc('tasks/get', { taskId: result.task.taskId }))).error.code).toBe(-32601);
});

test('tasks/result gives what the call would have, and only a running task can be cancelled', async () => {
  const client = await legacyClient((await replica(jobs())).mcp);
  const toolError = await client.create('fail', { code: 10_001 });
  expect((await client.result(toolError).whole).result).toMatchObject({
    isError: true,
    _meta: { [RELATED]: { taskId: toolError }, 'mcp-berth/error': { code: 10_001 } },
  });
  expect((await client.cancel(toolError)).error).toEqual({
    code: -32602,
    message: 'The task cannot be cancelled: its status is failed.',
  });
  const broken = await client.create('fail', { code: -32603 });
  expect((await client.result(broken).whole).error).toEqual({ code: -32603, message: 'Out of stock' });

  const id = await client.create('ask');
  const waiting = client.result(id);
  const question = await waiting.message('elicitation/create');
  expect((await client.cancel(id)).result).toMatchObject({ taskId: id, status: 'cancelled' });
  expect((await waiting.whole).error.message).toBe('The task was cancelled.');
  expect((await waiting.message('notifications/cancelled')).params.requestId).toBe(question.id);
  expect((await client.listen({ 'last-event-id': waiting.events.at(-1).id })).status).toBe(204);
  expect((await client.result('unknown').whole).error.code).toBe(-32602);
});

test("tasks/list pages through the caller's own tasks", async () => {
  const { mcp } = await replica({ ...jobs(), service: { auth } });
  const [ann, bob] = [await legacyClient(mcp, ANN), await legacyClient(mcp, BOB)];
  expect(ann.greeting.result.capabilities.tasks.list).toEqual({});
  const ids = await Promise.all(Array.from({ length: 52 }, () => ann.create('must')));
  const { result: first } = await ann.list();
  const { result: second } = await ann.list(first.nextCursor);
  expect([...first.tasks, ...second.tasks].map(({ taskId }) => taskId)).toEqual(ids.sort());
  expect(second).not.toHaveProperty('nextCursor');
  expect((await bob.list()).result).toEqual({ tasks: [] });
  expect((await bob.list('no cursor')).error.code).toBe(-32602);
  for (const method of ['tasks/get', 'tasks/result', 'tasks/cancel'])
    expect((await bob.ask(method, ids[0])).error.code).toBe(-32602);
});

test('a question is put again by the next tasks/result, in any session and on any replica', async () => {
  const [one, two] = await pair(redis(), { ...jobs(), service: { auth } });
  const [here, there] = [await legacyClient(one.mcp, ANN), await legacyClient(two.mcp, ANN)];
  const id = await here.create('ask');
  const broken = here.result(id);
  const first = await broken.message('elicitation/create');
  broken.drop();
  await until(async () => (await one.metric('berth_mcp_streams', { kind: 'call' })) === 0);

  const unable = (await legacyClient(two.mcp, ANN, {})).result(id);
  const waiting = there.result(id);
  const question = await waiting.message('elicitation/create');
  expect(question.params).toMatchObject({ message: 'Who?', _meta: { [RELATED]: { taskId: id } } });
  expect(question.id).not.toBe(first.id);
  await (await legacyClient(two.mcp, BOB)).answer(question, named('Bob'));
  await post(
    one.mcp,
    { jsonrpc: '2.0', id: question.id, error: { code: -1, message: 'No user' } },
    there.headers,
  );
  expect((await waiting.whole).said).toMatch(/^caught: .*No user/);
  expect((await unable.whole).messages).toHaveLength(1);
});

test("no way in reaches a task from another tenant, or without its tool's scope", async () => {
  const issuer = await startIssuer();
  const auth = { jwt: { issuer: issuer.url, audience: AUDIENCE, tenant_claim: 'org' } };
  const { mcp } = await replica({ ...jobs(), service: { auth, tools: { ask: { scopes: ['pay'] } } } });
  const as = async (org: string, scope: string) => bearer(await issuer.sign({ org, scope }));
  const owner = await legacyClient(mcp, await as('a', 'pay'));
  const id = await owner.create('ask');
  const waiting = owner.result(id);
  const question = await waiting.message('elicitation/create');
  for (const token of [await as('b', 'pay'), await as('a', 'read')]) {
    const [old, current] = [await legacyClient(mcp, token), await extensionClient(mcp, token)];
    const resumed = await old.listen({ 'last-event-id': waiting.events[0].id });
    const replies = await Promise.all([
      ...['tasks/get', 'tasks/result', 'tasks/cancel'].map((method) => old.ask(method, id)),
      current.update(id, { who: named('Eve') }),
      resumed.whole,
    ]);
    for (const { messages } of replies) expect(messages).toMatchObject([{ error: { code: -32602 } }]);
    const ear = await current.send(rpc('subscriptions/listen', { notifications: { taskIds: [id] } }));
    expect([ear.messages[0].params.notifications, (await old.list()).result.tasks]).toEqual([{}, []]);
    await old.answer(question, named('Eve'));
  }
  await owner.answer(question, named('Ann'));
  expect((await waiting.whole).said).toBe('Hello, Ann');
});

test('requests that wait for one task share what is read of it', async () => {
  const client = await legacyClient((await fleet(redis(), jobs())()).mcp);
  const id = await client.create('large', { asks: true });
  const crowd = await Promise.all(Array.from({ length: 12 }, () => client.result(id).begun));
  const [question] = await Promise.all(crowd.map((each) => each.message('elicitation/create')));
  await redis().command('CONFIG', 'RESETSTAT');
  await client.answer(question, named('Ann'));
  for (const each of crowd) expect((await each.whole).said).toHaveLength(200_000);
  const [, sent] = /total_net_output_bytes:(\d+)/.exec(String(await redis().command('INFO', 'stats')));
  expect(Number(sent)).toBeLessThan(4 * 200_000);
});

test('over HTTP+SSE a draining replica still cancels a task', async () => {
  const { mcp, server } = await replica(jobs());
  const [sse, taskId] = [await ssePeer(mcp), await (await legacyClient(mcp)).create('ask')];
  await sse.ask(hello('2025-11-25', CAN_ANSWER));
  await sse.send(rpc('tasks/result', { taskId }, 'result'));
  await sse.events.message('elicitation/create');
  const closed = server.close();
  let n = 0;
  await until(async () => (await sse.ask(rpc('tools/list', {}, ++n))).error);
  expect((await sse.ask(rpc('tasks/cancel', { taskId }, 'cancel'))).result.status).toBe('cancelled');
  await closed;
});

test.each([true, false])('a stream is resumed elsewhere after a drain, with sessions %s', async (enabled) => {
  const [one, two] = await pair(redis(), { ...jobs(), mcp: { sessions: { enabled } } });
  const id = await (await extensionClient(one.mcp)).create('ask');
  const client = await legacyClient(two.mcp);
  const waiting = client.result(id);
  const question = await waiting.message('elicitation/create');
  await two.server.close();
  expect((await waiting.whole).messages).toEqual([question]);

  const headers = { ...client.headers, 'last-event-id': waiting.events.at(-1).id };
  const resumed = await stream(one.mcp, headers);
  await post(one.mcp, { jsonrpc: '2.0', id: question.id, result: named('Ann') }, client.headers);
  expect((await resumed.whole).messages).toMatchObject([
    { id: 1, result: { content: [{ text: 'Hello, Ann' }] } },
  ]);
  await one.server.close();
  expect(one.logText()).toContain('last-event-id');
  expect(one.logText()).not.toContain(id);
});

test('the official client comes to its result when the replica that it waits on stops', async () => {
  const [one, two] = await pair(redis(), jobs());
  const id = await (await legacyClient(one.mcp)).create('ask');
  let [target, asked] = [two.mcp, 0];
  // A replica that stops waits a while for connections that are kept alive.
  const balanced = (_, init) =>
    fetch(target, { ...init, headers: [...new Headers(init.headers), ['connection', 'close']] });
  const client = new Client({ name: 'test', version: '1' }, { capabilities: CAN_ANSWER });
  client.setRequestHandler(ElicitRequestSchema, async () => {
    asked++;
    target = one.mcp;
    await two.server.close();
    return named('Ann') as any;
  });
  await client.connect(new StreamableHTTPClientTransport(new URL(target), { fetch: balanced }));
  const result = await client.experimental.tasks.getTaskResult(id, CallToolResultSchema);
  expect([result.content, asked]).toEqual([[{ type: 'text', text: 'Hello, Ann' }], 1]);
  await client.close();
});

test('a drain delivers the result of a task that it waits for, and otherwise says to ask again', async () => {
  const tools = jobs();
  const [one, two] = await pair(redis(), { ...tools, mcp: { resume: { enabled: false } } });
  const client = await legacyClient(one.mcp);
  const id = await client.create('hold');
  const here = await client.start(rpc('tasks/result', { taskId: id, _meta: { progressToken: 0 } })).begun;
  const there = await (await legacyClient(two.mcp)).result(id).begun;
  const sse = await ssePeer(two.mcp);
  await sse.ask(hello());
  await sse.send(rpc('tasks/result', { taskId: id }));
  await sse.ask(rpc('tasks/get', { taskId: id }, 2));
  await two.server.close();
  for (const reply of [there, sse.events])
    expect((await reply.whole).error.message).toBe('The server is stopping. Send tasks/result again.');
  tools.release();
  const closed = one.server.close();
  await here.message('notifications/progress');
  tools.release();
  expect((await here.whole).said).toBe('held');
  await closed;
});

test('tasks/result and a listener outlast a restart of Redis', async () => {
  const [one, two] = await pair(redis(), jobs());
  const client = await legacyClient(two.mcp);
  const id = await (await legacyClient(one.mcp)).create('ask');
  const ear = (await extensionClient(two.mcp)).start(
    rpc('subscriptions/listen', { notifications: { taskIds: [id] } }),
  );
  const waiting = client.result(id);
  const question = await waiting.message('elicitation/create');
  await redis().restart();
  await client.answer(question, named('Ann'));
  expect((await waiting.whole).said).toBe('Hello, Ann');
  expect((await ear.whole).messages.at(-2).params.status).toBe('completed');
});

test('tasks/result takes no transaction, timeout or place of a call, and counts as a stream', async () => {
  const [tools, transactions] = [jobs(), []];
  const tx = defineFilter('tx', (ctx, _, next) => (transactions.push(ctx.method), next()), {
    transactional: true,
  });
  const service = { timeout: 300, max_calls: 2, filter: ['tx'] };
  const { mcp } = await replica({ ...tools, extensions: [tx], service, mcp: { max_streams: 2 } });
  const client = await legacyClient(mcp);
  const id = await client.create('hold');
  const streams = [
    await client.result(id).begun,
    await client.start(rpc('tasks/result', { taskId: id, _meta: { progressToken: 0 } }, 'p')).begun,
  ];
  expect((await client.result(id).whole).status).toBe(503);
  expect((await client.call('greet')).said).toBe('hello');
  tools.release();
  expect((await streams[1].message('notifications/progress')).params).toMatchObject({
    progressToken: 0,
    progress: 1,
    _meta: { [RELATED]: { taskId: id } },
  });
  await sleep(350);
  tools.release();
  for (const each of streams) expect((await each.whole).said).toBe('held');
  expect(transactions).toEqual(['initialize', 'tools/call', 'tools/call']);
});

test('tasks/result ends with its token, and with its task', async () => {
  const issuer = await startIssuer();
  const service = { auth: { jwt: { issuer: issuer.url, audience: AUDIENCE, clock_tolerance: 0 } } };
  const { mcp } = await replica({
    ...jobs(),
    service,
    tasks: { ttl: 1200 },
    mcp: { resume: { enabled: false } },
  });
  const lasting = await legacyClient(mcp, bearer(await issuer.sign()));
  const id = await lasting.create('hold');
  const untilExpiry = lasting.result(id);
  const brief = bearer(await issuer.sign({ exp: Date.now() / 1000 + 0.5 }));
  const { error } = await lasting.send(rpc('tasks/result', { taskId: id }, 'brief'), brief);
  expect(error.message).toBe("The request's token is no longer valid. Send tasks/result again.");
  expect((await untilExpiry.whole).error.message).toMatch(/expired/);
});

test('a task of one form reads rightly in the other', async () => {
  const { mcp } = await replica(jobs());
  const [old, current] = [await legacyClient(mcp), await extensionClient(mcp)];
  const { result } = await old.result(await current.create('primes')).whole;
  expect(result.structuredContent).toEqual({ result: [2, 3] });
  expect((await current.ended(await old.create('primes'))).result.structuredContent).toEqual([2, 3]);
  const visits = [await old.create('visit'), await current.create('visit')];
  const { inputRequests } = await current.reaches(visits[0], 'input_required');
  expect(inputRequests.page.params).toEqual({
    mode: 'url',
    message: 'Sign',
    url: 'https://shop.example/sign',
  });
  const question = await old.result(visits[1]).message('elicitation/create');
  expect(question.params.elicitationId).toEqual(expect.any(String));
  const jsonOnly = await old.send(rpc('tasks/result', { taskId: visits[0] }), { accept: 'application/json' });
  expect(jsonOnly.status).toBe(406);
  await Promise.all(visits.map((id) => current.cancel(id)));
});

test.each(['12345678901234567890', '[1e400,"12345678901234567890"]', 'null'])(
  '%s survives wrapping',
  (json) => {
    const [bare, wrapped] = [json, `{"result":${json}}`].map(
      (data) => `{"content":[],"structuredContent":${data}}`,
    );
    const read = (result: string, revision: string, reader: string) =>
      exactJson(resultIn({ result, revision, wraps: true, isError: false }, REVISIONS.get(reader)));
    expect(read(bare, '2026-07-28', '2025-11-25')).toBe(wrapped);
    expect(read(wrapped, '2025-11-25', '2026-07-28')).toBe(bare);
  },
);

test("call_tool runs tasks under the real tool's name, and a pinned tool keeps its own entry", async () => {
  const { mcp } = await replica({ ...jobs(), mcp: { search: { enabled: true, pinned: ['hold'] } } });
  const client = await connect('2025', mcp);
  expect(supportOf((await client.listTools()).tools)).toMatchObject({
    call_tool: 'optional',
    hold: 'optional',
    search_tools: undefined,
  });
  expect(await drive(client, 'call_tool', { name: 'must' })).toMatchObject({
    first: 'taskCreated',
    said: 'done',
  });
  expect((await drive(client, 'call_tool', { name: 'greet' })).said).toBe('hello');
  for (const args of [{ name: 'mustt' }, { tool: 'must' }]) {
    const { task, error } = (await drive(client, 'call_tool', args)).messages.findLast(
      ({ task }, at) => task || at === 0,
    );
    expect(task?.statusMessage ?? error.message).toMatch(/Did you mean|name/);
  }
  const current = await extensionClient(mcp);
  expect((await current.ended(await current.create('call_tool', { name: 'must' }))).status).toBe('completed');
  expect((await current.call('call_tool', { name: 'greet' })).said).toBe('hello');
});

@Service()
class Own {
  @ToolSource()
  tools() {
    const run = async ({ card }, ctx) => {
      const schema = z.object({ pin: z.string() });
      if (card.endsWith('!')) throw new RpcError(-32603, `Declined ${card}`);
      const { content } = await ctx.elicit({ key: 'pin', message: `The PIN of ${card}?`, schema });
      return `Charged ${card} with ${content.pin}`;
    };
    const input = z.object({ card: z.string() });
    return [{ name: 'pay', description: 'Pay', task: true, input, redact: ['card', 'pin'], run }];
  }
}

test.each(['tasks/list', 'tasks/result'])(
  'a replica that first hears of a tool from data by %s hides its marked values',
  async (method) => {
    const [next, port] = [fleet(redis(), { classes: [Own], service: { auth } }), await freePort()];
    const [one, two] = [await next(), await next({ server: { admin: { port } } })];
    const starter = await legacyClient(one.mcp, ANN);
    const { taskId } = await starter.ended(await starter.create('pay', { card: 'secret-card!' }));
    expect((await (await legacyClient(two.mcp, ANN)).ask(method, taskId)).text).toContain('secret-card');
    const page = await callsPage(port);
    await two.server.close();
    expect(two.logText()).toContain('Declined');
    expect(two.logText() + page).not.toContain('secret-');
  },
);

async function callsPage(port: number) {
  const api = async (path: string): Promise<any> =>
    (await fetch(`http://127.0.0.1:${port}/ui/api/${path}`)).json();
  const { calls } = await api('calls');
  return JSON.stringify([calls, await Promise.all(calls.map(({ id }) => api(`calls/${id}`)))]);
}

test.each([
  ['declared', jobs().classes],
  ['from data', [Own]],
])('marked values stay out of the logs and the admin page of another replica: %s', async (_, classes) => {
  const [next, port] = [fleet(redis(), { classes }), await freePort()];
  const [one, two] = [await next(), await next({ server: { admin: { port } } })];
  const [old, current] = [await legacyClient(two.mcp), await extensionClient(two.mcp)];
  const starter = await legacyClient(one.mcp);
  expect(supportOf((await starter.send(rpc('tools/list'))).result.tools).pay).toBe('optional');
  const [card, answer] = ['4111-secret-card', { action: 'accept', content: { pin: 'secret-pin' } }];
  const first = await starter.create('pay', { card });
  await starter.reaches(first, 'input_required');
  await current.update(first, { pin: answer });
  expect((await current.ended(first)).result.content[0].text).toBe(`Charged ${card} with secret-pin`);

  const second = await starter.create('pay', { card });
  await current.reaches(second, 'input_required');
  const ear = current.start(rpc('subscriptions/listen', { notifications: { taskIds: [second] } }));
  const waiting = old.result(second);
  await old.answer(await waiting.message('elicitation/create'), answer);
  expect((await waiting.whole).said).toContain(card);
  await ear.whole;
  const page = await callsPage(port);
  await two.server.close();
  expect(two.logText()).toContain('Charged');
  expect(page).toContain('tasks/get');
  expect(two.logText() + page).not.toContain('secret-');
  expect(two.logText() + page).not.toContain(second);
});
