/** In milliseconds. */
const SHORTEST = 1 / 64;
const BINS_PER_DOUBLING = 4;
/** Up to about 17 minutes. */
const BINS = 26 * BINS_PER_DOUBLING;

export function binOf(duration: number): number {
  const bin = Math.floor(Math.log2(duration / SHORTEST) * BINS_PER_DOUBLING);
  return Math.max(0, Math.min(BINS - 1, bin));
}

/** Counts calls, and their durations on a logarithmic scale. */
export class Tally {
  calls = 0;
  failed = 0;
  #least = Infinity;
  #most = 0;
  readonly #bins = new Uint32Array(BINS);

  add(duration: number, bin: number, failed: boolean): void {
    this.calls++;
    if (failed) this.failed++;
    if (duration < this.#least) this.#least = duration;
    if (duration > this.#most) this.#most = duration;
    this.#bins[bin]!++;
  }

  merge(other: Tally): void {
    this.calls += other.calls;
    this.failed += other.failed;
    this.#least = Math.min(this.#least, other.#least);
    this.#most = Math.max(this.#most, other.#most);
    for (let bin = 0; bin < BINS; bin++) this.#bins[bin]! += other.#bins[bin]!;
  }

  /** The middle of a bin, so within 10% of the true value. Null without calls. */
  percentile(percent: number): number | null {
    if (this.calls === 0) return null;
    let bin = 0;
    for (let left = Math.ceil((this.calls * percent) / 100); left > this.#bins[bin]!; bin++)
      left -= this.#bins[bin]!;
    const middle = SHORTEST * 2 ** ((bin + 0.5) / BINS_PER_DOUBLING);
    return Math.min(this.#most, Math.max(this.#least, middle));
  }
}
