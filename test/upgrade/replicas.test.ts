// A deploy and its rollback. Replica `a` writes and `b` reads, and each build takes each part.
import { describe, expect, test } from '@jest/globals';
import { TOKENS } from '../cluster/group.ts';
import {
  ask,
  call,
  listsSpare,
  openSession,
  openSse,
  request,
  resultOf,
  send,
  stateless,
} from '../cluster/wire.ts';
import { until } from '../support/until.ts';
import { bearer, extensionClient } from '../tasks/support.ts';
import { RELEASES } from './builds.ts';
import { usePair } from './pair.ts';

const BOB = { authorization: `Bearer ${TOKENS.bob}` };
const ACCEPT = { inputResponses: { sure: { action: 'accept', content: {} } } };
const hold = (tag: string) => call('hold', { tag }, { progressToken: 1 });

describe.each(
  RELEASES.flatMap(({ commit, old, today }) => [
    [commit, 'today', old, today] as const,
    ['today', commit, today, old] as const,
  ]),
)('from %s to %s', (_from, _to, first, second) => {
  const pair = usePair(first, second);

  /** Begins `confirm` on one replica, and gives a function that sends its last round to any. */
  async function confirm(url: string, tag: string) {
    const { requestState } = await resultOf(url, 'confirm', { tag });
    return async (other: string) =>
      (await resultOf(other, 'confirm', { tag }, { ...ACCEPT, requestState }))?.structuredContent;
  }

  test('a session keeps its revision, client, owner and log level', async () => {
    const session = await openSession(pair.a, '2025-06-18', { roots: {} });
    await ask(pair.a, session, request('logging/setLevel', { level: 'error' }));
    const reply = await send('POST', pair.b, session, call('where'));
    await reply.answer();
    const client = { revision: '2025-06-18', capabilities: { roots: {} }, name: 'by-hand' };
    expect(reply.messages).toMatchObject([
      { params: { level: 'error' } },
      { result: { structuredContent: { replica: 1, caller: 'ann', client } } },
    ]);
    expect((await send('POST', pair.b, { ...session, ...BOB }, call('where'))).status).toBe(404);
  });

  test('deleting a session ends its stream and its call', async () => {
    const session = await openSession(pair.a);
    const stream = await send('GET', pair.a, session);
    const running = await send('POST', pair.a, session, hold('deleted'));
    expect((await send('DELETE', pair.b, session)).status).toBe(200);
    await until(() => stream.ended && running.ended);
    await pair.happened('aborted', 'deleted');
    expect((await send('POST', pair.a, session, call('where'))).status).toBe(404);
  });

  test('subscriptions made on either are notified, and resume from Last-Event-ID', async () => {
    const { a, b } = pair;
    const session = await openSession(a);
    await ask(a, session, request('resources/subscribe', { uri: 'note://p' }));
    const before = await send('GET', a, session);
    for (const uri of ['note://q', 'note://r'])
      await ask(b, session, request('resources/subscribe', { uri }));
    await resultOf(b, 'touch', { tag: 'q' });
    await until(() => before.updates().length > 0);
    before.drop();
    await resultOf(a, 'touch', { tag: 'p' });
    const after = await send('GET', b, { ...session, 'last-event-id': before.lastEventId });
    for (const tag of ['unheard', 'r']) await resultOf(a, 'touch', { tag });
    await until(() => after.updates().includes('note://r'));
    expect([before.updates(), after.updates()]).toEqual([['note://q'], ['note://p', 'note://r']]);
  });

  test("a call's stream resumes while the call runs, and again after it", async () => {
    const session = await openSession(pair.a);
    const dropped = await send('POST', pair.a, session, hold('resumed'));
    await until(() => dropped.messages.length > 0);
    dropped.drop();
    for (let times = 0; times < 2; times++) {
      const resumed = await send('GET', pair.b, { ...session, 'last-event-id': dropped.lastEventId });
      pair.release('resumed');
      await resumed.answer();
      expect(resumed.messages).toMatchObject([
        { params: { progress: 2 } },
        { result: { structuredContent: { tag: 'resumed' } } },
      ]);
    }
    expect(pair.journal('ran', 'resumed')).toEqual([0]);
  });

  test('a cancellation reaches the call', async () => {
    const session = await openSession(pair.a);
    const body = hold('cancelled');
    const running = await send('POST', pair.a, session, body);
    await send('POST', pair.b, session, {
      method: 'notifications/cancelled',
      params: { requestId: body.id },
    });
    await pair.happened('aborted', 'cancelled');
    expect((await running.answer()).method).toBe('notifications/progress');
  });

  test('answers to elicitation and sampling reach the call', async () => {
    const session = await openSession(pair.a, '2025-11-25', { elicitation: {}, sampling: {} });
    const running = await send('POST', pair.a, session, call('ask', { tag: 'answered' }));
    for (const [method, result] of Object.entries({
      'elicitation/create': { action: 'accept', content: { colour: 'teal' } },
      'sampling/createMessage': { model: 'small', role: 'assistant', content: { type: 'text', text: 'tea' } },
    })) {
      const { id } = await until(() => running.messages.find((message) => message.method === method));
      await send('POST', pair.b, session, { id, result });
    }
    const { result } = await running.answer();
    expect(result.structuredContent).toEqual({ first: 0, colour: 'teal', model: 'small' });
  });

  test('an HTTP+SSE post is answered on its stream, with its caller and headers', async () => {
    const { stream, at } = await openSse(pair.a);
    const body = call('where');
    expect((await send('POST', at(pair.b), { 'x-tenant': 'north' }, body)).status).toBe(202);
    const { result } = await until(() => stream.messages.find(({ id }) => id === body.id));
    expect(JSON.parse(result.content[0].text)).toMatchObject({ replica: 0, caller: 'ann', tenant: 'north' });
    expect((await send('POST', at(pair.b), BOB, call('where'))).status).toBe(404);
  });

  test('request state is accepted with the key from the store, and each effect runs once', async () => {
    const finish = await confirm(pair.a, 'shared');
    for (const url of [pair.b, pair.a]) expect(await finish(url)).toEqual({ first: 0, action: 'accept' });
    expect([pair.journal('reserved', 'shared'), pair.journal('charged', 'shared')]).toEqual([[0], [1]]);
  });

  test('request state carries an earlier answer on', async () => {
    const _meta = {
      'io.modelcontextprotocol/protocolVersion': '2026-07-28',
      'io.modelcontextprotocol/clientCapabilities': { elicitation: {}, sampling: {} },
    };
    const round = (url: string, { requestState, inputRequests = {} }: any = {}, answer?: object) => {
      const inputResponses = Object.fromEntries(Object.keys(inputRequests).map((key) => [key, answer]));
      return resultOf(url, 'ask', { tag: 'rounds' }, { _meta, requestState, inputResponses });
    };
    const colour = { action: 'accept', content: { colour: 'teal' } };
    const word = { model: 'small', role: 'assistant', content: { type: 'text', text: 'tea' } };
    const result = await round(pair.b, await round(pair.a, await round(pair.a), colour), word);
    expect(result?.structuredContent).toEqual({ first: 0, colour: 'teal', model: 'small' });
  });

  test('request state is accepted with state_key, after the replica that signed it has gone', async () => {
    const env = { STATE_KEY: 'a-key-from-the-file-0123456789abcdef' };
    const signer = await pair.add(first, 2, env);
    const finish = await confirm(signer.url, 'keyed');
    await signer.stop();
    const successor = await pair.add(second, 3, env);
    expect(await finish(pair.b)).toBeUndefined();
    expect(await finish(successor.url)).toEqual({ first: 2, action: 'accept' });
    expect([pair.journal('reserved', 'keyed'), pair.journal('charged', 'keyed')]).toEqual([[2], [3]]);
    await successor.stop();
  }, 60_000);

  test('a switch is announced and obeyed, and can be moved back', async () => {
    const stream = await send('GET', pair.b, await openSession(pair.b));
    await resultOf(pair.a, 'toggle', { on: false });
    await until(() => stream.messages.length > 0);
    expect(stream.messages[0].method).toBe('notifications/tools/list_changed');
    await until(async () => !(await listsSpare(pair.b)));
    await resultOf(pair.b, 'toggle', { on: true });
    await until(() => listsSpare(pair.a));
  });

  test('a replica that starts after the last has gone finds its switches, sessions and rounds', async () => {
    const env = { GROUP: 'alone' };
    const last = await pair.add(first, 2, env);
    await resultOf(last.url, 'toggle', { on: false });
    const session = await openSession(last.url);
    const finish = await confirm(last.url, 'later');
    await last.stop();
    // The feed of changes would tell of the switch too, but it expires within minutes.
    const feeds = await pair.redis.command<string[]>('KEYS', '*alone*:feed:*');
    expect(await pair.redis.command('DEL', ...feeds)).toBeGreaterThan(0);

    const later = await pair.add(second, 3, env);
    await until(async () => !(await listsSpare(later.url)));
    expect((await ask(later.url, session, call('where'))).result.structuredContent.replica).toBe(3);
    expect(await finish(later.url)).toEqual({ first: 2, action: 'accept' });
    await later.stop();
  }, 60_000);

  test('a rate limit counts the calls of both', async () => {
    const refused = [];
    for (const url of [pair.a, pair.a, pair.a, pair.b, pair.b, pair.a])
      refused.push(Boolean((await resultOf(url, 'limited')).isError));
    expect(refused).toEqual([false, false, false, false, true, true]);
  });
});

describe.each(RELEASES)('turning ask_mode to wait beside $commit', ({ old, today }) => {
  const pair = usePair(old, today);

  test('the release refuses the state of a parked call and runs nothing, and its own state is replayed', async () => {
    const holder = await pair.add(today, 2, {}, 'wait.yaml');
    const retry = async (url: string, tag: string, { requestState }: any) =>
      (await stateless(url, 'confirm', { tag }, { ...ACCEPT, requestState })).answer();
    const runs = (tag: string) => [pair.journal('reserved', tag), pair.journal('charged', tag)];

    const parked = await resultOf(holder.url, 'confirm', { tag: 'parked' });
    expect((await retry(pair.a, 'parked', parked)).error.code).toBe(-32602);
    expect(runs('parked')).toEqual([[2], []]);
    await retry(pair.b, 'parked', parked);
    expect(runs('parked')).toEqual([[2], [2]]);

    await retry(holder.url, 'replayed', await resultOf(pair.a, 'confirm', { tag: 'replayed' }));
    expect(runs('replayed')).toEqual([[0], [2]]);
    await holder.stop();
  }, 60_000);
});

describe.each(RELEASES)("making tasks of $commit's tools beside it", ({ old, today }) => {
  const pair = usePair(old, today);
  const ANN = bearer(TOKENS.ann);

  test("a task belongs to its caller in the release's session, and outlives the session", async () => {
    const runner = await pair.add(today, 2, {}, 'tasks.yaml');
    const session = await openSession(pair.a);
    const params = { name: 'hold', arguments: { tag: 'task' }, task: {} };
    const { taskId } = (await ask(runner.url, session, request('tools/call', params))).result.task;
    expect((await ask(pair.a, session, request('tasks/cancel', { taskId }))).error.code).toBe(-32601);
    expect((await send('DELETE', pair.a, session)).status).toBe(200);
    await until(async () => (await send('POST', runner.url, session, call('where'))).status === 404);

    pair.release('task');
    const { result } = await ask(runner.url, await openSession(pair.a), request('tasks/result', { taskId }));
    expect(result.structuredContent).toEqual({ tag: 'task', replica: 2 });
    expect([pair.journal('ran', 'task'), pair.journal('aborted', 'task')]).toEqual([[2], []]);
    await runner.stop();
  }, 60_000);

  test('a task waits out a rollback, and goes on at the next deploy', async () => {
    const deployed = await pair.add(today, 2, {}, 'tasks.yaml');
    const before = await extensionClient(deployed.url, ANN);
    const id = await before.create('confirm', { tag: 'rollback' });
    await before.reaches(id, 'input_required');
    await deployed.stop();
    expect((await (await extensionClient(pair.a, ANN)).ask('tasks/get', id)).error.code).toBe(-32601);

    const again = await pair.add(today, 3, {}, 'tasks.yaml');
    const after = await extensionClient(again.url, ANN);
    await after.update(id, ACCEPT.inputResponses);
    expect((await after.reaches(id, 'completed')).result.structuredContent).toEqual({
      first: 2,
      action: 'accept',
    });
    expect([pair.journal('reserved', 'rollback'), pair.journal('charged', 'rollback')]).toEqual([[2], [3]]);
    await again.stop();
  }, 60_000);

  test('a call whose rounds began on the release becomes a task, and repeats no effect', async () => {
    const runner = await pair.add(today, 2, {}, 'tasks.yaml');
    const { requestState } = await resultOf(pair.a, 'confirm', { tag: 'round' });
    const client = await extensionClient(runner.url, ANN);
    const id = await client.create('confirm', { tag: 'round' }, { ...ACCEPT, requestState });
    const { result } = await client.reaches(id, 'completed');
    expect(result.structuredContent).toEqual({ first: 0, action: 'accept' });
    expect([pair.journal('reserved', 'round'), pair.journal('charged', 'round')]).toEqual([[0], [2]]);
    await runner.stop();
  }, 60_000);
});
