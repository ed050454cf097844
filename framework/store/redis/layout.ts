/** Raised when a key's form or content changes, so that two releases never misread each other's data. */
const FORMAT = 'v1';

const escaped = (name: string): string => name.replaceAll('%', '%25').replaceAll(':', '%3A');

/** The names of all keys and channels. */
export class Layout {
  readonly #keys: string;
  readonly #channels: string;

  constructor(prefix: string, database: number) {
    this.#keys = `${prefix}${FORMAT}:`;
    // Channels are common to all databases of a server.
    this.#channels = `${this.#keys}db${database}:`;
  }

  /** Followed by a record's key, it names a hash. */
  records(table: string): string {
    return `${this.#keys}record:${escaped(table)}:`;
  }

  /** A sorted set of a table's keys, by the microsecond at which each ends. */
  index(table: string): string {
    return `${this.#keys}index:${table}`;
  }

  /**
   * What a table with owners has beside its index. An owner is 16 hex digits of a digest, and a rank is the record's
   * score in the index or a later one, in 20 digits.
   * - `places`: a hash of `<owner><rank>` by key.
   * - `queue`: a sorted set of `<owner><rank><key>`, all with one score.
   * - `owners`: a sorted set of `<lowest rank><owner>`, by the negated number of records.
   * - `audit`: exists while it is too soon for another audit.
   */
  ownership(table: string): string[] {
    return ['places', 'queue', 'owners', 'audit'].map((part) => `${this.#keys}share:${part}:${table}`);
  }

  /**
   * The start of a ledger's keys. An owner is 32 hex digits of a digest.
   * - `record:<key>`: a hash of `owner`, `ends`, `bytes`, and the record's own fields, which begin with a dot.
   * - `ends`, `leases`: sorted sets of keys, by the millisecond at which the record ends and its lease lapses.
   * - `sizes`: a hash of `bytes` in all, and `<owner><bytes>` under `.<key>`, which outlasts the record.
   * - `owned`: a sorted set of `<owner><key>`, all with one score.
   * - `shares`: a sorted set of owners, by their bytes.
   */
  ledger(name: string): string {
    return `${this.#keys}ledger:${escaped(name)}:`;
  }

  /** A counter. */
  window(key: string): string {
    return `${this.#keys}rate:${key}`;
  }

  /** A hash of `first`, `last`, `bytes`, and each kept entry under its number. */
  feed(feed: string): string {
    return `${this.#keys}feed:${feed}`;
  }

  /**
   * A sorted set of a pool's feeds, by the microsecond of each one's last entry. And a hash of `bytes` in all, the
   * highest number `reached` by a feed that was ended early, and `<bytes> <millisecond of expiry>` under `.<feed>`.
   */
  pool(pool: string): [order: string, sizes: string] {
    return [`${this.#keys}pool:order:${pool}`, `${this.#keys}pool:sizes:${pool}`];
  }

  channel(channel: string): string {
    return `${this.#channels}channel:${channel}`;
  }

  /** Carries `<seq> <text>`. */
  feedChannel(feed: string): string {
    return `${this.#channels}feed:${feed}`;
  }

  /** A key that the heartbeat writes and removes, and a channel that carries nothing. */
  probe(): string {
    return `${this.#channels}probe`;
  }
}
