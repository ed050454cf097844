import { RedisConnection } from './connection.ts';
import { formatAddress, Mistake, type Address, type Sentinels } from './settings.ts';

/**
 * Asks the sentinels where the master is. The official client's own Sentinel mode is not used, because it
 * sends a command again after a failover, and the first may have taken effect.
 */
export class MasterFinder {
  readonly #sentinels: Sentinels;
  #turn = 0;
  #connection: RedisConnection | undefined;
  #asking: Promise<Address> | undefined;
  #closed = false;

  constructor(sentinels: Sentinels) {
    this.#sentinels = sentinels;
  }

  /** Stays with one sentinel while it answers, so that two which disagree for a moment cause no flapping. */
  find(): Promise<Address> {
    return (this.#asking ??= this.#askInTurn().finally(() => (this.#asking = undefined)));
  }

  /** Moves on to the next sentinel, as when this one has named a server that is no master. */
  distrust(): void {
    this.#connection?.end(new Error('Another sentinel is asked.'));
    this.#turn = (this.#turn + 1) % this.#sentinels.nodes.length;
  }

  close(): void {
    this.#closed = true;
    this.distrust();
  }

  async #askInTurn(): Promise<Address> {
    const faults: Error[] = [];
    while (faults.length < this.#sentinels.nodes.length && !this.#closed) {
      try {
        return await this.#ask(this.#sentinels.nodes[this.#turn]!);
      } catch (fault) {
        faults.push(fault as Error);
        this.distrust();
      }
    }
    const Kind = faults.every((fault) => fault instanceof Mistake) ? Mistake : Error;
    throw new Kind(`No sentinel named the master. ${faults.map((fault) => fault.message).join('; ')}`);
  }

  async #ask(node: Address): Promise<Address> {
    const { name, access } = this.#sentinels;
    if (!this.#connection?.alive) {
      this.#connection = new RedisConnection(node, access);
      await this.#connection.open();
    }
    const master = await this.#connection.send<[string, string] | null>([
      'SENTINEL',
      'GET-MASTER-ADDR-BY-NAME',
      name,
    ]);
    if (!master) throw new Mistake(`${formatAddress(node)} knows no master named ${JSON.stringify(name)}`);
    return { host: master[0], port: Number(master[1]) };
  }
}
