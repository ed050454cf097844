import { getHeapStatistics } from 'node:v8';
import { bytesOf, ExpiringMap } from './expiring-map.ts';
import type { Ledger } from './ledger.ts';
import { Listeners } from './listeners.ts';
import type { MemoryLedger } from './memory-ledger.ts';
import { MemoryTables } from './memory-tables.ts';
import type { Entry, FeedLimits, Listener, Store, Table, TableLimits, Unsubscribe } from './store.ts';

const MIB = 2 ** 20;
const BYTES_PER_FEED = 16 * MIB;
const BYTES_PER_POOL = 64 * MIB;
const BYTES_OF_WINDOWS = 32 * MIB;
/** Shares of the heap. With two pools and the feeds that have none, they come to a third, without ledgers. */
const SHARE = { tables: 0.2, pool: 0.04, windows: 0.02, ledger: 0.125 };
/** What an entry or a window costs beside its text, and what a feed does, roughly. */
const ITEM_BYTES = 80;
const FEED_BYTES = 256;

interface Feed {
  last: number;
  entries: (Entry & { bytes: number })[];
  bytes: number;
}

/** The store of a server that runs alone. */
export class MemoryStore implements Store {
  readonly healthy: boolean = true;
  readonly #tables: MemoryTables;
  readonly #windows: ExpiringMap<{ uses: number; ends: number }>;
  readonly #pools = new Map<string | undefined, ExpiringMap<Feed>>();
  readonly #poolSize: number;
  readonly #ledgers = new Map<string, MemoryLedger>();
  readonly #ledgerSize: number;
  readonly #subscribers = new Listeners<string>();
  readonly #followers = new Listeners<Entry>();
  /** The highest `seq` of any feed. A new feed begins above it, whatever the clock says. */
  #reached = 0;

  constructor(heap: number = getHeapStatistics().heap_size_limit) {
    this.#tables = new MemoryTables(Math.floor(heap * SHARE.tables));
    this.#windows = new ExpiringMap(Math.min(BYTES_OF_WINDOWS, Math.floor(heap * SHARE.windows)));
    this.#poolSize = Math.min(BYTES_PER_POOL, Math.floor(heap * SHARE.pool));
    this.#ledgerSize = Math.floor(heap * SHARE.ledger);
  }

  table(name: string, limits: TableLimits): Table {
    return this.#tables.table(name, limits);
  }

  async ledger(name: string): Promise<Ledger> {
    const { MemoryLedger } = await import('./memory-ledger.ts');
    if (!this.#ledgers.has(name)) this.#ledgers.set(name, new MemoryLedger(this.#ledgerSize));
    return this.#ledgers.get(name)!;
  }

  async consume(key: string, limit: number, window: number): Promise<number> {
    const now = performance.now();
    let open = this.#windows.get(key);
    if (!open || open.ends > now + window) {
      open = { uses: open?.uses ?? 0, ends: now + window };
      this.#windows.set(key, open, ITEM_BYTES, window);
    }
    if (open.uses >= limit) return Math.max(1, Math.floor(open.ends - now));
    open.uses++;
    return 0;
  }

  async publish(channel: string, text: string): Promise<boolean> {
    return this.#subscribers.tell(channel, text);
  }

  async subscribe(channel: string, listener: Listener<string>): Promise<Unsubscribe> {
    const remove = this.#subscribers.add(channel, listener);
    return async () => remove();
  }

  async append(feed: string, text: string, { ttl, max, above = 0, pool }: FeedLimits): Promise<number> {
    const feeds = this.#pools.get(pool) ?? new ExpiringMap(this.#poolSize);
    this.#pools.set(pool, feeds);
    let kept = feeds.get(feed);
    if (!kept || kept.last < above)
      kept = { last: Math.max(Date.now(), above, this.#reached), entries: [], bytes: 0 };
    const { entries } = kept;
    const seq = kept.last + 1;
    const size = ITEM_BYTES + bytesOf(text);
    const room = Math.min(BYTES_PER_FEED, feeds.roomFor(feed) - FEED_BYTES);
    let bytes = kept.bytes + size;
    entries.push({ seq, text, bytes: size });
    while (entries.length > max || bytes > room) bytes -= entries.shift()!.bytes;
    feeds.set(feed, { last: seq, entries, bytes }, FEED_BYTES + bytes, ttl);
    this.#reached = Math.max(this.#reached, seq);
    this.#followers.tell(feed, { seq, text });
    return seq;
  }

  async since(feed: string, after: number): Promise<Entry[]> {
    const entries = [...this.#pools.values()].flatMap((feeds) => feeds.peek(feed)?.entries ?? []);
    return entries.filter(({ seq }) => seq > after).map(({ seq, text }) => ({ seq, text }));
  }

  async follow(feed: string, listener: Listener<Entry>): Promise<Unsubscribe> {
    const remove = this.#followers.add(feed, listener);
    return async () => remove();
  }

  async close(): Promise<void> {
    const parts = [this.#windows, this.#subscribers, this.#followers, ...this.#pools.values(), this.#tables];
    for (const part of [...parts, ...this.#ledgers.values()]) part.clear();
  }
}
