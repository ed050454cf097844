import type { Listener } from './store.ts';

/** One call of `subscribe` or `follow`, so that the same listener can be added twice and removed once. */
interface Place<Message> {
  listener: Listener<Message>;
}

/** The listeners of this process, by channel. One that throws or rejects harms neither the sender nor another. */
export class Listeners<Message> {
  readonly #channels = new Map<string, Set<Place<Message>>>();
  /** What listeners send while they are being called waits here, so that all hear the same order. */
  readonly #turns: (() => void)[] = [];

  has(channel: string): boolean {
    return this.#channels.has(channel);
  }

  channels(): string[] {
    return [...this.#channels.keys()];
  }

  /** Returns the function that removes it. */
  add(channel: string, listener: Listener<Message>): () => void {
    const place = { listener };
    const places = this.#channels.get(channel) ?? new Set();
    this.#channels.set(channel, places.add(place));
    return () => {
      if (places.delete(place) && places.size === 0) this.#channels.delete(channel);
    };
  }

  /** Returns whether anyone was listening. */
  tell(channel: string, message: Message): boolean {
    return this.#each(channel, (listener) => listener.message(message));
  }

  tellGap(): void {
    for (const channel of this.channels()) this.#each(channel, (listener) => listener.gap?.());
  }

  clear(): void {
    for (const places of this.#channels.values()) places.clear();
    this.#channels.clear();
  }

  #each(channel: string, call: (listener: Listener<Message>) => unknown): boolean {
    const places = this.#channels.get(channel);
    if (!places) return false;
    const audience = [...places];
    const waiting = this.#turns.push(() => {
      for (const place of audience) if (places.has(place)) shielded(() => call(place.listener));
    });
    if (waiting === 1) {
      for (const turn of this.#turns) turn();
      this.#turns.length = 0;
    }
    return true;
  }
}

/** Calls code that is not the store's, whose failure is its own to report. */
export function shielded(call: () => unknown): void {
  try {
    const result = call();
    if (result !== undefined) Promise.resolve(result).catch(() => {});
  } catch {}
}
