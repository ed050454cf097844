import type { Fields } from './store.ts';

/** A record that would pass one of these is refused. None is ever removed to make room. */
export interface LedgerLimits {
  max: number;
  maxPerOwner: number;
  /** Of all fields. Records that exist may still grow past it. */
  maxBytes: number;
  /** What the largest owner has grown past this does not count towards `maxBytes`, so that it cannot shut out the rest. */
  maxBytesPerOwner: number;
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
  /** With this, the fields that neither it nor `set` names are removed. */
  keep?: readonly string[];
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
  /** Keys whose lease has lapsed, the earliest first, after `skip` of them. */
  lapsed(count: number, skip?: number): Promise<string[]>;
  /** An owner's keys above `after`, in order. Keys are ASCII. */
  keysOf(owner: string, after: string, count: number): Promise<string[]>;
  usage(): Promise<{ records: number; bytes: number }>;
}

/** What a record costs beside its fields, roughly. */
const RECORD_BYTES = 1024;

export const sizeOfField = (name: string, value: string | undefined): number =>
  value === undefined ? 0 : Buffer.byteLength(name) + Buffer.byteLength(value);

export const sizeOf = (fields: Fields): number =>
  Object.entries(fields).reduce((size, [name, value]) => size + sizeOfField(name, value), RECORD_BYTES);

/** The limits, for a store that has only so many bytes of `room`. */
export function fitted(limits: LedgerLimits, room: number): LedgerLimits {
  const scale = Math.min(1, room / limits.maxBytes);
  return { ...limits, maxBytes: limits.maxBytes * scale, maxBytesPerOwner: limits.maxBytesPerOwner * scale };
}
