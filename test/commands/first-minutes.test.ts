import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { berth, freePort, project } from '../support/berth.ts';
import { connect, launch } from '../support/clients.ts';
import { until } from '../support/until.ts';

const CONFIG = `
server:
  server: shop
  service:
    - { name: main, ip: 127.0.0.1, port: "\${PORT:-8080}", protocol: http_no_protocol, modules: [./lib/*.ts] }
`;
const tools = (greeting: string) => `
import { Context, RpcError, Service, Tool } from 'mcp-berth';
import { z } from 'zod';
console.log('a banner');
@Service()
export class Shop {
  @Tool({ description: 'Greets', input: z.object({ name: z.string().describe('Whom'), loud: z.boolean().optional() }) })
  greet({ name }, ctx: Context) {
    ctx.progress(1, 2, 'halfway');
    if (name === 'nobody') throw new RpcError(7, 'Nobody is there.');
    return '${greeting} ' + name;
  }
  @Tool()
  async wipe(_, ctx: Context) {
    return ctx.elicit({ message: 'Sure?', schema: z.object({ count: z.number() }) });
  }
}`;
const shop = () => project({ 'mcp_config.yaml': CONFIG, 'lib/shop.ts': tools('Hello') });
const run = (cwd: string, ...args: string[]) => berth(args, { cwd }).exited;

describe('tools and call', () => {
  const cwd = shop();

  test('tools lists each tool with its fields, or as JSON with nothing else on standard output', async () => {
    const [plain, json] = await Promise.all([run(cwd, 'tools'), run(cwd, 'tools', '--json')]);
    expect(plain.stdout).toBe('greet\n  Greets\n    name: string  Whom\n    loud?: boolean\n\nwipe\n');
    expect(JSON.parse(json.stdout).map(({ name }) => name)).toEqual(['greet', 'wipe']);
  });

  test('call prints the result, shows progress, and exits with 1 on a tool error', async () => {
    const [good, bad] = await Promise.all(
      ['there', 'nobody'].map((name) => run(cwd, 'call', 'greet', '--args', JSON.stringify({ name }))),
    );
    expect(good).toMatchObject({ code: 0, stdout: 'Hello there\n', stderr: 'a banner\n[1/2] halfway\n' });
    expect(bad).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('Nobody is there.') });
  });

  test('a question is accepted with --answer, and cancelled without', async () => {
    const [accepted, cancelled] = await Promise.all([
      run(cwd, 'call', 'wipe', '--answer', '{"count": 3}', '--json'),
      run(cwd, 'call', 'wipe'),
    ]);
    expect(JSON.parse(accepted.stdout).structuredContent).toEqual({
      action: 'accept',
      content: { count: 3 },
    });
    expect(JSON.parse(cancelled.stdout)).toEqual({ action: 'cancel' });
  });

  test.each([
    [['call', 'gret'], 'Did you mean "greet"?'],
    [['call', 'greet', '--args', '{name: 1}'], '--args takes a JSON object'],
    [['call'], 'call takes one TOOL'],
    [['serv'], 'Did you mean "serve"?'],
    [['tools', '--verbose'], '--verbose'],
  ])('%j is wrong usage', async (args, message) => {
    expect(await run(cwd, ...args)).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  });
});

test('every command that the overview lists has its own help', async () => {
  const names = [...(await run('.', '--help')).stdout.matchAll(/^ {2}(\w+)/gm)].map(([, name]) => name);
  expect(names).toEqual(['serve', 'stdio', 'dev', 'check', 'config', 'tools', 'call', 'connect', 'init']);
  for (const [i, help] of (await Promise.all(names.map((name) => run('.', name, '--help')))).entries()) {
    expect(help).toMatchObject({ code: 0, stdout: expect.stringContaining(`Usage: berth ${names[i]}`) });
  }
});

describe('connect', () => {
  test("Claude Desktop's entry starts a working server from any folder", async () => {
    const { command, args } = JSON.parse((await run(shop(), 'connect', 'claude-desktop')).stdout).mcpServers
      .shop;
    expect(command).toBe(process.execPath);
    expect((await (await launch('2025', args, project({}))).listTools()).tools).toHaveLength(2);
  });

  test("each editor's entry has the URL, and refers to the token without holding it", async () => {
    const auth = 'auth: { tokens: [{ name: a, token: hidden-value }] }, modules';
    const cwd = project({ 'mcp_config.yaml': CONFIG.replace('modules', auth) });
    const printed = await Promise.all(
      ['claude-code', 'cursor', 'vscode'].map((name) => run(cwd, 'connect', name)),
    );
    const entry = (token) => ({
      url: 'http://127.0.0.1:8080/mcp',
      headers: { Authorization: `Bearer ${token}` },
    });
    expect(printed.map(({ stdout }) => JSON.parse(stdout))).toEqual([
      { mcpServers: { shop: { type: 'http', ...entry('${MCP_TOKEN}') } } },
      { mcpServers: { shop: entry('${env:MCP_TOKEN}') } },
      {
        inputs: [expect.objectContaining({ type: 'promptString', id: 'mcp-token', password: true })],
        servers: { shop: { type: 'http', ...entry('${input:mcp-token}') } },
      },
    ]);
  });
});

test('init writes nothing where it would overwrite a file', async () => {
  const cwd = project({ 'mcp_config.yaml': 'mine' });
  expect(await run(cwd, 'init', '.')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('mcp_config.yaml'),
  });
  expect(readFileSync(join(cwd, 'mcp_config.yaml'), 'utf8')).toBe('mine');
  expect(existsSync(join(cwd, 'package.json'))).toBe(false);
});

test('dev restarts on a change to a module or the file, and survives a syntax error', async () => {
  const cwd = shop();
  const PORT = await freePort();
  const dev = berth(['dev'], { cwd, env: { PORT } });
  const started = (times: number) =>
    until(() => dev.output.stdout.split('MCP over HTTP+SSE').length > times, 25_000);
  const greet = async (path: string) => {
    const client = await connect('2026', `http://127.0.0.1:${PORT}${path}`);
    return (await client.callTool({ name: 'greet', arguments: { name: 'you' } })).content[0].text;
  };
  try {
    await started(1);
    expect(await greet('/mcp')).toBe('Hello you');

    writeFileSync(join(cwd, 'lib/shop.ts'), 'export class {{');
    await dev.printed(/shop\.ts cannot be loaded[^]*Waiting for a change/);
    writeFileSync(join(cwd, 'lib/shop.ts'), tools('Welcome'));
    await started(2);
    expect(await greet('/mcp')).toBe('Welcome you');

    writeFileSync(join(cwd, 'mcp_config.yaml'), CONFIG.replace('modules', 'mcp: { path: /v2 }, modules'));
    await started(3);
    expect(await greet('/v2')).toBe('Welcome you');

    const socket = createServer().listen(join(cwd, 'berth.sock'));
    await once(socket, 'listening');
    writeFileSync(join(cwd, 'out.log'), 'a line');
    mkdirSync(join(cwd, 'lib/new'));
    writeFileSync(join(cwd, 'lib/new/helper.ts'), '');
    await dev.printed(/lib.new.helper\.ts changed/);
    await started(4);
    socket.close();
    await sleep(500);
    expect(dev.output.stderr).not.toMatch(/berth\.sock|out\.log/);
  } finally {
    dev.child.kill('SIGTERM');
  }
  expect((await dev.exited).code).toBe(0);
  await expect(fetch(`http://127.0.0.1:${PORT}/v2`)).rejects.toThrow();
}, 60_000);
