import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { run } from '../support/programs.ts';
import { RELEASES, type Build } from './builds.ts';
import { expectKept, Surface } from './surface.ts';

/** A line for each command in the help, with all of its flags. `--help` ends it once they have been parsed. */
async function commandLines(build: Build) {
  const lines: string[] = [];
  for (const [, name, argument] of (await build.berth(['--help'])).matchAll(
    /^ {2}([a-z][\w-]*)( [A-Z]+)?/gm,
  )) {
    const flags = (await build.berth([name, '--help'])).match(/(?<=^ {2})--[\w-]+( [A-Z]+\b)?/gm);
    const written = flags.map((flag) => flag.replace(' ', '='));
    lines.push(`${name}${argument ?? ''} ${written.join(' ')}`);
  }
  return lines;
}

describe.each(RELEASES)('since $commit', ({ old, today }) => {
  const exitCode = async (line: string) =>
    (await run(process.execPath, [today.command, ...line.split(' ')], { cwd: today.programs })).code;

  test('every command takes each of its flags', async () => {
    const lines = await commandLines(old);
    expect(lines).toContainEqual(expect.stringMatching(/^call TOOL --args=JSON .*--json .*--help$/));
    expect(await exitCode('serve --made-up --help')).toBe(2);

    const unlisted = ['--version', '-v', '-h', 'help serve', 'serve -conf FILE -h'];
    const refused = [];
    for (const line of [...lines, ...unlisted]) if ((await exitCode(line)) !== 0) refused.push(line);
    expect(refused).toEqual([]);
  }, 120_000);

  test.each([
    ['check', 'output.services[].name'],
    ['tools', 'output[].inputSchema'],
    ['call greet --args {"name":"Ann"}', 'output.content[].text'],
    ['connect cursor', 'output.mcpServers'],
    ['connect vscode --stdio', 'output.servers'],
    ['connect claude-code', 'output.mcpServers'],
    ['connect claude-desktop', 'output.mcpServers'],
  ])('berth %s --json prints the keys that it did', async (line, sample) => {
    const keysOf = async (build: Build) => {
      const conf = join(build.programs, 'docs/examples/greeter.yaml');
      const output = await build.berth([...line.split(' '), '--json', '--conf', conf]);
      const surface = new Surface();
      surface.offerJson('output', JSON.parse(output), { values: false });
      return surface;
    };
    expectKept(await keysOf(old), await keysOf(today), [sample]);
  });
});
