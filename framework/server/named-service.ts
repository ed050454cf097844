import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:net';
import type { Filter } from '../call/filter.ts';
import type { KeyPath, ServiceConfig } from '../config/config.ts';
import { messageOf } from '../errors/rpc-error.ts';
import { StartupError } from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { Endpoint } from '../mcp/endpoint.ts';
import { McpHttp } from '../mcp/transports/http.ts';
import type { HandlerOptions, HttpHandler } from '../protocols/http_no_protocol/handler.ts';
import { NoProtocolServer } from '../protocols/http_no_protocol/no-protocol-server.ts';
import { Listener } from '../transport/listener.ts';
import type { Protocol, ProtocolServer } from '../transport/protocol.ts';
import { readTls } from '../transport/tls.ts';
import { WebServer } from '../transport/http/web-server.ts';
import { declarationsOf, serviceNameOf, type Class } from '../sources/classes/declarations.ts';
import type { HostedService } from '../service/hosted-service.ts';
import { bindAddress, checkAddress, earlierOwner } from '../service/address.ts';

/** A service of the file. Register on it before the server serves. */
export interface NamedService {
  readonly name: string;
  readonly config: ServiceConfig;
  /** Where it listens, once it does, such as `http://127.0.0.1:8080`. */
  readonly url: string | undefined;
  /** Serves `@Service` classes: as MCP on `http_no_protocol`, and as RPCs on `http` and `trpc`. */
  register(...classes: Class[]): this;
  /** Adds a filter inside those that the file lists. */
  filter(filter: Filter): this;
  /** Serves one exact path of an `http_no_protocol` service. */
  handle<Req = IncomingMessage, Res = ServerResponse>(
    path: string,
    handler: HttpHandler<Req, Res>,
    options?: HandlerOptions,
  ): this;
  /** Serves the paths that no `handle` took, as express's `use` does. The options apply to every path below the prefix. */
  use<Req = IncomingMessage, Res = ServerResponse>(
    handler: HttpHandler<Req, Res>,
    options?: HandlerOptions,
  ): this;
  use<Req = IncomingMessage, Res = ServerResponse>(
    prefix: string,
    handler: HttpHandler<Req, Res>,
    options?: HandlerOptions,
  ): this;
  /** MCP as a handler to mount in your own express app. Set `mcp.path` to where you mount it. */
  mcpHandler(): HttpHandler;
}

/** Joins a service to its protocol, to MCP and to its socket. */
export class BoundService implements NamedService {
  readonly name: string;
  readonly config: ServiceConfig;
  listener: Listener | undefined;
  /** Set once the service is prepared, if it speaks MCP. */
  endpoint: Endpoint | undefined;

  readonly #protocol: ProtocolServer | undefined;
  readonly #filters: Filter[] = [];
  #mounted: McpHttp | undefined;
  #prepared = false;

  constructor(
    readonly hosted: HostedService,
    protocols: ReadonlyMap<string, Protocol>,
  ) {
    ({ name: this.name, config: this.config } = hosted);
    if (hosted.overStdio) return;
    hosted.tls = readTls(hosted);
    const { protocol } = this.config;
    const known = protocols.get(protocol);
    if (known === undefined && protocol === 'restful') {
      const fix = 'Use http, which serves POST /<service>/<method>, or write routes on http_no_protocol.';
      hosted.report(['protocol'], 'the protocol "restful" is not supported', fix);
      return;
    }
    if (known === undefined) {
      hosted.report(['protocol'], `unknown protocol "${protocol}"`, chooseFrom(protocol, protocols.keys()));
      return;
    }
    try {
      const made = known.create(hosted);
      if (typeof made !== 'object' || 'then' in made)
        throw new Error('it must return an object, such as { server }');
      hosted.stages.push((this.#protocol = made));
    } catch (error) {
      this.#reportProtocol(error);
    }
  }

  get url(): string | undefined {
    return this.hosted.url;
  }

  register(...classes: Class[]): this {
    this.#mustBeUnprepared();
    for (const target of classes) {
      if (serviceNameOf(target) === undefined)
        throw new TypeError('register takes classes that are marked with @Service().');
      this.hosted.methods.addClass(target, []);
    }
    return this;
  }

  /** Takes the classes among the exports of the module at `key`. Gives whether there were any. */
  registerExports(exports: readonly unknown[], key: KeyPath): boolean {
    const classes = exports.filter((value) => serviceNameOf(value) !== undefined) as Class[];
    for (const target of classes) this.hosted.methods.addClass(target, key);
    for (const value of exports as Class[]) {
      if (
        declarationsOf(value).length === 0 ||
        classes.some((target) => target === value || target.prototype instanceof value)
      )
        continue;
      this.hosted.report(
        key,
        `${value.name} has decorated methods, but is not served`,
        'Mark it with @Service().',
        'warning',
      );
    }
    return classes.length > 0;
  }

  filter(filter: Filter): this {
    this.#mustBeUnprepared();
    if (typeof filter !== 'function') throw new TypeError('filter takes a function (ctx, request, next).');
    this.#filters.push(filter);
    return this;
  }

  handle(path: string, handler: HttpHandler<any, any>, options?: HandlerOptions): this {
    this.#routes()?.handle(path, handler, options);
    return this;
  }

  use(
    first: string | HttpHandler<any, any>,
    second?: HttpHandler<any, any> | HandlerOptions,
    third?: HandlerOptions,
  ): this {
    if (typeof first === 'string') this.#routes()?.use(first, second as HttpHandler, third);
    else this.#routes()?.use('/', first, second as HandlerOptions | undefined);
    return this;
  }

  mcpHandler(): HttpHandler {
    this.#routes();
    if (this.#mounted === undefined) this.#mustBeUnprepared();
    return (this.#mounted ??= new McpHttp((this.endpoint = new Endpoint(this.hosted)))).mountable;
  }

  /** Resolves every name and builds every table. Mistakes are reported, not thrown. */
  async prepare(): Promise<void> {
    const { hosted, config } = this;
    this.#prepared = true;
    const listed = config.filter.flatMap((name, i) => hosted.resolveFilter(name, ['filter', i]));
    hosted.calls.filters = [...listed, ...this.#filters];
    await hosted.methods.build();

    const web = this.#protocol instanceof NoProtocolServer;
    if (hosted.overStdio || (web && (config.mcp !== undefined || !hosted.methods.isEmpty)))
      this.endpoint ??= new Endpoint(hosted);
    if (web && this.endpoint) this.#registerMcp(this.endpoint);
    else if (config.mcp && this.#protocol) {
      hosted.report(
        ['mcp'],
        `MCP is not served on the protocol "${config.protocol}"`,
        'Set protocol: http_no_protocol.',
      );
    }
    for (const stage of hosted.stages) {
      try {
        await stage.prepare?.();
      } catch (error) {
        this.#reportProtocol(error);
      }
    }
    if (this.#protocol?.server) checkAddress(hosted);
  }

  async listen(): Promise<void> {
    const { hosted, config } = this;
    const protocol = this.#protocol;
    if (protocol?.server === undefined) return;
    this.listener = new Listener(protocol.server);
    const address = await bindAddress(hosted, this.listener);
    const scheme = protocol instanceof WebServer ? (hosted.tls ? 'https' : 'http') : config.protocol;
    hosted.url = address && `${config.network === 'unix' ? 'unix' : scheme}://${address}`;
  }

  /** Binds the address with a socket that serves nothing, to report it if it is taken. */
  async probe(): Promise<void> {
    if (this.hosted.overStdio || earlierOwner(this.hosted) || (this.#protocol && !this.#protocol.server))
      return;
    this.listener = new Listener(createServer((socket) => socket.destroy()));
    await bindAddress(this.hosted, this.listener);
  }

  /** Logs where the service can be reached. */
  announce(): void {
    const { hosted, url, endpoint } = this;
    if (url === undefined) return;
    const logger = hosted.shared.logs.logger();
    logger.info(`${this.name} is listening on ${url} (${this.config.protocol})`);
    if (endpoint && !this.#mounted) {
      const { public_url, path, transports } = endpoint.config;
      const base = public_url ?? (url.startsWith('unix') ? path : url + path);
      if (transports.includes('streamable')) logger.info(`  MCP over Streamable HTTP: ${base}`);
      if (transports.includes('sse')) logger.info(`  MCP over HTTP+SSE: ${base.replace(/\/$/, '')}/sse`);
    }
    const empty =
      this.#protocol instanceof NoProtocolServer ? this.#protocol.isEmpty : hosted.methods.isEmpty;
    if (empty && !this.#mounted) logger.warn(`${this.name} has nothing registered on it`);
  }

  #registerMcp(endpoint: Endpoint): void {
    const http = this.#mounted ?? new McpHttp(endpoint);
    const register = (path: string, handler: HttpHandler, options: HandlerOptions): void =>
      void this.handle(path, handler, options);
    try {
      http.register(this.#mounted ? (path, _, options) => this.#routes()?.expect(path, options) : register);
      http.publishMetadata(register);
      const hint = JSON.stringify({
        error: `Nothing is served at this path. MCP is at ${endpoint.config.path}.`,
      });
      if (!this.#mounted) this.#routes()!.notFoundBody = () => hint;
    } catch (error) {
      this.hosted.report(
        ['mcp', 'path'],
        (error as Error).message,
        'Move that handler, or set another mcp.path.',
      );
    }
  }

  #reportProtocol(error: unknown): void {
    if (error instanceof StartupError) return void this.hosted.shared.problems.push(...error.problems);
    this.hosted.report(
      ['protocol'],
      `the protocol "${this.config.protocol}" cannot serve it: ${messageOf(error)}`,
      "Correct the service's settings, or the protocol.",
    );
  }

  /** Undefined over stdio, and where the protocol is a mistake that has been reported. */
  #routes(): NoProtocolServer | undefined {
    if (this.#protocol === undefined || this.#protocol instanceof NoProtocolServer) return this.#protocol;
    throw new Error(
      `${this.name} has the protocol "${this.config.protocol}". HTTP handlers need http_no_protocol.`,
    );
  }

  #mustBeUnprepared(): void {
    if (this.#prepared)
      throw new Error(`${this.name} is already being served. Register on it before serve().`);
  }
}
