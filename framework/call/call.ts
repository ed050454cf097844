import { AsyncResource } from 'node:async_hooks';
import type { IncomingHttpHeaders } from 'node:http';
import type { Caller } from '../auth/caller.ts';
import { stringifyJson } from '../codec/json-text.ts';
import { toJsonValue } from '../codec/json-value.ts';
import type { Metadata } from '../codec/metadata.ts';
import { Code, frameworkError, messageOf, publicError, RpcError } from '../errors/rpc-error.ts';
import { callLogger } from '../log/channel.ts';
import { forClient } from '../log/fields.ts';
import type { Logger } from '../log/logger.ts';
import { CallRedactor, type LineRedactor } from '../redact/call-redactor.ts';
import type { Shape } from '../redact/envelope.ts';
import { MarkedValues } from '../redact/marked-values.ts';
import { Timer } from '../runtime/timers.ts';
import { withNumbersOf } from '../schema/numbers.ts';
import { Context, type ClientInfo, type ClientLogLevel, type Conversation } from './context.ts';
import { runFilters, type Filter } from './filter.ts';
import { guardSignal } from './guard-signal.ts';
import { Lifetime } from './lifetime.ts';
import type { CallHandler, Pin, Pipeline } from './pipeline.ts';
import { busy } from './request-memory.ts';
import type { IncomingRequest } from './request.ts';
import type { CallStream } from './stream.ts';

/** The declared method that a call names. */
export interface Target {
  readonly kind: 'tool' | 'resource' | 'prompt' | 'method';
  readonly name: string;
  /** `name` as a metric's label. */
  readonly label: string;
}

/** `control` calls, such as cancellations, are never refused. `long-lived` calls are streams with no time limit. */
export type CallKind = 'work' | 'control' | 'long-lived';

/** A call as its protocol and observers see it. */
export interface Call extends Context {
  readonly incoming: IncomingRequest;
  readonly target: Target | undefined;
  readonly kind: CallKind;
  /** On the clock of `performance.now()`. */
  readonly started: number;
  /** Milliseconds, once ended. */
  readonly duration: number;
  /** Set for a task: the milliseconds of its `duration` after which its caller no longer waited. */
  readonly detachedAfter: number | undefined;
  /** The milliseconds that it waited for the event loop before it started, estimated from above. */
  readonly waited: number;
  /** The milliseconds of its `duration` in which other calls kept its method from starting. */
  readonly delayed: number;
  /** What was called, as a metric's label: never a client's own text. */
  route: string;
  /** How an MCP call arrived. */
  readonly transport: 'streamable' | 'sse' | 'stdio' | undefined;
  /** The failure, in the form that the caller may see. */
  readonly error: RpcError | undefined;
  /** OpenTelemetry's `error.type` of a failed MCP call. */
  readonly errorType: string | undefined;
  /** Why the signal was aborted, if it was. */
  readonly aborted: RpcError | undefined;
  /** The request and the response as JSON, unredacted. The protocol sets them, for the log and the admin page. */
  requestText: string | undefined;
  responseText: string | undefined;

  /** `text` as the log would show it, without the call's secrets. Use it for an error's text or a URI that leaves the process. */
  redact(text: string): string;
  /** Aborts the signal and fails the call at once, whether or not its method heeds the signal. */
  abort(reason: RpcError): void;
  /** Aborts the signal, and leaves the outcome of the call as it is. */
  abortSignal(reason: RpcError): void;
  /** For a `decode` that has queued: throws if the call is refused or aborted, or has waited for over `max_wait` by now. */
  throwIfRefused(): void;
  /** Lets the call run on with no time limit. */
  liftDeadline(): void;
  /** Stops counting the call as running, so that it takes no part of `max_calls` and a drain does not wait for it. */
  release(): void;
}

const MAX_REDACTED = 16_384;
/** How long a timeout or cancellation is put off while a transactional filter commits. */
const TIME_TO_COMMIT = 5000;
const FAILED = 'call failed';
const NO_CLIENT = 'This needs an MCP client to ask, and the call did not come from one.';

/** The state of one call: its context, its deadline and its outcome. The pipeline makes, runs and ends it. */
export class RunningCall extends Context implements Call {
  readonly started = performance.now();
  duration = 0;
  declare detachedAfter: number | undefined;
  waited = 0;
  delayed = 0;
  route = '';
  deadline: number | undefined;
  replyAttachment: Uint8Array | undefined;
  conversation: Conversation | undefined;
  transport: Call['transport'];
  error: RpcError | undefined;
  errorType: string | undefined;
  aborted: RpcError | undefined;
  requestText: string | undefined;
  responseText: string | undefined;
  /** Set if the call must fail without reaching its method. Filters see the failure, and cannot answer in its place. */
  refusal: RpcError | undefined;
  /** Its slot among the service's running calls. */
  slot = 0;
  maxWait = Infinity;
  handler: Pick<CallHandler, 'unsent' | 'verify' | 'settled' | 'continues' | 'logged'> | undefined;
  override stream: CallStream | undefined = undefined;
  /** Set on a service that has a `Settings` class. */
  pin: Pin | undefined;
  /** Whether it has filters, which may edit or replace its result. */
  filtered = false;
  /** The outcomes of its filters and of its method, once begun. After an abort, they may come later than the answer. */
  chain: Promise<unknown> | undefined;
  work: Promise<unknown> | undefined;
  /** False once a transaction around the method is ending. */
  mayStartMethod = true;
  /** Whether it is a tool call that only reads, answers or cancels a task. */
  followsTask = false;
  /** Set when a transactional filter has been told that the result is final. */
  committing = false;
  ended = false;
  /** A sentence that its timeout ends with, on what may have happened all the same. */
  timeoutNote = '';
  declare isSubscriptionCheck: boolean;

  readonly #pipeline: Pipeline;
  /** Undefined if the service marks no field. */
  readonly #marked: CallRedactor | undefined;
  #controller: AbortController | undefined;
  #signalScope: AsyncResource | undefined;
  #abortListeners: Set<() => void> | undefined;
  #metadata: Metadata | undefined;
  #values: Map<unknown, unknown> | undefined;
  #logger: Logger | undefined;
  #logFields: { request_id: string; trace_id: string | undefined; task_id?: string } | undefined;
  #timer: Timer | undefined;
  #timeout = 0;
  #callerIsTighter = false;
  #pauses = 0;
  #pausedAt = 0;
  #pausedTime = 0;
  #interruptHandler: ((reason: RpcError) => void) | undefined;
  #interruptChain: ((reason: RpcError) => void) | undefined;
  #onEnd: (() => void)[] | undefined;
  #effects: Map<string, Promise<unknown>> | undefined;
  #lifetime: Lifetime | undefined;
  #commitTimer: Timer | undefined;

  constructor(
    pipeline: Pipeline,
    readonly incoming: IncomingRequest,
    readonly protocol: string,
    readonly method: string,
    readonly target: Target | undefined,
    readonly kind: CallKind,
  ) {
    super();
    this.#pipeline = pipeline;
    // Those of the current generation, which has the marks of earlier ones too.
    const { marks } = pipeline.service.accessLog;
    if (marks) {
      const identity = [this.service, this.requestId, method, this.name, FAILED];
      const values = (incoming.marked ??= new MarkedValues(marks));
      this.#marked = new CallRedactor(marks, values, identity, pipeline.log.redactor);
    }
  }

  get requestId(): string {
    return this.incoming.requestId;
  }
  get service(): string {
    return this.#pipeline.service.name;
  }
  get name(): string | undefined {
    return this.target?.name;
  }
  get caller(): Caller | undefined {
    return this.incoming.caller;
  }
  get client(): ClientInfo | undefined {
    return this.conversation?.client;
  }
  override get meta(): Context['meta'] {
    return this.conversation?.meta ?? super.meta;
  }
  override get requestedName(): string | undefined {
    return this.conversation ? this.conversation.requestedName : this.method;
  }
  override get taskId(): string | undefined {
    return this.conversation?.taskId;
  }
  get isTransactional(): boolean {
    return this.#lifetime?.hasTransactions === true;
  }
  get lifetime(): Lifetime {
    return (this.#lifetime ??= new Lifetime(this));
  }
  get ranEffects(): boolean {
    return this.#effects !== undefined;
  }
  /** Whether it is settled what the caller will be sent. Ask once `run` has begun. */
  get hasOutcome(): boolean {
    return this.#interruptChain === undefined;
  }
  get peer(): string {
    return this.incoming.peer;
  }
  get headers(): IncomingHttpHeaders {
    return this.incoming.headers;
  }
  get attachment(): Uint8Array | undefined {
    return this.incoming.attachment;
  }
  get metadata(): Metadata {
    return (this.#metadata ??= { ...this.incoming.metadata });
  }
  get values(): Map<unknown, unknown> {
    return (this.#values ??= new Map());
  }
  get logger(): Logger {
    return this.#logger ?? this.#makeLogger();
  }
  get #redactor(): LineRedactor {
    return this.#marked ?? this.#pipeline.log.redactor;
  }
  /** Made on demand: an `AbortController` costs more than the rest of a call's bookkeeping. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      guardSignal(this.#controller.signal, this);
    }
    this.#signalScope ??= new AsyncResource('BerthSignal');
    if (this.aborted) this.#controller.abort(this.aborted);
    return this.#controller.signal;
  }

  #makeLogger(): Logger {
    this.#marked?.identity.push(this.incoming.traceId);
    this.#logFields = { request_id: this.requestId, trace_id: this.incoming.traceId };
    return (this.#logger = callLogger(this.#pipeline.service.logger, this.#logFields, this.#marked));
  }

  /** Adds `task_id` to its later lines, also through a logger or a child that the method holds already. */
  logAsTask(id: string): void {
    if (!this.#logger) this.#makeLogger();
    this.#marked?.identity.push(id);
    this.#logFields!.task_id = id;
  }

  redact(text: string): string {
    return this.#redactor.text(text, MAX_REDACTED);
  }

  /** Whether the log hides whatever stands under this key. */
  hides(key: string): boolean {
    return this.#redactor.keys.kind(key) !== 'ordinary';
  }

  /** From now on, the values in the marked fields of `data` are hidden wherever the call writes them. */
  hideMarked(data: unknown, shape?: Shape): void {
    this.#marked?.values.collect(data, shape);
  }

  /** False if `hideMarked` does nothing. */
  get marksFields(): boolean {
    return this.#marked !== undefined;
  }

  override defer(action: () => unknown): void {
    this.lifetime.defer(action);
  }
  override detach(): Promise<void> {
    const detached = this.conversation?.detach?.() ?? Promise.resolve();
    // A method that does not wait for it goes on inline if it fails.
    detached.catch(() => undefined);
    return detached;
  }
  progress(progress: number, total?: number, message?: string): void {
    this.conversation?.progress(progress, total, message);
  }
  notify(level: ClientLogLevel, data: unknown): void {
    if (this.conversation?.wants(level)) this.conversation.notify(level, forClient(data, this.#redactor));
  }
  /** `notify` for another server, under the name of its logger. */
  notifyAs(logger: string | undefined, level: ClientLogLevel, data: unknown): void {
    if (!this.conversation?.wants(level)) return;
    const shown = withNumbersOf(data, forClient(data, this.#redactor));
    this.conversation.notify(level, shown, logger && this.redact(logger));
  }
  elicit<T>(question: Parameters<Context['elicit']>[0]): Promise<T> {
    const answer = this.conversation?.elicit(question);
    if (this.#marked) answer?.then(({ content }) => this.hideMarked(content)).catch(() => undefined);
    return (answer as Promise<T> | undefined) ?? noClient();
  }
  sample(...request: Parameters<Context['sample']>): ReturnType<Context['sample']> {
    return this.conversation?.sample(...request) ?? noClient();
  }
  roots(...options: Parameters<Context['roots']>): ReturnType<Context['roots']> {
    return this.conversation?.roots(...options) ?? noClient();
  }
  once<T>(key: string, effect: () => T | Promise<T>): Promise<T> {
    const effects = (this.#effects ??= new Map<string, Promise<unknown>>());
    const viaJson = async (): Promise<T> => {
      const value = await effect();
      try {
        toJsonValue(value);
      } catch (error) {
        // The effect has happened. Failing the call would have the client repeat it.
        this.logger.warn('the result of once() does not survive JSON', { key, problem: messageOf(error) });
      }
      return (JSON.parse(stringifyJson({ value })) as { value: T }).value;
    };
    const result = effects.get(key) ?? this.conversation?.once(key, viaJson) ?? viaJson();
    effects.set(key, result);
    result.catch(() => effects.delete(key));
    return result as Promise<T>;
  }

  /** Runs `filters` around `handler`, within `timeout` ms. Rejects with `this.error`. */
  run(
    request: unknown,
    filters: readonly Filter[],
    timeout: number,
    handler: (request: unknown) => unknown,
  ): Promise<unknown> {
    if (this.kind !== 'long-lived') this.#startClock(timeout);
    this.filtered = filters.length > 0;
    const invoke = (inner: unknown): Promise<unknown> =>
      new Promise((resolve, reject) => {
        const stop = this.refusal ?? this.aborted;
        if (stop) return reject(stop);
        if (!this.mayStartMethod) return reject(new Error('A filter called next() after it had returned.'));
        this.#interruptHandler = reject;
        (this.work = Promise.resolve(handler(inner))).then(resolve, reject);
      });

    return new Promise((resolve, reject) => {
      const settle = (failed: boolean, outcome: unknown): void => {
        if (this.#interruptChain === undefined) return;
        this.#interruptChain = undefined;
        this.#stopClock();
        if (failed && this.refusal && !(outcome instanceof RpcError)) this.fail(outcome);
        if (this.refusal) reject(this.fail(this.refusal));
        else if (failed) reject(this.fail(outcome));
        else resolve(outcome);
      };
      this.#interruptChain = (reason) => settle(true, reason);
      this.chain =
        this.#marked && this.target
          ? this.#pipeline.log.scope.run(this.#marked, () => runFilters(filters, this, request, invoke))
          : runFilters(filters, this, request, invoke);
      this.chain.then((result) => settle(false, result), this.#interruptChain);
    });
  }

  /** Records a failure, logs what the caller will not be told, and returns what the caller may be told. */
  fail(thrown: unknown): RpcError {
    if (this.error !== undefined && thrown === this.error) return this.error;
    this.error = publicError(thrown, this.requestId);
    // One change may fail thousands of checks, so they have a throttled line of their own.
    if ('cause' in this.error && !this.isSubscriptionCheck) {
      this.logger.error(FAILED, { method: this.method, name: this.name, error: this.error.cause });
    }
    return this.error;
  }

  abort(reason: RpcError): void {
    if (this.aborted) return;
    if (!this.committing || this.ended) return this.#interrupt(reason);
    // The caller must not be told of a failure while the work takes effect.
    this.#commitTimer ??= new Timer(TIME_TO_COMMIT, () =>
      this.#interrupt(frameworkError(reason.code, `${reason.message} Its work may have been committed.`)),
    );
  }

  #interrupt(reason: RpcError): void {
    this.abortSignal(reason);
    this.#interruptHandler?.(reason);
    // Filters get one turn to see the failure. One that is itself stuck does not hold up the answer.
    setImmediate(() => this.#interruptChain?.(reason));
  }

  abortSignal(reason: RpcError): void {
    this.aborted ??= reason;
    // Listeners run in this call's async context, not in that of whoever cancels it.
    this.#signalScope?.runInAsyncScope(() => {
      for (const listener of this.#abortListeners ?? [])
        if (this.#abortListeners!.delete(listener)) listener();
      this.#controller?.abort(this.aborted);
    });
  }

  /** A listener of `signal` that needs no signal to be made. It must not throw. Returns a function that removes it. */
  onAbort(listener: () => void): () => void {
    this.#signalScope ??= new AsyncResource('BerthSignal');
    const listeners = (this.#abortListeners ??= new Set()).add(listener);
    return () => listeners.delete(listener);
  }

  release(): void {
    this.#pipeline.release(this);
  }

  throwIfRefused(): void {
    const stop = this.refusal ?? this.aborted;
    if (stop) throw stop;
    // The age of a stream is no wait for its method to start.
    if (this.stream) return;
    this.delayed = performance.now() - this.started;
    if (this.waited + this.delayed > this.maxWait) throw busy(this.#pipeline.service.metrics, 'max_wait');
  }

  /** What the call must wait for before its method starts, if anything. `mustGoOn` follows it. */
  untilItsTurn(): Promise<void> | undefined {
    return this.#pipeline.nextGroup();
  }

  /** Throws if the call has been aborted, or there is no room for it any more. */
  mustGoOn(): void {
    if (this.aborted) throw this.aborted;
    this.#pipeline.refuseIfOverloaded(this);
  }

  liftDeadline(): void {
    this.#stopClock();
    this.deadline = undefined;
  }

  /** The caller waits no longer, so that of all timeouts the method's `own` alone applies, if it has one. */
  leaveRequest(own: number | undefined): void {
    this.detachedAfter = performance.now() - this.started;
    this.liftDeadline();
    if (own === undefined || own <= 0 || this.hasOutcome) return;
    [this.#timeout, this.#callerIsTighter] = [own, false];
    this.#setDeadline(Math.max(0, own - (this.detachedAfter - this.pausedTime)));
  }

  #stopClock(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  /** How many more calls its service would take now, by `max_calls`. */
  get placesLeft(): number {
    return this.incoming.generation.config.max_calls - this.#pipeline.admitted;
  }

  /** The milliseconds for which its clock has been standing, which `deadline` does not include yet. */
  get pause(): number {
    return this.#pauses > 0 ? Date.now() - this.#pausedAt : 0;
  }
  /** The same, with all earlier pauses. */
  get pausedTime(): number {
    return this.#pausedTime + this.pause;
  }

  /** Stops the clock while `waiting` is pending, since waiting for a person has its own limit. */
  async pauseDeadline<T>(waiting: Promise<T>): Promise<T> {
    if (this.#pauses++ === 0) {
      this.#pausedAt = Date.now();
      this.#timer?.cancel();
    }
    try {
      return await waiting;
    } finally {
      if (--this.#pauses === 0) {
        this.#pausedTime += Date.now() - this.#pausedAt;
        if (this.#timer && this.deadline) this.#setDeadline(this.deadline - this.#pausedAt);
      }
    }
  }

  onEnd(listener: () => void): void {
    (this.#onEnd ??= []).push(listener);
  }

  /** Called once, after the answer has been written. */
  end(): void {
    this.duration = performance.now() - this.started;
    this.ended = true;
    this.#commitTimer?.cancel();
    if (this.#onEnd) for (const listener of this.#onEnd) listener();
  }

  /** After `end`: resolves when its transactions and deferred functions are over, if it has any. */
  windDown(): Promise<void> | undefined {
    return this.#lifetime?.windDown();
  }

  /** After `windDown`: releases its pin once none of its filters, method and deferred functions runs any more. */
  unpin(): void {
    const { pin, aborted, filtered, handler } = this;
    if (pin && (aborted || filtered || handler?.settled || this.#lifetime)) void this.#unpinLater(pin);
    else pin?.release();
  }

  async #unpinLater(pin: Pin): Promise<void> {
    // One after the other, since a filter may yet start the method, and the method may yet defer.
    for (const part of [() => this.chain, () => this.work, () => this.handler?.settled?.()]) {
      try {
        await part();
      } catch {
        // The call has dealt with it.
      }
    }
    await this.#lifetime?.finishing;
    pin.release();
  }

  /** The limit that applies, of the service's or method's `own` and the caller's. 0 is none. */
  timeoutGiven(own: number): number {
    if (own < 0) return 0;
    const { generation, timeout } = this.incoming;
    const callers = generation.config.disable_request_timeout ? 0 : timeout;
    return callers > 0 && (own === 0 || callers < own) ? callers : own;
  }

  #startClock(own: number): void {
    this.#timeout = this.timeoutGiven(own);
    this.#callerIsTighter = this.#timeout !== own;
    if (this.#timeout > 0) this.#setDeadline(this.#timeout);
  }

  #setDeadline(delay: number): void {
    this.deadline = Date.now() + delay;
    this.#timer = new Timer(delay, () => {
      const code = this.#callerIsTighter ? Code.FullLinkTimeout : Code.Timeout;
      this.abort(frameworkError(code, `The call timed out after ${this.#timeout} ms.${this.timeoutNote}`));
    });
  }
}

function noClient(): Promise<never> {
  return Promise.reject(new RpcError(Code.Validation, NO_CLIENT));
}
