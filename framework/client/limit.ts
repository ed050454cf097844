import { setMaxListeners } from 'node:events';
import type { Context } from '../call/context.ts';
import { Timer } from '../runtime/timers.ts';
import { Code, frameworkError, RpcError } from '../errors/rpc-error.ts';
import { servedBy } from './client-call.ts';
import type { Waiting } from './link.ts';

/** The served call's own timer should fire first, so that its caller gets that call's code and not 102. */
const SLACK = 5;
/** The least time between looks at a clock that has stopped for a question. */
const WHILE_ASKING = 50;

type Note = Pick<Waiting, 'heldUp'>;

/** How long one backend call may take: its own timeout, or what is left of the call being served. */
export class Limit {
  /** Milliseconds, or undefined for no limit. */
  readonly length: number | undefined;
  /** On the clock of `performance.now()`. */
  readonly deadline: number | undefined;
  /** Whether `timeout` is the backend's, and not one call's. */
  isOfFile = false;
  readonly #inherited: boolean;

  constructor(
    private readonly backend: string,
    private readonly parent: Context | undefined,
    timeout: number,
    /** Whether the backend may ask the caller. The time until the answer does not count. */
    private readonly mayAsk = false,
  ) {
    const own = timeout > 0 ? timeout : Infinity;
    const served = servedBy(parent);
    const pause = served && served === parent ? served.pause : 0;
    const left = parent?.deadline === undefined ? Infinity : parent.deadline + pause - Date.now();
    this.#inherited = left < own;
    this.length = Math.min(own, left) === Infinity ? undefined : Math.min(own, left);
    this.deadline = this.length === undefined ? undefined : performance.now() + this.length;
  }

  /** Settles as `work` does, or with error 101, 102 or 161, and then tells `onStop`. `request` words a timeout. */
  race<T>(work: () => Promise<T>, onStop: (error: RpcError) => void, request?: Note): Promise<T> {
    // Making the signal of a served call, and listening to it, would add a tenth to the cost of an exposed call.
    const served = servedBy(this.parent);
    const signal = served ? undefined : this.parent?.signal;
    const reason = (): unknown => served?.aborted ?? signal?.reason;
    if (served?.aborted || signal?.aborted) return Promise.reject(this.#aborted(reason()));
    if (this.length !== undefined && this.length <= 0) return Promise.reject(this.#timedOut());
    return new Promise((resolve, reject) => {
      const release = (): void => {
        timer?.cancel();
        stopListening?.();
      };
      const stop = (error: RpcError): void => {
        release();
        reject(error);
        onStop(error);
      };
      const onAbort = (): void => stop(this.#aborted(reason(), request));
      const pausedBefore = this.mayAsk ? served?.pausedTime : undefined;
      const paused = (): number => (pausedBefore === undefined ? 0 : served!.pausedTime - pausedBefore);
      const left = (): number => this.deadline! + paused() - performance.now();
      const expire = (): void => {
        if (paused() > 0 && left() > 0) timer = new Timer(Math.max(left(), WHILE_ASKING), expire);
        else stop(this.#timedOut(request));
      };
      let timer =
        this.deadline === undefined
          ? undefined
          : new Timer(Math.max(0, left()) + (this.#inherited ? SLACK : 0), expire);
      const stopListening = served?.onAbort(onAbort) ?? (signal && listen(signal, onAbort));
      work().then(
        (value) => {
          release();
          resolve(value);
        },
        (error: unknown) => {
          // The backend was given this deadline too, and each protocol reports its passing in another way.
          if (this.deadline !== undefined && left() <= 1) return;
          release();
          reject(error);
        },
      );
    });
  }

  #timedOut(request?: Note, inherited = this.#inherited): RpcError {
    const { backend, length } = this;
    const note = request?.heldUp ? ` ${request.heldUp}` : '';
    const cutsTask = this.isOfFile && servedBy(this.parent)?.conversation?.isTask;
    const key = cutsTask ? ', which is its timeout under client.service and holds for a task too' : '';
    return inherited
      ? frameworkError(Code.ClientFullLinkTimeout, `The deadline passed while calling ${backend}.${note}`)
      : frameworkError(Code.ClientTimeout, `${backend} did not answer within ${length} ms${key}.${note}`);
  }

  #aborted(reason: unknown, request?: Note): RpcError {
    const late =
      reason instanceof RpcError && (reason.code === Code.Timeout || reason.code === Code.FullLinkTimeout);
    return late
      ? this.#timedOut(request, true)
      : frameworkError(Code.Cancelled, `The call of ${this.backend} was cancelled.`);
  }
}

function listen(signal: AbortSignal, listener: () => void): () => void {
  // One call may make any number of backend calls at once.
  setMaxListeners(0, signal);
  signal.addEventListener('abort', listener);
  return () => signal.removeEventListener('abort', listener);
}
