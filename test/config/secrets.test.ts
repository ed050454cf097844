import { expect, test } from '@jest/globals';
import { formatProblem } from '../../framework/errors/startup-error.ts';
import { isSecretKey, maskUrlCredentials } from '../../framework/redact/secrets.ts';
import { read, serviceFile } from './support.ts';

test('masked hides every secret, lists it, and keeps the rest', () => {
  const file = read(`server:
  admin: { token: S01 }
  service:
    - name: a
      address: broker:9092?topics=t&password=S02
      auth: { tokens: [{ name: ci, token: S03 }] }
      mcp: { state_key: S04${'x'.repeat(32)} }
      tools: { get_token: { timeout: 5 } }
      settings:
        deep: [{ apiKey: S05, maxTokens: 7 }]
        credentials: { a: [S06] }
        headers: [{ name: Authorization, value: S07 }]
        pin_password: 123456
client:
  service: [{ name: db, target: "dsn://root:S08@tcp(db:3306)/shop", password: S09 }]
plugins:
  store: { redis: { url: "redis://:S10%21@cache:6379", sentinel: { name: m, nodes: [n], password: S11 } } }
  telemetry: { opentelemetry: { headers: { x-tenant: S12 } } }
  auth: { jwt: { secret: S13, issuer: shown } }`);
  const masked = file.masked();
  expect(JSON.stringify(masked)).not.toMatch(/S\d\d|123456/);
  expect(new Set(file.secrets.join().match(/S\d\d/g)).size).toBe(13);
  expect(file.secrets).toEqual(expect.arrayContaining(['123456', 'S10!']));
  expect(masked.server.service[0]).toMatchObject({
    auth: { tokens: [{ name: 'ci' }] },
    tools: { get_token: { timeout: 5 } },
    settings: { deep: [{ maxTokens: 7 }] },
  });
  expect(masked.plugins.auth.jwt.issuer).toBe('shown');
  expect(file.config.server.admin.token).toBe('S01');
});

test.each([
  ...[
    '*Hush1',
    '!Hush1',
    '@Hush1',
    '|Hush1',
    '"Hush1',
    '"a" Hush1',
    '"\\UHush1234"',
    '[Hush1]',
    '{Hush1}',
    'Hush1: x',
  ].map((token) => `auth:\n  tokens:\n    - name: a\n      token: ${token}`),
  'auth: { tokens: [Hush1] }',
  'auth: { tokens: [{ Hush1: ci }] }',
  'auth: { tokens: [{ name: a, token: x,Hush1 }] }',
  'auth: { tokens: [{ name: a, token:Hush1 }] }',
  'auth: { tokens: [{ name: a, token: Hush1 }, { name: b, token: Hush1 }] }',
  'mcp: { state_key: Hush1 }',
  'mcp: { public_url: "ftp://a:Hush1@b" }',
  'port: ${SECRET}',
  'port: 80\n  token=Hush1',
])('the problem with %j does not quote the secret', (keys) => {
  let problems;
  try {
    ({ problems } = read(serviceFile(keys), { SECRET: 'Hush1' }));
  } catch (error) {
    ({ problems } = error);
  }
  expect(problems.map(({ severity }) => severity)).toContain('error');
  expect(problems.map(formatProblem).join()).not.toMatch(/hush1/i);
});

test('secret-looking keys are known in any case style', () => {
  const secret = [
    'password',
    'DB_PWD',
    'db_pass',
    'clientSecret',
    'X-Api-Key',
    'access_token',
    'privateKey',
    'Set-Cookie',
    'Authorization',
    'X-Amz-Signature',
    'credentials',
    'tokens',
    'sessionTokens',
    'admin_tokens',
    'jwts',
  ];
  const plain = [
    'progressToken',
    'maxTokens',
    'input_tokens',
    'cache_read_input_tokens',
    'max_new_tokens',
    'totalTokens',
    'next_page_token',
    'author',
    'key',
    'secretary',
    'passenger',
    'bypass',
    'token_type',
    'design',
  ];
  expect([...secret, ...plain].filter(isSecretKey)).toEqual(secret);
});

test.each([
  ['redis://:#@h:6379/0', 'p@ss'],
  ['redis://user:#@h', 'a/b+c='],
  ['see https://u:#@a/x and amqp://v:#@b/y', 'pw'],
  ['root:#@tcp(h:3306)/db?charset=utf8', 'p/:@w'],
  ['root:#@h:3306/db', 'pw'],
  ['https://#@host/1', '0123456789abcdef0123'],
  ['/path?a=1&access_token=#&b=2', 'abc'],
  ['host=h password=# dbname=d', 'abc'],
  ['Server=h;Pwd=#;', 'abc'],
])('%s loses its secret alone', (form, secret) => {
  expect(maskUrlCredentials(form.replaceAll('#', secret))).toBe(form.replaceAll('#', '[redacted]'));
});

test.each([
  'http://h:80/@scope/name',
  'http://[::1]:80/a@b',
  'mailto:a@b.example',
  'ssh://git@h:22/r',
  '/?page_token=2',
])('%s holds no secret', (text) => expect(maskUrlCredentials(text)).toBe(text));
