import { setImmediate as turn } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import type { Entry, Store } from '../../framework/store/store.ts';
import { LONG, recorder, until } from '../store/support.ts';
import type { RedisServer } from '../support/redis.ts';
import { fixtures } from './store-support.ts';

const { serve, connect } = fixtures();
const UNAVAILABLE = { code: 31, type: 'framework', status: 503, retryAfter: 1000 };

function everyOperation(store: Store, listener = recorder<any>()): Promise<unknown>[] {
  const table = store.table('faulty', LONG);
  const operations = [
    table.create('k', {}),
    table.get('k'),
    table.update('k', {}),
    table.delete('k'),
    table.size(),
    store.consume('k', 1, 1000),
    store.publish('nobody', 'text'),
    store.subscribe('refused', listener),
    store.subscribe('kept', listener),
    store.append('faulty', 'text', LONG),
    store.since('faulty', 0),
    store.follow('refused', listener),
  ];
  return operations.map((operation) => operation.catch((error) => error));
}

describe.each([
  ['down', (redis: RedisServer) => redis.stop(), (redis: RedisServer) => redis.start()],
  ['hung', async (redis: RedisServer) => redis.pause(), async (redis: RedisServer) => redis.resume()],
])('with Redis %s', (_, fail, mend) => {
  test('every operation gets 503, at once when the fault is known, and leaves nothing behind', async () => {
    const redis = await serve();
    const store = await connect({ url: redis.url, timeout: 700 });
    const refused = recorder();
    await store.subscribe('kept', recorder());
    await fail(redis);
    for (const error of await Promise.all(everyOperation(store, refused))) {
      expect(error).toMatchObject(UNAVAILABLE);
    }
    expect(store.healthy).toBe(false);
    for (const operation of everyOperation(store, refused)) {
      expect(await Promise.race([operation, turn('still waiting')])).toMatchObject(UNAVAILABLE);
    }
    await mend(redis);
    await until(() => store.healthy);
    expect(await redis.command('PUBSUB', 'CHANNELS')).toEqual(['test:v1:db0:channel:kept']);
    expect(refused.heard).toEqual([]);
  });

  test('health follows with no traffic, and subscriptions come back with a gap', async () => {
    const redis = await serve();
    const store = await connect({ url: redis.url, timeout: 700 });
    const [kept, left, follower] = [recorder(), recorder(), recorder<Entry>()];
    let readInGap: Promise<Entry[]>;
    await store.subscribe('kept', kept);
    await store.follow('f', follower);
    await store.follow('f', { message() {}, gap: () => void (readInGap = store.since('unused', 0)) });
    const leave = await store.subscribe('left', left);
    await fail(redis);
    await until(() => !store.healthy);
    expect(await Promise.race([leave(), turn('still waiting')])).toBeUndefined();
    await mend(redis);
    await until(() => store.healthy);

    expect(store.reports).toEqual([[true], [false, expect.stringContaining(`:${redis.port}`)], [true]]);
    expect(await readInGap).toEqual([]);
    expect(await store.publish('left', 'text')).toBe(false);
    expect(await store.publish('kept', 'text')).toBe(true);
    const seq = await store.append('f', 'text', LONG);
    await until(() => follower.heard.length === 2);
    expect([kept.heard, left.heard, follower.heard]).toEqual([
      ['gap', 'text'],
      [],
      ['gap', { seq, text: 'text' }],
    ]);
  });

  test('the store starts, and works once Redis does', async () => {
    const redis = await serve();
    await fail(redis);
    const store = await connect({ url: redis.url });
    expect(store.reports).toEqual([[false, expect.any(String)]]);
    await mend(redis);
    await until(() => store.healthy);
    expect(await store.consume('k', 1, 1000)).toBe(0);
  });

  test('closing does not wait for it', async () => {
    const redis = await serve();
    const store = await connect({ url: redis.url, timeout: 600_000 });
    await fail(redis);
    const operations = everyOperation(store);
    await store.close();
    for (const error of await Promise.all(operations)) expect(error).toMatchObject(UNAVAILABLE);
  });
});

test('a command that timed out is not sent again', async () => {
  const redis = await serve();
  const store = await connect({ url: redis.url, timeout: 700 });
  redis.pause();
  await expect(store.append('f', 'written to the socket', LONG)).rejects.toMatchObject(UNAVAILABLE);
  await expect(store.append('f', 'refused', LONG)).rejects.toMatchObject(UNAVAILABLE);
  redis.resume();
  await until(() => store.healthy);
  expect((await store.since('f', 0)).map(({ text }) => text)).toEqual(['written to the socket']);
});

test('commands do not pile up without bound', async () => {
  const redis = await serve();
  const store = await connect({ url: redis.url, timeout: 600_000 });
  redis.pause();
  for (let n = 0; n < 50_000; n++) store.publish('c', '').catch(() => {});
  await expect(store.publish('c', '')).rejects.toMatchObject(UNAVAILABLE);
});

test('records and thousands of subscriptions outlive a restart', async () => {
  const redis = await serve();
  const [one, other] = await Promise.all([connect({ url: redis.url }), connect({ url: redis.url })]);
  const listener = recorder();
  await one.table('t', LONG).create('k', { a: '1' });
  await Promise.all(Array.from({ length: 2500 }, (_, n) => other.subscribe(`${n}`, listener)));
  await redis.restart();
  await until(() => one.reports.length === 3 && other.reports.length === 3);
  expect(listener.heard).toHaveLength(2500);
  expect(await redis.command('PUBSUB', 'CHANNELS')).toHaveLength(2500);
  expect(await other.table('t', LONG).get('k')).toEqual({ a: '1' });
});

test('a message sent while the store recovers is heard after the gap', async () => {
  const redis = await serve();
  const store = await connect({ url: redis.url });
  const listener = recorder();
  await store.subscribe('c', listener);
  await redis.command('CLIENT', 'KILL', 'TYPE', 'pubsub');
  await until(() => redis.command('PUBLISH', 'test:v1:db0:channel:c', 'early'));
  await until(() => listener.heard.length === 2);
  expect(listener.heard).toEqual(['gap', 'early']);
});

test('a blocked event loop is not taken for an outage', async () => {
  const store = await connect({ url: (await serve()).url, timeout: 500 });
  await turn();
  const used = store.consume('k', 1, 1000);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 700);
  expect(await used).toBe(0);
  expect(store.reports).toEqual([[true]]);
});

test('a full Redis refuses new records with 503, and still gives those it has', async () => {
  const redis = await serve();
  const table = (await connect({ url: redis.url })).table('t', LONG);
  await table.create('old', { a: '1' });
  await redis.command('CONFIG', 'SET', 'maxmemory', '1');
  await expect(table.create('new', {})).rejects.toMatchObject({
    ...UNAVAILABLE,
    cause: { message: expect.stringContaining('OOM') },
  });
  expect(await table.get('old')).toEqual({ a: '1' });
});

test('a master that becomes a replica is unhealthy until it is promoted', async () => {
  const [redis, master] = await Promise.all([serve(), serve()]);
  const store = await connect({ url: redis.url });
  await redis.command('REPLICAOF', '127.0.0.1', `${master.port}`);
  await expect(store.consume('k', 1, 1000)).rejects.toMatchObject(UNAVAILABLE);
  expect(store.reports.at(-1)).toEqual([false, expect.stringContaining('READONLY')]);
  await redis.command('REPLICAOF', 'NO', 'ONE');
  await until(() => store.healthy);
  expect(await store.consume('k', 1, 1000)).toBe(0);
});
