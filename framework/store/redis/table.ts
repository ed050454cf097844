import { within } from '../../runtime/timers.ts';
import { shielded } from '../listeners.ts';
import type { FieldCap, Fields, Table, TableLimits } from '../store.ts';
import type { Layout } from './layout.ts';
import { evaluate } from './scripts.ts';
import {
  ADOPT,
  CREATE,
  DELETE,
  GET,
  HOLD,
  PICK,
  PRUNE,
  SIZE,
  TRIM,
  UNPLACED,
  UPDATE,
} from './table-scripts.ts';

/** Redis keeps no empty hash, so every record has this field. The record's own begin with a dot. */
const MARK = 'record';
/** How long a creator waits for room to be made. The work goes on without it. */
const PATIENCE = 500;

type Trimmed = [next: '' | 'trim' | 'audit', ended: string[], held: string[]];

interface Keys {
  layout: Layout;
  records: string;
  index: string;
  ownership: string[];
}

export class RedisTable implements Table {
  readonly #ownerField: string;
  /** The newest key of each owner whose `create` left work to do. */
  readonly #crowding = new Map<string | undefined, string>();
  #named: Keys | undefined;
  #auditDue = false;
  #tidying: Promise<void> | undefined;

  /**
   * `layout` may change until the first command is sent, when Redis turns out to be a cluster. `ended` is called for
   * each record that ends to make room.
   */
  constructor(
    private readonly send: <Reply>(command: string[]) => Promise<Reply>,
    private readonly layout: () => Layout,
    private readonly name: string,
    private readonly limits: TableLimits,
    private readonly ended: (key: string) => Promise<unknown> = async () => {},
  ) {
    this.#ownerField = `.${limits.owner ?? ''}`;
  }

  get #keys(): Keys {
    const layout = this.layout();
    if (this.#named?.layout === layout) return this.#named;
    const ownership = this.limits.owner === undefined ? [] : layout.ownership(this.name);
    return (this.#named = {
      layout,
      records: layout.records(this.name),
      index: layout.index(this.name),
      ownership,
    });
  }

  async create(key: string, fields: Fields): Promise<Readonly<Fields> | undefined> {
    const args = [...this.#bounds(), this.#ownerField, MARK, 1, ...encode(fields)];
    const [found, next, ended, held] = await this.#run<[string[], ...Trimmed]>(CREATE, key, args);
    if (ended.length > 0) await this.#remove(ended, held);
    if (next) {
      this.#auditDue ||= next === 'audit';
      this.#crowding.set(fields[this.limits.owner ?? ''], key);
      await within(PATIENCE, (this.#tidying ??= this.#tidy()));
    }
    return decode(found);
  }

  async get(key: string, names?: readonly string[]): Promise<Readonly<Fields> | undefined> {
    if (!names) return decode(await this.#run(GET, key, [], []));
    const values = await this.#run<(string | null)[]>(
      PICK,
      key,
      [MARK, ...names.map((name) => `.${name}`)],
      [],
    );
    if (values.length === 0) return undefined;
    const fields: [string, string][] = [];
    names.forEach((name, at) => typeof values[at + 1] === 'string' && fields.push([name, values[at + 1]!]));
    return Object.fromEntries(fields);
  }

  async update(
    key: string,
    fields: Record<string, string | undefined>,
    cap?: FieldCap,
  ): Promise<boolean | 'full'> {
    const removed = Object.keys(fields).flatMap((name) => (fields[name] === undefined ? [`.${name}`] : []));
    const args = [`.${cap?.prefix ?? ''}`, cap?.max ?? '', removed.length, ...removed, ...encode(fields)];
    const outcome = await this.#run(UPDATE, key, args, []);
    return outcome === 2 ? 'full' : outcome === 1;
  }

  async hold(key: string, duration: number): Promise<boolean> {
    return (await this.#run(HOLD, key, [this.#ownerField, Math.ceil(duration)])) === 1;
  }

  async delete(key: string): Promise<void> {
    await this.#run(DELETE, key, []);
  }

  size(): Promise<number> {
    return this.send(evaluate(SIZE, [this.#keys.index], []));
  }

  #run<Reply>(
    script: string,
    key: string,
    args: (string | number)[],
    more = this.#keys.ownership,
  ): Promise<Reply> {
    const keys = [this.#keys.records + key, this.#keys.index, ...more];
    return this.send(evaluate(script, keys, [key, Math.ceil(this.limits.ttl), ...args]));
  }

  #bounds(): number[] {
    const { max, maxPerOwner = Number.MAX_SAFE_INTEGER } = this.limits;
    return [max, maxPerOwner];
  }

  /** A record that is not deleted here has left the index. It expires, or its next use puts it back. */
  async #remove(ended: string[], held: string[]): Promise<void> {
    await Promise.allSettled(ended.flatMap((key) => [this.ended(key), this.delete(key)]));
    for (const key of held) shielded(() => this.limits.evicted?.(key));
  }

  /** Does what is too long for one script, with one at a time in flight. */
  async #tidy(): Promise<void> {
    try {
      for (const [owner, key] of this.#crowding) {
        this.#crowding.delete(owner);
        if (this.#auditDue) await this.#audit();
        const [next, ended, held] = await this.#run<Trimmed>(TRIM, key, this.#bounds());
        if (next && !this.#crowding.has(owner)) this.#crowding.set(owner, key);
        await this.#remove(ended, held);
      }
    } catch {
      // The next `create` on any replica finds the same work.
      this.#crowding.clear();
    }
    this.#tidying = undefined;
  }

  async #audit(): Promise<void> {
    this.#auditDue = false;
    let cursor = '0';
    do cursor = await this.#run(PRUNE, '', [cursor]);
    while (cursor !== '0');
    do {
      let keys: string[];
      [cursor, ...keys] = await this.#run<[string, ...string[]]>(UNPLACED, '', [cursor]);
      const more = [...this.#keys.ownership, ...keys.map((key) => this.#keys.records + key)];
      if (keys.length > 0) await this.#run(ADOPT, '', [this.#ownerField, ...keys], more);
    } while (cursor !== '0');
  }
}

export function encode(fields: Record<string, string | undefined>): string[] {
  return Object.entries(fields).flatMap(([name, value]) => (value === undefined ? [] : [`.${name}`, value]));
}

export function decode(hash: string[]): Fields | undefined {
  if (hash.length === 0) return undefined;
  const fields: [string, string][] = [];
  for (let at = 0; at < hash.length; at += 2) {
    if (hash[at]!.startsWith('.')) fields.push([hash[at]!.slice(1), hash[at + 1]!]);
  }
  return Object.fromEntries(fields);
}
