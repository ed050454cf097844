import { freePort, startRedis, type RedisServer } from './redis.ts';
import { until } from './until.ts';

const SLOTS = 16_384;
const PATIENCE = 60_000;

/** Three real masters with a replica each, on loopback. End it with `close`. */
export class RedisCluster {
  /** The nodes that are running. */
  nodes: RedisServer[] = [];

  async start(): Promise<void> {
    const buses: number[] = [];
    for (let n = 0; n < 6; n++) {
      buses.push(await freePort());
      const config = ['cluster-enabled yes', `cluster-port ${buses[n]}`, 'cluster-node-timeout 2000'];
      // A replica that has been sent nothing is not listed.
      this.nodes.push(await startRedis({ config: [...config, 'repl-ping-replica-period 1'] }));
      await this.nodes[n].command('CLUSTER', 'SET-CONFIG-EPOCH', `${n + 1}`);
    }
    const [masters, replicas] = [this.nodes.slice(0, 3), this.nodes.slice(3)];
    const edge = (n: number) => Math.floor((n * SLOTS) / 3);
    for (const [n, master] of masters.entries()) {
      await master.command('CLUSTER', 'ADDSLOTSRANGE', `${edge(n)}`, `${edge(n + 1) - 1}`);
    }
    for (const [n, node] of this.nodes.entries()) {
      for (const other of this.nodes.slice(n + 1)) {
        await other.command('CLUSTER', 'MEET', '127.0.0.1', `${node.port}`, `${buses[n]}`);
      }
    }
    for (const [n, replica] of replicas.entries()) {
      const id = await idOf(masters[n]);
      await until(() => replica.command('CLUSTER', 'REPLICATE', id).catch(() => false), PATIENCE);
    }
    await this.settled();
  }

  /** Waits until every node serves, and knows each master's replica. */
  async settled(): Promise<void> {
    for (const node of this.nodes) {
      await until(async () => (await node.command('CLUSTER', 'INFO')).includes('state:ok'), PATIENCE);
      await until(async () => (await node.command('CLUSTER', 'SLOTS')).every((range) => range[3]), PATIENCE);
    }
  }

  async masters(): Promise<RedisServer[]> {
    const roles = await Promise.all(this.nodes.map((node) => node.command('ROLE')));
    return this.nodes.filter((_, n) => roles[n][0] === 'master');
  }

  /** Where a key lives. */
  async locate(key: string): Promise<{ slot: string; master: RedisServer; replica: RedisServer }> {
    const slot = await this.nodes[0].command('CLUSTER', 'KEYSLOT', key);
    // While a slot moves, a node may for a moment know no owner of it.
    const range = await until(async () => {
      const ranges = await this.nodes[0].command('CLUSTER', 'SLOTS');
      return ranges.find(([first, last]) => first <= slot && slot <= last);
    }, 20_000);
    const [master, replica] = range.slice(2).map(([, port]) => this.nodes.find((node) => node.port === port));
    return { slot: `${slot}`, master, replica };
  }

  /** Moves a key's slot to another master as `redis-cli` does, and calls `halfway` when one key has gone. */
  async moveSlot(key: string, target: RedisServer, halfway: () => Promise<void>): Promise<void> {
    const { slot, master: source } = await this.locate(key);
    const migrate = async (count: number) => {
      const keys = await source.command<string[]>('CLUSTER', 'GETKEYSINSLOT', slot, `${count}`);
      if (keys.length > 0) {
        await source.command('MIGRATE', '127.0.0.1', `${target.port}`, '', '0', '5000', 'KEYS', ...keys);
      }
      return keys.length;
    };
    await target.command('CLUSTER', 'SETSLOT', slot, 'IMPORTING', await idOf(source));
    await source.command('CLUSTER', 'SETSLOT', slot, 'MIGRATING', await idOf(target));
    await migrate(1);
    await halfway();
    await until(async () => (await migrate(1000)) === 0);
    for (const node of new Set([target, source, ...(await this.masters())])) {
      await node.command('CLUSTER', 'SETSLOT', slot, 'NODE', await idOf(target));
    }
    await until(async () => (await this.locate(key)).master === target);
  }

  async crash(node: RedisServer): Promise<void> {
    this.nodes = this.nodes.filter((each) => each !== node);
    await node.close();
  }

  async close(): Promise<void> {
    await Promise.all(this.nodes.map((node) => node.close()));
  }
}

const idOf = (node: RedisServer) => node.command<string>('CLUSTER', 'MYID');
