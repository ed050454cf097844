import { AsyncResource } from 'node:async_hooks';
import { messageOf } from '../errors/rpc-error.ts';
import { throttled } from '../log/throttle.ts';
import { relayedOf } from '../method/relayed.ts';
import { concerns, UNNUMBERED, type Change } from '../method/changes.ts';
import { shareOfHeap } from '../runtime/heap.ts';
import { endOfTurn } from '../runtime/timers.ts';
import { noRoomToSubscribe } from '../transport/mcp/errors.ts';
import type { Endpoint } from './endpoint.ts';
import { subjectOf } from './notices.ts';
import type { Reader } from './updates/reader.ts';
import type { UpstreamTopics } from './updates/upstream-topics.ts';
import type { UpstreamWatcher } from './updates/upstream-watcher.ts';

/** After this many notifications the sockets get a turn to send them, and other work a turn to run. */
const NOTICES_PER_TURN = 1000;
/** With this many changes waiting, a repeated one takes the place of the earlier. */
const MERGE_FROM = 1000;
/** With this many, a change that nobody is known to want does not wait for subscriptions that are being read. */
const MAX_SPECULATIVE = 100_000;
/** What a subscription takes beside its URI, and what a URI takes in the index, roughly. */
const BYTES = { subscription: 80, uri: 250 };

/** One client's place in the fan-out. */
export interface Subscriber {
  readonly uris: ReadonlySet<string>;
  /** Undefined until it subscribes on a service that has upstreams' resources. */
  readonly upstreams: UpstreamWatcher | undefined;
  /** Returns false if there is no room for it. Throws if its upstream can give the subscriber no connection. */
  subscribe(uri: string): boolean;
  unsubscribe(uri: string): void;
  close(): void;
}

type Hear = (change: Change) => void;

/** A subscriber as upstreams' updates need it. They are checked before it hears them, and are `UNNUMBERED`. */
export interface Audience {
  readonly scope: AsyncResource;
  readonly hear: Hear;
  reader(): Reader | undefined;
  /** False while what it hears would go nowhere. */
  readonly isListening?: (() => boolean) | undefined;
}

const weigh = (uri: string, alone: boolean): number =>
  2 * uri.length + BYTES.subscription + (alone ? BYTES.uri : 0);

/** Takes each change to the streams that want it, in order. A change costs nothing for a stream that does not. */
export class FanOut {
  readonly #everyone = new Set<Hear>();
  /** For each subscriber with subscriptions, what watches those of them that are upstreams'. */
  readonly #rewatches = new Set<() => void>();
  readonly #byUri = new Map<string, Set<Hear>>();
  /** Reads of subscriptions that are under way. */
  readonly #reads = new Set<Promise<unknown>>();
  readonly #waiting = new Map<string | number, Change>();
  #room = shareOfHeap(1 / 8);
  readonly #warn: ReturnType<typeof throttled>;
  #running = false;
  #sentThisTurn = 0;
  /** Undefined until a generation has upstreams' resources. */
  #topics: UpstreamTopics | undefined;

  constructor(endpoint: Endpoint) {
    const { service } = endpoint;
    this.#warn = throttled(service.logger, 'warn', 'a subscription could not be moved to its new upstream');
    let isServing = false;
    service.changes.listen((change) => {
      if (isServing && 'list' in change) this.#topics?.reroute();
      if (concerns(change, service.name)) this.#enqueue(change);
    });
    service.view(async ({ methods }) => {
      if (this.#topics || !methods.ofKind('resource').some(({ definition }) => relayedOf(definition))) return;
      const { UpstreamTopics } = await import('./updates/upstream-topics.ts');
      this.#topics ??= new UpstreamTopics(endpoint);
      if (isServing) void this.#topics.start();
    });
    service.onReload((_, reload) => reload.afterCommit(() => this.#topics?.reroute()));
    service.addTransport({
      serving: () => ((isServing = true), this.#topics?.start()),
      close: () => ((isServing = false), this.#topics?.close()),
    });
  }

  /** `listener` hears of every list that changes, and of the resources that it subscribes to. */
  add(listener: Hear, reader: Audience['reader'], isListening?: () => boolean): Subscriber {
    // Bound, or it would run in the async context of whoever announces a change.
    const scope = new AsyncResource('BerthSubscriber');
    const hear: Hear = (change) => scope.runInAsyncScope(listener, undefined, change);
    const uris = new Set<string>();
    let watcher: UpstreamWatcher | undefined;
    const watch = (uri: string): boolean =>
      (watcher ??= this.#topics?.watcherFor({ scope, hear, reader, isListening }))?.watch(uri) ?? true;
    const rewatch = (): void => {
      for (const uri of uris) {
        try {
          if (!watch(uri)) throw noRoomToSubscribe();
        } catch (error) {
          watcher?.unwatch(uri);
          this.#warn({ error: messageOf(error) });
        }
      }
      watcher?.renew();
    };
    const unsubscribe = (uri: string): void => {
      if (!uris.delete(uri)) return;
      watcher?.unwatch(uri);
      if (uris.size === 0) this.#rewatches.delete(rewatch);
      const audience = this.#byUri.get(uri)!;
      audience.delete(hear);
      if (audience.size === 0) this.#byUri.delete(uri);
      this.#room += weigh(uri, audience.size === 0);
    };
    this.#everyone.add(hear);
    return {
      uris,
      get upstreams() {
        return watcher;
      },
      subscribe: (uri) => {
        if (uris.has(uri) || !this.#everyone.has(hear)) return true;
        const audience = this.#byUri.get(uri) ?? new Set();
        const bytes = weigh(uri, audience.size === 0);
        if (bytes > this.#room || !watch(uri)) return false;
        this.#rewatches.add(rewatch);
        this.#room -= bytes;
        uris.add(uri);
        this.#byUri.set(uri, audience.add(hear));
        return true;
      },
      unsubscribe,
      close: () => {
        this.#everyone.delete(hear);
        watcher?.close();
        uris.forEach(unsubscribe);
      },
    };
  }

  /** Holds back the changes from now on until `read` has brought subscriptions up to date. It must not reject. */
  waitFor(read: Promise<unknown>): void {
    this.#reads.add(read);
    void read.then(() => this.#reads.delete(read));
  }

  /** Resolves when the reads that hold changes back now have ended. */
  reads(): Promise<unknown> {
    return Promise.all(this.#reads);
  }

  /** Has every subscription watched where it is routed now. */
  watchAll(): void {
    for (const rewatch of this.#rewatches) rewatch();
  }

  #audienceOf(change: Change): Set<Hear> | undefined {
    return 'uri' in change ? this.#byUri.get(change.uri) : this.#everyone;
  }

  #enqueue(change: Change): void {
    const waiting = this.#waiting;
    if (!this.#audienceOf(change)?.size && (this.#reads.size === 0 || waiting.size >= MAX_SPECULATIVE))
      return;
    const key = waiting.size < MERGE_FROM && change.seq !== UNNUMBERED ? change.seq : subjectOf(change);
    waiting.delete(key);
    waiting.set(key, change);
    if (!this.#running) void this.#run();
  }

  async #run(): Promise<void> {
    this.#running = true;
    try {
      while (this.#waiting.size > 0) {
        const batch = [...this.#waiting.values()];
        this.#waiting.clear();
        if (this.#reads.size > 0) await this.reads();
        for (const change of batch) {
          for (const hear of this.#audienceOf(change) ?? []) {
            if (this.#sentThisTurn++ === 0) void endOfTurn().then(() => (this.#sentThisTurn = 0));
            hear(change);
            if (this.#sentThisTurn >= NOTICES_PER_TURN) await endOfTurn();
          }
        }
      }
    } finally {
      this.#running = false;
    }
  }
}
