// The official clients sign in at a real authorization server.
import { expect, jest, test } from '@jest/globals';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { Client as Client1 } from '@modelcontextprotocol/sdk/client/index.js';
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js';
import { StreamableHTTPClientTransport as Streamable1 } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { request } from 'node:http';
import type { Way } from '../support/clients.ts';
import { startAuthorizationServer, UserAgent } from './authorization-server.ts';
import { listen, skipAhead, startShop } from './support.ts';

/** The shop as clients reach it: through a proxy that forwards `prefix` alone, and strips it. */
async function setUp(prefix: string) {
  jest.spyOn(console, 'warn').mockImplementation(() => undefined);
  const proxy = await listen((req, res) => {
    if (!req.url.startsWith(prefix)) return res.writeHead(404).end();
    const { method, headers } = req;
    const forward = request(shop.url + req.url.slice(prefix.length), { method, headers }, (answer) => {
      res.writeHead(answer.statusCode, answer.headers).flushHeaders();
      answer.on('error', () => res.destroy()).pipe(res);
    });
    req.pipe(forward.on('error', () => res.destroy()));
  });
  const public_url = `${proxy.url}${prefix}/mcp`;
  const auth = { jwt: { issuer: await startAuthorizationServer() }, scopes: ['read'] };
  const shop = await startShop({ service: { auth, mcp: { public_url } } });
  return public_url;
}

async function signIn(way: Way, url: string, agent: UserAgent) {
  const attempt = () => {
    const info = { name: 'test', version: '1' };
    const options = { authProvider: agent as any };
    const client: any =
      way === '2026'
        ? new Client(info, { versionNegotiation: { mode: { pin: '2026-07-28' } } })
        : new Client1(info);
    const transport: any =
      way === 'sse'
        ? new SSEClientTransport(new URL(`${url}/sse`), options)
        : new (way === '2026' ? StreamableHTTPClientTransport : Streamable1)(new URL(url), options);
    const { callback } = agent;
    const finish = () => {
      expect(agent.callback).not.toBe(callback);
      return transport.finishAuth(way === '2026' ? agent.callback : agent.callback.get('code'));
    };
    return { client, finish, connected: client.connect(transport) };
  };
  const first = attempt();
  await expect(first.connected).rejects.toThrow();
  await first.finish();
  await first.client.close();
  const second = attempt();
  await second.connected;
  return second;
}

const callerOf = async (client: any) =>
  JSON.parse((await client.callTool({ name: 'whoami' })).content[0].text);

test.each([
  ['2025', ''],
  ['2026', ''],
  ['2025', '/shop'],
  ['2026', '/shop'],
] as const)('a %s client signs in under the prefix "%s", and steps up after a 403', async (way, prefix) => {
  const url = await setUp(prefix);
  const agent = new UserAgent('known');
  const { client, finish } = await signIn(way, url, agent);
  try {
    expect(await callerOf(client)).toMatchObject({ id: 'user-1', scopes: ['read'], claims: { aud: url } });
    await expect(client.callTool({ name: 'refund' })).rejects.toThrow();
    await finish();
    expect((await client.callTool({ name: 'refund' })).content[0].text).toBe('secret refund');
    expect(agent.asked).toEqual(['read', 'read write']);
  } finally {
    await client.close();
  }
});

test.each(['sse', '2025', '2026'] as const)(
  'a %s client registers, signs in, renews an expired token and carries on',
  async (way) => {
    const agent = new UserAgent('registering');
    const { client } = await signIn(way, await setUp(''), agent);
    try {
      const before = await callerOf(client);
      skipAhead(11 * 60_000);
      expect((await callerOf(client)).claims.exp).toBeGreaterThan(before.claims.exp);
      expect(agent.asked).toHaveLength(1);
    } finally {
      await client.close();
    }
  },
);
