// An upstream's results and errors on their way to a client of any revision.
import { expect, test } from '@jest/globals';
import { Content, defineFilter } from 'mcp-berth';
import { KEY, MODERN, peer, rpc } from '../mcp/wire.ts';
import { gateway, raw, text, tool, type Fronting } from './support.ts';

const OLD = '2025-11-25';
const LIST = { type: 'array', items: { type: 'number' } };
const OBJECT = { type: 'object', properties: { id: { type: 'integer' } }, required: ['id'] };

/** Each method answers with the `result`, the `json` or the `error` that is set for it. */
async function mirror(options: Fronting = {}, revision = MODERN) {
  let next: { result?: unknown; json?: string; error?: [number, string?, unknown?] };
  const answer = ({ id }, at) => {
    if (next.json) at.send(`{"jsonrpc":"2.0","id":${id},"result":${next.json}}`);
    return next.error ? at.refuse(...next.error) : next.result;
  };
  const up = await raw(
    {
      'tools/call': answer,
      'prompts/get': answer,
      'resources/read': answer,
      'prompts/list': () => ({ prompts: [{ name: 'p', description: 'Listed' }] }),
      'resources/list': () => ({ resources: [{ name: 'r', uri: 'test://r' }] }),
      'resources/templates/list': () => ({ resourceTemplates: [] }),
    },
    {
      over: 'http',
      revision,
      capabilities: { tools: {}, prompts: {}, resources: {} },
      tools: [
        tool('any'),
        tool('list', {}, { outputSchema: LIST }),
        tool('object', {}, { outputSchema: OBJECT }),
      ],
    },
  );
  const gw = await gateway(up, options);
  const get = async (
    client: string,
    given: typeof next,
    params: object = { name: 'any' },
    method = 'tools/call',
  ) => {
    next = given;
    return (await peer(gw.mcp, client)).send(rpc(method, params));
  };
  return { ...gw, up, get };
}

test('a result passes as it came, and gains only what the revision needs', async () => {
  const { get, metric } = await mirror();
  const result = {
    content: [
      { type: 'text', text: '{"id":"x"}', annotations: { audience: ['user'] }, _meta: { a: 1 }, more: 1 },
      { type: 'resource_link', uri: 'notes/1', name: 'note' },
      { type: 'resource', resource: { uri: 'notes/2', text: 'Two' } },
      { type: 'image', data: 'AAAA', mimeType: 'image/png' },
    ],
    structuredContent: { id: 'x' },
    isError: false,
    _meta: { 'example.com/cost': 3 },
    unknown: [1],
  };
  const sent = { result: { ...result, _meta: { ...result._meta, [`${KEY}serverInfo`]: { name: 'raw' } } } };
  expect((await get(OLD, sent, { name: 'object' })).result).toEqual(result);
  const { _meta, ...members } = (await get(MODERN, sent)).result;
  expect(members).toEqual({ ...result, _meta: undefined, resultType: 'complete' });
  expect(_meta).toEqual({
    ...result._meta,
    [`${KEY}serverInfo`]: expect.not.objectContaining({ name: 'raw' }),
  });
  expect((await get('2025-03-26', sent)).result.content[1]).toEqual({ type: 'text', text: 'note: notes/1' });
  const dated = { ...text('a').content[0], annotations: { lastModified: '2026-01-12T15:00:58' } };
  expect((await get(OLD, { result: { content: [dated] } })).result).toEqual(text('a'));

  const failed = await get(OLD, { result: { ...result, isError: true } });
  expect(failed.result).toEqual({
    ...result,
    isError: true,
    _meta: { ...result._meta, 'mcp-berth/error': { code: 999 } },
  });
  expect(await metric('mcp_server_operation_duration_seconds_count', { error_type: 'tool_error' })).toBe(1);
});

test('structured content is wrapped as its listed schema is, and none is made up', async () => {
  const { get } = await mirror();
  for (const [name, given, old, modern] of [
    ['list', [1], { result: [1] }, [1]],
    ['list', { off: 1 }, { result: { off: 1 } }, { off: 1 }],
    ['list', null, { result: null }, null],
    ['any', 'text', { result: 'text' }, 'text'],
    ['any', null, undefined, undefined],
    ['object', undefined, undefined, undefined],
  ] as const) {
    const sent = { result: { content: [], structuredContent: given } };
    expect((await get(OLD, sent, { name })).result).toEqual({ content: [], structuredContent: old });
    expect((await get(MODERN, sent, { name })).result.structuredContent).toEqual(modern);
  }
});

test('a number keeps its digits, and a string of digits stays a string', async () => {
  const { get } = await mirror();
  const n = '9007199254740993';
  const rest = `"n":${n},"_meta":{"n":${n},"all":[${n},"${n}"]}`;
  const block = `{"type":"resource_link","uri":"test://r","name":"r",${rest}}`;
  for (const [members, ...request] of [
    [`"content":[${block}],"structuredContent":{${rest}}`],
    [`"content":[],"structuredContent":${n},"isError":true`],
    [`"messages":[{"role":"user","content":${block}}]`, { name: 'p' }, 'prompts/get'],
    [`"contents":[{"uri":"test://r","text":"",${rest}}]`, { uri: 'test://r' }, 'resources/read'],
  ] as const) {
    const json = `{"resultType":"complete",${members},${rest}}`;
    const counts = (text: string) => [n, `"${n}"`].map((part) => text.split(part).length);
    for (const client of [OLD, MODERN])
      expect(counts((await get(client, { json }, ...(request as []))).text)).toEqual(counts(json));
  }
});

test('a malformed result fails its call, and names the fault', async () => {
  const { get } = await mirror();
  for (const [result, message] of [
    [{ content: 'text' }, /up sent a malformed reply: content must be a list/],
    [{ content: [null], isError: true }, /content must be a list/],
    [{ content: [{ type: 'text' }], isError: true }, /content must be a list/],
    [{ content: [{ type: 'video' }] }, /content\W+0\W+type/],
    [{ content: [], isError: 'yes' }, /isError must be/],
  ] as const) {
    const reply = await get(OLD, { result });
    expect([reply.result.isError, reply.said]).toEqual([true, expect.stringMatching(message)]);
  }
  const prompt = await get(OLD, { result: { messages: 'Hello' } }, { name: 'p' }, 'prompts/get');
  expect(prompt.error.message).toMatch(/messages must be a list/);
});

test('a prompt keeps its unknown members, and gains no description', async () => {
  const result = {
    messages: [{ role: 'user', content: text('Hi').content[0], more: 1 }],
    more: 2,
    _meta: { a: 1 },
  };
  expect((await (await mirror()).get(OLD, { result }, { name: 'p' }, 'prompts/get')).result).toEqual(result);
});

test('a filter gets Content, and max_result_size counts a copy of the data once', async () => {
  const stamp = defineFilter('stamp', async (ctx, _, next) => {
    const result = await next();
    return result instanceof Content ? result.withMeta({ blocks: result.blocks.length }) : result;
  });
  const { get } = await mirror({
    extensions: [stamp],
    service: { tools: { any: { max_result_size: 200, filter: ['stamp'] } } },
  });
  const of = (length) => ({
    ...text({ a: 'a'.repeat(length) }),
    structuredContent: { a: 'a'.repeat(length) },
    more: 1,
  });
  expect((await get(OLD, { result: of(150) })).result).toEqual({ ...of(150), _meta: { blocks: 1 } });
  expect((await get(OLD, { result: of(250) })).said).toMatch(
    /over its limit of 200. The call itself succeeded/,
  );
  const long = await get(OLD, {
    result: { content: ['a', 'b'].flatMap((each) => text(each.repeat(150)).content) },
  });
  expect(long.result.content.map((block) => block.text[0])).toEqual(['a', 'b', '[']);
});

test("an error keeps its message and data, with a code of the client's revision", async () => {
  const { get } = await mirror({}, OLD);
  const read = [{ uri: 'test://r' }, 'resources/read'] as const;
  for (const [code, client, sent, request = []] of [
    [-32602, OLD, -32602],
    [7, MODERN, 7],
    [-32050, OLD, -32050],
    [-32050, MODERN, -32603],
    [-32002, OLD, -32002, read],
    [-32002, MODERN, -32602, read],
  ] as const) {
    const reply = await get(client, { error: [code, 'No.', { why: 1 }] }, ...(request as []));
    expect([reply.status, reply.error]).toEqual([200, { code: sent, message: 'No.', data: { why: 1 } }]);
  }
  expect((await (await mirror()).get(OLD, { error: [-32602] }, ...read)).error.code).toBe(-32002);
});

test('an error about our connection, or an upstream that is down, is a tool error', async () => {
  const { get, up } = await mirror({ upstream: { connect_timeout: 1500 } }, OLD);
  for (const code of [-32600, -32020, -32001]) {
    const reply = await get(MODERN, { error: [code, 'No.'] });
    expect([reply.status, reply.result.isError, reply.said]).toEqual([
      200,
      true,
      `up failed the gateway's request with error ${code}: No.`,
    ]);
  }
  up.stop();
  const reply = await get(MODERN, {});
  expect([reply.status, reply.result.isError]).toEqual([200, true]);
  expect(reply.said).toMatch(/\bup\b/);
  expect(reply.said).not.toContain('127.0.0.1');
});
