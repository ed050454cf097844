import { AsyncResource } from 'node:async_hooks';
import type { ServiceIdentifier } from 'inversify';
import type { Admin } from '../admin/admin.ts';
import type { Config, ConfigFile } from '../config/config.ts';
import type { ConfigChange } from '../config/differences.ts';
import { readConfig } from '../config/read-config.ts';
import {
  distinctProblems,
  formatProblem,
  hasErrors,
  StartupError,
  type Problem,
} from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import type { Logger } from '../log/logger.ts';
import type { Endpoint } from '../mcp/endpoint.ts';
import type { Registry } from '../metrics/prom-client.ts';
import { NoProtocolServer } from '../protocols/http_no_protocol/no-protocol-server.ts';
import { advance } from '../runtime/lifecycle.ts';
import { within } from '../runtime/timers.ts';
import type { HostedService } from '../service/hosted-service.ts';
import type { LaunchMode } from '../sources/classes/launch.ts';
import { Assembly, type Extension } from './assembly.ts';
import { checkListeners, probeListeners, type UsableListener } from './listeners.ts';
import type { NamedService } from './named-service.ts';
import { preload } from './preload.ts';
import { shutDown } from './shutdown.ts';
import { onReloadSignal, onStopSignal } from './signals.ts';

export interface ServerOptions {
  /** The file. Defaults to `--conf` on the command line, then `mcp_config.yaml`, then `trpc_go.yaml`. */
  conf?: string;
  /** The YAML itself, in place of a file. */
  text?: string;
  /** Files that are merged over it, in this order. */
  overlay?: string | readonly string[];
  /** The values of `${VARIABLES}`. Defaults to `process.env`. */
  env?: Record<string, string | undefined>;
  /** Files with the variables that `env` lacks. They are not written to `process.env`. */
  envFile?: string | readonly string[];
  /** Filters, plugins, protocols and bindings, beside those that the file's modules export. */
  extensions?: readonly Extension[];
  /** Where the `console` log writer writes. Defaults to standard output. */
  console?: NodeJS.WritableStream;
}

export interface ServeOptions {
  /** False leaves signals to you. Otherwise SIGHUP reloads, and SIGTERM, SIGINT or SIGUSR2 ends the server and the process. */
  signals?: boolean;
  /** False opens no service's port, for when `mcpHandler()` is mounted in a server of your own. */
  listen?: boolean;
}

export interface Server {
  /** The configuration that serves now. */
  readonly config: Config;
  readonly logger: Logger;
  /** The server's Prometheus registry. */
  readonly registry: Registry;
  /** The URLs of the `metrics` and `admin` listeners, once they listen. */
  readonly urls: Readonly<Record<string, string | undefined>>;
  /** Adds routes and health checks to the admin port. */
  readonly admin: Admin;
  /** Resolves when the server has stopped. */
  readonly closed: Promise<void>;
  /** The service of that name in the file. */
  service(name: string): NamedService;
  /** The instance that the server's classes share, once it has started. It throws rather than make one. */
  get<T>(token: ServiceIdentifier<T>): T;
  /** Resolves once every service listens. Rejects with a `StartupError`, and then leaves nothing listening. */
  serve(options?: ServeOptions): Promise<void>;
  /** Reads the file again and applies it. Rejects with a `StartupError`, and then nothing has changed. */
  reload(): Promise<ConfigChange[]>;
  /** Finishes running calls and stops, within `max_close_wait_time`. */
  close(): Promise<void>;
}

/** Reads the file, loads its modules and sets up its plugins. Rejects with a `StartupError` that lists every mistake. */
export async function createServer(options: ServerOptions = {}): Promise<Server> {
  const {
    text,
    overlay,
    env,
    envFile,
    conf = text === undefined ? confArgument(process.argv) : undefined,
  } = options;
  return RunningServer.create(readConfig({ conf, text, overlay, env, envFile }), options);
}

/** tRPC-Go's flag, which takes one dash or two. */
function confArgument(argv: readonly string[]): string | undefined {
  const index = argv.findIndex((argument) => /^--?conf(=|$)/.test(argument));
  return index < 0 ? undefined : (/=(.*)/.exec(argv[index]!)?.[1] ?? argv[index + 1]);
}

export class RunningServer implements Server {
  readonly closed: Promise<void>;
  /** The server stops in the async context that made it, not in that of a call which asks it to. */
  readonly #scope = new AsyncResource('BerthServer');
  #markClosed!: () => void;
  #preparing: Promise<UsableListener[]> | undefined;
  #starting: Promise<void> | undefined;
  #closing: Promise<void> | undefined;
  #serving = false;
  #started = false;
  #releaseSignals: (() => void)[] = [];

  private constructor(readonly assembly: Assembly) {
    this.closed = new Promise((resolve) => (this.#markClosed = resolve));
  }

  static async create(
    file: ConfigFile,
    options: ServerOptions & { checkOnly?: boolean; mode?: LaunchMode },
    stdioService?: number,
  ): Promise<RunningServer> {
    const mode = options.mode ?? (stdioService === undefined ? 'serve' : 'stdio');
    const server = new RunningServer(
      new Assembly(file, options.console ?? process.stdout, mode, stdioService),
    );
    await server.#orUndo(async () => {
      await server.assembly.assemble(options.extensions ?? []);
      // It will not start, so look for the remaining mistakes now and report them together.
      if (server.#hasErrors && !options.checkOnly) await server.#refuseIfErrors(await server.#prepare(true));
    });
    return server;
  }

  get config(): Config {
    return this.assembly.file.config;
  }
  get logger(): Logger {
    return this.assembly.logs.logger();
  }
  get registry(): Registry {
    return this.assembly.metrics.registry;
  }
  get admin(): Admin {
    return this.assembly.admin;
  }
  get urls(): Server['urls'] {
    return this.assembly.urls;
  }

  get isClosing(): boolean {
    return this.#closing !== undefined;
  }

  /** MCP on the one service of a server that serves over stdio, once it does. */
  get stdioEndpoint(): Endpoint {
    return this.assembly.mcpOf(this.assembly.services[0]!).endpoint!;
  }

  get problems(): Problem[] {
    const { problems, services } = this.assembly;
    return distinctProblems([...problems, ...services.flatMap(({ generation }) => generation.problems)]);
  }

  service(name: string): NamedService {
    const { named, file } = this.assembly;
    const service = named.find((candidate) => candidate.name === name);
    if (service) return service;
    const fix = chooseFrom(
      name,
      named.map((candidate) => candidate.name),
    );
    throw new StartupError([file.problem(['server', 'service'], `no service is named "${name}"`, fix)]);
  }

  get<T>(token: ServiceIdentifier<T>): T {
    return this.assembly.injector.get(token);
  }

  /** Resolves every name without starting anything. `inspect` may report more, given the listeners that do not clash. */
  check(inspect?: (listeners: UsableListener[]) => void): Promise<void> {
    return this.#orUndo(async () => {
      const listeners = await this.#prepare(true);
      inspect?.(listeners);
      await this.#refuseIfErrors();
    });
  }

  /** `beforeCalls` is called once everything has started, just before the services listen. */
  async serve({ signals = true, listen = true }: ServeOptions = {}, beforeCalls?: () => void): Promise<void> {
    if (this.#starting ?? this.#closing)
      throw new Error('A server serves once. Make another with createServer.');
    if (signals)
      this.#releaseSignals = [onStopSignal(() => this.close()), onReloadSignal(() => this.#reloadAtSignal())];
    await this.#orUndo(() => (this.#starting = this.#start(listen, beforeCalls)));
  }

  async reload(): Promise<ConfigChange[]> {
    // A plugin that waited for a reload in `serving` would wait for itself.
    if (!this.#started) throw new Error('The server has not started yet. Await serve() first.');
    return (await this.assembly.reloader.reload('program')).changes;
  }

  /** `callLimit` shortens the wait for running calls. */
  close(callLimit?: number): Promise<void> {
    return (this.#closing ??= this.#scope.runInAsyncScope(async () => {
      this.assembly.reloader.stop();
      this.assembly.clients.stopWaiting();
      // A provider that never starts must not hold up the stop.
      await within(
        this.config.server.max_close_wait_time / 2,
        this.#starting?.catch(() => undefined),
      );
      await shutDown(this.assembly, this.#serving, callLimit);
      for (const release of this.#releaseSignals) release();
      this.#markClosed();
    }));
  }

  /** The reloader logs a refusal itself. */
  #reloadAtSignal(): void {
    this.assembly.reloader.reload('SIGHUP').catch((error: unknown) => {
      if (!(error instanceof StartupError) && !this.#closing)
        this.logger.error('the reload failed', { error });
    });
  }

  get #hasErrors(): boolean {
    return hasErrors(this.problems);
  }

  /** Those of the `unbound` addresses that are in use are reported beside the other mistakes. */
  async #refuseIfErrors(unbound: readonly UsableListener[] = []): Promise<void> {
    if (!this.#hasErrors) return;
    if (!this.#closing) await probeListeners(unbound);
    throw new StartupError(this.problems);
  }

  async #orUndo(work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  #prepare(listen: boolean): Promise<UsableListener[]> {
    return (this.#preparing ??= this.assembly.prepare().then(() => checkListeners(this.assembly, listen)));
  }

  async #start(listen: boolean, beforeCalls?: () => void): Promise<void> {
    const { assembly } = this;
    const { problems, services } = assembly;
    const notClosing = (): boolean => this.#closing === undefined;
    const listeners = await this.#prepare(listen);
    await this.#refuseIfErrors(listeners);

    const { infrastructure, instances, serviceParts } = assembly;
    await advance(infrastructure, 'start', problems, notClosing);
    // Users' classes may rely on all that came before them, so none starts after a failure.
    await advance(instances, 'start', problems, () => notClosing() && !hasErrors(problems));
    if (!hasErrors(problems)) await advance(serviceParts, 'start', problems, notClosing);
    await this.#refuseIfErrors(listeners.filter(({ isService }) => isService));
    await preload(assembly);
    if (this.#closing) return;
    beforeCalls?.();
    if (listen) for (const service of services) await service.listen();
    await this.#refuseIfErrors();

    this.#serving = true;
    // Over stdio nothing listens, and a plugin must not publish or withdraw the address of a real server.
    if (!assembly.overStdio)
      await advance([...infrastructure, ...serviceParts], 'serving', problems, notClosing);
    await this.#refuseIfErrors();
    for (const problem of this.problems) this.logger.warn(formatProblem(problem).replace('\n ', ';'));
    for (const service of services) this.#announce(service);
    for (const [name, url] of Object.entries(assembly.urls)) this.logger.info(`${name}: ${url}`);
    this.#started = true;
    assembly.reloader.start(this.problems);
  }

  /** Logs where a service can be reached. */
  #announce(service: HostedService): void {
    const { name, url, config, protocol } = service;
    if (url === undefined) return;
    const mcp = this.assembly.mcpOf(service);
    this.logger.info(`${name} is listening on ${url} (${config.protocol})`);
    const routes = protocol instanceof NoProtocolServer ? protocol.announcements() : [];
    for (const line of [...mcp.announcements(), ...routes]) this.logger.info(`  ${line}`);
    const empty = protocol instanceof NoProtocolServer ? protocol.isEmpty : !service.hasSources;
    if (empty && !mcp.isInUsersApp) this.logger.warn(`${name} has nothing registered on it`);
  }
}
