// What an upstream is sent, and what becomes of one that misbehaves.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { until } from '../support/until.ts';
import { gateway, raw, said, text, tool, upstream, type Script } from './support.ts';

const MCP = 'io.modelcontextprotocol/';
const sent = ({ received }, method: string) => received.filter((message) => message.method === method);
const call = (client, name: string, args = {}, options?: object) =>
  client.callTool({ name, arguments: args }, ...(options ? [undefined, options] : []));

describe('_meta', () => {
  const traceparent = '00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01';
  const own = { 'com.example/tenant': { id: 7 }, traceparent };
  const _meta = {
    ...own,
    authorization: 'Bearer t',
    progressToken: 'theirs',
    [`${MCP}related-task`]: { taskId: 't' },
  };

  test("a 2025 upstream gets the caller's own keys, and a progress token of ours", async () => {
    const up = await raw();
    const client = await (await gateway(up)).join('2026', { capabilities: { elicitation: {} } });
    await client.callTool({ name: 'echo', arguments: {}, _meta });
    const [{ id, params }] = sent(up, 'tools/call');
    expect(params._meta).toMatchObject({ ...own, progressToken: id });
    expect(JSON.stringify(params)).not.toMatch(/modelcontextprotocol|Bearer/);
  });

  test("metadata cannot name another call's progress token or task", async () => {
    const up = await raw();
    const metadata = { progressToken: '1', [`${MCP}related-task`]: 't', region: 'eu' };
    const encoded = Object.entries(metadata).map(([key, value]) => [key, btoa(value)]);
    const headers = { 'trpc-trans-info': JSON.stringify(Object.fromEntries(encoded)) };
    await call(await (await gateway(up)).join('2025', { headers }), 'echo');
    expect(JSON.stringify(sent(up, 'tools/call')[0].params)).not.toMatch(/progressToken|related-task/);
  });

  test('a 2026-07-28 upstream is told what the caller can do, as far as it is relayed', async () => {
    const up = await raw({}, { revision: '2026-07-28' });
    const { join } = await gateway(up, { upstream: { relay: ['elicitation', 'roots'] } });
    const client = await join('2025', {
      capabilities: { elicitation: { form: {} }, sampling: {}, tasks: {} },
    });
    await client.setLoggingLevel('warning');
    await call(client, 'echo');
    const { _meta } = sent(up, 'tools/call')[0].params;
    expect(_meta[`${MCP}clientCapabilities`]).toEqual({ elicitation: { form: {} } });
    expect(_meta).toMatchObject({
      [`${MCP}logLevel`]: 'warning',
      [`${MCP}clientInfo`]: { name: 'mcp-berth' },
    });
  });

  test("a result loses the upstream's own keys", async () => {
    const _meta = { [`${MCP}serverInfo`]: { name: 'raw' }, kept: 1 };
    const up = await raw({ 'tools/call': () => ({ ...text('hi'), _meta }) }, { revision: '2026-07-28' });
    const client = await (await gateway(up)).join();
    expect(await call(client, 'echo')).toEqual({ ...text('hi'), _meta: { kept: 1 } });
  });
});

describe('mirrored headers', () => {
  test.each(['eu', ' padded ', '世界', '=?base64?x?='])(
    "carry the upstream's own name, and %j",
    async (region) => {
      const up = await upstream('2026-http');
      const client = await (await gateway(up, { entry: { include: ['*'], prefix: 'up_' } })).join();
      expect(JSON.parse(said(await call(client, 'up_inspect', { region }))).args).toEqual({ region });
      expect(sent(up, 'tools/call')).toHaveLength(1);
    },
  );

  test('are corrected when the tool has changed unannounced', async () => {
    const tools = [tool('echo', { text: { type: 'string' } })];
    const script: Script = {
      'tools/call': (_, peer) => {
        const mirrored = peer.res.req.headers['mcp-param-text'];
        return mirrored ? text(mirrored) : peer.refuse(-32020);
      },
    };
    const up = await raw(script, { over: 'http', revision: '2026-07-28', tools });
    const client = await (await gateway(up)).join();
    expect(await call(client, 'echo', { text: 'hi' }).then(said, String)).toContain('-32020');
    expect(sent(up, 'tools/call')).toHaveLength(1);
    tools[0] = tool('echo', { text: { type: 'string', 'x-mcp-header': 'Text' } });
    expect(said(await call(client, 'echo', { text: 'hi' }))).toBe('hi');
  });
});

test('wide numbers keep their digits both ways, and strings of digits stay strings', async () => {
  const members = '{"id":9007199254740993,"ids":[-12345678901234567890],"text":"9007199254740993"}';
  let got = '';
  const up = await raw({
    'tools/call': ({ id }, peer) => {
      got = peer.text;
      peer.send(`{"jsonrpc":"2.0","id":${id},"result":{"content":[],"structuredContent":${members}}}`);
    },
  });
  const { mcp } = await gateway(up);
  const meta = `{"${MCP}protocolVersion":"2026-07-28","${MCP}clientCapabilities":{},"n":9007199254740995}`;
  const response = await fetch(mcp, {
    method: 'POST',
    headers: {
      'content-type': 'application/json',
      accept: 'application/json, text/event-stream',
      'mcp-protocol-version': '2026-07-28',
      'mcp-method': 'tools/call',
      'mcp-name': 'echo',
    },
    body: `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":${members},"_meta":${meta}}}`,
  });
  const body = await response.text();
  expect(got).toContain(`"arguments":${members}`);
  expect(got).toContain('"n":9007199254740995');
  expect(body).toContain(`"structuredContent":${members}`);
});

test("two clients' equal ids and progress tokens stay apart", async () => {
  const { join } = await gateway(await upstream('2025-stdio'));
  const clients = [await join(), await join()];
  const totals = [[], []];
  await Promise.all(
    clients.map((client, at) =>
      call(client, 'progress', { steps: at + 2 }, { onprogress: ({ total }) => totals[at].push(total) }),
    ),
  );
  expect(totals).toEqual([
    [2, 2],
    [3, 3, 3],
  ]);
});

test('a 2025 upstream is set to the lowest level that any caller has wanted', async () => {
  const up = await upstream('2025-stdio');
  const client = await (await gateway(up)).join();
  for (const level of ['error', 'debug', 'info']) {
    await client.setLoggingLevel(level);
    await call(client, 'echo');
  }
  expect(sent(up, 'logging/setLevel').map(({ params }) => params.level)).toEqual(['error', 'debug']);
});

test.each(['2025-stdio', '2025-http', '2026-stdio', '2026-http'] as const)(
  'cancelling reaches %s',
  async (kind) => {
    const up = await upstream(kind);
    const client = await (await gateway(up)).join();
    const stop = new AbortController();
    call(client, 'wait', {}, { signal: stop.signal }).catch(() => {});
    await until(() => up.catalog.ran.length > 0);
    stop.abort();
    await until(() => up.catalog.cancelled.length > 0);
    expect(sent(up, 'notifications/cancelled')).toHaveLength(kind === '2026-http' ? 0 : 1);
  },
);

describe('a tool that requires a task', () => {
  const setup = {
    tools: [tool('slow', {}, { execution: { taskSupport: 'required' } })],
    capabilities: { tools: {}, tasks: { cancel: {}, requests: { tools: { call: {} } } } },
  };
  const created = (taskId: string) => ({ task: { taskId, status: 'working' } });

  test("is a plain call, and its questions are known by their task among other clients' calls", async () => {
    const waiting = new Map();
    const up = await raw(
      {
        'tools/call': ({ params }) => params.task && created(params.arguments.who),
        'tasks/result': ({ params: { taskId } }, peer) => {
          if (waiting.set(taskId, peer).size < 2) return;
          for (const id of waiting.keys()) {
            const _meta = { [`${MCP}related-task`]: { taskId: id } };
            const params = { message: id, requestedSchema: { type: 'object', properties: {} }, _meta };
            peer.send({ id, method: 'elicitation/create', params });
          }
        },
        response: ({ id, result }) => waiting.get(id).reply(text(result.action)),
      },
      setup,
    );
    const { join } = await gateway(up);
    const results = ['accept', 'decline'].map(async (action) => {
      const prepare = (client) => (client.fallbackRequestHandler = async () => ({ action, content: {} }));
      return said(
        await call(await join('2025', { capabilities: { elicitation: {} }, prepare }), 'slow', {
          who: action,
        }),
      );
    });
    expect(await Promise.all(results)).toEqual(['accept', 'decline']);
  });

  test('may ask in the same write that names the task', async () => {
    const _meta = { [`${MCP}related-task`]: { taskId: 't' } };
    const params = { message: '?', requestedSchema: { type: 'object', properties: {} }, _meta };
    const question = { jsonrpc: '2.0', id: 'q', method: 'elicitation/create', params };
    const up = await raw(
      {
        'tools/call': ({ id }, peer) =>
          peer.send(JSON.stringify([{ jsonrpc: '2.0', id, result: created('t') }, question])),
        'tasks/result': async () => text((await until(() => sent(up, undefined)[0])).result ?? 'refused'),
      },
      setup,
    );
    const prepare = (client) => (client.fallbackRequestHandler = async () => ({ action: 'decline' }));
    const client = await (await gateway(up)).join('2025', { capabilities: { elicitation: {} }, prepare });
    expect(said(await call(client, 'slow'))).toBe('{"action":"decline"}');
  });

  test.each(['tools/call', 'tasks/result'])(
    'is cancelled when its caller leaves during %s',
    async (method) => {
      const stop = new AbortController();
      const up = await raw(
        {
          'tools/call': async () => {
            if (method === 'tools/call') {
              stop.abort();
              await sleep(100);
            }
            return created('t');
          },
          'tasks/result': () => stop.abort(),
        },
        setup,
      );
      const running = await gateway(up);
      call(await running.join(), 'slow', {}, { signal: stop.signal }).catch(() => {});
      expect((await until(() => sent(up, 'tasks/cancel')[0])).params).toEqual({ taskId: 't' });
    },
  );
});

describe('subscriptions/listen', () => {
  const setup = {
    over: 'http' as const,
    revision: '2026-07-28',
    capabilities: { tools: { listChanged: true }, resources: { subscribe: true } },
  };

  test('is sent again when it ends, and one refused URI costs only itself', async () => {
    const streams = new Map();
    const up = await raw(
      {
        'resources/list': () => ({
          resources: ['bad', 'good'].map((name) => ({ name, uri: `test://${name}` })),
        }),
        'resources/read': ({ params: { uri } }) => ({ contents: [{ uri, text: '' }] }),
        'subscriptions/listen': ({ params: { notifications } }, peer) => {
          const uris = notifications.resourceSubscriptions ?? [];
          if (uris.includes('test://bad')) return peer.refuse(-32602);
          for (const uri of uris) streams.set(uri, peer);
          peer.send({ method: 'notifications/subscriptions/acknowledged', params: { notifications } });
        },
      },
      setup,
    );
    const client = await (await gateway(up)).join();
    const heard = [];
    client.fallbackNotificationHandler = async ({ params }) => void heard.push(params?.uri);
    for (const uri of ['test://bad', 'test://good']) await client.subscribeResource({ uri });
    const first = await until(() => streams.get('test://good'));
    first.reply({});
    const second = await until(() => streams.get('test://good') !== first && streams.get('test://good'));
    await until(() => heard.includes('test://good'));
    heard.length = 0;
    second.send({ method: 'notifications/resources/updated', params: { uri: 'test://good' } });
    await until(() => heard.length > 0);
    expect(heard).toContain('test://good');
  });
});

test('a subscriber that waited behind a slow subscription is told that it may have missed an update', async () => {
  const [slow, next] = ['test://slow', 'test://next'];
  const held = [];
  const up = await raw(
    {
      'resources/list': () => ({ resources: [slow, next].map((uri) => ({ name: uri, uri })) }),
      'resources/read': ({ params: { uri } }) => ({ contents: [{ uri, text: '' }] }),
      'resources/subscribe': (_, peer) => void held.push(peer),
    },
    { capabilities: { resources: { subscribe: true } } },
  );
  const client = await (await gateway(up)).join();
  let told = 0;
  client.fallbackNotificationHandler = async ({ params }) => params?.uri === next && told++;
  void client.subscribeResource({ uri: slow });
  await until(() => held[0]);
  await client.subscribeResource({ uri: next });
  held[0].reply({});
  await until(() => held[1]);
  await client.ping();
  const before = told;
  held[1].reply({});
  await expect(until(() => told > before)).resolves.toBe(true);
});

test('a ping does not wait for max_connections, so a busy upstream is not taken to hang', async () => {
  const up = await upstream('2025-http');
  const client = await (await gateway(up, { backend: { max_connections: 1 } })).join();
  const waited = call(client, 'wait');
  await until(() => up.catalog.ran.length > 0);
  await call(client, 'echo', {}, { timeout: 200 }).catch(() => {});
  await until(() => sent(up, 'ping').length === 2);
  up.catalog.release();
  expect(said(await waited)).toBe('waited');
});

describe('misbehaviour', () => {
  test('stray, repeated and batched responses and floods do not disturb a call', async () => {
    const up = await raw({
      'tools/call': ({ id }, peer) => {
        for (const stray of [id + 1000, 'x', null]) peer.send({ id: stray, result: text('stray') });
        for (let n = 0; n < 2500; n++) {
          peer.send({ id: n, method: 'ping' });
          peer.send({ method: 'notifications/tools/list_changed' });
        }
        peer.send(
          JSON.stringify(['first', 'second'].map((word) => ({ jsonrpc: '2.0', id, result: text(word) }))),
        );
      },
    });
    const running = await gateway(up);
    expect(said(await call(await running.join(), 'echo'))).toBe('first');
    await until(() => running.logText().includes('too many requests'));
    await until(() => sent(up, undefined).length >= 1000);
    expect(sent(up, undefined).length).toBeLessThan(2500);
    expect(up.pids).toHaveLength(1);
  });

  test('a malformed response fails its own call alone', async () => {
    const up = await raw(
      { 'tools/call': ({ id, params }, peer) => peer.send({ id, ...params.arguments }) },
      { revision: '2026-07-28' },
    );
    const client = await (await gateway(up)).join();
    const outcome = (member: object) => call(client, 'echo', member).then(said, ({ message }) => message);
    for (const member of [{ result: null }, { result: [] }, { error: 'no' }])
      expect(await outcome(member)).toContain('not an object');
    expect(await outcome({ result: { resultType: 'task' } })).toContain('unknown resultType "task"');
    expect(await outcome({ result: text('fine'), error: null })).toBe('fine');
  });

  test('a child that hangs is replaced, and one that is only slow is not', async () => {
    let hangs = false;
    const up = await raw({
      'tools/call': (_, { instance }) => (instance === 1 ? undefined : text('back')),
      ping: (_, { instance }) => (hangs && instance === 1 ? undefined : {}),
    });
    const client = await (
      await gateway(up, { backend: { timeout: 100 }, upstream: { connect_timeout: 800 } })
    ).join();
    await call(client, 'echo');
    await until(() => sent(up, 'ping').length > 1);
    expect(up.pids).toHaveLength(1);
    hangs = true;
    await until(async () => said(await call(client, 'echo')) === 'back');
    expect(up.pids).toHaveLength(2);
  });
});
