import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll } from '@jest/globals';
import { AccessLog, type AccessLogOptions } from '../../framework/log/access-log.ts';
import { Logs, type OutputOptions } from '../../framework/log/logs.ts';

const root = mkdtempSync(join(tmpdir(), 'berth-log-'));
afterAll(() => rmSync(root, { recursive: true, force: true }));

export const body = (text: string) => ({ text, size: Buffer.byteLength(text) });

export function setUp(
  outputs: OutputOptions[] = [{ writer: 'console', formatter: 'json' }],
  { secrets = [], stream }: { secrets?: string[]; stream?: NodeJS.WritableStream } = {},
) {
  let written = '';
  const drops: Record<string, number> = {};
  const directory = mkdtempSync(join(root, 'case-'));
  const logs = new Logs({
    console:
      stream ??
      new Writable({
        write(chunk, _encoding, done) {
          written += chunk;
          done();
        },
      }),
    secrets,
    onDrop: (logger, writer, lines) =>
      (drops[`${logger}/${writer}`] = (drops[`${logger}/${writer}`] ?? 0) + lines),
  });
  logs.configure('default', outputs, directory);
  const text = async () => {
    await logs.close(10_000);
    return written;
  };
  const access = (options: Partial<AccessLogOptions> = {}) =>
    new AccessLog(logs, 'shop', {
      enabled: true,
      level: 'info',
      logger: 'default',
      max_body: 4096,
      redact: [],
      show: [],
      ...options,
    });
  const lines = async () => parseLines(await text());
  return { logs, log: logs.logger(), directory, drops, soFar: () => written, text, lines, access };
}

export function parseLines(text: string) {
  return text
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line));
}

export async function until(condition: () => unknown) {
  for (const deadline = Date.now() + 20_000; !condition(); await sleep(5)) {
    if (Date.now() > deadline) throw new Error(`Never held: ${String(condition)}`);
  }
}
