import type { CallRecord } from './call-record.ts';
import type { Series } from './series.ts';

class Ring {
  readonly records: CallRecord[] = [];
  #next = 0;

  constructor(readonly size: number) {}

  add(record: CallRecord): void {
    this.records[this.#next] = record;
    this.#next = (this.#next + 1) % this.size;
  }
}

/** Each sort of call has its share of the capacity, so that a flood of quick successes evicts only its own kind. */
export class RecentCalls {
  readonly #failed: Ring;
  readonly #overASecond: Ring;
  readonly #overATenth: Ring;
  readonly #quick: Ring;
  /** One tool's flood of failures must not hide why another failed. */
  readonly #lastFailures = new Map<Series, CallRecord>();

  constructor(readonly capacity: number) {
    const share = (percent: number): Ring => new Ring(Math.ceil((capacity * percent) / 100));
    this.#failed = share(30);
    this.#overASecond = share(15);
    this.#overATenth = share(15);
    this.#quick = share(40);
  }

  add(record: CallRecord): void {
    if (record.failure) {
      this.#failed.add(record);
      this.#lastFailures.set(record.series, record);
    } else if (record.duration >= 1000) this.#overASecond.add(record);
    else if (record.duration >= 100) this.#overATenth.add(record);
    else this.#quick.add(record);
  }

  /** In no order. */
  all(): CallRecord[] {
    const failed = new Set([...this.#failed.records, ...this.#lastFailures.values()]);
    return [...failed].concat(this.#overASecond.records, this.#overATenth.records, this.#quick.records);
  }
}
