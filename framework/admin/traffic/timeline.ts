import { Tally } from './tally.ts';

export const SLOTS = 60;

/** The tallies of the last `SLOTS` steps of time. Slot n begins at n steps on the monotonic clock. */
export class Timeline {
  readonly #slots = new Map<number, Tally>();
  #newest = -1;
  #tally: Tally | undefined;

  constructor(private readonly step: number) {}

  at(time: number): Tally {
    const slot = Math.floor(time / this.step);
    if (slot > this.#newest) {
      for (const old of this.#slots.keys()) if (old <= slot - SLOTS) this.#slots.delete(old);
      this.#newest = slot;
      this.#slots.set(slot, (this.#tally = new Tally()));
    }
    return this.#tally!;
  }

  since(first: number): [slot: number, tally: Tally][] {
    return [...this.#slots].filter(([slot]) => slot >= first);
  }
}
