import type { Fields } from './store.ts';

/** A record counts as the UTF-8 of its names and values, and 1 KiB. A store with less room may lower these. */
export interface ByteLimits {
  maxBytes: number;
  maxBytesPerOwner: number;
}

/**
 * Checked in the order `max`, `maxPerOwner`, `maxBytes`, `maxBytesPerOwner`. What the largest owner has grown past its
 * limit does not count towards `maxBytes` here, so that it cannot shut out the rest.
 */
export interface LedgerLimits extends ByteLimits {
  max: number;
  maxPerOwner: number;
}

export interface NewRecord {
  fields: Fields;
  /** Any text, the empty one included. */
  owner: string;
  /** It ends this many milliseconds from now, however it is used. */
  ttl: number;
  /** As in `Change`. */
  lease?: number | undefined;
}

export interface Change {
  /** Nothing is written unless these fields have these values. `undefined` means absent. */
  expect: Partial<Fields>;
  /** Nor, with this, unless it has a lease, and that has lapsed. */
  ifLapsed?: boolean;
  /** `undefined` removes a field. */
  set: Partial<Fields>;
  /** With this, the fields that neither it nor `set` names are removed. */
  keep?: readonly string[];
  /** Milliseconds from now, which may be 0, until its lease lapses. `null` removes it, and `undefined` leaves it. */
  lease?: number | null | undefined;
  /** With these, a change that adds bytes is refused if it would pass one. */
  limits?: ByteLimits | undefined;
}

/**
 * Records with a fixed end, an owner and a lease, which change by compare-and-set. Each operation is atomic, and sees all
 * that have resolved on any replica. Times are by one clock, the store's. A record that has ended is absent for all of
 * them, and none is removed before that. One that rejects, as `Store` says, may have been made or may be made later.
 */
export interface Ledger {
  /** Unless the key exists, returns the first limit that it would pass. Keys are up to 64 ASCII characters. */
  create(
    key: string,
    record: NewRecord,
    limits: LedgerLimits,
  ): Promise<'created' | 'exists' | keyof LedgerLimits>;
  /** With `names`, other fields may be left out. A value may be empty, or have many MiB. */
  get(key: string, names?: readonly string[]): Promise<Readonly<Fields> | undefined>;
  /** Returns whether there is a record as expected, even if nothing in it changes. `'full'` is for `limits`. */
  change(key: string, change: Change): Promise<boolean | 'full'>;
  /** Keys whose lease has lapsed, the earliest first, after `skip` of them. They stay so until a change sets `lease`. */
  lapsed(count: number, skip?: number): Promise<string[]>;
  /** An owner's keys above `after`, in the order of their bytes. */
  keysOf(owner: string, after: string, count: number): Promise<string[]>;
  usage(): Promise<{ records: number; bytes: number }>;
}

/** What a record costs beside its fields, roughly. */
const RECORD_BYTES = 1024;

export const sizeOfField = (name: string, value: string | undefined): number =>
  value === undefined ? 0 : Buffer.byteLength(name) + Buffer.byteLength(value);

export const sizeOf = (fields: Fields): number =>
  Object.entries(fields).reduce((size, [name, value]) => size + sizeOfField(name, value), RECORD_BYTES);

/** The limits, for a store that has only so many bytes of `room`. New records get half of it, and the rest is for growth. */
export function fitted<Limits extends ByteLimits>(limits: Limits, room: number): Limits {
  const scale = Math.min(1, room / limits.maxBytes);
  return { ...limits, maxBytes: limits.maxBytes * scale, maxBytesPerOwner: limits.maxBytesPerOwner * scale };
}
