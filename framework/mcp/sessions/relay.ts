import { randomInt } from 'node:crypto';
import type { RunningCall } from '../../call/call.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { SlotList } from '../../runtime/slot-list.ts';
import { keepListening } from '../../store/keep-listening.ts';
import type { Store, Unsubscribe } from '../../store/store.ts';
import type { Id, Response } from '../messages.ts';

/** What replicas tell each other of a session. `v` is the version of the format. */
type Signal = { v: 1; scope: string } & (
  | { type: 'cancel'; id: Id }
  | { type: 'answer'; response: Response }
  | { type: 'changed' }
  | { type: 'ended' }
);

/** Session scopes that begin with this belong to one connection, and concern no other replica. */
export const LOCAL_SCOPE = '~';

interface Tracked {
  scope: string;
  id: Id;
  call: RunningCall;
}

/** Connects cancellations and answers to the calls that they are meant for, on whichever replica those run. */
export class SessionRelay {
  /** Called when a stored session changed or ended. No scope means that any may have. */
  onSession: ((scope: string | undefined, ended: boolean) => void) | undefined;

  readonly #tracked = new SlotList<Tracked>();
  /** By scope and id. */
  readonly #questions = new Map<string, (response: Response) => void>();
  #unsubscribe: Unsubscribe | undefined;

  constructor(
    private readonly store: () => Store,
    private readonly channel: string,
  ) {}

  async start(): Promise<void> {
    const message = (text: string): void => void this.#deliver(JSON.parse(text) as Signal);
    this.#unsubscribe = await keepListening(
      (gap) => this.store().subscribe(this.channel, { message, gap }),
      () => this.onSession?.(undefined, false),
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
    const tracked = { scope, id, call };
    const slot = this.#tracked.add(tracked);
    call.onEnd(() => this.#tracked.remove(tracked, slot));
  }

  /** Returns the id for a question of a tracked call, and a function that stops waiting for its answer. */
  expect(scope: string, answered: (response: Response) => void): [id: number, forget: () => void] {
    // Random, since other replicas ask within the same session; small, since some clients hold ids in 32 bits.
    const id = randomInt(1, 2 ** 31);
    this.#questions.set(`${scope} ${id}`, answered);
    return [id, () => void this.#questions.delete(`${scope} ${id}`)];
  }

  async send(signal: Signal): Promise<void> {
    const shared = !signal.scope.startsWith(LOCAL_SCOPE);
    if (!this.#deliver(signal) && shared) await this.store().publish(this.channel, JSON.stringify(signal));
  }

  /** Returns true if the signal reached its call here, so that no other replica needs it. */
  #deliver(signal: Signal): boolean {
    const running = (): Tracked[] => this.#tracked.list().filter(({ scope }) => scope === signal.scope);
    if (signal.type === 'cancel') {
      // A client that reuses the id of a running call can cancel the earlier one alone.
      const call = running()
        .filter(({ id }) => id === signal.id)
        .sort((a, b) => a.call.started - b.call.started)[0]?.call;
      call?.abort(frameworkError(Code.Cancelled, 'The client cancelled the call.'));
      return call !== undefined;
    }
    if (signal.type === 'answer') {
      const answered = this.#questions.get(`${signal.scope} ${signal.response.id}`);
      answered?.(signal.response);
      return answered !== undefined;
    }
    if (signal.type === 'ended') {
      for (const { call } of running()) call.abort(frameworkError(Code.NoService, 'The session has ended.'));
    }
    this.onSession?.(signal.scope, signal.type === 'ended');
    return false;
  }
}
