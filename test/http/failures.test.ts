import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { Code, contextOf, RpcError, type Filter, type HttpHandler } from 'mcp-berth';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { gate, line, openStream, send, witness } from './support.ts';

async function serve(handler: HttpHandler, service: object = {}, outer?: Filter) {
  const { filter, outcome } = witness();
  const running = await start({
    service,
    register(named) {
      if (outer) named.filter(outer);
      named.filter(filter).handle('/', handler);
    },
  });
  return { ...running, outcome };
}

const WAYS_TO_FAIL: Record<string, (error: unknown) => HttpHandler> = {
  throw: (error) => () => {
    throw error;
  },
  rejection: (error) => () => Promise.reject(error),
  'next(error)': (error) => (_req, _res, next) => void setImmediate(next, error),
  'returned error': (error) => () => error,
  'resolved error': (error) => async () => error,
};

describe.each(Object.entries(WAYS_TO_FAIL))('a %s', (_, failing) => {
  test("reaches the client in tRPC's headers, and the filters, log and metrics", async () => {
    const running = await serve(failing(new RpcError(Code.Validation, 'no such order')));
    const { status, headers, text } = await send(running.url);
    expect([status, text]).toEqual([400, '']);
    expect(headers).toMatchObject({ 'trpc-func-ret': '51', 'trpc-error-msg': 'no such order' });
    expect(headers['trpc-ret']).toBeUndefined();
    expect(await running.outcome()).toBe(51);
    expect((await line(running, 'response')).error).toBe('type:business, code:51, msg:no such order');
    expect(await running.metric('berth_call_duration_seconds_count', { code: 51 })).toBe(1);
    expect(await running.metric('berth_http_request_duration_seconds_count', { status: 400 })).toBe(1);
  });

  test('of any other error is masked for the client and logged with its stack', async () => {
    const running = await serve(failing(new Error('table orders is gone')));
    const { status, headers } = await send(running.url);
    expect([status, headers['trpc-func-ret']]).toEqual([500, '999']);
    expect(headers['trpc-error-msg']).toBe(`Internal error (request id ${String(headers['x-request-id'])})`);
    expect(await running.outcome()).toBe('table orders is gone');
    const logged = await line(running, 'call failed', { request_id: headers['x-request-id'] });
    expect(logged.S).toMatch(/table orders is gone[^]*failures\.test\.ts/);
  });
});

test.each([undefined, null, 'text', 0])('throwing %p is a failure too', async (value) => {
  const { url } = await serve(WAYS_TO_FAIL.throw(value));
  expect((await send(url)).status).toBe(500);
});

test.each([
  [1, 400],
  [2, 500],
  [11, 404],
  [12, 404],
  [21, 504],
  [22, 429],
  [23, 200],
  [31, 500],
  [41, 401],
  [404, 200],
  [10001, 200],
])('the code %i gives the status %i', async (code, status) => {
  const { url } = await serve(() => new RpcError(code, 'no', { type: 'framework' }));
  expect(await send(url)).toMatchObject({ status, headers: { 'trpc-ret': String(code) } });
});

test.each([
  [402, 402],
  [42, 500],
])('an error with the status %i is answered with %i', async (given, status) => {
  const { url } = await serve(() => new RpcError(10001, 'pay first', { status: given, retryAfter: 1500 }));
  expect(await send(url)).toMatchObject({ status, headers: { 'retry-after': '2' } });
});

test.each([
  ['订单不存在\r\nSet-Cookie: a=1\0', '订单不存在\\r\\nSet-Cookie: a=1\\u0000'],
  ['长'.repeat(5000), '长'.repeat(341)],
])('a Chinese, multi-line or long message is safe in a header (%#)', async (message, sent) => {
  const { url } = await serve(() => new RpcError(10001, message));
  const { headers } = await send(url);
  expect(Buffer.from(headers['trpc-error-msg'] as string, 'latin1').toString()).toBe(sent);
  expect(headers['set-cookie']).toBeUndefined();
});

test('a 5xx goes out as written and is an error for the filters, while a 4xx is not', async () => {
  const failing = await serve((_, res) => res.writeHead(503).end('later'));
  expect(await send(failing.url)).toMatchObject({ status: 503, text: 'later' });
  expect(await failing.outcome()).toBe(Code.System);
  expect((await line(failing, 'response')).error).toContain('status 503');
  expect(await failing.metric('berth_call_duration_seconds_count', { code: 'trpc_31' })).toBe(1);

  const refusing = await serve((_, res) => res.writeHead(404).end());
  await send(refusing.url);
  expect(await refusing.outcome()).toBe(0);
});

test('an unknown path, or a bare next(), is error 12', async () => {
  const { url } = await serve((_req, _res, next) => next());
  for (const path of ['/', '/other'])
    expect(await send(url + path)).toMatchObject({ status: 404, headers: { 'trpc-ret': '12' } });
});

test('an error does not carry the headers of the body that it replaces', async () => {
  const { url } = await serve((_, res) => {
    res.setHeader('transfer-encoding', 'chunked').setHeader('content-encoding', 'gzip');
    res.setHeader('cache-control', 'max-age=600').setHeader('access-control-allow-origin', '*');
    throw new Error('late');
  });
  const { status, headers } = await send(url);
  expect([status, headers['access-control-allow-origin']]).toEqual([500, '*']);
  expect([headers['content-encoding'], headers['cache-control']]).toEqual([undefined, undefined]);
});

describe('after the response has begun', () => {
  test('a failure leaves the client what was written, and the filters see it', async () => {
    const running = await serve((_, res) => {
      res.write('half');
      return new RpcError(10001, 'broke');
    });
    const { status, text, headers } = await send(running.url);
    expect([status, text, headers['trpc-func-ret']]).toEqual([200, 'half', undefined]);
    expect(await running.outcome()).toBe(10001);
    expect((await line(running, 'response')).error).toContain('broke');
  });

  test('a client that was promised more bytes is not left waiting', async () => {
    const { url } = await serve((_, res) => {
      res.writeHead(200, { 'content-length': 100 }).write('half');
      throw new Error('broke');
    });
    await expect(send(url)).rejects.toThrow(/aborted|hang up/);
  });

  test('a failure that a filter swallows still ends the response', async () => {
    const failing: HttpHandler = (_, res) => {
      res.write('half');
      throw new Error('broke');
    };
    const { url } = await serve(failing, {}, (_ctx, _request, next) => next().catch(() => undefined));
    expect((await send(url)).text).toBe('half');
  });

  test('a write after the end is logged, and the process lives', async () => {
    const running = await serve((_, res) => res.end('done').write('more'));
    expect((await send(running.url)).text).toBe('done');
    expect((await line(running, 'request failed')).S).toContain('write after end');
  });

  test('a failure after the end is logged', async () => {
    const answered = gate();
    const running = await serve(async (_, res) => {
      res.end('done');
      await answered.opened;
      throw new Error('clean-up broke');
    });
    await send(running.url);
    expect(await running.outcome()).toBe(0);
    answered.open();
    expect((await line(running, 'handler failed after its response')).S).toContain('clean-up broke');
  });
});

describe('a timeout', () => {
  test('answers at once, aborts the signal, and is seen by the filters', async () => {
    let signal!: AbortSignal;
    const handler: HttpHandler = (req) => sleep(60_000, 0, { signal: (signal = contextOf(req).signal) });
    const running = await serve(handler, { timeout: 30 });
    expect(await send(running.url)).toMatchObject({ status: 504, headers: { 'trpc-ret': '21' } });
    expect(signal.reason.code).toBe(Code.Timeout);
    expect(await running.outcome()).toBe(Code.Timeout);
    await running.server.close();
    expect(running.lines().filter(({ L }) => L === 'ERROR')).toEqual([]);
  });

  test.each([
    ['an error', undefined, 504],
    ["a filter's answer", ((_ctx, _request, next) => next().catch(() => 'cached')) as Filter, 200],
  ])('makes late writes harmless, after %s', async (_, outer, status) => {
    let late!: Parameters<HttpHandler>[1];
    const { url } = await serve((_req, res) => void (late = res), { timeout: 30 }, outer);
    expect((await send(url)).status).toBe(status);
    late.setHeader('x-late', '1').writeHead(200);
    expect(late.write('late')).toBe(false);
    await new Promise<void>((resolve) => late.end('late', resolve));
  });

  test("is the caller's when that is shorter, unless the service ignores it", async () => {
    const options = { headers: { 'trpc-timeout': '20' } };
    const honouring = await serve(() => undefined, { timeout: 60_000 });
    expect((await send(honouring.url, options)).headers['trpc-ret']).toBe('24');
    const ignoring = await serve(() => undefined, { timeout: 60, disable_request_timeout: true });
    expect((await send(ignoring.url, options)).headers['trpc-ret']).toBe('21');
  });

  test('leaves a begun response alone', async () => {
    const { url } = await serve(
      async (req, res) => {
        res.write('deadline ');
        await sleep(80);
        res.end(String(contextOf(req).deadline));
      },
      { timeout: 20 },
    );
    expect((await send(url)).text).toBe('deadline undefined');
  });
});

test('a client that leaves before the answer aborts the call, and is counted as 499', async () => {
  let signal: AbortSignal | undefined;
  const running = await serve((req) => void (signal = contextOf(req).signal));
  const leaving = new AbortController();
  const sent = send(running.url, { signal: leaving.signal }).catch(() => undefined);
  await until(() => signal);
  leaving.abort();
  await sent;
  expect(await running.outcome()).toBe(Code.Cancelled);
  expect(signal!.aborted).toBe(true);
  expect(await line(running, 'response')).toMatchObject({ status: 499, aborted: true });
  expect(await running.metric('berth_running_calls')).toBe(0);
});

test('a client that leaves a download releases its source', async () => {
  const source = new Readable({ read: () => source.push(Buffer.alloc(65_536, 'a')) });
  const { url, metric } = await serve((_, res) => pipeline(source, res));
  (await openStream(url)).leave();
  await until(() => source.destroyed);
  expect(await metric('berth_running_calls')).toBe(0);
});

test('calls beyond max_calls are refused, and a slot is freed when one ends', async () => {
  const held = gate();
  const { url, metric } = await serve((_, res) => held.opened.then(() => res.end()), { max_calls: 1 });
  const first = send(url);
  await until(() => metric('berth_running_calls'));
  expect(await send(url)).toMatchObject({ status: 429, headers: { 'trpc-ret': '22', 'retry-after': '1' } });
  held.open();
  await first;
  expect((await send(url)).status).toBe(200);
});

test('trpc-trans-info becomes metadata, and a malformed one is error 1', async () => {
  const { url } = await serve((req, res) => res.end(contextOf(req).metadata.user));
  const asking = (info: string) => send(url, { headers: { 'trpc-trans-info': info } });
  expect((await asking(`{"user":"${Buffer.from('访客').toString('base64')}"}`)).text).toBe('访客');
  expect(await asking('{')).toMatchObject({ status: 400, headers: { 'trpc-ret': '1' } });
});
