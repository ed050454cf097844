import { LRUCache } from 'lru-cache';
import { ownerOf } from '../../../auth/authenticator.ts';
import type { McpConfig } from '../../../config/schema/mcp.ts';
import { Code, frameworkError } from '../../../errors/rpc-error.ts';
import { shareOfHeap } from '../../../runtime/heap.ts';
import type { Endpoint } from '../../endpoint.ts';
import { invalidParams } from '../../../transport/mcp/errors.ts';
import type { Operation } from '../../operation.ts';
import { serverStopped } from '../open-questions.ts';
import type { ParkedState } from '../request-state.ts';
import { failure, MAX_COPIES, RelayedError, tooManyCopies, type Join } from './outcome.ts';
import { ParkedCall } from './parked-call.ts';
import { ParkingRelay } from './relay.ts';
import { checkRetry, retry } from './retry.ts';

/** What an outcome that is kept costs beside its text, roughly. */
const OVERHEAD = 256;
const NOT_KEPT = 'The call has ended, and its outcome is no longer kept. It was not run again.';

/** A service's parked calls on this replica, and the way to those on others. */
export class Parking {
  readonly relay: ParkingRelay;
  /** How many calls wait for a retry. */
  size = 0;

  /** Those calls by owner, oldest first. */
  readonly #waiting = new Map<string, Set<ParkedCall>>();
  /** By the id of a round that has no outcome yet. */
  readonly #rounds = new Map<string, ParkedCall>();
  /** By the id of a round, for a client that sends it again. */
  readonly #outcomes: LRUCache<string, string>;
  /** By the id of a round, how many retries are being served here. Each takes memory for the whole outcome. */
  readonly #copies = new Map<string, number>();

  constructor(private readonly endpoint: Endpoint) {
    this.relay = new ParkingRelay(endpoint, this.#join);
    this.#outcomes = new LRUCache({
      maxSize: Math.floor(shareOfHeap(1 / 32)),
      sizeCalculation: (text) => OVERHEAD + 2 * text.length,
    });
  }

  /** For a call that has come to its first question. */
  adopt(operation: Operation): ParkedCall {
    return new ParkedCall(this, operation);
  }

  /** Serves a retry, wherever its call is parked. Resolves to the JSON of its result. */
  async retry(operation: Operation): Promise<string> {
    try {
      const { holder, round, key } = await checkRetry(operation);
      if (this.#copies.get(round) === MAX_COPIES) throw tooManyCopies();
      this.#countCopy(round, 1);
      const join = holder === this.relay.name ? this.#join : this.relay.to(holder, key);
      return await retry(operation, round, join).finally(() => this.#countCopy(round, -1));
    } catch (error) {
      // No observer sees a retry.
      if (!(error instanceof RelayedError) && error !== operation.call.aborted)
        this.endpoint.service.metrics.rejected('retry', operation.call.target?.label);
      throw error;
    }
  }

  /** The state that leads a retry to this round. */
  async stateFor(call: Omit<ParkedState, 'v' | 'holder'>, config: McpConfig): Promise<string> {
    const state = { v: 2, holder: this.relay.name, ...call } as const;
    return (await Promise.all([this.endpoint.states.signParked(state, config), this.relay.listen()]))[0];
  }

  park(round: string, parked: ParkedCall): void {
    const { config, service } = this.endpoint;
    const owner = ownerOf(parked.operation.call.caller);
    const own = this.#waiting.get(owner) ?? new Set();
    this.#waiting.set(owner, own.add(parked));
    this.#rounds.set(round, parked);
    // Parked calls count as running, and must leave room for others.
    if (++this.size <= Math.min(config.max_parked, Math.ceil(service.config.max_calls / 2))) return;

    // No client says that it has given up on a question, so the oldest is the likeliest to be abandoned.
    let most = own;
    for (const calls of this.#waiting.values()) if (calls.size > most.size) most = calls;
    if (most === own && own.size === 1) most = this.#waiting.values().next().value!;
    const [oldest] = most;
    service.metrics.rejected('max_parked', oldest!.operation.call.target?.label);
    oldest!.withdraw(frameworkError(Code.Overload, 'Too many questions wait for an answer (max_parked).'));
  }

  unpark(parked: ParkedCall): void {
    const owner = ownerOf(parked.operation.call.caller);
    const own = this.#waiting.get(owner);
    if (own?.delete(parked)) this.size--;
    if (own?.size === 0) this.#waiting.delete(owner);
  }

  withdrawAll(): void {
    for (const calls of this.#waiting.values()) for (const parked of calls) parked.withdraw(serverStopped());
  }

  settled(round: string, outcome: string, config: McpConfig): void {
    this.#rounds.delete(round);
    this.#outcomes.set(round, outcome, { ttl: Math.ceil(config.ask_timeout) });
  }

  #countCopy(round: string, change: 1 | -1): void {
    const count = (this.#copies.get(round) ?? 0) + change;
    if (count > 0) this.#copies.set(round, count);
    else this.#copies.delete(round);
  }

  readonly #join: Join = (round, answers, follower) => {
    const parked = this.#rounds.get(round);
    if (parked) parked.join(answers, follower);
    else follower.settle(this.#outcomes.get(round) ?? failure(invalidParams(NOT_KEPT)));
    return (cancelled) => this.#rounds.get(round)?.leave(follower, cancelled);
  };
}
