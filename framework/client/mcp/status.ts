// Whether an upstream is up, and the counts of its connections, for the log, the metrics and the admin port.
import type { RpcError } from '../../errors/rpc-error.ts';
import type { Logger } from '../../log/logger.ts';
import { throttled } from '../../log/throttle.ts';
import type { Metrics } from '../../metrics/metrics.ts';
import type { Connection } from './connection.ts';
import type { EndReason, Slot, StartReason } from './slot.ts';
import type { UpstreamState } from './upstream.ts';

export class Status {
  state: UpstreamState['state'] = 'unused';
  /** When `state` last changed, in milliseconds since the epoch. */
  since = Date.now();
  /** The last failure, while it is not up. */
  reason: string | undefined;
  readonly #logLoss: ReturnType<typeof throttled>;
  readonly #logFailure: ReturnType<typeof throttled>;

  constructor(
    private readonly backend: string,
    private readonly logger: Logger,
    private readonly metrics: Metrics,
    /** The slot that alone decides, if there is one. */
    private readonly witness: () => Slot | undefined,
  ) {
    this.#logLoss = throttled(logger, 'warn', 'a connection to an upstream was lost');
    this.#logFailure = throttled(logger, 'warn', "a caller's connection to an upstream cannot be made");
  }

  started(reason: StartReason): void {
    this.metrics.instruments?.upstreamStarts.inc({ backend: this.backend, reason });
    if (this.state === 'unused') this.#become('starting');
  }

  ended(reason: EndReason): void {
    this.metrics.instruments?.upstreamEnds.inc({ backend: this.backend, reason });
  }

  refusedCall(reason: 'max_calls' | 'max_isolated' | 'no_identity'): void {
    this.metrics.instruments?.upstreamRefusedCalls.inc({ backend: this.backend, reason });
  }

  /** `method` is the upstream's own text. */
  refusedQuestion(method: string): void {
    const kind = /^(elicitation|sampling|roots)\//.exec(method)?.[1] ?? 'other';
    this.metrics.instruments?.upstreamRefusedQuestions.inc({ backend: this.backend, kind });
  }

  listsChanged(): void {
    this.metrics.instruments?.upstreamListChanges.inc({ backend: this.backend });
  }

  up(slot: Slot, { revision, transport }: Connection): void {
    if (!this.#decides(slot) || this.state === 'up') return;
    const fields = { revision: revision.name, transport };
    if (this.state === 'starting' || this.state === 'unused')
      this.logger.info('an upstream is connected', fields);
    else this.logger.info('an upstream is back', { ...fields, after_ms: Date.now() - this.since });
    this.#become('up');
  }

  lost(slot: Slot, error: RpcError): void {
    this.#logLoss({ caller: slot.owner?.call.caller?.id, reason: error.message });
    if (slot === this.witness()) this.#become('restarting', error);
  }

  /** One caller was refused, which says nothing of how it is for others. */
  unproven(): void {
    if (this.state === 'starting') this.#become('unused');
  }

  down(slot: Slot, error: RpcError): void {
    if (!this.#decides(slot)) this.#logFailure({ caller: slot.owner?.call.caller?.id, error });
    else if (this.state === 'down') this.reason = error.message;
    else {
      this.logger.error('an upstream is down', { reason: error.message, error: error.cause });
      this.#become('down', error);
    }
  }

  #decides(slot: Slot): boolean {
    return (this.witness() ?? slot) === slot;
  }

  #become(state: UpstreamState['state'], error?: RpcError): void {
    this.state = state;
    this.since = Date.now();
    this.reason = error?.message;
  }
}
