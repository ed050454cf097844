import { AsyncResource } from 'node:async_hooks';
import { relayedOf } from '../method/relayed.ts';
import { concerns, UNNUMBERED, type Change } from '../method/changes.ts';
import { shareOfHeap } from '../runtime/heap.ts';
import { endOfTurn } from '../runtime/timers.ts';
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

const weigh = (uri: string, alone: boolean): number =>
  2 * uri.length + BYTES.subscription + (alone ? BYTES.uri : 0);

/** One client's place in the fan-out. It hears of every list that changes, and of the resources that it subscribes to. */
export class Subscriber {
  readonly uris = new Set<string>();
  /** Undefined until it subscribes on a service that has upstreams' resources. */
  upstreams: UpstreamWatcher | undefined;
  /** Without it, `listener` would run in the async context of whoever announces a change. */
  readonly scope = new AsyncResource('BerthSubscriber');

  /** Upstreams' updates are checked as `reader` before it hears them, and are `UNNUMBERED`. None is while it is not listening. */
  constructor(
    private readonly fanOut: FanOut,
    private readonly listener: (change: Change) => void,
    readonly reader: () => Reader,
    readonly isListening?: () => boolean,
  ) {}

  hear(change: Change): void {
    this.scope.runInAsyncScope(this.listener, undefined, change);
  }

  /** Returns false if there is no room for it. Throws if its upstream can give the subscriber no connection. */
  subscribe(uri: string): boolean {
    const { fanOut } = this;
    if (this.uris.has(uri) || !fanOut.everyone.has(this)) return true;
    const audience = fanOut.byUri.get(uri) ?? new Set();
    const bytes = weigh(uri, audience.size === 0);
    if (bytes > fanOut.room || fanOut.topics?.watcherOf(this).watch(uri) === false) return false;
    fanOut.room -= bytes;
    this.uris.add(uri);
    fanOut.byUri.set(uri, audience.add(this));
    return true;
  }

  unsubscribe(uri: string): void {
    const { fanOut } = this;
    if (!this.uris.delete(uri)) return;
    this.upstreams?.unwatch(uri);
    const audience = fanOut.byUri.get(uri)!;
    audience.delete(this);
    if (audience.size === 0) fanOut.byUri.delete(uri);
    fanOut.room += weigh(uri, audience.size === 0);
  }

  close(): void {
    this.fanOut.everyone.delete(this);
    this.upstreams?.close();
    for (const uri of this.uris) this.unsubscribe(uri);
  }
}

/** Takes each change to the streams that want it, in order. A change costs nothing for a stream that does not. */
export class FanOut {
  /** Subscribers keep these three. */
  readonly everyone = new Set<Subscriber>();
  readonly byUri = new Map<string, Set<Subscriber>>();
  room = shareOfHeap(1 / 8);
  /** Undefined until a generation has upstreams' resources. */
  topics: UpstreamTopics | undefined;
  /** Reads of subscriptions that are under way. */
  readonly #reads = new Set<Promise<unknown>>();
  readonly #waiting = new Map<string | number, Change>();
  #running = false;
  #sentThisTurn = 0;

  constructor(endpoint: Endpoint) {
    const { service } = endpoint;
    let isServing = false;
    service.changes.listen((change) => {
      if (isServing && 'list' in change) this.topics?.reroute();
      if (concerns(change, service.name)) this.#enqueue(change);
    });
    service.view(async ({ methods }) => {
      if (this.topics || !methods.ofKind('resource').some(({ definition }) => relayedOf(definition))) return;
      const { UpstreamTopics } = await import('./updates/upstream-topics.ts');
      this.topics ??= new UpstreamTopics(endpoint);
      if (isServing) void this.topics.start();
    });
    service.onReload((_, reload) => reload.afterCommit(() => this.topics?.reroute()));
    service.addTransport({
      serving: () => ((isServing = true), this.topics?.start()),
      close: () => ((isServing = false), this.topics?.close()),
    });
  }

  add(listener: (change: Change) => void, reader: () => Reader, isListening?: () => boolean): Subscriber {
    const subscriber = new Subscriber(this, listener, reader, isListening);
    this.everyone.add(subscriber);
    return subscriber;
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

  #audienceOf(change: Change): Set<Subscriber> | undefined {
    return 'uri' in change ? this.byUri.get(change.uri) : this.everyone;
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
          for (const subscriber of this.#audienceOf(change) ?? []) {
            if (this.#sentThisTurn++ === 0) void endOfTurn().then(() => (this.#sentThisTurn = 0));
            subscriber.hear(change);
            if (this.#sentThisTurn >= NOTICES_PER_TURN) await endOfTurn();
          }
        }
      }
    } finally {
      this.#running = false;
    }
  }
}
