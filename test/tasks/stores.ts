import { afterAll, beforeAll, describe } from '@jest/globals';
import { MemoryStore } from '../../framework/store/memory-store.ts';
import { RedisStore, type RedisOptions } from '../../framework/store/redis-store.ts';
import type { Store } from '../../framework/store/store.ts';
import { documentedGrants } from '../cluster/store-support.ts';
import { freePort, startRedis, type RedisServer } from '../support/redis.ts';
import { until } from '../support/until.ts';

export async function connect(options: Partial<RedisOptions>): Promise<RedisStore> {
  const store = new RedisStore({ prefix: 'test:', timeout: 5000, directory: '.', ...options }, () => {});
  await store.connect();
  return store;
}

/** Runs a suite on each kind of store, as two replicas see it. Redis is used as the manual's ACL user. */
export function onEachStore(suite: (stores: () => [Store, Store]) => void): void {
  const servers: Record<string, RedisServer> = {};
  // A new cluster waits two seconds before it serves, which the other suites fill.
  beforeAll(async () => {
    // One master with every slot refuses keys of two slots as a larger cluster does, and starts much sooner.
    const config = ['cluster-enabled yes', `cluster-port ${await freePort()}`];
    servers['Redis Cluster'] = await startRedis({ config });
    await servers['Redis Cluster'].command('CLUSTER', 'ADDSLOTSRANGE', '0', '16383');
    servers.Redis = await startRedis();
  });
  afterAll(() => Promise.all(Object.values(servers).map((server) => server.close())));

  describe.each(['memory', 'Redis', 'Redis Cluster'])('in %s', (kind) => {
    let stores: [Store, Store];
    beforeAll(async () => {
      const server = servers[kind];
      if (!server) return void (stores = Array(2).fill(new MemoryStore()) as [Store, Store]);
      const grants = documentedGrants().slice(0, kind === 'Redis' ? 1 : 2);
      const rule = ['on', '>pw', '~test:*', 'resetchannels', '&test:*', ...grants.flat()];
      await server.command('ACL', 'SETUSER', 'app', ...rule);
      if (kind !== 'Redis')
        await until(async () => (await server.command('CLUSTER', 'INFO')).includes('state:ok'));
      const options = { url: server.url, username: 'app', password: 'pw' };
      stores = await Promise.all([connect(options), connect(options)]);
    });
    afterAll(() => Promise.all(stores.map((store) => store.close())));
    suite(() => stores);
  });
}
