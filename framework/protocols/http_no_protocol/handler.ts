import type { IncomingMessage, ServerResponse } from 'node:http';
import { types } from 'node:util';
import type { Context } from '../../call/context.ts';
import { RpcError } from '../../errors/rpc-error.ts';
import { exchangeOf } from '../../transport/http/exchange.ts';

/**
 * A Node request listener, an express router or an express app. It fails by throwing, rejecting, returning an
 * error, or passing one to `next`.
 */
export type HttpHandler<Req = IncomingMessage, Res = ServerResponse> = (
  req: Req,
  res: Res,
  next: (error?: unknown) => void,
) => unknown;

export interface HandlerOptions {
  /**
   * The handler runs its own calls, as MCP's does. The exchange is then logged, measured and authenticated, but it is
   * not itself a call, so no filter or timeout applies to it.
   */
  ownCalls?: boolean;
  /** Runs before sign-in, and may answer or call `next()`. It is the place for CORS. */
  beforeAuth?: HttpHandler<any, any>;
}

/** The call that a plain handler is running in. */
export function contextOf(req: IncomingMessage): Context {
  const context = exchangeOf(req)?.context;
  if (context === undefined)
    throw new Error('This request is not a call: it has ownCalls, or came through no service.');
  return context;
}

const isError = (value: unknown): boolean =>
  types.isNativeError(value) || value instanceof Error || value instanceof RpcError;

/** Runs a handler, and sends each of its ways to fail to `fail`. */
export function runHandler(
  handler: HttpHandler<any, any>,
  req: IncomingMessage,
  res: ServerResponse,
  pass: (signal?: unknown) => void,
  fail: (error: unknown) => void,
): void {
  const thrown = (error: unknown): void => fail(error || new Error(`The handler threw ${String(error)}.`));
  const returned = (value: unknown): void => {
    if (isError(value)) fail(value);
  };
  try {
    const result = handler(req, res, (error) =>
      !error || error === 'route' || error === 'router' ? pass(error) : fail(error),
    );
    if (typeof (result as Partial<Promise<unknown>> | undefined)?.then === 'function') {
      (result as Promise<unknown>).then(returned, thrown);
    } else if (result !== undefined) returned(result);
  } catch (error) {
    thrown(error);
  }
}
