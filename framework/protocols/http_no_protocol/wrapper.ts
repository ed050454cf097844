import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';
import type { Exchange } from '../web/exchange.ts';
import { pathOf } from '../web/web-server.ts';
import { runHandler, type HandlerOptions, type HttpHandler } from './handler.ts';

export interface Route extends HandlerOptions {
  handler: HttpHandler<any, any>;
  /** The metric's label. */
  label: string;
}

export function notFound(): RpcError {
  return frameworkError(Code.NoMethod, 'Nothing is served at this path.');
}

/** The wrapped handler: takes an exchange through sign-in and filters to a handler, and turns failure into a reply. */
export function serveRoute(exchange: Exchange, route: Route): void {
  const { req, res, service } = exchange;
  exchange.route = route.label;
  const fail = (error: unknown): void => exchange.fail(exchange.mask(fromHttpError(error)));

  const handle = (): void => {
    if (exchange.closed) return;
    exchange.readMetadata();
    if (route.ownCalls) runHandler(route.handler, req, res, () => fail(notFound()), fail);
    else runAsCall(exchange, route.handler);
  };
  const authenticate = (): void => {
    // A preflight has no credentials. The handler must not see it, since it may not look at the method.
    if (req.method === 'OPTIONS' && 'access-control-request-method' in req.headers)
      return void res.writeHead(204).end();
    service
      .authenticate(req.headers.authorization)
      .then((caller) => {
        exchange.caller = caller;
        handle();
      })
      .catch(fail);
  };
  const proceed = (): void => {
    try {
      if (service.auth) authenticate();
      else handle();
    } catch (error) {
      fail(error);
    }
  };
  if (route.beforeAuth) runHandler(route.beforeAuth, req, res, proceed, fail);
  else proceed();
}

/** The exchange is the call. It lasts until the response is complete or the handler fails. */
function runAsCall(exchange: Exchange, handler: HttpHandler): void {
  const { req, res, service, tap } = exchange;
  const call = service.calls.begin(exchange, service.config.protocol, pathOf(exchange.url));
  exchange.context = call;
  res.setHeader('x-request-id', exchange.requestId);
  tap.onHead = () => {
    call.liftDeadline();
    if (tap.isEventStream && req.method === 'GET') service.calls.release(call);
  };

  let settle: { resolve(value: undefined): void; reject(error: unknown): void } | undefined;
  let settled = false;
  const fail = (thrown: unknown): void => {
    if (settled) {
      if (thrown !== call.aborted) call.logger.error('handler failed after its response', { error: thrown });
      return;
    }
    settled = true;
    const error = fromHttpError(thrown);
    // The response line is written when the response closes, which may be before the filters have unwound.
    if (res.writableEnded)
      exchange.error = error instanceof RpcError ? error : new RpcError(Code.Unknown, 'Internal error');
    settle!.reject(error);
  };
  exchange.onClose = () => {
    const gone = res.writableEnded ? undefined : frameworkError(Code.Cancelled, 'The client went away.');
    if (gone && !res.headersSent) call.abort((exchange.error ??= gone));
    else if (gone) call.abortSignal(gone);
    if (settled) return;
    settled = true;
    if (res.statusCode < 500) return settle?.resolve(undefined);
    exchange.error ??= frameworkError(Code.System, `The handler answered with status ${res.statusCode}.`);
    settle?.reject(exchange.error);
  };

  const run = (): Promise<undefined> =>
    new Promise((resolve, reject) => {
      if (settled) return resolve(undefined);
      settle = { resolve, reject };
      runHandler(handler, req, res, () => fail(notFound()), fail);
    });
  void call
    .run({ req, res }, run)
    .then((result) => {
      // A filter answered in the handler's place.
      if (exchange.closed || res.headersSent) return;
      const bare = result === undefined || typeof result === 'string';
      const body = bare ? (result ?? '') : JSON.stringify(result);
      if (!res.hasHeader('content-type'))
        res.setHeader('content-type', `${bare ? 'text/plain' : 'application/json'}; charset=utf-8`);
      res.end(body);
    })
    .catch((error: unknown) => exchange.fail(call.fail(error)))
    .finally(() => {
      settled = true;
      call.route = exchange.route;
      call.end();
    });
}

/** express middleware reports a bad request as an error with a 4xx `status`. */
function fromHttpError(error: unknown): unknown {
  const { status, expose } = (error ?? {}) as { status?: unknown; expose?: unknown };
  if (error instanceof RpcError || typeof status !== 'number' || status < 400 || status > 499) return error;
  if (expose !== true && (error as Error).name !== 'URIError') return error;
  const code = status === 401 || status === 403 ? Code.Auth : status === 404 ? Code.NoMethod : Code.Decode;
  // A JSON parser's message quotes the body.
  const message =
    (error as Error).name === 'SyntaxError' ? 'The body cannot be parsed.' : (error as Error).message;
  return frameworkError(code, message, { status });
}
