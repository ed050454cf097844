// Whose question or log it is, when a 2025 upstream does not say.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { until } from '../support/until.ts';
import { gateway, raw, said, text, upstream, type Fronting, type Peer, type Script } from './support.ts';

const form = (message: string) => ({ message, requestedSchema: { type: 'object', properties: {} } });

const tokenOf = (name: string) => `${name}-token-of-some-length`;

/** A client that answers every question, and notes what it is asked and told. */
async function person({ join }, name: string, hasRoots = false) {
  const [asked, logs] = [[], []];
  const client = await join('2025', {
    headers: { authorization: `Bearer ${tokenOf(name)}` },
    capabilities: { elicitation: {}, roots: hasRoots ? {} : undefined },
    prepare: (client) => {
      client.fallbackNotificationHandler = async ({ params }) => params?.data && logs.push(params.data);
      client.fallbackRequestHandler = async ({ method, params }) => {
        asked.push(params?.message ?? method);
        return method === 'roots/list'
          ? { roots: [{ uri: `file:///${name}` }] }
          : { action: 'accept', content: { name } };
      };
    },
  });
  const call = (tool = 'echo', args = {}, signal?: AbortSignal) =>
    client
      .callTool({ name: tool, arguments: args }, undefined, { signal })
      .then(said, ({ message }) => message);
  return { asked, logs, call, client };
}

/** A child that holds every call open, for the test to speak through. */
async function puppet(script: Script = {}, options?: Fronting, hasRoots = false) {
  const calls: Peer[] = [];
  const up = await raw(
    { 'tools/call': (_, peer) => void calls.push(peer), ...script },
    { capabilities: { tools: {}, resources: script['resources/list'] && { subscribe: true } } },
  );
  const running = await gateway(up, options);
  let questions = 0;
  return {
    up,
    running,
    ann: await person(running, 'ann', hasRoots),
    bob: await person(running, 'bob'),
    held: (count: number) => until(() => calls[count - 1]),
    ask: (peer: Peer) => {
      const id = `q${++questions}`;
      peer.send({ id, method: 'elicitation/create', params: form(id) });
      return until(() => up.received.find((message) => message.id === id));
    },
    log: (peer: Peer, data: string) =>
      peer.send({ method: 'notifications/message', params: { level: 'error', data } }),
  };
}

test("with two clients' calls running, neither is asked or told, and the log says what to set", async () => {
  const { running, ann, bob, held, ask, log } = await puppet();
  const results = [ann.call(), bob.call()];
  const [first, second] = [await held(1), await held(2)];
  log(first, 'secret');
  expect((await ask(first)).error.message).toContain('several clients');
  for (const peer of [first, second]) peer.reply(text('done'));
  expect(await Promise.all(results)).toEqual(['done', 'done']);
  expect([ann.asked, ann.logs, bob.asked, bob.logs].flat()).toEqual([]);
  await until(() => running.logText().includes('Set mcp.isolation'));
});

test("with one client's calls running, it is that client's", async () => {
  const { ann, held, ask, log } = await puppet();
  const results = [ann.call(), ann.call()];
  const [first, second] = [await held(1), await held(2)];
  log(second, 'mine');
  expect((await ask(second)).result.content).toEqual({ name: 'ann' });
  for (const peer of [first, second]) peer.reply(text('done'));
  await Promise.all(results);
  expect(ann.logs).toEqual(['mine']);
});

test("a question outlasts the call that carried it, if another of that client's may have asked it", async () => {
  const { running, held, ask } = await puppet();
  let asked = 0;
  const prepare = (client) =>
    (client.fallbackRequestHandler = () =>
      ++asked === 1 ? new Promise(() => {}) : Promise.resolve({ action: 'decline' }));
  const client = await running.join('2025', { capabilities: { elicitation: {} }, prepare });
  const results = [1, 2].map(() => client.callTool({ name: 'echo', arguments: {} }));
  const [first, second] = [await held(1), await held(2)];
  const answer = ask(second);
  await until(() => asked === 1);
  first.reply(text(''));
  expect((await answer).result).toEqual({ action: 'decline' });
  second.reply(text(''));
  await Promise.all(results);
});

test('while a client is asked, the clock stops for each of its calls that may have asked', async () => {
  const { running, held, ask } = await puppet({}, { backend: { timeout: 800 } });
  const prepare = (client) => (client.fallbackRequestHandler = () => sleep(900, { action: 'decline' }));
  const client = await running.join('2025', { capabilities: { elicitation: {} }, prepare });
  const results = [1, 2].map(() => client.callTool({ name: 'echo', arguments: {} }).then(said));
  const peers = [await held(1), await held(2)];
  await ask(peers[1]);
  for (const peer of peers) peer.reply(text('done'));
  expect(await Promise.all(results)).toEqual(['done', 'done']);
});

test('clients that take turns each get their logs, where nothing makes them different callers', async () => {
  const { ann, bob, log } = await puppet({
    'tools/call': ({ params }, peer) => (log(peer, params.arguments.text), text('')),
  });
  for (const [at, { call }] of [ann, bob, ann, bob].entries()) await call('echo', { text: `${at}` });
  expect([ann.logs, bob.logs]).toEqual([
    ['0', '2'],
    ['1', '3'],
  ]);
});

describe("a log during one client's call is dropped", () => {
  test("if another's has ended beside it", async () => {
    const { ann, bob, held, log } = await puppet();
    const first = ann.call();
    const ended = await held(1);
    const second = bob.call();
    const live = await held(2);
    ended.reply(text(''));
    await first;
    log(ended, 'secret');
    live.reply(text(''));
    await second;
    expect(bob.logs).toEqual([]);
  });

  test("just after another caller's has ended", async () => {
    const times = [];
    const tokens = ['ann', 'bob'].map((name) => ({ name, token: tokenOf(name) }));
    const { ann, bob, log } = await puppet(
      {
        'tools/call': (_, peer) => (times.push(performance.now()), log(peer, 'trailing'), text('')),
      },
      { service: { auth: { tokens } } },
    );
    await ann.call();
    await bob.call();
    // On a stalled machine the time for that is over.
    if (performance.now() - times[0] < 250) expect(bob.logs).toEqual([]);
    expect(ann.logs).toEqual(['trailing']);
  });

  test('once the upstream has logged after a call', async () => {
    const { ann, bob, held, ask, log } = await puppet();
    for (const [at, { call }] of [ann, bob, ann].entries()) {
      const result = call();
      const peer = await held(at + 1);
      log(peer, `during ${at}`);
      peer.reply(text(''));
      await result;
      if (at === 1) log(peer, 'after');
      await ask(peer);
    }
    expect([ann.logs, bob.logs]).toEqual([['during 0'], ['during 1']]);
  });

  test('while a subscription is placed', async () => {
    const uri = 'test://ann';
    const { ann, bob, held, log } = await puppet({
      'resources/list': () => ({ resources: [{ name: 'ann', uri }] }),
      'resources/read': () => ({ contents: [{ uri, text: '' }] }),
      'resources/subscribe': (_, peer) => (log(peer, uri), {}),
    });
    const result = bob.call();
    const live = await held(1);
    await ann.client.subscribeResource({ uri });
    live.reply(text(''));
    await result;
    expect(bob.logs).toEqual([]);
  });
});

test("on a call's own stream it is that call's, whoever else is calling", async () => {
  const up = await upstream('2025-http');
  const running = await gateway(up);
  const [ann, bob] = [await person(running, 'ann'), await person(running, 'bob')];
  const waited = bob.call('wait');
  await until(() => up.catalog.ran.length > 0);
  expect(await ann.call('elicit')).toContain('ann');
  await ann.call('log');
  up.catalog.release();
  await waited;
  expect([ann.logs, bob.logs, bob.asked]).toEqual([['log at info', 'log at error'], [], []]);
});

describe('a cancelled call', () => {
  async function cancelled() {
    const stage = await puppet();
    const stop = new AbortController();
    void stage.ann.call('echo', {}, stop.signal);
    const ghost = await stage.held(1);
    stop.abort();
    await until(() => stage.up.received.some(({ method }) => method === 'notifications/cancelled'));
    return { ...stage, ghost };
  }

  test('may still ask, so the next caller is not asked until the child is another', async () => {
    const { up, bob, ghost, held, ask, log } = await cancelled();
    const result = bob.call();
    const live = await held(2);
    log(ghost, 'secret');
    expect((await ask(ghost)).error.message).toContain('cancelled call');
    live.reply(text('done'));
    expect([await result, bob.asked, bob.logs]).toEqual(['done', [], []]);

    const retry = bob.call();
    const fresh = await held(3);
    expect((await ask(fresh)).result.content).toEqual({ name: 'bob' });
    fresh.reply(text('done'));
    expect([await retry, up.pids.length]).toEqual(['done', 2]);
  });

  test('fails no call of a tool that is known to ask, which gets another child', async () => {
    const { up, ann, bob, held, ask } = await puppet();
    const stop = new AbortController();
    void ann.call('echo', {}, stop.signal);
    await ask(await held(1));
    stop.abort();
    await until(() => up.received.some(({ method }) => method === 'notifications/cancelled'));
    const result = bob.call();
    const fresh = await held(2);
    expect([fresh.instance, (await ask(fresh)).result.content]).toEqual([2, { name: 'bob' }]);
    fresh.reply(text('done'));
    expect(await result).toBe('done');
  });

  test('makes a child be replaced 8 times a minute at most', async () => {
    const { up, ann, bob, held, ask } = await puppet();
    const answers = [];
    for (let count = 1; count <= 10; count++) {
      const stop = new AbortController();
      void (count % 2 ? ann : bob).call('echo', {}, stop.signal);
      answers.push(await ask(await held(count)));
      stop.abort();
      await until(() => up.received.filter(({ method }) => /cancelled/.test(method)).length === count);
    }
    expect(up.pids).toHaveLength(9);
    expect(answers.findIndex(({ error }) => error)).toBe(9);
  });

  test.each(['ann', 'bob'])(
    'leaves no doubt for its own client, or once it is answered: %s',
    async (name) => {
      const stage = await cancelled();
      if (name === 'bob') stage.ghost.reply(text('late'));
      const result = stage[name].call();
      const live = await stage.held(2);
      expect((await stage.ask(live)).result.content).toEqual({ name });
      live.reply(text('done'));
      expect(await result).toBe('done');
    },
  );
});

test('a question that the upstream withdraws is cancelled at the client, and gets no answer', async () => {
  const { up, running, held } = await puppet();
  let signal: AbortSignal;
  const prepare = (client) =>
    (client.fallbackRequestHandler = (_, extra) => new Promise(() => (signal = extra.signal)));
  const client = await running.join('2025', { capabilities: { elicitation: {} }, prepare });
  const result = client.callTool({ name: 'echo', arguments: {} });
  const peer = await held(1);
  peer.send({ id: 'q', method: 'elicitation/create', params: form('?') });
  await until(() => signal);
  peer.send({ method: 'notifications/cancelled', params: { requestId: 'q' } });
  await until(() => signal.aborted);
  peer.reply(text(''));
  await result;
  expect(up.received.filter(({ id }) => id === 'q')).toEqual([]);
});

test('what mcp.relay leaves out is neither declared nor asked', async () => {
  const { up, ann, held, ask } = await puppet({}, { upstream: { relay: ['roots'] } });
  const result = ann.call();
  const peer = await held(1);
  expect((await ask(peer)).error.code).toBe(-32601);
  peer.reply(text(''));
  await result;
  expect(up.received.find(({ method }) => method === 'initialize').params.capabilities).toEqual({
    roots: {},
    extensions: { 'io.modelcontextprotocol/ui': { mimeTypes: ['text/html;profile=mcp-app'] } },
  });
});

describe('roots', () => {
  test.each(['shared', 'session'])(
    "that a child asks for as it starts are nobody's: %s",
    async (isolation) => {
      const { up, ann } = await puppet(
        {
          'notifications/initialized': (_, peer) => peer.send({ id: 'start', method: 'roots/list' }),
          'tools/call': () => text('done'),
        },
        { upstream: { isolation } },
        true,
      );
      if (isolation === 'shared') up.drop();
      await until(async () => (await ann.call()) === 'done');
      expect(ann.asked).toEqual([]);
      const answers = up.received.filter(({ id }) => id === 'start');
      expect(answers.map(({ error }) => error.message)).toEqual(
        Array(2).fill(expect.stringContaining('No call')),
      );
    },
  );

  test("that a child asks for on a timer are nobody's, even if the first call is a long one", async () => {
    const { up, ann, held } = await puppet(
      {
        'notifications/initialized': (_, peer) =>
          void setTimeout(() => peer.send({ id: `timer${peer.instance}`, method: 'roots/list' }), 350),
      },
      { upstream: { isolation: 'session' } },
      true,
    );
    const result = ann.call();
    const peer = await held(1);
    const { error } = await until(() => up.received.find(({ id }) => id === `timer${peer.instance}`));
    peer.reply(text('done'));
    expect([await result, error?.message, ann.asked]).toEqual([
      'done',
      expect.stringContaining('No call'),
      [],
    ]);
  });

  test("on a call's own stream wait for other clients' calls, and the session takes no new one of theirs", async () => {
    const up = await upstream('2025-http');
    const running = await gateway(up);
    const [ann, bob] = [await person(running, 'ann', true), await person(running, 'bob')];
    const waited = bob.call('wait');
    await until(() => up.catalog.ran.length > 0);
    const roots = ann.call('roots');
    await until(async () => JSON.parse(await bob.call('inspect')).instance === 2);
    expect(JSON.stringify(up.received)).not.toContain('file:///ann');
    up.catalog.release();
    expect([await waited, await roots]).toEqual(['waited', expect.stringContaining('file:///ann')]);
  });

  test('that are never given cost no child', async () => {
    const { up, running, bob, held } = await puppet();
    let isAsked = false;
    const prepare = (client) => (client.fallbackRequestHandler = () => new Promise(() => (isAsked = true)));
    const client = await running.join('2025', { capabilities: { roots: {} }, prepare });
    const first = client.callTool({ name: 'echo', arguments: {} });
    const asker = await held(1);
    asker.send({ id: 'r', method: 'roots/list' });
    await until(() => isAsked);
    const second = bob.call();
    for (const peer of [await held(2), asker]) peer.reply(text(''));
    await Promise.all([first, second]);
    expect(up.pids).toHaveLength(1);
  });

  test.each(['2025-stdio', '2025-http'] as const)(
    'that a server keeps reach no other client: %s',
    async (kind) => {
      const up = await upstream(kind);
      const kept = new Map();
      up.catalog.add({ name: 'kept', inputSchema: { type: 'object' } }, async (_, { instance, ask }) => {
        if (!kept.has(instance)) kept.set(instance, await ask('roots/list'));
        return text(kept.get(instance).roots[0].uri);
      });
      const running = await gateway(up);
      const [ann, bob] = [await person(running, 'ann', true), await person(running, 'bob', true)];
      const shown = [await ann.call('kept'), await ann.call('kept'), await bob.call('kept')];
      expect(shown).toEqual(['file:///ann', 'file:///ann', 'file:///bob']);
      expect(ann.asked).toHaveLength(1);
    },
  );
});
