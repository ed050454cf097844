import { expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { BERTH, node, project } from '../support/berth.ts';
import { collector, stateless } from './support.ts';

const TOOL = `
import { createRequire } from 'node:module';
import { Service, Tool } from 'mcp-berth';
@Service() export class Probe {
  @Tool() loaded() {
    return { loaded: Object.keys(createRequire(import.meta.url).cache).some((path) => path.includes('@opentelemetry/sdk')) };
  }
}`;

async function callOnce(plugins: object) {
  const service = [{ name: 'probe', protocol: 'http_no_protocol', modules: ['./probe.ts'] }];
  const cwd = project({ 'probe.ts': TOOL, 'mcp_config.yaml': stringify({ server: { service }, plugins }) });
  const { child, printed, exited } = node([BERTH, 'stdio'], { cwd });
  child.stdin.write(`${stateless({ method: 'tools/call', params: { name: 'loaded' } }).body}\n`);
  await printed(/"structuredContent":/);
  child.stdin.end();
  return JSON.parse((await exited).stdout).result.structuredContent.loaded;
}

test('the SDK is loaded only when the file names the plugin, and a stdio server sends its spans before it exits', async () => {
  const otlp = await collector();
  expect(await Promise.all([callOnce({}), callOnce(otlp.plugins())])).toEqual([false, true]);
  expect(otlp.spans()).toMatchObject([
    { name: 'tools/call loaded', attributes: { 'network.transport': 'pipe' } },
  ]);
});
