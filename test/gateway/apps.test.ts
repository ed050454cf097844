// The official example of an App, behind a prefix.
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { connect, launch } from '../support/clients.ts';
import { INSTALL_TIMEOUT, npmPackage } from '../support/programs.ts';
import { HERE, startReplica } from './fleet.ts';

const extensions = { 'io.modelcontextprotocol/ui': { mimeTypes: ['text/html;profile=mcp-app'] } };
const HOST = { capabilities: { extensions } };

let args: string[];
beforeAll(async () => {
  const folder = await npmPackage(join(HERE, 'packages'), '@modelcontextprotocol/server-basic-vanillajs');
  args = [join(folder, 'dist/index.js'), '--stdio'];
}, INSTALL_TIMEOUT);

test("server-basic-vanillajs has its view, and the view's call, when its tool alone is selected", async () => {
  const direct = await launch('2025', args, HERE, HOST);
  const [{ _meta }] = (await direct.listTools()).tools;
  const view = { uri: _meta.ui.resourceUri };
  const { contents } = await direct.readResource(view);
  const { urls } = await startReplica({
    backends: { clock: { command: [process.execPath, ...args], mcp: { start_wait: '25s' } } },
    services: { Main: [{ backend: 'clock', prefix: 'clock_', methods: [{ method: 'get-time' }] }] },
  });
  for (const way of ['2025', '2026'] as const) {
    const host = await connect(way, urls.Main, HOST);
    expect((await host.listTools()).tools).toMatchObject([
      { name: 'clock_get-time', _meta },
      { name: 'get-time', _meta: { ui: { visibility: ['app'] } } },
    ]);
    expect((await host.readResource(view)).contents).toEqual(contents);
    const { structuredContent } = await host.callTool({ name: 'get-time', arguments: {} });
    expect(structuredContent.time).toMatch(/^\d{4}-\d\d-\d\dT/);
  }
}, 120_000);
