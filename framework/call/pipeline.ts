import type { ServiceConfig } from '../config/config.ts';
import { Code, frameworkError, type RpcError } from '../errors/rpc-error.ts';
import type { Logger } from '../log/logger.ts';
import type { Metrics } from '../metrics/metrics.ts';
import { Call, type CallKind, type Source, type Target } from './call.ts';
import type { Filter } from './filter.ts';
import { Roster } from '../runtime/roster.ts';

/** Sees every call of a server with its final outcome, for metrics, traces and the admin page. */
export interface CallObserver {
  /** Before the filters run. */
  started?(call: Call): void;
  /** After the answer has been written. */
  ended(call: Call): void;
}

/** The running calls of one service, and the rules that they share. */
export class Calls {
  readonly service: string;
  readonly timeout: number;
  readonly honoursCallerTimeout: boolean;
  filters: readonly Filter[] = [];
  /** Set when the server stops: new work is refused. */
  closed = false;

  readonly #limit: number;
  readonly #running = new Roster<Call>();
  /** Those of the running calls that were over the limit. They are drained, but take no slot. */
  readonly #turnedAway = new Set<Call>();
  #onIdle: (() => void)[] = [];

  constructor(
    config: ServiceConfig,
    readonly logger: Logger,
    private readonly metrics: Metrics,
    private readonly observers: readonly CallObserver[],
  ) {
    this.service = config.name;
    this.timeout = config.timeout;
    this.honoursCallerTimeout = !config.disable_request_timeout;
    this.#limit = config.max_calls;
    metrics.sample('berth_running_calls', { service: config.name }, () => this.running);
  }

  get running(): number {
    return this.#running.size;
  }

  /** The caller must `run` the call, and `end` it whatever happens. */
  begin(source: Source, protocol: string, method: string, target?: Target, kind: CallKind = 'work'): Call {
    source.onInnerCall?.();
    const call = new Call(this, source, protocol, method, target, kind);
    if (kind === 'control') return call;
    if (this.closed) {
      call.refuse(this.refuseWhileClosing());
    } else if (kind === 'work' && this.#running.size - this.#turnedAway.size >= this.#limit) {
      this.#turnedAway.add(call);
      this.metrics.rejected(this.service, 'max_calls');
      call.refuse(
        frameworkError(Code.Overload, 'The service is busy. Retry in 1 s.', {
          status: 429,
          retryAfter: 1000,
        }),
      );
    }
    if (kind === 'work') call.place = this.#running.add(call);
    return call;
  }

  refuseWhileClosing(): RpcError {
    this.metrics.rejected(this.service, 'draining');
    return frameworkError(Code.Overload, 'The server is stopping. Retry in 1 s.', {
      status: 503,
      retryAfter: 1000,
    });
  }

  started(call: Call): void {
    for (const observer of this.observers) observer.started?.(call);
  }

  /** Stops counting a call that has turned out to be a standing stream. */
  release(call: Call): void {
    this.#running.remove(call, call.place);
    if (this.#turnedAway.size > 0) this.#turnedAway.delete(call);
    if (this.#running.size === 0 && this.#onIdle.length > 0)
      for (const wake of this.#onIdle.splice(0)) wake();
  }

  ended(call: Call): void {
    for (const observer of this.observers) observer.ended(call);
    this.release(call);
  }

  idle(): Promise<void> {
    return this.#running.size === 0
      ? Promise.resolve()
      : new Promise((resolve) => this.#onIdle.push(resolve));
  }

  abortAll(): void {
    const reason = frameworkError(Code.System, 'The server stopped before the call finished.');
    for (const call of this.#running.list()) call.abort(reason);
  }
}
