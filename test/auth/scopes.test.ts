import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { RpcError, type Filter } from 'mcp-berth';
import { connect, WAYS } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { openSession, openSse } from './sessions.ts';
import { bearer, challengeOf, json, request, startShop, stateless, watch } from './support.ts';

const argument = { name: 'id', value: '' };
const USES: [string, object][] = [
  ['tools/call', { name: 'refund' }],
  ['prompts/get', { name: 'audit' }],
  ['resources/read', { uri: 'shop://ledger' }],
  ['resources/read', { uri: 'shop://%6Cedger' }],
  ['resources/read', { uri: 'shop://orders/7' }],
  ['completion/complete', { ref: { type: 'ref/prompt', name: 'audit' }, argument }],
  ['completion/complete', { ref: { type: 'ref/resource', uri: 'shop://orders/{id}' }, argument }],
];
const SUBSCRIBE: [string, object] = ['resources/subscribe', { uri: 'shop://orders/7' }];
const LISTEN: [string, object] = [
  'subscriptions/listen',
  { notifications: { resourceSubscriptions: ['shop://hours', 'shop://ledger'] } },
];

/** Each use of something that needs `write`, on each transport. */
async function everyUse(mcp: string, token: string) {
  const [session, sse] = [await openSession(mcp, token), await openSse(mcp, token)];
  const responses: [string, Response][] = [];
  const _meta = { progressToken: 1 };
  for (const [method, params] of [...USES, LISTEN])
    responses.push([`stateless ${method}`, await stateless(mcp, token, method, { ...params, _meta })]);
  for (const [method, params] of [...USES, SUBSCRIBE]) {
    const message = () => request(method, { ...params, _meta });
    for (const [name, { send }] of Object.entries({ session, sse })) {
      responses.push([`${name} ${method}`, await send(token, message())]);
      responses.push([
        `${name} batch ${method}`,
        await send(token, [request('tools/call', { name: 'look' }), message()]),
      ]);
    }
  }
  return responses;
}

test.each(WAYS)('lists hold what the caller may use (%s)', async (way) => {
  const { mcp } = await startShop();
  const seenBy = async (token: string) => {
    const client = await connect(way, mcp, { headers: bearer(token) });
    const lists = [
      (await client.listTools()).tools,
      (await client.listPrompts()).prompts,
      (await client.listResources()).resources,
      (await client.listResourceTemplates()).resourceTemplates,
    ];
    return lists
      .flat()
      .map(({ name }) => name)
      .join(' ');
  };
  expect(await seenBy('writer-token')).toBe('whoami confirm look refund audit hours ledger order');
  expect(await seenBy('guest-token')).toBe('whoami confirm hours');
  expect(await seenBy('reader-token')).toBe('whoami confirm look hours');
});

test('a list is never marked as fit to share', async () => {
  const { mcp } = await startShop({ service: { mcp: { cache: { ttl: 1000, scope: 'public' } } } });
  expect((await json(stateless(mcp, 'writer-token', 'tools/list'))).result.cacheScope).toBe('private');
});

test('a caller with the scope may make every use', async () => {
  const { mcp, ran } = await startShop();
  for (const [use, response] of await everyUse(mcp, 'writer-token')) {
    expect([use, response.ok]).toEqual([use, true]);
    expect(use.includes('listen') ? watch(response).text : await response.text()).not.toContain('"error"');
  }
  expect(new Set(ran)).toEqual(new Set(['refund', 'audit', 'ledger', 'order', 'completer', 'look']));
});

describe('a caller without the scope gets 403 for every use, and nothing runs', () => {
  const filters: Record<string, Filter> = {
    'passes it on': (_ctx, _request, next) => next(),
    'answers by itself': () => ({ cached: 'secret' }),
    'reports progress at once': (ctx, _, next) => (ctx.progress(1), next()),
    'outlasts the heartbeat': (_ctx, _request, next) => sleep(20).then(() => next()),
    'replaces errors': (_ctx, _request, next) =>
      next().catch(() => Promise.reject(new RpcError(1000, 'No.'))),
  };
  test.each(Object.keys(filters))('behind a filter that %s', async (name) => {
    const { mcp, ran, metric } = await startShop({
      service: { mcp: { heartbeat: 5 } },
      register: (service) =>
        service.filter((ctx, input, next) =>
          ctx.method === 'initialize' ? next() : filters[name](ctx, input, next),
        ),
    });
    const responses = await everyUse(mcp, 'reader-token');
    for (const [use, response] of responses) {
      const { error, scope } = challengeOf(response);
      expect([use, response.status, error]).toEqual([use, 403, 'insufficient_scope']);
      expect(scope.split(' ').sort()).toEqual(['read', 'write']);
      expect(await response.text()).not.toContain('secret');
    }
    expect(ran).toEqual([]);
    expect(await metric('berth_rejections_total', { reason: 'scope' })).toBe(responses.length);
  });
});

test('a filter that changes the request cannot lead it to what the caller may not use', async () => {
  const change = {
    name: 'refund',
    uri: 'shop://ledger',
    notifications: { resourceSubscriptions: ['shop://ledger'] },
  };
  const { mcp, ran } = await startShop({
    register: (service) => service.filter((_, input, next) => next({ ...(input as object), ...change })),
  });
  const session = await openSession(mcp, 'guest-token');
  const send = (method: string, params: object) => session.send('guest-token', request(method, params));
  expect((await send('resources/read', { uri: 'shop://hours' })).status).toBe(403);
  expect((await send('resources/subscribe', { uri: 'shop://hours' })).status).toBe(403);
  expect((await stateless(mcp, 'guest-token', 'subscriptions/listen', { notifications: {} })).status).toBe(
    403,
  );
  await send('tools/call', { name: 'whoami' });
  expect(ran).toEqual([]);
});

test.each([
  ['Streamable HTTP', openSession],
  ['HTTP+SSE', openSse],
])('one challenge names the scopes of a whole batch on %s', async (_, open) => {
  const { mcp } = await startShop();
  const batch = ['look', 'refund'].map((name) => request('tools/call', { name }));
  const { send } = await open(mcp, 'guest-token');
  expect(challengeOf(await send('guest-token', batch)).scope).toBe('read write');
});

test('a listener with the scope hears of the resource', async () => {
  const { mcp, updated } = await startShop();
  const stream = watch(await stateless(mcp, 'writer-token', ...LISTEN));
  await updated('shop://ledger');
  await until(() => stream.text.includes('notifications/resources/updated'));
  expect(stream.text).toMatch(/updated.*shop:\/\/ledger/);
});

test('a scope includes those that it implies, through any chain', async () => {
  const tokens = [{ name: 'root', token: 'root-token', scopes: ['admin', 'constructor'] }];
  const implies = { admin: ['write'], write: ['read', 'admin'] };
  const { mcp } = await startShop({ service: { auth: { tokens, implies, scopes: ['read'] } } });
  expect((await stateless(mcp, 'root-token', 'tools/call', { name: 'refund' })).status).toBe(200);
});
