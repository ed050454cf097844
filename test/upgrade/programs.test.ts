// What was written against a release, on today's build.
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { connect as dial } from 'node:net';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { node, project } from '../support/berth.ts';
import { connect } from '../support/clients.ts';
import { run } from '../support/programs.ts';
import { startRedis, type RedisServer } from '../support/redis.ts';
import { RELEASES } from './builds.ts';
import { configFiles, TOKEN, variablesOf } from './config-files.ts';

/** Arguments, and a part of the answer. A file that serves none of these tools has its first one called. */
const CALLS: Record<string, [object, string]> = {
  current_time: [{ zone: 'Asia/Tokyo' }, '+09:00'],
  find_division: [{ query: '4403' }, '深圳市'],
  greet: [{ name: 'Ann' }, 'Hello, Ann!'],
  can_order: [{ sku: 'tea', count: 12 }, '"possible":true'],
  count_stock: [{ sku: 'tea' }, '"count":12'],
  get_order: [{ id: 'A-1' }, '"total":120'],
  save_note: [{ title: 'a', text: 'b' }, 'Saved.'],
  test_simple_text: [{}, 'simple text'],
  bill: [{ items: [{ name: 'tea', price: 3, count: 2 }] }, '"total":6'],
};

let redis: RedisServer;
beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis?.close());

describe.each(RELEASES)('of $commit', ({ old, today }) => {
  const cwd = today.programs;
  const tool = (path: string) => join(old.root, 'node_modules', path);

  test.each([
    ['examples and services', './tsconfig.json', ['docs/examples', 'services', 'test/classes/typed']],
    [
      'fixtures',
      './test/tsconfig.json',
      ['test/conformance/fixture', 'test/cluster/probe.ts', 'test/interop/mcp-clients/shop.ts'],
    ],
    ['starter project', './starter/tsconfig.json', ['starter']],
  ])(
    "the compiler accepts the %s with today's declarations",
    async (_, base, include) => {
      writeFileSync(join(cwd, 'checked.json'), JSON.stringify({ extends: base, include }));
      const args = [tool('typescript/bin/tsc'), '--project', 'checked.json', '--listFiles'];
      const { code, stdout } = await run(process.execPath, args, { cwd, timeout: 100_000 });
      const lines = stdout.split('\n');
      expect({ code, errors: lines.filter((line) => !line.startsWith('/')).join('\n') }).toEqual({
        code: 0,
        errors: '',
      });
      for (const path of [join(today.root, 'dist/'), ...include.map((each) => join(cwd, each))])
        expect(stdout).toContain(path);
      expect(lines.filter((line) => /\/built\/(dist|framework)\//.test(line))).toEqual([]);
    },
    120_000,
  );

  test.each([
    ['examples', '.', ['docs/examples/', 'test/(http|mcp)/examples']],
    ['starter project', 'starter', []],
  ])(
    'the tests of the %s pass',
    async (_, folder, patterns) => {
      const jest = [tool('jest/bin/jest.js'), '--runInBand', '--json', '--testTimeout=30000', ...patterns];
      const args = ['--experimental-vm-modules', ...jest, `--cacheDirectory=${project({})}`];
      const { code, stdout, stderr } = await run(process.execPath, args, {
        cwd: join(cwd, folder),
        timeout: 100_000,
      });
      expect(code === 0 ? '' : stderr).toBe('');
      expect(JSON.parse(stdout).numPassedTestSuites).toBeGreaterThan(patterns.length);
    },
    120_000,
  );

  test.each(configFiles(old))(
    '%s serves the tools that it did, and answers',
    async (file) => {
      const conf = join(cwd, file);
      const env = await variablesOf(conf, redis.url);
      const namesOf = (tools: { name: string }[]) => tools.map(({ name }) => name);
      const names = namesOf(JSON.parse(await old.berth(['tools', '--json', '--conf', conf], env)));
      const server = await today.serve(conf, env);
      const client = await connect('2026', server.url, { headers: { authorization: `Bearer ${TOKEN}` } });
      expect(namesOf((await client.listTools()).tools)).toEqual(expect.arrayContaining(names));

      const known = names.filter((name) => name in CALLS);
      for (const name of known.length > 0 ? known : [names[0]]) {
        const [args, answer] = CALLS[name] ?? [{}, ''];
        expect((await client.callTool({ name, arguments: args })).content[0].text).toContain(answer);
      }
      expect(await server.stop()).toMatchObject({ code: 0, stderr: '' });
    },
    60_000,
  );

  test('the example of a main program serves its class', async () => {
    const file =
      'server: { service: [{ name: trpc.amc.demo.mcp, ip: 127.0.0.1, protocol: http_no_protocol }] }';
    const conf = join(project({ 'trpc_go.yaml': file }), 'trpc_go.yaml');
    const main = node(['--import', 'mcp-berth/register', 'docs/examples/main.ts', '-conf', conf], { cwd });
    const client = await connect('2025', (await main.printed(/Streamable HTTP: (\S+)\s/))[1]);
    expect((await client.callTool({ name: 'hello' })).content[0].text).toBe('Hello');
  });

  test('the examples of a filter, a plugin, a protocol and bindings work', async () => {
    const file = `server:
  modules: [docs/examples/extensions.ts]
  filter: [slowlog]
  service:
    - { name: a, ip: 127.0.0.1, protocol: lines, modules: [docs/examples/bindings.ts] }
    - { name: b, ip: 127.0.0.1, protocol: http_no_protocol, modules: [docs/examples/greeter.ts] }
plugins: { status: { heartbeat: { every: 50 } } }`;
    writeFileSync(join(cwd, 'extended.yaml'), file);
    const server = await today.serve('extended.yaml');
    const socket = dial(Number((await server.printed(/lines:\/\/127\.0\.0\.1:(\d+)\s/))[1]), '127.0.0.1');
    socket.write('ring\n');
    await once(socket, 'data');
    socket.destroy();
    expect(readFileSync(join(cwd, 'journal.log'), 'utf8')).toBe('rung\n');
    await server.printed(/alive/);
    expect(await server.stop()).toMatchObject({ code: 0, stderr: '' });
  });
});
