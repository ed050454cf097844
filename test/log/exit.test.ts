import { spawnSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { setUp } from './support.ts';

const { directory } = setUp();

const LOGS = new URL('../../framework/log/logs.ts', import.meta.url).href;
const LOADER = new URL('../../dist/cli/loader/register.js', import.meta.url).href;

test.each([
  ['runs out of work', '', 0],
  ['exits', 'process.exit(3)', 3],
  ['crashes', 'throw new Error("crash")', 1],
])('lines that wait are written when the process %s', (_how, ending, status) => {
  const script = `
    import { Logs } from '${LOGS}';
    const logs = new Logs({ console: process.stdout, secrets: [], onDrop() {} });
    logs.configure('default', [{ writer: 'console' }, { writer: 'file', writer_config: { filename: '${status}.log' } }], '.');
    await logs.open();
    logs.logger().info('first');
    await new Promise(setImmediate);
    logs.logger().info('last');
    ${ending}`;
  const child = spawnSync(process.execPath, ['--import', LOADER, '--input-type=module', '-e', script], {
    cwd: directory,
    encoding: 'utf8',
  });
  expect(child.status).toBe(status);
  expect(child.stdout.match(/first|last/g)).toEqual(['first', 'last']);
  const inFile = fs.readFileSync(join(directory, `${status}.log`), 'utf8').match(/first|last/g);
  expect(inFile.toSorted((a, b) => a.localeCompare(b))).toEqual(['first', 'last']);
});
