import type { AsyncResource } from 'node:async_hooks';
import { RunningCall } from '../../call/call.ts';
import type { Upstream } from '../../client/mcp/upstream.ts';
import { UNNUMBERED } from '../../method/changes.ts';
import { within } from '../../runtime/timers.ts';
import type { Audience } from '../fan-out.ts';
import type { Reader } from './reader.ts';
import { unattended } from './trial-read.ts';
import { UpdateQueue } from './update-queue.ts';
import type { Topic, UpstreamTopics } from './upstream-topics.ts';

/** How long a request to subscribe waits for its upstream. The subscription is placed later all the same. */
const TIME_TO_PLACE = 5000;
/** A stream that resumes is told again of updates that are no older than this. */
const REPLAY_FOR = 60_000;

interface Watch {
  readonly topic: Topic;
  readonly listener: () => void;
}

/** One subscriber's subscriptions to upstreams' resources, each on the connection that would serve its calls. */
export class UpstreamWatcher {
  /** By the URI as the client wrote it. */
  readonly #watches = new Map<string, Watch>();
  readonly #updates: UpdateQueue;
  /** That of its subscriber. */
  readonly #scope: AsyncResource;
  #ctx: { reader: Reader; call: RunningCall } | undefined;

  constructor(
    private readonly topics: UpstreamTopics,
    private readonly audience: Audience,
  ) {
    this.#scope = audience.scope;
    const recipient = {
      entitlements: new Map<string, number>(),
      reader: () => audience.reader()!,
      isSubscribed: (uri: string) => this.#watches.has(uri),
      send: (change: object) => audience.hear({ ...(change as { v: 1; uri: string }), seq: UNNUMBERED }),
    };
    this.#updates = this.#scope.runInAsyncScope(() => new UpdateQueue(topics.endpoint, recipient, 'tick'));
  }

  get size(): number {
    return this.#watches.size;
  }

  /**
   * Watches the URI where it is routed now, if that is an upstream. Returns false if there is no room, and throws if the
   * subscriber can have no connection there.
   */
  watch(uri: string): boolean {
    const { topics } = this;
    const { upstream, variables } = topics.endpoint.catalog.match(uri) ?? {};
    if (upstream === undefined || this.audience.reader() === undefined) return (this.unwatch(uri), true);
    const id = JSON.stringify([upstream.name, upstream.connectionKey(this.#call()), variables!['uri']]);
    if (this.#watches.get(uri)?.topic.id === id) return true;
    this.unwatch(uri);
    const listener = (): void => this.#updated(uri);
    const topic = topics.join(id, listener);
    if (topic === undefined) return false;
    this.#watches.set(uri, { topic, listener });
    topics.watchers.add(this);
    return true;
  }

  unwatch(uri: string): void {
    const watch = this.#watches.get(uri);
    if (watch === undefined) return;
    this.#watches.delete(uri);
    this.#updates.unsubscribed(uri);
    this.topics.leave(watch.topic, watch.listener);
    if (this.#watches.size === 0) this.topics.watchers.delete(this);
  }

  /** Waits for the upstreams, and finds out which of these the subscriber may read now. It never rejects. */
  async inPlace(uris: Iterable<string>): Promise<void> {
    const { catalog, readChecks } = this.topics.endpoint;
    const watched = [...uris].filter((uri) => this.#watches.has(uri));
    if (watched.length === 0) return;
    const topics = watched.map((uri) => this.#watches.get(uri)!.topic);
    const placed = [...this.#open(topics), ...topics.map((topic) => this.topics.inPlace(topic))];
    const guarded = watched.filter((uri) => readChecks.guards(catalog.match(uri)?.resource));
    await Promise.all([within(TIME_TO_PLACE, Promise.all(placed)), this.#updates.subscribed(guarded)]);
  }

  /** Keeps its connections open, with its latest token. */
  renew(): void {
    void this.#open(Array.from(this.#watches.values(), ({ topic }) => topic));
  }

  /** For a stream that resumes from this position of the feed of changes. It may have had some of these already. */
  replay(position: number): void {
    for (const [uri, { topic }] of this.#watches) {
      const { last } = topic;
      if (last && last.position >= position && performance.now() - last.at < REPLAY_FOR) this.#updated(uri);
    }
  }

  close(): void {
    this.#updates.close();
    for (const uri of this.#watches.keys()) this.unwatch(uri);
  }

  #updated(uri: string): void {
    if (this.audience.isListening?.() === false) return;
    const seq = ++this.topics.endpoint.readChecks.tick;
    this.#scope.runInAsyncScope(() => this.#updates.add({ v: 1, uri, seq }));
  }

  #open(topics: readonly Topic[]): Promise<void>[] {
    const upstreams = new Set<Upstream>(topics.flatMap(({ upstream }) => upstream ?? []));
    return this.#scope.runInAsyncScope(() => [...upstreams].map((upstream) => upstream.open(this.#call())));
  }

  /** A call that never runs. It tells an upstream's client whose connection is meant. */
  #call(): RunningCall {
    const reader = this.audience.reader()!;
    const { endpoint } = this.topics;
    const { service } = endpoint;
    if (this.#ctx?.reader === reader && this.#ctx.call.incoming.generation === service.generation)
      return this.#ctx.call;
    const method = 'resources/subscribe';
    const call = new RunningCall(
      service.pipeline,
      service.receive(reader, false),
      'mcp',
      method,
      undefined,
      'control',
    );
    call.conversation = unattended(endpoint, call, reader, method, {});
    this.#ctx = { reader, call };
    return call;
  }
}
