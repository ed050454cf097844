import { spawnSync } from 'node:child_process';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { beforeAll, expect, test } from '@jest/globals';
import { transformSync } from 'oxc-transform';
import { setUp } from './support.ts';

const { directory } = setUp();

// A child process cannot load TypeScript, so it gets a compiled copy of the two folders.
beforeAll(() => {
  const framework = fileURLToPath(new URL('../../framework', import.meta.url));
  for (const name of fs.readdirSync(framework, { recursive: true, encoding: 'utf8' })) {
    if (!/^(log|errors)\W.*\.ts$/.test(name)) continue;
    const { code } = transformSync(name, fs.readFileSync(join(framework, name), 'utf8'));
    fs.mkdirSync(dirname(join(directory, name)), { recursive: true });
    fs.writeFileSync(join(directory, name.replace(/ts$/, 'mjs')), code.replaceAll('.ts"', '.mjs"'));
  }
});

test.each([
  ['runs out of work', '', 0],
  ['exits', 'process.exit(3)', 3],
  ['crashes', 'throw new Error("crash")', 1],
])('lines that wait are written when the process %s', (_how, ending, status) => {
  const script = `
    import { Logs } from './log/logs.mjs';
    const logs = new Logs({ console: process.stdout, secrets: [], onDrop() {} });
    logs.configure('default', [{ writer: 'console' }, { writer: 'file', writer_config: { filename: '${status}.log' } }], '.');
    await logs.open();
    logs.logger().info('first');
    await new Promise(setImmediate);
    logs.logger().info('last');
    ${ending}`;
  const child = spawnSync(process.execPath, ['--input-type=module', '-e', script], {
    cwd: directory,
    encoding: 'utf8',
  });
  expect(child.status).toBe(status);
  expect(child.stdout.match(/first|last/g)).toEqual(['first', 'last']);
  const inFile = fs.readFileSync(join(directory, `${status}.log`), 'utf8').match(/first|last/g);
  expect(inFile.toSorted((a, b) => a.localeCompare(b))).toEqual(['first', 'last']);
});
