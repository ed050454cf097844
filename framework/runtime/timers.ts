import { atEndOfTurn } from './turn.ts';

/** Node fires a longer timer at once. */
export const MAX_DELAY = 2 ** 31 - 1;

/**
 * A timeout of any length. Most calls end in the turn of the event loop that began them, so Node's timer is
 * made at the end of that turn, and only if it is still wanted.
 */
export class Timer {
  #handle: NodeJS.Timeout | undefined;
  #fire: (() => void) | undefined;
  readonly #due: number;

  constructor(delay: number, fire: () => void) {
    this.#fire = fire;
    this.#due = performance.now() + delay;
    atEndOfTurn(() => this.#arm());
  }

  #arm(): void {
    if (this.#fire === undefined) return;
    const delay = Math.max(0, Math.ceil(this.#due - performance.now()));
    this.#handle =
      delay <= MAX_DELAY ? setTimeout(this.#fire, delay) : setTimeout(() => this.#arm(), MAX_DELAY);
  }

  cancel(): void {
    this.#fire = undefined;
    if (this.#handle) clearTimeout(this.#handle);
  }
}

/** Waits for `work`, but no longer than `delay`. Gives whether it finished. */
export function within(delay: number, work: unknown): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const timer = new Timer(Math.max(0, delay), () => resolve(false));
    Promise.resolve(work)
      .then(() => resolve(true), reject)
      .finally(() => timer.cancel());
  });
}

/** Repeats in the background, without keeping the process alive. */
export function every(delay: number, tick: () => void): NodeJS.Timeout {
  return setInterval(tick, Math.min(delay, MAX_DELAY)).unref();
}
