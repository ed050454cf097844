// Keeps an upstream telling of changes to its lists and to some of its resources.
import { within } from '../../../runtime/timers.ts';
import { member } from '../../../schema/references.ts';
import type { Params } from '../../../transport/mcp/messages.ts';
import type { ConnectionSetup } from '../connection.ts';
import { UpstreamError } from '../upstream.ts';
import type { JsonRpc } from './json-rpc.ts';

const LISTS = ['tools', 'prompts', 'resources'] as const;
/** Between attempts. It doubles. */
const DELAY = { first: 100, most: 30_000 };
/** How long anyone waits for the upstream to confirm a change. */
const CONFIRMATION = 2000;
const MAX_STREAMS = 64;
/** Requests to subscribe or unsubscribe. */
const AT_ONCE = 50;

type List = (typeof LISTS)[number];

/** One `subscriptions/listen`, which is sent again whenever it ends. */
interface Stream {
  /** A list, or a URI. */
  readonly topics: readonly ({ list: List } | string)[];
  /** The streams that together cover one set of URIs. */
  readonly group: Set<Stream>;
  id?: number;
  timer?: NodeJS.Timeout;
  delay: number;
  /** Whether there was a time when nothing listened for its topics. */
  missed: boolean;
  /** Set until the upstream first acknowledges or refuses it. */
  decided: ((by?: Promise<unknown>) => void) | undefined;
}

/** `resources/subscribe` for each URI in 2025, and `subscriptions/listen` in 2026-07-28. */
export class Watch {
  #wanted: ReadonlySet<string> | undefined;
  #updating: Promise<void> | undefined;
  /** Whether someone has stopped waiting for the change that is under way, and so may miss an update. */
  #isLate = false;
  #stopped = false;
  #hasWarned = false;
  /** In 2025, the URIs that the upstream has answered for. */
  readonly #subscribed = new Set<string>();
  #retry: NodeJS.Timeout | undefined;
  #delay = DELAY.first;
  /** In 2026-07-28. */
  #group = new Set<Stream>();
  readonly #streams = new Map<unknown, Stream>();

  constructor(
    private readonly setup: ConnectionSetup,
    private readonly rpc: JsonRpc,
    private readonly capabilities: Params,
    /** A stream has failed, perhaps because the upstream is another now. */
    private readonly suspect: () => void,
  ) {}

  async set(uris: ReadonlySet<string>): Promise<void> {
    const wanted = new Set(this.#declares('resources', 'subscribe') ? uris : []);
    if (wanted.size < uris.size) this.#warn('it does not declare resources.subscribe');
    if (wanted.size !== this.#wanted?.size || [...wanted].some((uri) => !this.#wanted!.has(uri))) {
      this.#wanted = wanted;
      this.#updating ??= this.#update();
    }
    if (!(await within(CONFIRMATION, this.#updating))) this.#isLate = true;
  }

  get isChanging(): boolean {
    return this.#updating !== undefined;
  }

  acknowledged(id: unknown, honoured: unknown): void {
    const stream = this.#streams.get(id);
    if (stream === undefined) return;
    if (typeof stream.topics.at(-1) === 'string' && !member(honoured, 'resourceSubscriptions'))
      this.#warn('it acknowledged no resourceSubscriptions');
    stream.decided?.();
    stream.decided = undefined;
    if (stream.missed) this.setup.gap();
    stream.missed = false;
  }

  /** The upstream has ended the request `id`, which may be a stream. */
  cancelled(id: unknown): void {
    if (this.#streams.has(id)) this.rpc.forget(id as number);
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#retry);
    this.#close(this.#group);
  }

  #declares(list: List, feature: string): boolean {
    return member(this.capabilities[list], feature) === true;
  }

  /** One change at a time, so that none overtakes another. Those that come meanwhile make one more. */
  async #update(): Promise<void> {
    await Promise.resolve();
    for (let wanted; wanted !== this.#wanted && !this.#stopped;) {
      wanted = this.#wanted!;
      await (this.rpc.revision!.stateless ? this.#listen(wanted) : this.#subscribe(wanted));
    }
    if (this.#isLate && !this.#stopped) this.setup.gap();
    this.#isLate = false;
    this.#updating = undefined;
  }

  async #subscribe(wanted: ReadonlySet<string>): Promise<void> {
    clearTimeout(this.#retry);
    let failed = false;
    const change = async (uri: string): Promise<void> => {
      const isHeld = this.#subscribed.delete(uri);
      const method = isHeld ? 'resources/unsubscribe' : 'resources/subscribe';
      const outcome = await this.rpc.brief(method, { uri }).catch((error: unknown) => error);
      if (isHeld) return;
      if (outcome instanceof UpstreamError) this.#refused(outcome);
      if (outcome instanceof Error && !(outcome instanceof UpstreamError)) return void (failed = true);
      this.#subscribed.add(uri);
      this.#isLate ||= this.#delay > DELAY.first;
    };
    const changed = [...new Set([...this.#subscribed, ...wanted])].filter(
      (uri) => wanted.has(uri) !== this.#subscribed.has(uri),
    );
    while (changed.length > 0 && !this.#stopped) await Promise.all(changed.splice(0, AT_ONCE).map(change));
    if (this.#stopped) return;
    if (failed) this.#retry = setTimeout(() => void (this.#updating ??= this.#update()), this.#delay).unref();
    this.#delay = failed ? Math.min(2 * this.#delay, DELAY.most) : DELAY.first;
  }

  /** The former streams stay open until the new ones are, so that nothing falls between. */
  async #listen(wanted: ReadonlySet<string>): Promise<void> {
    const lists = LISTS.filter((list) => this.#declares(list, 'listChanged')).map((list) => ({ list }));
    const topics = [...lists, ...wanted];
    const [former, group] = [this.#group, new Set<Stream>()];
    const missed = [...former].some((stream) => stream.missed && stream.delay < DELAY.most);
    this.#group = group;
    if (topics.length > 0) await within(CONFIRMATION, this.#add(topics, group, missed));
    for (const stream of group) stream.missed ||= stream.decided !== undefined;
    this.#close(former);
  }

  #add(topics: Stream['topics'], group: Set<Stream>, missed: boolean): Promise<unknown> {
    return new Promise((decided) => {
      const stream: Stream = { topics, group, delay: DELAY.first, missed, decided };
      group.add(stream);
      this.#open(stream);
    });
  }

  #open(stream: Stream): void {
    const notifications: Params = {};
    for (const topic of stream.topics) {
      if (typeof topic !== 'string') notifications[`${topic.list}ListChanged`] = true;
      else ((notifications['resourceSubscriptions'] ??= []) as string[]).push(topic);
    }
    const { id, result } = this.rpc.own('subscriptions/listen', { notifications });
    const opened = performance.now();
    this.#streams.set((stream.id = id), stream);
    const ended = (outcome: unknown): void => {
      this.#streams.delete(id);
      if (performance.now() - opened > DELAY.most) stream.delay = DELAY.first;
      if (stream.group.has(stream)) this.#ended(stream, outcome);
    };
    result.then(ended, ended);
  }

  #ended(stream: Stream, outcome: unknown): void {
    const { topics, group, decided } = stream;
    stream.decided = undefined;
    if (outcome instanceof UpstreamError) {
      // It may be for one URI, or for their number, so each half is tried.
      const hasUri = typeof topics.at(-1) === 'string';
      if (
        decided &&
        hasUri &&
        topics.length > 1 &&
        outcome.jsonRpcCode !== -32601 &&
        group.size < MAX_STREAMS
      ) {
        group.delete(stream);
        const halves = [topics.slice(0, topics.length >> 1), topics.slice(topics.length >> 1)];
        return decided(Promise.all(halves.map((half) => this.#add(half, group, stream.missed))));
      }
      this.#refused(outcome);
      if (decided) stream.delay = DELAY.most;
      // It will announce nothing, so each later attempt stands in for a poll.
      else
        for (const topic of topics)
          if (typeof topic !== 'string') this.setup.notified(`notifications/${topic.list}/list_changed`, {});
    }
    decided?.();
    stream.missed = true;
    stream.timer = setTimeout(() => this.#open(stream), stream.delay).unref();
    stream.delay = Math.min(2 * stream.delay, DELAY.most);
    if (outcome instanceof Error) this.suspect();
  }

  #close(group: Set<Stream>): void {
    for (const { id, timer, decided } of group) {
      clearTimeout(timer);
      this.rpc.cancel(id!);
      decided?.();
    }
    group.clear();
  }

  /** Its message may repeat the URI, which is a caller's. */
  #refused({ jsonRpcCode: code }: UpstreamError): void {
    this.#warn(`it answered with error ${code}`);
  }

  #warn(reason: string): void {
    if (!this.#hasWarned)
      this.setup.logger.warn('the upstream refused a subscription, so no update will come of it', { reason });
    this.#hasWarned = true;
  }
}
