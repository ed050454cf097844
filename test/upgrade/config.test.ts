import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { RELEASES, type Build } from './builds.ts';
import { configFiles, variablesOf } from './config-files.ts';
import { expectKept, Surface } from './surface.ts';

/** Each key of the build's schema, by its path. */
function keysOf({ root }: Build) {
  const keys = new Map<string, any>();
  const visit = (path: string, schema: any) => {
    if (typeof schema !== 'object') return;
    keys.set(path, schema);
    for (const [key, inner] of Object.entries(schema.properties ?? {})) visit(`${path}.${key}`, inner);
    visit(`${path}[]`, schema.items);
    visit(`${path}.*`, schema.additionalProperties);
  };
  visit('file', JSON.parse(readFileSync(join(root, 'dist/config.schema.json'), 'utf8')));
  return keys;
}

function surfaceOf(build: Build) {
  const surface = new Surface();
  for (const [path, schema] of keysOf(build)) {
    surface.offers.add(path);
    for (const type of schema.type ?? []) surface.offers.add(`${path} takes ${type}`);
    for (const choice of schema.enum ?? schema.examples ?? []) surface.offers.add(`${path} may be ${choice}`);
    if ('default' in schema) surface.offerJson(`default of ${path}`, schema.default, { values: true });
    for (const key of schema.required ?? []) surface.demands.set(`${path}.${key} is required`, path);
  }
  return surface;
}

describe.each(RELEASES)('since $commit', ({ old, today }) => {
  test('every key has its types, its choices and its default, and none has become required', () => {
    expectKept(surfaceOf(old), surfaceOf(today), [
      'file.server.service[].mcp.state_key',
      'file.server.service[].port takes number',
      'file.plugins.log.*[].formatter may be json',
      'default of file.plugins.store.redis.timeout = 1000',
    ]);
  });

  test('no range of numbers has shrunk', () => {
    const keys = keysOf(today);
    const numbers = [...keysOf(old)].filter(([, schema]) => 'minimum' in schema || 'maximum' in schema);
    const shrunk = numbers.filter(([path, { minimum = -Infinity, maximum = Infinity }]) => {
      return keys.get(path)?.minimum > minimum || keys.get(path)?.maximum < maximum;
    });
    expect(numbers.length).toBeGreaterThan(0);
    expect(shrunk.map(([path]) => path)).toEqual([]);
  });

  // This reaches the defaults that depend on other keys, which the schema cannot state.
  test.each(configFiles(old))('%s means what it meant', async (file) => {
    const conf = join(today.programs, file);
    const env = await variablesOf(conf, 'redis://redis.invalid');
    const [before, now] = [new Surface(), new Surface()];
    const read = async (build: Build) => JSON.parse(await build.berth(['config', '--conf', conf], env));
    before.offerJson('file', await read(old), { values: true });
    now.offerJson('file', await read(today), { values: true });
    expectKept(before, now, ['file.server.service[].protocol = "http_no_protocol"']);
  });
});
