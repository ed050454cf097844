import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { storeSuite } from '../store/suite.ts';
import { LONG, recorder, until } from '../store/support.ts';
import { freePort, project, ROOT } from '../support/berth.ts';
import { RedisCluster } from '../support/redis-cluster.ts';
import { Group, Replica } from './group.ts';
import { documentedGrants, fixtures } from './store-support.ts';
import { clientOf, colour, seen, withJobs } from './tasks/support.ts';
import { Trail } from './tasks/trail.ts';
import { ask, call, openSession, request, resultOf, send } from './wire.ts';

const { connect } = fixtures();
const cluster = new RedisCluster();
const seeds = () => ({ cluster: { nodes: cluster.nodes.map(({ port }) => `127.0.0.1:${port}`) } });
beforeAll(() => cluster.start(), 120_000);
beforeEach(async () => {
  for (const master of await cluster.masters()) await master.command('FLUSHALL');
});
afterAll(() => cluster.close());

describe('as any store', () => {
  const user = { username: 'app', password: 'hunter2' };
  beforeAll(async () => {
    const rule = ['on', '>hunter2', '~test:*', '&test:*', ...documentedGrants().flat()];
    for (const node of cluster.nodes) await node.command('ACL', 'SETUSER', 'app', ...rule);
  });
  storeSuite(() => Promise.all([connect({ ...seeds(), ...user }), connect({ url: cluster.nodes[5].url })]));
});

test.each([
  ['test:', 'test:{5aff}:v1:'],
  ['', '{e3b0}:v1:'],
  ['}a:{mine}:', '}a:{mine}:v1:'],
])('with the prefix "%s", keys and channels begin with %s and stay on one node', async (prefix, start) => {
  const store = await connect({ ...seeds(), prefix });
  await store.table('{t}', LONG).create('{k}', {});
  await store.subscribe('{c}', recorder());
  const { master } = await cluster.locate(start);
  expect(await master.command('KEYS', '*record*')).toEqual([`${start}record:{t}:{k}`]);
  expect(await master.command('PUBSUB', 'SHARDCHANNELS')).toEqual([`${start}db0:channel:{c}`]);
  expect(await store.publish('{c}', 'text')).toBe(true);
  await store.append('f', 'text', LONG);
  expect(await master.command('CLUSTER', 'INFO')).not.toContain('messages_publish_sent');
});

test('a URL with a database stops the start', async () => {
  await expect(connect({ url: `${cluster.nodes[0].url}/1` })).rejects.toThrow('database 0 alone');
});

test('a task outlives a planned failover, and then its replica', async () => {
  const group = new Group();
  try {
    await group.start(withJobs({ lease: 1500 }), cluster.nodes[0]);
    const trail = new Trail(group.journalFile);
    const [doomed, other] = await Promise.all(group.replicas.map(({ url }) => clientOf('extension', url)));
    const steps = [{ effect: 'pay' }, { ask: 'colour' }, { gate: 'killed' }];
    const durable = await doomed.create('durable', { tag: 'durable', steps });
    const fragile = await doomed.create('fragile', { tag: 'fragile', steps });
    await other.reaches(durable, 'input_required');

    const keys = await Promise.all(
      (await cluster.masters()).map((node) => node.command('KEYS', `*${durable}`)),
    );
    const [key] = keys.flat();
    const { replica } = await cluster.locate(key);
    await replica.command('CLUSTER', 'FAILOVER');
    await until(async () => (await cluster.locate(key)).master === replica, 60_000);
    await cluster.settled();
    await until(async () => (await other.update(durable, { colour: colour('teal') })).result, 60_000);
    await seen(trail, { event: 'answered', tag: 'durable', replica: 0 });

    await group.replicas[0].stop('SIGKILL');
    const successor = await seen(trail, { event: 'ran', tag: 'durable' }, 2);
    trail.open('killed');
    const { result } = await other.reaches(durable, 'completed');
    const paid = trail.find({ event: 'began', tag: 'durable' });
    expect(paid).toHaveLength(1);
    expect(result.structuredContent).toMatchObject({
      pid: successor.pid,
      values: { pay: paid[0].value, colour: 'teal' },
    });
    await other.reaches(fragile, 'failed');
  } finally {
    await group.nginx?.close();
    await Promise.all(group.replicas.map((replica) => replica.stop('SIGKILL')));
  }
}, 180_000);

async function serve(redis: object): Promise<Replica> {
  const [PORT, ADMIN_PORT] = [await freePort(), await freePort()];
  const modules = [join(ROOT, 'test/cluster/probe.ts')];
  const service = [{ name: 'main', ip: '127.0.0.1', port: PORT, protocol: 'http_no_protocol', modules }];
  const server = { app: 'test', server: 'cluster', admin: { ip: '127.0.0.1', port: ADMIN_PORT }, service };
  const plugins = { store: { redis: { ...redis, prefix: '{ours}:', timeout: '3s' } } };
  const folder = project({ 'mcp_config.yaml': stringify({ server, plugins }), journal: '' });
  const replica = new Replica(folder, { PORT, ADMIN_PORT, JOURNAL: join(folder, 'journal') });
  await replica.start();
  return replica;
}

test('sessions and streams outlive a planned failover, a slot move and a crash, and nothing runs twice', async () => {
  // The second server is told of one node alone, which crashes in the end.
  const first = await cluster.locate('{ours}');
  const doomed = (await cluster.masters()).find((node) => node !== first.master);
  const [one, other] = await Promise.all([serve(seeds()), serve({ url: doomed.url })]);
  const store = await connect({ ...seeds(), prefix: '{ours}:' });
  const session = await openSession(one.url);
  await ask(other.url, session, request('resources/subscribe', { uri: 'note://n' }));
  const stream = await send('GET', other.url, session);

  let appending = true;
  const statuses = new Set<number>();
  const appends = (async () => {
    for (let n = 0; appending; n++) {
      void store.append('f', `${n}`, { ttl: 600_000, max: 1e6 }).catch(({ status }) => statuses.add(status));
      await sleep(10);
    }
  })();
  const storeIs = async (status: number) => {
    for (const each of [one, other])
      await until(async () => (await each.probe('/is_healthy/store')) === status);
  };
  const survives = async (fault: () => Promise<unknown>) => {
    const { master, replica } = await cluster.locate('{ours}');
    await until(async () =>
      (await replica.command('CLUSTER', 'GETKEYSINSLOT', first.slot, '99')).join().includes('sessions'),
    );
    await fault();
    await until(async () => (await cluster.locate('{ours}')).master?.port !== master.port, 60_000);
    for (const { url } of [one, other]) {
      await until(async () => {
        const { status } = await send('POST', url, session, call('spare'));
        expect([200, 503]).toContain(status);
        return status === 200;
      }, 60_000);
    }
    await storeIs(200);
    const heard = stream.updates().length;
    expect((await resultOf(one.url, 'touch', { tag: 'n' })).isError).toBeFalsy();
    await until(() => stream.updates().length > heard);
  };

  try {
    await survives(() => first.replica.command('CLUSTER', 'FAILOVER'));
    await cluster.settled();
    await survives(() => cluster.moveSlot('{ours}', doomed, () => storeIs(503)));
    await survives(() => cluster.crash(doomed));
    await until(() => store.healthy);
  } finally {
    appending = false;
    await appends;
  }
  const kept = (await store.since('f', 0)).map(({ text }) => Number(text));
  expect(kept[0]).toBe(0);
  expect(kept).toEqual([...new Set(kept)].sort((a, b) => a - b));
  expect([...statuses]).toEqual([503]);
}, 180_000);
