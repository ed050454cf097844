import type { Fields, Table, TableLimits } from '../store.ts';
import type { Layout } from './layout.ts';
import { CREATE, DELETE, evaluate, GET, SIZE, UPDATE } from './scripts.ts';

/** Redis keeps no empty hash, so every record has this field. The record's own begin with a dot. */
const MARK = ['record', '1'];

export class RedisTable implements Table {
  readonly #records: string;
  readonly #index: string;

  constructor(
    private readonly send: <Reply>(command: string[]) => Promise<Reply>,
    layout: Layout,
    name: string,
    private readonly limits: TableLimits,
  ) {
    this.#records = layout.records(name);
    this.#index = layout.index(name);
  }

  async create(key: string, fields: Fields): Promise<Readonly<Fields> | undefined> {
    return decode(await this.#run(CREATE, key, [this.limits.max, this.#records, ...MARK, ...encode(fields)]));
  }

  async get(key: string): Promise<Readonly<Fields> | undefined> {
    return decode(await this.#run(GET, key));
  }

  async update(key: string, fields: Record<string, string | undefined>): Promise<boolean> {
    const removed = Object.keys(fields).flatMap((name) => (fields[name] === undefined ? [`.${name}`] : []));
    return (await this.#run(UPDATE, key, [removed.length, ...removed, ...encode(fields)])) === 1;
  }

  async delete(key: string): Promise<void> {
    await this.#run(DELETE, key);
  }

  size(): Promise<number> {
    return this.send(evaluate(SIZE, [this.#index], []));
  }

  #run<Reply>(script: string, key: string, args: (string | number)[] = []): Promise<Reply> {
    const keys = [this.#records + key, this.#index];
    return this.send(evaluate(script, keys, [key, Math.ceil(this.limits.ttl), ...args]));
  }
}

function encode(fields: Record<string, string | undefined>): string[] {
  return Object.entries(fields).flatMap(([name, value]) => (value === undefined ? [] : [`.${name}`, value]));
}

function decode(hash: string[]): Fields | undefined {
  if (hash.length === 0) return undefined;
  const fields: [string, string][] = [];
  for (let at = 0; at < hash.length; at += 2) {
    if (hash[at]!.startsWith('.')) fields.push([hash[at]!.slice(1), hash[at + 1]!]);
  }
  return Object.fromEntries(fields);
}
