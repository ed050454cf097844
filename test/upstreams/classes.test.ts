// Classes that call an upstream, and the entry that declares it.
import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { expect, test } from '@jest/globals';
import { postConstruct } from 'inversify';
import { Backend, Context, defineFilter, Service, Tool } from 'mcp-berth';
import { z } from 'zod';
import { all, caller } from '../support/backend.ts';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { collector } from '../telemetry/support.ts';
import { raw, said, text, upstream } from './support.ts';

class Up extends Backend('up') {}

@Service()
class Front {
  constructor(private readonly up: Up) {}

  @Tool({ input: z.object({ name: z.string(), args: z.any().optional() }) })
  via({ name, args }, ctx: Context) {
    return this.up.call(ctx, name, args);
  }
}

const calling = (up, entry = {}, setup = {}) =>
  caller({ protocol: 'mcp', ...up.backend, ...entry }, { classes: [Front], ...setup }, 'up');
const via = (client, name: string, args?: object, _meta?: object) =>
  client.callTool({ name: 'via', arguments: { name, args }, _meta });

test.each(['2025-stdio', '2026-http'] as const)('a class calls %s, and a tool returns that', async (kind) => {
  const up = await upstream(kind);
  const { backend, mcp } = await calling(up);
  expect(up.received).toEqual([]);

  const sum = { ...text({ sum: 3 }), structuredContent: { sum: 3 } };
  expect(await backend.call(undefined, 'add', { a: 1, b: 2 })).toEqual(sum);
  const Sum = z.object({ sum: z.number() });
  expect(await backend.call(undefined, 'add', { a: 1, b: 2 }, Sum)).toEqual({ sum: 3 });
  expect(await backend.call(undefined, 'echo', { text: '{"sum":4}' }, Sum)).toEqual({ sum: 4 });
  expect(await backend.call(undefined, 'echo', { text: '007' }, z.string())).toBe('007');
  await expect(backend.call(undefined, 'echo', { text: 'no' }, Sum)).rejects.toMatchObject({ code: 151 });
  await expect(backend.call(undefined, 'fail')).rejects.toThrow('It failed.');
  await expect(backend.call(undefined, 'refuse')).rejects.toThrow('It refused.');
  await expect(backend.call(undefined, 'echo', 'text')).rejects.toThrow('must be an object');
  await expect(all(backend.stream(undefined, 'echo'))).rejects.toMatchObject({ code: 121 });
  expect(await backend.call(undefined, 'resources/read', { uri: 'test://note' })).toMatchObject({
    contents: [{ text: 'A note' }],
  });
  // Over HTTP, 2026-07-28 wants this argument in a header too.
  expect(said(await backend.call(undefined, 'inspect', { region: 'eu' }))).toContain('"region":"eu"');

  const client = await connect('2025', mcp);
  expect(await via(client, 'add', { a: 1, b: 2 })).toMatchObject(sum);
  expect(await via(client, 'fail')).toMatchObject({ ...text('It failed.'), isError: true });
});

test('a schema takes the member that a server wrapped its value in, or the text', async () => {
  const up = await raw({ 'tools/call': ({ params }) => params.arguments });
  const { backend } = await calling(up);
  const read = (structuredContent: object, schema, words?: string) =>
    backend.call(undefined, 'read', { content: [], ...(words && text(words)), structuredContent }, schema);
  expect(await read({ content: 'a' }, z.string())).toBe('a');
  expect(await read({ content: 'a' }, z.object({ content: z.string() }))).toEqual({ content: 'a' });
  expect(await read({ result: ['a'] }, z.array(z.string()), 'a')).toEqual(['a']);
  const Items = z.array(z.object({ a: z.number().optional() }));
  expect(await read({ result: [{ a: 1 }] }, Items)).toEqual([{ a: 1 }]);
  expect(await read({ a: 1, b: 2 }, z.string(), 'Two')).toBe('Two');
  await expect(read({ a: 1, b: 2 }, z.string())).rejects.toThrow(
    /"read" of up.*keys: a, b\): expected string/,
  );
  await expect(read({ result: ['a'] }, z.array(z.number()))).rejects.toThrow(/its result: .*expected number/);
  // Its member is no wrapped value, though a schema of optional keys would take it.
  await expect(read({ a: { b: 1 } }, z.object({ a: z.number().optional() }))).rejects.toThrow('keys: a');
});

test('a result with unknown members stays a result, and a class may call as it starts', async () => {
  const up = await raw({ 'tools/call': () => ({ ...text('hi'), extra: 1 }) });
  let first;
  @Service()
  class Early {
    constructor(private readonly remote: Up) {}
    @postConstruct()
    async start() {
      first = await this.remote.call(undefined, 'echo');
    }
  }
  const { mcp } = await calling(up, {}, { classes: [Front, Early] });
  expect(first.extra).toBe(1);
  expect(said(await via(await connect('2026', mcp), 'echo'))).toBe('hi');
});

test('filters, spans and metrics see a call, and the upstream gets the trace and no other metadata', async () => {
  const [up, otlp, seen] = [await upstream('2025-http'), await collector(), []];
  const shout = defineFilter(
    'shout',
    (ctx, params: any, next) => {
      seen.push([ctx.protocol, ctx.method, ctx.name]);
      return next({ ...params, arguments: { region: 'EU' } });
    },
    'client',
  );
  const { mcp, server, metric } = await calling(
    up,
    { filter: ['opentelemetry', 'prometheus', 'shout'] },
    { extensions: [shout], plugins: otlp.plugins() },
  );
  const headers = { 'trpc-trans-info': JSON.stringify({ tenant: btoa('acme') }) };
  const client = await connect('2025', mcp, { headers });
  const { args, meta } = JSON.parse(said(await via(client, 'inspect', {}, { tenant: 'acme' })));
  await via(client, 'fail');

  expect(args).toEqual({ region: 'EU' });
  expect(seen[0]).toEqual(['mcp', 'tools/call', 'inspect']);
  expect(JSON.stringify(up.requests)).not.toMatch(/tenant/);
  const requests = 'Development_trpc_ClientFilter_requests';
  expect(await metric(requests, { CalleeService: 'up', CalleeMethod: 'inspect', Code: 0 })).toBe(1);
  expect(await metric(requests, { CalleeMethod: 'fail', Code: 999 })).toBe(1);
  await server.close();
  const span = await otlp.span('tools/call inspect');
  expect(span).toMatchObject({ kind: 3, attributes: { 'gen_ai.tool.name': 'inspect' } });
  expect(meta.traceparent).toBe(`00-${span.traceId}-${span.spanId}-01`);
});

test("a timeout cancels the upstream's work, and waiting for a person does not count", async () => {
  const up = await upstream('2025-stdio');
  const { backend, mcp } = await calling(up, { timeout: 400 }, { service: { timeout: 500 } });
  await backend.call(undefined, 'echo', {}, undefined, { timeout: 15_000 });
  const client = await connect('2025', mcp, {
    capabilities: { elicitation: {} },
    prepare: (each) =>
      each.setRequestHandler(ElicitRequestSchema, () =>
        sleep(700, { action: 'accept', content: { name: 'Ada' } }),
      ),
  });
  expect(said(await via(client, 'elicit'))).toContain('Ada');
  await expect(backend.call(undefined, 'wait', {}, undefined, { timeout: 50 })).rejects.toMatchObject({
    code: 101,
    message: expect.stringContaining('may have taken effect'),
  });
  await until(() => up.catalog.cancelled.length === 1);
});

test.each(['stdio', 'http'] as const)(
  'a connection over %s does not keep the call that opened it',
  async (over) => {
    const up = await raw({}, { over });
    const { backend } = await calling(up);
    setFlagsFromString('--expose-gc');
    const collectGarbage = runInNewContext('gc');
    const storage = new AsyncLocalStorage();
    const held = await (async () => {
      const store = {};
      await storage.run(store, () => backend.call(undefined, 'echo'));
      return new WeakRef(store);
    })();
    await until(() => (collectGarbage(), held.deref() === undefined) || sleep(20, false), 3000);
    expect(held.deref()).toBeUndefined();
  },
);

const problemsOf = (entry: object) =>
  start({ client: { service: [{ name: 'up', protocol: 'mcp', ...entry }] } }).then(
    async ({ server, logText }) => (await server.close(), `started ${logText()}`),
    (error) => error.message,
  );
const [command, target] = [[process.execPath], 'http://127.0.0.1:1/mcp'];

test.each([
  [{ command, target }, /^(?!started).*:\d+.*both a command and a target.*Keep command/s],
  [{ mcp: {} }, /^(?!started).*needs a command or a target/s],
  [{ command, mcp: { revision: '2025-11-05' } }, /^(?!started).*unknown revision.*2025-11-25/s],
  [{ target, mcp: { revision: '2026-07-28', transport: 'sse' } }, /^(?!started).*has no HTTP\+SSE/s],
  [{ command, filter: ['nope'] }, /^(?!started).*unknown client filter/s],
  [
    { target, mcp: { required: true }, credentials: { forward_headers: ['X-User'] } },
    /^(?!started).*cannot check it alone/s,
  ],
  [{}, /^started.*needs a command or a target, so a call of this backend would fail/s],
  [{ target, env: { A: 'a1b2c3' }, compression: 1 }, /^started.*env is ignored.*compression is ignored/s],
  [{ protocol: 'trpc', target: 'ip://127.0.0.1:1', command }, /^started.*command is for MCP backends/s],
  [
    { protocol: 'trpc', target: 'ip://127.0.0.1:1', env: 'prod', mcp: { a: 1 } },
    /^started.*expected a mapping/s,
  ],
])('the entry %j is checked', async (entry, expected) => {
  expect(await problemsOf(entry)).toMatch(expected);
});
