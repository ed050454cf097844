import type { ContainerModule } from 'inversify';
import { Admin } from '../admin/admin.ts';
import { callMetrics } from '../call/call-metrics.ts';
import type { CallObserver } from '../call/pipeline.ts';
import { NamedFilter, type Filter } from '../call/filter.ts';
import { requestIds } from '../call/request-id.ts';
import { Scheme } from '../client/scheme.ts';
import type { ConfigFile } from '../config/config.ts';
import { messageOf } from '../errors/rpc-error.ts';
import type { Problem } from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { builtInFilters } from '../builtins/filters.ts';
import { AccessLog } from '../log/access-log.ts';
import { Logger } from '../log/logger.ts';
import { Logs } from '../log/logs.ts';
import { Metrics } from '../metrics/metrics.ts';
import { promClient } from '../metrics/prom-client.ts';
import { PluginRunner } from '../plugin/plugin-runner.ts';
import { Plugin } from '../plugin/plugin.ts';
import { BUILT_IN_PLUGINS } from '../builtins/index.ts';
import type { BuiltInHost, PluginHost } from '../plugin/host.ts';
import { Protocol } from '../transport/protocol.ts';
import { ChangeFeed, Changes } from '../method/changes.ts';
import { HostedService, type Shared, type Stages } from '../service/hosted-service.ts';
import { Injector } from '../sources/classes/injector.ts';
import { isContainerModule } from '../sources/classes/watch-bindings.ts';
import { MemoryStore } from '../store/memory-store.ts';
import type { Store } from '../store/store.ts';
import { attachAdmin } from './admin.ts';
import { attachBackends } from '../client/backends.ts';
import { loadModules, type Loaded } from './modules.ts';
import { BoundService } from './named-service.ts';
import { BUILT_IN_PROTOCOLS } from './protocols.ts';

/** What `defineFilter`, `definePlugin` and `defineProtocol` give, or an inversify module of bindings. */
export type Extension = NamedFilter | Plugin<PluginHost> | Protocol | Scheme | ContainerModule;

/** The parts of one server, made from its file. Nothing here opens a port or makes a user's class. */
export class Assembly implements Shared {
  readonly logs: Logs;
  readonly metrics = new Metrics();
  store: Store = new MemoryStore();
  readonly changes = new ChangeFeed(() => this.store);
  readonly injector = new Injector();
  readonly observers: CallObserver[] = [callMetrics(this.metrics)];
  readonly filters = { server: new Map<string, Filter>(), client: new Map<string, Filter>() };
  readonly schemes = new Map<string, Scheme>();
  readonly problems: Problem[];
  readonly nextRequestId = requestIds();
  readonly plugins: PluginRunner<BuiltInHost>;
  readonly services: BoundService[] = [];
  readonly admin: Admin;
  /** Parts of the whole server, such as the admin port. They are prepared and started before the services, and closed after them. */
  readonly stages: (Stages & { serving?(): void })[] = [];
  /** The URLs of listeners that are not services, by name. */
  readonly urls: Record<string, string> = {};

  readonly #protocols = new Map<string, Protocol>();
  readonly #knownPlugins: Plugin<BuiltInHost>[] = [];
  readonly #taken = new Set<unknown>();

  /** `stdioService` is the index of the one service to serve, over stdio. */
  constructor(
    readonly file: ConfigFile,
    console: NodeJS.WritableStream,
    private readonly stdioService?: number,
  ) {
    this.problems = file.problems.filter(
      ({ key = '' }) => stdioService === undefined || mattersOverStdio(key, stdioService),
    );
    this.plugins = new PluginRunner(file);
    const onDrop = (logger: string, writer: string, lines: number): void =>
      this.metrics.instruments?.droppedLines.inc({ logger, writer }, lines);
    this.logs = new Logs({ console, secrets: file.secrets, onDrop });
    this.metrics.sample('berth_store_up', {}, () => Number(this.store.healthy));
    this.#configureLogs();
    this.admin = attachAdmin(this);
  }

  get overStdio(): boolean {
    return this.stdioService !== undefined;
  }

  /** Loads the modules, sets up the plugins and makes the services. Of extensions with one name, the last wins. */
  async assemble(extensions: readonly Extension[]): Promise<void> {
    const { file, problems } = this;
    const { server } = file.config;
    const declared = [...server.service.entries()].filter(
      ([index]) => (this.stdioService ?? index) === index,
    );
    const own = await loadModules(file, ['server', 'modules'], server.modules, problems);
    const perService: Loaded[][] = [];
    for (const [index, { modules }] of declared) {
      perService.push(await loadModules(file, ['server', 'service', index, 'modules'], modules, problems));
    }

    const builtIn = [
      ...builtInFilters(file.config, this.metrics, this.#show),
      ...BUILT_IN_PLUGINS,
      ...BUILT_IN_PROTOCOLS,
    ];
    for (const value of [...builtIn, ...[own, ...perService].flat().flatMap(({ exports }) => exports)])
      await this.#take(value);
    for (const extension of extensions) {
      if (await this.#take(extension)) continue;
      throw new TypeError(
        'extensions takes ContainerModules, and what defineFilter, definePlugin and defineProtocol give.',
      );
    }
    this.#offerOwnTokens();
    await attachBackends(this);
    problems.push(...(await this.plugins.setup(this.#knownPlugins, this.#pluginHost())));

    for (const [i, [index, config]] of declared.entries()) {
      const service = new BoundService(new HostedService(config, index, this), this.#protocols);
      this.services.push(service);
      this.#register(service, perService[i]!);
      if (this.logs.names.includes(config.access_log.logger)) continue;
      const { logger } = config.access_log;
      service.hosted.report(
        ['access_log', 'logger'],
        `no logger is named "${logger}"`,
        chooseFrom(logger, this.logs.names),
      );
    }
  }

  #register(service: BoundService, modules: readonly Loaded[]): void {
    const useful = new Set<number>();
    for (const { index, exports } of modules) {
      if (
        service.registerExports(exports, ['modules', index]) ||
        exports.some((value) => this.#taken.has(value))
      )
        useful.add(index);
    }
    for (const index of new Set(modules.map((module) => module.index))) {
      if (useful.has(index)) continue;
      service.hosted.report(
        ['modules', index],
        'it exports no @Service class',
        'Export the class, and mark it with @Service().',
      );
    }
  }

  /** Gives whether the value is an extension. */
  async #take(value: unknown): Promise<boolean> {
    if (this.#taken.has(value)) return true;
    if (value instanceof NamedFilter) this.filters[value.side].set(value.name, value.filter);
    else if (value instanceof Protocol) this.#protocols.set(value.name, value);
    else if (value instanceof Scheme) this.schemes.set(value.name, value);
    else if (value instanceof Plugin) this.#knownPlugins.push(value as Plugin<BuiltInHost>);
    else if (isContainerModule(value)) {
      await this.injector.load(value).catch((error: unknown) => {
        const message = `a ContainerModule cannot be loaded: ${messageOf(error)}`;
        this.problems.push(this.file.problem(['server'], message, 'Correct its bindings.'));
      });
    } else return false;
    this.#taken.add(value);
    return true;
  }

  #configureLogs(): void {
    for (const [name, outputs] of Object.entries(this.file.config.plugins.log ?? {})) {
      const usable = outputs.filter(({ writer }, i) => {
        if (writer === 'console' || writer === 'file') return true;
        const key = ['plugins', 'log', name, i, 'writer'];
        this.problems.push(
          this.file.problem(key, `unknown writer "${writer}"`, chooseFrom(writer, ['console', 'file'])),
        );
        return false;
      });
      this.logs.configure(name, usable, this.file.directory);
    }
  }

  #offerOwnTokens(): void {
    const { injector, changes } = this;
    injector.offer(Admin, () => this.admin);
    injector.offer(Logger, () => this.logs.logger());
    injector.offer(Changes, () => {
      changes.used = true;
      return changes;
    });
    // Naming the token loads prom-client, so that waits until a class asks for something unknown.
    injector.provide((token) => (token === promClient().Registry ? this.metrics.registry : undefined));
  }

  #pluginHost(): BuiltInHost {
    const { metrics } = this;
    return {
      shared: this,
      config: this.file.config,
      logger: this.logs.logger(),
      mayListen: !this.overStdio,
      get registry() {
        return metrics.registry;
      },
      addFilter: (name, filter, side = 'server') => void this.filters[side].set(name, filter),
      provide: (token, value) => this.injector.offer(token, () => value),
      addScheme: (scheme) => void this.schemes.set(scheme.name, scheme),
      useStore: (store) => (this.store = store),
      announce: (name, url) => (this.urls[name] = url),
    };
  }

  readonly #show = (service: string, value: unknown, indent: number): string => {
    const accessLog =
      this.services.find(({ name }) => name === service)?.hosted.accessLog ??
      new AccessLog(this.logs, service, this.file.config.server.access_log);
    try {
      const text = JSON.stringify(value, undefined, indent) ?? '';
      return accessLog.redact({ text, size: Buffer.byteLength(text) });
    } catch {
      return '[not JSON]';
    }
  };
}

/** Desktop clients start the server without the variables that its addresses and sign-in need. */
function mattersOverStdio(key: string, served: number): boolean {
  const [, index, member = ''] = /^server\.service\[(\d+)](?:\.(\w+))?/.exec(key) ?? [];
  if (index === undefined) return !/^server\.admin\b/.test(key);
  return (
    Number(index) === served && !/^(auth|ip|nic|port|address|network|tls_cert|tls_key|ca_cert)$/.test(member)
  );
}
