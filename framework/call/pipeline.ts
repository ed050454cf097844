import { AsyncResource } from 'node:async_hooks';
import type { IncomingHttpHeaders } from 'node:http';
import type { Authenticator } from '../auth/authenticator.ts';
import type { Caller } from '../auth/caller.ts';
import { AuthError } from '../auth/refusal.ts';
import { takeAuthorization } from '../codec/metadata.ts';
import type { ServiceConfig } from '../config/config.ts';
import { Code, errorSummary, frameworkError, publicError, type RpcError } from '../errors/rpc-error.ts';
import type { AccessLog } from '../log/access-log.ts';
import { DescribedBody, textBody } from '../log/body.ts';
import type { Channel } from '../log/channel.ts';
import type { Logger } from '../log/logger.ts';
import type { Logs } from '../log/logs.ts';
import { OTHER } from '../metrics/label-set.ts';
import type { Rejection } from '../metrics/metrics.ts';
import { PARAMS } from '../redact/envelope.ts';
import { SlotList } from '../runtime/slot-list.ts';
import { inGroups } from '../runtime/timers.ts';
import type { Backlog } from './backlog.ts';
import { RunningCall, type Call, type CallKind, type Target } from './call.ts';
import type { Filter } from './filter.ts';
import { ABANDON_AFTER } from './lifetime.ts';
import { busy, leastWeight, weightOf, type Lease, type RequestMemory } from './request-memory.ts';
import type { IncomingRequest } from './request.ts';
import { CallStream, type StreamHandler, type StreamService, type Unsent } from './stream.ts';

/** A protocol's part in one call: it decodes the request and sends the answer. */
export interface CallHandler {
  /** What was called, as the caller sent it. */
  readonly method: string;
  /**
   * The method to run: one of those that a view was built from. The call gets error 12 if the method is turned off or
   * hidden from the caller, or if there is neither this nor `invoke`.
   */
  readonly target?: Target | undefined;
  /** The metric's label. Defaults to the RPC name of `target`. */
  readonly route?: string;
  /** Defaults to the service's `protocol`. */
  readonly protocol?: string;
  /** Defaults to `work`. */
  readonly kind?: CallKind | undefined;
  /** Defaults to the `authorization` header. */
  readonly authorization?: string | undefined;
  /** The protocol's own reason to fail the call. Filters see it. */
  readonly refusal?: RpcError | undefined;
  /**
   * True if `invoke` only goes on with a call that is running already, here or on another replica. Filters and observers
   * see that one alone. A drain waits for this one too, and neither that nor `max_calls` refuses it.
   */
  readonly continues?: boolean;
  /** True if the transport writes the access log itself, as HTTP does. */
  readonly logged?: boolean;
  /** Bytes of the request's body, for the log when it cannot be decoded. */
  readonly size?: number;
  /** Makes the call a streaming RPC. The service's `timeout` then does not apply, and `stream_idletime` does. */
  readonly stream?: StreamHandler | undefined;

  /** The bytes of earlier answers that wait for this caller, if it can have many calls on one connection. */
  unsent?(): number;
  /** Returns the request that filters get, or a promise of it. Throwing fails the call. The timeout starts after it. */
  decode(call: Call): unknown;
  /** Runs inside the filters, in place of `target`. */
  invoke?(request: unknown, call: Call): unknown;
  /** For an `invoke` whose work can outlast what it returns: settles when that has ended, and rejects if it failed. */
  settled?(): Promise<unknown> | undefined;
  /** Throws what `respond` would throw for this result, and sends nothing. A transactional filter waits for it. */
  verify?(result: unknown, call: Call): unknown;
  /** Sends the result. The call lasts until this settles, so it may send a stream. Throwing leads to `fail`. */
  respond(result: unknown, call: Call): void | Promise<void>;
  /** Sends an error, which is safe to show. There is no call if authentication failed. */
  fail(error: RpcError, call: Call | undefined): void | Promise<void>;
}

/** Sees every call of a server with its final outcome, for metrics, traces and the admin page. */
export interface CallObserver {
  /** Before the filters run. */
  started?(call: Call): void;
  /** Calls `run` at once, in the async context that the filters and the method should have. */
  around?(call: Call, run: () => void): void;
  /** After the answer has been written. */
  ended(call: Call): void;
}

/** What the pipeline needs of a request's generation. */
export interface CallRules {
  readonly config: ServiceConfig;
  readonly filters: readonly Filter[];
  readonly auth: Authenticator | undefined;
}

/** Shows the `Settings` of one generation to the code that it runs, and to all which that starts, until it is released. */
export interface Pin {
  run<T>(work: () => T): T;
  release(): void;
}

type Generation = IncomingRequest['generation'];

/** What the pipeline needs of a call's target. */
export interface Invocable extends Target {
  readonly route: string;
  /** The service's, then its own. */
  readonly filters: readonly Filter[];
  readonly timeout: number | undefined;
  existsFor(caller: Caller | undefined): boolean;
  denial(caller: Caller | undefined): RpcError | undefined;
  invoke(call: RunningCall, request: unknown): Promise<unknown>;
}

interface PipelineService extends StreamService {
  readonly name: string;
  readonly logger: Logger;
  readonly accessLog: AccessLog;
  readonly app: { readonly logs: Logs };
}

/** The load of a whole server, whose services have one event loop and one heap. */
export interface Load {
  readonly backlog: Backlog;
  readonly requestMemory: RequestMemory;
  readonly unsent: Unsent & { readonly isFull: boolean; readonly limit: number };
  readonly overStdio: boolean;
}

/** Unless `max_wait` says otherwise, a call may wait for this share of its timeout, within these milliseconds. */
const WAIT = { share: 1 / 4, least: 100, most: 1000 };

/** The credentials that came in a request's metadata, as headers. A reload may have a stream's checked again. */
const inOwnHeader = new WeakMap<IncomingRequest, IncomingHttpHeaders>();

/** Takes every call of one service from its request to its answer, whatever the protocol. */
export class Pipeline {
  /** Set when the server stops: new work is refused. */
  closed = false;
  /** Set once the service has a `Settings` class. */
  pin: ((generation: Generation) => Pin) | undefined;

  readonly #running = new SlotList<RunningCall>();
  /** The running calls that a drain waits for and `max_calls` does not count: those refused, and those that continue one. */
  readonly #overLimit = new Set<RunningCall>();
  readonly #onIdle: (() => void)[] = [];
  /** Methods that start together all have their results in memory before any is sent. */
  readonly nextGroup = inGroups(8);

  constructor(
    readonly service: PipelineService,
    private readonly observers: readonly CallObserver[],
    private readonly load: Load,
  ) {}

  get running(): number {
    return this.#running.size;
  }

  /** The calls that count towards `max_calls`. */
  get admitted(): number {
    return this.#running.size - this.#overLimit.size;
  }

  get log(): Channel {
    return this.service.app.logs.channel('default');
  }

  /**
   * Calls `respond` or `fail`, later. It authenticates the request unless that has been done. With the `place` that was
   * reserved for it, the call is admitted or refused as that was.
   */
  run(request: IncomingRequest, handler: CallHandler, place?: RunningCall): void {
    if (request.caller !== undefined || (request.generation as CallRules).auth === undefined) {
      // In a scope of its own, what a filter sets with `enterWith` cannot reach the connection's next call.
      void new AsyncResource('BerthCall').runInAsyncScope(() => {
        const pin = this.pin?.(request.generation);
        return pin
          ? pin.run(() => this.#serve(request, handler, place, pin))
          : this.#serve(request, handler, place);
      });
    } else {
      this.authenticate(request, handler.authorization).then(
        () => this.run(request, handler),
        (error: unknown) => this.reject(request, handler, error),
      );
    }
  }

  /** Runs users' code that is no part of a call with the `Settings` of one generation. */
  pinned<T>(generation: Generation, work: () => Promise<T>): Promise<T> {
    const pin = this.pin?.(generation);
    return pin ? pin.run(work).finally(() => pin.release()) : work();
  }

  /**
   * Admits an authenticated request whose method takes time to find. What it returns counts as a running call and can
   * be aborted, until `vacate`. It has a `refusal` if there is no room. No filter or observer sees it.
   */
  reserve(
    request: IncomingRequest,
    method: string,
    text: string | undefined,
    continues = false,
  ): RunningCall {
    const { config } = request.generation as CallRules;
    request.onCall?.();
    const place = new RunningCall(this, request, config.protocol, method, undefined, 'work');
    place.handler = { continues };
    place.refusal = this.#admit(place, config, config.timeout);
    request.memory.hold();
    place.refusal ??= weigh(text, request.memory);
    return place;
  }

  vacate(place: RunningCall): void {
    place.end();
    this.release(place);
    place.incoming.memory.release();
  }

  /** Sets the request's caller, if the service has `auth`. */
  async authenticate(request: IncomingRequest, authorization = request.headers.authorization): Promise<void> {
    const { auth } = request.generation as CallRules;
    const inMetadata = auth?.header && takeAuthorization(request.metadata, auth.header);
    const own = auth?.header && (request.headers[auth.header] ?? inMetadata);
    if (inMetadata) inOwnHeader.set(request, { [auth.header!]: inMetadata });
    try {
      const check = (): Promise<Caller> => auth!.authenticate(authorization, own, request.peer);
      request.caller =
        auth && (await (auth.config.verifier ? this.pinned(request.generation, check) : check()));
    } catch (error) {
      if (error instanceof AuthError)
        this.service.metrics.rejected(error.status === 403 ? 'scope' : 'unauthenticated');
      throw error;
    }
  }

  /** Fails and logs a request that does not become a call. */
  async reject(request: IncomingRequest, handler: CallHandler, thrown: unknown): Promise<void> {
    const error = maskError(thrown, request.requestId, this.service.logger);
    this.#logRequest(request, handler, undefined);
    await this.#fail(request, handler, error, undefined);
    this.#logResponse(request, handler, undefined, error);
  }

  async #serve(
    request: IncomingRequest,
    handler: CallHandler,
    place: RunningCall | undefined,
    pin?: Pin,
  ): Promise<void> {
    const { config, filters } = request.generation as CallRules;
    const named = handler.target as Invocable | undefined;
    const target = named?.existsFor(request.caller) ? named : undefined;
    const method = asText(handler.method);
    const { protocol = config.protocol, kind = 'work' } = handler;
    request.onCall?.();
    const call = new RunningCall(this, request, protocol, method, target, kind);
    call.handler = handler;
    call.pin = pin;
    call.route = handler.route ?? target?.route ?? OTHER;
    const stream = (call.stream =
      handler.stream && new CallStream(call, handler.stream, this.service, this.load.unsent));
    const timeout = target?.timeout ?? (stream ? Math.min(0, config.timeout) : config.timeout);
    const observers = handler.continues ? [] : this.observers;
    const admission = place ? this.#succeed(call, place) : this.#admit(call, config, timeout);
    const { memory } = request;
    memory.hold();
    try {
      const known = named ? target !== undefined : handler.invoke !== undefined;
      const refusal = handler.refusal ?? (known ? target?.denial(request.caller) : unknownMethod(method));
      call.refusal = admission ?? refusal;

      let input: unknown;
      try {
        input = handler.decode(call);
        if (input instanceof Promise) input = await input;
        if (stream && !call.refusal) {
          // From here on it waits for its caller, and not for the event loop.
          call.maxWait = Infinity;
          const { authorization = request.headers.authorization } = handler;
          input = await stream.open({ ...inOwnHeader.get(request), ...request.headers, authorization });
        }
      } catch (error) {
        input = undefined;
        call.refusal ??= publicError(error, request.requestId);
      }
      // Filters get a tool's arguments, and the whole `params` of any other MCP request.
      call.hideMarked(input, protocol === 'mcp' && target?.kind !== 'tool' ? PARAMS : undefined);
      const text = call.requestText;
      call.refusal ??= weigh(text, memory);
      this.#logRequest(request, handler, text);

      let run = (): Promise<unknown> =>
        call.run(input, handler.continues ? [] : (target?.filters ?? filters), timeout, (inner) => {
          this.refuseIfOverloaded(call);
          return handler.invoke ? handler.invoke(inner, call) : target!.invoke(call, inner);
        });
      for (const observer of observers) {
        observer.started?.(call);
        if (observer.around) run = inside(observer, call, run);
      }
      let result = await run();
      if (stream) result = await stream.conclude(result);
      const sending = handler.respond(result, call);
      if (sending) await sending;
    } catch (thrown) {
      await this.#fail(request, handler, call.fail(thrown), call);
    }
    stream?.close();
    try {
      this.#logResponse(request, handler, call.responseText, call.error);
      call.end();
      for (const observer of observers) observer.ended(call);
    } catch (error) {
      this.service.logger.error('a call could not be recorded', { request_id: request.requestId, error });
    }
    const windingDown = call.windDown();
    if (windingDown) void windingDown.then(() => this.release(call));
    else this.release(call);
    call.unpin();
    // A method that ignores its signal still has its arguments.
    if (call.aborted && target && call.work) releaseAfter(call.work, memory);
    else memory.release();
  }

  /** Counts the call as running. Returns the refusal if the service is full, behind or stopping. */
  #admit(call: RunningCall, config: ServiceConfig, timeout: number): RpcError | undefined {
    if (call.kind === 'control') return undefined;
    const { backlog, requestMemory, unsent } = this.load;
    if (call.handler?.continues) {
      this.#countAsRunning(call, true);
      return undefined;
    }
    let reason: Rejection | undefined;
    if (requestMemory.isFull) reason = 'max_request_bytes';
    else if (unsent.isFull) reason = 'max_unsent_bytes';
    if (call.kind === 'work') {
      const { incoming, started } = call;
      call.maxWait = this.#maxWait(call, config, timeout);
      call.waited = incoming.waited + backlog.sinceArrival(incoming.received, started);
      if (this.admitted >= config.max_calls) reason = 'max_calls';
      else if (call.waited > call.maxWait) reason = 'max_wait';
      this.#countAsRunning(call, reason !== undefined);
    }
    return this.closed ? this.refuseWhileClosing() : reason && busy(this.service.metrics, reason);
  }

  /** Counts the call as running, on the terms of the place that was reserved for it. */
  #succeed(call: RunningCall, place: RunningCall): RpcError | undefined {
    if (call.kind === 'work') {
      [call.waited, call.maxWait] = [place.waited, place.maxWait];
      this.#countAsRunning(call, this.#overLimit.has(place));
    }
    if (place.aborted) call.abortSignal(place.aborted);
    return place.aborted ?? place.refusal;
  }

  /** For after an `await` on the way to the method: calls that were admitted together only now delay each other. */
  refuseIfOverloaded(call: RunningCall): void {
    if (call.kind !== 'work') return;
    const { backlog, unsent } = this.load;
    const { waited, received } = call.incoming;
    const now = performance.now();
    if (now - call.started > 1) {
      call.delayed = Math.max(call.delayed, waited + backlog.sinceArrival(received, now, 1) - call.waited);
      if (call.waited + call.delayed > call.maxWait) throw busy(this.service.metrics, 'max_wait');
    }
    if (unsent.isFull || (call.handler?.unsent?.() ?? 0) > unsent.limit / 2)
      throw busy(this.service.metrics, 'max_unsent_bytes');
  }

  #maxWait(call: RunningCall, { max_wait }: ServiceConfig, timeout: number): number {
    if (max_wait !== 0) return max_wait < 0 ? Infinity : max_wait;
    // The one client of a stdio server is alone in waiting, and has no other replica to try.
    if (this.load.overStdio) return Infinity;
    const given = call.timeoutGiven(timeout);
    return given === 0 ? WAIT.most : Math.min(WAIT.most, Math.max(WAIT.least, given * WAIT.share));
  }

  refuseWhileClosing(): RpcError {
    this.service.metrics.rejected('draining');
    return frameworkError(Code.Overload, 'The server is stopping. Retry in 1 s.', {
      status: 503,
      retryAfter: 1000,
    });
  }

  #countAsRunning(call: RunningCall, overLimit: boolean): void {
    call.slot = this.#running.add(call);
    this.load.backlog.callBegan();
    if (overLimit) this.#overLimit.add(call);
  }

  /** Stops counting a call as running. */
  release(call: RunningCall): void {
    if (this.#running.remove(call, call.slot)) this.load.backlog.callEnded();
    if (this.#overLimit.size > 0) this.#overLimit.delete(call);
    if (this.#running.size === 0 && this.#onIdle.length > 0)
      for (const wake of this.#onIdle.splice(0)) wake();
  }

  /** Resolves when no call is running. */
  idle(): Promise<void> {
    return this.#running.size === 0
      ? Promise.resolve()
      : new Promise((resolve) => this.#onIdle.push(resolve));
  }

  abortAll(): void {
    const reason = frameworkError(Code.System, 'The server stopped before the call finished.');
    for (const call of this.#running.list()) call.abort(reason);
  }

  async #fail(
    request: IncomingRequest,
    handler: CallHandler,
    failure: RpcError,
    call: Call | undefined,
  ): Promise<void> {
    try {
      await handler.fail(failure, call);
    } catch (error) {
      this.service.logger.error('a request could not be answered', { request_id: request.requestId, error });
    }
  }

  #logRequest(
    request: IncomingRequest,
    { logged, method, size }: CallHandler,
    text: string | undefined,
  ): void {
    if (logged) return;
    const accessLog = this.service.accessLogOf(request);
    if (!accessLog.enabled) return;
    const unread = size === undefined ? undefined : new DescribedBody('unread', size);
    const body = typeof text === 'string' ? textBody(text) : unread;
    accessLog.callIn(request.requestId, body, asText(method), asText(request.peer));
  }

  #logResponse(
    request: IncomingRequest,
    { logged }: CallHandler,
    text: string | undefined,
    error: RpcError | undefined,
  ): void {
    if (logged) return;
    const accessLog = this.service.accessLogOf(request);
    if (!accessLog.enabled) return;
    accessLog.callOut(request.requestId, textBody(!error && typeof text === 'string' ? text : ''), {
      duration: performance.now() - request.received,
      error: error && errorSummary(error),
      cause: error instanceof AuthError ? error.detail : undefined,
      caller: request.caller && asText(request.caller.id),
      realm: request.caller?.realm && asText(request.caller.realm),
      tenant: request.caller?.tenant && asText(request.caller.tenant),
      traceId: request.traceId,
      marked: request.marked,
    });
  }
}

/** The call runs exactly once, however often the observer calls `run`. */
function inside(observer: CallObserver, call: Call, run: () => Promise<unknown>): () => Promise<unknown> {
  return () => {
    let running: Promise<unknown> | undefined;
    observer.around!(call, () => void (running ??= run()));
    return (running ??= run());
  };
}

/** Counts a request's text against `max_request_bytes`, unless its transport has. Returns the refusal if there is no room. */
function weigh(text: string | undefined, memory: Lease): RpcError | undefined {
  const isUncounted = typeof text === 'string' && memory.bytes < leastWeight(text.length);
  return isUncounted ? memory.reserve(weightOf(text)) : undefined;
}

/** It keeps no hold on the call, so one whose method never returns can be collected. */
function releaseAfter(work: unknown, memory: Lease): void {
  let held = true;
  const release = (): void => {
    clearTimeout(timer);
    if (held) memory.release();
    held = false;
  };
  const timer = setTimeout(release, ABANDON_AFTER).unref();
  Promise.resolve(work).then(release, release);
}

/** A protocol may pass on whatever its client sent, and logs and observers take strings. */
function asText(value: unknown): string {
  return typeof value === 'string' ? value : typeof value === 'number' ? String(value) : `[${typeof value}]`;
}

export function unknownMethod(name: unknown): RpcError {
  return frameworkError(Code.NoMethod, `No method is named ${JSON.stringify(asText(name).slice(0, 200))}.`);
}

/** Returns what the caller may be told of a failure outside any call, and logs the rest. */
export function maskError(thrown: unknown, requestId: string, logger: Logger): RpcError {
  const error = publicError(thrown, requestId);
  if ('cause' in error) logger.error('request failed', { request_id: requestId, error: error.cause });
  return error;
}
