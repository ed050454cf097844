import { describe, expect, test } from '@jest/globals';
import { KEY } from '../mcp/wire.ts';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { gateway, raw, said, text, tool } from '../upstreams/support.ts';

const UI = `${KEY}ui`;
const TYPE = 'text/html;profile=mcp-app';
const HOST = { capabilities: { extensions: { [UI]: { mimeTypes: [TYPE] } } } };
const VIEW = 'ui://board/0123456789ab.html';
const OF_VIEW = { ui: { csp: { connectDomains: ['https://api.example'] }, prefersBorder: true } };
const TOOLS = [
  tool('show', {}, { _meta: { ui: { resourceUri: VIEW } } }),
  tool('refresh', {}, { _meta: { ui: { visibility: ['app'] } } }),
  tool('plan', {}, { _meta: { ui: { visibility: ['model'] } } }),
];

/** It offers its App only to a client that declares the extension. */
function board(label = 'board', revision = '2026-07-28', resources: object[] = []) {
  let greeted: any;
  const hasApps = ({ params }) =>
    (greeted ?? params._meta[`${KEY}clientCapabilities`]).extensions?.[UI]?.mimeTypes.includes(TYPE);
  const capabilities = { tools: {}, resources: {} };
  return raw(
    {
      ...(revision < '2026' && {
        initialize: ({ params }) => {
          greeted = params.capabilities;
          return { protocolVersion: revision, capabilities, serverInfo: { name: label, version: '1' } };
        },
      }),
      'tools/list': (message) => ({ tools: hasApps(message) ? TOOLS : [tool('show')] }),
      'tools/call': ({ params }) => text(`${label} ${params.name}`),
      'resources/list': () => ({ resources }),
      'resources/templates/list': () => ({ resourceTemplates: [] }),
      'resources/read': (message) => ({
        contents: hasApps(message)
          ? [{ uri: message.params.uri, mimeType: TYPE, text: label, _meta: OF_VIEW }]
          : [],
      }),
    },
    { over: 'http', revision, capabilities },
  );
}

const listed = async (client) =>
  (await client.listTools()).tools.map(({ name, _meta }) =>
    [name, ...(_meta?.ui?.visibility ?? [])].join(':'),
  );
const call = async (client, name: string) => said(await client.callTool({ name, arguments: {} }));
const warningsOf = ({ server }) => server.problems.map(({ message }) => message).join('\n');
const prefixed = { entry: { include: ['*'], prefix: 'b_' } };

test.each([
  ['2025', '2025-11-25', { methods: [{ method: 'show' }, { method: 'refresh' }] }],
  ['2025', '2026-07-28', { include: ['show', 'refresh'] }],
  ['2026', '2025-11-25', { include: ['*'], exclude: ['plan'], kinds: ['tools'] }],
  ['2026', '2026-07-28', { methods: [{ method: 'show' }, { method: 'refresh' }] }],
] as const)('a %s host gets the App of a %s upstream with %j', async (way, revision, entry) => {
  const gw = await gateway(await board('board', revision), { entry });
  const host = await gw.join(way, HOST);
  expect(host.getServerCapabilities().extensions[UI]).toEqual({ mimeTypes: [TYPE] });
  expect((await host.listTools()).tools).toMatchObject(TOOLS.slice(0, 2));
  for (const uri of [VIEW, 'ui://board/ffffffffffff.html'])
    expect((await host.readResource({ uri })).contents).toEqual([
      { uri, mimeType: TYPE, text: 'board', _meta: OF_VIEW },
    ]);
  await expect(host.readResource({ uri: 'ui://other/ffffffffffff.html' })).rejects.toThrow(/not found/);
  expect(await listed(await gw.join(way))).toEqual(['show']);
  expect(warningsOf(gw)).toBe('');
});

test("a view has its tool's scopes, and goes when that is turned off", async () => {
  const up = await board();
  const tokens = [
    { name: 'ann', token: 'token-of-ann-0123456789', scopes: ['board'] },
    { name: 'bob', token: 'token-of-bob-0123456789' },
  ];
  const read = async (show: object, name: string) => {
    const entry = { include: ['show', 'refresh'] };
    const gw = await gateway(up, { entry, service: { auth: { tokens }, tools: { show } } });
    const headers = { authorization: `Bearer token-of-${name}-0123456789` };
    const host = await gw.join('2026', { ...HOST, headers });
    return host.readResource({ uri: VIEW }).then(({ contents }) => contents[0].text, String);
  };
  expect(await read({ scopes: ['board'] }, 'ann')).toBe('board');
  expect(await read({ scopes: ['board'] }, 'bob')).toMatch(/scope/);
  expect(await read({ enabled: false }, 'ann')).toMatch(/not found/);
  expect(up.received.filter(({ method }) => method === 'resources/read')).toHaveLength(1);
});

describe("a view's own calls", () => {
  test.each(['2025', '2026'] as const)(
    'reach a renamed tool under its policy, for a %s host',
    async (way) => {
      const service = { tools: { b_refresh: { rate_limit: { calls: 2, per: '1h' } } } };
      const gw = await gateway(await board(), { ...prefixed, service });
      const host = await gw.join(way, HOST);
      expect(await listed(host)).toEqual([
        'b_show',
        'show:app',
        'b_refresh:app',
        'refresh:app',
        'b_plan:model',
      ]);
      expect([await call(host, 'refresh'), await call(host, 'b_refresh')]).toEqual(
        Array(2).fill('board refresh'),
      );
      expect(await call(host, 'refresh').catch(String)).toMatch(/b_refresh.*Retry/s);
      await expect(call(host, 'plan')).rejects.toThrow(/Unknown tool/);
      expect(await listed(await gw.join(way))).toEqual(['b_show', 'b_plan:model']);
    },
  );

  test('pass two gateways, and not what the outer one excludes', async () => {
    const inner = await gateway(await board(), prefixed);
    const entry = { include: ['*'], exclude: ['b_refresh', 'b_plan'], prefix: 'x_' };
    const host = await (await gateway({ backend: { target: inner.mcp } }, { entry })).join('2026', HOST);
    expect(await listed(host)).toEqual(['x_b_show', 'show:app']);
    expect(await call(host, 'show')).toBe('board show');
    await expect(call(host, 'refresh')).rejects.toThrow(/Unknown tool/);
  });

  test('go to neither of two upstreams that want one name, and startup says so', async () => {
    const resources = [{ uri: 'data://cards', name: 'cards' }];
    const service = [];
    for (const name of ['a', 'b'])
      service.push({ name, protocol: 'mcp', ...(await board(name, undefined, resources)).backend });
    const expose = service.map(({ name }) => ({ backend: name, include: ['*'], prefix: `${name}_` }));
    const gw = await start({ service: { mcp: { expose } }, client: { service } });
    const host = await connect('2026', gw.mcp, HOST);
    await expect(call(host, 'refresh')).rejects.toThrow(/Unknown tool/);
    const { _meta } = (await host.listTools()).tools.find(({ name }) => name === 'b_show');
    expect((await host.readResource({ uri: _meta.ui.resourceUri })).contents[0].text).toBe('b');
    expect(warningsOf(gw)).toMatch(/views of a call .* cannot reach show \(it is also the name of b_show/);
    expect(warningsOf(gw)).toMatch(/via-b\+data:\/\/cards.*a view that reads one by its own URI/);
  });

  test('never take the name of another tool', async () => {
    const methods = [
      { method: 'show' },
      { method: 'refresh', name: 'again' },
      { method: 'plan', name: 'refresh' },
    ];
    const gw = await gateway(await board(), { entry: { methods } });
    expect(await call(await gw.join('2026', HOST), 'refresh')).toBe('board plan');
    expect(warningsOf(gw)).toContain('cannot reach refresh (another tool here has that name');
  });

  test('do not reach what no entry selects, and startup says so', async () => {
    const gw = await gateway(await board(), { entry: { methods: [{ method: 'show' }] } });
    await expect(call(await gw.join('2026', HOST), 'refresh')).rejects.toThrow(/Unknown tool/);
    expect(warningsOf(gw)).toContain('these are for views alone: refresh');
  });
});
