import { describe, expect, test } from '@jest/globals';
import { places, read, readService, VALUE_FORMS } from './support.ts';

describe('values', () => {
  test.each(VALUE_FORMS)('%s is understood', (keys, key, value) => {
    const file = readService(keys);
    expect(file.problems).toEqual([]);
    expect(file.service).toHaveProperty(key, value);
  });

  test.each([
    ['port: 010', 8],
    ['port: 1.5', 1],
  ])('%s is read as in Go, with a warning', (keys, port) => {
    const file = readService(keys);
    expect(file.service.port).toBe(port);
    expect(file.problems).toMatchObject([
      { severity: 'warning', message: expect.stringContaining(`read as ${port}`) },
    ]);
  });

  test.each([
    ['port: 65536', 'port', 'must be at most 65535'],
    ['port: 1s', 'port', '"1s" is not a whole number'],
    ['port: [80]', 'port', 'expected a whole number, but found a list'],
    ['timeout: 5 minutes', 'timeout', '"5 minutes" is not a duration'],
    ['timeout: 1e30', 'timeout', 'must be at most'],
    ['strict_arguments: 1', 'strict_arguments', 'is not true or false'],
    ['filter: recovery', 'filter', 'expected a list'],
    ['mcp: false', 'mcp', 'expected a mapping'],
    ['mcp: { path: mcp }', 'mcp.path', 'must start with /'],
    ['mcp: { public_url: "ftp://a" }', 'mcp.public_url', 'http://'],
    ['mcp: { transports: [] }', 'mcp.transports', 'must not be empty'],
    ['mcp: { transports: [ws] }', 'mcp.transports[0]', 'not one of the choices'],
    ['mcp: { state_key: short }', 'mcp.state_key', 'at least 32 characters'],
    ['tools: { t: { rate_limit: { per: 1s } } }', 'tools.t.rate_limit.calls', 'required'],
    ['settings: { __proto__: { polluted: 1 } }', 'settings.__proto__', 'reserves'],
  ])('%s is one error that names the key', (keys, key, message) => {
    const file = readService(keys);
    expect(places(file)).toEqual([`error 5 ${key}`]);
    expect(file.problems[0].message).toContain(message);
    expect(file.service.name).toBe('a');
  });

  test('settings keep their YAML types, and digits that a number would lose', () => {
    const { service } = readService(
      'settings: { n: 1.5, on: true, word: no, zip: 010000, id: 1234567890123456789, gone: ~, empty: "", list: [1, ~], constructor: x }',
    );
    expect(service.settings).toEqual({
      n: 1.5,
      on: true,
      word: 'no',
      zip: '010000',
      id: '1234567890123456789',
      empty: '',
      list: [1, null],
      constructor: 'x',
    });
  });

  test('naming a plugin turns it on with its defaults', () => {
    const { config, problems } = read(
      'plugins:\n  log:\n    audit:\n  metrics:\n    prometheus:\n    mine:\n  other:\n    thing:\n  none:\n  store:\n    redis:\n      tls:\n',
    );
    expect(problems).toEqual([]);
    expect(config.plugins).toMatchObject({
      log: { audit: [{ writer: 'console', level: 'debug' }] },
      metrics: { prometheus: { ip: '127.0.0.1', port: 8080 }, mine: {} },
      other: { thing: {} },
      store: { redis: { tls: {} } },
    });
    expect(config.plugins).not.toHaveProperty('none');
  });

  test('an unknown log level acts as info, and any writer is accepted', () => {
    const file = read('plugins: { log: { default: [{ writer: atta, level: verbose }] } }');
    expect(file.config.plugins.log.default).toMatchObject([{ writer: 'atta', level: 'info' }]);
    expect(places(file)).toEqual(['warning 1 plugins.log.default[0].level']);
  });
});

describe('variables', () => {
  test('they work unquoted inside {} and [], and stay text in settings', () => {
    const file = readService(
      'port: ${P}\nfilter: [${F}, x-${P}]\nsettings: { n: ${P}, d: ${NO:-a, b: #c}, e: ${E:-d} }',
      { P: '80', F: 'f', E: '' },
    );
    expect(file.problems).toEqual([]);
    expect(file.service).toMatchObject({
      port: 80,
      filter: ['f', 'x-80'],
      settings: { n: '80', d: 'a, b: #c', e: 'd' },
    });
  });

  test('comments, $NAME and private-use characters are left alone', () => {
    const file = readService('settings: { a: $A, b: "\uE0000\uE001", c: "${NO:-$}{A}" } # ${NO}', { A: '1' });
    expect(file.problems).toEqual([]);
    expect(file.service.settings).toEqual({ a: '$A', b: '\uE0000\uE001', c: '${A}' });
  });

  test.each([
    ['timeout: ${NO}', 'warning 5 timeout'],
    ['settings: { a: ${toString} }', 'warning 5 settings.a'],
    ['port: ${NO}', 'error 5 port'],
    ['address: ${NO}:80', 'error 5 address'],
    ['tls_cert: ${NO}\ntls_key: k', 'error 5 tls_cert'],
    ['auth: ${NO}', 'error 5 auth'],
    ['auth: { tokens: [{ name: a, token: "x${NO}" }] }', 'error 5 auth.tokens[0].token'],
    ['tools: { t: { scopes: [${NO}] } }', 'error 5 tools.t.scopes[0]'],
    ['settings: { db: { password: ${NO} } }', 'error 5 settings.db.password'],
  ])('unset in %s gives %s', (keys, place) => {
    const file = readService(keys);
    expect(places(file)).toEqual([place]);
    expect(file.problems[0].message).toMatch(/variable (NO|toString) is not set/);
  });

  test.each(['${A:?needed}', '${A', '${A:-${B}}'])('%s does not become a token', (token) => {
    const file = readService(`auth: { tokens: [{ name: a, token: "${token}" }] }`, { A: 'a', B: 'b' });
    expect(places(file)).toEqual(['error 5 auth.tokens[0].token']);
  });
});
