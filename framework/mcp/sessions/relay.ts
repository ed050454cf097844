import { randomBytes, randomInt } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Caller } from '../../auth/caller.ts';
import type { RunningCall } from '../../call/call.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { SlotList } from '../../runtime/slot-list.ts';
import { endOfTurn } from '../../runtime/timers.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { keepListening } from '../../store/keep-listening.ts';
import type { Unsubscribe } from '../../store/store.ts';
import { exactJson, parseExact, type Id, type Response } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';

/** What replicas tell each other of a session. `v` is the version of the format, and `kept` names a signal that is kept. */
type Signal = { v: 1; scope: string; kept?: string } & (
  | { type: 'cancel'; id: Id }
  | { type: 'answer'; response: Response }
  | { type: 'changed' }
  | { type: 'notice'; text: string }
  | { type: 'ended' }
);

/** `caller` is who answered, if the answer came to this replica. */
type Answered = (response: Response, caller: Caller | undefined) => void;

/** Session scopes that begin with this belong to one connection, and concern no other replica. */
export const LOCAL_SCOPE = '~';

const KEPT = { ttl: 600_000, max: 1000, pool: 'signals' };
const SESSIONS_READ_AT_ONCE = 200;

interface Tracked {
  scope: string;
  id: Id;
  /** Undefined once it has ended. */
  call: RunningCall | undefined;
}

/**
 * Connects cancellations and answers to the calls that they are meant for, on whichever replica those run. The store
 * also keeps them, for a replica that is not listening at the moment.
 */
export class SessionRelay {
  /** Called when a stored session changed or ended. No scope means that any may have. */
  onSession: ((scope: string | undefined, ended: boolean) => void) | undefined;

  /** Called with a notification for a session's GET stream, on every replica. True if that is here. */
  onNotice: ((scope: string, text: string) => boolean) | undefined;

  readonly #tracked = new SlotList<Tracked>();
  /** `#tracked` by scope. It is made for a signal and lasts a turn, so that calls which get none do not pay for it. */
  #index: Map<string, Tracked[]> | undefined;
  /** By scope and id. */
  readonly #questions = new Map<string, Answered>();
  /** Kept signals that have arrived. Given again, a cancellation could hit a later call with the same id. */
  readonly #heard = new LRUCache<string, true>({ maxSize: 10_000, sizeCalculation: () => 1 });
  #unsubscribe: Unsubscribe | undefined;

  constructor(private readonly service: HostedService) {}

  /** Whether a call is running here that a later message may cancel or answer. */
  get awaitsMessages(): boolean {
    return this.#tracked.list().some(({ call }) => call!.kind === 'work');
  }

  get #channel(): string {
    return `signals:${this.service.name}`;
  }

  async start(sessionExists: (scope: string) => Promise<boolean>): Promise<void> {
    const message = (text: string): void => void this.#deliver(parseExact(text) as Signal);
    this.#unsubscribe = await keepListening(
      (gap) => this.service.store.subscribe(this.#channel, { message, gap }),
      () => this.#catchUp(sessionExists),
    );
  }

  async close(): Promise<void> {
    await this.#unsubscribe?.();
  }

  /** The scopes that have a call running here. */
  scopes(): Iterable<string> {
    return this.#tracked.list().map(({ scope }) => scope);
  }

  /** Until the call ends, it can be cancelled by its id. */
  track(scope: string, id: Id, call: RunningCall): void {
    const tracked: Tracked = { scope, id, call };
    const slot = this.#tracked.add(tracked);
    if (this.#index) addTo(this.#index, tracked);
    call.onEnd(() => {
      this.#tracked.remove(tracked, slot);
      tracked.call = undefined;
    });
  }

  /** Returns the id for a question of a tracked call, and a function that stops waiting for its answer. */
  expect(scope: string, answered: Answered): [id: number, forget: () => void] {
    // Random, since other replicas ask within the same session; small, since some clients hold ids in 32 bits.
    const id = randomInt(1, 2 ** 31);
    this.#questions.set(`${scope} ${id}`, answered);
    return [id, () => void this.#questions.delete(`${scope} ${id}`)];
  }

  /** Once it resolves, the signal has arrived or will. */
  async send(signal: Signal, caller?: Caller): Promise<void> {
    const { store, app } = this.service;
    if (this.#deliver(signal, caller) || signal.scope.startsWith(LOCAL_SCOPE) || !app.hasSharedStore) return;
    // After a gap a replica reads its sessions anew, which tells it of any change.
    const kept = signal.type === 'changed' ? undefined : randomBytes(9).toString('base64url');
    const text = exactJson({ ...signal, kept });
    const keeping = kept ? store.append(`${this.#channel}:${signal.scope}`, text, KEPT) : undefined;
    await Promise.all([
      // A full store must still let sessions end. A replica that misses the signal finds the record gone later.
      signal.type === 'ended' ? keeping?.catch(() => undefined) : keeping,
      store.publish(this.#channel, text),
    ]);
  }

  async #catchUp(sessionExists: (scope: string) => Promise<boolean>): Promise<void> {
    this.onSession?.(undefined, false);
    const asking = new Set(Array.from(this.#questions.keys(), (key) => key.split(' ')[0]));
    const read = async (scope: string): Promise<void> => {
      for (const { text } of await this.service.store.since(`${this.#channel}:${scope}`, 0))
        this.#deliver(parseExact(text) as Signal);
      // If the store has lost the session, no answer can come. Other calls can still finish.
      if (asking.has(scope) && !(await sessionExists(scope))) this.#deliver({ v: 1, type: 'ended', scope });
    };
    const scopes = [...new Set(this.scopes())].filter((scope) => !scope.startsWith(LOCAL_SCOPE));
    while (scopes.length > 0) await Promise.all(scopes.splice(0, SESSIONS_READ_AT_ONCE).map(read));
  }

  /** Returns true if the signal reached its call here, so that no other replica needs it. */
  #deliver(signal: Signal, caller?: Caller): boolean {
    if (signal.kept !== undefined) {
      if (this.#heard.has(signal.kept)) return false;
      this.#heard.set(signal.kept, true);
    }
    if (signal.type === 'cancel') {
      // A client that reuses the id of a running call can cancel the earlier one alone. The id of a parked call is free again.
      const rank = ({ call }: Tracked): number =>
        (call!.conversation as Operation).parked?.isDetached ? Number.MAX_SAFE_INTEGER : call!.started;
      const call = this.#callsOf(signal.scope)
        .filter(({ id, call: running }) => id === signal.id && running)
        .sort((a, b) => rank(a) - rank(b))[0]?.call;
      call?.abort(frameworkError(Code.Cancelled, 'The client cancelled the call.'));
      return call !== undefined;
    }
    if (signal.type === 'answer') {
      const answered = this.#questions.get(`${signal.scope} ${signal.response.id}`);
      answered?.(signal.response, caller);
      return answered !== undefined;
    }
    if (signal.type === 'notice') return this.onNotice?.(signal.scope, signal.text) ?? false;
    if (signal.type === 'ended') {
      for (const { call } of this.#callsOf(signal.scope))
        call?.abort(frameworkError(Code.NoService, 'The session has ended.'));
      for (const { upstream } of this.service.app.backends.values()) upstream?.sessionEnded(signal.scope);
    }
    this.onSession?.(signal.scope, signal.type === 'ended');
    return false;
  }

  #callsOf(scope: string): Tracked[] {
    if (this.#index === undefined) {
      this.#index = new Map();
      for (const tracked of this.#tracked.list()) addTo(this.#index, tracked);
      void endOfTurn().then(() => (this.#index = undefined));
    }
    // A task belongs to its caller, and to no request or session.
    return this.#index.get(scope)?.filter(({ call }) => !call?.conversation?.isTask) ?? [];
  }
}

function addTo(index: Map<string, Tracked[]>, tracked: Tracked): void {
  if (!index.get(tracked.scope)?.push(tracked)) index.set(tracked.scope, [tracked]);
}
