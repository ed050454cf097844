import { existsSync, readFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import { describe, test } from '@jest/globals';
import { RELEASES, type Build } from './builds.ts';
import { expectKept, Surface } from './surface.ts';
import { readTypes, type Entry } from './type-surface.ts';

/** Imports each entry of the package's `exports`. */
async function load(build: Build) {
  const { exports, bin } = JSON.parse(readFileSync(join(build.root, 'package.json'), 'utf8'));
  const surface = new Surface();
  const typed: Record<string, Entry> = {};
  for (const [name, file] of Object.entries<string>(bin))
    if (existsSync(join(build.root, file))) surface.offers.add(`the command ${name}`);
  for (const [path, { types }] of Object.entries<{ types?: string }>(exports)) {
    const entry = posix.join('mcp-berth', path);
    const kinds: Record<string, string> = await build.evaluate(`
      const loaded = await import('${entry}', { with: ${entry.endsWith('.json') ? "{ type: 'json' }" : '{}'} });
      console.log(JSON.stringify({ ...loaded }, (key, value) => (key ? typeof value : value)));`);
    surface.offers.add(entry);
    for (const [name, kind] of Object.entries(kinds)) surface.offers.add(`${entry} ${name}: ${kind}`);
    if (types) typed[entry] = { types, values: Object.keys(kinds) };
  }
  return { surface, typed };
}

describe.each(RELEASES)('since $commit', ({ old, today }) => {
  test('every entry of the package loads, with each of its values', async () => {
    expectKept((await load(old)).surface, (await load(today)).surface, [
      'the command berth',
      'mcp-berth createServer: function',
      'mcp-berth/register',
      'mcp-berth/config.schema.json default: object',
    ]);
  }, 120_000);

  test('no type has lost a member, a parameter or an alternative, or asks more of its user', async () => {
    const released = readTypes(old.root, (await load(old)).typed);
    expectKept(released, readTypes(today.root, (await load(today)).typed, released), [
      'mcp-berth exports PluginHost',
      'mcp-berth/testing exports TestClient',
      'typeof Code.Validation: 51',
      'typeof Content.text(0): string',
      'Context.notify(0): "emergency"',
      'ServerOptions.conf: undefined',
      'ToolOptions.description: string',
      'Config.server.service<0>: ServiceConfig',
      'ServiceConfig.timeout: number',
    ]);
  }, 120_000);
});
