import { SLOTS, STEPS, Tally, type Series, type Span } from '../traffic/series.ts';

interface Figures {
  calls: number;
  failed: number;
  p50: number | null;
  p95: number | null;
  p99: number | null;
}

/** Milliseconds since 1970, of a time on the monotonic clock. */
export function wallTime(time: number): number {
  return Math.round(Date.now() - (performance.now() - time));
}

/** The span of time that ends now, as slots of the timelines. Nothing was recorded before `since`. */
export class Period {
  readonly #now = performance.now();
  readonly #step: number;
  readonly #first: number;

  constructor(
    private readonly span: Span,
    private readonly since: number,
  ) {
    this.#step = STEPS[span];
    this.#first = Math.floor(this.#now / this.#step) - SLOTS + 1;
  }

  figures(series: Series): Figures {
    const total = new Tally();
    for (const [, tally] of series.timelines[this.span].since(this.#first)) total.merge(tally);
    return figuresOf(total);
  }

  /** The sum of these series: over the whole period, and for each slot. */
  chart(chosen: readonly Series[]): object {
    const total = new Tally();
    const slots = Array.from({ length: SLOTS }, () => new Tally());
    for (const series of chosen)
      for (const [slot, tally] of series.timelines[this.span].since(this.#first))
        slots[slot - this.#first]!.merge(tally);
    const points = slots.map((tally, i) => {
      total.merge(tally);
      const from = (this.#first + i) * this.#step;
      const to = from + this.#step;
      return {
        time: wallTime(Math.min(to, this.#now)),
        seconds: this.#seconds(from, to),
        ...figuresOf(tally),
      };
    });
    return { ...figuresOf(total), seconds: this.#seconds(this.#first * this.#step, this.#now), points };
  }

  /** How much of a stretch was observed. At least a second, so that one call in a new slot is no spike. */
  #seconds(from: number, to: number): number {
    const observed = Math.min(to, this.#now) - Math.max(from, this.since);
    return observed < 0 ? 0 : Math.max(1, observed / 1000);
  }
}

function figuresOf(tally: Tally): Figures {
  const { calls, failed } = tally;
  return { calls, failed, p50: tally.percentile(50), p95: tally.percentile(95), p99: tally.percentile(99) };
}
