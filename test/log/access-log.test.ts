import { expect, test } from '@jest/globals';
import { bodyOf } from '../../framework/log/body.ts';
import { body, setUp } from './support.ts';

const request = (more = {}) => ({
  method: 'POST',
  url: '/mcp',
  peer: '::1',
  headers: {},
  body: undefined,
  ...more,
});
const SESSION = '0123456789abcdef0123456789abcdef';

test('requests, responses, events and messages carry their fields', async () => {
  const { access, lines } = setUp();
  const log = access();
  log.request('r1', request({ headers: { host: 'a' }, body: body('"好"') }));
  log.event('r1', body('id: 1\ndata: {}'));
  const outcome = {
    status: 500,
    duration: 1.23456,
    error: 'token=abc',
    caller: 'ci',
    traceId: 't',
    aborted: true,
  };
  log.response('r1', { ...outcome, headers: { 'Content-Length': 0 }, body: undefined });
  log.message('r2', 'in', body('{}'), { method: 'ping', body: 'other' });
  const common = { T: expect.any(String), L: 'INFO', request_id: 'r1', service: 'shop' };
  expect(await lines()).toEqual([
    { ...common, M: 'request', ...request({ headers: { host: 'a' }, body: '"好"', body_size: 5 }) },
    { ...common, M: 'event', body: 'id: 1\ndata: {}', body_size: 14 },
    {
      ...common,
      M: 'response',
      status: 500,
      duration_ms: 1.235,
      error: 'token=[redacted]',
      caller: 'ci',
      trace_id: 't',
      aborted: true,
      headers: { 'content-length': '0' },
    },
    {
      ...common,
      M: 'message',
      request_id: 'r2',
      direction: 'in',
      method: 'ping',
      _body: 'other',
      body: '{}',
      body_size: 2,
    },
  ]);
});

test('it follows level changes, and redacts for others while it is off', async () => {
  const { logs, access, lines } = setUp();
  const [on, off] = [access(), access({ enabled: false })];
  expect([on.enabled, off.enabled]).toEqual([true, false]);
  off.event('1', body('a'));
  logs.setLevel('default', 0, 'warn');
  on.event('2', body('a'));
  expect(on.enabled).toBe(false);
  expect(off.redact(body('{"token":1}'))).toBe('{"token":"[redacted]"}');
  expect(await lines()).toEqual([]);
});

const HEADERS = {
  accept: 'v',
  'trpc-caller': 'v',
  'x-tenant': 'v',
  authorization: 'v',
  'x-api-key': 'v',
  'x-goog-key': 'v',
  'set-cookie': ['v', 'v'],
  'mcp-param-region': 'v',
  'trpc-trans-info': 'v',
};

test.each([
  [{}, ['accept', 'trpc-caller']],
  [{ show: ['*'] }, ['accept', 'trpc-caller', 'x-tenant']],
  [{ show: ['Mcp-Param-Region'], redact: ['Accept'] }, ['trpc-caller', 'mcp-param-region']],
])('with %j every header is named and %j are shown', async (options, shown) => {
  const { access, lines } = setUp();
  access(options).request('1', request({ headers: HEADERS }));
  const expected = Object.keys(HEADERS).map((name) => [name, shown.includes(name) ? 'v' : '[redacted]']);
  expect(Object.entries((await lines())[0].headers)).toEqual(expected);
});

test("a line never repeats the previous request's headers or URL", async () => {
  const { access, lines } = setUp();
  const log = access();
  const sent = [
    { host: 'a', accept: 'x' },
    { host: 'a' },
    { host: 'b' },
    {},
    { accept: 'x' },
    { accept: 'x' },
  ];
  for (const [index, headers] of sent.entries()) {
    if (index === 5) log.mark(['pin']);
    log.request('1', request({ headers, url: '/?pin=1' }));
  }
  const written = await lines();
  expect(written.map((line) => line.headers)).toEqual(sent);
  expect(written.slice(4).map((line) => line.url)).toEqual(['/?pin=1', '/?pin=[redacted]']);
});

test('session ids are shortened in the header, in URLs and in the endpoint event', async () => {
  const { access, lines } = setUp();
  const log = access();
  const url = `/mcp/message?sessionId=${SESSION}`;
  log.request('1', request({ url, headers: { 'mcp-session-id': SESSION, referer: url } }));
  log.event('1', body(`event: endpoint\ndata: ${url}`));
  const short = '/mcp/message?sessionId=01234567...';
  expect(await lines()).toMatchObject([
    { url: short, headers: { 'mcp-session-id': '01234567...', referer: short } },
    { body: `event: endpoint\ndata: ${short}` },
  ]);
});

test.each([
  [8, { body: 'a好😀', body_size: 11, truncated: true }],
  [7, { body: 'a好', body_size: 11, truncated: true }],
  [3, { body: 'a', body_size: 11, truncated: true }],
  [11, { body: 'a好😀好', body_size: 11 }],
  [0, { body_size: 11 }],
])('max_body %d cuts on a character boundary and keeps the true size', async (max_body, expected) => {
  const { access, lines } = setUp();
  const log = access({ max_body });
  log.event('1', body('a好😀好'));
  log.event('1', bodyOf(Buffer.from('a好😀好').subarray(0, max_body), 11, {}));
  const line = {
    T: expect.any(String),
    L: 'INFO',
    M: 'event',
    request_id: '1',
    service: 'shop',
    ...expected,
  };
  expect(await lines()).toEqual([line, line]);
});

test.each([
  ['abc', { contentEncoding: 'gzip' }, '[gzip, 3 bytes]'],
  ['abc', { contentType: 'multipart/form-data; boundary=x' }, '[multipart/form-data, 3 bytes]'],
  ['a\0c', {}, '[binary, 3 bytes]'],
  ['a\xffc', { contentType: 'text/plain' }, '[binary, 3 bytes]'],
  ['abc', { contentEncoding: 'identity', contentType: 'application/x-thing' }, 'abc'],
])('the body %j with %j is logged as %s', (bytes, headers, text) => {
  expect(
    setUp()
      .access()
      .redact(bodyOf(Buffer.from(bytes, 'latin1'), 3, headers)),
  ).toBe(text);
});
