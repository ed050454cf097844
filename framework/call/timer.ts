/** Node fires a longer timer at once. */
export const MAX_DELAY = 2 ** 31 - 1;

/** A timeout of any length. */
export class Timer {
  #handle: NodeJS.Timeout;

  constructor(delay: number, fire: () => void) {
    this.#handle = this.#arm(delay, fire);
  }

  #arm(delay: number, fire: () => void): NodeJS.Timeout {
    if (delay <= MAX_DELAY) return setTimeout(fire, delay);
    return setTimeout(() => (this.#handle = this.#arm(delay - MAX_DELAY, fire)), MAX_DELAY);
  }

  cancel(): void {
    clearTimeout(this.#handle);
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
