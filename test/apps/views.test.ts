import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { describe, expect, test } from '@jest/globals';
import { defineSource, Resource, Service, Tool, ToolSource } from 'mcp-berth';
import { Counter } from '../../docs/examples/counter/counter.ts';
import { connect, WAYS } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import {
  APPS,
  fileWith,
  host,
  namesOf,
  otherVersion,
  PAGE,
  serve,
  textAt,
  uiOf,
  urisOf,
  VIEW_TYPE,
} from './support.ts';

const auth = {
  tokens: [
    { name: 'reader', token: 'reader-token-0123456789', scopes: ['read'] },
    { name: 'writer', token: 'writer-token-0123456789', scopes: ['write'] },
    { name: 'guest', token: 'guest-token-0123456789' },
  ],
};
const as = (url: string, name: string) => host('2026', url, `${name}-token-0123456789`);
const uriOf = async (url: string, tool: string) => (await uiOf(await host('2026', url), tool)).resourceUri;

test.each(WAYS)('%s: a view is listed and read with its type and its metadata', async (way) => {
  const csp = { connectDomains: ['wss://live.example.com'] };
  const permissions = { camera: true, microphone: false, clipboardWrite: {} };
  const app = {
    html: fileWith(),
    csp,
    permissions,
    prefersBorder: false,
    domain: 'a.example',
    visibility: ['model'],
  };
  const { mcp } = await serve({ board: { app, meta: { mine: 1, ui: { more: 2 } } } });
  const client = await host(way, mcp);
  expect(client.getServerCapabilities()).toMatchObject({ extensions: APPS, resources: {} });

  const [{ _meta }] = (await client.listTools()).tools;
  const uri = _meta.ui.resourceUri;
  expect(uri).toMatch(/^ui:\/\/board\/[\da-f]{12}\.html$/);
  expect(_meta).toEqual({ mine: 1, ui: { more: 2, visibility: ['model'], resourceUri: uri } });
  const ui = {
    csp,
    permissions: { camera: {}, clipboardWrite: {} },
    prefersBorder: false,
    domain: 'a.example',
  };
  const shown = { uri, mimeType: VIEW_TYPE, _meta: { ui } };
  expect((await client.listResources()).resources).toEqual([expect.objectContaining(shown)]);
  expect((await client.readResource({ uri })).contents).toEqual([{ ...shown, text: PAGE }]);
});

test('a URI follows the contents and the options, and not the folder', async () => {
  const apps = [
    { html: fileWith() },
    { html: pathToFileURL(fileWith()) },
    { html: fileWith(`${PAGE}!`) },
    { html: fileWith(), prefersBorder: true },
  ];
  const uris = [];
  for (const app of apps) uris.push(await uriOf((await serve({ board: { app } })).mcp, 'board'));
  expect(uris.map((uri) => uris.indexOf(uri))).toEqual([0, 0, 2, 3]);
});

test('tools share a view, files of one name stay apart, and another version reads as the current one', async () => {
  const [first, second] = ['<p>1', '<p>2'].map((text) => fileWith(text, 'My 看板 Index.html'));
  const { mcp } = await serve({
    a: { app: { html: first } },
    b: { app: { html: first } },
    c: { app: { html: second } },
    d: { app: { html: fileWith() } },
    mine: { kind: 'resource', uri: 'ui://board/0123456789ab.html' },
  });
  const client = await host('2026', mcp);
  const [a, b, c] = await Promise.all(['a', 'b', 'c'].map((tool) => uriOf(mcp, tool)));
  expect([a, (await urisOf(client)).slice(1, -1)]).toEqual([b, [a, c]]);
  expect(await textAt(client, 'ui://board/0123456789ab.html')).toBe('mine');
  expect(a).toMatch(/^ui:\/\/my-index-\w{6}\//);

  expect(await client.readResource({ uri: a })).toMatchObject({ ttlMs: 3_600_000, cacheScope: 'private' });
  for (const [uri, text] of [
    [otherVersion(a), '<p>1'],
    [otherVersion(c), '<p>2'],
  ])
    expect(await client.readResource({ uri })).toMatchObject({ ttlMs: 0, contents: [{ uri, text }] });
  await expect(textAt(client, 'ui://other/0123456789ab.html')).rejects.toThrow('not found');
});

test('a view is for those who may call one of its tools', async () => {
  const [app, hidden, off] = ['shared', 'hidden', 'off'].map((name) => ({
    html: fileWith(`<p>${name}`, `${name}.html`),
  }));
  const { mcp } = await serve(
    {
      read: { app, scopes: ['read'] },
      write: { app },
      hidden: { app: hidden, visible: (caller) => caller.id === 'writer' },
      off: { app: off },
    },
    { service: { auth, tools: { write: { scopes: ['write'] }, off: { enabled: false } } } },
  );
  const [reader, writer, guest] = await Promise.all(
    ['reader', 'writer', 'guest'].map((name) => as(mcp, name)),
  );
  const [shared, secret, ...others] = await urisOf(writer);
  expect([others, await urisOf(reader), await urisOf(guest)]).toEqual([[], [shared], []]);
  expect([await textAt(reader, shared), await textAt(writer, shared)]).toEqual(['<p>shared', '<p>shared']);
  for (const uri of [shared, otherVersion(shared)])
    await expect(textAt(guest, uri)).rejects.toThrow(/scope/i);
  for (const uri of [secret, otherVersion(secret), 'ui://off/0123456789ab.html'])
    await expect(textAt(reader, uri)).rejects.toThrow('not found');
});

test("a path is from the class's module, also for a subclass, or else from the file's folder", async () => {
  @Service()
  class Mine extends Counter {
    @Tool({ app: { html: new URL('../../services/divisions.html', import.meta.url) } })
    other() {}
  }
  const client = await host('2026', (await start({ classes: [Mine] })).mcp);
  const texts = await Promise.all((await urisOf(client)).map((uri) => textAt(client, uri)));
  expect(texts.map((text) => /<title>(.*?)</.exec(text)[1])).toEqual(['Counter', 'Divisions of China']);

  const { mcp } = await serve(
    { board: { app: { html: 'a.html' } } },
    { onDisk: true, files: { 'a.html': PAGE } },
  );
  expect(await textAt(await host('2025', mcp), await uriOf(mcp, 'board'))).toBe(PAGE);
});

describe('a reload', () => {
  const setup = { onDisk: true, files: { 'board.html': PAGE } };

  test('brings a changed file under a new URI, and tells clients', async () => {
    const { mcp, folder, reload } = await serve({ board: { app: { html: './board.html' } } }, setup);
    const client = await host('sse', mcp);
    const told: string[] = [];
    client.fallbackNotificationHandler = async ({ method }) => void told.push(method);
    const [before] = await urisOf(client);
    await reload();
    writeFileSync(join(folder, 'board.html'), '<p>new');
    expect([await textAt(client, before), told]).toEqual([PAGE, []]);

    await reload();
    await until(() => told.length === 2);
    expect(told.toSorted()).toEqual([
      'notifications/resources/list_changed',
      'notifications/tools/list_changed',
    ]);
    const after = (await uiOf(client, 'board')).resourceUri;
    expect(after).not.toBe(before);
    expect([await textAt(client, after), await textAt(client, before)]).toEqual(['<p>new', '<p>new']);

    rmSync(join(folder, 'board.html'));
    await expect(reload()).rejects.toThrow('does not exist');
    expect(await textAt(client, after)).toBe('<p>new');
  });

  test('follows a change of the file by itself with reload.watch', async () => {
    const watching = { ...setup, server: { reload: { watch: true } } };
    const { mcp, folder, logText } = await serve({ board: { app: { html: './board.html' } } }, watching);
    const client = await host('2025', mcp);
    const [uri] = await urisOf(client);
    rmSync(join(folder, 'board.html'));
    await until(() => logText().includes('board.html does not exist'));
    writeFileSync(join(folder, 'board.html'), '<p>new');
    await until(async () => (await urisOf(client))[0] !== uri);
    expect(await textAt(client, uri)).toBe('<p>new');
  });
});

describe('tools from data', () => {
  let isDown = false;
  @Service()
  class Own {
    @Resource({ uri: 'ui://{name}/{file}' })
    template() {}

    @ToolSource({ ttl: 0, views: ['../../docs/examples/counter/counter.html'] })
    tools(caller) {
      if (isDown) throw new Error('The database is down.');
      const app = { html: '../../docs/examples/counter/counter.html' };
      const tools = [
        { name: 'a', app },
        { name: 'b', app },
        { name: 'helper', app: { visibility: ['app'] } },
        { name: 'unlisted', app: { html: '../../services/divisions.html' } },
        { name: 'keys', app: { html: '../../package.json' } },
      ];
      return caller.id === 'reader' ? tools.map((tool) => ({ ...tool, run: () => 1 }) as any) : [];
    }
  }

  test('have views that any replica reads, for their callers alone', async () => {
    const [one, two] = [
      await start({ classes: [Own], service: { auth } }),
      await start({ classes: [Own], service: { auth } }),
    ];
    const reader = await as(one.mcp, 'reader');
    expect(reader.getServerCapabilities()).toMatchObject({ extensions: APPS, resources: {} });
    expect(await namesOf(reader)).toEqual(['a', 'b', 'helper']);
    const headers = { authorization: 'Bearer reader-token-0123456789' };
    expect(await namesOf(await connect('2025', one.mcp, { headers }))).toEqual(['a', 'b']);
    await until(
      () => /divisions\.html is not in the/.test(one.logText()) && /ends in \.html/.test(one.logText()),
    );

    const uri = (await uiOf(reader, 'a')).resourceUri;
    expect(await urisOf(reader)).toEqual([uri]);
    for (const asked of [uri, otherVersion(uri)])
      expect(await textAt(await as(two.mcp, 'reader'), asked)).toContain('<title>Counter');
    const guest = await as(one.mcp, 'guest');
    expect(await urisOf(guest)).toEqual([]);
    await expect(textAt(guest, uri)).rejects.toThrow('not found');

    isDown = true;
    await expect(textAt(await as(two.mcp, 'writer'), uri)).rejects.toThrow('cannot be loaded at present');
  });

  const sourceOf = (views, tools) => ({
    register: (service) =>
      service.register(
        defineSource('own', () => ({ load: () => [], toolSources: [{ name: 'own', views, tools }] })),
      ),
  });

  test("files of one name are each their tenant's own, and follow a reload", async () => {
    const files = { reader: fileWith('<p>reader'), writer: fileWith('<p>writer') };
    const tools = ({ id }) => [{ name: 'board', app: { html: pathToFileURL(files[id]) }, run: () => 1 }];
    const source = sourceOf(Object.values(files), tools);
    const { mcp, reload } = await start({ ...source, onDisk: true, service: { auth } });
    const [reader, writer] = [await as(mcp, 'reader'), await as(mcp, 'writer')];
    const [uri] = await urisOf(reader);
    expect(await textAt(writer, (await urisOf(writer))[0])).toBe('<p>writer');
    await expect(textAt(writer, uri)).rejects.toThrow('not found');

    writeFileSync(files.reader, '<p>new');
    await reload();
    expect(await textAt(reader, uri)).toBe('<p>new');
    rmSync(files.writer);
    await expect(reload()).rejects.toThrow(`the view ${files.writer} of own does not exist`);
  });

  test('a source that lists no views brings no Apps', async () => {
    const source = sourceOf(undefined, () => [{ name: 'board', app: { html: fileWith() }, run: () => 1 }]);
    const cache = { ttl: 1000, scope: 'public' };
    const { mcp, logText } = await start({ ...source, service: { mcp: { cache } } });
    const client = await host('2026', mcp);
    const { extensions, resources } = client.getServerCapabilities();
    expect([extensions, resources]).toEqual([undefined, undefined]);
    expect(await client.request({ method: 'tools/list', params: {} })).toMatchObject({
      tools: [],
      cacheScope: 'public',
    });
    await until(() => logText().includes('but its source has no'));
  });
});
