import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { buildSync } from 'esbuild';
import { Tool } from 'mcp-berth';
import { berth, project } from '../support/berth.ts';
import { fileWith, host, PAGE, serve, textAt, urisOf } from './support.ts';

const html = './a.html';

test.each([
  [html, '"app" of @Tool must be an object'],
  [new URL('file:///a.html'), '"app" of @Tool must be an object'],
  [{}, '"html", "visibility" or both'],
  [{ html: '<p>Hello</p>' }, 'ends in .html'],
  [{ html: 'https://example.com/a.html' }, 'the path or the file: URL'],
  [{ html, prefersBoder: true }, /no option "app.prefersBoder".*prefersBorder/],
  [{ html, csp: { connect_domains: [] } }, /no option "app.csp.connect_domains".*connectDomains/],
  [{ html, permissions: ['camera'] }, '"app.permissions" of @Tool must be an object'],
  [{ html, visibility: [] }, "'model', 'app' or both"],
  [{ visibility: ['app'], csp: {} }, '"app.csp" of @Tool must be beside the "html"'],
  [{ html, csp: { frameDomains: 'https://a.example' } }, 'a list of origins'],
  ...[
    'a.example',
    '*',
    'https://*',
    "'unsafe-eval'",
    'https://a.example; script-src *',
    'https://a.example/?k=1',
  ].map((origin) => [{ html, csp: { resourceDomains: [origin] } }, `"${origin}" is not one`]),
])('the option %j is refused', (app: any, message: any) => {
  expect(() => Tool({ app })).toThrow(message);
});

test.each([
  ['does not exist', () => `${fileWith()}.html`],
  ['is a folder', () => dirname(fileWith(PAGE, 'a.html/index.html'))],
  ['is empty', () => fileWith('\uFEFF \r\n')],
  ['is larger than 5 MiB', () => fileWith(PAGE.padEnd(5 * 1024 * 1024))],
  ['is not UTF-8 text, in line 2', () => fileWith(Buffer.from('<p>\nCafé', 'latin1'))],
  ['is not UTF-8 text, in line 1', () => fileWith(Buffer.from(PAGE, 'utf16le'))],
  ['is not HTML', () => fileWith('{\\rtf1\\ansi <p>Hello</p>}')],
])('a server does not start if a view %s', async (fault, make) => {
  const path = make();
  await expect(serve({ board: { app: { html: path } } })).rejects.toThrow(`its view ${path} ${fault}`);
});

test('a server does not start if app and meta both name a view', async () => {
  const board = { app: { html: fileWith() }, meta: { ui: { resourceUri: 'ui://mine' } } };
  await expect(serve({ board })).rejects.toThrow('both set ui.resourceUri');
});

test.each([
  ['UTF-8 with a mark', Buffer.from(`\uFEFF${PAGE}`), PAGE],
  ['UTF-16', Buffer.from(`\uFEFF${PAGE}`, 'utf16le'), PAGE],
  ['a bundle with odd characters', Buffer.from(`${PAGE}\r\n\uFFFD\0`), `${PAGE}\r\n\uFFFD\0`],
])('%s is read', async (_, bytes, text) => {
  const client = await host('2026', (await serve({ board: { app: { html: fileWith(bytes) } } })).mcp);
  expect(await textAt(client, (await urisOf(client))[0])).toBe(text);
});

async function warningsOf(page: string, csp?: object) {
  const { server, logText } = await serve({ board: { app: { html: fileWith(page), csp } } });
  await server.close();
  return Array.from(
    logText().matchAll(/board\.html (has no doctype|loads .*?(?=, (?:but|which) a host))/g),
    ([, what]) => what,
  );
}

test('what a host would not load is warned of', async () => {
  const page = `<link href=./a.css rel=stylesheet><SCRIPT SRC='/assets/a.js'></SCRIPT>
    <style>@import "https://fonts.example/css?key=secret"; p { background: url( b.png ) }</style>
    <img alt="a > b" src="//images.example/a.png"><img src="https://cdn.example:8443/a.png"><p style="background: url('c.png')">
    <iframe src="https://cdn.example/a"></iframe>`;
  expect(await warningsOf(page, { resourceDomains: ['https://cdn.example'] })).toEqual([
    'has no doctype',
    'loads ./a.css, /assets/a.js, b.png and 1 more',
    'loads from https://fonts.example, https://images.example, https://cdn.example:8443',
    'loads from https://cdn.example',
  ]);
});

test('what it would load, or never asks for, is not', async () => {
  const page = `<!DOCTYPE html><base href="https://cdn.example/app/"><link rel="icon" href="https://other.example/a.ico">
    <!-- <script src="https://other.example/old.js"></script> --><a href="https://other.example">a</a>
    <script src="main.js"></script><script>document.write('<img src="https://other.example/a.png">')</script>
    <style>/* url(https://other.example) */ p { fill: url(#a); mask: url("data:image/svg+xml,<a b='url(//c)'/>") }</style>
    <img src="https://a.b.images.example/a.png" :src="photo" data-src="https://other.example"><img src="">
    <noscript><img src="https://other.example/a.gif"></noscript><p x-html="a > b ? '<img src=//c>' : ''">
    <style>@namespace url(http://www.w3.org/1999/xhtml); .a\\'b { mask: url("data:,<a b=\\"url(//c)\\" d='url(//c)'/>") }</style>
    <img src="data:image/svg+xml,<svg><g style='fill:url(//c)'/></svg>">`;
  const resourceDomains = ['https://CDN.example:443/app/', 'https://*.images.example'];
  expect(await warningsOf(page, { resourceDomains, baseUriDomains: ['https://cdn.example'] })).toEqual([]);
});

const BOARD = `import { Service, Tool } from 'mcp-berth';
@Service() export class Board { @Tool({ app: { html: './board.html' } }) board() {} }`;
const serving = (modules: string) =>
  `server: { service: [{ name: trpc.a.b.C, ip: 127.0.0.1, port: 0, protocol: http_no_protocol, modules: ['${modules}'] }] }`;

test('berth check looks beside a compiled module', async () => {
  const cwd = project({
    'mcp_config.yaml': serving('./out/board.mjs'),
    'src/board.ts': BOARD,
    'src/board.html': PAGE,
  });
  const tsconfigRaw = { compilerOptions: { experimentalDecorators: true } };
  buildSync({ absWorkingDir: cwd, entryPoints: ['src/board.ts'], outfile: 'out/board.mjs', tsconfigRaw });
  const { code, stdout, stderr } = await berth(['check'], { cwd }).exited;
  expect([code, stdout + stderr]).toEqual([
    1,
    expect.stringMatching(/out\/board\.html does not exist\s+.*copy the file/),
  ]);
});

test('berth dev waits for a missing view, and restarts when it comes', async () => {
  const cwd = project({ 'mcp_config.yaml': serving('./a b%20/*'), 'a b%20/board.ts': BOARD });
  const { child, printed, exited } = berth(['dev'], { cwd });
  try {
    await printed(/Waiting for a change/);
    writeFileSync(join(cwd, 'a b%20/board.html'), PAGE);
    const client = await host('2026', (await printed(/Streamable HTTP: (\S+)/))[1]);
    expect(await textAt(client, (await urisOf(client))[0])).toBe(PAGE);
  } finally {
    child.kill('SIGTERM');
    await exited;
  }
}, 60_000);
