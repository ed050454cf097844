import { expect, test } from '@jest/globals';
import { createTestClient } from 'mcp-berth/testing';
import { Counter } from '../../docs/examples/counter/counter.ts';
import { connect, WAYS } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { pair, useRedis } from '../tasks/support.ts';
import { APPS, fileWith, host, namesOf, serve, VIEW_TYPE } from './support.ts';

const BOTH = ['show_counter', 'add_one'];
const counter = (mcp = {}) => start({ classes: [Counter], service: { mcp } });

test.each(WAYS)(
  '%s: an app-only tool is listed to hosts with Apps alone, and anyone may call it',
  async (way) => {
    const { mcp } = await counter();
    const [plain, withApps] = [await connect(way, mcp), await host(way, mcp)];
    for (let turn = 0; turn < 2; turn++)
      expect([await namesOf(plain), await namesOf(withApps)]).toEqual([['show_counter'], BOTH]);
    expect((await plain.callTool({ name: 'add_one', arguments: {} })).structuredContent).toEqual({
      count: 1,
    });
  },
);

test.each([
  [{ mimeTypes: ['text/uri-list', 'text/html; profile="mcp-app"'] }, BOTH],
  [{}, BOTH],
  [{ mimeTypes: ['text/html'] }, ['show_counter']],
  [{ mimeTypes: VIEW_TYPE }, ['show_counter']],
])('a host that declares %j is listed %j', async (declared, names) => {
  const capabilities = { extensions: { 'io.modelcontextprotocol/ui': declared } };
  expect(await namesOf(await connect('2026', (await counter()).mcp, { capabilities }))).toEqual(names);
});

const redis = useRedis();

test('another replica knows the host of a session, even one with very many capabilities', async () => {
  const [one, two] = await pair(redis(), { classes: [Counter], service: { mcp: {} } });
  const experimental = { long: { text: 'x'.repeat(3000) } };
  const lists = [];
  for (const capabilities of [{ extensions: APPS }, { extensions: APPS, experimental }, {}]) {
    const { sessionId } = (await connect('2025', one.mcp, { capabilities })).transport;
    const response = await fetch(two.mcp, {
      method: 'POST',
      headers: {
        'content-type': 'application/json',
        accept: 'application/json',
        'mcp-session-id': sessionId,
      },
      body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/list' }),
    });
    lists.push(((await response.json()) as any).result.tools.map(({ name }) => name));
  }
  expect(lists).toEqual([BOTH, BOTH, ['show_counter']]);
});

test('without sessions a 2025 host is unknown, so its views keep their tools', async () => {
  const { mcp } = await counter({ sessions: { enabled: false } });
  expect(await namesOf(await host('2025', mcp))).toEqual(BOTH);
  expect(await namesOf(await connect('2026', mcp))).toEqual(['show_counter']);
});

test('a host that declares Apps with a revision older than _meta still finds the view', async () => {
  const { mcp } = await counter({ revisions: ['2024-11-05'] });
  const metaOf = async (client) => (await client.listTools()).tools.map(({ _meta }) => _meta);
  expect(await metaOf(await connect('sse', mcp))).toEqual([undefined]);
  expect(await metaOf(await host('sse', mcp))).toEqual([
    { ui: { resourceUri: expect.stringMatching(/^ui:/) } },
    { ui: { visibility: ['app'] } },
  ]);
});

test('a list that differs between hosts is not for shared caches, and its pages are whole', async () => {
  const settings = { cache: { ttl: 60_000, scope: 'public' }, page_size: 1 };
  const list = async (url: string) =>
    (await connect('2026', url)).request({ method: 'tools/list', params: {} });
  const differing = await list((await counter(settings)).mcp);
  expect([differing.cacheScope, differing.ttlMs, differing.nextCursor]).toEqual([
    'private',
    60_000,
    undefined,
  ]);
  const withApps = await host('2026', (await counter(settings)).mcp);
  const second = await withApps.request({ method: 'tools/list', params: { cursor: 'from-1' } });
  expect([second.tools.map(({ name }) => name), second.cacheScope]).toEqual([['add_one'], 'private']);
  const same = await serve({ board: { app: { html: fileWith() } } }, { service: { mcp: settings } });
  expect((await list(same.mcp)).cacheScope).toBe('public');
});

test('under search, the tools of Apps stay listed, and a model neither finds nor calls an app-only one', async () => {
  const { mcp } = await counter({ search: { enabled: true } });
  const [plain, withApps] = [await connect('2026', mcp), await host('2026', mcp)];
  const own = async (client) => (await namesOf(client)).filter((name) => BOTH.includes(name));
  expect([await own(plain), await own(withApps)]).toEqual([['show_counter'], BOTH]);
  const found = await withApps.callTool({ name: 'search_tools', arguments: { query: 'add_one counter' } });
  expect(found.structuredContent.tools.map(({ name }) => name)).toEqual(['show_counter']);
  const forwarded = await withApps.callTool({ name: 'call_tool', arguments: { name: 'add_one' } });
  expect(forwarded.content[0].text).toContain('a model cannot call it');
});

test('metadata that is written by hand is listed to every client', async () => {
  const meta = { ui: { resourceUri: 'ui://mine', visibility: ['app'] } };
  const { tools } = await (await connect('2025', (await serve({ helper: { meta } })).mcp)).listTools();
  expect(tools).toMatchObject([{ name: 'helper', _meta: meta }]);
});

test('a service without views declares neither the extension nor resources', async () => {
  const { extensions, resources } = (
    await host('2025', (await serve({ plain: {} })).mcp)
  ).getServerCapabilities();
  expect([extensions, resources]).toEqual([undefined, undefined]);
});

test('the test client is listed app-only tools', async () => {
  const client = await createTestClient({ classes: [Counter] });
  expect((await client.listTools()).map(({ name }) => name)).toEqual(BOTH);
  await client.close();
});
