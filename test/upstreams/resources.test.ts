import { afterAll, describe, expect, test } from '@jest/globals';
import { defineSource } from 'mcp-berth';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { startRedis, type RedisServer } from '../support/redis.ts';
import { until } from '../support/until.ts';
import { before, library } from './fixtures/library.ts';
import { gateway, tool, upstream } from './support.ts';

/** The text, or the code of the error. */
const read = (client: any, uri: string) =>
  client.readResource({ uri }).then(
    ({ contents }) => contents[0].text,
    ({ code }) => code,
  );
const NOT_FOUND = -32002;
const listed = async (client: any) => [
  ...(await client.listResources()).resources.map(({ uri }) => uri),
  ...(await client.listResourceTemplates()).resourceTemplates.map(({ uriTemplate }) => uriTemplate),
];
const linkFrom = async (client: any, name: string, uri: string) => {
  const result = { content: [{ type: 'resource_link', uri, name: 'link' }] };
  return (await client.callTool({ name, arguments: { result } })).content[0].uri;
};
const view = (uri: string) =>
  tool('show', {}, { _meta: { ui: { resourceUri: uri }, 'ui/resourceUri': uri } });
const tokens = [
  { name: 'ann', token: 'ann-ann-ann-ann-ann', scopes: ['hr'] },
  { name: 'bob', token: 'bob-bob-bob-bob-bob' },
];
const as = (i: number) => ({ headers: { authorization: `Bearer ${tokens[i].token}` } });

let redis: RedisServer | undefined;
afterAll(() => redis?.close());

test.each(['2025-http', '2026-http'] as const)(
  'lists, reads and completes those of a %s upstream',
  async (kind) => {
    const gw = await gateway(await upstream(kind));
    for (const way of ['2025', '2026'] as const) {
      const client = await gw.join(way);
      expect((await client.listResources()).resources).toEqual([
        { uri: 'test://note', name: 'note', mimeType: 'text/plain' },
      ]);
      expect(await listed(client)).toEqual(['test://note', 'test://items/{id}']);
      expect(await read(client, 'test://items/a%2Fb')).toBe('Item a%2Fb');
      expect(await read(client, 'test://none')).toBe(way === '2025' ? NOT_FOUND : -32602);
      const complete = async (ref: object, value: string) =>
        (await client.complete({ ref, argument: { name: 'id', value } })).completion;
      expect(await complete({ type: 'ref/resource', uri: 'test://items/{id}' }, '1')).toEqual({
        values: ['1', '12'],
      });
      expect((await complete({ type: 'ref/prompt', name: 'greet' }, 'G')).values).toEqual(['Grace']);
    }
  },
);

test("passes on members, and a completion's own total", async () => {
  const entry = { uri: 'x://a', name: 'a', size: 7, annotations: { priority: 1 }, _meta: { m: 1 }, novel: 2 };
  const result = {
    contents: [{ uri: 'x://a', blob: 'AAEC', _meta: { c: 1 }, novel: 3 }],
    _meta: { r: 1 },
    novel: 4,
  };
  const completion = { values: ['a'], total: 900, hasMore: true };
  const script = { 'resources/read': () => result, 'completion/complete': () => ({ completion }) };
  const gw = await gateway(await library('up', { resources: [entry], templates: ['x://t/{id}'], script }), {
    mcp: { sessions: { enabled: false } },
  });
  const ask = async (method: string, params = {}) => {
    const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method, params });
    const headers = { 'content-type': 'application/json', 'mcp-protocol-version': '2025-11-25' };
    return ((await (await fetch(gw.mcp, { method: 'POST', headers, body })).json()) as any).result;
  };
  expect(await ask('resources/list')).toEqual({ resources: [entry] });
  expect(await ask('resources/read', { uri: 'x://a' })).toEqual(result);
  const ref = { type: 'ref/resource', uri: 'x://t/{id}' };
  expect(await ask('completion/complete', { ref, argument: { name: 'id', value: '' } })).toEqual({
    completion,
  });
});

test('a read is public only if all callers share the connection', async () => {
  const script = {
    'resources/read': ({ params }) => ({
      contents: [{ ...params, _meta: undefined, text: '' }],
      ttlMs: 900,
      cacheScope: 'public',
    }),
  };
  const up = await library('up', { script, revision: '2026-07-28', over: 'http' });
  const hints = async (options: object, headers = {}) =>
    (await (await gateway(up, options)).join('2026', { headers })).readResource({ uri: 'x://a' });
  expect(await hints({})).toMatchObject({ ttlMs: 900, cacheScope: 'public' });
  const personal = { backend: { credentials: { forward_headers: ['X-Key'] } } };
  expect(await hints(personal, { 'x-key': 'k' })).toMatchObject({ ttlMs: 900, cacheScope: 'private' });
});

test('odd entries cost only themselves, among 10,000', async () => {
  const odd = ['x://{braces}', 'no scheme', 'x://é b', 'https://Example.com'];
  const many = Array.from({ length: 9990 }, (_, i) => ({ uri: `x://many/${i}`, name: 'same' }));
  const up = await library('up', {
    resources: [
      ...odd,
      `x://${'long'.repeat(600)}`,
      { uri: 'x://bad', name: '', size: 'big', mimeType: 1, annotations: 3 },
      ...many,
    ],
    templates: ['x://open/{id', '{+anything}', 'x://plain', { name: 'none' }, `x://${'{a}'.repeat(100)}`],
  });
  const gw = await gateway(up);
  const client = await gw.join();
  expect(await listed(client)).toEqual([
    ...odd,
    'x://bad',
    ...many.map(({ uri }) => uri),
    '{+anything}',
    'x://plain',
  ]);
  for (const uri of [...odd, 'https://example.com/', 'x://many/9989', 'x://plain', 'y:other'])
    expect(await read(client, uri)).toBe(`up ${uri}`);
  expect(gw.logText()).toContain('x://open/{id (it cannot be matched');
});

describe('selection', () => {
  const shelves = {
    resources: ['file:///docs/open', { uri: 'file:///docs/Pay roll', name: 'payroll' }],
    templates: [
      'file:///{+path}',
      { uriTemplate: 'file:///users/{id}', name: 'user' },
      { uriTemplate: 'db://{id', name: 'broken' },
      { uriTemplate: 'tree://{path*}', name: 'tree' },
      'db2://t/{id}{?fields}',
    ],
  };

  test('what is left out cannot be read in any spelling', async () => {
    const up = await library('up', shelves);
    const exclude = ['payroll', 'user', 'broken', 'tree', 'file:///keys/*', 'db2://t/admin'];
    const client = await (await gateway(up, { entry: { include: ['*'], exclude } })).join();
    const spellings = [
      'Pay roll',
      'Pay%20roll',
      'pay%2520ROLL',
      'Pay roll/',
      'Pay roll?v=1',
      'Pay roll#top',
      '/Pay roll',
      './Pay roll',
      'x/../Pay roll',
      'x/%2e%2e/Pay roll',
      'x\\..\\Pay roll',
      'Pay roll%00.txt',
      'Pay\t roll',
    ].map((path) => `file:///docs/${path}`);
    const others = [
      'file://localhost/docs/Pay roll',
      'FILE:/docs/Pay roll',
      'file:///users/7',
      'file:///%75sers/7',
      'file:///users/7,8',
      'FILE:///users/7%2F8',
      'tree://a/b',
      'db2://t/admin?fields=all',
      'via-inner+file:///keys/a',
    ];
    for (const uri of [
      ...spellings,
      ...others,
      'file:///users/7/',
      'file:///keys/a',
      'file:///%6Beys/a',
      'db://1',
    ])
      expect([uri, await read(client, uri)]).toEqual([uri, NOT_FOUND]);
    await expect(client.subscribeResource({ uri: 'file:///users/7' })).rejects.toThrow('not found');
    const ref = { type: 'ref/resource', uri: 'file:///users/{id}' };
    await expect(client.complete({ ref, argument: { name: 'id', value: '' } })).rejects.toThrow('Unknown');
    expect(up.reads).toEqual([]);
    for (const uri of ['file:///docs/open', 'file:///docs/a%20b..c', 'db2://t/1?fields=all', 'note:1'])
      expect(await read(client, uri)).toBe(`up ${uri}`);
  });

  test('what is left out is not among the values of a completion', async () => {
    const completion = { values: ['docs/open', 'docs/Pay roll', 'keys/a', 'users/7', 'new'], total: 5 };
    const up = await library('up', { ...shelves, script: { 'completion/complete': () => ({ completion }) } });
    const entry = { include: ['*'], exclude: ['payroll', 'user', 'file:///keys/*'] };
    const client = await (await gateway(up, { entry })).join();
    const ref = { type: 'ref/resource', uri: 'file:///{+path}' };
    expect((await client.complete({ ref, argument: { name: 'path', value: '' } })).completion).toEqual({
      values: ['docs/open', 'new'],
    });
  });

  test('what is turned off cannot be read in another spelling', async () => {
    let changes;
    const gw = await gateway(await library('up', { resources: ['x://a'], templates: ['x://t/{id}'] }), {
      classes: [defineSource('switches', () => ({ load: () => [], watch: (_, given) => (changes = given) }))],
    });
    for (const name of ['up/x://a', 'up/x://t/{id}']) await changes.setEnabled('resource', name, false);
    const client = await gw.join();
    for (const uri of ['x://a', 'X://a#', 'X://t/1']) expect(await read(client, uri)).toBe(NOT_FOUND);
    expect(await read(client, 'x://b')).toBe('up x://b');
  });

  test('while a list fails, nothing is read that it may exclude', async () => {
    const script = { 'resources/list': (_, peer) => peer.refuse(-32603) };
    const up = await library('up', { ...shelves, script });
    const client = await (await gateway(up, { entry: { include: ['*'], exclude: ['payroll'] } })).join();
    await expect(client.readResource({ uri: 'file:///docs/Pay roll' })).rejects.toThrow('has not listed all');
    expect(await read(await (await gateway(up)).join(), 'file:///a')).toBe('up file:///a');
  });

  test('a read brings nothing along that is left out', async () => {
    const contents = ['file:///docs/open', 'file:///docs/Pay roll'].map((uri) => ({ uri, text: uri }));
    const up = await library('up', { ...shelves, script: { 'resources/read': () => ({ contents }) } });
    const client = await (await gateway(up, { entry: { include: ['*'], exclude: ['payroll'] } })).join();
    expect((await client.readResource({ uri: 'file:///docs' })).contents).toEqual([contents[0]]);
  });

  const hr = { policy: { scopes: ['hr'] } };
  test.each([
    [
      [{ include: ['pub://*.md', 'pub://find?q=*'] }, { include: ['hr://*'], ...hr }],
      ['pub://a.md', 'pub://find?q=1'],
      ['hr://1'],
      ['else://1', 'pub://key#.md', 'pub://key?.md', 'pub://key%00.md'],
    ],
    [
      [{ include: ['*'] }, { include: ['hr://*', 'f:///hr/*'], ...hr }],
      ['pub://1', 'f:///a'],
      ['hr://1', 'HR://1', 'f:///hr/1', 'f:///%68r/1'],
      [],
    ],
    [
      [{ include: ['*'], exclude: ['pub://*', 'f:///{+path}'], ...hr }, { include: ['pub://*', 'f:*'] }],
      ['pub://1'],
      ['hr://1'],
      [],
    ],
  ])(
    'a URI that is not listed is read where a glob takes it, under that policy: %j',
    async (entries, ...uris) => {
      const [open, guarded, absent] = uris;
      const up = await library('up', { templates: ['f:///{+path}'] });
      const expose = entries.map((entry) => ({ backend: 'up', kinds: ['resources'], ...entry }));
      const gw = await gateway(up, { mcp: { expose }, service: { auth: { tokens } } });
      const [ann, bob] = [await gw.join('2025', as(0)), await gw.join('2025', as(1))];
      for (const uri of open) expect(await read(bob, uri)).toBe(`up ${uri}`);
      for (const uri of guarded)
        expect([await read(bob, uri), await read(ann, uri)]).toEqual([403, `up ${uri}`]);
      for (const uri of absent) expect(await read(ann, uri)).toBe(NOT_FOUND);
      expect(up.reads).toEqual([...open, ...guarded]);
    },
  );

  test("a selected tool's view is readable, and nothing beside it", async () => {
    const up = await library('up', { resources: ['ui://app/a', 'ui://app/b'], tools: [view('ui://app/a')] });
    const client = await (await gateway(up, { entry: { methods: [{ method: 'show' }] } })).join();
    expect([await read(client, 'ui://app/a'), await read(client, 'ui://app/b')]).toEqual([
      'up ui://app/a',
      NOT_FOUND,
    ]);
  });

  test("an upstream that goes by the caller's credentials is listed and read as each", async () => {
    const script = {
      'resources/list': (_, { res }) => ({
        resources: ['mine', 'hidden'].map((name) => ({
          name,
          uri: `x://${res.req.headers['x-key']}/${name}`,
        })),
      }),
      'completion/complete': ({ params }) => ({ completion: { values: [params.ref.uri] } }),
    };
    const up = await library('up', { over: 'http', script, templates: ['t://{id}'] });
    const backend = { credentials: { forward_headers: ['X-Key'] } };
    const gw = await gateway(up, { backend, entry: { include: ['*'], exclude: ['hidden'] } });
    for (const key of ['k1', 'k2']) {
      const client = await gw.join('2025', { headers: { 'x-key': key } });
      expect(await read(client, `x://${key}/hidden`)).toBe(NOT_FOUND);
      expect(await listed(client)).toEqual([`x://${key}/mine`, 't://{id}']);
      expect(await read(client, `x://${key}/mine`)).toBe(`up x://${key}/mine`);
      const params = { ref: { type: 'ref/resource', uri: 't://{id}' }, argument: { name: 'id', value: '' } };
      expect((await client.complete(params)).completion.values).toEqual(['t://{id}']);
    }
    script['resources/list'] = () => ({ resources: [], nextCursor: 'again' });
    const cut = await gateway(await library('up', { over: 'http', script }), {
      backend,
      entry: { include: ['*'], exclude: ['hidden'] },
    });
    const client = await cut.join('2025', { headers: { 'x-key': 'k1' } });
    await expect(client.readResource({ uri: 'x://k1/hidden' })).rejects.toThrow('has not listed all');
  });
});

describe('several upstreams', () => {
  test('two instances of one server are both reached', async () => {
    const shelves = { resources: ['x://doc'], templates: ['x://t/{id}'], tools: [view('ui://app/a')] };
    const [a, b] = [await library('a', shelves), await library('b', shelves)];
    const gw = await start(before(a, b));
    const client = await connect('2025', gw.mcp);
    expect(await listed(client)).toEqual(['x://doc', 'via-b+x://doc', 'x://t/{id}', 'via-b+x://t/{id}']);
    expect(await read(client, 'x://t/1')).toBe('a x://t/1');
    expect((await client.readResource({ uri: 'via-b+x://t/1' })).contents).toEqual([
      { uri: 'via-b+x://t/1', text: 'b x://t/1' },
    ]);
    expect(await linkFrom(client, 'a_give', 'x://t/2')).toBe('x://t/2');
    expect(await linkFrom(client, 'b_give', 'x://t/2')).toBe('via-b+x://t/2');
    const result = { content: [{ type: 'resource', resource: { uri: 'x://doc', text: '' } }] };
    const { content } = await client.callTool({ name: 'b_give', arguments: { result } });
    expect(content[0].resource.uri).toBe('via-b+x://doc');
    const { tools } = await client.listTools();
    expect(tools.find(({ name }) => name === 'b_show')._meta).toEqual(view('ui://via-b/app/a')['_meta']);
    expect(await read(client, 'ui://via-b/app/a')).toBe('b ui://app/a');
    expect(gw.logText()).toContain('some URIs of b clash');
  });

  test('a link that was never listed is read from its upstream alone, on any replica', async () => {
    const [a, b] = [
      await library('a', { resources: ['a://1'] }),
      await library('b', { resources: ['b://1'] }),
    ];
    const one = await connect('2025', (await start(before(a, b))).mcp);
    const other = await connect('2025', (await start(before(a, b))).mcp);
    const links = [];
    for (const uri of ['b://2', 'new://2', 'a://2', 'https://example.com/2'])
      links.push(await linkFrom(one, 'b_give', uri));
    expect(links).toEqual(['b://2', 'via-b+new://2', 'via-b+a://2', 'https://example.com/2']);
    for (const uri of [...links, 'new://2']) await read(other, uri);
    expect([a.reads, b.reads]).toEqual([[], ['b://2', 'new://2', 'a://2']]);
  });

  test("an upstream captures no URI of a class's template, or of another upstream", async () => {
    const wide = await library('wide', {
      resources: ['own://t/1'],
      templates: ['{+all}', 'own://{+p}', 'b://{+p}'],
    });
    const b = await library('b', { resources: ['b://1'], templates: ['b://t/{id}'] });
    const own = { kind: 'resource', name: 'own', uri: 'own://t/{id}', run: () => 'own' } as const;
    const gw = await start({
      ...before(wide, b),
      classes: [defineSource('own', () => ({ load: () => [own] }))],
    });
    const client = await connect('2025', gw.mcp);
    const uris = ['own://t/1', 'b://1', 'b://t/1', 'via-wide+own://t/1', 'b://2', 'z:1'];
    expect(await Promise.all(uris.map((uri) => read(client, uri)))).toEqual([
      'own',
      'b b://1',
      'b b://t/1',
      'wide own://t/1',
      'wide b://2',
      'wide z:1',
    ]);
  });

  test('a late clash replaces nothing, and a replica that starts later agrees', async () => {
    const a = await library('a');
    const b = await library('b', { resources: ['x://doc'], templates: ['y://{+p}'] });
    redis = await startRedis();
    const setup = { ...before(a, b), plugins: { store: { redis: { url: redis.url } } } };
    const early = await connect('2025', (await start(setup)).mcp);
    a.lists.resources = ['x://doc', 'y://narrow'];
    await early.callTool({ name: 'a_touch', arguments: { relist: true } });
    await until(async () => (await listed(early)).length === 4);
    for (const client of [early, await connect('2025', (await start(setup)).mcp)]) {
      expect(await listed(client)).toEqual(['via-a+x://doc', 'via-a+y://narrow', 'x://doc', 'y://{+p}']);
      expect([await read(client, 'x://doc'), await read(client, 'y://narrow')]).toEqual([
        'b x://doc',
        'b y://narrow',
      ]);
    }
    const away = { ...b, backend: { command: [process.execPath, '-e', ''], mcp: { start_wait: 1 } } };
    const lacking = await connect('2025', (await start({ ...setup, ...before(a, away) })).mcp);
    await expect(lacking.readResource({ uri: 'x://doc' })).rejects.toThrow('b has not been reached');
  });
});
