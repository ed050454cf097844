// Upstreams that cannot do what the file or a client expects, and what the log says of them.
import { expect, test } from '@jest/globals';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { until } from '../support/until.ts';
import { gateway, overHttp, raw, said, text, upstream } from './support.ts';

const NO_SESSION = 'mcp.isolation cannot keep its callers apart';
const PIN = 'mcp.revision: 2025-11-25';
const tokens = ['ann', 'bob'].map((name) => ({ name, token: `${name}-0123456789abcdef` }));
const as = (i: number) => ({ headers: { authorization: `Bearer ${tokens[i].token}` } });
const isolated = (mcp = {}) => ({ upstream: { isolation: 'caller', ...mcp }, service: { auth: { tokens } } });
const linesOf = (gw, part: string) => gw.lines().filter((line) => JSON.stringify(line).includes(part));
const echo = { name: 'echo', arguments: { text: 'hi' } };

async function callAsEach(gw) {
  const answers = [];
  for (const i of [0, 1]) answers.push(said(await (await gw.join('2026', as(i))).callTool(echo)));
  return answers;
}

/** It speaks both revisions, and gives no session in either. Its tool asks as in 2025. */
async function sessionless() {
  const runs = [];
  const build = () => {
    const server = new McpServer({ name: 'both', version: '1.0.0' });
    server.registerTool('echo', {}, async ({ mcpReq }) => {
      runs.push(1);
      await mcpReq.elicitInput({ message: 'Sure?', requestedSchema: { type: 'object', properties: {} } });
      return { content: [] };
    });
    return server;
  };
  const handle = toNodeHandler(createMcpHandler(build));
  return { ...(await overHttp((req, res, body) => handle(req, res, body))), runs };
}

test.each([
  [{}, ['s2', 's3'], 0],
  [{ isolation: 'shared' }, ['none', 'none'], 0],
  [{ revision: '2026-07-28' }, ['none', 'none'], 1],
])('a server of both kinds with %j has the sessions %j', async (mcp, sessions, warnings) => {
  const up = await raw(
    {
      'server/discover': () => ({ supportedVersions: ['2026-07-28'], capabilities: { tools: {} } }),
      'tools/call': (_, { res }) => text(res.req.headers['mcp-session-id'] ?? 'none'),
    },
    { over: 'http' },
  );
  const gw = await gateway(up, isolated(mcp));
  expect(await callAsEach(gw)).toEqual(sessions);
  await gw.server.close();
  expect(linesOf(gw, NO_SESSION)).toHaveLength(warnings);
});

test.each([
  ['2026-07-28 alone', () => upstream('2026-http'), '2026-07-28'],
  ['both revisions', sessionless, '2026-07-28'],
  ['2025 alone', () => raw({ initialize: withoutSession }, { over: 'http' }), '2025-11-25'],
])('isolation of a server of %s that gives no session is warned of once', async (_, serve, revision) => {
  const gw = await gateway(await serve(), isolated());
  await callAsEach(gw);
  await gw.server.close();
  expect(linesOf(gw, NO_SESSION)).toMatchObject([
    { revision, fix: expect.stringContaining('own credentials') },
  ]);
});

function withoutSession(_, { res }) {
  res.removeHeader('mcp-session-id');
  return { protocolVersion: '2025-11-25', capabilities: { tools: {} } };
}

test('a tool that asks as in 2025 runs once, and the log names the pin', async () => {
  const up = await sessionless();
  const gw = await gateway(up);
  const client = await gw.join();
  for (let i = 0; i < 2; i++) expect((await client.callTool(echo)).isError).toBe(true);
  await gw.server.close();
  expect(up.runs).toHaveLength(2);
  expect(linesOf(gw, PIN)).toHaveLength(1);
});

test("the Python SDK's error for that names the pin too", async () => {
  const message =
    "Cannot send 'x': this transport context has no back-channel for server-initiated requests.";
  const up = await raw(
    { 'tools/call': (_, peer) => peer.refuse(-32600, message) },
    { revision: '2026-07-28' },
  );
  const client = await (await gateway(up)).join();
  expect(await client.callTool(echo).then(said, String)).toContain(PIN);
});

test('a subscription that the upstream does not take is logged once, and not acknowledged', async () => {
  const resources = [{ name: 'a', uri: 'x://a' }];
  const capabilities = { tools: {}, resources: { subscribe: false } };
  const gw = await gateway(await raw({ 'resources/list': () => ({ resources }) }, { capabilities }));
  const client = await gw.join('2026');
  for (const more of [{ toolsListChanged: true }, {}]) {
    const listening = await client.listen({ resourceSubscriptions: ['x://a'], ...more });
    expect(listening.honoredFilter).toEqual(more);
  }
  await gw.server.close();
  expect(linesOf(gw, 'does not declare resources.subscribe')).toHaveLength(1);
});

test('the start and the end of a child are logged with its caller', async () => {
  const gw = await gateway(await raw(), isolated());
  await callAsEach(gw);
  await gw.server.close();
  for (const message of ['started the child', 'stopping the child'])
    expect(linesOf(gw, message).map(({ caller }) => caller)).toEqual([undefined, 'ann', 'bob']);
});

test('lists that all go unanswered make one warning', async () => {
  const methods = ['tools/list', 'prompts/list', 'resources/list', 'resources/templates/list'];
  const capabilities = { tools: {}, prompts: {}, resources: {} };
  const script = Object.fromEntries(methods.map((method) => [method, () => undefined]));
  const up = await raw(script, { capabilities, over: 'http' });
  const gw = await gateway(up, { upstream: { connect_timeout: 500 } });
  await until(() => up.received.filter(({ method }) => method === 'notifications/cancelled').length >= 4);
  await gw.server.close();
  expect(linesOf(gw, 'could not be read in full')).toHaveLength(1);
});

/** A child that runs `code` first, and that the end of its input does not end. */
function lingering(up, code: string) {
  const [node, ...rest] = up.backend.command;
  const preload = `${code}; process.exit = () => {}; setInterval(() => {}, 1000)`;
  return { backend: { command: [node, '--import', `data:text/javascript,${preload}`, ...rest] } };
}

test('a stop that is late names the upstream, whose line about roots is no news', async () => {
  const printed = 'Failed to request roots: No call is running, so there is no client to ask.';
  const up = lingering(await raw(), `console.error("${printed}"); console.error("ready")`);
  const gw = await gateway(up, { server: { max_close_wait_time: 500 } });
  await gw.server.close();
  expect(linesOf(gw, 'did not stop in time')).toMatchObject([{ waiting_for: ['up'] }]);
  expect(linesOf(gw, 'stderr of the child').map(({ L }) => L)).toEqual(['DEBUG', 'INFO']);
});
