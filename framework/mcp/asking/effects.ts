import { setTimeout as sleep } from 'node:timers/promises';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import type { Fields, Table } from '../../store/store.ts';
import type { Endpoint } from '../endpoint.ts';
import { digestOf } from './request-state.ts';

const MAX_RESULT_LENGTH = 1024 * 1024;
const WAIT = { attempts: 100, pause: 50 };

/**
 * The results of `ctx.once` within one series of rounds. They stay in the store, since a client can read and replay
 * its request state. A record is `{ v }` while its effect runs, and gains `result`.
 */
export class Effects {
  readonly #table: Table;

  constructor(
    { service, config }: Endpoint,
    private readonly series: string,
  ) {
    // It must outlive the last state that mentions it, which is signed when the round ends.
    this.#table = service.store.table(`effects:${service.name}`, {
      ttl: 2 * config.ask_timeout + 60_000,
      max: 100_000,
    });
  }

  /** Records an effect that ran before any state existed, when nothing could race it. */
  async save(key: string, value: unknown): Promise<void> {
    await this.#table.create(this.#id(key), finished(key, value));
  }

  /** The result of an effect that has run. */
  async recall(key: string): Promise<unknown> {
    for (let attempt = 0; attempt < WAIT.attempts; attempt++) {
      const record = await this.#table.get(this.#id(key));
      if (record === undefined) break;
      if (record['result'] !== undefined) return (JSON.parse(record['result']) as { value: unknown }).value;
      await sleep(WAIT.pause);
    }
    throw frameworkError(
      Code.System,
      `The step "${key}" was begun before, and its result is not known. It was not run again.`,
    );
  }

  /** Runs the effect unless another request with the same state has. One that throws may be tried again. */
  async run(key: string, effect: () => unknown): Promise<unknown> {
    const id = this.#id(key);
    if (await this.#table.create(id, { v: '1' })) return this.recall(key);
    let value: unknown;
    try {
      value = await effect();
    } catch (error) {
      await this.#table.delete(id).catch(() => undefined);
      throw error;
    }
    await this.#table.update(id, finished(key, value));
    return value;
  }

  #id(key: string): string {
    return `${this.series}:${digestOf(key)}`;
  }
}

function finished(key: string, value: unknown): Fields {
  const result = JSON.stringify({ value });
  if (result.length > MAX_RESULT_LENGTH)
    throw new RangeError(`The result of once("${key}") is over 1 MiB. Return an id instead.`);
  return { v: '1', result };
}
