import { describe, expect, test } from '@jest/globals';
import { Service, Tool } from 'mcp-berth';
import { newTaskId, TaskRecords } from '../../framework/mcp/tasks/records.ts';
import { MemoryStore } from '../../framework/store/memory-store.ts';
import { fixtures } from '../cluster/store-support.ts';
import { MODERN, peer } from '../mcp/wire.ts';
import { start, withStore } from '../support/server.ts';
import { until } from '../support/until.ts';
import { ledgerSuite } from './ledger-suite.ts';
import { ANN, CONFIG, recordsSuite, restartable, result, TASK } from './records-suite.ts';
import { onEachStore } from './stores.ts';

onEachStore((stores) => {
  describe('a ledger', () => {
    ledgerSuite(stores);
  });
  describe("a task's record", () => {
    recordsSuite(stores);
  });
});

test("a record's parts are bounded, and what is refused leaves it as it was", async () => {
  const store = new MemoryStore();
  const records = new TaskRecords(store, 'main');
  const holder = records.holder(newTaskId());
  await holder.create(restartable(), CONFIG);
  const large = 'x'.repeat(3 * 2 ** 20);
  const ask = (key: string, message = '') => holder.ask(key, { method: 'm', params: { message } });
  await ask('large', large);
  await expect(ask('larger', large)).rejects.toThrow('open questions may have 4194304 bytes');
  await records.answer(holder.id, { large: { large } });
  await expect(ask('k'.repeat(1025))).rejects.toThrow('1024 characters');
  for (let n = 1; n < 256; n++) await ask(`${n}`);
  await expect(ask('more')).rejects.toThrow('256 questions');
  await expect(records.answer(holder.id, { 1: {}, 2: { large } })).rejects.toThrow('answers may have');
  expect(Object.keys((await records.read(holder.id)).questions)).toHaveLength(255);

  await holder.effect('0', large);
  await expect(holder.effect('1', large)).rejects.toThrow('results of ctx.once may have');
  for (let n = 1; n < 1000; n++) await holder.effect(`${n}`);
  await expect(holder.effect('more')).rejects.toThrow('1000 keys');
  expect(await holder.effect('999', '1')).toBe(true);

  await holder.report(large);
  expect((await records.read(holder.id)).message).toHaveLength(1025);
  await holder.finish({ error: { code: 7, message: 'No.', data: [large, large] } });
  expect(await records.outcome(holder.id)).toEqual({
    error: { code: 7, message: expect.stringMatching(/^No\. .*too large/) },
  });
  expect((await records.usage()).bytes).toBeLessThan(2048);
  await store.close();
});

test('in memory, new tasks take a sixteenth of the heap at most, and with what they add an eighth', async () => {
  const store = new MemoryStore(16 * 20_000);
  const records = new TaskRecords(store, 'main');
  const [first, second, third] = [1, 2, 3].map(() => records.holder(newTaskId()));
  for (const holder of [first, second]) await holder.create({ ...restartable(), owner: '' }, CONFIG);
  const large = 'x'.repeat(20_000);
  await second.ask('a', { method: 'm', params: {} });
  expect(await first.finish(result(large))).toBe(true);
  expect(await third.create({ ...TASK, owner: '' }, CONFIG)).toBe('max_bytes');
  const { bytes } = await records.usage();
  for (const write of [
    () => second.finish(result(large)),
    () => second.finish({ error: { code: 1, message: 'No.', data: large } }),
    () => second.effect('b', large),
    () => second.ask('b', { method: 'm', params: { large } }),
    () => records.answer(second.id, { a: { large } }),
  ])
    await expect(write()).rejects.toThrow('no room');
  expect(await records.usage()).toEqual({ records: 2, bytes });
  await second.effect('fills', 'x'.repeat(40_000 - bytes - 100));
  expect(await second.finish(result('x'.repeat(4000)))).toBe(true);
  await store.close();
});

test("a user's store needs a ledger only if there are tasks", async () => {
  @Service()
  class Clock {
    @Tool()
    tick() {
      return 'tock';
    }
  }
  const setup = () => ({
    classes: [Clock],
    ...withStore(Object.assign(new MemoryStore(), { ledger: undefined })),
  });
  const { mcp } = await start(setup());
  expect((await (await peer(mcp, MODERN)).call('tick')).said).toBe('tock');
  await expect(start({ ...setup(), service: { mcp: { tasks: {} } } })).rejects.toThrow(
    /has tasks, but .* no "ledger" method.*\n +fix: /,
  );
});

describe('in Redis alone', () => {
  const { serve, connect } = fixtures();
  const setUp = async () => {
    const redis = await serve();
    const store = await connect({ url: redis.url });
    const records = new TaskRecords(store, 'main');
    const holder = records.holder(newTaskId());
    await holder.create(TASK, CONFIG);
    return { redis, store, records, holder };
  };

  // A release that fails here cannot read the tasks of the one before it.
  test('version 1 of the format is read', async () => {
    const { redis, records } = await setUp();
    const write = (id: string, fields: object) => {
      const head = '{"tool":"work","scopes":["write"],"ttl":9000,"createdAt":1000,"restart":true}';
      const all = {
        v: '1',
        owner: '"token:ann"',
        head,
        updatedAt: '2000',
        turns: '3',
        reports: '1',
        ...fields,
      };
      const own = Object.entries(all).flatMap(([name, value]) => [`.${name}`, value]);
      const kept = ['owner', 'a'.repeat(32), 'ends', `${Date.now() + 60_000}`, 'bytes', '2000'];
      return redis.command('HSET', `test:v1:ledger:tasks%3Amain:record:${id}`, ...kept, ...own);
    };
    await write('done', {
      phase: 'completed',
      report: '{"isError":true}',
      outcome: '{"isError":true,"revision":"2025-11-25","wraps":true}',
      result: '{}',
    });
    expect(await records.find('done', ANN)).toMatchObject({
      status: 'completed',
      isError: true,
      createdAt: 1000,
      version: 5,
    });
    expect(await records.outcome('done')).toEqual({
      result: '{}',
      isError: true,
      revision: '2025-11-25',
      wraps: true,
    });

    await write('left', {
      phase: 'running',
      runs: '{"attempt":2,"crashes":1}',
      call: '{"params":"{}","metadata":{"raw":["/w=="]}}',
      waiting: '1',
      open: '[{"key":"b","shown":"b-2","question":{"method":"m","params":{}}}]',
      'answer:"a"': '{"action":"accept"}',
      'effect:"done"': '=1',
      'effect:"cut"': '',
    });
    await redis.command('ZADD', 'test:v1:ledger:tasks%3Amain:leases', '1', 'left');
    const [lapsed] = await records.lapsed(1);
    expect(await records.holder('left').takeOver(lapsed, 1000)).toMatchObject({
      attempt: 3,
      task: { status: 'input_required', questions: { 'b-2': { method: 'm', params: {} } } },
      call: { params: '{}', metadata: { raw: Buffer.from([255]) } },
      journal: {
        answers: new Map([['a', { action: 'accept' }]]),
        effects: new Map([
          ['done', '1'],
          ['cut', undefined],
        ]),
      },
    });
  });

  test('every key expires with the last record, and the counts return after an index is lost', async () => {
    const { redis, records, holder } = await setUp();
    await records.holder(newTaskId()).create({ ...TASK, ttl: 5000 }, CONFIG);
    const indexes = (await redis.command<string[]>('KEYS', '*ledger*')).filter(
      (key) => !key.includes(':record:'),
    );
    expect(indexes).toHaveLength(5);
    for (const key of indexes) expect(await redis.command('PTTL', key)).toBeGreaterThan(5000);
    const { bytes } = await records.usage();
    await redis.command('DEL', 'test:v1:ledger:tasks%3Amain:sizes');
    expect(await holder.renew(1000)).toBe(true);
    expect(await records.usage()).toEqual({ records: 1, bytes: (bytes + 1) / 2 });
  });

  test('a record past its end is gone although Redis still has it, and so is a lease that no index would remove', async () => {
    const { redis, records, holder } = await setUp();
    await holder.renew(0);
    await redis.command('HSET', `test:v1:ledger:tasks%3Amain:record:${holder.id}`, 'ends', '1');
    expect([await records.lapsed(1), await records.read(holder.id)]).toEqual([[], undefined]);
    expect(await redis.command('ZCARD', 'test:v1:ledger:tasks%3Amain:leases')).toBe(0);
  });

  test('while Redis is full, a task keeps its lease and can be cancelled, and nothing large is taken', async () => {
    const { redis, records, holder } = await setUp();
    await redis.command('CONFIG', 'SET', 'maxmemory', '500kb');
    await expect(records.holder(newTaskId()).create(TASK, CONFIG)).rejects.toMatchObject({ status: 503 });
    await redis.command('CONFIG', 'RESETSTAT');
    const began = performance.now();
    for (let tries = 0; tries < 20; tries++)
      await expect(holder.finish(result('x'.repeat(1e5)))).rejects.toMatchObject({ status: 503 });
    const [, sent] = /total_net_input_bytes:(\d+)/.exec(await redis.command('INFO', 'stats'));
    expect(Number(sent) / 1e5).toBeLessThan(2 + (performance.now() - began) / 200);
    expect(await holder.renew(1000)).toBe(true);
    expect(await records.cancel(holder.id)).toMatchObject({ cancelled: true });
  });

  test('a watcher learns of a change that it missed while it was disconnected', async () => {
    const { redis, store, records, holder } = await setUp();
    const heard = [];
    const stop = await records.watch(holder.id, (task) => heard.push(task.status));
    await redis.command('HSET', `test:v1:ledger:tasks%3Amain:record:${holder.id}`, '.phase', 'cancelled');
    await redis.command('CLIENT', 'KILL', 'TYPE', 'pubsub');
    await until(() => heard.length > 1, 4000);
    expect(heard).toEqual(['working', 'cancelled']);
    expect(store.reports).toContainEqual([false, expect.any(String)]);
    await stop();
  });
});
