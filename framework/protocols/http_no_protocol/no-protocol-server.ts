import { createRequire } from 'node:module';
import type { Express, Request } from 'express';
import type { HostedService } from '../../service/hosted-service.ts';
import { exchangeOf, type Exchange } from '../web/exchange.ts';
import { pathOf, WebServer } from '../web/web-server.ts';
import { runHandler, type HandlerOptions, type HttpHandler } from './handler.ts';
import { notFound, serveRoute, type Route } from './wrapper.ts';

/** `http_no_protocol`: a path is looked up exactly, and then falls to one express app. */
export class NoProtocolServer extends WebServer {
  readonly #exact = new Map<string, Route>();
  #app: Express | undefined;
  #catchAll: Route | undefined;

  constructor(private readonly service: HostedService) {
    super(service, (exchange) => this.#serve(exchange));
  }

  get isEmpty(): boolean {
    return this.#exact.size === 0 && this.#catchAll === undefined;
  }

  handle(path: string, handler: HttpHandler<any, any>, options: HandlerOptions = {}): void {
    if (typeof path !== 'string' || !path.startsWith('/') || typeof handler !== 'function') {
      throw new TypeError(
        'handle takes a path that starts with /, then a handler. For all paths, call use(handler).',
      );
    }
    // Clients send a path that is not ASCII in its encoded form.
    const encoded = path.replaceAll(/[^!-~]+/g, encodeURIComponent);
    if (this.#exact.has(encoded)) throw new Error(`${this.service.name} already has a handler for ${path}.`);
    this.#exact.set(encoded, { ...options, handler, label: path });
  }

  use(path: string, handler: HttpHandler<any, any>, options: HandlerOptions = {}): void {
    if (typeof handler !== 'function')
      throw new TypeError('use takes a handler, an express router or an express app.');
    this.#app ??= (createRequire(import.meta.url)('express') as () => Express)().disable('x-powered-by');
    this.#catchAll = { ...this.#catchAll, ...options, handler: this.#app, label: '*' };
    if (handler.length === 4) return void this.#app.use(path, handler);

    const prefix = path.replace(/\/$/, '');
    this.#app.use(path, (req, res, next) => {
      labelByRoute(req, prefix);
      runHandler(handler, req, res, next, next);
    });
  }

  #serve(exchange: Exchange): void {
    const route = this.#exact.get(pathOf(exchange.url)) ?? this.#catchAll;
    if (route) serveRoute(exchange, route);
    else exchange.fail(notFound());
  }
}

/** express sets `req.route` when one of a router's routes matches. Its pattern is a bounded label; the URL is not. */
function labelByRoute(req: Request, prefix: string): void {
  const exchange = exchangeOf(req)!;
  let route: { path?: unknown } | undefined = req.route as undefined;
  exchange.route = `${prefix}/*`;
  Object.defineProperty(req, 'route', {
    configurable: true,
    enumerable: true,
    get: () => route,
    set: (matched: typeof route) => {
      route = matched;
      if (typeof matched?.path === 'string') exchange.route = prefix + matched.path;
    },
  });
}
