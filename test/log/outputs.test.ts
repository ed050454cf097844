import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { gunzipSync } from 'node:zlib';
import { expect, test } from '@jest/globals';
import type { OutputOptions } from '../../framework/log/logs.ts';
import { parseLines, setUp, until } from './support.ts';

const toFile = (writer_config: OutputOptions['writer_config']): OutputOptions[] => [
  { writer: 'file', formatter: 'json', writer_config },
];
const read = (...path: string[]) => fs.readFileSync(join(...path), 'utf8');
const FILLER = 'x'.repeat(8000);

test('lines are held until the file opens, and folders are made for it', async () => {
  const { logs, log, directory } = setUp(toFile({ log_path: 'a/b', filename: 'app.log' }));
  log.info('early');
  await logs.open();
  log.info('late');
  await logs.close(10_000);
  expect(parseLines(read(directory, 'a/b/app.log')).map((line) => line.M)).toEqual(['early', 'late']);
});

test('logs that are never opened create nothing', async () => {
  const { logs, log, directory } = setUp(toFile({ log_path: 'logs' }));
  log.info('held');
  await logs.close(10_000);
  expect(fs.readdirSync(directory)).toEqual([]);
});

test.each([0, 1])('a path that cannot be written is named, with max_size %d', async (max_size) => {
  const { logs, directory } = setUp(toFile({ max_size }));
  fs.mkdirSync(join(directory, 'trpc.log'));
  await expect(logs.open()).rejects.toThrow(`Cannot write the log file ${join(directory, 'trpc.log')}: `);
  await logs.close(10_000);
});

test('half a line from an earlier run does not spoil the next', async () => {
  const { logs, log, directory } = setUp(toFile({}));
  fs.writeFileSync(join(directory, 'trpc.log'), '{"T":');
  await logs.open();
  log.info('whole');
  await logs.close(10_000);
  expect(JSON.parse(read(directory, 'trpc.log').split('\n')[1]).M).toBe('whole');
});

test('files roll by size and are compressed, and no line is lost or split', async () => {
  const { logs, log, directory, drops } = setUp(toFile({ max_size: 1, compress: true }));
  await logs.open();
  for (let round = 0; round < 3; round++) {
    for (let n = round * 140; n < (round + 1) * 140; n++) log.info('line', { n, FILLER });
    await until(() => fs.readdirSync(directory).filter((name) => name.endsWith('.gz')).length > round);
  }
  await logs.close(10_000);
  const [current, ...rolled] = fs.readdirSync(directory).sort();
  const text =
    rolled.map((name) => gunzipSync(fs.readFileSync(join(directory, name)))).join('') +
    read(directory, current);
  expect(parseLines(text).map((line) => line.n)).toEqual([...Array(420).keys()]);
  expect(drops).toEqual({});
});

test("a file from an earlier day rolls, and yesterday's lines go with it", async () => {
  const { logs, log, directory } = setUp(toFile({ roll_type: 'time', time_unit: 'day' }));
  fs.writeFileSync(join(directory, 'trpc.log'), 'old\n');
  fs.utimesSync(join(directory, 'trpc.log'), 1e9, 1e9);
  await logs.open();
  log.info('new');
  await logs.close(10_000);
  const [current, rolled] = fs.readdirSync(directory).sort();
  expect(rolled).toMatch(/^trpc\.log\.\d{8}-\d{6}\.\d{3}$/);
  expect([parseLines(read(directory, current))[0].M, read(directory, rolled)]).toEqual(['new', 'old\n']);
});

test.each([
  [{ max_backups: 1 }, [3]],
  [{ max_age: 7 }, [2, 3]],
])('%j keeps the newest rolled files and leaves other files alone', async (retention, kept) => {
  const { logs, directory } = setUp(toFile({ max_size: 1, ...retention }));
  const rolled = (day: number) => `trpc.log.2026010${day}-000000.000`;
  for (const name of [rolled(1), rolled(2), rolled(3), 'trpc.log.bak'])
    fs.writeFileSync(join(directory, name), '');
  for (const name of [rolled(1), 'trpc.log.bak']) fs.utimesSync(join(directory, name), 1e9, 1e9);
  await logs.open();
  await logs.close(10_000);
  expect(fs.readdirSync(directory).sort()).toEqual(['trpc.log', ...kept.map(rolled), 'trpc.log.bak']);
});

test('a full disk costs counted lines, and writing resumes', async () => {
  if (!fs.existsSync('/dev/full')) return; // Linux has one.
  const { logs, log, directory, drops } = setUp(toFile({}));
  fs.symlinkSync('/dev/full', join(directory, 'trpc.log'));
  await logs.open();
  log.info('lost');
  log.info('lost');
  await until(() => drops['default/file']);
  fs.rmSync(join(directory, 'trpc.log'));
  log.info('kept');
  await until(() => fs.existsSync(join(directory, 'trpc.log')) && read(directory, 'trpc.log'));
  await logs.close(10_000);
  expect(parseLines(read(directory, 'trpc.log')).map((line) => line.M)).toEqual(['kept']);
  expect(drops).toEqual({ 'default/file': 2 });
});

test('a pipe that nobody reads holds a bounded amount, and close gives up on it', async () => {
  const reader = spawn(process.execPath, ['-e', 'setInterval(() => {}, 1000)']);
  try {
    const { logs, log, drops } = setUp(undefined, { stream: reader.stdin });
    for (let n = 0; n < 3000; n++) {
      log.info(FILLER);
      if (n % 100 === 0) await new Promise(setImmediate);
    }
    expect(drops['default/console']).toBeGreaterThan(1500);
    expect(reader.stdin.writableLength).toBeLessThan(2 ** 21);
    await logs.close(20);
    expect(drops['default/console']).toBeGreaterThan(2800);
  } finally {
    reader.kill();
  }
});

test('a pipe whose reader has gone costs counted lines and raises no error', async () => {
  const script = 'fs.closeSync(0); console.log("closed"); setInterval(() => {}, 1000)';
  const reader = spawn(process.execPath, ['-e', script]);
  try {
    await once(reader.stdout, 'data');
    const { logs, log, drops } = setUp(undefined, { stream: reader.stdin });
    log.info('one');
    await until(() => drops['default/console']);
    log.info('two');
    await logs.close(10_000);
    expect(drops).toEqual({ 'default/console': 2 });
  } finally {
    reader.kill();
  }
});

test('many lines take few writes, and the console is left as it was found', async () => {
  const writes = [];
  const stream = new Writable({
    write(chunk, _encoding, done) {
      writes.push(chunk);
      done();
    },
  });
  const { logs, log } = setUp(undefined, { stream });
  for (let n = 0; n < 1000; n++) log.info('line');
  await logs.close(10_000);
  expect(writes.map((chunk) => parseLines(String(chunk)).length)).toEqual([1000]);
  expect([stream.writableEnded, stream.listenerCount('error')]).toEqual([false, 0]);
});
