import { frameworkError, Code } from '../errors/rpc-error.ts';
import type { RunningCall } from './call.ts';
import type { Filter, Next } from './filter.ts';
import { InputRequired } from './mcp-calls.ts';

/** A method that ignores its aborted signal counts against limits for this long at most. */
export const ABANDON_AFTER = 60_000;

const FAILED_AFTER_COMMIT = 'the call failed after a transactional filter had accepted its result';
const FAILED_LATE = 'a transactional filter failed after its call was answered';
const ONCE_ROLLED_BACK =
  'ctx.once ran before a question that ended a transaction, so what it wrote would be rolled back and never ' +
  "written again. Set askMode: 'wait' on the method, or mcp.ask_mode: wait.";
const RETURNED_EARLY = 'A transactional filter returned before its next() had settled. Await it.';
const RESULT_DROPPED = 'a transactional filter returned nothing in place of the result of next()';

/** The part of a call that may outlast its answer: its transactional filters, and what it has deferred. */
export class Lifetime {
  readonly #transactions: Promise<unknown>[] = [];
  readonly #deferred: (() => unknown)[] = [];
  #windingDown: Promise<void> | undefined;
  /** Whether a transactional filter was given the result, and returned. */
  #committed = false;

  constructor(private readonly call: RunningCall) {}

  get hasTransactions(): boolean {
    return this.#transactions.length > 0;
  }

  transact(filter: Filter, request: unknown, next: Next): Promise<unknown> {
    // Shedding load must not queue for a connection, or hold one.
    if (this.call.refusal?.code === Code.Overload) return Promise.reject(this.call.refusal);
    const transaction = this.#transact(filter, request, next);
    this.#transactions.push(transaction);
    return transaction;
  }

  defer(action: () => unknown): void {
    if (typeof action !== 'function') throw new TypeError('ctx.defer takes a function.');
    this.#deferred.push(action);
    if (this.call.ended) void this.#finish();
  }

  /** Call it once the answer is sent. Resolves when all is over, or has taken too long to count as running. */
  windDown(): Promise<void> {
    const { call } = this;
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        call.logger.warn('the call was answered a minute ago, and its method or clean-up still runs', {
          name: call.name,
        });
        resolve();
      }, ABANDON_AFTER).unref();
      void this.#finish().then(() => {
        clearTimeout(timer);
        resolve();
      });
    });
  }

  /** Its deferred functions, while they wait or run. */
  get finishing(): Promise<void> | undefined {
    return this.#windingDown;
  }

  #finish(): Promise<void> {
    return (this.#windingDown ??= this.#runDeferred());
  }

  async #runDeferred(): Promise<void> {
    const { call } = this;
    await Promise.allSettled([call.chain, ...this.#transactions]);
    if (this.#committed && call.error)
      call.logger.error(FAILED_AFTER_COMMIT, { name: call.name, error: call.error });
    this.#committed = false;
    await Promise.allSettled([call.work, call.handler?.settled?.()]);
    for (let action; (action = this.#deferred.pop());) {
      try {
        await action();
      } catch (error) {
        call.logger.error('a deferred function failed', { name: call.name, error });
      }
    }
    this.#windingDown = undefined;
  }

  async #transact(filter: Filter, request: unknown, next: Next): Promise<unknown> {
    const { call } = this;
    let question: InputRequired | undefined;
    let accepted: { result: unknown } | undefined;
    let pending = 0;
    /** What `next` rejected with. */
    let passedOn: unknown;

    const toFinalResult: Next = async (changed) => {
      const [inner] = await Promise.allSettled([next(changed)]);
      call.mayStartMethod = false;
      const [method, rest] = await Promise.allSettled([call.work, call.handler?.settled?.()]);
      if (inner.status === 'rejected') throw inner.reason;
      // An inner filter may have answered in place of a failure, but the method's work is still half done.
      if (method.status === 'rejected') throw method.reason;
      if (rest.status === 'rejected') throw rest.reason;
      if (method.value instanceof InputRequired) question = method.value;
      this.#mustBeUnanswered();
      if (!call.stream?.replies) await call.handler?.verify?.(inner.value, call);
      this.#mustBeUnanswered();
      call.committing = true;
      accepted = { result: inner.value };
      return inner.value;
    };

    const watched: Next = (changed) => {
      pending++;
      const outcome = toFinalResult(changed).finally(() => pending--);
      // This also handles the rejection for a filter that does not wait for it.
      outcome.catch((error: unknown) => (passedOn = error));
      return outcome;
    };

    let result: unknown;
    try {
      result = await filter(call, request, watched);
      if (pending > 0) throw new TypeError(RETURNED_EARLY);
      this.#committed ||= accepted !== undefined;
      if (result === undefined && accepted?.result !== undefined)
        call.logger.warn(RESULT_DROPPED, { name: call.name });
    } catch (error) {
      const isOwn = error !== passedOn && error !== call.aborted;
      if (isOwn && question) call.logger.warn('a filter failed as a question ended its round', { error });
      // Nobody waits for it any more, so a failed commit or rollback would go unseen.
      else if (isOwn && call.hasOutcome) call.logger.error(FAILED_LATE, { name: call.name, error });
      if (!question) throw error;
    }
    if (question && call.ranEffects) throw new TypeError(ONCE_ROLLED_BACK);
    return question ?? result;
  }

  #mustBeUnanswered(): void {
    const { refusal, aborted, hasOutcome } = this.call;
    const stop = refusal ?? aborted;
    if (stop) throw stop;
    if (hasOutcome) throw frameworkError(Code.Cancelled, 'An outer filter has answered the call.');
  }
}
