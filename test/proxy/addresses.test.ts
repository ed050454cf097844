// A proxy changes the path and the host that the server sees.
import { describe, expect, test } from '@jest/globals';
import { Context, Service, Tool } from 'mcp-berth';
import { z } from 'zod';
import { connect, WAYS } from '../support/clients.ts';
import { announcement, behindNginx, call, connectUser, initialize } from './support.ts';

@Service()
class Greeter {
  @Tool()
  async greet(_: object, ctx: Context) {
    const { content } = await ctx.elicit({ message: 'Who?', schema: z.object({ name: z.string() }) });
    return `Hello, ${content?.name}`;
  }
}

const classes = [Greeter];
const FORWARD_PREFIX = 'proxy_set_header X-Forwarded-Prefix /team;';
const trustPrefix = () => ({ trust_forwarded_prefix: true });

describe('under a path prefix', () => {
  describe.each([
    ['public_url', {}],
    ['trust_forwarded_prefix', { mcp: trustPrefix, directives: FORWARD_PREFIX }],
  ])('with %s', (_, setup) => {
    test.each(WAYS)('a %s client lists, calls and answers a question', async (way) => {
      const { url } = await behindNginx({ classes, ...setup });
      const client = await connectUser(way, url, () => ({ name: 'Ada' }));
      expect((await client.listTools()).tools).toMatchObject([{ name: 'greet' }]);
      expect(await call(way, client, 'greet')).toBe('Hello, Ada');
    });
  });

  test('with neither, Streamable HTTP works and HTTP+SSE posts outside the prefix', async () => {
    const { url } = await behindNginx({ classes, mcp: () => ({}) });
    for (const way of ['2025', '2026'] as const) {
      expect((await (await connect(way, url)).listTools()).tools).toHaveLength(1);
    }
    await expect(connect('sse', url)).rejects.toThrow('404');
  });

  test('public_url is announced in full, whatever prefix is forwarded', async () => {
    const { url } = await behindNginx({
      classes,
      mcp: (endpoint) => ({ public_url: `${endpoint}/`, ...trustPrefix() }),
      directives: 'proxy_set_header X-Forwarded-Prefix /other;',
    });
    expect((await announcement(url)).endpoint).toBe(`${url}/message`);
  });

  test('a forwarded prefix is ignored unless the file trusts it', async () => {
    const { url } = await behindNginx({ classes, mcp: () => ({}), directives: FORWARD_PREFIX });
    expect((await announcement(url)).endpoint).toBe('/mcp/message');
  });

  test.each([
    ['/team/', '/team/mcp/message'],
    ['/a/b', '/a/b/mcp/message'],
    ['/', '/mcp/message'],
    ['//elsewhere.test', '/mcp/message'],
    ['https://elsewhere.test', '/mcp/message'],
  ])('a trusted prefix of %s announces %s', async (prefix, expected) => {
    const directives = `proxy_set_header X-Forwarded-Prefix ${prefix};`;
    const { url } = await behindNginx({ classes, mcp: trustPrefix, directives });
    expect((await announcement(url)).endpoint).toBe(expected);
  });
});

describe('the host that nginx forwards', () => {
  const forward = (host: string) => `proxy_set_header Host ${host}; ${FORWARD_PREFIX}`;

  test.each([
    ['public_url', { public_url: 'https://mcp.example.test/team/mcp' }, 'mcp.example.test'],
    ['public_url with a port', { public_url: 'https://mcp.example.test:8443/team/mcp' }, 'mcp.example.test'],
    ['allowed_hosts', { allowed_hosts: ['mcp.example.test'] }, 'mcp.example.test:8443'],
    ['a wildcard', { allowed_hosts: ['*.example.test'] }, 'mcp.example.test'],
    ['being an address with no port', {}, '$host'],
  ])('is allowed by %s', async (_, mcp, host) => {
    const { url } = await behindNginx({ classes, mcp: () => mcp, directives: forward(host) });
    expect((await initialize(url)).status).toBe(200);
  });

  test.each([
    ['is not listed', {}],
    ['has another port than the listed one', { allowed_hosts: ['mcp.example.test:443'] }],
  ])('is refused, with the key to set, when it %s', async (_, mcp) => {
    const { url } = await behindNginx({
      classes,
      mcp: () => mcp,
      directives: forward('mcp.example.test:8443'),
    });
    const response = await initialize(url);
    expect(response.status).toBe(403);
    expect(await response.text()).toMatch(/mcp\.example\.test:8443.*mcp\.allowed_hosts/);
  });

  test("is an upstream's name by default, which the refusal quotes", async () => {
    const { url } = await behindNginx({ classes, upstream: 'mcp_pool' });
    expect(await (await initialize(url)).text()).toMatch(/mcp_pool.*mcp\.allowed_hosts/);
  });

  test.each(WAYS)("serves a %s client once the upstream's name is listed", async (way) => {
    const mcp = (url: string) => ({ public_url: url, allowed_hosts: ['mcp_pool'] });
    const { url } = await behindNginx({ classes, mcp, upstream: 'mcp_pool' });
    expect(await call(way, await connectUser(way, url, () => ({ name: 'Ada' })), 'greet')).toBe('Hello, Ada');
  });

  test("lets in a page of public_url's origin, and no other", async () => {
    const mcp = () => ({ public_url: 'https://mcp.example.test/team/mcp' });
    const { url } = await behindNginx({ classes, mcp, directives: forward('mcp.example.test') });
    expect((await initialize(url, { origin: 'https://mcp.example.test' })).status).toBe(200);
    expect((await initialize(url, { origin: 'https://other.example.test' })).status).toBe(403);
  });
});
