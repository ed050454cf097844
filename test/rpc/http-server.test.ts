import { request } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { gunzipSync, gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { shop } from './support.ts';

const JSON_TYPE = { 'content-type': 'application/json' };

async function serve(service = {}) {
  const made = shop();
  const running = await start({ service: { protocol: 'http', ...service }, classes: [made.Shop] });
  /** With just the headers given, which `fetch` does not allow. */
  const send = (path: string, body?: string | Buffer, headers: object = JSON_TYPE, more = {}) =>
    new Promise<any>((resolve, reject) => {
      const options = {
        method: body === undefined ? 'GET' : 'POST',
        headers: { ...headers },
        agent: false,
        ...more,
      };
      request(`${running.url}/trpc.test.Shop/${path}`, options, (res) => {
        const status = res.statusCode;
        resolve(buffer(res).then((bytes) => ({ ...res.headers, status, bytes, text: bytes.toString() })));
      })
        .on('error', reject)
        .end(body);
    });
  return { ...made, ...running, send };
}

test('takes JSON, a query, gzip and no body', async () => {
  const { send, metric } = await serve();
  const sum = { status: 200, text: '{"sum":3}', ...JSON_TYPE, 'x-content-type-options': 'nosniff' };
  expect(await send('add', '{"a":1,"b":2}')).toMatchObject(sum);
  expect(await send('add?A=1&b=2')).toMatchObject(sum);
  const packed = await send('add', gzipSync('{"a":1,"b":2}'), { ...JSON_TYPE, 'content-encoding': 'gzip' });
  expect([packed['content-encoding'], gunzipSync(packed.bytes).toString()]).toEqual(['gzip', sum.text]);
  expect((await send('echo', '', {})).text).toBe('{}');
  expect((await send('echo', '{"id":9007199254740993}')).text).toBe('{"id":"9007199254740993"}');
  expect(await metric('berth_call_duration_seconds_count', { route: '/trpc.test.Shop/add' })).toBe(3);
});

test('reports errors in trpc headers, with tRPC-Go’s statuses', async () => {
  const { send, seen } = await serve({ max_body_size: 200 });
  const outcome = async (...args: Parameters<typeof send>) => {
    const reply = await send(...args);
    return `${reply.status} ${reply['trpc-ret']} ${reply['trpc-error-msg']}`;
  };
  expect(await send('fail', '{"code":10001}')).toMatchObject({
    status: 200,
    'trpc-func-ret': '10001',
    text: '',
  });
  expect(await outcome('add', '{}')).toMatch(/^400 51 /);
  expect(await outcome('nothing%zz', '{}')).toMatch(/^404 12 /);
  expect(await outcome('echo', '{')).toMatch(/^400 1 .*not valid JSON/);
  expect(await outcome('echo', '{}', { 'content-type': 'text/plain' })).toMatch(/^400 1 .*Content-Type/);
  expect(await outcome('echo', '{}', { ...JSON_TYPE, 'content-encoding': 'br' })).toMatch(/^400 1 .*gzip/);
  expect(await outcome('echo', ' '.repeat(201))).toMatch(/^413 1 /);
  const bomb = gzipSync(' '.repeat(50_000));
  expect(await outcome('echo', bomb, { ...JSON_TYPE, 'content-encoding': 'gzip' })).toMatch(/limit of 200/);
  expect(await outcome('echo', '{}', { 'trpc-trans-info': '[' })).toMatch(/^400 1 trpc-trans-info/);
  expect(await outcome('echo', undefined, {}, { method: 'HEAD' })).toMatch(/^405 1 /);
  expect(seen).toEqual([]);
  expect(await outcome('hold', '{}', { ...JSON_TYPE, 'trpc-timeout': 10 })).toMatch(/^504 24 /);
});

test('signs in by header or by metadata, and echoes the rest of the metadata', async () => {
  const token = 'a-long-enough-token-1234567890';
  const { send, logText } = await serve({ auth: { tokens: [{ name: 'ci', token }] } });
  expect(await send('echo')).toMatchObject({
    status: 401,
    'www-authenticate': expect.stringMatching(/^Bearer/),
  });
  expect((await send('echo', undefined, { authorization: `Bearer ${token}` })).status).toBe(200);
  const encoded = btoa(`Bearer ${token}`);
  const metadata = JSON.stringify({ authorization: encoded, tenant: btoa('t1') });
  const reply = await send('echo?last=1', undefined, { 'trpc-trans-info': metadata });
  expect(reply).toMatchObject({ status: 200, 'trpc-trans-info': '{"tenant":"dDE="}' });
  await until(() => logText().includes('last=1'));
  expect(logText()).not.toMatch(new RegExp(`${token}|${encoded.slice(0, 30)}`));
});

test('aborts a call whose caller has gone', async () => {
  const { send, seen } = await serve();
  const caller = new AbortController();
  const reply = send('hold', '{}', JSON_TYPE, { signal: caller.signal });
  await until(() => seen.length === 1);
  caller.abort();
  await expect(reply).rejects.toThrow(/aborted/);
  await until(() => seen[0].signal.aborted);
});

describe('browsers', () => {
  const BROWSER = { 'accept-encoding': 'gzip, deflate' };

  test.each([
    ['a form on another site', '', { origin: 'https://other.example' }],
    ['a sandboxed page', '', { origin: 'null' }],
    ['an image on another site', undefined, { ...BROWSER, 'sec-fetch-site': 'cross-site' }],
    ['a page on another local port', undefined, { ...BROWSER, 'sec-fetch-site': 'same-site' }],
    ['an image at 0.0.0.0', undefined, { ...BROWSER, host: '0.0.0.0:8081' }],
    ['a rebound POST', '', { host: 'other.example:8081', origin: 'http://other.example:8081' }],
    [
      'a rebound GET posing as Go',
      undefined,
      { ...BROWSER, host: 'other.example', 'trpc-caller': 'a.b.c.d' },
    ],
  ])('%s is refused', async (_, body, headers) => {
    const { send, seen } = await serve();
    expect((await send('echo', body, headers)).status).toBe(403);
    expect(seen).toEqual([]);
  });

  test.each([
    ['the address bar', undefined, { ...BROWSER, 'sec-fetch-site': 'none' }],
    ['Go’s GET under any name', undefined, { host: 'orders.internal', 'accept-encoding': 'gzip' }],
    ['a program’s POST under any name', '', { ...BROWSER, host: 'orders.internal' }],
  ])('%s is served', async (_, body, headers) => {
    const { send } = await serve();
    expect((await send('echo', body, headers)).status).toBe(200);
  });
});
