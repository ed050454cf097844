// The resources that a service watches on its upstreams, and the way of their updates to its subscribers. These stay
// out of the feed of changes, where a flood would push out the rest.
import { AsyncResource } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Subscription } from '../../client/mcp/subscriptions.ts';
import type { Upstream } from '../../client/mcp/upstream.ts';
import { throttled } from '../../log/throttle.ts';
import { endOfTurn, every } from '../../runtime/timers.ts';
import type { Catalog } from '../catalog.ts';
import type { Endpoint } from '../endpoint.ts';
import type { Subscriber } from '../fan-out.ts';
import { BEAT, PeerWatches } from './peer-watches.ts';
import { UpstreamWatcher } from './upstream-watcher.ts';

/**
 * An update waits this long, and stands for all of its URI that come meanwhile. That bounds a flood, and makes one of the
 * copies that replicas hear. A copy cannot be told from a second change, so dropping the later could lose one.
 */
const HOLD = { alone: 50, amongReplicas: 250 };
/** The characters of the topics that one replica's subscribers want. They must fit in one message. */
const MAX_WANTED = 4 * 1024 * 1024;
/** After this many notifications the sockets get a turn to send them, and other work a turn to run. */
const NOTICES_PER_TURN = 1000;

/** One URI on one connection of an upstream. */
export interface Topic {
  /** The JSON of the upstream's name, the connection's key and the URI. */
  readonly id: string;
  readonly listeners: Set<() => void>;
  /** When this replica began to watch it. */
  readonly since: number;
  /** How many other replicas want it. */
  peers: number;
  upstream: Upstream | undefined;
  subscription: Subscription | undefined;
  /** When it was last updated: the time, and the position of the feed of changes. */
  last: { at: number; position: number } | undefined;
}

export class UpstreamTopics {
  readonly watchers = new Set<UpstreamWatcher>();
  readonly #topics = new Map<string, Topic>();
  /** When each is to be told, in that order. */
  readonly #due = new Map<Topic, number>();
  /** The async context of no caller. */
  readonly #scope = new AsyncResource('BerthUpstreamTopics');
  #peers: PeerWatches | undefined;
  #beat: NodeJS.Timeout | undefined;
  #routedBy: WeakRef<Catalog> | undefined;
  #room = MAX_WANTED;
  #isTelling = false;

  readonly warn: ReturnType<typeof throttled>;

  constructor(readonly endpoint: Endpoint) {
    this.warn = throttled(
      endpoint.service.logger,
      'warn',
      'a subscription could not be moved to its new upstream',
    );
  }

  async start(): Promise<void> {
    const { store, app, name } = this.endpoint.service;
    if (this.#beat) return;
    this.#beat = this.#scope.runInAsyncScope(() => every(BEAT, () => this.#renew()));
    if (!app.hasSharedStore) return;
    this.#peers = new PeerWatches(store, `watches:${name}`, {
      wanted: (id) => {
        const topic = this.#topic(id);
        topic.peers++;
        return topic.subscription?.inPlace ?? Promise.resolve();
      },
      unwanted: (id) => {
        const topic = this.#topics.get(id)!;
        topic.peers--;
        this.#release(topic);
      },
      updated: (id) => this.#hold(this.#topics.get(id)),
      gap: () => this.#topics.forEach((topic) => this.#hold(topic)),
    });
    for (const { id, listeners } of this.#topics.values()) if (listeners.size > 0) void this.#peers.want(id);
    await this.#scope.runInAsyncScope(() => this.#peers!.start());
  }

  async close(): Promise<void> {
    clearInterval(this.#beat);
    this.#due.clear();
    await this.#peers?.close();
    for (const { subscription } of this.#topics.values()) subscription?.end();
  }

  watcherOf(subscriber: Subscriber): UpstreamWatcher {
    return (subscriber.upstreams ??= new UpstreamWatcher(this, subscriber));
  }

  /** Undefined if there is no room. */
  join(id: string, listener: () => void): Topic | undefined {
    const topic = this.#topic(id);
    const size = topic.listeners.size === 0 ? id.length : 0;
    if (topic.subscription === undefined || size > this.#room) {
      this.#release(topic);
      return undefined;
    }
    this.#room -= size;
    topic.listeners.add(listener);
    void this.#scope.runInAsyncScope(() => this.#peers?.want(id));
    return topic;
  }

  /** Resolves once every replica watches a topic that has listeners here. It never rejects. */
  inPlace({ id, subscription }: Topic): Promise<unknown> {
    return Promise.all([subscription?.inPlace, this.#peers?.want(id)]);
  }

  leave(topic: Topic, listener: () => void): void {
    if (!topic.listeners.delete(listener) || topic.listeners.size > 0) return;
    this.#room += topic.id.length;
    this.#scope.runInAsyncScope(() => this.#peers?.drop(topic.id));
    this.#release(topic);
  }

  /** Follows a new generation, in which an upstream may have been replaced, or a URI belong to another. */
  reroute(): void {
    const { catalog, fanOut } = this.endpoint;
    if (this.#routedBy?.deref() === catalog) return;
    this.#routedBy = new WeakRef(catalog);
    for (const topic of this.#topics.values()) this.#subscribe(topic);
    for (const subscriber of fanOut.everyone)
      if (subscriber.uris.size > 0) this.watcherOf(subscriber).rewatch();
  }

  #renew(): void {
    this.reroute();
    this.#peers?.beat();
    for (const topic of this.#topics.values()) if (!topic.subscription) this.#subscribe(topic);
    for (const watcher of this.watchers) watcher.renew();
  }

  #topic(id: string): Topic {
    let topic = this.#topics.get(id);
    if (topic) return topic;
    topic = {
      id,
      listeners: new Set(),
      since: performance.now(),
      peers: 0,
      upstream: undefined,
      subscription: undefined,
      last: undefined,
    };
    this.#topics.set(id, topic);
    this.#subscribe(topic);
    return topic;
  }

  #subscribe(topic: Topic): void {
    const [name, key, uri] = JSON.parse(topic.id) as [string, string, string];
    const upstream = this.endpoint.catalog.upstreams?.upstreamNamed(name);
    const former = topic.subscription;
    if (former && upstream === topic.upstream) return;
    topic.upstream = upstream;
    // Before the former ends, since a reload may have kept its connection.
    topic.subscription = upstream?.subscribe(key, uri, () => {
      if (topic.peers > 0) this.#peers?.announce(topic.id);
      this.#hold(topic);
    });
    former?.end();
    // Another server may have other contents.
    if (former && upstream) this.#hold(topic);
    if (key === '') void upstream?.open(undefined);
  }

  #release(topic: Topic): void {
    if (topic.listeners.size + topic.peers > 0) return;
    topic.subscription?.end();
    this.#topics.delete(topic.id);
    this.#due.delete(topic);
  }

  #hold(topic: Topic | undefined): void {
    if (topic === undefined) return;
    const at = performance.now();
    topic.last = { at, position: this.endpoint.service.changes.position };
    if (!this.#due.has(topic)) this.#due.set(topic, at + (this.#peers ? HOLD.amongReplicas : HOLD.alone));
    if (!this.#isTelling) void this.#scope.runInAsyncScope(() => this.#tell());
  }

  async #tell(): Promise<void> {
    this.#isTelling = true;
    let told = 0;
    for (const [topic, due] of this.#due) {
      const wait = due - performance.now();
      if (wait > 0) await sleep(wait, undefined, { ref: false });
      await this.endpoint.fanOut.reads();
      if (!this.#due.delete(topic)) continue;
      for (const listener of topic.listeners) {
        listener();
        if (++told % NOTICES_PER_TURN === 0) await endOfTurn();
      }
    }
    this.#isTelling = false;
  }
}
