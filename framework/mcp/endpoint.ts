import { AsyncResource } from 'node:async_hooks';
import { ownerOf } from '../auth/authenticator.ts';
import type { Caller } from '../auth/caller.ts';
import type { RunningCall } from '../call/call.ts';
import { busy } from '../call/request-memory.ts';
import type { IncomingRequest } from '../call/request.ts';
import type { Report, ServiceConfig } from '../config/config.ts';
import { mcpSchema, type McpConfig } from '../config/schema/mcp.ts';
import { Code, frameworkError, type RpcError } from '../errors/rpc-error.ts';
import { asksForTasks } from '../method/policy.ts';
import { flatten } from '../runtime/text.ts';
import type { Generation, ViewBuilder } from '../service/generation.ts';
import type { HostedService } from '../service/hosted-service.ts';
import { keepListening } from '../store/keep-listening.ts';
import type { Unsubscribe } from '../store/store.ts';
import { EffectScope } from './asking/effect-scope.ts';
import { LeakHint } from './asking/leak-hint.ts';
import { OpenQuestions } from './asking/open-questions.ts';
import type { Parking } from './asking/parking/parking.ts';
import { RequestStates } from './asking/request-state.ts';
import { Catalog } from './catalog.ts';
import { FanOut } from './fan-out.ts';
import { PendingWrites } from './pending-writes.ts';
import { APPS_EXTENSION } from '../transport/mcp/apps.ts';
import { META, REVISIONS, type Revision } from '../transport/mcp/revisions.ts';
import { SessionRelay } from './sessions/relay.ts';
import type { Tasks } from './tasks/tasks.ts';
import type { EventStream } from './transports/event-stream.ts';
import { ReadChecks } from './updates/read-checks.ts';

type StreamKind = 'get' | 'sse' | 'listen' | 'call';

/** MCP on one service: the state that its transports and its dispatcher share. */
export class Endpoint {
  /** The catalog of a request's generation. */
  readonly catalogOf: (generation: IncomingRequest['generation']) => Catalog;
  readonly relay: SessionRelay;
  readonly fanOut: FanOut;
  readonly readChecks: ReadChecks;
  readonly states: RequestStates;
  readonly effectScope = new EffectScope();
  readonly questions = new OpenQuestions();
  readonly leakHint = new LeakHint();
  /** Those that the file leaves on, newest first. */
  readonly revisions: Revision[];
  /** Those of them that begin with `initialize`. */
  readonly handshakeRevisions: Revision[];
  readonly streams: Record<StreamKind, number> = { get: 0, sse: 0, listen: 0, call: 0 };
  readonly writes: PendingWrites;
  /** Every response that is a stream now. */
  readonly eventStreams = new Set<EventStream>();

  readonly #identities = new WeakMap<McpConfig, string>();
  #defaults: McpConfig | undefined;
  /** A function for each long-lived stream that ends it gracefully. */
  readonly #heldStreams = new Set<(draining: boolean) => void>();
  #leaveReplicas: Unsubscribe | undefined;
  #parking: Promise<Parking> | undefined;
  /** Running calls that are parked, or would be at a question. */
  #parkable = 0;
  #tasks: Tasks | undefined;
  /** The generations that ask for tasks, until one of them has served. One may never, if its reload is refused. */
  #askingForTasks: WeakSet<Generation> | undefined = new WeakSet();
  /** The async context in which the server began to serve, until it leaves. */
  #serving: AsyncResource | undefined;

  constructor(readonly service: HostedService) {
    const build: ViewBuilder<Catalog> = async (generation) => {
      if (asksForTasks(generation)) await this.#loadTasks(generation);
      return Catalog.of(service, generation, service.generation.views.get(build) as Catalog | undefined);
    };
    this.catalogOf = service.view(build);
    this.relay = new SessionRelay(service);
    this.writes = new PendingWrites(() => service.app.file.config.server.max_close_wait_time);
    this.fanOut = new FanOut(this);
    this.readChecks = new ReadChecks(this);
    this.states = new RequestStates(service, this.config.state_key);
    this.revisions = [...REVISIONS.values()].filter(({ name }) =>
      (this.config.revisions as string[]).includes(name),
    );
    this.handshakeRevisions = this.revisions.filter(({ stateless }) => !stateless);
    checkTimeout(service.config, service.report);
    service.onReload((next) => checkTimeout(next.config, next.report));
    this.onChange(
      ({ heartbeat }) => heartbeat,
      () => this.eventStreams.forEach((stream) => stream.retime()),
    );
    for (const kind of Object.keys(this.streams) as StreamKind[]) {
      service.app.metrics.sample(
        'berth_mcp_streams',
        { service: service.name, kind },
        () => this.streams[kind],
      );
    }
    service.app.metrics.sample(
      'berth_mcp_parked_calls',
      { service: service.name },
      async () => (await this.#parking)?.size ?? 0,
    );
    service.withdrawQuestions = () => this.questions.withdrawAll();
    service.beforeAbort = async () => this.#tasks?.stop();
    service.needsPort = () => this.#needsPort();
    service.addTransport({
      // A replica that is ready knows the signing key. If the store is down, `#joinReplicas` learns it later.
      start: () => (service.app.hasSharedStore ? this.states.syncKey().catch(() => undefined) : undefined),
      serving: () => {
        this.#serving = new AsyncResource('BerthEndpoint');
        this.#tasks?.serving();
        return this.#joinReplicas();
      },
      leave: () => {
        this.#serving = undefined;
        this.#tasks?.leave();
      },
      drain: () => {
        this.#tasks?.drain();
        this.#heldStreams.forEach((end) => end(true));
        // The one client stops the server itself, and has no way to say that it has given up on a question.
        if (service.app.overStdio) void this.#parking?.then((parking) => parking.withdrawAll());
      },
      close: async () => {
        const parking = this.#parking?.then(({ relay }) => relay.close());
        await Promise.all([this.writes.close(), this.#leaveReplicas?.(), parking, this.#tasks?.close()]);
      },
    });
  }

  /** The current `mcp` section, for what belongs to no request. A reload replaces it, so keep no copy. */
  get config(): McpConfig {
    return this.configOf(this.service.generation);
  }

  /** The `mcp` section of a request's generation. */
  configOf({ config }: IncomingRequest['generation']): McpConfig {
    return config.mcp ?? (this.#defaults ??= mcpSchema.parse({}));
  }

  /** Calls `apply` as a reload that changes the value is committed. It must not throw. */
  onChange(valueOf: (config: McpConfig) => number, apply: () => void): void {
    this.service.onReload((next, reload) => {
      if (valueOf(this.configOf(next)) !== valueOf(this.config)) reload.onCommit(apply);
    });
  }

  /** The current catalog, for what belongs to no request. */
  get catalog(): Catalog {
    return this.catalogOf(this.service.generation);
  }

  /** Undefined until a tool, a policy or `mcp.tasks` asks for tasks. From then on they stay, since some may be running. */
  get tasks(): Tasks | undefined {
    if (this.#tasks && this.#askingForTasks?.has(this.service.generation)) this.#askingForTasks = undefined;
    return this.#askingForTasks ? undefined : this.#tasks;
  }

  get revisionNames(): string[] {
    return this.revisions.map(({ name }) => name);
  }

  identity(config: McpConfig, revision: Revision, brief = false): object {
    const { name = this.service.name, version, title, icons } = config;
    return {
      name,
      version,
      ...(revision.titles && { title }),
      ...(revision.icons && !brief && { icons }),
    };
  }

  /** The JSON member that names the server in each stateless result. */
  identityJson(config: McpConfig): string {
    let json = this.#identities.get(config);
    if (json === undefined) {
      const identity = this.identity(config, this.revisions[0]!, true);
      this.#identities.set(config, (json = flatten(`"${META.serverInfo}":${JSON.stringify(identity)}`)));
    }
    return json;
  }

  /** `pushes` is whether the client has any way to be told of a change. */
  capabilities(catalog: Catalog, revision: Revision, pushes: boolean): object {
    const updates = pushes && this.service.changes.used;
    const list = pushes ? { listChanged: true } : {};
    const resources = catalog.offersResources;
    return {
      tools: list,
      prompts: catalog.offers('prompts') ? list : undefined,
      resources: resources ? { ...list, ...(updates && { subscribe: true }) } : undefined,
      completions:
        revision.completions && (catalog.offers('prompts') || catalog.offers('resourceTemplates'))
          ? {}
          : undefined,
      logging: {},
      extensions: catalog.offersApps ? APPS_EXTENSION : undefined,
    };
  }

  loadParking(): Promise<Parking> {
    return (this.#parking ??= import('./asking/parking/parking.ts').then(({ Parking }) => new Parking(this)));
  }

  /** Until the call ends, a retry may come for it. */
  mayPark(call: RunningCall): void {
    if (call.ended) return;
    this.#parkable++;
    call.onEnd(() => this.#parkable--);
  }

  /** Why no further long-lived stream may open, if none may. */
  streamRefusal(): RpcError | undefined {
    const { service } = this;
    if (service.pipeline.closed) return service.pipeline.refuseWhileClosing();
    if (service.app.requestMemory.isFull) return busy(service.metrics, 'max_request_bytes');
    if (this.#heldStreams.size < this.config.max_streams) return undefined;
    service.metrics.rejected('max_streams');
    return frameworkError(Code.Overload, 'Too many streams are open. Retry in 5 s.', {
      status: 503,
      retryAfter: 5000,
    });
  }

  /**
   * Counts a long-lived stream until the returned function is called. `end` is called when the server stops, and as
   * `followToken` says. HTTP+SSE follows the latest token of its client itself.
   */
  holdStream(
    kind: StreamKind,
    request: IncomingRequest,
    end: (draining?: boolean) => void,
    inSession = true,
  ): () => void {
    // A stream in a session also ends if its caller no longer owns the session.
    const follow = (caller: Caller | undefined): boolean =>
      !inSession || ownerOf(caller) === ownerOf(request.caller);
    const stopFollowing = kind === 'sse' ? undefined : this.service.followToken(request, { end, follow });
    const stopKeeping = this.service.keepCurrent(request);
    this.#heldStreams.add(end);
    this.streams[kind]++;
    if (this.service.pipeline.closed) queueMicrotask(() => end(true));
    return () => {
      stopFollowing?.();
      stopKeeping();
      if (this.#heldStreams.delete(end)) this.streams[kind]--;
    };
  }

  /** Replicas listen on this channel while they take new connections, so a message on it tells whether any does. */
  get #replicas(): string {
    return `replicas:${this.service.name}`;
  }

  async #loadTasks(generation: Generation): Promise<void> {
    const { Tasks } = await import('./tasks/tasks.ts');
    const tasks = (this.#tasks ??= new Tasks(this));
    this.#askingForTasks?.add(generation);
    this.#serving?.runInAsyncScope(() => tasks.serving());
  }

  async #joinReplicas(): Promise<void> {
    const { store, app } = this.service;
    if (!app.hasSharedStore) return;
    this.#leaveReplicas = await keepListening(
      (gap) => store.subscribe(this.#replicas, { message: () => undefined, gap }),
      () => this.states.syncKey(),
    );
  }

  async #needsPort(): Promise<boolean> {
    const left = this.#leaveReplicas?.();
    if (!this.relay.awaitsMessages && this.#parkable === 0 && !this.#tasks?.held.size) return false;
    await left;
    return !(await this.service.store.publish(this.#replicas, '{"v":1}').catch(() => true));
  }
}

function checkTimeout({ timeout }: ServiceConfig, report: Report): void {
  if (timeout > 0 && timeout < 100)
    report(['timeout'], `a call gets ${timeout} ms`, `For seconds, write ${timeout}s.`, 'warning');
}
