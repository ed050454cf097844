// One run of a task on this replica: it keeps the lease, writes through outages, and tells its call when to stop.
import { setTimeout as sleep } from 'node:timers/promises';
import type { RunningCall } from '../../call/call.ts';
import { ABANDON_AFTER } from '../../call/lifetime.ts';
import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';
import type { Ending } from '../../log/access-log.ts';
import type { LogFields } from '../../log/logger.ts';
import { MAX_DELAY, Timer, within } from '../../runtime/timers.ts';
import type { Unsubscribe } from '../../store/store.ts';
import { errorMember } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { TaskHolder } from './holder.ts';
import { isFinal, type Lease, type Loss, type OpenQuestion, type Outcome, type Task } from './task.ts';
import type { Tasks } from './tasks.ts';

/** In each `lease`. */
const RENEWALS = 8;
const RETRY_DELAY = 100;
const REPORT_INTERVAL = 100;
/** A replica that wakes from a stall has this long to learn that its task has no successor. */
const GRACE = 1000;

/** An outage of `lease` is borne even if it begins just as a renewal is due, with as long again as that to reconnect. */
export const spanOf = (lease: number): number => Math.ceil(lease + (2 * lease) / RENEWALS);

export const isOutage = (error: unknown): boolean => error instanceof RpcError && error.status === 503;

export const pause = (delay = RETRY_DELAY): Promise<void> => sleep(delay, undefined, { ref: false });

/** Waits for work that has been aborted, as long as a method that ignores its signal counts. It keeps no process alive. */
export function settled(work: unknown): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ABANDON_AFTER).unref();
    void Promise.allSettled([work]).then(() => resolve(clearTimeout(timer)));
  });
}

const cancelled = (message: string): RpcError => frameworkError(Code.Cancelled, message);

interface Waiter {
  key: string;
  resolve: (answer: Params) => void;
  reject: (reason: unknown) => void;
}

export class HeldLease implements Lease {
  /** Unset until the call of a restart has begun. */
  call: RunningCall | undefined;
  loss: Loss | undefined;
  /** What its method last reported, unredacted. */
  message: string | undefined;
  /** Resolves when it has nothing more to write. */
  readonly done: Promise<void>;

  readonly #waiters = new Set<Waiter>();
  readonly #effects = new Set<Promise<unknown>>();
  readonly #listeners: ((reason: RpcError) => void)[] = [];
  readonly #expiry: Timer;
  readonly #watching: Promise<Unsubscribe>;
  readonly #whenLost: Promise<void>;
  #markDone!: () => void;
  /** Ends the wait of a release for the run's code. */
  #hurry: (() => void) | undefined;
  #lost: RpcError | undefined;
  /** Set once it is settled how the run ends. */
  #ending: Promise<void> | undefined;
  #isDone = false;
  #isLeaving = false;
  #isCommitting = false;
  /** On the clock of `performance.now()`. The store's lease lasts at least as long. */
  #validUntil = Infinity;
  #renewal: NodeJS.Timeout | undefined;
  #report: Parameters<Lease['report']> | undefined;
  #isReporting = false;
  /** A question that is withdrawn and put again must be written in that order, through an outage too. */
  #questions: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly tasks: Tasks,
    private readonly holder: TaskHolder,
    readonly task: Task,
    readonly attempt: number,
    private readonly restartable: boolean,
    /** When the write that took the lease was sent, and the `lease` that it had. */
    taken: { at: number; lease: number },
  ) {
    this.done = new Promise((resolve) => (this.#markDone = resolve));
    this.#whenLost = new Promise((resolve) => this.onLost(() => resolve()));
    this.#expiry = new Timer(task.createdAt + task.ttl - Date.now(), () => this.#endedElsewhere(undefined));
    this.#watching = tasks.records.watch(task.id, (now) =>
      now && !isFinal(now) ? void this.#takeAnswers() : this.#endedElsewhere(now),
    );
    if (tasks.isShared) this.#renewed(taken.at, taken.lease);
  }

  /** As far as this replica knows, without the store. Undefined once the run is ending. */
  get status(): 'working' | 'input_required' | undefined {
    if (this.#ending) return undefined;
    return this.#waiters.size > 0 ? 'input_required' : 'working';
  }

  onLost(listener: (reason: RpcError) => void): void {
    if (this.#lost) listener(this.#lost);
    else this.#listeners.push(listener);
  }

  report(...report: Parameters<Lease['report']>): void {
    this.#report = report;
    [this.message] = report;
    if (!this.#isReporting) void this.#keepReporting();
  }

  async ask(key: string, question: OpenQuestion, withdrawn: AbortSignal): Promise<Params> {
    withdrawn.throwIfAborted();
    let waiter!: Waiter;
    const answer = new Promise<Params>((resolve, reject) => (waiter = { key, resolve, reject }));
    const withdraw = (): void => {
      waiter.reject(withdrawn.reason);
      this.#waiters.delete(waiter);
      if ([...this.#waiters].some((other) => other.key === key)) return;
      this.#inOrder(() => this.holder.withdraw(key)).catch(() => undefined);
    };
    this.#waiters.add(waiter);
    withdrawn.addEventListener('abort', withdraw);
    this.#inOrder(() => this.holder.ask(key, question)).then(() => this.#takeAnswers(), waiter.reject);
    try {
      return await answer;
    } finally {
      this.#waiters.delete(waiter);
      withdrawn.removeEventListener('abort', withdraw);
    }
  }

  async effect(key: string, run: () => Promise<string>): Promise<string> {
    // An effect inside another is a part of that one, which a hand-over waits for.
    const isNested = this.tasks.endpoint.effectScope.isInside(this.call!.conversation!);
    if (this.#isLeaving && !isNested) await this.#whenLost;
    const running = this.#runEffect(key, run);
    this.#effects.add(running);
    return running.finally(() => this.#effects.delete(running));
  }

  commit(): Promise<void> {
    this.#isCommitting = true;
    return this.#write(() => this.holder.commit());
  }

  finish(outcome: Outcome): Promise<void> {
    const status = 'error' in outcome ? 'failed' : outcome.isError ? 'tool_error' : 'completed';
    return this.#lost ? Promise.resolve() : this.#end(() => this.#store(outcome, status));
  }

  /** Leaves a restartable task to another replica, once its running effects are stored. */
  async handOver(): Promise<void> {
    if (!this.restartable || this.#isCommitting || this.#isLeaving) return;
    this.#isLeaving = true;
    await this.#effectsStored();
    this.#leave();
  }

  /** The server can wait no longer. A commit is left to end by itself. */
  stop(): void {
    this.#leave();
    this.#hurry?.();
  }

  #leave(): void {
    if (this.#isCommitting || this.#ending) return;
    if (this.restartable) {
      const cutOff = this.#effects.size;
      if (cutOff > 0) this.#log('warn', 'a task is handed over with an effect cut off, which will run again');
      else this.#log('info', 'a task is handed over');
      this.loss ??= 'handed_over';
      return this.release(cancelled('The task was handed over to another replica.'), 0);
    }
    const reason = frameworkError(
      Code.System,
      'The server stopped before the task finished. Part of its work may have been done.',
    );
    this.#log('warn', 'a task failed, since the server stopped before it finished');
    this.loss ??= 'interrupted';
    void this.#end(() => this.#store({ error: errorMember(reason) }, 'interrupted'), reason);
  }

  /** Stops the run, and lets any replica take the task `delay` after that. It does not count towards `max_attempts`. */
  release(reason: RpcError, delay: number): void {
    void this.#end(async () => {
      await new Promise<void>((resolve) => void settled(this.#unwound()).then((this.#hurry = resolve)));
      if ((await this.#persist(() => this.holder.release(delay))) && delay === 0) this.tasks.wakeOthers();
    }, reason);
  }

  /** Until then, the run's clean-up could undo what its successor has begun. */
  async #unwound(): Promise<void> {
    const { call } = this;
    if (call && !call.ended) await new Promise<void>((resolve) => call.onEnd(resolve));
    await Promise.allSettled([call?.chain, call?.work, this.#effectsStored()]);
    await call?.lifetime.finishing;
  }

  /** The first way to end wins. With a `reason`, the call is told to stop. */
  #end(lastWrite?: () => Promise<unknown>, reason?: RpcError): Promise<void> {
    if (this.#ending) return this.#ending;
    this.#ending = (async () => {
      try {
        await lastWrite?.();
      } catch (error) {
        this.#log('error', 'the end of a task could not be stored', { error });
        this.#lose(frameworkError(Code.System, 'The end of the task could not be stored.'));
      }
      this.#isDone = true;
      this.#expiry.cancel();
      clearTimeout(this.#renewal);
      void this.#watching.then((unsubscribe) => unsubscribe());
      this.#markDone();
    })();
    if (reason) this.#lose(reason);
    for (const waiter of this.#waiters) waiter.reject(this.#refusal);
    return this.#ending;
  }

  #lose(reason: RpcError): void {
    this.#lost ??= reason;
    for (const listener of this.#listeners.splice(0)) listener(reason);
  }

  get #refusal(): RpcError {
    return this.#lost ?? cancelled('The task has ended.');
  }

  async #store(outcome: Outcome, status: Ending): Promise<void> {
    let isKept: boolean;
    try {
      isKept = await this.#persist(() => this.holder.finish(outcome));
    } catch (error) {
      if ((error as RpcError).code !== Code.Overload) throw error;
      const reason = frameworkError(
        Code.System,
        'The task ran to its end, but the store had no room for its result.',
      );
      this.#log('error', 'a task failed, since the store had no room for its result');
      await this.#store({ error: errorMember(reason) }, 'failed');
      this.loss ??= 'failed';
      return this.#lose(reason);
    }
    if (!isKept) return this.#lose(this.#explain(await this.#read()));
    this.tasks.countEnd(this.task, status, this.call);
    if (!this.#lost) await this.tasks.timeToFetch();
  }

  /** The task as it is now, or else as it was. */
  #read(): Promise<Task | undefined> {
    return this.tasks.records.read(this.task.id).catch(() => this.task);
  }

  #endedElsewhere(now: Task | undefined): void {
    if (!this.#ending) void this.#end(undefined, this.#explain(now));
  }

  /** Logs and counts why the task is no longer this run's, and returns that for its call. */
  #explain(now: Task | undefined): RpcError {
    if (now?.status === 'cancelled') {
      this.tasks.countEnd(this.task, 'cancelled', this.call);
      this.loss ??= 'cancelled';
      return cancelled(now.message ?? 'The task was cancelled.');
    }
    if (now) {
      this.#log('warn', 'a task is no longer held here, since its lease lapsed');
      this.loss ??= 'lapsed';
      return cancelled("The task's lease has lapsed, and another replica has dealt with it.");
    }
    const hasExpired = this.#isPastTtl;
    const status = hasExpired ? 'expired' : 'interrupted';
    this.loss ??= status;
    this.tasks.countEnd(this.task, status, this.call);
    this.#log(
      'warn',
      hasExpired ? 'a task was still running at its ttl' : 'the store has lost a running task',
    );
    return hasExpired
      ? frameworkError(Code.Timeout, `The task did not finish within its ttl of ${this.task.ttl} ms.`)
      : frameworkError(Code.System, "The store has lost the task's record.");
  }

  /** Roughly, since the store and the replica that made the task have clocks of their own. */
  get #isPastTtl(): boolean {
    return Date.now() + 1000 > this.task.createdAt + this.task.ttl;
  }

  /** Tries until the store answers, or nobody could read what is written any more. */
  async #persist(write: () => Promise<boolean>): Promise<boolean> {
    for (; ; await pause()) {
      try {
        return await write();
      } catch (error) {
        if (!isOutage(error) || this.tasks.hasClosed || this.#isPastTtl) throw error;
      }
    }
  }

  /** A write for the running call. */
  async #write(write: () => Promise<boolean>): Promise<void> {
    const made = await this.#persist(async () => !this.#ending && write());
    if (!made && !this.#ending) this.#endedElsewhere(await this.#read());
    if (this.#ending) throw this.#refusal;
  }

  #inOrder(write: () => Promise<boolean>): Promise<void> {
    const written = this.#questions.then(() => this.#write(write));
    this.#questions = written.catch(() => undefined);
    return written;
  }

  async #keepReporting(): Promise<void> {
    this.#isReporting = true;
    while (this.#report && !this.#ending) {
      let sent: unknown;
      await this.#write(() => this.holder.report(...(sent = this.#report!))).catch(() => undefined);
      if (this.#report === sent) this.#report = undefined;
      await pause(REPORT_INTERVAL);
    }
    this.#isReporting = false;
  }

  async #takeAnswers(): Promise<void> {
    const keys = [...this.#waiters].map(({ key }) => key);
    const answers = keys.length > 0 ? await this.holder.answers(keys).catch(() => undefined) : undefined;
    for (const { key, resolve } of this.#waiters) if (answers?.has(key)) resolve(answers.get(key)!);
  }

  async #runEffect(key: string, run: () => Promise<string>): Promise<string> {
    const { holder, tasks } = this;
    // A lease that has lapsed still allows a write, but a successor could begin the effect a moment later.
    const isDue = (): boolean => performance.now() > this.#validUntil - tasks.config.lease / 2;
    let json: string;
    let hasBegun = false;
    try {
      await this.#write(async () => (await holder.effect(key)) && (!isDue() || this.#renew()));
      hasBegun = true;
      json = await run();
    } catch (error) {
      // The note stays for one that was cut off, so that the next run can warn of it.
      if (!hasBegun || !this.#ending)
        await this.#persist(() => holder.forgetEffect(key)).catch(() => undefined);
      throw error;
    }
    // Even if the call has been stopped: unless a successor has begun, this spares it the effect.
    if (!(await this.#persist(() => holder.effect(key, json)))) this.#endedElsewhere(await this.#read());
    if (this.#ending) throw this.#refusal;
    return json;
  }

  async #effectsStored(): Promise<void> {
    while (this.#effects.size > 0) await Promise.allSettled(this.#effects);
  }

  async #renew(): Promise<boolean> {
    const [at, { lease }] = [performance.now(), this.tasks.config];
    const held = await this.holder.renew(spanOf(lease));
    if (held) this.#renewed(at, lease);
    return held;
  }

  #renewed(at: number, lease: number): void {
    this.#validUntil = at + spanOf(lease);
    this.#renewAfter(at + lease / RENEWALS - performance.now());
  }

  #renewAfter(delay: number): void {
    clearTimeout(this.#renewal);
    if (this.#isDone) return;
    const tick = (): void => void this.#keepLease();
    this.#renewal = setTimeout(tick, Math.min(Math.max(0, delay), MAX_DELAY)).unref();
  }

  /** It goes on while the end is being written, so that an outcome which waits for the store is not swept away. */
  async #keepLease(): Promise<void> {
    const retry = this.tasks.config.lease / RENEWALS / 4;
    const left = (): number => this.#validUntil - performance.now();
    let isHeld = false;
    const renewing = this.#renew().then(
      async (held) => {
        isHeld = held;
        if (held) await this.#takeAnswers();
        else this.#endedElsewhere(await this.#read());
      },
      () => this.#renewAfter(retry),
    );
    // The call must stop before a successor can begin. But after a stall, timers fire before an answer is read.
    if (!(await within(left() - GRACE - retry / 2, renewing))) await within(GRACE, renewing);
    if (isHeld || left() > retry) return;
    // A task that cannot run again has no successor to make way for.
    if (!this.restartable || this.#isCommitting || this.#ending) return;
    this.#log('warn', 'a task is stopped, since its lease could not be renewed; it will run again');
    this.loss ??= 'lapsed';
    this.release(cancelled("The task's lease could not be renewed."), 0);
  }

  #log(level: 'info' | 'warn' | 'error', message: string, fields?: LogFields): void {
    this.tasks.log(level, message, this.task, { request_id: this.call?.requestId, ...fields });
  }
}
