import { AsyncResource } from 'node:async_hooks';
import { UNNUMBERED, type Change } from '../../method/changes.ts';
import { within } from '../../runtime/timers.ts';
import type { Endpoint } from '../endpoint.ts';
import { Outbox, type Place } from './outbox.ts';
import { AT_ONCE, type Clock, type Outcome, type Ticket } from './read-checks.ts';
import type { Reader } from './reader.ts';
import type { Verdict } from './trial-read.ts';

/** The pause before a failed check is tried again doubles from `first` to `most`, which it reaches in `steps`. */
const RETRY = { first: 250, most: 60_000, steps: 8 };
/** How often a check is tried: that of a new subscription for 8 s, and that of a change for over an hour. */
const TRIES = { subscription: 6, change: 70 };
/** A read that could once succeed and has thrown this often may be of something deleted, so its subscriber is told. */
const THROWS_IF_DELETED = 4;
/** A change may be announced before its transaction commits, so a resource that is not there yet is tried once more. */
const SECOND_LOOK_AFTER = 1000;
/** How long a request to subscribe waits for its checks. */
const FIRST_CHECK_WAIT = 2000;

/**
 * For each URI, the last change that a subscriber is told of even if it cannot read the resource now. It is `Infinity`
 * if the last check found it readable, so that its deletion is told, and 0 if it never was.
 */
export interface Entitlements {
  get(uri: string): number | undefined;
  set(uri: string, until: number): unknown;
  delete?(uri: string): unknown;
}

export interface Recipient {
  readonly entitlements: Entitlements;
  reader(): Reader;
  isSubscribed(uri: string): boolean;
  /** No change up to `position` is still to come, so a client may resume from there. */
  send(change: Change, position: number): void;
}

/** A URI with a check to come. */
interface Watch {
  readonly uri: string;
  /** The changes that the running check, or its next try, decides on. */
  current?: Place | undefined;
  /** Those that have come since it was asked for. */
  next?: Place | undefined;
  /** A change that has had its verdict, and is told if the resource turns out to be readable. */
  doubted?: Change | undefined;
  /** Requests to subscribe that wait for the next check. */
  readonly subscribing: (() => void)[];
  failures: number;
  pause?: NodeJS.Timeout;
}

/** One stream's changes on their way through the check of what its caller may read. */
export class UpdateQueue {
  readonly #watches = new Map<string, Watch>();
  readonly #due = new Set<Watch>();
  readonly #running = new Map<Watch, Ticket>();
  readonly #outbox = new Outbox((change, position) => {
    if (!('uri' in change) || this.recipient.isSubscribed(change.uri)) this.recipient.send(change, position);
  });
  /** The latest verdict on a change. It holds for every change of its URI that came before its check. */
  #decided: { uri: string; position: number; reader: Reader; verdict: Verdict } | undefined;
  #closed = false;
  /** A check may be shared, and what follows it must run in this stream's async context. */
  readonly #scope = new AsyncResource('BerthUpdates');

  constructor(
    private readonly endpoint: Endpoint,
    private readonly recipient: Recipient,
    private readonly clock: Clock = 'position',
  ) {}

  get isIdle(): boolean {
    return this.#watches.size === 0;
  }

  add(change: Change): void {
    if (this.#closed) return;
    const outbox = this.#outbox;
    // An upstream's update has had its check.
    if (!('uri' in change) || change.seq === UNNUMBERED) return outbox.release(outbox.reserve(change));
    const { uri, seq } = change;
    const reader = this.recipient.reader();
    const last = this.#decided;
    // In a burst, most changes end here.
    if (uri === last?.uri && seq <= last.position && reader === last.reader)
      return last.verdict === 'readable' ? outbox.release(outbox.reserve(change)) : undefined;
    if (!this.#watches.get(uri)?.next) {
      const resource = this.endpoint.catalog.match(uri)?.resource;
      if (resource && !(resource.isVisibleTo(reader.caller) && resource.allows(reader.caller))) return;
      if (!this.endpoint.readChecks.guards(resource)) return outbox.release(outbox.reserve(change));
    }
    const watch = this.#makeDue(uri);
    if (watch.next) outbox.repeat(watch.next, change);
    else watch.next = outbox.reserve(change);
    watch.failures = Math.min(watch.failures, RETRY.steps);
    this.#pump();
  }

  /** Finds out which of these new subscriptions are readable. If that takes long, it goes on after resolving. */
  async subscribed(uris: readonly string[]): Promise<void> {
    if (this.#closed) return;
    const tries = uris
      .filter((uri) => this.recipient.isSubscribed(uri))
      .map((uri) => new Promise<void>((resolve) => this.#makeDue(uri).subscribing.push(resolve)));
    this.#pump();
    await within(FIRST_CHECK_WAIT, Promise.all(tries));
  }

  unsubscribed(uri: string): void {
    this.recipient.entitlements.delete?.(uri);
    const watch = this.#watches.get(uri);
    if (watch) this.#end(watch);
    this.#pump();
  }

  close(): void {
    this.#closed = true;
    this.#outbox.close();
    for (const watch of this.#watches.values()) this.#end(watch);
  }

  #end(watch: Watch): void {
    clearTimeout(watch.pause);
    this.#running.get(watch)?.withdraw();
    this.#running.delete(watch);
    this.#due.delete(watch);
    this.#watches.delete(watch.uri);
    for (const answer of watch.subscribing) answer();
    for (const place of [watch.current, watch.next]) if (place) this.#outbox.drop(place);
  }

  #makeDue(uri: string): Watch {
    const watch = this.#watches.get(uri) ?? { uri, subscribing: [], failures: 0 };
    clearTimeout(watch.pause);
    this.#watches.set(uri, watch);
    this.#due.add(watch);
    return watch;
  }

  #resume(uri: string): void {
    this.#makeDue(uri);
    this.#pump();
  }

  #pump(): void {
    for (const watch of this.#due) {
      if (this.#running.size >= AT_ONCE.caller) return;
      if (!this.#running.has(watch)) this.#check(watch);
    }
  }

  #check(watch: Watch): void {
    const reader = this.recipient.reader();
    const subscribing = watch.subscribing.splice(0);
    // A check that has begun may not have seen what a client wrote before it subscribed.
    const after = (subscribing.length === 0 && (watch.next ?? watch.current)?.latest) || Infinity;
    const ticket = this.endpoint.readChecks.request(reader, watch.uri, after, this.clock);
    this.#running.set(watch, ticket);
    this.#takeNext(watch);
    const checked = (outcome: Outcome): void => {
      if (this.#running.delete(watch)) this.#checked(watch, reader, outcome);
      for (const answer of subscribing) answer();
    };
    this.#scope.runInAsyncScope(() => void ticket.outcome.then(checked));
  }

  /** Lets the current check decide on the changes that have come since, too. */
  #takeNext(watch: Watch): void {
    const { current, next } = watch;
    if (watch.subscribing.length === 0) this.#due.delete(watch);
    watch.current ??= next;
    watch.next = undefined;
    if (current && next) this.#outbox.join(current, next);
  }

  #checked(watch: Watch, reader: Reader, outcome: Outcome): void {
    const { verdict, [this.clock]: position } = outcome;
    const { uri } = watch;
    const failed = verdict === 'failed' || verdict === 'threw';
    if (watch.next && watch.next.latest <= position) this.#takeNext(watch);
    if (this.#closed) return;
    if (watch.current && !failed) this.#decided = { uri, position, reader, verdict };
    const pause = failed ? this.#retry(watch, verdict) : this.#decide(watch, verdict);
    if (this.#closed || this.#due.has(watch)) return this.#pump();
    if (pause === undefined) this.#end(watch);
    else watch.pause = setTimeout(() => this.#resume(uri), pause).unref();
    this.#pump();
  }

  /** Tells or withholds. Returns the pause before a second look, if one is needed. */
  #decide(watch: Watch, verdict: Verdict): number | undefined {
    const { entitlements } = this.recipient;
    const { uri, current, doubted } = watch;
    const before = entitlements.get(uri) ?? 0;
    let until = verdict === 'readable' ? Infinity : 0;
    if (verdict === 'absent') until = current && before === Infinity ? current.latest : before;
    if (until !== before) entitlements.set(uri, until);
    watch.current = watch.doubted = undefined;
    watch.failures = 0;
    // A caller who cannot read it now is told once at most.
    if (current && verdict !== 'readable') this.#outbox.merge(current);
    if (!current) {
      if (doubted && verdict === 'readable') this.#outbox.release(this.#outbox.reserve(doubted));
    } else if (current.change.seq <= until) this.#outbox.release(current);
    else {
      this.#outbox.drop(current);
      if (verdict !== 'asks') watch.doubted = current.change;
    }
    return watch.doubted && SECOND_LOOK_AFTER;
  }

  /** Returns the pause before the next try, if there is to be one. */
  #retry(watch: Watch, verdict: Verdict): number | undefined {
    const { uri, current } = watch;
    const failures = watch.failures + 1;
    const mayBeDeleted = verdict === 'threw' && failures >= THROWS_IF_DELETED;
    if (current && mayBeDeleted && this.recipient.entitlements.get(uri) === Infinity) {
      this.#decide(watch, 'absent');
      watch.doubted = current.change;
    } else if (current) this.#outbox.makeWay(current);
    watch.failures = failures;
    if (failures < (current || watch.doubted ? TRIES.change : TRIES.subscription))
      return Math.min(RETRY.first * 2 ** (failures - 1), RETRY.most);
    if (watch.current) this.endpoint.readChecks.warn('lost', this.recipient.reader(), uri);
    return undefined;
  }
}
