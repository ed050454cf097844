import type { IncomingHttpHeaders } from 'node:http';
import { Code, frameworkError, publicError, RpcError } from '../errors/rpc-error.ts';
import type { Logger } from '../log/logger.ts';
import { Timer } from '../runtime/timers.ts';
import { Context, type Caller, type ClientInfo, type Conversation, type Metadata } from './context.ts';
import { runFilters, type Filter } from './filter.ts';
import type { Calls } from './pipeline.ts';

/** Where a call came from. One HTTP request with a batch in it is the source of several calls. */
export interface Source {
  readonly requestId: string;
  readonly headers: IncomingHttpHeaders;
  readonly peer: string;
  readonly caller: Caller | undefined;
  /** The milliseconds that the caller will wait, or 0. */
  readonly timeout: number;
  readonly metadata: Metadata | undefined;
  /** tRPC's name of the calling service. */
  readonly callerService?: string | undefined;
  readonly attachment?: Uint8Array | undefined;
  /** Set by the call when it is traced, for the source's own log lines. */
  traceId?: string | undefined;
  /** Told when a call begins inside the one that the source itself is, so that nothing is timed or counted twice. */
  readonly onInnerCall?: (() => void) | undefined;
}

/** What the called method adds to, or changes in, its service's rules. */
export interface Target {
  readonly name: string;
  readonly kind: 'tool' | 'resource' | 'prompt' | 'method';
  readonly filters: readonly Filter[];
  readonly timeout: number | undefined;
}

/** `control` calls, such as cancellations, are never refused. `standing` calls are streams that stay open. */
export type CallKind = 'work' | 'control' | 'long-lived';

const NO_CLIENT = 'This needs an MCP client to ask, and the call did not come from one.';

/** The unit that filters, timeouts and metrics see. A protocol begins it, runs it, sends the answer and ends it. */
export class Call extends Context {
  readonly started = performance.now();
  /** Milliseconds, once ended. */
  duration = 0;
  /** `method` if it is known, else a stand-in: fit to be a metric's label. */
  route: string;
  deadline: number | undefined;
  replyAttachment: Uint8Array | undefined;
  conversation: Conversation | undefined;
  /** How an MCP call arrived. */
  transport: 'streamable' | 'sse' | 'stdio' | undefined;
  /** The failure, in the form that the caller may see. */
  error: RpcError | undefined;
  /** OpenTelemetry's `error.type` of a failed MCP call. */
  errorType: string | undefined;
  /** The request and response as text, unredacted, where the protocol has them. */
  requestText: string | undefined;
  responseText: string | undefined;
  /** Its place among the service's running calls. */
  place = 0;
  /** Why the call was aborted, if it was. */
  aborted: RpcError | undefined;

  readonly #calls: Calls;
  #refusal: RpcError | undefined;
  #controller: AbortController | undefined;
  #metadata: Metadata | undefined;
  #values: Map<unknown, unknown> | undefined;
  #logger: Logger | undefined;
  #timer: Timer | undefined;
  #timeout = 0;
  #callerIsTighter = false;
  #pauses = 0;
  #pausedAt = 0;
  #interruptHandler: ((reason: RpcError) => void) | undefined;
  #interruptChain: ((reason: RpcError) => void) | undefined;
  #onEnd: (() => void)[] | undefined;
  #effects: Map<string, Promise<unknown>> | undefined;

  constructor(
    calls: Calls,
    readonly source: Source,
    readonly protocol: string,
    readonly method: string,
    readonly target: Target | undefined,
    readonly kind: CallKind,
  ) {
    super();
    this.#calls = calls;
    this.route = method;
  }

  get requestId(): string {
    return this.source.requestId;
  }
  get service(): string {
    return this.#calls.service;
  }
  get name(): string | undefined {
    return this.target?.name;
  }
  get caller(): Caller | undefined {
    return this.source.caller;
  }
  get client(): ClientInfo | undefined {
    return this.conversation?.client;
  }
  get peer(): string {
    return this.source.peer;
  }
  get headers(): IncomingHttpHeaders {
    return this.source.headers;
  }
  get attachment(): Uint8Array | undefined {
    return this.source.attachment;
  }
  get metadata(): Metadata {
    return (this.#metadata ??= { ...this.source.metadata });
  }
  get values(): Map<unknown, unknown> {
    return (this.#values ??= new Map());
  }
  get logger(): Logger {
    return (this.#logger ??= this.#calls.logger.child({
      request_id: this.requestId,
      trace_id: this.source.traceId,
    }));
  }
  /** Made on demand: an `AbortController` costs more than the rest of a call's bookkeeping. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.aborted) this.#controller.abort(this.aborted);
    return this.#controller.signal;
  }

  progress(progress: number, total?: number, message?: string): void {
    this.conversation?.progress(progress, total, message);
  }
  notify(...notice: Parameters<Context['notify']>): void {
    this.conversation?.notify(...notice);
  }
  elicit<T>(question: Parameters<Context['elicit']>[0]): Promise<T> {
    return (this.conversation?.elicit(question) as Promise<T> | undefined) ?? noClient();
  }
  sample(...request: Parameters<Context['sample']>): ReturnType<Context['sample']> {
    return this.conversation?.sample(...request) ?? noClient();
  }
  roots(...options: Parameters<Context['roots']>): ReturnType<Context['roots']> {
    return this.conversation?.roots(...options) ?? noClient();
  }
  once<T>(key: string, effect: () => T | Promise<T>): Promise<T> {
    const effects = (this.#effects ??= new Map<string, Promise<unknown>>());
    const viaJson = async (): Promise<T> =>
      (JSON.parse(JSON.stringify({ value: await effect() })) as { value: T }).value;
    const result = effects.get(key) ?? this.conversation?.once(key, viaJson) ?? viaJson();
    effects.set(key, result);
    result.catch(() => effects.delete(key));
    return result as Promise<T>;
  }

  /** Makes the call fail without reaching its handler. Filters see the failure, and cannot answer in its place. */
  refuse(error: RpcError | undefined): void {
    this.#refusal ??= error;
  }

  /** Runs the filters around `handler`, within the deadline. Rejects with `this.error`. */
  run(request: unknown, handler: (request: unknown) => unknown): Promise<unknown> {
    this.#calls.started(this);
    if (this.kind !== 'long-lived') this.#startClock();
    const invoke = (inner: unknown): Promise<unknown> =>
      new Promise((resolve, reject) => {
        const stop = this.#refusal ?? this.aborted;
        if (stop) return reject(stop);
        this.#interruptHandler = reject;
        Promise.resolve(handler(inner)).then(resolve, reject);
      });

    return new Promise((resolve, reject) => {
      const settle = (failed: boolean, outcome: unknown): void => {
        if (this.#interruptChain === undefined) return;
        this.#interruptChain = undefined;
        this.#stopClock();
        if (failed && this.#refusal && !(outcome instanceof RpcError)) this.fail(outcome);
        if (this.#refusal) reject(this.fail(this.#refusal));
        else if (failed) reject(this.fail(outcome));
        else resolve(outcome);
      };
      this.#interruptChain = (reason) => settle(true, reason);
      runFilters(this.target?.filters ?? this.#calls.filters, this, request, invoke).then(
        (result) => settle(false, result),
        this.#interruptChain,
      );
    });
  }

  /** Records a failure, logs what the caller will not be told, and gives what the caller may be told. */
  fail(thrown: unknown): RpcError {
    if (this.error !== undefined && thrown === this.error) return this.error;
    this.error = publicError(thrown, this.requestId);
    if ('cause' in this.error) {
      this.logger.error('call failed', { method: this.method, name: this.name, error: this.error.cause });
    }
    return this.error;
  }

  /** Aborts the signal and fails the call at once, whether or not its handler heeds the signal. */
  abort(reason: RpcError): void {
    if (this.aborted) return;
    this.abortSignal(reason);
    this.#interruptHandler?.(reason);
    // Filters get one turn to see the failure. One that is itself stuck does not hold up the answer.
    setImmediate(() => this.#interruptChain?.(reason));
  }

  /** Tells the handler to stop, and leaves the outcome of the call as it is. */
  abortSignal(reason: RpcError): void {
    this.aborted ??= reason;
    this.#controller?.abort(this.aborted);
  }

  /** Lets the call run on with no limit. */
  liftDeadline(): void {
    this.#stopClock();
    this.deadline = undefined;
  }

  #stopClock(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  /** Stops the clock while `waiting` is pending, since waiting for a person has its own limit. */
  async offTheClock<T>(waiting: Promise<T>): Promise<T> {
    if (this.#pauses++ === 0) {
      this.#pausedAt = Date.now();
      this.#timer?.cancel();
    }
    try {
      return await waiting;
    } finally {
      if (--this.#pauses === 0 && this.#timer && this.deadline)
        this.#setDeadline(this.deadline - this.#pausedAt);
    }
  }

  onEnd(listener: () => void): void {
    (this.#onEnd ??= []).push(listener);
  }

  /** Called once, after the answer has been written. */
  end(): void {
    this.duration = performance.now() - this.started;
    if (this.#onEnd) for (const listener of this.#onEnd) listener();
    this.#calls.ended(this);
  }

  #startClock(): void {
    const own = this.target?.timeout ?? this.#calls.timeout;
    if (own < 0) return;
    const callers = this.#calls.honoursCallerTimeout ? this.source.timeout : 0;
    this.#callerIsTighter = callers > 0 && (own === 0 || callers < own);
    this.#timeout = this.#callerIsTighter ? callers : own;
    if (this.#timeout > 0) this.#setDeadline(this.#timeout);
  }

  #setDeadline(delay: number): void {
    this.deadline = Date.now() + delay;
    this.#timer = new Timer(Math.max(0, delay), () => {
      const code = this.#callerIsTighter ? Code.FullLinkTimeout : Code.Timeout;
      this.abort(frameworkError(code, `The call timed out after ${this.#timeout} ms.`));
    });
  }
}

function noClient(): Promise<never> {
  return Promise.reject(new RpcError(Code.Validation, NO_CLIENT));
}
