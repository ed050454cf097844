import { Code, frameworkError, type RpcError } from '../errors/rpc-error.ts';
import type { Ledger } from './ledger.ts';

/** A record. Its fields are written one by one, so that two replicas never undo each other's change. */
export type Fields = Record<string, string>;

export interface TableLimits {
  /** A record ends this many milliseconds after it was last read or written. */
  ttl: number;
  /** Above this many records, the one unused for longest ends. */
  max: number;
  /**
   * The field that names a record's owner, and never changes. With it, the record that ends to make room is one of
   * the owner who has most, counting the new record, which never ends itself. Among equals that is the creator, or
   * else the owner of the record unused for longest. A store with a bound in bytes treats that alike, and may
   * remove a value of over 4,096 characters in place of its record.
   */
  owner?: string;
  /** Above this many records of one owner, one of them ends. */
  maxPerOwner?: number;
  /** Called on one replica when a record ends to make room although it is held. */
  evicted?(key: string): void;
}

/** A bound on the number of a record's fields whose names begin with `prefix`. */
export interface FieldCap {
  prefix: string;
  max: number;
}

/** The longest `duration` that `hold` is given. */
export const LONGEST_HOLD = 300_000;

export interface Table {
  /** Writes the record unless there is one, atomically. Returns the record that was there, if any. */
  create(key: string, fields: Fields): Promise<Readonly<Fields> | undefined>;
  /** With `names`, other fields may be left out. */
  get(key: string, names?: readonly string[]): Promise<Readonly<Fields> | undefined>;
  /**
   * Sets fields and removes those given as `undefined`. With nothing written, it returns false when there is no
   * record, and `'full'` when the record would grow past `cap`.
   */
  update(key: string, fields: Record<string, string | undefined>, cap?: FieldCap): Promise<boolean | 'full'>;
  /**
   * Renews the record, and returns whether there is one. In a table with owners, it counts as in use for at least
   * `duration` milliseconds more when room is made. That is five minutes at most.
   */
  hold(key: string, duration: number): Promise<boolean>;
  delete(key: string): Promise<void>;
  size(): Promise<number>;
}

export interface Entry {
  /** Counts up by one within a feed. */
  seq: number;
  text: string;
}

export interface FeedLimits {
  /** A feed ends this many milliseconds after its last entry. */
  ttl: number;
  /** The newest entries that are kept. */
  max: number;
  /** A `seq` that the feed has reached. A store restored from an older copy is behind it, and begins the feed again. */
  above?: number;
  /**
   * The feeds that name one pool have a bound in bytes together. Past it, those written to longest ago end early. An
   * entry for which there is no room is told to followers, and leaves its feed empty. A feed always names the same pool.
   */
  pool?: string;
}

/** Notified of each message in the order sent, and of a gap in which messages may have been missed. */
export interface Listener<Message> {
  message(message: Message): void;
  gap?(): void;
}

/** After it resolves, the listener is not counted by `publish` and hears no more. It never rejects. */
export type Unsubscribe = () => Promise<void>;

/**
 * State that replicas share. Every operation is one round trip, unless it must make room. When the store cannot be reached, an
 * operation rejects promptly with an `RpcError` whose status is 503; "absent" always means absent.
 */
export interface Store {
  /** False while operations are expected to fail. */
  readonly healthy: boolean;

  /** The same name gives the same records, whatever the limits. A reload may change those. */
  table(name: string, limits: TableLimits): Table;

  /** Tasks need it. The same name gives the same records. */
  ledger?(name: string): Ledger | Promise<Ledger>;

  /**
   * Counts a use in a window that opens with the first. Returns 0 within `limit`, else the milliseconds left. A reload
   * may change both numbers of a key, so a refused use should not count, nor a window have more than `window` left.
   */
  consume(key: string, limit: number, window: number): Promise<number>;

  /** Returns whether anyone, here or on another replica, was listening. */
  publish(channel: string, text: string): Promise<boolean>;
  /** Resolves once messages will arrive. A subscription outlives an outage, which ends with a call of `gap`. */
  subscribe(channel: string, listener: Listener<string>): Promise<Unsubscribe>;

  /**
   * Keeps an entry and tells the feed's followers, atomically, and returns its `seq`. Entries appended without
   * waiting keep their order. A new feed counts from the time in milliseconds, so that a feed which ended and began
   * again gives higher numbers than before.
   */
  append(feed: string, text: string, limits: FeedLimits): Promise<number>;
  /** The kept entries with a `seq` above `after`, oldest first. */
  since(feed: string, after: number): Promise<Entry[]>;
  /** Like `subscribe`, for the entries appended from now on. */
  follow(feed: string, listener: Listener<Entry>): Promise<Unsubscribe>;

  close(): Promise<void>;
}

/** Callers read the message, so the store's address and words stay in the cause. */
export function unavailable(logged?: { cause: unknown }): RpcError {
  return frameworkError(Code.System, 'The shared store is unavailable. Try again shortly.', {
    status: 503,
    retryAfter: 1000,
    ...logged,
  });
}

/** For checking a user's store, since users' modules are not type-checked when they load. */
export const STORE_METHODS = [
  'table',
  'consume',
  'publish',
  'subscribe',
  'append',
  'since',
  'follow',
  'close',
] as const satisfies readonly (keyof Store)[];
