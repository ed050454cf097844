import { ExpiringMap } from './expiring-map.ts';
import { Listeners } from './listeners.ts';
import type { Entry, FeedLimits, Fields, Listener, Store, Table, TableLimits, Unsubscribe } from './store.ts';

// Text is counted by its length, which is half the truth for text outside Latin-1.
const MIB = 2 ** 20;
const BYTES_PER_TABLE = 128 * MIB;
const BYTES_PER_FEED = 16 * MIB;
const BYTES_OF_FEEDS = 64 * MIB;
const BYTES_OF_WINDOWS = 32 * MIB;
/** What a field or an entry costs beside its text, roughly. */
const ITEM_BYTES = 48;

interface Feed {
  last: number;
  entries: Entry[];
  bytes: number;
}

/** The store of a server that runs alone. */
export class MemoryStore implements Store {
  readonly healthy: boolean = true;
  readonly #tables = new Map<string, ExpiringMap<Fields>>();
  readonly #windows = new ExpiringMap<{ uses: number; ends: number }>(BYTES_OF_WINDOWS);
  readonly #feeds = new ExpiringMap<Feed>(BYTES_OF_FEEDS);
  readonly #subscribers = new Listeners<string>();
  readonly #followers = new Listeners<Entry>();

  table(name: string, limits: TableLimits): Table {
    const records = this.#tables.get(name) ?? new ExpiringMap(BYTES_PER_TABLE);
    this.#tables.set(name, records);
    return new MemoryTable(records, limits);
  }

  async consume(key: string, limit: number, window: number): Promise<number> {
    const now = performance.now();
    let open = this.#windows.get(key);
    if (!open) {
      open = { uses: 0, ends: now + window };
      this.#windows.set(key, open, ITEM_BYTES, window);
    }
    return ++open.uses <= limit ? 0 : Math.max(1, Math.floor(open.ends - now));
  }

  async publish(channel: string, text: string): Promise<boolean> {
    return this.#subscribers.tell(channel, text);
  }

  async subscribe(channel: string, listener: Listener<string>): Promise<Unsubscribe> {
    const remove = this.#subscribers.add(channel, listener);
    return async () => remove();
  }

  async append(feed: string, text: string, limits: FeedLimits): Promise<number> {
    let { last, entries, bytes }: Feed = this.#feeds.get(feed) ?? { last: Date.now(), entries: [], bytes: 0 };
    const entry = { seq: ++last, text };
    entries.push(entry);
    bytes += ITEM_BYTES + text.length;
    while (entries.length > limits.max || bytes > BYTES_PER_FEED) {
      bytes -= ITEM_BYTES + entries.shift()!.text.length;
    }
    this.#feeds.set(feed, { last, entries, bytes }, bytes + 4 * ITEM_BYTES, limits.ttl);
    this.#followers.tell(feed, entry);
    return last;
  }

  async since(feed: string, after: number): Promise<Entry[]> {
    return this.#feeds.get(feed)?.entries.filter((entry) => entry.seq > after) ?? [];
  }

  async follow(feed: string, listener: Listener<Entry>): Promise<Unsubscribe> {
    const remove = this.#followers.add(feed, listener);
    return async () => remove();
  }

  async close(): Promise<void> {
    const parts = [this.#windows, this.#feeds, this.#subscribers, this.#followers, ...this.#tables.values()];
    for (const part of parts) part.clear();
  }
}

/** A stored record is never changed, only replaced, so readers can be given it without a copy. */
class MemoryTable implements Table {
  constructor(
    private readonly records: ExpiringMap<Fields>,
    private readonly limits: TableLimits,
  ) {}

  async create(key: string, fields: Fields): Promise<Readonly<Fields> | undefined> {
    const existing = this.records.renew(key);
    if (!existing) this.#write(key, fields);
    return existing;
  }

  async get(key: string): Promise<Readonly<Fields> | undefined> {
    return this.records.renew(key);
  }

  async update(key: string, fields: Record<string, string | undefined>): Promise<boolean> {
    const existing = this.records.get(key);
    if (existing) this.#write(key, { ...existing, ...fields });
    return existing !== undefined;
  }

  async delete(key: string): Promise<void> {
    this.records.delete(key);
  }

  async size(): Promise<number> {
    return this.records.size();
  }

  #write(key: string, fields: Record<string, string | undefined>): void {
    const kept = Object.entries(fields).filter((field): field is [string, string] => field[1] !== undefined);
    const bytes = kept.reduce((sum, [name, value]) => sum + ITEM_BYTES + name.length + value.length, 0);
    this.records.set(key, Object.fromEntries(kept), bytes, this.limits.ttl);
    this.records.trim(this.limits.max);
  }
}
