import { describe, expect, test } from '@jest/globals';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { connect, WAYS } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { serve } from './fixture.ts';

describe.each(WAYS)('the official client over %s', (way) => {
  const callTool = (client, params, options) =>
    way === '2026' ? client.callTool(params, options) : client.callTool(params, undefined, options);

  test('lists, calls, reads, gets and completes', async () => {
    const client = await connect(way, (await serve()).mcp);
    expect((await client.listTools()).tools.map(({ name }) => name)).toContain('add');
    const added = await client.callTool({ name: 'add', arguments: { terms: [1, 2] } });
    expect(added).toMatchObject({ structuredContent: { sum: 3 }, content: [{ text: '{"sum":3}' }] });
    const primes = await client.callTool({ name: 'primes' });
    expect(primes.structuredContent).toEqual(way === '2026' ? [2, 3] : { result: [2, 3] });
    expect((await client.callTool({ name: 'media' })).content).toHaveLength(5);
    expect((await client.callTool({ name: 'route', arguments: { region: '华北' } })).content[0].text).toBe(
      '华北',
    );
    expect((await client.readResource({ uri: 'file:///文档.txt' })).contents[0].text).toBe('你好');
    expect((await client.listResourceTemplates()).resourceTemplates).toHaveLength(1);
    const poem = await client.getPrompt({ name: 'poem', arguments: { lines: '3' } });
    expect(poem.messages[0].content.text).toBe('Write 4 lines');
    const ref = { type: 'ref/prompt', name: 'poem' };
    const { completion } = await client.complete({ ref, argument: { name: 'mood', value: 'GR' } });
    expect(completion.values).toEqual(['grim']);
  });

  test('sees the message of a failed tool that has an output schema', async () => {
    const client = await connect(way, (await serve()).mcp);
    await client.listTools();
    const failed = await client.callTool({ name: 'add', arguments: { terms: [] } });
    expect(failed).toMatchObject({ isError: true, content: [{ text: 'Nothing to add.' }] });
  });

  test('gets progress across heartbeats, then cancels, and meets no error', async () => {
    const { mcp, holding, metric } = await serve({ heartbeat: 10 });
    const client = await connect(way, mcp);
    const errors = [];
    client.onerror = (error) => errors.push(error);
    const seen = [];
    const controller = new AbortController();
    const options = { signal: controller.signal, onprogress: ({ progress }) => seen.push(progress) };
    const outcome = callTool(client, { name: 'hold' }, options).catch(() => 'cancelled');
    const { ctx } = await holding();
    ctx.progress(1);
    await until(() => seen.length > 0);
    controller.abort();
    await until(() => ctx.signal.aborted);
    expect([await outcome, seen, ctx.signal.reason.code]).toEqual(['cancelled', [1], 161]);
    await until(() => metric('mcp_server_operation_duration_seconds_count', { error_type: 'cancelled' }));
    await client.listTools();
    expect(errors).toEqual([]);
  });
});

test.each([
  [undefined, '2026-07-28'],
  [['2025-06-18'], '2025-06-18'],
])('a client that probes a server with the revisions %j settles on %s', async (revisions, expected) => {
  const { mcp } = await serve({ revisions });
  const client = new Client({ name: 'probe', version: '1' }, { versionNegotiation: { mode: 'auto' } });
  await client.connect(new StreamableHTTPClientTransport(new URL(mcp)));
  const { structuredContent } = await client.callTool({ name: 'who' });
  await client.close();
  expect(structuredContent).toMatchObject({ client: { name: 'probe', revision: expected } });
});
