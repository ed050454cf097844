import { every } from '../runtime/timers.ts';
import { Heap } from './heap.ts';
import {
  fitted,
  sizeOf,
  sizeOfField,
  type Change,
  type Ledger,
  type LedgerLimits,
  type NewRecord,
} from './ledger.ts';
import type { Fields } from './store.ts';

const SWEEP_INTERVAL = 5000;

interface Owner {
  readonly name: string;
  readonly keys: Set<string>;
  bytes: number;
  slot: number;
}

interface Kept {
  readonly key: string;
  readonly owner: Owner;
  readonly fields: Map<string, string>;
  readonly ends: number;
  bytes: number;
  slot: number;
}

export class MemoryLedger implements Ledger {
  readonly #records = new Map<string, Kept>();
  readonly #byEnd = new Heap<'slot', Kept>('slot', (a, b) => a.ends - b.ends);
  readonly #owners = new Map<string, Owner>();
  readonly #largest = new Heap<'slot', Owner>('slot', (a, b) => b.bytes - a.bytes);
  /** When each lapses. */
  readonly #leases = new Map<string, number>();
  #bytes = 0;
  #sweeper: NodeJS.Timeout | undefined;

  constructor(private readonly room: number) {}

  async create(key: string, record: NewRecord, limits: LedgerLimits): ReturnType<Ledger['create']> {
    const now = this.#expire();
    if (this.#records.has(key)) return 'exists';
    const { max, maxPerOwner, maxBytes, maxBytesPerOwner } = fitted(limits, this.room / 2);
    const owner = this.#owners.get(record.owner) ?? {
      name: record.owner,
      keys: new Set(),
      bytes: 0,
      slot: 0,
    };
    const fields = new Map(Object.entries(record.fields));
    const size = sizeOf(record.fields);
    const excess = Math.max(0, (this.#largest.first()?.bytes ?? 0) - maxBytesPerOwner);
    if (this.#records.size >= max) return 'max';
    if (owner.keys.size >= maxPerOwner) return 'maxPerOwner';
    if (this.#bytes - excess + size > maxBytes) return 'maxBytes';
    if (owner.bytes + size > maxBytesPerOwner) return 'maxBytesPerOwner';

    const kept = { key, owner, fields, ends: now + record.ttl, bytes: 0, slot: 0 };
    this.#records.set(key, kept);
    this.#byEnd.put(kept);
    this.#owners.set(owner.name, owner);
    owner.keys.add(key);
    this.#resize(kept, size);
    if (record.lease !== undefined) this.#leases.set(key, now + record.lease);
    this.#sweeper ??= every(SWEEP_INTERVAL, () => this.#expire());
    return 'created';
  }

  async get(key: string, names?: readonly string[]): Promise<Readonly<Fields> | undefined> {
    this.#expire();
    const fields = this.#records.get(key)?.fields;
    if (!fields) return undefined;
    return Object.fromEntries(
      names?.filter((name) => fields.has(name)).map((name) => [name, fields.get(name)!]) ?? fields,
    );
  }

  async change(
    key: string,
    { expect, ifLapsed, set, keep, lease, limits }: Change,
  ): Promise<boolean | 'full'> {
    const now = this.#expire();
    const kept = this.#records.get(key);
    if (!kept || (ifLapsed && (this.#leases.get(key) ?? Infinity) > now)) return false;
    const { fields } = kept;
    if (Object.entries(expect).some(([name, value]) => fields.get(name) !== value)) return false;

    const writes = new Map(Object.entries(set));
    for (const name of keep ? fields.keys() : [])
      if (!keep!.includes(name) && !writes.has(name)) writes.set(name, undefined);
    let growth = 0;
    for (const [name, value] of writes)
      growth += sizeOfField(name, value) - sizeOfField(name, fields.get(name));
    if (limits && growth > 0) {
      const { maxBytes, maxBytesPerOwner } = fitted(limits, this.room);
      if (this.#bytes + growth > maxBytes || kept.owner.bytes + growth > maxBytesPerOwner) return 'full';
    }
    for (const [name, value] of writes) {
      if (value === undefined) fields.delete(name);
      else fields.set(name, value);
    }
    this.#resize(kept, kept.bytes + growth);
    if (lease === null) this.#leases.delete(key);
    else if (lease !== undefined) this.#leases.set(key, now + lease);
    return true;
  }

  async lapsed(count: number, skip = 0): Promise<string[]> {
    const now = this.#expire();
    const due = [...this.#leases].filter(([, at]) => at <= now).sort(([, a], [, b]) => a - b);
    return due.slice(skip, skip + count).map(([key]) => key);
  }

  async keysOf(owner: string, after: string, count: number): Promise<string[]> {
    this.#expire();
    const keys = [...(this.#owners.get(owner)?.keys ?? [])].filter((key) => key > after);
    return keys.sort().slice(0, count);
  }

  async usage(): Promise<{ records: number; bytes: number }> {
    this.#expire();
    return { records: this.#records.size, bytes: this.#bytes };
  }

  clear(): void {
    this.#expire(Infinity);
  }

  #resize(kept: Kept, bytes: number): void {
    this.#bytes += bytes - kept.bytes;
    kept.owner.bytes += bytes - kept.bytes;
    kept.bytes = bytes;
    this.#largest.put(kept.owner);
  }

  /** Removes the records that have ended, and returns the time. */
  #expire(now = performance.now()): number {
    for (let kept; (kept = this.#byEnd.first()) && kept.ends <= now;) {
      const { key, owner } = kept;
      this.#byEnd.remove(kept);
      this.#records.delete(key);
      this.#leases.delete(key);
      this.#resize(kept, 0);
      owner.keys.delete(key);
      if (owner.keys.size > 0) continue;
      this.#owners.delete(owner.name);
      this.#largest.remove(owner);
    }
    if (this.#records.size === 0) {
      clearInterval(this.#sweeper);
      this.#sweeper = undefined;
    }
    return now;
  }
}
