// What replicas tell each other of upstreams' resources. Each has its own child or session, so each must watch all that
// any of them has a subscriber for, and pass on the updates that it hears.
import { randomBytes } from 'node:crypto';
import { endOfTurn, within } from '../../runtime/timers.ts';
import { keepListening } from '../../store/keep-listening.ts';
import type { Store, Unsubscribe } from '../../store/store.ts';

/** A replica sends a message at least this often. What it wants lapses after a `LEASE` of silence. */
export const BEAT = 3000;
const LEASE = 10_000;
/** How long a new subscription waits for the other replicas, and each of those for its upstream. */
const WAIT = { forPeers: 2000, forUpstream: 1500 };
/** Updates are gathered for this long into one message. */
const GATHER = 50;

/** A format between replicas: `v` is its version. A topic names an upstream, one of its connections and a URI. */
interface Message {
  v: 1;
  from: string;
  /** Counts up by one, so that a lost message is noticed. */
  seq: number;
  /** The topics that the sender has begun, and has ceased, to want. With `whole`, `add` has all that it wants. */
  add?: string[];
  drop?: string[];
  whole?: true;
  /** Asks every replica for a `whole` message. */
  ask?: true;
  /** The messages, by `from` and `seq`, whose topics the sender now watches. */
  acks?: [string, number][];
  updated?: string[];
  /** The sender is stopping, and will acknowledge nothing more. */
  leaving?: true;
}

interface Peer {
  readonly topics: Set<string>;
  /** Undefined while its topics are not known in full. */
  seq: number | undefined;
  heardAt: number;
  /** False from when it has missed an acknowledgement until it is heard again. */
  isAwaited: boolean;
}

export interface PeerEvents {
  /** One more replica wants it. Resolves once it is watched here, and never rejects. */
  wanted(topic: string): Promise<void>;
  unwanted(topic: string): void;
  updated(topic: string): void;
  /** Updates may have been missed. */
  gap(): void;
}

/** The message that is being filled. */
class Draft {
  readonly wanted = new Map<string, boolean>();
  readonly acks: [string, number][] = [];
  flags: Pick<Message, 'whole' | 'ask' | 'leaving'> = {};
  /** The replicas whose acknowledgement it waits for. */
  awaited = new Set<string>();
  settle!: () => void;
  readonly acknowledged = new Promise<void>((resolve) => (this.settle = resolve));
}

export class PeerWatches {
  readonly #id = randomBytes(9).toString('base64url');
  readonly #wanted = new Map<string, Promise<void>>();
  readonly #peers = new Map<string, Peer>();
  /** By `seq`. */
  readonly #unacknowledged = new Map<number, Draft>();
  readonly #updated = new Set<string>();
  #gathering: NodeJS.Timeout | undefined;
  #draft: Draft | undefined;
  /** One message is sent at a time, so a slow store makes them fewer. */
  #sent: Promise<void> = Promise.resolve();
  #seq = 0;
  #closed = false;
  /** Until its first beat or gap it has served too little to have missed anything. */
  #isNew = true;
  #unsubscribe: Promise<Unsubscribe> | undefined;

  constructor(
    private readonly store: Store,
    private readonly channel: string,
    private readonly events: PeerEvents,
  ) {}

  async start(): Promise<void> {
    const message = (text: string): void => this.#receive(JSON.parse(text) as Message);
    let isFirst = true;
    await (this.#unsubscribe = keepListening(
      (gap) => this.store.subscribe(this.channel, { message, gap }),
      () => {
        Object.assign(this.#next().flags, { whole: true, ask: true });
        if (isFirst) return;
        this.#isNew = false;
        this.events.gap();
      },
    ));
    isFirst = false;
  }

  /** Resolves once the other replicas watch it too, or have been waited for long enough. */
  want(topic: string): Promise<void> {
    if (!this.#wanted.has(topic)) {
      const draft = this.#next();
      draft.wanted.set(topic, true);
      this.#wanted.set(topic, draft.acknowledged);
    }
    return this.#wanted.get(topic)!;
  }

  drop(topic: string): void {
    if (this.#wanted.delete(topic)) this.#next().wanted.set(topic, false);
  }

  announce(topic: string): void {
    this.#updated.add(topic);
    this.#gathering ??= setTimeout(() => this.#next(), GATHER).unref();
  }

  /** Call it at each `BEAT`. */
  beat(): void {
    this.#isNew = false;
    this.#next();
    // During an outage the silence is the store's.
    const now = performance.now();
    for (const [id, peer] of this.#peers) {
      if (!this.store.healthy) peer.heardAt = now;
      if (now - peer.heardAt < LEASE) continue;
      this.#peers.delete(id);
      for (const topic of peer.topics) this.events.unwanted(topic);
    }
  }

  /** What it wants is left to lapse, since its clients are about to come back to another replica. */
  async close(): Promise<void> {
    this.#next().flags.leaving = true;
    this.#closed = true;
    await this.#sent;
    await (
      await this.#unsubscribe
    )?.();
  }

  #next(): Draft {
    if (this.#draft) return this.#draft;
    const draft = (this.#draft = new Draft());
    if (this.#closed) draft.settle();
    else this.#sent = this.#sent.then(endOfTurn).then(() => this.#send(draft));
    return draft;
  }

  async #send(draft: Draft): Promise<void> {
    this.#draft = undefined;
    clearTimeout(this.#gathering);
    this.#gathering = undefined;
    const seq = ++this.#seq;
    const changed = (to: boolean): string[] =>
      [...draft.wanted].flatMap(([topic, is]) => (is === to ? topic : []));
    const add = draft.flags.whole ? [...this.#wanted.keys()] : changed(true);
    const updated = [...this.#updated];
    this.#updated.clear();
    const message: Message = {
      v: 1,
      from: this.#id,
      seq,
      ...draft.flags,
      add,
      drop: changed(false),
      acks: draft.acks,
      updated,
    };
    if (add.length > 0) void this.#awaitPeers(draft, seq);
    try {
      await this.store.publish(this.channel, JSON.stringify(message));
    } catch {
      // The others will find this number missing, and ask.
      for (const topic of updated) this.#updated.add(topic);
      draft.awaited.clear();
    }
    if (draft.awaited.size === 0) draft.settle();
  }

  async #awaitPeers(draft: Draft, seq: number): Promise<void> {
    for (const [id, { isAwaited }] of this.#peers) if (isAwaited) draft.awaited.add(id);
    this.#unacknowledged.set(seq, draft);
    const timer = setTimeout(draft.settle, WAIT.forPeers).unref();
    await draft.acknowledged;
    clearTimeout(timer);
    this.#unacknowledged.delete(seq);
    for (const [id, peer] of this.#peers) if (draft.awaited.has(id)) peer.isAwaited = false;
  }

  #receive({
    v,
    from,
    seq,
    add = [],
    drop = [],
    whole,
    ask,
    acks = [],
    updated = [],
    leaving,
  }: Message): void {
    if (v !== 1 || from === this.#id || this.#closed) return;
    const peer = this.#peers.get(from) ?? { topics: new Set(), seq: undefined, heardAt: 0, isAwaited: true };
    this.#peers.set(from, peer);
    peer.heardAt = performance.now();
    peer.isAwaited = !leaving;
    peer.seq = whole || peer.seq === seq - 1 ? seq : undefined;
    if (peer.seq === undefined) this.#next().flags.ask = true;
    if (ask) this.#next().flags.whole = true;

    const still = new Set(add);
    for (const topic of whole ? [...peer.topics].filter((each) => !still.has(each)) : drop)
      if (peer.topics.delete(topic)) this.events.unwanted(topic);
    const added = add.filter((topic) => !peer.topics.has(topic) && peer.topics.add(topic));
    const placing = new Set(added.map((topic) => this.events.wanted(topic)));
    // These were wanted for a time while this replica did not watch them, and its own calls may have changed them.
    const late = whole && !this.#isNew ? added : [];
    if (add.length > 0) {
      void within(WAIT.forUpstream, Promise.all(placing)).then(() => {
        this.#next().acks.push([from, seq]);
        for (const topic of late) this.announce(topic);
      });
    }

    for (const [number, draft] of this.#unacknowledged) {
      const isDone = leaving || acks.some(([to, acked]) => to === this.#id && acked === number);
      if (isDone && draft.awaited.delete(from) && draft.awaited.size === 0) draft.settle();
    }
    for (const topic of updated) this.events.updated(topic);
  }
}
