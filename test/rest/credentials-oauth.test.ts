import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, jest, test } from '@jest/globals';
import { exportJWK, generateKeyPair } from 'jose';
import { Context, Method, Service, Verifier } from 'mcp-berth';
import Provider, { errors } from 'oidc-provider';
import {
  AUDIENCE,
  bearer,
  listen,
  post,
  request,
  skipAhead,
  startIssuer,
  stateless,
  TOKENS,
  watch,
} from '../auth/support.ts';
import { connect, WAYS } from '../support/clients.ts';
import { until } from '../support/until.ts';
import {
  Back,
  CLIENT,
  clientOf,
  reply,
  scope,
  startExchange,
  startFront,
  startTokenEndpoint,
} from './credentials-support.ts';

const EXCHANGE = 'urn:ietf:params:oauth:grant-type:token-exchange';
const ACCESS_TOKEN = 'urn:ietf:params:oauth:token-type:access_token';
const OK = '{}';

const times = <T>(count: number, work: (i: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, i) => work(i)));

/** Like `skipAhead`, but the clock then stands still. */
function stopAt(ms: number) {
  const now = Date.now() + ms;
  jest.spyOn(Date, 'now').mockImplementation(() => now);
}

function gate() {
  let open: (value?: unknown) => void;
  return { closed: new Promise((resolve) => (open = resolve)), open };
}

async function withOwnToken(answer?: Parameters<typeof startFront>[2]) {
  const endpoint = await startTokenEndpoint();
  const oauth = { grant: 'client_credentials', token_url: endpoint.url, ...CLIENT };
  return { endpoint, ...(await startFront({ oauth }, {}, answer)) };
}

async function withExchange(...args: Parameters<typeof startExchange>) {
  const exchange = await startExchange(...args);
  return { ...(await startFront(exchange.credentials, { service: exchange.service })), ...exchange };
}

describe('with oidc-provider', () => {
  const BACKEND = 'https://orders.example/api';
  const client = { client_id: 'shop:1', client_secret: 'a secret: 100%+&=' };

  /** It has no exchange of its own, so that grant is added. It authenticates the client and parses the form. */
  async function startProvider(method: string) {
    // It warns that it keeps its state in memory.
    jest.spyOn(console, 'warn').mockImplementation(() => undefined);
    const { server, url } = await listen();
    const { privateKey } = await generateKeyPair('ES256', { extractable: true });
    const grant_types = ['client_credentials', EXCHANGE];
    const provider = new Provider(url, {
      jwks: { keys: [await exportJWK(privateKey)] },
      clientDefaults: { id_token_signed_response_alg: 'ES256' },
      clients: [
        { ...client, redirect_uris: [], response_types: [], grant_types, token_endpoint_auth_method: method },
      ],
      cookies: { keys: ['test-cookie-key'] },
      scopes: ['read'],
      ttl: { ClientCredentials: 600 },
      features: {
        devInteractions: { enabled: false },
        clientCredentials: { enabled: true },
        introspection: { enabled: true, allowedPolicy: () => true },
        resourceIndicators: {
          getResourceServerInfo: (_: unknown, audience: string) => ({ audience, scope: 'read' }),
        },
      },
    });
    const mint = async (accountId: string, aud: string) => {
      const grantId = await new provider.Grant({
        accountId,
        clientId: client.client_id,
        expiresIn: 600,
      }).save();
      const owner = await provider.Client.find(client.client_id);
      return new provider.AccessToken({ accountId, grantId, client: owner, aud, expiresIn: 600 }).save();
    };
    const exchange = async (ctx: any) => {
      const { subject_token, subject_token_type, audience } = ctx.oidc.params;
      const subject = await provider.AccessToken.find(subject_token);
      if (!subject || subject_token_type !== ACCESS_TOKEN) throw new errors.InvalidRequest('bad subject');
      const access_token = await mint(subject.accountId, audience);
      ctx.body = { access_token, issued_token_type: ACCESS_TOKEN, token_type: 'Bearer', expires_in: 600 };
    };
    provider.registerGrantType(EXCHANGE, exchange, ['subject_token', 'subject_token_type', 'audience']);
    server.on('request', provider.callback());
    return { url, provider, mint };
  }

  test.each(['basic', 'post'])('client credentials, with client_auth: %s', async (client_auth) => {
    const { url, provider } = await startProvider(`client_secret_${client_auth}`);
    const oauth = { grant: 'client_credentials', token_url: `${url}/token`, ...client, client_auth };
    const { call, shown } = await startFront({ oauth: { ...oauth, scopes: ['read'], resource: BACKEND } });
    expect(await call()).toBe(OK);
    const token = await provider.ClientCredentials.find(shown()[0].slice(7));
    expect(token).toMatchObject({ aud: BACKEND, scope: 'read', clientId: client.client_id });

    const wrong = await startFront({ oauth: { ...oauth, client_secret: 'not the secret' } });
    expect(await wrong.call()).toContain('its token endpoint refused with invalid_client.');
  });

  test.each(WAYS)("an introspected token is exchanged for the backend's, over %s", async (way) => {
    const { url, provider, mint } = await startProvider('client_secret_basic');
    const { mcp, shown } = await startFront(
      { oauth: { grant: 'token_exchange', token_url: `${url}/token`, ...client, audience: BACKEND } },
      { service: { auth: { introspection: { issuer: url, audience: AUDIENCE, ...client } } } },
    );
    for (const accountId of ['ann', 'bob']) {
      const caller = await connect(way, mcp, { headers: bearer(await mint(accountId, AUDIENCE)) });
      await caller.callTool({ name: 'fetch' });
      expect(await provider.AccessToken.find(shown().at(-1).slice(7))).toMatchObject({
        accountId,
        aud: BACKEND,
      });
    }
  });
});

describe('a token', () => {
  test("is fetched once for calls at once, in no caller's context, and outlasts one that gives up", async () => {
    const { endpoint, call, shown, metric } = await withOwnToken();
    const { closed, open } = gate();
    endpoint.gate = closed;
    const contexts: unknown[] = [];
    const note = ({ request: { path } }: any) => path === '/token' && contexts.push(scope.getStore());
    subscribe('undici:request:create', note);
    const first = call(undefined, 'scoped');
    await until(() => endpoint.forms.length).finally(() => unsubscribe('undici:request:create', note));
    expect(await call(undefined, 'impatient')).toContain('within 50 ms. The call was waiting for a token');
    const others = times(9, () => call());
    await until(async () => (await metric('berth_running_calls')) === 10);
    open();
    expect([await first, ...(await others)]).toEqual(Array(10).fill(OK));
    expect(shown()).toEqual(Array(10).fill('Bearer issued-1-self'));
    expect(contexts).toEqual([undefined]);
  });

  test('is renewed before its end with no call waiting, and serves through an outage until then', async () => {
    const { endpoint, call, shown } = await withOwnToken();
    endpoint.members = { expires_in: '600' };
    await call();
    skipAhead(500_000);
    await call();
    expect(endpoint.forms).toHaveLength(1);

    skipAhead(50_000);
    const { closed, open } = gate();
    endpoint.gate = closed;
    await call();
    expect(shown()).toEqual(Array(3).fill('Bearer issued-1-self'));
    open();
    await until(async () => (await call(), shown().at(-1) === 'Bearer issued-2-self'));

    endpoint.answer = (res) => reply(res, 503, {});
    skipAhead(550_000);
    expect(await call()).toBe(OK);
    skipAhead(50_000);
    expect(await call()).toContain('answered with status 503');
  });

  test.each([{}, { expires_in: 0 }, { expires_in: null }])(
    'with %j is kept for five minutes',
    async (members) => {
      const { endpoint, call, shown } = await withOwnToken();
      endpoint.members = members;
      for (const ms of [0, 200_000, 100_000]) await (skipAhead(ms), call());
      expect(shown().map((value) => value.split('-')[1])).toEqual(['1', '1', '2']);
    },
  );

  test('is dropped after a 401, once in 5 s however many calls get one, and is not echoed', async () => {
    const { endpoint, call, logText } = await withOwnToken(({ headers }, res) =>
      reply(res, 401, { said: `bad ${headers.authorization.slice(7)}` }),
    );
    stopAt(0);
    const texts = [...(await times(10, () => call())), await call(), await call()];
    expect(endpoint.forms).toHaveLength(2);
    for (const text of texts) expect(text).toContain('bad [redacted]');
    skipAhead(5000);
    await call();
    expect(endpoint.forms).toHaveLength(3);
    expect(logText()).not.toContain('issued-');
  });

  test("that one call's 401 has dropped serves the others while no new one can be had", async () => {
    let status = 200;
    const { endpoint, call, shown } = await withOwnToken((_, res) => reply(res, status, {}));
    await call();
    endpoint.answer = (res) => reply(res, 503, {});
    status = 401;
    expect(await call()).toMatch(/^error: /);
    status = 200;
    expect(await call()).toBe(OK);
    endpoint.answer = undefined;
    skipAhead(30_000);
    await until(async () => (await call(), shown().at(-1) !== 'Bearer issued-1-self'));
  });

  test('outlasts a reload, unless its secret file has changed', async () => {
    const endpoint = await startTokenEndpoint();
    const oauth = {
      grant: 'client_credentials',
      token_url: endpoint.url,
      client_id: 'berth',
      client_auth: 'post',
    };
    const { call, reload, folder } = await startFront(
      { oauth: { ...oauth, client_secret: '${file:key}' } },
      { onDisk: true, files: { key: 'first-secret\n' } },
    );
    await call();
    await reload({ service: { timeout: 9000 } });
    await call();
    writeFileSync(join(folder, 'key'), 'second-secret\n');
    await reload();
    await call();
    expect(endpoint.forms.map((form) => form.get('client_secret'))).toEqual([
      'first-secret',
      'second-secret',
    ]);
  });
});

describe('a failing endpoint', () => {
  test.each<[string, (res: any) => unknown]>([
    ['answered with status 502', (res) => res.writeHead(502).end('<html>')],
    ['answered with status 404', (res) => res.writeHead(404).end()],
    ['answered with a redirect', (res) => res.writeHead(307, { location: '/elsewhere' }).end()],
    ['did not answer with a JSON object', (res) => res.end('access_token=abc')],
    ['gave no usable answer', (res) => res.end(`{"access_token":"${'a'.repeat(2 ** 21)}"}`)],
    ['gave no usable answer', (res) => res.destroy()],
    ['answered with no usable access_token', (res) => reply(res, 200, { access_token: 'a\r\nX-Other: b' })],
    ['answered with no usable access_token', (res) => reply(res, 200, {})],
    [
      'answered with a token that is no bearer',
      (res) => reply(res, 200, { access_token: 'a', token_type: 'N_A' }),
    ],
    [
      'answered with a token that has expired',
      (res) => reply(res, 200, { access_token: 'a', expires_in: -1 }),
    ],
    ['refused with invalid_scope', (res) => reply(res, 200, { error: 'invalid_scope' })],
  ])('%s', async (reason, answer) => {
    const { endpoint, call, shown } = await withOwnToken();
    endpoint.answer = answer;
    expect(await call()).toContain(`error: Cannot call back: its token endpoint ${reason}`);
    expect([endpoint.received.length, shown().length]).toEqual([1, 0]);
  });

  test('is left alone for longer each time, or as long as it asks, and then serves again', async () => {
    const { endpoint, call } = await withOwnToken();
    endpoint.answer = (res) => reply(res, 500, {});
    for (const [i, seconds] of [1, 2, 4, 8, 16, 30, 30].entries()) {
      stopAt(30_000);
      for (const text of [await call(), await call()]) expect(text).toContain(`Retry in ${seconds} s.`);
      expect(endpoint.forms).toHaveLength(i + 1);
    }
    stopAt(30_000);
    endpoint.answer = (res) => reply(res, 429, {}, { 'retry-after': '120' });
    expect(await call()).toContain('Retry in 120 s.');
    endpoint.answer = undefined;
    skipAhead(120_000);
    expect(await call()).toBe(OK);
  });

  test("is spared by all once it has failed three callers, but not for one caller's tokens", async () => {
    const { issuer, endpoint, call } = await withExchange();
    endpoint.answer = (res) => reply(res, 500, {});
    stopAt(0);
    for (const jti of 'abcd') await call(await issuer.sign({ sub: 'odd', jti }));
    expect(endpoint.forms).toHaveLength(4);
    for (const sub of 'abcdef') expect(await call(await issuer.sign({ sub }))).toContain('status 500');
    expect(endpoint.forms).toHaveLength(6);
    endpoint.answer = undefined;
    skipAhead(1000);
    expect(await call(await issuer.sign({ sub: 'f' }))).toBe(OK);
  });

  test('that keeps failing the same three callers still serves the others', async () => {
    const { issuer, endpoint, call } = await withExchange();
    const odd = await times(3, (i) => issuer.sign({ sub: `odd${i}` }));
    endpoint.answer = (res, form) => odd.includes(form.get('subject_token')) && reply(res, 500, {});
    for (let round = 0; round < 3; round++) {
      stopAt(30_000);
      for (const token of odd) await call(token);
    }
    stopAt(1000);
    expect(await call(await issuer.sign())).toBe(OK);
  });

  test.each<[number, object | undefined, string, number]>([
    [403, undefined, 'refused with status 403', 5],
    [400, { error: 'User is disabled' }, 'refused with User is disabled', 5],
    [401, { error: 'invalid_client' }, 'refused with invalid_client', 3],
  ])(
    'that answers %i and %j is asked for as many callers as it may serve',
    async (status, body, text, asked) => {
      const { issuer, endpoint, call } = await withExchange();
      endpoint.answer = (res) => reply(res, status, body);
      stopAt(0);
      for (const sub of 'abcde') expect(await call(await issuer.sign({ sub }))).toContain(text);
      expect(endpoint.forms).toHaveLength(asked);
    },
  );

  test("of one tenant pauses no other tenant's callers", async () => {
    const { issuer, endpoint, credentials, service } = await startExchange();
    credentials.oauth.token_url += '/{tenantid}';
    const jwt = { ...service.auth.jwt, tenant_claim: 'org' };
    const { call } = await startFront(credentials, { service: { auth: { jwt } } });
    endpoint.answer = (res) => res.req.url === '/token/busy' && reply(res, 429, {}, { 'retry-after': '120' });
    for (const sub of 'abc') await call(await issuer.sign({ sub, org: 'busy' }));
    expect(await call(await issuer.sign({ org: 'calm' }))).toBe(OK);
    expect(await call(await issuer.sign({ org: 'busy' }))).toContain('status 429');
    expect(endpoint.forms).toHaveLength(4);
  });

  test("refuses one caller alone, with no secret quoted, and not as this server's 401", async () => {
    const { issuer, endpoint, call, lines, logText, mcp } = await withExchange();
    const ann = await issuer.sign({ sub: 'ann' });
    const error_description = `AADSTS65001 for ${ann} of ${CLIENT.client_secret}`;
    endpoint.answer = (res, form) =>
      form.get('subject_token') === ann && reply(res, 401, { error: 'invalid_grant', error_description });
    expect(await call(ann)).toBe('error: Cannot call back: its token endpoint refused with invalid_grant.');
    const read = await stateless(mcp, ann, 'resources/read', { uri: 'thing://one' });
    expect([read.status, read.headers.get('www-authenticate')]).toEqual([200, null]);
    expect(await call(await issuer.sign({ sub: 'bob' }))).toBe(OK);
    expect(await until(() => lines().find(({ detail }) => detail))).toMatchObject({
      L: 'WARN',
      backend: 'back',
      caller: 'ann',
      request_id: expect.any(String),
      detail: 'AADSTS65001 for [redacted] of [redacted]',
    });
    expect(logText()).not.toContain(ann);
  });
});

describe('exchange', () => {
  test("sends RFC 8693's form, and the caller's token goes nowhere else", async () => {
    const more = {
      scopes: ['a', 'b'],
      audience: ['one', 'two'],
      resource: 'urn:orders',
      params: { organization: 'o' },
    };
    const { issuer, endpoint, call, backend } = await withExchange(more);
    const token = await issuer.sign();
    await call(token);
    expect([...endpoint.forms[0]]).toEqual([
      ['grant_type', EXCHANGE],
      ['subject_token', token],
      ['subject_token_type', ACCESS_TOKEN],
      ['requested_token_type', ACCESS_TOKEN],
      ['scope', 'a b'],
      ['organization', 'o'],
      ['audience', 'one'],
      ['audience', 'two'],
      ['resource', 'urn:orders'],
    ]);
    expect(JSON.stringify([backend.received, endpoint.received[0].headers])).not.toContain(token);

    endpoint.answer = (res, form) => reply(res, 200, { access_token: form.get('subject_token') });
    expect(await call(await issuer.sign({ jti: 'echoed' }))).toContain('is never passed on');
    expect(backend.received).toHaveLength(1);
  });

  test("on_behalf_of goes to each tenant's endpoint, for the listed issuer alone", async () => {
    const [entra, other, endpoint] = await Promise.all([startIssuer(), startIssuer(), startTokenEndpoint()]);
    const issuer = `${entra.url}/{tenantid}/v2.0`;
    const jwt = [
      { issuer, tenants: ['t1', 't2'], jwks_url: `${entra.url}/keys`, audience: AUDIENCE },
      { issuer: other.url, audience: AUDIENCE },
    ];
    const token_url = `${endpoint.url}/{tenantid}`;
    const oauth = { grant: 'on_behalf_of', token_url, issuer, ...CLIENT, scopes: ['api://back/.default'] };
    const { call, shown } = await startFront({ oauth }, { service: { auth: { jwt } } });
    const tokens = await times(2, (i) =>
      entra.sign({ iss: `${entra.url}/t${i + 1}/v2.0`, tid: `t${i + 1}` }),
    );
    for (const token of [...tokens, ...tokens]) await call(token);
    expect(await call(await other.sign())).toContain("this caller's is from another issuer");

    expect(shown().map((value) => value.split('-')[1])).toEqual(['1', '2', '1', '2']);
    expect(endpoint.received.map(({ url }) => url)).toEqual(['/token/t1', '/token/t2']);
    expect(Object.fromEntries(endpoint.forms[0])).toEqual({
      grant_type: 'urn:ietf:params:oauth:grant-type:jwt-bearer',
      assertion: tokens[0],
      requested_token_use: 'on_behalf_of',
      scope: 'api://back/.default',
    });
  });

  test('gives each of many callers at once its own token, with 32 requests at a time', async () => {
    const exchange = await startExchange();
    const { issuer, endpoint } = exchange;
    const { call, metric } = await startFront(
      exchange.credentials,
      { service: exchange.service },
      (got, res) => reply(res, 200, [got.headers.authorization.split('-').at(-1)]),
    );
    const { closed, open } = gate();
    endpoint.gate = closed;
    const tokens = await times(40, (i) => issuer.sign({ sub: `u${i}` }));
    const texts = times(80, (i) => call(tokens[i % 40]));
    await until(async () => (await metric('berth_running_calls')) === 80 && endpoint.forms.length >= 32);
    expect(endpoint.forms).toHaveLength(32);
    open();
    expect(await texts).toEqual(Array.from({ length: 80 }, (_, i) => `["u${i % 40}"]`));
    expect(endpoint.forms).toHaveLength(40);
  });

  test("does not outlive the caller's token, which the clock's tolerance still lets in", async () => {
    const { issuer, endpoint, call, shown } = await withExchange();
    stopAt(0);
    const token = await issuer.sign({ exp: Date.now() / 1000 + 60 });
    await call(token);
    stopAt(59_000);
    expect(await call(token)).toBe(OK);
    stopAt(2000);
    expect(await call(token)).toContain('and that has expired');
    expect([endpoint.forms.length, shown().length]).toEqual([1, 2]);
  });

  test('fails for whoever has no token of an issuer, and nothing is sent', async () => {
    @Verifier('keys')
    class Keys {
      verify(key: string) {
        return key === 'database-key' ? { id: 'app' } : undefined;
      }
    }
    const { issuer, endpoint, credentials, service } = await startExchange(
      {},
      { tokens: TOKENS, verifier: 'keys' },
    );
    const { call, shown } = await startFront(credentials, { service, extensions: [Keys] });
    for (const key of ['guest-token', 'database-key'])
      expect(await call(key)).toContain("this caller has a key of the gateway's own");
    expect(await call(await issuer.sign(), 'detached')).toContain('it was called outside any call');
    const open = await startFront(credentials);
    expect(await open.call(await issuer.sign())).toContain('this call has no authenticated caller');
    expect([...endpoint.forms, ...shown(), ...open.shown()]).toEqual([]);
  });

  test('serves an RPC whose token is in its metadata, and its refusal is no 401 there either', async () => {
    @Service({ name: 'shop.Things' })
    class Rpc {
      constructor(private readonly back: Back) {}
      @Method({ name: 'Get' })
      get(_: object, ctx: Context) {
        return this.back.call(ctx, 'GET /thing');
      }
    }
    const { issuer, endpoint, credentials, service } = await startExchange({}, { tokens: TOKENS });
    const setup = { classes: [Rpc], service: { ...service, protocol: 'http' } };
    const { url, backend } = await startFront(credentials, setup);
    const call = (token: string) => {
      const metadata = JSON.stringify({ authorization: Buffer.from(`Bearer ${token}`).toString('base64') });
      return post(`${url}/shop.Things/Get`, {}, { 'trpc-trans-info': metadata });
    };
    const token = await issuer.sign();
    expect((await call(token)).status).toBe(200);
    expect(backend.received[0].headers.authorization).toBe('Bearer issued-1-user-1');
    const refused = await call('guest-token');
    expect(refused.status).not.toBe(401);
    expect([...refused.headers.values()].join()).toContain("a key of the gateway's own");

    endpoint.answer = (res) => reply(res, 401, { error: 'invalid_client' });
    const { status, headers } = await call(await issuer.sign({ sub: 'other' }));
    expect([status, headers.get('trpc-ret'), headers.get('www-authenticate')]).toEqual([200, '401', null]);
  });

  test('begins with a reload, also for a stream that was open before', async () => {
    const { issuer, credentials, service } = await startExchange();
    const { mcp, call, reload, backend, shown } = await startFront(undefined, { service, onDisk: true });
    const token = await issuer.sign();
    const notifications = { resourceSubscriptions: ['thing://one'] };
    const stream = watch(await stateless(mcp, token, 'subscriptions/listen', { notifications }));
    await until(() => stream.text.includes('acknowledged'));
    await reload({ client: clientOf(backend.url, credentials) });
    await call(await issuer.sign({ sub: 'other' }), 'touch');
    await until(() => stream.text.includes('resources/updated'));
    expect(shown().at(-1)).toBe('Bearer issued-1-user-1');
  });

  test.each([
    ['takes the token of the answer', {}, ['Bearer issued-1-later']],
    ['takes no token with other scopes', { scope: 'admin' }, []],
  ])('in 2025, a call whose token expires at its question %s', async (_, claims, expected) => {
    const { issuer, mcp, shown } = await withExchange();
    const first = bearer(await issuer.sign({ exp: Date.now() / 1000 + 60 }));
    const hello = {
      protocolVersion: '2025-11-25',
      capabilities: { elicitation: {} },
      clientInfo: { name: 'c', version: '1' },
    };
    const session = {
      'mcp-session-id': (await post(mcp, request('initialize', hello), first)).headers.get('mcp-session-id'),
    };
    const stream = watch(
      await post(mcp, request('tools/call', { name: 'parked' }), { ...first, ...session }),
    );
    const { id } = JSON.parse(await until(() => /data: (.*elicitation\/create.*)\n/.exec(stream.text)?.[1]));
    skipAhead(90_000);
    const later = bearer(await issuer.sign({ jti: 'later', ...claims }));
    await post(
      mcp,
      { jsonrpc: '2.0', id, result: { action: 'accept', content: {} } },
      { ...later, ...session },
    );
    await until(() => stream.ended);
    expect(shown()).toEqual(expected);
  });
});
