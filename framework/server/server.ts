import type { Admin } from '../admin/admin.ts';
import { within } from '../runtime/timers.ts';
import type { Config, ConfigFile } from '../config/config.ts';
import { readConfig } from '../config/read-config.ts';
import { messageOf } from '../errors/rpc-error.ts';
import { formatProblem, StartupError, type Problem } from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import type { Logger } from '../log/logger.ts';
import type { Registry } from '../metrics/prom-client.ts';
import { Assembly, type Extension } from './assembly.ts';
import type { NamedService } from './named-service.ts';
import { shutDown } from './shutdown.ts';
import { onStopSignal } from './signals.ts';

export interface ServerOptions {
  /** The file. Defaults to `--conf` on the command line, then `mcp_config.yaml`, then `trpc_go.yaml`. */
  conf?: string;
  /** The YAML itself, in place of a file. */
  text?: string;
  /** The values of `${VARIABLES}`. Defaults to `process.env`. */
  env?: Record<string, string | undefined>;
  /** Filters, plugins, protocols and bindings, beside those that the file's modules export. */
  extensions?: readonly Extension[];
  /** Where the `console` log writer writes. Defaults to standard output. */
  console?: NodeJS.WritableStream;
}

export interface ServeOptions {
  /** False leaves SIGTERM and SIGINT to you. Otherwise either one closes the server and lets the process end. */
  signals?: boolean;
  /** False opens no service's port, for when `mcpHandler()` is mounted in a server of your own. */
  listen?: boolean;
}

export interface Server {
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
  /** Resolves once every service listens. Rejects with a `StartupError`, and then leaves nothing listening. */
  serve(options?: ServeOptions): Promise<void>;
  /** Finishes running calls and stops, within `max_close_wait_time`. */
  close(): Promise<void>;
}

/** Reads the file, loads its modules and sets up its plugins. Rejects with a `StartupError` that lists every mistake. */
export async function createServer(options: ServerOptions = {}): Promise<Server> {
  const { text, env, conf = text === undefined ? confArgument(process.argv) : undefined } = options;
  return RunningServer.create(readConfig({ conf, text, env }), options);
}

/** tRPC-Go's flag, which takes one dash or two. */
function confArgument(argv: readonly string[]): string | undefined {
  const index = argv.findIndex((argument) => /^--?conf(=|$)/.test(argument));
  return index < 0 ? undefined : (/=(.*)/.exec(argv[index]!)?.[1] ?? argv[index + 1]);
}

export class RunningServer implements Server {
  readonly closed: Promise<void>;
  #markClosed!: () => void;
  #preparing: Promise<void> | undefined;
  #starting: Promise<void> | undefined;
  #closing: Promise<void> | undefined;
  #serving = false;
  #releaseSignals: (() => void) | undefined;

  private constructor(readonly assembly: Assembly) {
    this.closed = new Promise((resolve) => (this.#markClosed = resolve));
  }

  static async create(
    file: ConfigFile,
    options: ServerOptions & { checkOnly?: boolean },
    stdioService?: number,
  ): Promise<RunningServer> {
    const server = new RunningServer(new Assembly(file, options.console ?? process.stdout, stdioService));
    await server.#orUndo(async () => {
      await server.assembly.assemble(options.extensions ?? []);
      // It will not start, so look for the remaining mistakes now and report them together.
      if (!server.#hasErrors) return;
      await server.#prepare();
      await server.#refuseIfErrors(!options.checkOnly);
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

  /** In the order of the file, and each once although several services inherit it. */
  get problems(): Problem[] {
    const distinct = new Map(this.assembly.problems.map((problem) => [formatProblem(problem), problem]));
    return [...distinct.values()].sort((a, b) => (a.line ?? 0) - (b.line ?? 0));
  }

  service(name: string): NamedService {
    const { services, file } = this.assembly;
    const service = services.find((candidate) => candidate.name === name);
    if (service) return service;
    const fix = chooseFrom(
      name,
      services.map((candidate) => candidate.name),
    );
    throw new StartupError([file.problem(['server', 'service'], `no service is named "${name}"`, fix)]);
  }

  /** Resolves every name without starting anything. */
  check(): Promise<void> {
    return this.#orUndo(async () => {
      await this.#prepare();
      await this.#refuseIfErrors(false);
    });
  }

  async serve({ signals = true, listen = true }: ServeOptions = {}): Promise<void> {
    if (this.#starting ?? this.#closing)
      throw new Error('A server serves once. Make another with createServer.');
    if (signals) this.#releaseSignals = onStopSignal(() => this.close());
    await this.#orUndo(() => (this.#starting = this.#start(listen)));
  }

  /** `callLimit` shortens the wait for running calls. */
  close(callLimit?: number): Promise<void> {
    return (this.#closing ??= (async () => {
      // A provider that never starts must not hold up the stop.
      await within(
        this.config.server.max_close_wait_time / 2,
        this.#starting?.catch(() => undefined),
      );
      await shutDown(this.assembly, this.#serving, callLimit);
      this.#releaseSignals?.();
      this.#markClosed();
    })());
  }

  get #hasErrors(): boolean {
    return this.assembly.problems.some(({ severity }) => severity === 'error');
  }

  /** With `probe`, the addresses that are in use are reported beside the other mistakes. */
  async #refuseIfErrors(probe: boolean): Promise<void> {
    if (!this.#hasErrors) return;
    if (probe) for (const service of this.assembly.services) await service.probe();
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

  #prepare(): Promise<void> {
    return (this.#preparing ??= (async () => {
      for (const part of this.assembly.stages) await part.prepare?.();
      for (const service of this.assembly.services) await service.prepare();
    })());
  }

  async #start(listen: boolean): Promise<void> {
    const { assembly } = this;
    const { file, problems, services } = assembly;
    const attempt = async (key: string[], fix: string, work: () => unknown): Promise<void> => {
      try {
        await work();
      } catch (error) {
        problems.push(
          ...(error instanceof StartupError ? error.problems : [file.problem(key, messageOf(error), fix)]),
        );
      }
    };
    await this.#prepare();
    await this.#refuseIfErrors(listen);
    await attempt(['plugins', 'log'], 'Give a file that this process may write.', () => assembly.logs.open());
    problems.push(...(await assembly.plugins.start()));
    for (const part of assembly.stages)
      await attempt(['server'], 'Correct its settings.', () => part.start?.());
    if (!this.#hasErrors) {
      await attempt(['server', 'service'], 'Correct the class, or what it connects to.', () =>
        assembly.injector.start(),
      );
      if (this.#closing) return;
      await attempt(['plugins', 'store'], 'Correct its settings, or what it connects to.', () =>
        assembly.changes.start(),
      );
      for (const { hosted } of services) {
        for (const part of hosted.stages)
          await attempt(['server', 'service'], 'Correct its settings.', () => part.start?.());
      }
    }
    await this.#refuseIfErrors(listen);
    if (this.#closing) return;
    if (listen) for (const service of services) await service.listen();
    await this.#refuseIfErrors(false);

    this.#serving = true;
    for (const problem of this.problems) this.logger.warn(formatProblem(problem).replace('\n ', ';'));
    for (const service of services) service.announce();
    for (const [name, url] of Object.entries(assembly.urls)) this.logger.info(`${name}: ${url}`);
    for (const part of assembly.stages) part.serving?.();
  }
}
