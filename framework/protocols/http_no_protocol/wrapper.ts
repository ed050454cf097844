import type { Exchange } from '../../transport/http/exchange.ts';
import { HandlerCall } from './handler-call.ts';
import { runHandler, type HandlerOptions, type HttpHandler } from './handler.ts';
import { fromHttpError, notFound } from './http-errors.ts';

export interface Route extends HandlerOptions {
  handler: HttpHandler<any, any>;
  /** The metric's label. */
  label: string;
}

/** The wrapped handler: takes an exchange through sign-in and filters to a handler, and turns failure into a reply. */
export function serveRoute(exchange: Exchange, route: Route): void {
  const { req, res, service } = exchange;
  exchange.route = route.label;
  const fail = (error: unknown): void => exchange.fail(exchange.mask(fromHttpError(error)));

  const handle = (): void => {
    if (exchange.closed) return;
    exchange.readMetadata();
    if (route.ownCalls) runHandler(route.handler, req, res, () => res.headersSent || fail(notFound()), fail);
    else void new HandlerCall(exchange, route.handler).run();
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
