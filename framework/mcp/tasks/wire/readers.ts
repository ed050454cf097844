// The requests that read one task share the work, so that a crowd of them floods neither the store nor the heap.
import { AsyncResource } from 'node:async_hooks';
import { ownerOf } from '../../../auth/authenticator.ts';
import type { Caller } from '../../../auth/caller.ts';
import { limitConcurrency } from '../../../runtime/limit-concurrency.ts';
import { endOfTurn } from '../../../runtime/timers.ts';
import { shielded } from '../../../store/listeners.ts';
import type { Unsubscribe } from '../../../store/store.ts';
import type { Endpoint } from '../../endpoint.ts';
import type { Outcome, Task } from '../task.ts';

const OUTCOMES_AT_ONCE = 16;

type Reader = (value: Promise<never>) => void;

interface Watch {
  readonly followers: Set<() => boolean>;
  readonly watching: Promise<Unsubscribe>;
  latest?: [Task | undefined];
}

/** Questions and results may be large, so those who share one get it in a turn of the event loop each. */
export class TaskReaders {
  readonly #waiting = new Map<string, Reader[]>();
  readonly #watches = new Map<string, Watch>();
  readonly #limit = limitConcurrency(OUTCOMES_AT_ONCE);

  constructor(private readonly endpoint: Endpoint) {}

  find(id: string, caller: Caller | undefined): Promise<Task | undefined> {
    const key = JSON.stringify([id, ownerOf(caller), caller?.scopes]);
    return this.#share(key, () => this.endpoint.tasks!.records.find(id, caller));
  }

  outcome(id: string): Promise<Outcome | undefined> {
    return this.#share(id, () => this.#limit(() => this.endpoint.tasks!.records.outcome(id)));
  }

  /** As `TaskRecords.watch`, though the first state may be a moment old. Returns the function that stops it. */
  watch(id: string, listener: (task: Task | undefined) => void): () => void {
    const watch = this.#watches.get(id) ?? this.#open(id);
    let seen: Watch['latest'];
    const follower = AsyncResource.bind((): boolean => {
      if (seen === watch.latest) return false;
      seen = watch.latest;
      shielded(() => listener(seen![0]));
      return true;
    });
    watch.followers.add(follower);
    follower();
    return () => {
      if (!watch.followers.delete(follower) || watch.followers.size > 0) return;
      this.#watches.delete(id);
      watch.watching.then((unwatch) => unwatch()).catch(() => undefined);
    };
  }

  #open(id: string): Watch {
    const tell = async (task: Task | undefined): Promise<void> => {
      watch.latest = [task];
      for (const follower of watch.followers)
        if (follower() && task?.status === 'input_required') await endOfTurn();
    };
    const watching = this.endpoint.tasks!.records.watch(id, (task) => void tell(task));
    const watch: Watch = { followers: new Set(), watching };
    this.#watches.set(id, watch);
    return watch;
  }

  /** Whoever comes during a read shares the next, and so sees what was written before it came. */
  #share<T>(key: string, read: () => Promise<T>): Promise<T> {
    const waiting = this.#waiting.get(key) ?? [];
    const result = new Promise<T>((resolve) => waiting.push(resolve));
    if (!this.#waiting.has(key)) void this.#serve(key, waiting, read);
    return result;
  }

  async #serve(key: string, waiting: Reader[], read: () => Promise<unknown>): Promise<void> {
    this.#waiting.set(key, waiting);
    while (waiting.length > 0) {
      const [readers, value] = [waiting.splice(0), read()];
      await value.catch(() => undefined);
      for (const reader of readers) {
        reader(value as Promise<never>);
        await endOfTurn();
      }
    }
    this.#waiting.delete(key);
  }
}
