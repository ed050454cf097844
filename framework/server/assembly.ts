import type { ContainerModule } from 'inversify';
import { AdminPort } from '../admin/admin-port.ts';
import { Admin } from '../admin/admin.ts';
import { verifierNameOf, type VerifierClass } from '../auth/verifier.ts';
import { builtIns } from '../builtins/index.ts';
import { ownSdkTracing } from '../builtins/opentelemetry/own-sdk.ts';
import { Backlog } from '../call/backlog.ts';
import { callMetrics } from '../call/call-metrics.ts';
import { NamedFilter, type Filter } from '../call/filter.ts';
import type { CallObserver } from '../call/pipeline.ts';
import { RequestMemory } from '../call/request-memory.ts';
import { requestIds } from '../call/request.ts';
import { Backends } from '../client/backends.ts';
import type { Client } from '../client/client.ts';
import { Scheme } from '../client/scheme.ts';
import type { ConfigFile, KeyPath, ServiceConfig } from '../config/config.ts';
import { mattersOverStdio } from '../config/stdio-keys.ts';
import { messageOf } from '../errors/rpc-error.ts';
import type { Problem } from '../errors/startup-error.ts';
import { Logger } from '../log/logger.ts';
import { Logs } from '../log/logs.ts';
import { McpMount } from '../mcp/mount.ts';
import { ChangeFeed, Changes } from '../method/changes.ts';
import { Metrics } from '../metrics/metrics.ts';
import { promClient } from '../metrics/prom-client.ts';
import { PluginRunner } from '../plugin/plugin-runner.ts';
import { Plugin } from '../plugin/plugin.ts';
import { shareOfHeap } from '../runtime/heap.ts';
import { advance, type Lifecycle, type Part } from '../runtime/lifecycle.ts';
import { version } from '../runtime/package.ts';
import type { Application } from '../service/application.ts';
import { HostedService } from '../service/hosted-service.ts';
import { NamedSource } from '../service/source.ts';
import { ClassSource } from '../sources/classes/class-source.ts';
import { filterMarkOf } from '../sources/classes/declarations.ts';
import { watchDefinitions, type Definitions } from '../sources/classes/definitions.ts';
import { ClassFilters, type FilterClass } from '../sources/classes/filters.ts';
import { Injector } from '../sources/classes/injector.ts';
import { Launch, type LaunchMode } from '../sources/classes/launch.ts';
import { addVerifier } from '../sources/classes/verifier.ts';
import { isContainerModule } from '../sources/classes/watch-bindings.ts';
import { exposedMethods } from '../sources/expose/expose.ts';
import { exposedUpstreams } from '../sources/expose/upstreams.ts';
import { MemoryStore } from '../store/memory-store.ts';
import { STORE_METHODS, type Store } from '../store/store.ts';
import { Protocol } from '../transport/protocol.ts';
import { UnsentBytes } from '../transport/unsent.ts';
import { mountRoutes } from './class-routes.ts';
import type { ReservedPort } from './listeners.ts';
import { logOutputs, tokenHeadersOf, UNWRITABLE_LOG } from './log-outputs.ts';
import { loadModules, type LoadedModule } from './modules.ts';
import { namedService, type NamedService } from './named-service.ts';
import { pluginHost } from './plugin-host.ts';
import { Reloader } from './reloader.ts';
import { unexportedClasses, unservedClasses, type ModuleList } from './unused-classes.ts';

/** What `defineFilter`, `definePlugin` and `defineProtocol` return, a `@Filter` or `@Verifier` class, or an inversify module of bindings. */
export type Extension =
  NamedFilter | FilterClass | Plugin | Protocol | Scheme | VerifierClass | ContainerModule;

const CORRECT_IT = 'Correct its settings, or what it connects to.';

/** The parts of one server, made from its file. Nothing here opens a port or makes a user's class. */
export class Assembly implements Application {
  readonly logs: Logs;
  readonly metrics = new Metrics();
  store: Store = new MemoryStore();
  /** Set when a plugin supplies the store. The server is then taken for one of several behind a load balancer. */
  hasSharedStore = false;
  /** Set when a plugin has published a service's address in a registry. */
  isAdvertised = false;
  readonly changes: ChangeFeed = new ChangeFeed(
    () => this.store,
    (kind) =>
      this.services.flatMap(({ generation }) => generation.methods.ofKind(kind).map(({ name }) => name)),
  );
  readonly injector = new Injector();
  readonly observers: CallObserver[] = [callMetrics(this.metrics)];
  readonly filters = { server: new Map<string, Filter>(), client: new Map<string, Filter>() };
  readonly schemes = new Map<string, Scheme>();
  readonly clients: Backends = new Backends(this);
  readonly problems: Problem[];
  readonly nextRequestId = requestIds();
  readonly services: HostedService[] = [];
  /** The public forms of `services`, in the same order. */
  readonly named: NamedService[] = [];
  readonly admin: AdminPort;
  readonly reloader: Reloader;
  readonly backlog = new Backlog();
  readonly requestMemory = new RequestMemory();
  readonly unsent = new UnsentBytes(this.services);
  /** The URLs of listeners that are not services, by name. */
  readonly urls: Record<string, string> = {};
  readonly reservedPorts: ReservedPort[] = [];

  readonly #plugins: PluginRunner;
  readonly #mcp = new Map<HostedService, McpMount>();
  readonly #classes = new Map<HostedService, ClassSource>();
  readonly #classFilters = new Map<object, ClassFilters>();
  /** Those of the server, then those of each service. */
  readonly #moduleLists: ModuleList[] = [];
  readonly #definitions: Definitions = new Map();
  readonly #protocols = new Map<string, Protocol>();
  readonly #knownPlugins: Plugin[] = [];
  readonly #taken = new Set<unknown>();
  readonly #tracing: Lifecycle;
  readonly #stdioName: string | undefined;
  #pluginsAreSetUp = false;

  /** `stdioService` is the index of the one service to serve, over stdio. */
  constructor(
    public file: ConfigFile,
    console: NodeJS.WritableStream,
    private readonly mode: LaunchMode,
    private readonly stdioService?: number,
  ) {
    this.#stdioName = stdioService === undefined ? undefined : file.config.server.service[stdioService]!.name;
    this.problems = this.relevant(file, file.problems);
    this.#plugins = new PluginRunner(file);
    const onDrop = (logger: string, writer: string, lines: number): void =>
      this.metrics.instruments?.droppedLines.inc({ logger, writer }, lines);
    this.logs = new Logs({ console, secrets: file.secrets, tokenHeaders: tokenHeadersOf(file), onDrop });
    this.metrics.sample('berth_store_up', {}, () => Number(this.store.healthy));
    this.#limitMemory();
    this.metrics.sample('berth_request_bytes', {}, () => this.requestMemory.used);
    this.metrics.sample('berth_unsent_bytes', {}, () => this.unsent.count());
    this.logs.configureAll(logOutputs(file, this.problems), file.directory);
    this.reloader = new Reloader(this);
    this.#tracing = ownSdkTracing(pluginHost(this));
    this.admin = new AdminPort({
      app: this,
      services: this.services,
      mcpUrl: (service) => this.mcpOf(service).url,
      tasksOf: (service) => this.mcpOf(service).endpoint?.tasks,
      version,
      reload: () => this.reloader.reload('admin'),
      announce: (url) => (this.urls['admin'] = url),
    });
  }

  get overStdio(): boolean {
    return this.stdioService !== undefined;
  }

  get backends(): ReadonlyMap<string, Client> {
    return this.clients.current;
  }

  /** What the classes rely on, in the order of starting. */
  get infrastructure(): Part[] {
    return [
      this.#part('the store', ['plugins', 'store'], CORRECT_IT, { close: () => this.store.close() }),
      // The logs are closed after everything else, by the shutdown itself.
      this.#part('the logs', ['plugins', 'log'], UNWRITABLE_LOG, {
        start: () => this.logs.open(),
      }),
      ...this.#plugins.parts,
      this.#part('the admin port', ['server'], 'Correct its settings.', this.admin.lifecycle() ?? {}),
      this.#part('the bounds on memory', ['server'], CORRECT_IT, { reloaded: () => this.#limitMemory() }),
      this.#part('the bound on unsent bytes', ['server'], CORRECT_IT, this.unsent),
      {
        ...this.#part('the backends', ['client'], CORRECT_IT, this.clients),
        waitingFor: () => this.clients.openUpstreams,
      },
    ];
  }

  /** The instances of users' classes, then the change feed, which runs if one of them has injected it. */
  get instances(): Part[] {
    const fix = 'Correct the class, or what it connects to.';
    return [
      ...this.injector.instances.map(({ name, lifecycle }) =>
        this.#part(name, ['server', 'service'], fix, lifecycle),
      ),
      this.#part('the change feed', ['plugins', 'store'], CORRECT_IT, this.changes),
      // After the classes, since one of them may start the SDK.
      this.#part('tracing', ['server'], 'Correct your OpenTelemetry SDK.', this.#tracing),
    ];
  }

  /** The sources and transports of every service. They start last. */
  get serviceParts(): Part[] {
    return this.services.flatMap(({ parts }) => parts);
  }

  /** Those of a file's problems that matter to this server. */
  relevant(file: ConfigFile, problems: readonly Problem[]): Problem[] {
    if (this.#stdioName === undefined) return [...problems];
    const served = file.config.server.service.findIndex(({ name }) => name === this.#stdioName);
    const matters = mattersOverStdio(file, served);
    return problems.filter(({ key = '' }) => matters(key));
  }

  mcpOf(service: HostedService): McpMount {
    return this.#mcp.get(service)!;
  }

  filtersOf(service: object): ReadonlyMap<string, Filter> {
    const named = this.#classFilters.get(service)?.named;
    return named?.size ? new Map([...this.filters.server, ...named]) : this.filters.server;
  }

  useStore(store: Store): void {
    if (this.#pluginsAreSetUp) throw new Error('Call useStore in setup. It is too late after that.');
    if (this.hasSharedStore) throw new Error('Another plugin has supplied the store. Configure one of them.');
    const missing = STORE_METHODS.filter((name) => typeof store?.[name] !== 'function');
    if (missing.length > 0) throw new TypeError(`The store lacks these methods: ${missing.join(', ')}.`);
    this.store = store;
    this.hasSharedStore = true;
  }

  /** Loads the modules, sets up the plugins and makes the services. Of extensions with one name, the last wins. */
  async assemble(extensions: readonly Extension[]): Promise<void> {
    const { file, problems } = this;
    const { server } = file.config;
    const declared = [...server.service.entries()].filter(
      ([index]) => (this.stdioService ?? index) === index,
    );
    const own = await this.#load(['server', 'modules'], server.modules);
    const perService: LoadedModule[][] = [];
    for (const [index, { modules }] of declared) {
      perService.push(await this.#load(['server', 'service', index, 'modules'], modules));
    }

    const host = pluginHost(this);
    for (const value of [...builtIns(host), ...[own, ...perService].flat().flatMap(({ exports }) => exports)])
      await this.#take(value);
    for (const extension of extensions) {
      if (await this.#take(extension)) continue;
      if (extension instanceof NamedSource)
        throw new TypeError(
          'A source belongs to one service. Pass it to service.register, not in extensions.',
        );
      throw new TypeError(
        'extensions takes ContainerModules, @Filter and @Verifier classes, and what defineFilter, definePlugin and defineProtocol give.',
      );
    }
    this.#offerOwnTokens();
    problems.push(...(await this.#plugins.setup(this.#knownPlugins, host)));
    this.#pluginsAreSetUp = true;
    for (const [i, [index, config]] of declared.entries()) {
      const inReach = [...[...own, ...perService[i]!].flatMap(({ exports }) => exports), ...extensions];
      await this.#addService(config, index, perService[i]!, inReach);
    }
    if (!this.overStdio) this.#warnOfUnusedSources(own, perService.flat());
  }

  /** Resolves every name, and builds what each service starts with. Call it once everything is registered. */
  async prepare(): Promise<void> {
    await advance(this.infrastructure, 'prepare', this.problems);
    for (const [service, classes] of this.#classes) {
      this.mcpOf(service).attach();
      mountRoutes(service, this.#classes);
      await classes.bindHelpers();
      await service.prepare();
    }
    this.injector.isComplete = true;
    this.#warnOfUnusedClasses();
    // Over stdio, the classes of the other services are not known.
    if (!this.overStdio) this.clients.warnOfUncallable();
  }

  #limitMemory(): void {
    const { max_request_bytes, max_unsent_bytes } = this.file.config.server;
    this.requestMemory.limit = max_request_bytes ?? shareOfHeap(1 / 4);
    this.unsent.limit = max_unsent_bytes ?? shareOfHeap(1 / 8);
  }

  async #load(key: KeyPath, patterns: readonly string[]): Promise<LoadedModule[]> {
    const modules = await watchDefinitions(this.#definitions, () =>
      loadModules(this.file, key, patterns, this.problems),
    );
    this.#moduleLists.push({ key, modules });
    return modules;
  }

  #warnOfUnusedClasses(): void {
    const { file, problems } = this;
    const routed = [...this.#classes.values()].flatMap(({ withRoutes }) => [...withRoutes.keys()]);
    const inUse = [...this.injector.inUse, ...this.#taken, ...routed];
    problems.push(...unexportedClasses(file, this.#moduleLists, this.#definitions, inUse));
    this.#definitions.clear();
    // Over stdio, the other services are not known.
    if (!this.overStdio) problems.push(...unservedClasses(file, this.#moduleLists[0]!, inUse));
  }

  #warnOfUnusedSources(own: readonly LoadedModule[], ofServices: readonly LoadedModule[]): void {
    const used = new Set(ofServices.flatMap(({ exports }) => exports));
    for (const { index, exports } of own) {
      for (const value of exports) {
        if (!(value instanceof NamedSource) || used.has(value)) continue;
        const message = `the source "${value.name}" is not served from here`;
        this.problems.push(
          this.file.problem(
            ['server', 'modules', index],
            message,
            "List the file in a service's modules.",
            'warning',
          ),
        );
      }
    }
  }

  async #addService(
    config: ServiceConfig,
    index: number,
    modules: readonly LoadedModule[],
    inReach: readonly unknown[],
  ): Promise<void> {
    const service = new HostedService(config, index, this, this.#protocols);
    const classes = new ClassSource(service, this.injector);
    const filters = new ClassFilters(service, classes, inReach);
    const mcp = new McpMount(service);
    this.services.push(service);
    this.named.push(namedService(service, classes, filters, mcp));
    this.#classes.set(service, classes);
    this.#classFilters.set(service, filters);
    this.#mcp.set(service, mcp);

    service.addSource(exposedMethods, ['mcp', 'expose']);
    service.addSource(exposedUpstreams(service, this.mode), ['mcp', 'expose']);
    const unused = new Set(modules.map((module) => module.index));
    for (const { index: entry, exports } of modules) {
      const key = ['modules', entry];
      const hasClasses = classes.addExports(exports, key);
      const sources = exports.filter((value) => value instanceof NamedSource);
      for (const source of sources) service.addSource(source, key);
      if (hasClasses || sources.length > 0 || exports.some((value) => this.#taken.has(value)))
        unused.delete(entry);
    }
    for (const entry of unused)
      service.report(
        ['modules', entry],
        'it exports no @Service class',
        'Export the class, and mark it with @Service().',
      );

    addVerifier(classes, inReach);
  }

  /** Returns whether the value is an extension. */
  async #take(value: unknown): Promise<boolean> {
    if (this.#taken.has(value)) return true;
    if (value instanceof NamedFilter) this.filters[value.side].set(value.name, value.filter);
    else if (value instanceof Protocol) this.#protocols.set(value.name, value);
    else if (value instanceof Scheme) this.schemes.set(value.name, value);
    else if (value instanceof Plugin) this.#knownPlugins.push(value as Plugin);
    else if (isContainerModule(value)) {
      await this.injector.load(value).catch((error: unknown) => {
        const message = `a ContainerModule cannot be loaded: ${messageOf(error)}`;
        this.problems.push(this.file.problem(['server'], message, 'Correct its bindings.'));
      });
    } else if (verifierNameOf(value) === undefined && !filterMarkOf(value)) return false;
    this.#taken.add(value);
    return true;
  }

  #offerOwnTokens(): void {
    const { injector, changes } = this;
    injector.offer(Launch, () => Object.freeze({ mode: this.mode }));
    injector.offer(Admin, () => this.admin);
    injector.offer(Logger, () => this.logs.logger());
    injector.offer(Changes, () => {
      changes.used = changes.isInjected = true;
      return changes;
    });
    // Naming the token loads prom-client, so that waits until a class asks for something unknown.
    injector.provide((token) => (token === promClient().Registry ? this.metrics.registry : undefined));
    injector.provide((token) => this.clients.provide(token));
  }

  #part(name: string, key: KeyPath, fix: string, lifecycle: Lifecycle): Part {
    return { name, lifecycle, blame: (error) => this.file.problem(key, messageOf(error), fix) };
  }
}
