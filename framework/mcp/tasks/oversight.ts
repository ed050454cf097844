// Finds a running task for an operator, who has only the start of its id, on whichever replica holds it.
import { randomUUID } from 'node:crypto';
import { maskTokens } from '../../redact/secrets.ts';
import { within } from '../../runtime/timers.ts';
import { keepListening } from '../../store/keep-listening.ts';
import type { Unsubscribe } from '../../store/store.ts';
import type { Tasks } from './tasks.ts';

/** Only the holder answers, so this is how long it takes to learn that there is none. */
const ANSWER_LIMIT = 1000;

export class Oversight {
  readonly #channel: string;
  #listening: Promise<Unsubscribe> | undefined;

  constructor(private readonly tasks: Tasks) {
    this.#channel = `task-find:${tasks.service.name}`;
  }

  start(): void {
    const { isShared, service } = this.tasks;
    const message = (text: string): void => {
      const { id, reply } = JSON.parse(text) as { id: string; reply: string };
      const ids = this.#heldAs(id);
      if (ids.length > 0)
        service.store.publish(`${this.#channel}:${reply}`, JSON.stringify({ v: 1, ids })).catch(() => false);
    };
    if (!isShared) return;
    this.#listening ??= keepListening(
      () => service.store.subscribe(this.#channel, { message }),
      () => undefined,
    );
  }

  stop(): void {
    void this.#listening?.then((unsubscribe) => unsubscribe());
  }

  /** The whole ids of the running tasks that the log shows as `id`. Rejects while the store is away. */
  async find(id: string): Promise<string[]> {
    const { store } = this.tasks.service;
    let ids = this.#heldAs(id);
    if (ids.length > 0 || !this.tasks.isShared) return ids;
    const reply = randomUUID();
    let message!: (text: string) => void;
    const answer = new Promise<string>((resolve) => (message = resolve));
    const unsubscribe = await store.subscribe(`${this.#channel}:${reply}`, { message });
    try {
      await store.publish(this.#channel, JSON.stringify({ v: 1, id, reply }));
      if (await within(ANSWER_LIMIT, answer)) ({ ids } = JSON.parse(await answer) as { ids: string[] });
      return ids;
    } finally {
      void unsubscribe();
    }
  }

  #heldAs(id: string): string[] {
    return [...this.tasks.held.keys()].filter((whole) => maskTokens(whole) === id);
  }
}
