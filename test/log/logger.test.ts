import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { timeFormat } from '../../framework/log/time-format.ts';
import { setUp, until } from './support.ts';

test('the console form is time, level, message and fields, with tabs between, and arrives unasked', async () => {
  const { log, soFar } = setUp([{ writer: 'console' }]);
  log.child({ a: 1, b: 1 }).warn('hello', { b: 'two' });
  await until(soFar);
  expect(soFar()).toMatch(/^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}\tWARN\thello\t\{"a":1,"b":"two"\}\n$/);
});

test('JSON keys can be renamed, and no field can take their place', async () => {
  const formatter_config = {
    time_fmt: 'milliseconds',
    time_key: 'ts',
    level_key: 'level',
    message_key: 'msg',
  };
  const { log, lines } = setUp([{ writer: 'console', formatter: 'json', formatter_config }]);
  log.info('real', { level: 'FATAL', msg: 'forged' });
  expect(await lines()).toEqual([
    { ts: expect.any(Number), level: 'INFO', msg: 'real', _level: 'FATAL', _msg: 'forged' },
  ]);
});

test.each([
  [undefined, '2026-03-04 17:06:07.080'],
  ['Mon Jan _2 3:04PM 06', 'Wed Mar  4 5:06PM 26'],
  ['Monday, 02-January-2006 05.999999', 'Wednesday, 04-March-2026 07.08'],
  ['20060102_150405.000000', '20260304_170607.080000'],
  ['2006.01.02', '2026.03.04'],
])('the time layout %s gives %s', (layout, expected) => {
  expect(timeFormat(layout).format(new Date(2026, 2, 4, 17, 6, 7, 80).getTime())).toBe(expected);
});

test('RFC 3339 and epoch times name the same instant', () => {
  const now = 1_772_643_967_080;
  expect(Date.parse(timeFormat('2006-01-02T15:04:05.000Z07:00').format(now))).toBe(now);
  expect(timeFormat('seconds').format(now)).toBe('1772643967.08');
  expect(timeFormat('nanoseconds').format(now)).toBe('1772643967080000000');
});

test('each output has its own level, which can change while running', async () => {
  const { logs, log, lines } = setUp([
    { writer: 'console', formatter: 'json', level: 'error' },
    { writer: 'console', formatter: 'json', level: 'info' },
  ]);
  log.debug('none');
  log.info('once');
  log.error('twice');
  logs.setLevel('default', 1, 'trace');
  log.trace('now');
  expect([logs.level('default', 1), logs.level('default', 2), logs.level('x', 0)]).toEqual([
    'trace',
    undefined,
    undefined,
  ]);
  expect(() => logs.setLevel('default', 2, 'info')).toThrow('no output 2');
  expect((await lines()).map((line) => line.M)).toEqual(['once', 'twice', 'twice', 'now']);
});

test('a logger writes to default until it gets outputs of its own', async () => {
  const { logs, lines } = setUp();
  const audit = logs.logger('audit').child({});
  audit.info('before');
  expect(logs.names).toEqual(['default']);
  logs.configure(
    'audit',
    [{ writer: 'console', formatter: 'json', formatter_config: { message_key: 'm' } }],
    '.',
  );
  audit.info('after');
  expect(logs.names).toEqual(['default', 'audit']);
  expect(await lines()).toMatchObject([{ M: 'before' }, { m: 'after' }]);
});

test.each(['console', 'json'] as const)(
  'no text can forge a %s line or drive a terminal',
  async (formatter) => {
    const unit = fc.constantFrom(...'\n\r\t\x1b\x7f\x85\x9b\u2028\u2029\u202e"\\a好'.split(''));
    const texts = fc.sample(fc.string({ unit }), { seed: 1, numRuns: 200 });
    const { log, text } = setUp([{ writer: 'console', formatter }]);
    for (const value of texts) log.info(value, { [`k${value}`]: value, error: new Error(value) });
    const written = await text();
    expect(written).not.toMatch(/[\r\x1b\x7f\x85\x9b\u2028\u2029\u202e]/);
    const entries = written.split('\n').filter((line) => line !== '' && !line.startsWith('\t'));
    const read = entries.map((line) => JSON.parse(formatter === 'json' ? line : line.split('\t')[3]));
    expect(read.map((fields, index) => fields[`k${texts[index]}`])).toEqual(texts);
  },
);

test('values that JSON cannot hold are described', async () => {
  const { log, lines } = setUp();
  const cycle: any = { n: 1 };
  cycle.self = cycle;
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const shared = { a: 1 };
  log.info('odd', {
    cycle,
    proxy,
    twice: [shared, shared, undefined],
    big: 10n ** 30n,
    nan: NaN,
    bytes: Buffer.from('abc'),
    date: new Date(0),
    map: new Map([['password', 'p']]),
    set: new Set([1]),
    get broken() {
      throw new Error('no');
    },
  });
  log.info('revoked', proxy);
  log.error(new Error('as the message') as any);
  expect(await lines()).toMatchObject([
    {
      cycle: { n: 1, self: '[circular]' },
      proxy: '[unreadable]',
      twice: [shared, shared, null],
      big: `1${'0'.repeat(30)}`,
      nan: 'NaN',
      bytes: '[3 bytes]',
      date: '1970-01-01T00:00:00.000Z',
      map: { password: '[redacted]' },
      set: [1],
      broken: '[unreadable]',
    },
    { M: 'revoked', fields: '[unreadable]' },
    { value: { message: 'as the message' } },
  ]);
});

test('a line is bounded however large its message and fields are', async () => {
  const { log, text } = setUp();
  let wide: unknown = 'x'.repeat(1_000_000);
  for (let depth = 0; depth < 5; depth++) wide = Array.from({ length: 1000 }).fill(wide);
  log.info('m'.repeat(1_000_000), { wide, after: 1 });
  const written = await text();
  expect(written.length).toBeLessThan(100_000);
  expect(JSON.parse(written).M).toMatch(/m… \(1000000 characters\)$/);
});

test('an error is written with its properties, stack and cause, less their secrets', async () => {
  const { log, lines } = setUp();
  const cause = new RangeError('redis://app:MARKER@cache:6379 refused');
  const error = Object.assign(new Error('sent Bearer MARKER', { cause }), {
    code: 7,
    config: { apiKey: 'MARKER' },
  });
  log.error('login password=MARKER user=ann', { error });
  const [line] = await lines();
  expect(JSON.stringify(line)).not.toContain('MARKER');
  expect(line).toMatchObject({
    M: 'login password=[redacted] user=ann',
    error: { name: 'Error', code: 7, cause: { message: 'redis://app:[redacted]@cache:6379 refused' } },
  });
  expect(line.S).toMatch(
    /^Error: sent Bearer \[redacted\]\n +at .*logger\.test\.ts[^]*\nCaused by: RangeError/,
  );
});

test("the file's secrets appear nowhere, whatever the key, and very short ones are ignored", async () => {
  const secret = 'MARK"ER/1 2';
  const { log, text, access } = setUp(undefined, { secrets: [secret, '20260304', 'e'] });
  log.info(`see ${secret}`, {
    [secret]: [JSON.stringify({ a: secret })],
    n: 20260304,
    error: new Error(secret),
  });
  access().request(secret, {
    method: 'GET',
    url: `/?q=${encodeURIComponent(secret)}`,
    peer: '::1',
    headers: { 'user-agent': secret },
    body: { text: JSON.stringify({ a: secret, b: secret }).slice(0, -5), size: 99 },
  });
  const written = await text();
  expect(written).not.toMatch(/MARK|20260304/);
  expect(written).toContain('"M":"see [redacted]"');
});
