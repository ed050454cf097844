import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { ownerOf } from '../../auth/authenticator.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import type { Fields, Table } from '../../store/store.ts';
import type { Endpoint } from '../endpoint.ts';
import type { Operation } from '../operation.ts';
import { digestOf, seriesLifetime } from './request-state.ts';

const MAX_RESULT_LENGTH = 1024 * 1024;
/** How a request waits for an effect that another request is running. */
const WAIT = { limit: 30_000, pause: 50 };

/** An endpoint's table, by the ttl of its records. It is kept, since it makes room for all its callers in one queue. */
const tables = new WeakMap<Endpoint, LRUCache<number, Table>>();

/** A record must outlive every state of its series, which may have begun under a longer `ask_timeout`. */
function tableOf({ endpoint, config }: Operation, seriesEnds = 0): Table {
  const { service } = endpoint;
  let lifetime = seriesLifetime(config);
  while (lifetime < seriesEnds - Date.now()) lifetime *= 2;
  if (!tables.has(endpoint)) {
    const memoMethod = (ttl: number): Table =>
      service.store.table(`effects:${service.name}`, { ttl, max: 100_000, owner: 'owner' });
    tables.set(endpoint, new LRUCache({ max: 4, memoMethod }));
  }
  return tables.get(endpoint)!.memo(lifetime + 60_000);
}

/**
 * The results of `ctx.once` within one series of rounds. They stay in the store, since a client can read and replay
 * its request state. A record is `{ v, owner, claim }` while its effect runs, and gains `result`. It may lack `owner` and `claim`.
 */
export class Effects {
  readonly #table: Table;
  readonly #owner: string;

  constructor(
    private readonly operation: Operation,
    private readonly series: string,
    seriesEnds: number | undefined,
  ) {
    this.#table = tableOf(operation, seriesEnds);
    this.#owner = ownerOf(operation.call.caller);
  }

  /** Records an effect that ran before any state existed, when nothing could race it. */
  async save(key: string, record: Fields): Promise<void> {
    await this.#table.create(this.#id(key), { ...record, owner: this.#owner });
  }

  /** The result of an effect that the state lists as done. */
  async recall(key: string): Promise<unknown> {
    const result = await this.peek(key);
    if (result === undefined) throw unknownResult(key);
    return valueOf(result);
  }

  /** The JSON of its result, if it has finished. */
  async peek(key: string): Promise<string | undefined> {
    return (await this.#table.get(this.#id(key)))?.['result'];
  }

  /** Runs the effect, or waits for the request of the same series that does. One that throws may be tried again. */
  async run(key: string, effect: () => unknown): Promise<unknown> {
    const { call } = this.operation;
    const id = this.#id(key);
    const claim = randomUUID();
    /** Lets a later request run the effect, since this one did not. */
    const withdraw = async (): Promise<void> => {
      if ((await this.#table.get(id))?.['claim'] === claim) await this.#table.delete(id);
    };
    for (const giveUp = Date.now() + WAIT.limit; ; await sleep(WAIT.pause)) {
      if (call.aborted) throw call.aborted;
      const record = await this.#table
        .create(id, { v: '1', owner: this.#owner, claim })
        .catch((error: unknown) => {
          // The claim may have been written although its reply was lost.
          void this.#persist(withdraw);
          throw error;
        });
      if (record === undefined) break;
      if (record['result'] !== undefined) return valueOf(record['result']);
      if (Date.now() > giveUp) throw unknownResult(key);
    }
    let value: unknown;
    try {
      value = await effect();
    } catch (error) {
      await withdraw().catch(() => void this.#persist(withdraw));
      throw error;
    }
    // The effect has happened, so the call goes on. The record that is left keeps a replay from repeating it.
    const record = recordOf(key, value);
    const keep = (): Promise<unknown> => this.#table.update(id, record);
    await keep().catch((error: unknown) => {
      void this.#persist(keep, record['result']!.length).then(
        (kept) => kept || call.logger.warn('the result of once() was not stored', { key, error }),
      );
    });
    return value;
  }

  /** Tries a write again for as long as another request would wait for it. */
  #persist(write: () => Promise<unknown>, size = 0): Promise<boolean> {
    const { writes } = this.operation.endpoint;
    const writing = writes.retry(write, size, (waited) => waited < WAIT.limit && !writes.isClosing);
    writes.finishBeforeClosing(writing);
    return writing;
  }

  #id(key: string): string {
    return `${this.series}:${digestOf(key)}`;
  }
}

/** The record of an effect that has finished. */
export function recordOf(key: string, value: unknown): Fields {
  const result = JSON.stringify({ value });
  if (result.length > MAX_RESULT_LENGTH)
    throw new RangeError(`The result of once("${key}") is over 1 MiB. Return an id instead.`);
  return { v: '1', result };
}

export function valueOf(result: string): unknown {
  return (JSON.parse(result) as { value: unknown }).value;
}

function unknownResult(key: string): RpcError {
  const message = `The step "${key}" was begun before, and its result is not known. It was not run again.`;
  return frameworkError(Code.System, message);
}
