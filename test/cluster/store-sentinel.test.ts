import { expect, test } from '@jest/globals';
import { LONG, recorder, until } from '../store/support.ts';
import { fixtures } from './store-support.ts';

const { serve, connect } = fixtures();

/** A master, its replica and three sentinels, the two kinds with a password each. */
async function group() {
  const master = await serve({ password: 'of-redis', config: ['masterauth of-redis'] });
  const replica = await serve({
    password: 'of-redis',
    config: ['masterauth of-redis', `replicaof 127.0.0.1 ${master.port}`],
  });
  await until(async () => (await replica.command('INFO', 'replication')).includes('master_link_status:up'));
  const config = [
    `sentinel monitor main 127.0.0.1 ${master.port} 2`,
    'sentinel auth-pass main of-redis',
    'sentinel down-after-milliseconds main 1500',
    'sentinel failover-timeout main 4000',
  ];
  const sentinels = await Promise.all(
    [1, 2, 3].map(() => serve({ sentinel: true, password: 'of-sentinel', config })),
  );
  const nodes = sentinels.map(({ port }) => `127.0.0.1:${port}`);
  const options = { password: 'of-redis', sentinel: { name: 'main', nodes, password: 'of-sentinel' } };
  return { master, replica, sentinels, options };
}

test.each(['a crash', 'a planned failover'])(
  'records and subscriptions move to the new master after %s',
  async (kind) => {
    const { master, replica, sentinels, options } = await group();
    const [one, other] = await Promise.all([connect(options), connect(options)]);
    const listener = recorder();
    await other.subscribe('c', listener);
    const limits = { max: 1, maxPerOwner: 1, maxBytes: 4096, maxBytesPerOwner: 4096 };
    const ledger = await one.ledger('l');
    await ledger.create('k', { fields: { a: '1' }, owner: '', ttl: 90_000, lease: 0 }, limits);
    await one.table('t', LONG).create('k', { a: '1' });
    await until(() => replica.command('EXISTS', 'test:v1:record:t:k'));
    for (const sentinel of sentinels) {
      await until(async () => (await sentinel.command('INFO', 'sentinel')).includes('slaves=1,sentinels=3'));
    }

    if (kind === 'a crash') await master.stop();
    else await sentinels[0].command('SENTINEL', 'FAILOVER', 'main');
    await until(() => [one, other].every((store) => store.healthy && store.reports.length > 1), 60_000);

    if (kind !== 'a crash') expect(one.reports[1]).toEqual([false, expect.stringContaining('has moved')]);
    expect(await one.table('t', LONG).update('k', { b: '2' })).toBe(true);
    expect(await other.table('t', LONG).get('k')).toEqual({ a: '1', b: '2' });
    expect(await replica.command('HGET', 'test:v1:record:t:k', '.b')).toBe('2');
    expect(await ledger.change('k', { expect: { a: '1' }, ifLapsed: true, set: { a: '22' } })).toBe(true);
    expect(await ledger.usage()).toEqual({ records: 1, bytes: 1027 });
    expect(await one.publish('c', 'text')).toBe(true);
    await until(() => listener.heard.includes('text'));
    expect(listener.heard).toEqual(['gap', 'text']);
  },
  90_000,
);

test('one sentinel is enough to start, and none is needed to go on', async () => {
  const { master, sentinels, options } = await group();
  await Promise.all([sentinels[0].stop(), sentinels[1].stop()]);
  const store = await connect(options);
  await sentinels[2].stop();
  await master.command('CONFIG', 'RESETSTAT');
  await until(async () => /cmdstat_ping:calls=[4-9]/.test(await master.command('INFO', 'commandstats')));
  expect(await store.consume('k', 1, 1000)).toBe(0);
  expect(store.reports).toEqual([[true]]);
});

test('a wrong name or password for the sentinels stops the start', async () => {
  const { options } = await group();
  const changed = (change: object) => connect({ ...options, sentinel: { ...options.sentinel, ...change } });
  await expect(changed({ name: 'mian' })).rejects.toThrow('knows no master named "mian"');
  await expect(changed({ password: 'wrong' })).rejects.toThrow('WRONGPASS');
});

test('the master and the sentinels each take a user name, and the master a database', async () => {
  const master = await serve({ config: ['user app on >of-app ~* &* +@all -@dangerous'] });
  const sentinel = await serve({
    sentinel: true,
    password: 'of-sentinel',
    config: [
      `sentinel monitor main 127.0.0.1 ${master.port} 1`,
      'user finder on >of-finder +sentinel|get-master-addr-by-name',
    ],
  });
  const nodes = [`127.0.0.1:${sentinel.port}`];
  const store = await connect({
    username: 'app',
    password: 'of-app',
    database: 3,
    sentinel: { name: 'main', nodes, username: 'finder', password: 'of-finder' },
  });
  await store.consume('k', 1, 60_000);
  expect(await master.command('INFO', 'keyspace')).toContain('db3:keys=1,');
});

test('a sentinel that names a replica is passed over, although that replica takes writes', async () => {
  const master = await serve();
  const replica = await serve({ config: [`replicaof 127.0.0.1 ${master.port}`, 'replica-read-only no'] });
  const nodes: string[] = [];
  for (const { port } of [replica, master]) {
    const sentinel = await serve({ sentinel: true, config: [`sentinel monitor main 127.0.0.1 ${port} 2`] });
    nodes.push(`127.0.0.1:${sentinel.port}`);
  }
  const store = await connect({ sentinel: { name: 'main', nodes } });
  await until(() => store.healthy);
  expect(store.reports).toEqual([[false, expect.stringContaining('role is replica')], [true]]);
  await store.consume('k', 1, 60_000);
  expect(await master.command('EXISTS', 'test:v1:rate:k')).toBe(1);
});
