import type { TlsOptions } from 'node:tls';
import { Authenticator } from '../auth/authenticator.ts';
import type { Filter } from '../call/filter.ts';
import { Pipeline } from '../call/pipeline.ts';
import { Lease, weightOfFields } from '../call/request-memory.ts';
import { incomingRequest, type IncomingRequest, type RequestOptions } from '../call/request.ts';
import type { ConfigFile, KeyPath, Report, ServiceConfig } from '../config/config.ts';
import { exchangesTokens } from '../config/credential-values.ts';
import type { Reload } from '../config/reload.ts';
import { Code, frameworkError, messageOf } from '../errors/rpc-error.ts';
import { hasErrors, problemsOf, type Problem } from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import type { AccessLog } from '../log/access-log.ts';
import type { Logger } from '../log/logger.ts';
import type { ChangeFeed } from '../method/changes.ts';
import type { MethodService } from '../method/served-method.ts';
import type { PersonalSource } from '../method/personal-source.ts';
import type { ToolSourceDefinition } from '../method/tool-source.ts';
import { ServiceMetrics } from '../metrics/metrics.ts';
import { advance, type Lifecycle, type Part } from '../runtime/lifecycle.ts';
import type { Store } from '../store/store.ts';
import { Listener } from '../transport/listener.ts';
import type { Protocol, ProtocolServer, ProtocolService, WatchedStream } from '../transport/protocol.ts';
import { ServiceTls } from '../transport/service-tls.ts';
import { logFailedHandshakes } from '../transport/tls.ts';
import { bindAddress, checkAddress } from './address.ts';
import type { Application } from './application.ts';
import {
  Generation,
  prepareAuth,
  problemAt,
  type Configuration,
  type Loaded,
  type ViewBuilder,
} from './generation.ts';
import { changedLists } from './list-changes.ts';
import { OpenStreams } from './open-streams.ts';
import { protocolService } from './protocol-service.ts';
import { stageAuth } from './reload-auth.ts';
import { SourceLoader } from './source-loader.ts';
import type { NamedSource } from './source.ts';
import { followToken } from './stream-token.ts';

/** Builds a part's share of `next`, which has its methods and views. Mistakes go to `next.report`. */
type ReloadStage = (next: Generation, reload: Reload) => unknown;

interface Replacement {
  before: Generation;
  /** It serves unless it has errors. */
  next: Generation;
}

/**
 * One entry of `server.service`, at run time. It keeps what lasts: the socket, the running calls, its sources and its
 * protocol. What can be replaced is in its current `generation`.
 */
export class HostedService implements MethodService {
  readonly name: string;
  readonly logger: Logger;
  readonly metrics: ServiceMetrics;
  readonly pipeline: Pipeline;
  /** The public form of this service that its protocol was given. */
  readonly forProtocol: ProtocolService;
  readonly concurrency = new Map<string, number>();
  readonly streams: OpenStreams = new OpenStreams(this);
  /** Undefined over stdio, and after a mistake in `protocol:`. */
  readonly protocol: ProtocolServer | undefined;
  generation: Generation;
  listener: Listener | undefined;
  /** Where it listens, once it does. */
  url: string | undefined;
  /** Whether the server should be sent traffic. */
  isReady = async (): Promise<boolean> => false;
  /** Asked once, on stopping: whether running calls may need messages that no other replica can take for them. */
  needsPort = async (): Promise<boolean> => false;
  /** Called when the time to stop is nearly up: methods that wait for a client's answer must give up. */
  withdrawQuestions = (): void => undefined;
  /** Called when that time is up, just before the running calls are aborted. It is waited for briefly. */
  beforeAbort = async (): Promise<void> => undefined;

  readonly #tls: ServiceTls | undefined;
  readonly #sources: SourceLoader[] = [];
  /** Its protocol, and what serves on that, such as MCP's transports. */
  readonly #transports: Part[] = [];
  readonly #views: ViewBuilder<unknown>[] = [];
  readonly #addedFilters: Filter[] = [];
  readonly #reloadStages: ReloadStage[] = [];
  #prepared = false;
  /** Settles after the latest replacement of the generation. They run one at a time. */
  #replacing = Promise.resolve();
  /** Each source's latest load, if it was refused. It is tried again with the next, which may free a name that it needs. */
  readonly #refused = new Map<object, Loaded>();
  readonly #longLived = new Set<{ generation: IncomingRequest['generation'] }>();

  constructor(
    config: ServiceConfig,
    index: number,
    readonly app: Application,
    protocols: ReadonlyMap<string, Protocol>,
  ) {
    const service = (this.name = config.name);
    this.logger = app.logs.logger().child({ service });
    this.metrics = new ServiceMetrics(app.metrics, service);
    this.pipeline = new Pipeline(this, app.observers, app);
    app.metrics.sample('berth_running_calls', { service }, () => this.pipeline.running);
    const { file, backends } = app;
    const auth = this.#authenticator(file, config);
    this.generation = new Generation(this, { file, index, config, filters: [], auth, backends });
    this.#checkLogger(config, app.logs.names, this.report);
    if (!app.overStdio) {
      const tls = (this.#tls = new ServiceTls(this.generation, this.report, this));
      this.addTransport(tls);
      this.onReload((next, reload) => tls.stage(next, reload));
    }
    this.forProtocol = protocolService(this);
    this.protocol = app.overStdio ? undefined : this.#createProtocol(protocols);
  }

  get config(): ServiceConfig {
    return this.generation.config;
  }
  get accessLog(): AccessLog {
    return this.generation.accessLog;
  }
  get tls(): TlsOptions | undefined {
    return this.#tls?.options;
  }
  get store(): Store {
    return this.app.store;
  }
  get changes(): ChangeFeed {
    return this.app.changes;
  }
  get parts(): Part[] {
    return [...this.#sources, ...this.#transports];
  }
  /** Beside those behind keys of `mcp`. */
  get hasSources(): boolean {
    return this.#sources.some(({ isOfMcpKey }) => !isOfMcpKey);
  }
  /** Whether a source may replace its methods while the service runs. */
  get mayChange(): boolean {
    return this.mayChangeUnder(this.generation);
  }
  get toolSources(): ToolSourceDefinition[] {
    return this.#sources.flatMap(({ toolSources }) => toolSources);
  }

  /** The upstreams whose tools are listed as each caller. */
  personalSourcesUnder(generation: Configuration): PersonalSource[] {
    return this.#sources.flatMap((source) => source.personalUnder(generation));
  }

  /** Whether callers may have tools of their own. */
  hasOwnToolsUnder(generation: Configuration): boolean {
    return this.toolSources.length > 0 || this.personalSourcesUnder(generation).length > 0;
  }

  /** `mayChange` for a generation that may not serve yet. With a `name`, whether a change may bring that tool. */
  mayChangeUnder(generation: Configuration, name?: string): boolean {
    return this.#sources.some((source) => source.changesUnder(generation, name));
  }

  /** The log for the rest of a request, which a reload may have overtaken. */
  accessLogOf({ generation }: IncomingRequest): AccessLog {
    return this.generation.accessLog.since((generation as Generation).accessLog);
  }

  /** Ends a stream when its token expires or a reload shuts its caller out, until the returned function is called. */
  followToken(request: IncomingRequest, stream: WatchedStream): () => void {
    return followToken(this, request, stream);
  }

  /** A mistake at `key`, which is below this service in the file. */
  problem(key: KeyPath, message: string, fix: string, severity?: Problem['severity']): Problem {
    return this.generation.problem(key, message, fix, severity);
  }

  /** Records a mistake that is found at startup. */
  readonly report: Report = (...problem) => void this.app.problems.push(this.problem(...problem));

  /** The mistakes behind something that the service's protocol threw. */
  protocolProblems(error: unknown, under = this.generation): readonly Problem[] {
    const message = `the protocol "${this.config.protocol}" cannot serve it: ${messageOf(error)}`;
    const fix = "Correct the service's settings, or the protocol.";
    return problemsOf(error, () => under.problem(['protocol'], message, fix));
  }

  /** The filter of that name, or none after reporting it. */
  resolveFilter(name: string, key: KeyPath, report: Report): Filter[] {
    const known = this.app.filtersOf(this);
    const filter = known.get(name);
    if (filter) return [filter];
    report(
      key,
      `unknown filter "${name}"`,
      `${chooseFrom(name, known.keys())} Or export it from a file in server.modules.`,
    );
    return [];
  }

  mustBeUnprepared(): void {
    if (this.#prepared)
      throw new Error(`${this.name} is already being served. Register on it before serve().`);
  }

  addFilter(filter: Filter): void {
    this.#addedFilters.push(filter);
  }

  /** `key` is where the file brings the source in, below this service. Adding it again does nothing. */
  addSource(source: NamedSource, key: KeyPath): void {
    if (!this.#sources.some((loader) => loader.source === source))
      this.#sources.push(new SourceLoader(this, source, key));
  }

  addTransport(lifecycle: Lifecycle): void {
    this.#transports.push({ name: this.name, lifecycle, blame: (error) => this.protocolProblems(error)[0]! });
  }

  /** Has `stage` run in each reload. The service's `generation` is still the old one then. */
  onReload(stage: ReloadStage): void {
    this.#reloadStages.push(stage);
  }

  /** Has `build` run for each generation. Returns a function that finds what it made for one. */
  view<T>(build: ViewBuilder<T>): (generation: IncomingRequest['generation']) => T {
    if (this.#prepared) throw new Error('Call view() when the protocol is created, before prepare().');
    this.#views.push(build);
    return (generation) => {
      const { views } = generation as Generation;
      const view = views.get(build);
      if (view !== undefined || views.has(build)) return view as T;
      // An app that has mounted the service's handler may take requests before serve().
      throw frameworkError(Code.Overload, 'The server is starting. Retry in 1 s.', {
        status: 503,
        retryAfter: 1000,
      });
    };
  }

  /** A request that this process has just made has not `waited` in any socket. */
  receive(options: RequestOptions, waited = true): IncomingRequest {
    return incomingRequest(
      this.generation,
      typeof options.requestId === 'string' ? options.requestId : this.app.nextRequestId(),
      options,
      waited ? this.app.backlog : undefined,
      new Lease(
        this.app.requestMemory,
        this.metrics,
        weightOfFields(options.headers) + weightOfFields(options.metadata),
      ),
    );
  }

  /** Builds the generation that it starts with. Mistakes are reported, not thrown. */
  async prepare(): Promise<void> {
    const { file, index, config, auth } = this.generation;
    const { problems, backends } = this.app;
    this.#prepared = true;
    const filters = this.#filters(config, this.report);
    this.generation = new Generation(this, { file, index, config, filters, auth, backends });

    await advance(this.#sources, 'prepare', problems);
    if (this.mayChange) this.changes.used = true;
    const loaded = new Map<object, Loaded>();
    for (const source of this.#sources) loaded.set(source, await source.load());
    this.generation = await new Generation(this, this.generation, loaded).build(this.#views, undefined);
    await advance(this.#transports, 'prepare', problems);
    if (this.protocol?.server) checkAddress(this);
  }

  /**
   * Builds a generation in which `source` has these methods, and serves it unless it has errors. Until the source
   * has `started`, the generation counts as the one that the service starts with.
   */
  replaceMethods(source: SourceLoader, loaded: Loaded, started: boolean): Promise<Replacement> {
    const replacement = this.#replacing.then(async () => {
      const before = this.generation;
      const refused = this.#refused;
      const build = async (loads: Iterable<[object, Loaded]>): Promise<Generation> => {
        const made = new Generation(this, before, new Map([...before.loaded, ...loads]));
        await made
          .build(this.#views, started ? before : undefined)
          .catch((error: unknown) => made.problems.push(source.blame(error, 'load')));
        return made;
      };

      let next = await build(refused.set(source, loaded));
      if (hasErrors(next.problems) && refused.size > 1) next = await build([[source, loaded]]);
      if (!hasErrors(next.problems)) this.#serve(next);
      if (hasErrors(loaded.problems)) refused.delete(source);
      return { before, next };
    });
    this.#replacing = replacement.then(() => undefined);
    return replacement;
  }

  /** Builds the generation that `reload` would bring. No source replaces its methods until the reload has ended. */
  async stage(reload: Reload, backends: Configuration['backends']): Promise<void> {
    const { file, problems } = reload;
    const released = new Promise<void>((resolve) => {
      reload.onCommit(resolve);
      reload.onDiscard(resolve);
    });
    // In this order, since a source keeps its turn while it waits to replace its methods.
    const held = new Set<SourceLoader>();
    for (let source; (source = this.#sources.find((each) => each.followsFile && !held.has(each)));) {
      held.add(source);
      await source.hold(released);
    }
    const replacing = this.#replacing;
    this.#replacing = replacing.then(() => released);
    await replacing;

    const before = this.generation;
    const index = file.config.server.service.findIndex(({ name }) => name === this.name);
    const config = file.config.server.service[index]!;
    const report: Report = (...problem) => void problems.push(problemAt({ file, index }, ...problem));
    this.#checkLogger(config, ['default', ...Object.keys(file.config.plugins.log ?? {})], report);
    const filters = this.#filters(config, report);
    const auth = this.#authenticator(file, config, before.auth);
    const loaded = new Map(before.loaded);
    const next = new Generation(this, { file, index, config, filters, auth, backends }, loaded);
    for (const source of this.#sources) {
      if (held.has(source)) loaded.set(source, await source.stage(next, reload));
      else source.spare(next, reload);
    }
    await next.build(this.#views, before);
    reload.onCommit(() => {
      for (const source of held) this.#refused.delete(source);
      this.#serve(next);
      if (this.mayChange) this.changes.used = true;
    });
    stageAuth(this, next, reload);
    for (const stage of this.#reloadStages) await stage(next, reload);
    problems.push(...next.problems);
    reload.beforeCommit(async () => problems.push(...(await prepareAuth(next))));
    reload.afterCommit(() => this.announceLists(before, next));
  }

  /** Tells clients of the lists that differ between two generations: those of every service, unless this one `isAlone`. */
  announceLists(before: Generation, next: Generation, isAlone = false): void {
    for (const kind of changedLists(before, next, this.hasOwnToolsUnder(next)))
      this.changes.listChangedInBackground(kind, isAlone ? this.name : undefined);
  }

  #authenticator(
    file: ConfigFile,
    config: ServiceConfig,
    previous?: Authenticator,
  ): Authenticator | undefined {
    // Over stdio it has one only if `enforceScopes` gave it one.
    if (this.app.overStdio) return previous && Authenticator.ofScopes(config, this.logger);
    const { auth, mcp, settings } = config;
    return (
      auth && new Authenticator(auth, mcp, this.logger, previous, settings, exchangesTokens(file.config))
    );
  }

  #filters({ filter }: ServiceConfig, report: Report): Filter[] {
    const listed = filter.flatMap((name, i) => this.resolveFilter(name, ['filter', i], report));
    return [...listed, ...this.#addedFilters];
  }

  #checkLogger({ access_log: { logger } }: ServiceConfig, known: readonly string[], report: Report): void {
    if (!known.includes(logger))
      report(['access_log', 'logger'], `no logger is named "${logger}"`, chooseFrom(logger, new Set(known)));
  }

  #serve(generation: Generation): void {
    generation.mark(this.generation.laterMarks);
    this.generation = generation;
    for (const [source, loaded] of this.#refused)
      if (generation.loaded.get(source) === loaded) this.#refused.delete(source);
    for (const request of this.#longLived) request.generation = generation;
  }

  /** Until the returned function is called, `request` has the current generation, so that it keeps no old one alive. */
  keepCurrent(request: { generation: IncomingRequest['generation'] }): () => void {
    request.generation = this.generation;
    this.#longLived.add(request);
    return () => void this.#longLived.delete(request);
  }

  async listen(): Promise<void> {
    const { protocol, config } = this;
    if (protocol?.server === undefined) return;
    this.listener = new Listener(protocol.server);
    if (this.tls) logFailedHandshakes(protocol.server, this);
    const address = await bindAddress(this, this.listener);
    this.url =
      address &&
      `${config.network === 'unix' ? 'unix' : (protocol.urlScheme ?? config.protocol)}://${address}`;
  }

  #createProtocol(protocols: ReadonlyMap<string, Protocol>): ProtocolServer | undefined {
    const name = this.config.protocol;
    const known = protocols.get(name);
    if (known === undefined) {
      const same = /^(?:fasthttp|https)(_no_protocol)?$/.exec(name);
      const fix = same
        ? `Write http${same[1] ?? ''}, which is the same on the wire.`
        : chooseFrom(name, protocols.keys());
      this.report(['protocol'], `unknown protocol "${name}"`, fix);
      return undefined;
    }
    try {
      const made = known.create(this.forProtocol);
      if (typeof made !== 'object' || 'then' in made)
        throw new Error('it must return an object, such as { server }');
      this.addTransport(made);
      return made;
    } catch (error) {
      this.app.problems.push(...this.protocolProblems(error));
      return undefined;
    }
  }
}
