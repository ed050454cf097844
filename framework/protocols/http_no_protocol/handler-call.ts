import type { Call } from '../../call/call.ts';
import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import { pathOf } from '../../transport/http/web-server.ts';
import { runHandler, type HttpHandler } from './handler.ts';
import { fromHttpError, notFound } from './http-errors.ts';

/** A plain handler's exchange as a call. It lasts until the response is complete or the handler fails. */
export class HandlerCall {
  readonly #call: Call;
  /** Set while the filters wait for the handler. */
  #waiting: { resolve(value: undefined): void; reject(error: unknown): void } | undefined;
  #handlerRan = false;

  constructor(
    private readonly exchange: Exchange,
    private readonly handler: HttpHandler,
  ) {
    const { req, res, service, tap } = exchange;
    const call = service.calls.begin(exchange, service.config.protocol, pathOf(exchange.url));
    this.#call = exchange.context = call;
    call.route = exchange.route;
    res.setHeader('x-request-id', exchange.requestId);
    exchange.onClose = () => this.#closed();
    exchange.onInnerCall = () => {
      call.liftDeadline();
      service.calls.release(call);
    };
    tap.onHead = () => {
      call.liftDeadline();
      if (tap.isEventStream && req.method === 'GET') service.calls.release(call);
    };
  }

  async run(): Promise<void> {
    const { exchange } = this;
    const call = this.#call;
    try {
      this.#answer(await call.run({ req: exchange.req, res: exchange.res }, () => this.#invoke()));
    } catch (error) {
      exchange.fail(call.fail(error));
    } finally {
      this.#waiting = undefined;
      call.end();
    }
  }

  #invoke(): Promise<undefined> {
    const { req, res, closed } = this.exchange;
    return new Promise((resolve, reject) => {
      if (closed) return resolve(undefined);
      this.#handlerRan = true;
      this.#waiting = { resolve, reject };
      runHandler(
        this.handler,
        req,
        res,
        () => res.headersSent || this.#failed(notFound()),
        (error) => this.#failed(error),
      );
    });
  }

  #failed(thrown: unknown): void {
    const { exchange } = this;
    const { aborted } = this.#call;
    // Node's own functions wrap the reason of a signal in an AbortError.
    if (aborted && (thrown === aborted || (thrown as Error).cause === aborted)) return;
    const waiting = this.#waiting;
    if (!waiting) return this.#call.logger.error('handler failed after its response', { error: thrown });
    this.#waiting = undefined;
    const error = fromHttpError(thrown);
    // The response line is written when the response closes, which may be before the filters have unwound.
    if (exchange.res.writableEnded)
      exchange.error = error instanceof RpcError ? error : new RpcError(Code.Unknown, 'Internal error');
    waiting.reject(error);
  }

  #closed(): void {
    const { exchange } = this;
    const { res } = exchange;
    if (!res.writableEnded) {
      const gone = frameworkError(Code.Cancelled, 'The client went away.');
      if (res.headersSent) this.#call.abortSignal(gone);
      else this.#call.abort((exchange.error ??= gone));
    }
    const waiting = this.#waiting;
    this.#waiting = undefined;
    if (res.statusCode < 500 || !waiting) return waiting?.resolve(undefined);
    exchange.error ??= frameworkError(Code.System, `The handler answered with status ${res.statusCode}.`);
    waiting.reject(exchange.error);
  }

  /** Sends what a filter gave in the handler's place, or in place of its failure. */
  #answer(result: unknown): void {
    const { exchange } = this;
    const { res } = exchange;
    if (exchange.closed) return;
    if (res.headersSent) {
      if (this.#handlerRan) exchange.cutShort();
      return;
    }
    const bare = result === undefined || typeof result === 'string' || result instanceof Uint8Array;
    const body = bare ? (result ?? '') : JSON.stringify(result);
    if (this.#handlerRan) exchange.forgetBody();
    if (!res.hasHeader('content-type') && !(result instanceof Uint8Array))
      res.setHeader('content-type', `${bare ? 'text/plain' : 'application/json'}; charset=utf-8`);
    res.end(body);
    exchange.tap.seal();
  }
}
