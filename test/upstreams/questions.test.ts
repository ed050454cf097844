// An upstream's questions, progress and logs on their way to a client of any revision.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { Backend, Context, defineFilter, Method, Service, Tool } from 'mcp-berth';
import { MemoryStore } from '../../framework/store/memory-store.ts';
import { call, CAN_ANSWER, KEY, MODERN, modern, peer, post, rpc } from '../mcp/wire.ts';
import { withStore } from '../support/server.ts';
import { until } from '../support/until.ts';
import { fronting, gateway, raw, said, text, upstream, type Fronting, type Peer } from './support.ts';

const OLD = '2025-11-25';
const ELICIT = 'elicitation/create';
const ALL = { relay: ['elicitation', 'sampling', 'roots'] };
const ADA = { action: 'accept', content: { name: 'Ada' }, _meta: { 'example.com/by': 'hand' } };
const FORM = {
  message: 'Who?',
  requestedSchema: { type: 'object', properties: { name: { type: 'string', 'x-own': 1 } } },
  _meta: { 'example.com/why': 'audit' },
};
const PAGE = { mode: 'url', message: 'Sign in', url: 'https://example.com/in' };
const needing = (inputRequests?: object, requestState?: string) => ({
  resultType: 'input_required',
  inputRequests,
  requestState,
});
const WHO = { who: { method: ELICIT, params: FORM } };
const answering = ({ result }, answer: object = ADA) => ({
  requestState: result.requestState,
  inputResponses: Object.fromEntries(Object.keys(result.inputRequests ?? {}).map((key) => [key, answer])),
});
const asked = ({ result }) => Object.values<any>(result.inputRequests);

async function twoReplicas(up, options: Fronting = {}) {
  const shared = { ...options, ...withStore(new MemoryStore()) };
  return Promise.all([gateway(up, shared), gateway(up, shared)]);
}

/** A 2025 upstream whose tool is `run`. `ask` resolves with the whole response. */
async function asking(
  run: (ask: (params?: object, id?: string) => Promise<any>, peer: Peer, params) => unknown,
) {
  const waiting = new Map<string, (response: unknown) => void>();
  let runs = 0;
  const script = {
    'tools/call': ({ params }, at: Peer) => {
      runs++;
      const ask = (question: object = FORM, id = `q${waiting.size}`) =>
        new Promise((resolve) => {
          waiting.set(id, resolve);
          at.send({ id, method: ELICIT, params: question });
        });
      return run(ask, at, params);
    },
    response: ({ id, result, error }) => waiting.get(id)({ result, error }),
  };
  const up = await raw(script, { over: 'http', capabilities: { tools: {}, logging: {} } });
  return { ...up, runs: () => runs };
}

/** A 2026-07-28 upstream, and the params of its calls. */
async function stateless(run: (params: any, peer: Peer) => unknown, over: 'http' | 'stdio' = 'http') {
  const calls = [];
  const script = { 'tools/call': ({ params }, at) => (calls.push(params), run(params, at)) };
  return { ...(await raw(script, { over, revision: MODERN })), calls };
}

describe.each(['2025-stdio', '2025-http', '2026-stdio', '2026-http'] as const)('behind us, %s', (kind) => {
  test('asks the official clients of both revisions', async () => {
    const gw = await gateway(await upstream(kind), { upstream: ALL });
    for (const way of ['2025', '2026'] as const) {
      const answer = ({ params }) => ({ action: 'accept', content: { name: params.message } });
      const client = await gw.join(way, {
        capabilities: CAN_ANSWER,
        prepare: (made) => made.setRequestHandler(way === '2026' ? ELICIT : ElicitRequestSchema, answer),
      });
      const names = JSON.parse(said(await client.callTool({ name: 'elicit_twice' })));
      expect(names.map(({ content }) => content.name)).toEqual(['First?', 'Second?']);
    }

    const client = await peer(gw.mcp, MODERN, CAN_ANSWER);
    const poem = { role: 'assistant', model: 'm', content: { type: 'text', text: 'Hello' } };
    for (const [name, method, answer] of [
      ['sample', 'sampling/createMessage', poem],
      ['roots', 'roots/list', { roots: [{ uri: 'file:///home' }] }],
      ['elicit_url', ELICIT, { action: 'decline' }],
    ] as const) {
      const first = await client.call(name);
      expect(asked(first)).toMatchObject([{ method }]);
      expect(first.text).not.toContain('elicitationId');
      expect(JSON.parse((await client.call(name, {}, answering(first, answer))).said)).toEqual(answer);
    }
  });
});

describe('a 2025 upstream and a 2026-07-28 client', () => {
  test('questions travel together, through any replica, and a repeated round calls nothing', async () => {
    const up = await asking(async (ask) => text(await Promise.all([ask(), ask()])));
    const [a, b] = await twoReplicas(up);
    const clients = await Promise.all([a, b].map(({ mcp }) => peer(mcp, MODERN, CAN_ANSWER)));
    let reply = await clients[0].call('echo');
    expect(asked(reply)[0]).toEqual({ method: ELICIT, params: FORM });
    let retry;
    while (reply.result.inputRequests) reply = await clients[1].call('echo', {}, (retry = answering(reply)));
    expect(JSON.parse(reply.said)).toEqual([{ result: ADA }, { result: ADA }]);
    expect((await clients[0].call('echo', {}, retry)).said).toBe(reply.said);
    expect(up.runs()).toBe(1);
  });

  test('no timeout runs while the person thinks, and the retry gets the logs and the latest progress', async () => {
    let send: Peer['send'], progressToken;
    const log = (level, data) =>
      send({ method: 'notifications/message', params: { level, logger: 'db', data } });
    const up = await asking(async (ask, at, { _meta }) => {
      [send, progressToken] = [at.send, _meta.progressToken];
      await ask();
      log('error', { password: 'hunter2-hunter2' });
      return text('done');
    });
    const gw = await gateway(up, { backend: { timeout: 600 }, service: { timeout: 700 } });
    const client = await peer(gw.mcp, MODERN, CAN_ANSWER);
    const _meta = { progressToken: 'p', [`${KEY}logLevel`]: 'info' };
    const first = await client.call('echo', {}, { _meta });
    for (const progress of [1, 2])
      send({ method: 'notifications/progress', params: { progressToken, progress } });
    log('debug', 'unwanted');
    for (const data of ['a', 'b'.repeat(40_000), 'c'.repeat(40_000)]) log('info', data);
    await sleep(750);
    const last = await client.call('echo', {}, { ...answering(first), _meta });
    expect(last.messages.slice(0, -1).map(({ params }) => params)).toEqual([
      { level: 'info', logger: 'db', data: 'a' },
      { level: 'info', logger: 'db', data: 'b'.repeat(40_000) },
      { progressToken: 'p', progress: 2 },
      { level: 'error', logger: 'db', data: { password: expect.not.stringContaining('hunter2') } },
    ]);
    expect(last.said).toBe('done');
  });

  test('a parked call outlasts a reload that replaces its child, and a drain', async () => {
    const up = await upstream('2025-stdio');
    const [a, b] = await twoReplicas(up, { onDisk: true, server: { max_close_wait_time: 20_000 } });
    const client = await peer(b.mcp, MODERN, CAN_ANSWER);
    const first = await (await peer(a.mcp, MODERN, CAN_ANSWER)).call('elicit_twice');
    const changes = await a.reload({ client: fronting(up, { upstream: { connect_timeout: 9000 } }).client });
    expect(changes.filter(({ key }) => !key.includes('[up].mcp') || key.endsWith('.path'))).toEqual([]);
    await until(() => up.pids.length === 3);
    const second = await client.call('elicit_twice', {}, answering(first));
    const closing = a.server.close();
    expect(JSON.parse((await client.call('elicit_twice', {}, answering(second))).said)).toEqual([ADA, ADA]);
    await closing;
    expect(up.catalog.ran).toEqual(['elicit_twice']);
  });

  test('the retry of a question that was withdrawn gets what followed', async () => {
    let withdraw: () => void;
    const up = await asking(async (ask, at) => {
      void ask(FORM, 'old');
      await new Promise<void>((resolve) => (withdraw = resolve));
      at.send({ method: 'notifications/cancelled', params: { requestId: 'old' } });
      at.reply(text('went on'));
    });
    const gw = await gateway(up);
    const client = await peer(gw.mcp, MODERN, CAN_ANSWER);
    const first = await client.call('echo');
    withdraw();
    await until(async () => (await gw.metric('berth_mcp_parked_calls')) === 0);
    expect((await client.call('echo', {}, answering(first))).said).toBe('went on');
  });

  test.each([
    ['ask_timeout', { ask_timeout: 50 }, /No answer came/],
    ['a stop', {}, /server stopped/],
  ])('%s answers the upstream with an error', async (why, mcp, message) => {
    let answer;
    const up = await asking(async (ask) => text((answer = await ask())));
    const gw = await gateway(up, { mcp, server: { max_close_wait_time: 600 } });
    const client = await peer(gw.mcp, MODERN, CAN_ANSWER);
    const first = await client.call('echo');
    if (why === 'a stop') await gw.server.close();
    expect((await until(() => answer)).error.message).toMatch(message);
    if (why !== 'a stop') expect((await client.call('echo', {}, answering(first))).error.code).toBe(-32602);
    expect(up.runs()).toBe(1);
  });

  test('closing the retry cancels the call', async () => {
    let answer;
    const up = await asking(async (ask) => void (answer = await ask()));
    const client = await peer((await gateway(up)).mcp, MODERN, CAN_ANSWER);
    const retry = client.start(call('echo', {}, 2, answering(await client.call('echo'))));
    await until(() => answer);
    expect(JSON.stringify(up.received)).not.toContain('notifications/cancelled');
    retry.drop();
    await until(() => JSON.stringify(up.received).includes('notifications/cancelled'));
  });

  test('a question that the client cannot take is refused to the upstream, which goes on', async () => {
    const gw = await gateway(await asking(async (ask) => text(await ask())));
    const { error } = JSON.parse((await (await peer(gw.mcp, MODERN)).call('echo')).said);
    expect(error.message).toMatch(/elicitation/);
    expect(error.code).not.toBe(-32021);
  });

  test('a failure is -32021 if that refusal caused it, and only then', async () => {
    const up = await asking(async (ask, _, { arguments: args }) => {
      const { error } = await ask();
      return { ...text(args.text ?? `Failed: ${error.message}`), isError: true };
    });
    const client = await peer((await gateway(up)).mcp, MODERN);
    const { status, error } = await client.call('echo');
    expect([status, error.code, error.data]).toEqual([
      400,
      -32021,
      { requiredCapabilities: { elicitation: {} } },
    ]);
    expect((await client.call('echo', { text: 'No such file' })).said).toBe('No such file');
  });
});

test.each([OLD, MODERN])(
  'a wide number keeps its digits across replicas, for a %s client',
  async (revision) => {
    const n = '{"n":9007199254740993}';
    const exact = (message: object) => JSON.stringify({ jsonrpc: '2.0', ...message }).replaceAll('"N"', n);
    let answer: string;
    const script = {
      'tools/call': async ({ id }, { send }: Peer) => {
        send(exact({ id: 'q', method: ELICIT, params: { ...FORM, _meta: 'N' } }));
        await until(() => answer);
        send(exact({ method: 'notifications/message', params: { level: 'error', data: 'N' } }));
        send(exact({ id, error: { code: 7, message: 'No.', data: 'N' } }));
      },
      response: (_, at: Peer) => void (answer = at.text),
    };
    const [a, b] = await twoReplicas(await raw(script, { over: 'http' }));
    const client = await peer(a.mcp, revision, CAN_ANSWER);
    const _meta = { [`${KEY}logLevel`]: 'info' };
    const first = client.start(call('echo', {}, 1, { _meta }));
    const { id, result } = await until(() => first.messages[0]);
    const given = { action: 'accept', content: 'N' };
    const next = result
      ? modern(call('echo', {}, 1, { ...answering({ result }, given), _meta }), CAN_ANSWER)
      : { id, result: given };
    const mirrors = result && { 'mcp-method': 'tools/call', 'mcp-name': 'echo' };
    const second = await post(b.mcp, exact(next), { ...client.headers, ...mirrors });
    expect(((await first.whole).text + second.text).split(n)).toHaveLength(4);
    expect(answer).toContain(n);
  },
);

describe('a 2025 upstream and a 2025 client', () => {
  test("the client's own error is the upstream's answer, and a withdrawal reaches the client", async () => {
    let withdraw: () => void;
    const up = await asking(async (ask, at) => {
      const answer = await ask();
      void ask(FORM, 'second');
      await new Promise<void>((resolve) => (withdraw = resolve));
      at.send({ method: 'notifications/cancelled', params: { requestId: 'second' } });
      return text(answer);
    });
    const client = await peer((await gateway(up)).mcp, OLD, CAN_ANSWER);
    const reply = client.start(call('echo'));
    const question = await reply.message(ELICIT);
    expect(question.params).toEqual(FORM);
    const error = { code: -1, message: 'User rejected it', data: { by: 'Ada' } };
    await client.send({ jsonrpc: '2.0', id: question.id, error });
    const second = await until(() => reply.messages[1]);
    withdraw();
    expect(JSON.parse((await reply.whole).said)).toEqual({ error });
    expect(reply.messages[2]).toMatchObject({
      method: 'notifications/cancelled',
      params: { requestId: second.id },
    });
  });

  test('a client of 2025-06-18 gets a form in its own terms', async () => {
    const code = { type: 'string', pattern: '^x', default: 'x' };
    const size = { type: 'string', oneOf: [{ const: 's', title: 'Small' }] };
    const form = {
      mode: 'form',
      message: 'Size?',
      requestedSchema: { type: 'object', properties: { size, code } },
    };
    const gw = await gateway(await asking(async (ask) => text(await ask(form))));
    const client = await peer(gw.mcp, '2025-06-18', { elicitation: {} });
    const reply = client.start(call('echo'));
    const question = await reply.message(ELICIT);
    expect(question.params).toEqual({
      message: 'Size?',
      requestedSchema: {
        type: 'object',
        properties: { size: { type: 'string', enum: ['s'], enumNames: ['Small'] }, code },
      },
    });
    await client.answer(question, { action: 'cancel' });
    await reply.whole;
  });
});

describe('a 2026-07-28 upstream and a 2025 client', () => {
  test('it is called again with the answers and its state, and progress keeps rising', async () => {
    const up = await stateless(({ requestState, inputResponses, _meta: { progressToken } }, at) => {
      at.send({ method: 'notifications/progress', params: { progressToken, progress: 1, total: 2 } });
      if (!requestState) return needing(undefined, 'warming up');
      return requestState === 'asked'
        ? text(inputResponses)
        : needing({ ...WHO, page: { method: ELICIT, params: PAGE } }, 'asked');
    });
    const client = await peer((await gateway(up)).mcp, OLD, CAN_ANSWER);
    const reply = client.start(call('echo', {}, 1, { _meta: { progressToken: 'p' } }));
    const sent = (method) => reply.messages.filter((message) => message.method === method);
    await until(() => sent(ELICIT).length === 2);
    const [who, page] = sent(ELICIT);
    expect([who.params, page.params]).toEqual([FORM, { ...PAGE, elicitationId: expect.any(String) }]);
    await client.answer(page, { action: 'decline' });
    await client.answer(who, ADA);
    expect(JSON.parse((await reply.whole).said)).toEqual({ who: ADA, page: { action: 'decline' } });
    expect(up.calls.map(({ requestState }) => requestState)).toEqual([undefined, 'warming up', 'asked']);
    expect(sent('notifications/progress').map(({ params }) => `${params.progress}/${params.total}`)).toEqual([
      '1/2',
      '2/3',
      '3/4',
    ]);
  });

  test('rounds are bounded', async () => {
    const up = await stateless(() => needing(WHO));
    const client = await (
      await gateway(up)
    ).join('sse', {
      capabilities: CAN_ANSWER,
      prepare: (made) => made.setRequestHandler(ElicitRequestSchema, () => ADA),
    });
    expect(said(await client.callTool({ name: 'echo' }))).toBe('up still needed input after 50 rounds.');
    expect(up.calls).toHaveLength(50);
  });

  test.each([
    [needing(WHO), {}, /supports elicitation/],
    [needing({ r: { method: 'roots/list' } }), CAN_ANSWER, /needs roots, which the gateway does not relay/],
    [needing({ x: { method: 'tools/call' } }), CAN_ANSWER, /malformed reply: "x" is no elicitation/],
    [needing(), CAN_ANSWER, /needs inputRequests or requestState/],
  ])('what cannot be asked is a tool error: %j', async (result, capabilities, message) => {
    const up = await stateless(() => result);
    const gw = await gateway(up, { upstream: { relay: ['elicitation'] } });
    const reply = await (await peer(gw.mcp, OLD, capabilities)).call('echo');
    expect([reply.result.isError, reply.said]).toEqual([true, expect.stringMatching(message)]);
    expect(up.calls).toHaveLength(1);
  });
});

describe('two ends of 2026-07-28', () => {
  const once = (state: (at: Peer) => string) => (params, at: Peer) =>
    params.requestState === state(at)
      ? text(params.inputResponses)
      : { ...needing(WHO, state(at)), _meta: { n: 1 } };

  test('nothing is held between rounds, and the state is for one caller and its arguments', async () => {
    const up = await stateless(once(() => 'theirs'));
    const tokens = ['ann', 'bob'].map((name) => ({ name, token: `token-of-${name}-0123456789` }));
    const mcp = { state_key: 'k'.repeat(32), ask_mode: 'wait' };
    const [a, b] = await Promise.all([0, 1].map(() => gateway(up, { mcp, service: { auth: { tokens } } })));
    const as = (who, { mcp }) =>
      peer(mcp, MODERN, CAN_ANSWER, { authorization: `Bearer ${tokens[who].token}` });
    const first = await (await as(0, a)).call('echo');
    expect(first.result).toMatchObject({ inputRequests: WHO, _meta: { n: 1 } });
    await a.server.close();

    const [ann, bob] = [await as(0, b), await as(1, b)];
    expect((await bob.call('echo', {}, answering(first))).error.code).toBe(-32602);
    expect((await ann.call('echo', { text: 'other' }, answering(first))).error.code).toBe(-32602);
    expect((await ann.call('echo', {}, { ...answering(first), requestState: 'theirs' })).error.code).toBe(
      -32602,
    );
    expect(JSON.parse((await ann.call('echo', {}, answering(first))).said)).toEqual({ who: ADA });
    expect(up.calls).toHaveLength(2);
  });

  test.each([
    ["a child's state", 'stdio', (at: Peer) => `child ${at.instance}`],
    ['a long state', 'http', () => 's'.repeat(70_000)],
  ] as const)('%s stays on its replica', async (_, over, state) => {
    const up = await stateless(once(state), over);
    const [a, b] = await twoReplicas(up);
    const first = await (await peer(a.mcp, MODERN, CAN_ANSWER)).call('echo');
    expect(first.result.inputRequests).toEqual(WHO);
    expect(first.result.requestState.length).toBeLessThan(1000);
    const last = await (await peer(b.mcp, MODERN, CAN_ANSWER)).call('echo', {}, answering(first));
    expect(JSON.parse(last.said)).toEqual({ who: ADA });
  });

  test('call_tool carries the rounds, and a transaction commits for the last alone', async () => {
    const events = [];
    const tx = defineFilter(
      'tx',
      async (_ctx, _request, next) => {
        const outcome = await next().finally(() => events.push('ended'));
        events.push('commit');
        return outcome;
      },
      { transactional: true },
    );
    const gw = await gateway(await stateless(once(() => 's')), {
      extensions: [tx],
      mcp: { search: { enabled: true } },
      service: { tools: { echo: { filter: ['tx'] } } },
    });
    const client = await peer(gw.mcp, MODERN, CAN_ANSWER);
    const first = await client.call('call_tool', { name: 'echo' });
    expect(JSON.parse((await client.call('call_tool', { name: 'echo' }, answering(first))).said)).toEqual({
      who: ADA,
    });
    expect(events).toEqual(['ended', 'ended', 'commit']);
  });

  test('an answer that was not asked for is no way around mcp.relay', async () => {
    const up = await stateless(({ inputResponses }) => text(inputResponses));
    const gw = await gateway(up, { upstream: { relay: ['elicitation'] } });
    const client = await peer(gw.mcp, MODERN, CAN_ANSWER);
    const early = (answer) => client.call('echo', {}, { inputResponses: { key: answer } });
    expect((await early({ roots: [{ uri: 'file:///' }] })).error.message).toMatch(
      /does not relay roots for up/,
    );
    expect(JSON.parse((await early(ADA)).said)).toEqual({ key: ADA });
    expect(up.calls).toHaveLength(1);
  });

  test('a missing capability is -32021, and a readable error for an older client', async () => {
    const data = { requiredCapabilities: { sampling: { tools: {} } } };
    const gw = await gateway(await stateless((_, at) => at.refuse(-32021, 'Needs sampling', data)));
    const reply = await (await peer(gw.mcp, MODERN)).call('echo');
    expect([reply.status, reply.error]).toEqual([400, { code: -32021, message: 'Needs sampling', data }]);
    expect((await (await peer(gw.mcp, OLD)).call('echo')).said).toBe(
      'up needs sampling.tools, which the client has not declared.',
    );
  });
});

test.each(['2025-11-25', MODERN])('prompts and resources of a %s upstream ask too', async (revision) => {
  let answered: (result: unknown) => void;
  const after =
    (result) =>
    async ({ params }, at: Peer) => {
      if (revision === MODERN)
        return params.inputResponses ? result(params.inputResponses.who) : needing(WHO, 's');
      at.send({ id: 'q', method: ELICIT, params: FORM });
      return result(await new Promise((resolve) => (answered = resolve)));
    };
  const up = await raw(
    {
      'prompts/list': () => ({ prompts: [{ name: 'p' }] }),
      'resources/list': () => ({ resources: [{ name: 'r', uri: 'test://r' }] }),
      'resources/templates/list': () => ({ resourceTemplates: [] }),
      'prompts/get': after(({ content }) => ({
        messages: [{ role: 'user', content: text(content.name).content[0] }],
      })),
      'resources/read': after(({ content }) => ({
        contents: [{ uri: 'test://r', text: content.name }],
        ttlMs: 9000,
        cacheScope: 'public',
      })),
      response: ({ result }) => answered(result),
    },
    { over: 'http', revision, capabilities: { prompts: {}, resources: {} } },
  );
  const client = await peer((await gateway(up)).mcp, MODERN, CAN_ANSWER);
  const finish = async (method, params) => {
    const first = await client.send(rpc(method, params));
    return (await client.send(rpc(method, { ...params, ...answering(first) }))).result;
  };
  expect((await finish('prompts/get', { name: 'p' })).messages[0].content.text).toBe('Ada');
  expect(await finish('resources/read', { uri: 'test://r' })).toMatchObject({
    contents: [{ text: 'Ada' }],
    ttlMs: 0,
  });
});

describe('error -32042', () => {
  const data = { elicitations: [{ ...PAGE, elicitationId: 'e1' }] };
  async function needsPage() {
    const state = { visited: false, peer: undefined as Peer };
    const up = await raw({
      'tools/call': (_, at) =>
        state.visited ? text('in') : (state.peer = at).refuse(-32042, 'Sign in first', data),
    });
    return { up, state };
  }

  test.each([0, 1])(
    'reaches a 2025 client, and the later notice that client alone, on replica %d',
    async (at) => {
      const { up, state } = await needsPage();
      const replicas = await twoReplicas(up);
      const [client, other] = await Promise.all([0, 1].map(() => peer(replicas[0].mcp, OLD, CAN_ANSWER)));
      const unable = await peer(replicas[at].mcp, OLD);
      const stream = await unable.get({ 'mcp-session-id': client.session });
      const bystander = await other.get();
      expect((await client.call('echo')).error).toEqual({ code: -32042, message: 'Sign in first', data });
      const notice = { method: 'notifications/elicitation/complete', params: { elicitationId: 'e1' } };
      state.peer.send(notice);
      await stream.message(notice.method);
      expect((await unable.call('echo')).said).toMatch(/supports URL elicitation/);
      expect([stream.messages, bystander.messages]).toMatchObject([[notice], []]);
    },
  );

  test('is a question for a 2026-07-28 client, and then a fresh call', async () => {
    const { up, state } = await needsPage();
    const client = await peer((await gateway(up)).mcp, MODERN, CAN_ANSWER);
    const refused = await client.call(
      'echo',
      {},
      answering(await client.call('echo'), { action: 'decline' }),
    );
    expect(refused.said).toMatch(/the user did not agree/);
    const first = await client.call('echo');
    expect(asked(first)).toEqual([{ method: ELICIT, params: PAGE }]);
    state.visited = true;
    expect((await client.call('echo', {}, answering(first, { action: 'accept' }))).said).toBe('in');
  });
});

describe('a class that calls an upstream, under replay', () => {
  class Up extends Backend('up') {}

  @Service()
  class Caller {
    constructor(private readonly up: Up) {}

    @Tool()
    async around(_: unknown, ctx: Context) {
      await ctx.elicit({ message: 'Before?' });
      const result = await this.up.call(ctx, 'echo');
      await ctx.elicit({ message: 'After?' });
      return result;
    }

    @Tool()
    inside(_: unknown, ctx: Context) {
      return ctx.once('call', () => this.up.call(ctx, 'echo'));
    }

    @Tool()
    beside(_: unknown, ctx: Context) {
      return Promise.all([ctx.elicit({ message: 'Sure?' }), this.up.call(ctx, 'echo')]);
    }

    @Tool({ askMode: 'wait' })
    async meanwhile(_: unknown, ctx: Context) {
      const later = sleep(ctx.deadline - Date.now() + 10).then(() => this.up.call(ctx, 'echo'));
      return (await Promise.all([ctx.elicit({ message: 'Sure?' }), later]))[1];
    }

    @Method()
    plain(_: unknown, ctx: Context) {
      return this.up.call(ctx, 'echo');
    }
  }

  test.each([
    ['around', ['Before?', 'Who?', 'After?'], /Ada/, 1],
    ['inside', ['Who?'], /Ada/, 1],
    ['beside', [], /Await the answer first, or set askMode/, 0],
  ])('never runs it twice: %s', async (name, questions, outcome, runs) => {
    const up = await asking(async (ask) => text(await ask()));
    const client = await peer((await gateway(up, { classes: [Caller] })).mcp, MODERN, CAN_ANSWER);
    const messages = [];
    let reply = await client.call(name);
    for (; reply.result.inputRequests; reply = await client.call(name, {}, answering(reply)))
      messages.push(asked(reply)[0].params.message);
    expect([messages, reply.said, up.runs()]).toEqual([questions, expect.stringMatching(outcome), runs]);
  });

  test('the deadline that it passes on stands still while a question is open', async () => {
    const up = await asking(() => text('done'));
    const gw = await gateway(up, { classes: [Caller], service: { timeout: 500 } });
    const client = await peer(gw.mcp, MODERN, CAN_ANSWER);
    const first = await client.call('meanwhile');
    await until(() => up.runs());
    expect((await client.call('meanwhile', {}, answering(first))).said).toBe('done');
  });

  test('has nobody to ask over http', async () => {
    const up = await stateless(() => needing(WHO));
    const gw = await gateway(up, { classes: [Caller], service: { protocol: 'http', mcp: undefined } });
    const reply = await post(`${gw.url}/Caller/plain`, {});
    expect(reply.headers['trpc-error-msg']).toBe('up needs elicitation, and there is no MCP client to ask.');
  });
});
