import { once } from 'node:events';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text as read } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { describe, expect, jest, test } from '@jest/globals';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { defineScheme } from 'mcp-berth';
import { caller } from '../support/backend.ts';
import { until } from '../support/until.ts';
import { gateway, overHttp, raw, said, text, tool, upstream } from './support.ts';

const SSE = { 'content-type': 'text/event-stream' };
const JSON_TYPE = { 'content-type': 'application/json' };
const HELLO = {
  protocolVersion: '2025-11-25',
  capabilities: { tools: { listChanged: true } },
  serverInfo: { name: 'scripted', version: '1' },
};

const response = (id, result) => JSON.stringify({ jsonrpc: '2.0', id, result });
const refusal = (id, code, message) => JSON.stringify({ jsonrpc: '2.0', id, error: { code, message } });
const ok = (res, { id }, words = 'ok') => res.writeHead(200, JSON_TYPE).end(response(id, text(words)));

type Handler = (res: any, body: any, req: any) => unknown;

/** A 2025 server with numbered sessions. `first` sees every request, and has answered it if it returns anything. */
function serving(call: Handler = (res, body) => ok(res, body), first?: Handler) {
  let sessions = 0;
  return (req, res, body) => {
    if (first?.(res, body, req)) return;
    if (req.method !== 'POST') return res.writeHead(405).end();
    if (body.method === 'tools/call') return call(res, body, req);
    if (body.id === undefined || !body.method) return res.writeHead(202).end();
    if (body.method === 'server/discover') return res.writeHead(400).end();
    if (body.method === 'initialize') res.setHeader('mcp-session-id', `s${++sessions}`);
    const result = { initialize: HELLO, 'tools/list': { tools: [tool('echo')] } }[body.method] ?? {};
    return res.writeHead(200, JSON_TYPE).end(response(body.id, result));
  };
}

async function calling(up: { backend: object }, entry: object = {}, setup = {}) {
  const running = await caller({ protocol: 'mcp', ...up.backend, ...entry }, setup);
  const call = (name = 'echo', args = {}, options?) =>
    running.backend
      .call(undefined, name, args, undefined, options)
      .then(said, (error) => `${error.code}: ${error.message}`);
  return { ...running, call };
}

async function scripted(call?: Handler, first?: Handler, entry?: object) {
  const up = await overHttp(serving(call, first));
  const sent = (method: string) =>
    up.requests.filter((each) => (each.body?.method ?? each.method) === method);
  return { up, sent, ...(await calling(up, entry)) };
}

describe('a session', () => {
  test('is named in each request, and ended with DELETE', async () => {
    const { call, sent, server } = await scripted();
    expect(await call()).toBe('ok');
    await server.close();
    expect(sent('initialize')[0].headers['mcp-session-id']).toBeUndefined();
    for (const { headers } of [sent('tools/call')[0], sent('DELETE')[0]])
      expect(headers).toMatchObject({ 'mcp-session-id': 's1', 'mcp-protocol-version': '2025-11-25' });
  });

  test.each([
    [404, () => ''],
    [404, () => refusal(null, -32001, 'Session not found')],
    [400, ({ id }) => refusal(id, -32000, 'Bad Request: No valid session ID provided')],
    [400, () => 'Invalid or missing session ID'],
  ])('that is refused with %i is made again, once for all calls', async (status, bodyOf) => {
    let ran = 0;
    const { call, sent } = await scripted((res, body, req) => {
      if (req.headers['mcp-session-id'] === 's1') return res.writeHead(status).end(bodyOf(body));
      ran++;
      ok(res, body);
    });
    expect(await Promise.all([call(), call(), call()])).toEqual(['ok', 'ok', 'ok']);
    expect([ran, sent('initialize').length]).toEqual([3, 2]);
  });

  test.each([
    [-32602, 'Session not found: browser-1'],
    [-32000, 'No such ticket'],
  ])("is kept when a 404 holds a tool's own error %i", async (code, message) => {
    const { call, sent } = await scripted((res, { id }) =>
      res.writeHead(404, JSON_TYPE).end(refusal(id, code, message)),
    );
    expect(await call()).toContain(message);
    expect([sent('tools/call').length, sent('initialize').length]).toEqual([1, 1]);
  });

  test('outlasts a moment in which its node takes no connection', async () => {
    const { call, sent, up, logText } = await scripted(undefined, undefined, {
      mcp: { connect_timeout: '10m' },
    });
    await call();
    up.stop();
    const calling = call();
    await until(() => logText().includes('ECONNREFUSED'));
    await up.resume();
    expect([await calling, sent('initialize').length]).toEqual(['ok', 1]);
  });

  test('is made when an upstream that kept none begins to ask for one', async () => {
    let wantsOne = false;
    const { call } = await scripted(undefined, (res, body, { headers }) => {
      if (body?.method === 'initialize') return !wantsOne && res.end(response(body.id, HELLO));
      const isMissing = wantsOne && !headers['mcp-session-id'];
      return isMissing && res.writeHead(400).end(refusal(null, -32600, 'Bad Request: Missing session ID'));
    });
    await call();
    wantsOne = true;
    expect(await call()).toBe('ok');
  });

  test('stays on its node, and moves when the registry drops that', async () => {
    const ups = await Promise.all(
      ['a', 'b'].map((name) => overHttp(serving((res, body) => ok(res, body, name)))),
    );
    let nodes = ups.map(({ url }) => new URL(url).host);
    const extensions = [defineScheme('registry', () => nodes)];
    const { call } = await calling({ backend: { target: 'registry://up' } }, {}, { extensions });
    const home = await call();
    expect(await Promise.all([call(), call(), call()])).toEqual([home, home, home]);
    nodes = [nodes[home === 'a' ? 1 : 0]];
    expect(await call()).toBe(home === 'a' ? 'b' : 'a');
    expect(ups[0].requests[0].url).toBe('/mcp');
  });
});

test('calls of 2026-07-28 are spread over the nodes that are up', async () => {
  const [a, b, down] = await Promise.all(
    ['a', 'b', 'c'].map((name) =>
      raw({ 'tools/call': () => text(name) }, { over: 'http', revision: '2026-07-28' }),
    ),
  );
  down.stop();
  const target = `ip://${[a, b, down].map(({ url }) => new URL(url).host).join(',')}`;
  const { call } = await calling({ backend: { target } }, { base_path: '/v2/mcp' });
  const answers = [];
  for (let i = 0; i < 6; i++) answers.push(await call());
  expect(new Set(answers)).toEqual(new Set(['a', 'b']));
  expect(a.requests.at(-1).url).toBe('/v2/mcp');
  expect(a.requests.at(-1).headers['mcp-session-id']).toBeUndefined();
});

test('an upstream is reached over a unix socket', async () => {
  const serve = serving();
  const path = join(tmpdir(), `berth-upstream-${process.pid}.sock`);
  const server = createServer(
    (req, res) => void read(req).then((body) => serve(req, res, JSON.parse(body || 'null'))),
  );
  server.listen(path);
  try {
    expect(await (await calling({ backend: { target: `unix://${path}` } })).call()).toBe('ok');
  } finally {
    server.close().closeAllConnections();
  }
});

test('a connection is not used at the age at which its node was seen to close one', async () => {
  const sockets = [];
  const { call } = await scripted((res, body, req) => {
    sockets.push(req.socket);
    ok(res, body);
  });
  const now = performance.now.bind(performance);
  let skipped = 0;
  const clock = jest.spyOn(performance, 'now').mockImplementation(() => now() + skipped);
  try {
    await call();
    skipped += 20_000;
    await once(sockets[0].end(), 'close');
    await call();
    skipped += 19_800;
    await call();
    skipped += 10_000;
    await call();
  } finally {
    clock.mockRestore();
  }
  expect([sockets[2] === sockets[1], sockets[3] === sockets[2]]).toEqual([false, true]);
});

describe('a call that may have run is sent once', () => {
  test.each<[string, Handler, RegExp]>([
    ['a kept connection is cut', (res) => res.destroy(), /^141: .*may have been delivered/],
    ['a stream with no ids ends', (res) => res.writeHead(200, SSE).end(': bye\n\n'), /^141: .*may have run/],
    [
      "a proxy's page says 502",
      (res) =>
        res
          .writeHead(502, { 'content-type': 'text/html' })
          .end('<html><style>a{}</style><h1>Bad Gateway</h1>'),
      /^502: other answered with HTTP status 502 Bad Gateway.\nBad Gateway$/,
    ],
    [
      'a login page says 200',
      (res) => res.writeHead(200, { 'content-type': 'text/html' }).end('<!doctype html><p>Sign in</p>'),
      /^171: .*text\/html and this body: Sign in$/,
    ],
    ['a 302 leads elsewhere', (res) => res.writeHead(302, { location: '/done' }).end(), /never sent twice/],
    [
      'its stream is compressed',
      (res) => res.writeHead(200, { ...SSE, 'content-encoding': 'br' }).end(),
      /compressed/,
    ],
    ['the JSON is too large', (res, body) => ok(res, body, 'x'.repeat(5000)), /^171: .*max_body_size/],
    [
      'an event never ends',
      (res) => res.writeHead(200, SSE).write(`data: ${'x'.repeat(5000)}`),
      /max_body_size/,
    ],
  ])('when %s', async (_, fail, error) => {
    const { call, sent } = await scripted(
      (res, body, req) => (body.params.name === 'fail' ? fail(res, body, req) : ok(res, body)),
      undefined,
      { max_body_size: 2000 },
    );
    expect([await call(), await call('fail'), await call()]).toEqual([
      'ok',
      expect.stringMatching(error),
      'ok',
    ]);
    expect([sent('tools/call').length, sent('initialize').length]).toEqual([3, 1]);
  });
});

describe('a reply', () => {
  test.each<[string, Handler]>([
    [
      'compressed JSON',
      (res, { id }) =>
        res
          .writeHead(200, { ...JSON_TYPE, 'content-encoding': 'gzip' })
          .end(gzipSync(response(id, text('é')))),
    ],
    ['JSON with a BOM and no type', (res, { id }) => res.end(`\ufeff${response(id, text('é'))}`)],
    [
      'events of several lines, a byte at a time',
      async (res, { id }) => {
        const lines = JSON.stringify({ jsonrpc: '2.0', id, result: text('é') }, null, 1).replace(
          /^/gm,
          'data:',
        );
        const stream = `\ufeffid: 1\ndata:\n\n: hi\n\nevent: ping\ndata: now\n\nevent: message\n${lines}\n\n`;
        res.writeHead(200, { 'content-type': 'Text/Event-Stream; charset=utf-8' });
        for (const byte of Buffer.from(stream.replaceAll('\n', '\r\n'))) res.write(Buffer.of(byte));
      },
    ],
  ])('may be %s', async (_, reply) => {
    expect(await (await scripted(reply)).call()).toBe('é');
  });

  test('may hold millions of escapes, and a number that is a secret', async () => {
    const result = { ...text(`8675309123 \\"${'\n'.repeat(4e6)}`), structuredContent: { n: 8675309123 } };
    const { call } = await scripted(
      (res, { id }) => res.writeHead(200, SSE).end(`data: ${response(id, result)}\n\n`),
      undefined,
      { credentials: { headers: { 'X-Api-Key': '8675309123' } } },
    );
    expect((await call()).trim()).toBe('[redacted] \\"');
  });

  test('that streams leaves its connection for later calls, and is bounded for each message', async () => {
    const sockets = new Set();
    const note = {
      jsonrpc: '2.0',
      method: 'notifications/message',
      params: { level: 'info', data: 'x'.repeat(900) },
    };
    const { call } = await scripted(
      (res, { id }, req) => {
        sockets.add(req.socket);
        res.writeHead(200, SSE).write(`data: ${JSON.stringify(note)}\n\n`.repeat(10));
        res.end(`data: ${response(id, text('ok'))}\n\n`);
      },
      undefined,
      { max_body_size: 2000 },
    );
    for (let i = 0; i < 20; i++) expect(await call()).toBe('ok');
    expect(sockets.size).toBeLessThanOrEqual(4);
  });
});

describe('a broken stream', () => {
  test('is resumed after its last whole event, once the pause that was asked for is over', async () => {
    let [request, brokeAt, paused] = [0, 0, 0];
    const { call, sent } = await scripted(
      (res, { id }) => {
        [request, brokeAt] = [id, performance.now()];
        res
          .writeHead(200, SSE)
          .write('id: e1\nretry: 250\ndata:\n\nid: e2\ndata: {"jsonr', () => res.destroy());
      },
      (res, _, { headers }) => {
        if (headers['last-event-id'] !== 'e1') return false;
        paused = performance.now() - brokeAt;
        return res.writeHead(200, SSE).end(`id: e2\ndata: ${response(request, text('resumed'))}\n\n`);
      },
    );
    expect(await call()).toBe('resumed');
    expect(paused).toBeGreaterThanOrEqual(245);
    expect(sent('tools/call')).toHaveLength(1);
  });

  test('fails its call, which is not sent again, if the session has gone with it', async () => {
    const { call, sent } = await scripted(
      (res) => res.writeHead(200, SSE).write('id: e1\ndata:\n\n', () => res.destroy()),
      (res, _, { headers }) => headers['last-event-id'] && res.writeHead(404).end('Session not found'),
    );
    expect(await call()).toMatch(/^141: .*may have been delivered/);
    expect(sent('tools/call')).toHaveLength(1);
  });

  test('fails its call if the upstream numbers its events and ignores Last-Event-ID', async () => {
    const { call } = await scripted(
      (res) => res.writeHead(200, SSE).end('id: 1\ndata: {"jsonrpc":"2.0","method":"notifications/x"}\n\n'),
      (res, _, { headers }) => headers['last-event-id'] && (res.writeHead(200, SSE).write(': hi\n\n'), true),
      { mcp: { connect_timeout: 700 } },
    );
    expect(await call()).toMatch(/^141: /);
  });

  test('of 2026-07-28 fails its call, and one that is given up is closed', async () => {
    let isClosed = false;
    const up = await raw(
      {
        'tools/call': ({ params }, { res }) => {
          if (params.name === 'slow') res.on('close', () => (isClosed = true));
          else res.writeHead(200, SSE).write('id: e1\ndata:\n\n', () => res.destroy());
        },
      },
      { over: 'http', revision: '2026-07-28' },
    );
    const { call } = await calling(up);
    expect(await call()).toMatch(/^141: /);
    expect(await call('slow', {}, { timeout: 300 })).toMatch(/^101: /);
    await until(() => isClosed);
    expect(up.requests.filter(({ method, body }) => method !== 'POST' || body.id === undefined)).toEqual([]);
  });
});

describe('the GET stream', () => {
  test('is opened again from its last event, and the lists are then fetched anew', async () => {
    const streams = [];
    const tools = [tool('echo')];
    const up = await overHttp(
      serving(undefined, (res, body, req) => {
        if (body?.method === 'tools/list')
          return res.writeHead(200, JSON_TYPE).end(response(body.id, { tools }));
        if (req.method !== 'GET') return false;
        if (streams.push(res) === 2) return res.writeHead(409).end();
        res.writeHead(200, SSE).write('id: g1\ndata:\n\n');
        return true;
      }),
    );
    const client = await (await gateway(up)).join();
    await until(() => streams.length === 1);
    tools.push(tool('later'));
    streams[0].end();
    await until(async () => (await client.listTools()).tools.length === 2);
    expect(up.requests.findLast(({ method }) => method === 'GET').headers['last-event-id']).toBe('g1');
  });

  test('fails a call whose response was due on it, when it breaks', async () => {
    let stream;
    const { call } = await scripted(
      (res) => res.writeHead(202).end(() => setTimeout(() => stream.end(), 20)),
      (res, _, req) => req.method === 'GET' && ((stream = res).writeHead(200, SSE).write(': hi\n\n'), true),
    );
    expect(await call()).toMatch(/^141: /);
  });

  test.each([405, 404])('is not asked for again after a %i, and the session is kept', async (status) => {
    const up = await overHttp(
      serving(undefined, (res, _, req) => req.method === 'GET' && res.writeHead(status).end()),
    );
    const client = await (await gateway(up)).join();
    await sleep(200);
    expect(said(await client.callTool({ name: 'echo' }))).toBe('ok');
    expect(up.requests.filter(({ method }) => method === 'GET')).toHaveLength(1);
    expect(up.requests.at(-1).headers['mcp-session-id']).toBe('s1');
  });
});

test.each(['2025-http', '2025-sse', '2026-http'] as const)(
  'with one connection to %s, streams and open questions hold up no call',
  async (kind) => {
    const gw = await gateway(await upstream(kind), { backend: { max_connections: 1 } });
    let asked: () => void;
    const isAsked = new Promise<void>((resolve) => (asked = resolve));
    const client = await gw.join('2025', {
      capabilities: { elicitation: {} },
      prepare: (each) =>
        each.setRequestHandler(ElicitRequestSchema, async () => {
          asked();
          await meanwhile;
          return { action: 'decline' };
        }),
    });
    const meanwhile = isAsked.then(() => client.callTool({ name: 'echo', arguments: { text: 'hi' } }));
    expect(said(await client.callTool({ name: 'elicit', arguments: {} }))).toContain('decline');
    expect(said(await meanwhile)).toBe('hi');
  },
);

describe('redirects and endpoints', () => {
  test('a redirect to the trailing slash is followed, and remembered', async () => {
    const { call, up } = await scripted(undefined, (res, _, { url, headers }) => {
      return url === '/mcp' && res.writeHead(307, { location: `http://${headers.host}/mcp/` }).end();
    });
    expect([await call(), await call()]).toEqual(['ok', 'ok']);
    expect(up.requests.filter(({ body }) => body?.method === 'tools/call').map(({ url }) => url)).toEqual([
      '/mcp/',
      '/mcp/',
    ]);
  });

  test.each<[string, (url: string) => Handler]>([
    ['a redirect', (location) => (res) => res.writeHead(307, { location }).end()],
    [
      'an endpoint event',
      (url) => (res, _, req) => {
        if (req.method === 'POST') return res.writeHead(405).end();
        res.writeHead(200, SSE).write(`event: endpoint\ndata: ${url}\n\n`);
        return true;
      },
    ],
  ])('%s to another origin is refused', async (_, leadingTo) => {
    const other = await overHttp(serving());
    const { call } = await scripted(undefined, leadingTo(other.url));
    expect(await call()).toContain('another origin');
    expect(other.requests).toEqual([]);
  });

  test('a call that was cancelled meanwhile follows no redirect', async () => {
    let held;
    const { call, sent } = await scripted(
      (res, body) => (held || body.params.name === 'ping' ? ok(res, body) : (held = res)),
      (_, body) => {
        if (body?.method === 'notifications/cancelled') held.writeHead(307, { location: '/next' }).end();
      },
    );
    await call('ping');
    expect(await call('echo', {}, { timeout: 300 })).toMatch(/^101: /);
    await until(() => held.writableFinished);
    await call();
    expect(sent('tools/call').map(({ url }) => url)).toEqual(['/mcp', '/mcp', '/mcp']);
  });

  test('a wrong path is named', async () => {
    const { call } = await scripted(undefined, (res) => res.writeHead(404).end('Not here'));
    expect(await call()).toContain('HTTP status 404 Not Found for /mcp.');
  });
});

describe('HTTP+SSE', () => {
  test('a stream that ends fails the call that was running, and the next has a new session', async () => {
    const up = await upstream('2025-sse');
    const { call } = await calling(up);
    const waiting = call('wait');
    await until(() => up.catalog.ran.length === 1);
    up.drop();
    expect(await waiting).toMatch(/^141: /);
    expect(await call('echo', { text: 'back' })).toBe('back');
    expect(up.received.filter(({ params }) => params?.name === 'wait')).toHaveLength(1);
  });

  test('a response that is too large fails its own call alone', async () => {
    const up = await upstream('2025-sse');
    const { call } = await calling(up, { max_body_size: 5000 });
    const waiting = call('wait');
    await until(() => up.catalog.ran.length === 1);
    expect(await call('echo', { text: 'x'.repeat(200_000) })).toContain('max_body_size');
    up.catalog.release();
    expect(await waiting).not.toMatch(/^\d+: /);
  });
});
