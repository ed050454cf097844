import { RunningCall } from '../../call/call.ts';
import type { Upstream } from '../../client/mcp/upstream.ts';
import { messageOf } from '../../errors/rpc-error.ts';
import { UNNUMBERED } from '../../method/changes.ts';
import { within } from '../../runtime/timers.ts';
import { noRoomToSubscribe } from '../../transport/mcp/errors.ts';
import type { Subscriber } from '../fan-out.ts';
import type { Reader } from './reader.ts';
import { unattended } from './trial-read.ts';
import { UpdateQueue } from './update-queue.ts';
import type { Topic, UpstreamTopics } from './upstream-topics.ts';

/** How long a request to subscribe waits for its upstream. The subscription is placed later all the same. */
const TIME_TO_PLACE = 5000;
/** A stream that resumes is told again of updates that are no older than this, which is as long as the feed of changes keeps one. */
const REPLAY_FOR = 300_000;

interface Watch {
  readonly topic: Topic;
  readonly listener: () => void;
}

/** One subscriber's subscriptions to upstreams' resources, each on the connection that would serve its calls. */
export class UpstreamWatcher {
  /** By the URI as the client wrote it. */
  readonly #watches = new Map<string, Watch>();
  readonly #updates: UpdateQueue;
  /** The URIs that were updated while it was not listening. */
  readonly #withheld = new Set<string>();
  #watchedAs: Reader | undefined;
  #ctx: { reader: Reader; call: RunningCall } | undefined;

  constructor(
    private readonly topics: UpstreamTopics,
    private readonly subscriber: Subscriber,
  ) {
    const recipient = {
      entitlements: new Map<string, number>(),
      reader: subscriber.reader,
      isSubscribed: (uri: string) => this.#watches.has(uri),
      send: (change: object) => subscriber.hear({ ...(change as { v: 1; uri: string }), seq: UNNUMBERED }),
    };
    this.#updates = this.subscriber.scope.runInAsyncScope(
      () => new UpdateQueue(topics.endpoint, recipient, 'tick'),
    );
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
    if (upstream === undefined) return (this.unwatch(uri), true);
    const id = JSON.stringify([upstream.name, upstream.connectionKey(this.#call()), variables!['uri']]);
    if (this.#watches.get(uri)?.topic.id === id) return true;
    this.unwatch(uri);
    const listener = (): void => this.#updated(uri);
    const topic = topics.join(id, listener);
    if (topic === undefined) return false;
    this.#watches.set(uri, { topic, listener });
    this.#watchedAs ??= this.subscriber.reader();
    topics.watchers.add(this);
    return true;
  }

  unwatch(uri: string): void {
    const watch = this.#watches.get(uri);
    if (watch === undefined) return;
    this.#watches.delete(uri);
    this.#withheld.delete(uri);
    this.#updates.unsubscribed(uri);
    this.topics.leave(watch.topic, watch.listener);
    if (this.#watches.size === 0) this.topics.watchers.delete(this);
  }

  /** Waits for the upstreams, and finds out which of these the subscriber may read now. It never rejects. */
  async inPlace(uris: Iterable<string>): Promise<void> {
    const { catalog, readChecks } = this.topics.endpoint;
    const watched = [...uris].filter((uri) => this.#watches.has(uri));
    if (watched.length === 0) return;
    const guarded = watched.filter((uri) => readChecks.guards(catalog.match(uri)?.resource));
    await Promise.all([this.#placed(watched), this.#updates.subscribed(guarded)]);
  }

  /** Whether the URI is an upstream's that announces no updates. That is known once it is `inPlace`. */
  isInVain(uri: string): boolean {
    return this.#watches.get(uri)?.topic.subscription?.isInVain() ?? false;
  }

  /** Watches each URI where it is routed now. One that has moved may have other contents there. */
  rewatch(): void {
    this.#watchedAs = this.subscriber.reader();
    const moved = [...this.subscriber.uris].filter((uri) => {
      const former = this.#watches.get(uri);
      try {
        if (!this.watch(uri)) throw noRoomToSubscribe();
      } catch (error) {
        this.unwatch(uri);
        this.topics.warn({ error: messageOf(error) });
      }
      return this.#watches.get(uri) !== former;
    });
    this.#updateOnceWatched(moved);
    this.renew();
  }

  /** Keeps its connections open, with its latest token. Another forwarded header means another connection. */
  renew(): void {
    const topics = Array.from(this.#watches.values(), ({ topic }) => topic);
    const mayMove =
      this.#watchedAs !== this.subscriber.reader() && topics.some(({ upstream }) => upstream?.isPersonal);
    if (mayMove) this.rewatch();
    else void this.#open(topics);
  }

  /** For a stream that `began` to resume from this position of the feed of changes. It may have had some of these already. */
  replay(position: number, began: number): void {
    const mayHaveMissed = ({ last, since }: Topic): boolean =>
      since >= began || (!!last && last.position >= position && began - last.at < REPLAY_FOR);
    this.#updateOnceWatched(
      [...this.#watches].flatMap(([uri, { topic }]) => (mayHaveMissed(topic) ? uri : [])),
    );
  }

  /** Call it when the subscriber may be listening again. */
  release(): void {
    for (const uri of this.#withheld) this.#updated(uri);
  }

  close(): void {
    this.#updates.close();
    for (const uri of this.#watches.keys()) this.unwatch(uri);
  }

  /** Sooner, a change could fall between the client's read and the watch. */
  #updateOnceWatched(uris: readonly string[]): void {
    if (uris.length > 0) void this.#placed(uris).then(() => uris.forEach((uri) => this.#updated(uri)));
  }

  #placed(uris: readonly string[]): Promise<unknown> {
    const topics = uris.flatMap((uri) => this.#watches.get(uri)?.topic ?? []);
    const placing = [...this.#open(topics), ...topics.map((topic) => this.topics.inPlace(topic))];
    return within(TIME_TO_PLACE, Promise.all(placing));
  }

  #updated(uri: string): void {
    if (!this.#watches.has(uri)) return;
    if (this.subscriber.isListening?.() === false) return void this.#withheld.add(uri);
    this.#withheld.delete(uri);
    const seq = ++this.topics.endpoint.readChecks.tick;
    this.subscriber.scope.runInAsyncScope(() => this.#updates.add({ v: 1, uri, seq }));
  }

  #open(topics: readonly Topic[]): Promise<void>[] {
    const upstreams = new Set<Upstream>(topics.flatMap(({ upstream }) => upstream ?? []));
    return this.subscriber.scope.runInAsyncScope(() =>
      [...upstreams].map((upstream) => upstream.open(this.#call())),
    );
  }

  /** A call that never runs. It tells an upstream's client whose connection is meant. */
  #call(): RunningCall {
    const reader = this.subscriber.reader();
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
