import type { Fields } from './store.ts';

/** A record that would pass one of these is refused. None is ever removed to make room. */
export interface LedgerLimits {
  max: number;
  maxPerOwner: number;
  /** Of all fields. Records that exist may still grow past it. */
  maxBytes: number;
}

export interface NewRecord {
  fields: Fields;
  owner: string;
  /** It ends this many milliseconds from now, however it is used. */
  ttl: number;
  /** As in `Change`. */
  lease?: number | undefined;
}

export interface Change {
  /** Nothing is written unless these fields have these values. `undefined` means absent. */
  expect: Partial<Fields>;
  /** Nor, with this, unless its lease has lapsed. */
  ifLapsed?: boolean;
  /** `undefined` removes a field. */
  set: Partial<Fields>;
  /** Milliseconds from now, by the store's clock, until its lease lapses. `null` leaves it with none. */
  lease?: number | null | undefined;
}

/** Records with a fixed end, an owner and a lease, which change by compare-and-set. Each operation is atomic. */
export interface Ledger {
  create(
    key: string,
    record: NewRecord,
    limits: LedgerLimits,
  ): Promise<'created' | 'exists' | keyof LedgerLimits>;
  /** With `names`, other fields may be left out. */
  get(key: string, names?: readonly string[]): Promise<Readonly<Fields> | undefined>;
  /** Returns whether it was made. */
  change(key: string, change: Change): Promise<boolean>;
  /** Keys whose lease has lapsed, the earliest first. */
  lapsed(count: number): Promise<string[]>;
  /** An owner's keys above `after`, in order. */
  keysOf(owner: string, after: string, count: number): Promise<string[]>;
  usage(): Promise<{ records: number; bytes: number }>;
}
