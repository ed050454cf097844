import { describe, expect, test } from '@jest/globals';
import express from 'express';
import { until } from '../support/until.ts';
import { serve } from './fixture.ts';
import {
  call,
  hello,
  http,
  KEY,
  modern,
  MODERN,
  notification,
  peer,
  post,
  rpc,
  ssePeer,
  stream,
} from './wire.ts';

describe('a POST', () => {
  test('is answered in a type that it accepts, JSON if it can be', async () => {
    const { mcp } = await serve();
    for (const [accept, expected] of [
      [undefined, 'application/json'],
      ['*/*', 'application/json'],
      ['Application/JSON; charset=utf-8', 'application/json'],
      ['text/event-stream,application/json;q=0.9', 'application/json'],
      ['text/event-stream', 'text/event-stream'],
      ['application/json;q=0, */*', 'text/event-stream'],
    ]) {
      const { headers, result } = await post(mcp, hello(), { accept });
      expect([accept, headers['content-type'], result.protocolVersion]).toEqual([
        accept,
        expected,
        '2025-11-25',
      ]);
      expect(headers['mcp-session-id']).toMatch(/^[\w-]{32}$/);
    }
    expect((await post(mcp, hello(), { accept: 'text/html' })).status).toBe(406);
  });

  test('that accepts JSON alone gets the result without the notifications', async () => {
    const client = await peer((await serve()).mcp);
    const reply = await client.send(call('chatter'), { accept: 'application/json' });
    expect([reply.isStream, reply.said]).toEqual([false, 'done']);
  });

  test('of a notification or a response gets 202 and no body', async () => {
    const client = await peer((await serve()).mcp);
    for (const message of [
      notification('notifications/initialized'),
      { ...notification('notifications/initialized'), id: null, params: [] },
      notification('notifications/unheard-of'),
      notification('notifications/cancelled', { requestId: {} }),
      { jsonrpc: '2.0', id: 9, result: {} },
      { jsonrpc: '2.0', id: 9, method: null, error: { code: 1, message: 'no' } },
    ])
      expect(await client.send(message)).toMatchObject({ status: 202, text: '' });
  });

  test('may have a slash, a query, a charset, a byte order mark and repeated headers', async () => {
    const { mcp } = await serve();
    const { session } = await peer(mcp);
    const reply = await post(`${mcp}/?client=x`, `\ufeff${JSON.stringify(rpc('ping'))}`, {
      'content-type': 'application/json; charset=UTF-8',
      'mcp-session-id': [session, session],
      'mcp-protocol-version': ['2025-11-25', '2025-11-25'],
    });
    expect(reply.result).toEqual({});
  });

  test('that is malformed gets a JSON-RPC error, and the server carries on', async () => {
    const client = await peer((await serve({}, { service: { max_body_size: 300_000 } })).mcp);
    const big = call('echo', { text: '大'.repeat(100_001) });
    for (const [body, headers, status, code, id] of [
      ['{', {}, 400, -32700],
      ['', {}, 400, -32700],
      [Buffer.from('"\xff"', 'latin1'), {}, 400, -32700],
      ['['.repeat(1000), {}, 400, -32700],
      ['7', {}, 400, -32600],
      ['[]', {}, 400, -32600],
      [{ id: 4, method: 'ping' }, {}, 400, -32600, 4],
      [{ id: 4, result: {} }, {}, 400, -32600],
      [{ jsonrpc: '2.0', id: 4 }, {}, 400, -32600, 4],
      [rpc('ping', [1], 4), {}, 400, -32600, 4],
      [rpc('ping', {}, null), {}, 400, -32600],
      ['{"jsonrpc":"2.0","id":9007199254740993,"method":"ping"}', {}, 400, -32600],
      [rpc('ping'), { 'content-type': 'text/plain' }, 415, -32600],
      [rpc('ping'), { 'content-encoding': 'gzip' }, 415, -32600],
      [rpc('ping'), { 'mcp-protocol-version': '1999-01-01' }, 400, -32022, 1],
      [big, { connection: 'keep-alive' }, 413, -32600],
      [big, { connection: 'keep-alive', 'transfer-encoding': 'chunked' }, 413, -32600],
    ] as any[]) {
      const reply = await client.send(body, headers);
      expect([reply.status, reply.error.code, reply.messages[0].id]).toEqual([status, code, id]);
    }
    expect((await client.call('echo', { text: 'x'.repeat(200_000) })).said).toHaveLength(200_000);
  });
});

test('a method that a path does not serve gets 405, so that clients fall back instead of looping', async () => {
  const { mcp } = await serve();
  for (const method of ['GET', 'DELETE', 'PUT']) {
    const reply = await http(method, mcp, { accept: 'text/event-stream' });
    expect([reply.status, reply.headers.allow]).toEqual([405, 'POST']);
    expect(reply.error.message).toContain('/sse');
  }
  expect(await post(`${mcp}/sse`, hello())).toMatchObject({ status: 405, headers: { allow: 'GET' } });
});

describe('a batch', () => {
  const batch = [
    call('echo', { text: 'a' }, 1),
    notification('notifications/initialized'),
    7,
    rpc('nope', {}, 2),
  ];

  test('of 2025-03-26 gets an answer for each request', async () => {
    const client = await peer((await serve({ max_batch: 4 })).mcp, '2025-03-26');
    const reply = await client.send(batch);
    expect([reply.status, reply.text[0]]).toEqual([200, '[']);
    const outcomes = reply.messages.map(
      ({ id, result, error }) => `${id} ${error?.code ?? result.content[0].text}`,
    );
    expect(outcomes.sort((a, b) => a.localeCompare(b))).toEqual(['1 a', '2 -32601', 'undefined -32600']);
    expect((await client.send([batch[1], batch[1]])).status).toBe(202);
    expect((await client.send([...batch, rpc('ping')])).status).toBe(400);
    expect((await client.send([hello('2025-03-26')])).error.message).toContain('initialize');
  });

  test('that becomes a stream loses none of the answers that were ready', async () => {
    const { mcp, holding } = await serve();
    const reply = (await peer(mcp, '2025-03-26')).start([rpc('ping', {}, 1), call('hold', {}, 2)]);
    const { ctx, release } = await holding();
    ctx.notify('info', 'hi');
    await reply.message(1);
    release('late');
    expect((await reply.whole).messages.map(({ id }) => id)).toEqual([1, undefined, 2]);
  });

  test.each(['2024-11-05', '2025-06-18', '2025-11-25', MODERN])(
    'of %s is refused before any of it runs',
    async (revision) => {
      const { mcp, held } = await serve();
      const message = revision === MODERN ? modern(call('hold')) : call('hold');
      const reply = await (await peer(mcp, revision)).send([message]);
      expect([reply.status, reply.error.code, held]).toEqual([400, -32600, []]);
      expect(reply.error.message).toContain('2025-03-26 alone');
    },
  );
});

describe('in 2026-07-28', () => {
  test('discovery needs no session or client name, and a handshake may follow it', async () => {
    const { mcp } = await serve({ name: 'shop', version: '2.0', instructions: 'Be brief.' });
    const reply = await (await peer(mcp, MODERN)).send(rpc('server/discover'), { 'mcp-session-id': 'stale' });
    expect(reply.headers['mcp-session-id']).toBeUndefined();
    expect(reply.result).toMatchObject({
      supportedVersions: expect.arrayContaining([MODERN, '2024-11-05']),
      instructions: 'Be brief.',
      _meta: { [`${KEY}serverInfo`]: { name: 'shop', version: '2.0' } },
    });
    expect((await post(mcp, hello(), { 'mcp-protocol-version': MODERN })).result.protocolVersion).toBe(
      '2025-11-25',
    );
  });

  test('headers must mirror the body', async () => {
    const client = await peer((await serve()).mcp, MODERN);
    const route = call('route', { region: 'eu' });
    const mirror = { 'mcp-param-region': 'eu' };
    expect((await client.send(route, mirror)).said).toBe('eu');
    for (const name of ['mcp-method', 'mcp-name', 'mcp-protocol-version', 'mcp-param-region']) {
      for (const value of [undefined, 'ping']) {
        const reply = await client.send(route, { ...mirror, [name]: value });
        expect([name, reply.status, reply.error.code]).toEqual([name, 400, -32020]);
      }
    }
    const uri = 'file:///文档.txt';
    const encoded = { 'mcp-name': `=?base64?${Buffer.from(uri).toString('base64')}?=` };
    expect((await client.send(rpc('resources/read', { uri }), encoded)).result.contents[0].text).toBe('你好');
  });

  test('missing metadata, a later revision and a removed method each get their own error', async () => {
    const { mcp } = await serve();
    const client = await peer(mcp, MODERN);
    const outcome = ({ status, error }) => [status, error.code];
    expect(outcome(await post(mcp, rpc('tools/list'), client.headers))).toEqual([400, -32602]);
    expect(outcome(await post(mcp, rpc('server/discover')))).toEqual([400, -32602]);
    expect(
      outcome(await client.send(rpc('tools/list', { _meta: { [`${KEY}clientCapabilities`]: undefined } }))),
    ).toEqual([400, -32602]);
    const later = await client.send(
      rpc('tools/list', { _meta: { [`${KEY}protocolVersion`]: '2030-01-01' } }),
      {
        'mcp-protocol-version': '2030-01-01',
      },
    );
    expect(outcome(later)).toEqual([400, -32022]);
    expect(later.error.data).toEqual({
      requested: '2030-01-01',
      supported: expect.arrayContaining([MODERN]),
    });
    for (const method of ['ping', 'logging/setLevel', 'resources/subscribe'])
      expect(outcome(await client.send(rpc(method)))).toEqual([404, -32601]);
  });
});

describe('Host and Origin', () => {
  test('a name that the file does not list is refused, with the key to set', async () => {
    const { mcp } = await serve({
      public_url: 'https://mcp.example.test/team/mcp',
      allowed_hosts: ['*.corp.test', 'one.test:8443'],
    });
    for (const host of [
      '127.0.0.1',
      'LOCALHOST:1',
      '[::1]:80',
      'mcp.example.test',
      'a.corp.test:99',
      'one.test:8443',
    ])
      expect([host, (await post(mcp, hello(), { host })).status]).toEqual([host, 200]);
    for (const host of ['other.test', 'one.test', 'notcorp.test', 'localhost.other.test']) {
      const replies = [
        await post(mcp, hello(), { host }),
        await http('GET', `${mcp}/sse`, { host }),
        await post(`${mcp}/message`, hello(), { host }),
      ];
      for (const { status, error } of replies)
        expect([status, error.message]).toEqual([403, expect.stringContaining('mcp.allowed_hosts')]);
    }
  });

  test('a page may call if it is local, listed, or at the public URL', async () => {
    const { mcp } = await serve({
      public_url: 'https://mcp.example.test/mcp',
      allowed_origins: ['https://App.test/'],
    });
    for (const [origin, status] of Object.entries({
      'http://localhost:6274': 200,
      'https://mcp.example.test': 200,
      'https://app.test': 200,
      'http://app.test': 403,
      'https://app.test:444': 403,
      'http://localhost.other.test': 403,
      'http://127.0.0.1.other.test': 403,
      null: 403,
    })) {
      const reply = await post(mcp, hello(), { origin });
      expect([origin, reply.status]).toEqual([origin, status]);
      expect(reply.headers['access-control-allow-origin']).toBe(
        origin === 'https://app.test' ? origin : undefined,
      );
    }
  });

  test('a preflight comes before sign-in, and a browser can read sessions and refusals', async () => {
    const origin = 'https://app.test';
    const auth = { tokens: [{ name: 'a', token: 'token-of-a' }] };
    const { mcp } = await serve({ allowed_origins: [origin] }, { service: { auth } });
    const asked = 'authorization,mcp-session-id,mcp-method,mcp-param-region,last-event-id';
    const preflight = await http('OPTIONS', mcp, {
      origin,
      'access-control-request-headers': asked,
      'access-control-request-private-network': 'true',
    });
    expect(preflight).toMatchObject({
      status: 204,
      headers: {
        'access-control-allow-origin': origin,
        'access-control-allow-headers': asked,
        'access-control-allow-methods': expect.stringContaining('DELETE'),
        'access-control-allow-private-network': 'true',
      },
    });
    const signedIn = { origin, authorization: 'Bearer token-of-a' };
    const replies = [
      await post(mcp, hello(), { origin }),
      await post(mcp, hello(), signedIn),
      await stream(`${mcp}/sse`, signedIn),
    ];
    expect(replies.map(({ status }) => status)).toEqual([401, 200, 200]);
    for (const { headers } of replies)
      expect(headers['access-control-expose-headers']).toMatch(/Mcp-Session-Id.*WWW-Authenticate/);
  });
});

describe('behind a proxy', () => {
  test.each([
    [{}, '/team', '/mcp/message'],
    [{ trust_forwarded_prefix: true }, '/team/', '/team/mcp/message'],
    [{ trust_forwarded_prefix: true }, '//other.test', '/mcp/message'],
    [{ public_url: 'https://example.test/team/mcp/' }, '/x', 'https://example.test/team/mcp/message'],
  ])('with %j and the prefix %s, HTTP+SSE announces %s', async (config, prefix, expected) => {
    const { announced } = await ssePeer((await serve(config)).mcp, { 'x-forwarded-prefix': prefix });
    expect(announced.split('?')[0]).toBe(expected);
  });

  test('every kind of stream forbids buffering, and beats with a comment that makes no event', async () => {
    const { mcp } = await serve({ heartbeat: 20 });
    const [old, client] = [await peer(mcp, '2025-06-18'), await peer(mcp, MODERN)];
    const listen = rpc('subscriptions/listen', { notifications: { toolsListChanged: true } });
    for (const reply of [
      await stream(`${mcp}/sse`),
      await old.get(),
      old.start(call('hold')),
      client.start(call('hold')),
      client.start(listen),
    ]) {
      await until(() => reply.text.includes(': keep-alive\n: keep-alive\n'));
      expect(reply.headers).toMatchObject({
        'cache-control': 'no-cache, no-transform',
        'x-accel-buffering': 'no',
      });
      expect(reply.text).not.toMatch(/keep-alive\n\n|data: ?\n/);
    }
    await http('DELETE', mcp, old.headers);
  });
});

test.each([
  ['no parser', (_req, _res, next) => next()],
  ['express.json', express.json()],
  ['express.text', express.text({ type: '*/*' })],
  ['express.raw', express.raw({ type: '*/*' })],
])('mounted in an express app behind %s, it serves every transport at the mount path', async (_, parser) => {
  const register = (service) =>
    service.use(express().use(parser).use('/api/ai', service.mcpHandler()), { ownCalls: true });
  const { url, mcp } = await serve({}, { register });
  for (const revision of ['2025-11-25', MODERN])
    expect((await (await peer(`${url}/api/ai`, revision)).call('echo', { text: '好' })).said).toBe('好');
  const sse = await ssePeer(`${url}/api/ai`);
  expect(sse.announced).toMatch(/^\/api\/ai\/message\?/);
  expect((await sse.ask(rpc('ping'))).result).toEqual({});
  expect((await post(`${url}/api/ai`, hello(), { origin: 'https://other.test' })).status).toBe(403);
  expect((await post(mcp, hello())).status).toBe(404);
});

test('names that clients make up add no series to the metrics', async () => {
  const { mcp, metrics } = await serve();
  const client = await peer(mcp);
  for (const message of [
    call('made-up'),
    rpc('made-up'),
    notification('made-up'),
    rpc('resources/read', { uri: 'city://城市/made-up' }),
  ])
    await client.send(message);
  await post(mcp, hello('made-up'));
  const text = await metrics();
  expect(text).toContain('_OTHER');
  expect(text).not.toContain('made-up');
});
