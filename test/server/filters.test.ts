import { describe, expect, test } from '@jest/globals';
import { Code, Context, defineFilter, RpcError, Service, Tool, type Filter } from 'mcp-berth';
import { z } from 'zod';
import { gate, line, send, witness } from '../http/support.ts';
import { connect, WAYS } from '../support/clients.ts';
import { start, type Setup } from '../support/server.ts';
import { until } from '../support/until.ts';

const Pair = z.object({ a: z.number(), b: z.number() });

@Service()
class Sums {
  @Tool({ input: Pair })
  add({ a, b }: z.infer<typeof Pair>, ctx: Context) {
    (ctx.values.get('trail') as string[] | undefined)?.push('tool');
    return String(a + b);
  }
  @Tool()
  stuck() {
    return new Promise(() => undefined);
  }
  @Tool()
  broken() {
    throw new Error('secret detail');
  }
}

async function serve(setup: Setup) {
  const running = await start({ classes: [Sums], ...setup });
  const client = await connect('2026', running.mcp);
  return { ...running, call: (name: string, args?: object) => client.callTool({ name, arguments: args }) };
}
const onTools =
  (filter: Filter): Setup['register'] =>
  (service) =>
    service.filter((ctx, request, next) =>
      ctx.method === 'tools/call' ? filter(ctx, request, next) : next(),
    );

test("run as an onion: the server's, the service's, those from code, then the tool's", async () => {
  const trail: string[] = [];
  const noting =
    (name: string): Filter =>
    async (ctx, _, next) => {
      if (ctx.name !== 'add') return next();
      ctx.values.set('trail', trail);
      trail.push(name);
      return next().finally(() => trail.push(`/${name}`));
    };
  const { call } = await serve({
    extensions: ['a', 'b', 'c', 'e'].map((name) => defineFilter(name, noting(name))),
    server: { filter: ['b', 'a'] },
    service: { filter: ['c', 'a'], tools: { add: { filter: ['e'] } } },
    register: (service) => service.filter(noting('d')),
  });
  await call('add', { a: 1, b: 2 });
  expect(trail.join(' ')).toBe('b a c d e tool /e /d /c /a /b');
});

test.each<[string, Filter, RegExp]>([
  ['change the request', (_, request, next) => next({ ...(request as object), b: 10 }), /^11$/],
  ['change the result', async (_ctx, _request, next) => `=${(await next()) as string}`, /^=3$/],
  ["answer in the tool's place", () => 'cached', /^cached$/],
  ['refuse', () => Promise.reject(new RpcError(10001, 'closed today')), /^closed today$/],
  ['not call next twice', (_ctx, _request, next) => next().then(() => next()), /^Internal error/],
])('can %s', async (_, filter, text) => {
  const { call } = await serve({ register: onTools(filter) });
  expect((await call('add', { a: 1, b: 2 })).content[0].text).toMatch(text);
});

test("can answer in a plain handler's place", async () => {
  const { url } = await start({
    register: (service) => service.filter(() => ({ cached: true })).use((_, res) => res.end('fresh')),
  });
  expect(await send(url)).toMatchObject({
    text: '{"cached":true}',
    headers: { 'content-type': expect.stringContaining('json') },
  });
});

test.each(WAYS)('see each call over %s once, with timeouts, bad arguments and unknown tools', async (way) => {
  const { filter, seen } = witness();
  const { mcp } = await start({
    classes: [Sums],
    service: { tools: { stuck: { timeout: 30 } } },
    register: onTools(filter),
  });
  const client = await connect(way, mcp);
  for (const name of ['stuck', 'add', 'broken', 'absent'])
    await client.callTool({ name }).catch(() => undefined);
  expect(seen.map(({ outcome }) => outcome)).toEqual([
    Code.Timeout,
    Code.Validation,
    'secret detail',
    Code.NoMethod,
  ]);
});

test('one that is stuck does not hold up the answer to a timeout', async () => {
  const { call } = await serve({
    service: { tools: { add: { timeout: 30 } } },
    register: onTools(() => new Promise(() => undefined)),
  });
  expect((await call('add')).content[0].text).toBe('The call timed out after 30 ms.');
});

describe("tRPC-Go's names", () => {
  test('recovery makes a throw error 31, and keeps its text in the log', async () => {
    const running = await start({
      server: { filter: ['recovery'] },
      register: (service) => service.handle('/', () => new Error('secret detail')),
    });
    const { status, headers } = await send(running.url);
    expect([status, headers['trpc-ret']]).toEqual([500, '31']);
    expect(headers['trpc-error-msg']).not.toContain('secret');
    expect((await line(running, 'call failed')).S).toContain('secret detail');
  });

  test("validation gives bad arguments the file's business code", async () => {
    const { call } = await serve({
      server: { filter: ['validation'] },
      plugins: { auth: { validation: { server_validate_err_code: 100101 } } },
    });
    expect((await call('add', { a: 1 }))._meta['mcp-berth/error'].code).toBe(100101);
  });

  test.each([
    ['debuglog', '{"a":1,"b":2}'],
    ['simpledebuglog', undefined],
    ['jsondebuglog', '{"a":1,"b":2}'],
    ['pjsondebuglog', '{\n  "a": 1,\n  "b": 2\n}'],
  ])('%s logs a success at debug and a failure at error', async (name, req) => {
    const running = await serve({ service: { filter: [name] } });
    await running.call('add', { a: 1, b: 2 });
    await running.call('broken');
    const success = await line(running, 'server request', { name: 'add' });
    expect([success.L, success.req]).toEqual(['DEBUG', req]);
    expect(await line(running, 'server request', { name: 'broken' })).toMatchObject({
      L: 'ERROR',
      code: 999,
    });
  });

  test('debuglog follows its section of the file', async () => {
    const running = await serve({
      service: { filter: ['debuglog'] },
      plugins: { tracing: { debuglog: { err_log_level: 'warning', include: [{ retcode: 51 }] } } },
    });
    await running.call('add', { a: 1, b: 2 });
    await running.call('broken');
    await running.call('add');
    await line(running, 'server request');
    expect(running.lines().filter(({ M }) => M === 'server request')).toMatchObject([
      { L: 'WARN', code: 51 },
    ]);
  });
});

test('cannot turn a refusal into an answer or another error', async () => {
  for (const instead of [() => 'fine', () => Promise.reject(new Error('mine'))]) {
    const held = gate();
    const { url, metric } = await start({
      service: { max_calls: 1 },
      register: (service) =>
        service
          .filter((_ctx, _request, next) => next().catch(instead))
          .handle('/', (_, res) => held.opened.then(() => res.end())),
    });
    const first = send(url);
    await until(() => metric('berth_running_calls'));
    expect((await send(url)).status).toBe(429);
    held.open();
    await first;
  }
});
