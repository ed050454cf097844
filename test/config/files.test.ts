import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { configCommand } from '../../framework/cli/commands/config.ts';
import { readConfig } from '../../framework/config/read-config.ts';
import { places, thrown } from './support.ts';

let cwd;
beforeEach(() => {
  cwd = mkdtempSync(join(tmpdir(), 'berth-config-'));
});
afterEach(() => {
  jest.restoreAllMocks();
  rmSync(cwd, { recursive: true });
});

function save(content, name = 'mcp_config.yaml') {
  writeFileSync(join(cwd, name), content);
  return join(cwd, name);
}

test('the file is the one named, else mcp_config.yaml, else trpc_go.yaml', () => {
  expect(thrown(() => readConfig({ cwd })).message).toContain('no mcp_config.yaml or trpc_go.yaml');
  save('', 'trpc_go.yaml');
  expect(readConfig({ cwd }).path).toBe('trpc_go.yaml');
  save('');
  expect(readConfig({ cwd }).path).toBe('mcp_config.yaml');
  expect(readConfig({ conf: save('', 'other.yaml') }).directory).toBe(cwd);
  expect(thrown(() => readConfig({ cwd, conf: 'gone.yaml' })).message).toContain('there is no file');
  expect(thrown(() => readConfig({ conf: cwd })).message).toContain('folder');
});

const TEXT = '# 订单服务\nserver:\n  app: 商店  # 应用\n  server: |\n    a\n    b\n  timout: 1\n';
const GBK = Buffer.from([0xb6, 0xa9, 0xb5, 0xa5]);

test.each([
  ['a BOM', `\uFEFF${TEXT}`],
  ['CRLF', TEXT.replaceAll('\n', '\r\n')],
  ['CR', TEXT.replaceAll('\n', '\r')],
  ['UTF-16LE', Buffer.from(`\uFEFF${TEXT}`, 'utf16le')],
  ['UTF-16BE', Buffer.from(`\uFEFF${TEXT}`, 'utf16le').swap16()],
  ['a comment in GBK', Buffer.concat([Buffer.from('# '), GBK, Buffer.from(TEXT)])],
])('a file with %s gives the same values and lines', (_name, content) => {
  const file = readConfig({ conf: save(content) });
  expect(file.config.server).toMatchObject({ app: '商店', server: 'a\nb\n' });
  expect(places(file)).toEqual(['warning 7 server.timout']);
});

test.each([
  ['a value in GBK', Buffer.concat([Buffer.from('server:\n  app: '), GBK])],
  ['UTF-16 without a BOM', Buffer.from(TEXT, 'utf16le')],
])('%s is refused, and the fix is UTF-8', (_name, content) => {
  expect(thrown(() => readConfig({ conf: save(content) })).problems[0].fix).toContain('UTF-8');
});

test('the config command prints masked JSON, with warnings apart, and nothing after an error', () => {
  const stdout = jest.spyOn(process.stdout, 'write').mockReturnValue(true);
  const stderr = jest.spyOn(process.stderr, 'write').mockReturnValue(true);
  const conf = save('server:\n  admin: { token: hunter2 }\n  filter: [not_known]\n  ap: a');
  expect(configCommand({ conf })).toBe(0);
  expect(JSON.parse(stdout.mock.calls[0][0]).server).toMatchObject({
    admin: { token: '[redacted]' },
    filter: ['not_known'],
  });
  expect(stderr.mock.calls).toEqual([[expect.stringContaining(`${conf}:4: warning: server.ap: `)]]);

  save('server: { timeout: soon }');
  expect(thrown(() => configCommand({ conf })).message).toContain(':1: error: server.timeout');
  expect(stdout).toHaveBeenCalledTimes(1);
});
