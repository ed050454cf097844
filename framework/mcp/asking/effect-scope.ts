import { AsyncLocalStorage } from 'node:async_hooks';

/**
 * Knows whether the running code is inside an effect of `ctx.once`. A question asked there could never be sent, as
 * a round waits for its effects. Tracking slows every promise, so it is on only while an effect runs.
 */
export class EffectScope {
  readonly #storage = new AsyncLocalStorage<{ owner: object | undefined }>();
  #running = 0;

  async run<T>(owner: object, effect: () => T | Promise<T>): Promise<T> {
    const mark: { owner: object | undefined } = { owner };
    this.#running++;
    try {
      return await this.#storage.run(mark, effect);
    } finally {
      mark.owner = undefined;
      if (--this.#running === 0) this.#storage.disable();
    }
  }

  isInside(owner: object): boolean {
    return this.#storage.getStore()?.owner === owner;
  }
}
