import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { createTestClient } from 'mcp-berth/testing';
import { berth, project, ROOT } from '../support/berth.ts';
import { connect } from '../support/clients.ts';
import { startRedis } from '../support/redis.ts';
import { textOf } from '../support/server.ts';
import { fronting, raw, said, upstream } from './support.ts';

const conf = join(ROOT, 'docs/examples/upstream/mcp_config.yaml');

test("berth call reaches the example's upstream through its class", async () => {
  const { code, stdout, stderr } = await berth(['call', 'digest', '--conf', conf]).exited;
  expect({ code, stdout, stderr }).toEqual({ code: 0, stdout: 'welcome: Hello.\n', stderr: '' });
});

test('berth tools lists what the example selects', async () => {
  const { stdout } = await berth(['tools', '--conf', conf]).exited;
  expect(stdout.match(/^\w+/gm)).toEqual(['digest', 'notes_list', 'notes_read', 'save_note']);
});

test('the test client serves what an upstream has', async () => {
  const client = await createTestClient({ text: textOf(fronting(await raw())) });
  expect(said(await client.callTool('echo', { text: 'hi' }))).toBe('hi');
  await client.close();
});

test('berth check starts no upstream, and says what it could not check', async () => {
  const up = await raw();
  const setup = fronting(up, { service: { tools: { later: { timeout: '1m' } } } });
  const { code, stdout } = await berth(['check'], { cwd: project({ 'mcp_config.yaml': textOf(setup) }) })
    .exited;
  expect(code).toBe(0);
  expect(stdout).toContain('expose[0]: not checked against the MCP server up');
  expect(stdout).toContain('not checked, since an MCP server may have them: later');
  expect(up.pids).toEqual([]);
});

test('the complete gateway passes berth check, guards its write and keeps its callers apart', async () => {
  const [cart, redis] = await Promise.all([upstream('2025-http'), startRedis()]);
  try {
    const tokens = {
      ALICE_TOKEN: 'alice-0123456789abcdef0123456789',
      BOB_TOKEN: 'bob-0123456789abcdef0123456789ab',
    };
    const env = {
      ...tokens,
      PORT: 0,
      CART_URL: cart.url,
      CART_KEY: 'key-9f8e7d6c5b4a',
      REDIS_URL: redis.url,
    };
    const run = (command: string) =>
      berth([command, '--conf', 'docs/examples/upstream/gateway.yaml'], { env });
    expect(await run('check').exited).toMatchObject({ code: 0, stderr: '' });
    expect(cart.requests).toEqual([]);

    const server = run('serve');
    const [, url] = await server.printed(/Streamable HTTP: (\S+)/);
    const as = (token: string) => connect('2026', url, { headers: { authorization: `Bearer ${token}` } });
    const [alice, bob] = await Promise.all([as(tokens.ALICE_TOKEN), as(tokens.BOB_TOKEN)]);

    const write = (body: string) => ({ name: 'notes_write', arguments: { title: 'plan', body } });
    await alice.callTool(write('By Alice.'));
    await expect(bob.callTool(write('By Bob.'))).rejects.toThrow(/scope/i);
    expect(said(await bob.callTool({ name: 'notes_read', arguments: { title: 'plan' } }))).toBe('By Alice.');

    for (const client of [alice, bob, alice])
      await client.callTool({ name: 'cart_echo', arguments: { text: 'hi' } });
    const [first, second, third] = cart.requests
      .filter(({ body }) => body?.method === 'tools/call')
      .map(({ headers }) => headers['mcp-session-id']);
    expect(second).not.toBe(first);
    expect(third).toBe(first);
    expect(new Set(cart.requests.map(({ headers }) => headers['x-api-key']))).toEqual(
      new Set([env.CART_KEY]),
    );

    server.child.kill();
    await server.exited;
  } finally {
    await redis.close();
  }
}, 30_000);
