import { StartupError } from '../errors/startup-error.ts';
import type { Ledger } from './ledger.ts';
import { shielded } from './listeners.ts';
import { withHashTag } from './redis/cluster.ts';
import { RedisFeeds } from './redis/feeds.ts';
import type { Memory } from './redis/health.ts';
import { withLargeValuesBounded, type OpenTable } from './redis/large-values.ts';
import { Layout } from './redis/layout.ts';
import { Link } from './redis/link.ts';
import { CONSUME, evaluate } from './redis/scripts.ts';
import { Mistake, readSettings, type RedisOptions, type Settings } from './redis/settings.ts';
import { Subscriptions } from './redis/subscriptions.ts';
import { RedisTable } from './redis/table.ts';
import {
  unavailable,
  type Entry,
  type FeedLimits,
  type Listener,
  type Store,
  type Table,
  type TableLimits,
  type Unsubscribe,
} from './store.ts';

export type { RedisOptions };

const TIME_TO_START = 3000;
const BYTES_PER_POOL = 64 * 2 ** 20;
const POOLS_PER_MAXMEMORY = 8;
const LEDGERS_PER_MAXMEMORY = 3;

/**
 * KEYS: the channel, so that a cluster's node which has lost it says so. ARGV: text. PUBLISH also counts clients that
 * watch a pattern, so its count is used only where PUBSUB is denied.
 */
const PUBLISH = `
if redis.call('PUBLISH', KEYS[1], ARGV[1]) == 0 then return 0 end
return redis.pcall('PUBSUB', 'NUMSUB', KEYS[1])[2] or 1`;

/** The store of a group of replicas. An operation that rejects may still have taken effect, but never twice. */
export class RedisStore implements Store {
  readonly #settings: Settings | Mistake;
  readonly #subscriptions = new Subscriptions();
  readonly #warned = new Set<string>();
  /** These two are replaced, before any operation has been sent, if Redis is a cluster. */
  #layout!: Layout;
  #feeds!: RedisFeeds;
  #link: Link | undefined;
  #connecting: Promise<void> | undefined;
  #memory: Memory = { limit: Infinity, eviction: undefined };
  #fault: Error | undefined;
  #reported = false;
  #closed = false;

  /**
   * `report` is called with the state at the start and after each change, and `warn` of a setting of Redis that puts
   * the state at risk. Mistakes in `options` are raised by `connect`.
   */
  constructor(
    private readonly options: RedisOptions,
    private readonly report: (healthy: boolean, reason?: string) => void,
    private readonly warn: (message: string) => void = () => {},
  ) {
    let database = 0;
    try {
      this.#settings = readSettings(options);
      database = this.#settings.access.database;
    } catch (error) {
      if (!(error instanceof Mistake)) throw error;
      this.#settings = error;
    }
    this.#useLayout(new Layout(options.prefix, database));
  }

  /** Also false while Redis refuses writes, although operations are still tried then. */
  get healthy(): boolean {
    return this.#link?.pair !== undefined && !this.#fault;
  }

  /**
   * Waits for the first attempt, and resolves even if Redis is down: attempts go on. Rejects with a
   * `StartupError`, and stops trying, for a mistake in the options.
   */
  connect(): Promise<void> {
    return (this.#connecting ??= this.#start().catch(async ({ message }: Error) => {
      await this.close();
      throw new StartupError([{ severity: 'error', key: 'plugins.store.redis', message }]);
    }));
  }

  table(name: string, limits: TableLimits): Table {
    const open: OpenTable = (...args) =>
      new RedisTable(
        (command) => this.#send(command),
        () => this.#layout,
        ...args,
      );
    if (limits.owner === undefined) return open(name, limits);
    return withLargeValuesBounded(open, name, limits, () => this.#memory.limit);
  }

  async ledger(name: string): Promise<Ledger> {
    const { RedisLedger } = await import('./redis/ledger.ts');
    return new RedisLedger(
      (command) => this.#send(command),
      () => this.#layout.ledger(name),
      () => this.#memory.limit / LEDGERS_PER_MAXMEMORY,
    );
  }

  consume(key: string, limit: number, window: number): Promise<number> {
    return this.#send(evaluate(CONSUME, [this.#layout.window(key)], [limit, Math.ceil(window)]));
  }

  async publish(channel: string, text: string): Promise<boolean> {
    return (await this.#send<number>(evaluate(PUBLISH, [this.#layout.channel(channel)], [text]))) > 0;
  }

  subscribe(channel: string, listener: Listener<string>): Promise<Unsubscribe> {
    return this.#listen(this.#layout.channel(channel), listener);
  }

  append(feed: string, text: string, limits: FeedLimits): Promise<number> {
    return this.#feeds.append(feed, text, limits);
  }

  since(feed: string, after: number): Promise<Entry[]> {
    return this.#feeds.since(feed, after);
  }

  follow(feed: string, listener: Listener<Entry>): Promise<Unsubscribe> {
    return this.#listen(this.#layout.feedChannel(feed), {
      message(line) {
        const space = line.indexOf(' ');
        return listener.message({ seq: Number(line.slice(0, space)), text: line.slice(space + 1) });
      },
      gap: () => listener.gap?.(),
    });
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#fault = new Error('The store is closed.');
    this.#subscriptions.clear();
    await this.#link?.close();
  }

  async #start(): Promise<void> {
    const settings = this.#settings;
    if (settings instanceof Mistake) throw settings;
    if (this.#closed) return;
    let starting = true;
    await new Promise<void>((resolve, reject) => {
      const observe = (fault?: Error): void => {
        clearTimeout(patience);
        if (starting && fault instanceof Mistake) return reject(fault);
        starting = false;
        this.#note(fault);
        resolve();
      };
      const patience = setTimeout(() => observe(new Error('Redis has not answered yet.')), TIME_TO_START);
      try {
        this.#link = new Link(settings, {
          subscriptions: this.#subscriptions,
          layout: () => this.#layout,
          useCluster: () => this.#useLayout(new Layout(withHashTag(this.options.prefix), 0)),
          observe,
          observeMemory: (memory) => this.#noteMemory(memory),
          warn: (message) => this.#warnOnce(message),
        });
      } catch (error) {
        observe(error as Error);
      }
    });
  }

  #useLayout(layout: Layout): void {
    this.#layout = layout;
    this.#feeds = new RedisFeeds(
      (command) => this.#send(command),
      layout,
      () =>
        this.options.max_event_bytes ??
        Math.min(BYTES_PER_POOL, Math.floor(this.#memory.limit / POOLS_PER_MAXMEMORY)),
    );
  }

  /** A lasting outage is reported once, and again if its cause becomes a `Mistake` or a `Refusal`. */
  #note(fault: Error | undefined): void {
    if (this.#closed) return;
    const [before, kind] = [this.#fault?.constructor, fault?.constructor];
    const known = this.#reported && (kind === before || (kind === Error && before !== undefined));
    this.#fault = fault;
    this.#reported = true;
    if (!known) shielded(() => (fault ? this.report(false, fault.message) : this.report(true)));
  }

  #noteMemory(memory: Memory): void {
    this.#memory = memory;
    if (!memory.eviction) return;
    this.#warnOnce(
      `Redis's maxmemory-policy is ${memory.eviction}, so when it is full it drops sessions, results of ctx.once ` +
        'and what setEnabled turned off. Set it to noeviction.',
    );
  }

  #warnOnce(message: string): void {
    if (!this.#warned.has(message)) shielded(() => this.warn(message));
    this.#warned.add(message);
  }

  #send<Reply>(command: string[]): Promise<Reply> {
    const pair = this.#link?.pair;
    if (!pair) return Promise.reject(unavailable({ cause: this.#fault }));
    return pair.commands.send<Reply>(command).catch(refuse);
  }

  #listen(channel: string, listener: Listener<string>): Promise<Unsubscribe> {
    const pair = this.#link?.pair;
    if (!pair) return Promise.reject(unavailable({ cause: this.#fault }));
    return (pair.messages.refusal() ?? this.#subscriptions.add(pair.messages, channel, listener)).catch(
      refuse,
    );
  }
}

function refuse(cause: unknown): never {
  throw unavailable({ cause });
}
