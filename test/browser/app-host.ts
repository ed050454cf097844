// A host of MCP Apps in Chromium: the official AppBridge around a sandboxed frame that has the view's own CSP.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect } from '@jest/globals';
import { build } from 'esbuild';
import { open } from './chromium.ts';

const VIEW_TYPE = 'text/html;profile=mcp-app';
/** The capabilities of a client that shows Apps. */
export const WITH_APPS = { extensions: { 'io.modelcontextprotocol/ui': { mimeTypes: [VIEW_TYPE] } } };

const PAGE = `<!doctype html><meta charset="utf-8"><title>Host</title>
<style>body { margin: 16px } iframe { display: block; width: 100%; height: 0; border: 0 }</style>
<iframe title="View" sandbox="allow-scripts allow-forms"></iframe><script type="module" src="/host.js"></script>`;

const SCRIPT = `
import { AppBridge, PostMessageTransport, buildAllowAttribute } from '@modelcontextprotocol/ext-apps/app-bridge';
window.mount = async ({ path, permissions, hostContext, capabilities }) => {
  const frame = document.querySelector('iframe');
  document.documentElement.style.colorScheme = hostContext.theme;
  const bridge = new AppBridge(null, { name: 'test-host', version: '1' }, capabilities, { hostContext });
  window.bridge = bridge;
  bridge.oncalltool = (params) => window.callTool(params);
  bridge.onsizechange = ({ height }) => (frame.style.height = height + 'px');
  const ready = new Promise((resolve) => (bridge.oninitialized = resolve));
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.allow = buildAllowAttribute(permissions);
  frame.src = path;
  await ready;
};`;

/** By path: the headers and the body. */
const files = new Map<string, [Record<string, string>, string]>();
const site = createServer((req, res) => {
  const [headers, body] = files.get(req.url) ?? [];
  res.writeHead(headers ? 200 : 404, headers).end(body);
});

beforeAll(async () => {
  const resolveDir = fileURLToPath(new URL('.', import.meta.url));
  const stdin = { contents: SCRIPT, resolveDir };
  const { outputFiles } = await build({ stdin, bundle: true, format: 'esm', minify: true, write: false });
  files.set('/', [{ 'content-type': 'text/html' }, PAGE]);
  files.set('/host.js', [{ 'content-type': 'text/javascript' }, outputFiles[0].text]);
  await once(site.listen(0, '127.0.0.1'), 'listening');
}, 90_000);

afterAll(() => site.close().closeAllConnections());

/** No network but for what the view declares. */
function policyOf(csp: Record<string, string[]> = {}): string {
  const allowed = (list: string, otherwise = '') => csp[list]?.join(' ') || otherwise;
  return [
    "default-src 'none'",
    ...['script', 'style'].map((kind) => `${kind}-src 'unsafe-inline' ${allowed('resourceDomains')}`),
    ...['img', 'media'].map((kind) => `${kind}-src data: ${allowed('resourceDomains')}`),
    `font-src ${allowed('resourceDomains', "'none'")}`,
    `connect-src ${allowed('connectDomains', "'none'")}`,
    `frame-src ${allowed('frameDomains', "'none'")}`,
    `base-uri ${allowed('baseUriDomains', "'none'")}`,
  ].join('; ');
}

interface Showing {
  /** Members of the host's context, such as `theme`. */
  context?: object;
  /** What the host tells the view that it can do. */
  capabilities?: object;
  width?: number;
  /** Whether the tool is left uncalled, so that the view waits. */
  pending?: boolean;
}

/**
 * Does what a host does when a model calls the tool `name`, through an official `client` that has `WITH_APPS`.
 * `calls` fills with the view's own calls, and the page's `bridge` is the AppBridge.
 */
export async function showApp(client, name: string, args: object = {}, showing: Showing = {}) {
  const { context, capabilities = { serverTools: {} }, width = 640, pending } = showing;
  const { tools } = await client.listTools();
  const tool = tools.find((each) => each.name === name);
  const { contents } = await client.readResource({ uri: tool._meta.ui.resourceUri });
  expect(contents.map(({ mimeType }) => mimeType)).toEqual([VIEW_TYPE]);
  const [{ text, blob, _meta }] = contents;
  const path = `/view-${files.size}`;
  files.set(path, [
    { 'content-type': 'text/html; charset=utf-8', 'content-security-policy': policyOf(_meta?.ui?.csp) },
    text ?? Buffer.from(blob, 'base64').toString(),
  ]);

  const { port } = site.address() as AddressInfo;
  const page = await open(`http://127.0.0.1:${port}/`, {
    viewport: { width, height: 720 },
    deviceScaleFactor: process.env.SCREENSHOTS ? 2 : 1,
  });
  const calls: { name: string; arguments?: object }[] = [];
  await page.exposeFunction('callTool', (params) => {
    calls.push({ name: params.name, arguments: params.arguments });
    const called = tools.find((each) => each.name === params.name);
    if (!called || called._meta?.ui?.visibility?.includes('app') === false)
      throw new Error(`A view may not call ${params.name}.`);
    return client.callTool(calls.at(-1));
  });
  const hostContext = { theme: 'light', toolInfo: { tool }, ...context };
  const mounting = { path, permissions: _meta?.ui?.permissions, hostContext, capabilities };
  await page.evaluate((given) => (globalThis as any).mount(given), mounting);
  /** Calls a method of the AppBridge. */
  const bridge = (method: string, params: object) =>
    page.evaluate(([key, given]) => (globalThis as any).bridge[key](given), [method, params] as const);
  if (!pending) {
    await bridge('sendToolInput', { arguments: args });
    await bridge('sendToolResult', await client.callTool({ name, arguments: args }));
  }
  return { page, view: page.frameLocator('iframe'), calls, bridge };
}
