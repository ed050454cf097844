import { describe, expect, test } from '@jest/globals';
import { defineFilter } from 'mcp-berth';
import { KEY } from '../mcp/wire.ts';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { fronting, gateway, raw, said, text, tool } from '../upstreams/support.ts';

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
function board({ label = 'board', revision = '2026-07-28', resources = [], tools = TOOLS } = {}) {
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
      'tools/list': (message) => ({ tools: hasApps(message) ? tools : [tool('show')] }),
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
const SESSIONLESS = { sessions: { enabled: false } };
const prefixed = { entry: { include: ['*'], prefix: 'b_' } };

test.each([
  ['2025', '2025-11-25', { methods: [{ method: 'show' }, { method: 'refresh' }] }],
  ['2026', '2026-07-28', { include: ['*'], exclude: ['plan'], kinds: ['tools'] }],
] as const)('a %s host gets the App of a %s upstream with %j', async (way, revision, entry) => {
  const up = await board({ revision });
  const gw = await gateway(up, { entry });
  const host = await gw.join(way, HOST);
  expect(host.getServerCapabilities().extensions[UI]).toEqual({ mimeTypes: [TYPE] });
  expect((await host.listTools()).tools).toMatchObject(TOOLS.slice(0, 2));
  for (const uri of [VIEW, 'ui://board/ffffffffffff.html'])
    expect((await host.readResource({ uri })).contents).toEqual([
      { uri, mimeType: TYPE, text: 'board', _meta: OF_VIEW },
    ]);
  // What looks like another version may be another resource, which no entry selects.
  const reads = up.received.filter(({ method }) => method === 'resources/read');
  expect(reads.map(({ params }) => params.uri)).toEqual([VIEW, VIEW]);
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
  const setup = (show: object) => ({
    entry: { include: ['show', 'refresh'] },
    service: { auth: { tokens }, tools: { show } },
    onDisk: true,
  });
  const gw = await gateway(up, setup({ scopes: ['board'] }));
  const read = async (name: string) => {
    const headers = { authorization: `Bearer token-of-${name}-0123456789` };
    const host = await gw.join('2026', { ...HOST, headers });
    return host.readResource({ uri: VIEW }).then(({ contents }) => contents[0].text, String);
  };
  expect(await read('ann')).toBe('board');
  expect(await read('bob')).toMatch(/scope/);
  await gw.reload(fronting(up, setup({ enabled: false })));
  expect(await read('ann')).toMatch(/not found/);
  expect(up.received.filter(({ method }) => method === 'resources/read')).toHaveLength(1);
});

describe("a view's own calls", () => {
  test('reach a renamed tool under its policy', async () => {
    const service = { tools: { b_refresh: { rate_limit: { calls: 2, per: '1h' } } } };
    const gw = await gateway(await board(), { ...prefixed, service });
    const host = await gw.join('2025', HOST);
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
    expect(await listed(await gw.join('2026'))).toEqual(['b_show', 'b_plan:model']);
  });

  test('are no way around filters that go by names', async () => {
    const guard = defineFilter('guard', async (ctx, _, next) => {
      if (ctx.requestedName === 'b_refresh') return 'refused';
      const result: any = await next();
      if (ctx.method !== 'tools/list') return result;
      return { tools: result.tools.filter(({ name }) => name !== 'b_refresh') };
    });
    const gw = await gateway(await board(), {
      ...prefixed,
      extensions: [guard],
      service: { filter: ['guard'] },
    });
    const host = await gw.join('2026', HOST);
    expect([await call(host, 'refresh'), await listed(host)]).toEqual([
      'refused',
      ['b_show', 'show:app', 'b_plan:model'],
    ]);
  });

  test('are not listed under a name that may cost an unknown client all its tools', async () => {
    const up = await board({ tools: [TOOLS[0], { ...TOOLS[1], name: 'board.refresh' }] });
    const gw = await gateway(up, { ...prefixed, mcp: SESSIONLESS });
    expect(await listed(await gw.join('2025'))).toEqual(['b_show', 'show:app', 'b_board_refresh:app']);
  });

  test('pass two gateways, and not what the outer one excludes', async () => {
    // So that the inner one cannot tell that its client is a gateway.
    const revision = '2025-11-25';
    const inner = await gateway(await board(), { ...prefixed, mcp: SESSIONLESS });
    const entry = { include: ['*'], exclude: ['b_refresh', 'b_plan'], prefix: 'x_' };
    const outer = await gateway({ backend: { target: inner.mcp } }, { entry, upstream: { revision } });
    const host = await outer.join('2026', HOST);
    expect(await listed(host)).toEqual(['x_b_show', 'show:app']);
    expect(await call(host, 'show')).toBe('board show');
    await expect(call(host, 'refresh')).rejects.toThrow(/Unknown tool/);
  });

  test('go to neither of two upstreams that want one name, and startup says so', async () => {
    const resources = [{ uri: 'data://cards', name: 'cards' }];
    const service = [];
    for (const name of ['a', 'b'])
      service.push({ name, protocol: 'mcp', ...(await board({ label: name, resources })).backend });
    const expose = service.map(({ name }) => ({ backend: name, include: ['*'], prefix: `${name}_` }));
    const gw = await start({ service: { mcp: { expose } }, client: { service } });
    const host = await connect('2026', gw.mcp, HOST);
    await expect(call(host, 'refresh')).rejects.toThrow(/Unknown tool/);
    const { _meta } = (await host.listTools()).tools.find(({ name }) => name === 'b_show');
    expect((await host.readResource({ uri: _meta.ui.resourceUri })).contents[0].text).toBe('b');
    expect(warningsOf(gw)).toMatch(/views of a call .* cannot reach show \(it is also the name of b_show/);
    expect(warningsOf(gw)).toMatch(/via-b\+data:\/\/cards.*a view that reads one by its own URI/);
  });

  test("do not get the calls of another upstream's tool that is excluded", async () => {
    const service = [
      { name: 'a', protocol: 'mcp', ...(await board({ tools: [tool('plan'), tool('refresh')] })).backend },
      { name: 'b', protocol: 'mcp', ...(await board()).backend },
    ];
    const expose = [
      { backend: 'a', include: ['*'], exclude: ['refresh'], prefix: '' },
      { backend: 'b', include: ['*'], prefix: 'b_' },
    ];
    const gw = await start({ service: { mcp: { expose } }, client: { service } });
    await expect(call(await connect('2026', gw.mcp), 'refresh')).rejects.toThrow(/Unknown tool/);
    expect(warningsOf(gw)).toContain('cannot reach refresh (a has a tool of that name too)');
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
