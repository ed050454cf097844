// Version 1 of what replicas store and tell each other, written out. A release that fails here cannot take over
// from the one before it: add a new version beside these, and leave them as they are.
import { describe, expect, test } from '@jest/globals';
import { createRequestStateCodec } from '@modelcontextprotocol/server';
import { RedisStore } from '../../framework/store/redis-store.ts';
import { until } from '../support/until.ts';
import { bearer, extensionClient } from '../tasks/support.ts';
import { TOKENS, useGroup } from './group.ts';
import { ask, call, listsSpare, openSession, openSse, request, resultOf, send, stateless } from './wire.ts';

const group = useGroup({ tools: { ask: { task: { restart: true } } }, mcp: { tasks: { lease: 1000 } } });
const ID = 'AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA';
const SESSION = { 'mcp-session-id': ID };

const write = (key: string, fields: Record<string, string>) =>
  group.redis.command('HSET', `berth:test.group:v1:${key}`, ...Object.entries(fields).flat());
const publish = (channel: string, text: string) =>
  group.redis.command('PUBLISH', `berth:test.group:v1:db0:channel:${channel}`, text);
const writeSession = () =>
  write(`record:sessions%3Amain:${ID}`, {
    record: '1',
    '.v': '1',
    '.owner': 'token:ann',
    '.revision': '2025-06-18',
    '.client': '{"revision":"2025-06-18","name":"old","version":"1","capabilities":{"roots":{}}}',
    '.level': 'error',
    '.sub:note://old': '1',
    '.get:oldGetId': '1',
  });

test('a session, the switches and the feed of changes', async () => {
  const [replica] = group.replicas;
  await replica.stop();
  await writeSession();
  await write('record:switches:all', { record: '1', '.v': '1', '.tool:spare': 'off' });
  await write('feed:changes', {
    first: '11',
    last: '13',
    bytes: '77',
    11: '{"v":1,"uri":"note://old"}',
    12: '{"v":1,"uri":"note://other"}',
    13: '{"v":1,"list":"tool"}',
  });
  await replica.start();
  await group.storeIs(200);

  await until(async () => !(await listsSpare(replica.url)));
  const reply = await send('POST', replica.url, SESSION, call('where'));
  await reply.answer();
  expect(reply.messages).toMatchObject([
    { params: { level: 'error' } },
    { result: { structuredContent: { client: { revision: '2025-06-18', capabilities: { roots: {} } } } } },
  ]);
  const stream = await send('GET', replica.url, { ...SESSION, 'last-event-id': 'g.oldGetId.10' });
  await until(() => stream.messages.length >= 2);
  expect(stream.messages).toMatchObject([
    { params: { uri: 'note://old' } },
    { method: 'notifications/tools/list_changed' },
  ]);
}, 90_000);

test('the stream of a call', async () => {
  await writeSession();
  await write(`feed:stream:main:${ID}:oldStreamId0`, {
    first: '21',
    last: '22',
    bytes: '120',
    21: '{"v":1,"n":0,"waiting":[7]}',
    22: String.raw`{"v":1,"n":1,"text":"{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":{}}","waiting":[]}`,
  });
  const stream = await send('GET', group.url, { ...SESSION, 'last-event-id': 'p.oldStreamId0.0' });
  expect(await stream.answer()).toEqual({ jsonrpc: '2.0', id: 7, result: {} });
});

test('the signing key, request state and the result of a step', async () => {
  const key = 'an-old-key-an-old-key-an-old-key-an-old-key';
  await write('record:keys:request-state', { record: '1', '.v': '1', '.key': key });
  await write('record:effects%3Amain:series:Z_eq3-sf3wuJa6WcVzf71w', {
    record: '1',
    '.v': '1',
    '.result': '{"value":41}',
  });
  // Signed here, since a signature expires.
  const old = await createRequestStateCodec({ key }).mint({
    v: 1,
    id: 'series',
    ends: 4_102_444_800_000,
    request: 'Zp5qfkjy0n79yjjVo7rnFS',
    questions: {},
    effects: ['reserve'],
  });
  const { requestState } = await resultOf(group.url, 'confirm', { tag: 'old' }, { requestState: old });
  const inputResponses = { sure: { action: 'decline' } };
  const result = await resultOf(group.url, 'confirm', { tag: 'old' }, { requestState, inputResponses });
  expect(result.structuredContent).toEqual({ first: 41, action: 'decline' });
});

test('parked state, which is version 2, and what a retry and its holder tell each other', async () => {
  const [holder, other] = group.replicas;
  const args = { tag: 'parked' };
  const { requestState } = await resultOf(holder.url, 'park', args);
  const { p: state } = JSON.parse(Buffer.from(requestState.split('.')[1], 'base64url').toString());
  const text = expect.any(String);
  expect(state).toEqual({ v: 2, request: text, claims: text, holder: text, round: text });

  const heard = [];
  const store = new RedisStore(
    { url: group.redis.url, prefix: 'berth:test.group:', timeout: 5000, directory: '.' },
    () => {},
  );
  await store.connect();
  try {
    await store.subscribe('parked:main:old', { message: (line) => heard.push(JSON.parse(line)) });
    await publish(
      `parked:main:${state.holder}`,
      `{"v":1,"id":"r","type":"follow","from":"old","round":"${state.round}","answers":{"sure":{"action":"decline"}},"progress":false,"have":0}`,
    );
    await until(() => heard.length === 2);
    await publish(`parked:main:${state.holder}`, '{"v":1,"id":"r","type":"leave","cancelled":false}');
    expect(heard).toEqual([
      { v: 1, id: 'r', type: 'running' },
      { v: 1, id: 'r', type: 'piece', at: 0, of: heard[1].text.length, text },
    ]);
    expect(JSON.parse(JSON.parse(heard[1].text).result).content[0].text).toBe('decline on 0');

    const key = await group.redis.command('HGET', 'berth:test.group:v1:record:keys:request-state', '.key');
    const old = await createRequestStateCodec({ key }).mint({ ...state, holder: 'old' });
    const retry = stateless(other.url, 'park', args, { requestState: old });
    const { id, from } = await until(() => heard.find(({ type }) => type === 'follow'));
    const outcome =
      '{"error":{"code":23,"member":{"code":23,"message":"Old"},"status":429,"retryAfter":2000}}';
    const piece = { v: 1, id, type: 'piece', at: 0, of: outcome.length, text: outcome };
    await publish(`parked:main:${from}`, JSON.stringify(piece));
    const { status, headers, answer } = await retry;
    expect([status, headers.get('retry-after'), (await answer()).error.message]).toEqual([429, '2', 'Old']);
  } finally {
    await store.close();
  }
});

test('a cancellation from another replica', async () => {
  await writeSession();
  const answer = ask(group.url, SESSION, { ...call('hold', { tag: 'signalled' }), id: 7 });
  await group.runnerOf('signalled');
  await publish('signals:main', `{"v":1,"type":"cancel","scope":"${ID}","id":7}`);
  expect(await answer).toBeUndefined();
  expect(group.journal('aborted', 'signalled')).toHaveLength(1);
});

test('a relayed HTTP+SSE message', async () => {
  const { stream } = await openSse(group.url);
  await publish(
    `sse:main:${stream.endpoint.split('=')[1]}:Cwh-EObBG3P0JTh7xiMVay`,
    String.raw`{"v":1,"text":"{\"jsonrpc\":\"2.0\",\"id\":7,\"method\":\"tools/call\",\"params\":{\"name\":\"where\"}}",
      "source":{"requestId":"r","headers":{"x-tenant":"old"},"peer":"127.0.0.1","caller":{"id":"ann","scopes":[]},"timeout":0}}`,
  );
  const { result } = await until(() => stream.messages.find(({ id }) => id === 7));
  expect(JSON.parse(result.content[0].text)).toMatchObject({ caller: 'ann', tenant: 'old' });
});

describe('tasks', () => {
  const LEDGER = 'ledger:tasks%3Amain';
  const writeTask = (id: string, fields: Record<string, string>) => {
    const createdAt = Date.now();
    return write(`${LEDGER}:record:${id}`, {
      owner: '88ed5b3d0f0a082f7199d1d9b8438082',
      ends: `${createdAt + 3_600_000}`,
      bytes: '2411',
      '.v': '1',
      '.owner': '"token:ann"',
      '.head': `{"tool":"ask","scopes":[],"ttl":3600000,"createdAt":${createdAt},"restart":true}`,
      '.updatedAt': `${createdAt}`,
      ...fields,
    });
  };

  test('one whose replica has died runs again, with its call, effect, answer and open question', async () => {
    const id = 'task_01a2cbd6187011a8abc85373cc5294018421f672be79';
    await writeTask(id, {
      '.phase': 'running',
      '.holder': '726b31f1-2f59-42bf-a29b-7d9be252c2d3',
      '.runs': '{"attempt":1,"crashes":0}',
      '.call': String.raw`{"params":"{\"name\":\"ask\",\"arguments\":{\"tag\":\"stored\"},\"_meta\":{\"io.modelcontextprotocol/protocolVersion\":\"2026-07-28\",\"io.modelcontextprotocol/clientCapabilities\":{\"elicitation\":{},\"sampling\":{},\"extensions\":{\"io.modelcontextprotocol/tasks\":{}}}}}",
        "caller":{"id":"ann","scopes":[]},"proof":{"by":"tokens"},"transport":"streamable","peer":"127.0.0.1","headers":{"mcp-name":"ask"},"metadata":{},
        "client":{"revision":"2026-07-28","capabilities":{"elicitation":{},"sampling":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}}}`,
      '.effect:"once:reserve"': '={"value":41}',
      '.answer:"q-aInBwOak"': '{"action":"accept","content":{"colour":"teal"}}',
      '.answerBytes': '47',
      '.turns': '3',
      '.asked': '["q-aInBwOak","q-Zyur4kII"]',
      '.waiting': '1',
      '.open': `[{"key":"q-Zyur4kII","shown":"q-Zyur4kII","question":{"method":"sampling/createMessage",
        "params":{"messages":[{"role":"user","content":{"type":"text","text":"A word?"}}],"maxTokens":5}}}]`,
    });
    const client = await extensionClient(group.url, bearer(TOKENS.ann));
    expect((await client.get(id)).inputRequests).toEqual({
      'q-Zyur4kII': { method: 'sampling/createMessage', params: expect.objectContaining({ maxTokens: 5 }) },
    });
    const word = { model: 'small', role: 'assistant', content: { type: 'text', text: 'tea' } };
    await client.update(id, { 'q-Zyur4kII': word });
    await group.redis.command('ZADD', `berth:test.group:v1:${LEDGER}:leases`, '1', id);
    const { result } = await client.ended(id);
    expect(result.structuredContent).toEqual({ first: 41, colour: 'teal', model: 'small' });
  });

  test('one that has completed is read in the other form', async () => {
    const taskId = 'task_01a2cbd6187011a8abc85373cc5294018421f672be80';
    await writeTask(taskId, {
      '.phase': 'completed',
      '.turns': '4',
      '.last': '726b31f1-2f59-42bf-a29b-7d9be252c2d3:end',
      '.report': '{"isError":false}',
      '.outcome': '{"isError":false,"revision":"2026-07-28","wraps":false}',
      '.result': '{"content":[{"type":"text","text":"Old"}],"structuredContent":{"first":41}}',
    });
    const { result } = await ask(
      group.url,
      await openSession(group.url),
      request('tasks/result', { taskId }),
    );
    expect(result).toMatchObject({ content: [{ text: 'Old' }], structuredContent: { first: 41 } });
  });
});
