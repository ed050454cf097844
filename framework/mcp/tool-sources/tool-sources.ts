import { AsyncResource } from 'node:async_hooks';
import { isDeepStrictEqual } from 'node:util';
import type { RunningCall } from '../../call/call.ts';
import type { IncomingRequest } from '../../call/request.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import { textBody } from '../../log/body.ts';
import type { MethodSet } from '../../method/method-set.ts';
import type { Lister, PersonalSource } from '../../method/personal-source.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import type { Generation } from '../../service/generation.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { isRetryOfParked } from '../asking/request-state.ts';
import type { Endpoint } from '../endpoint.ts';
import { quoted } from '../../transport/mcp/errors.ts';
import { namesStatelessRevision, type Message, type Request } from '../../transport/mcp/messages.ts';
import { isCallTool } from '../search/names.ts';
import { ToolCache } from './cache.ts';
import { cancelledId, Cancellations } from './cancellations.ts';
import { ToolCompiler } from './compiler.ts';
import { Load, ToolLoader, type LoaderHost, type Outcome } from './loader.ts';
import { loggedText, mayHaveUnknownMarks } from './logging.ts';

/** A request whose loads a change overtakes this often gets the last, which did begin after the request. */
const MAX_ATTEMPTS = 3;
/** How many of the names that the service's logs hide one tenant's tools may bring in. */
const MAX_MARKS_OF_TENANT = 100;

/** What is known of the tool that a request names. */
export interface Lookup {
  readonly tool?: ServedMethod<'tool'> | undefined;
  /** Why the request must fail. */
  readonly refusal?: RpcError | undefined;
  /** What has counted the request as running while it waited. */
  readonly place?: RunningCall;
}

const ofService = new WeakMap<HostedService, ToolSources>();

/** The tools that one service's sources give each caller. It outlives the service's generations. */
export class ToolSources {
  readonly #cache = new ToolCache();
  readonly #compiler: ToolCompiler;
  readonly #host: LoaderHost;
  readonly #loaders: ToolLoader[];
  /** Of the current file, and of earlier ones that have had requests since the last refresh. */
  readonly #personal = new Map<PersonalSource, ToolLoader>();
  #made = 0;
  /** Of the requests that have been looked up, so that each is challenged for and served by one tool. */
  readonly #lookups = new WeakMap<Request, Lookup>();
  /** By tenant. It has no more entries than the service has marks. */
  readonly #marksTaken = new Map<string, number>();
  /** Rises with each refresh. */
  #version = 0;

  private constructor(private readonly service: HostedService) {
    this.#compiler = new ToolCompiler(service);
    this.#host = {
      logger: service.logger,
      cache: this.#cache,
      compiler: this.#compiler,
      scope: new AsyncResource('BerthToolSources'),
    };
    this.#loaders = service.toolSources.map((source) => this.#newLoader(source));
    if (this.#loaders.length > 0) service.changes.used = true;
    service.changes.onStaleTools(() => this.#refresh());
    // What is cached has the old policy and filters, and may have been made from the old settings.
    service.onReload((next, reload) => {
      const [before, after] = [service.generation, next].map((generation) =>
        service.personalSourcesUnder(generation).map(({ settings }) => settings),
      );
      reload.onCommit(() => this.#refresh());
      if (!isDeepStrictEqual(before, after))
        reload.afterCommit(() => service.changes.listChangedInBackground('tool'));
    });
    service.addTransport({ close: () => this.#all.forEach((loader) => loader.close()) });
  }

  /** Call it for each generation, as that is built. */
  static of(service: HostedService, generation: Generation): ToolSources {
    const isKnown = (name: unknown): boolean =>
      generation.methods.declares(name) && !carries(generation, name);
    generation.accessLog.withholds = (text) => mayHaveUnknownMarks(text, isKnown, service.app.hasSharedStore);
    if (!ofService.has(service)) ofService.set(service, new ToolSources(service));
    return ofService.get(service)!;
  }

  /** The caller's tools, hidden ones too, and whether every source gave its own. */
  async list(
    call: Lister & Pick<RunningCall, 'signal'>,
  ): Promise<{ tools: ServedMethod<'tool'>[]; complete: boolean }> {
    const { caller, incoming, meta, signal } = call;
    const outcomes = await this.#gather({ caller, incoming, meta }, signal);
    const declared = methodsOf(call.incoming);
    const tools = new Map<string, ServedMethod<'tool'>>();
    for (const outcome of outcomes) {
      for (const [name, tool] of outcome?.tools ?? [])
        if (!tools.has(name) && !declared.declares(name)) tools.set(name, tool);
    }
    return { tools: [...tools.values()], complete: !outcomes.includes(null) };
  }

  /** For a `tools/call` that no declared tool serves. Undefined if it must go through `afterLoading` first. */
  lookUp(request: Request, incoming: IncomingRequest): Lookup | undefined {
    const known = this.#lookups.get(request);
    if (known) return known;
    const { name } = request.params;
    if (typeof name !== 'string') return {};
    const outcomes: Outcome[] = [];
    const lister = { caller: incoming.caller, incoming, meta: request.meta };
    for (const loader of this.#loadersFor(lister, name)) {
      const outcome = loader.peek(lister);
      if (outcome === undefined || (outcome && outcome.config !== incoming.generation.config))
        return undefined;
      outcomes.push(outcome);
      if (outcome?.tools.has(name)) break;
    }
    const lookup = this.#choose(name, outcomes, incoming);
    this.#lookups.set(request, lookup);
    return lookup;
  }

  hasPersonal(generation: Generation): boolean {
    return this.service.personalSourcesUnder(generation).length > 0;
  }

  /** What has been looked up for a request. One that waited beside such a call has a `place` too. */
  found(request: Request): Lookup | undefined {
    return this.#lookups.get(request);
  }

  /**
   * Runs `then` once the tools that the messages call are known, which may be at once. Until then each request counts
   * as a running call, and can be cancelled within `scope`. `onWait` gets what stands in for it.
   */
  afterLoading<T>(
    { relay }: Endpoint,
    messages: readonly Message[],
    incoming: IncomingRequest,
    scope: string | undefined,
    then: () => T,
    onWait?: (place: RunningCall) => void,
  ): T | Promise<T> {
    const { pipeline } = this.service;
    const requests = messages.filter((message) => message.type === 'request');
    const unknown = requests.filter(
      (request) =>
        request.id !== undefined &&
        request.method === 'tools/call' &&
        !methodsOf(incoming).find('tool', request.params['name'], incoming.caller) &&
        !this.lookUp(request, incoming),
    );
    if (unknown.length === 0) return then();

    const places = new Map<Request, RunningCall>();
    for (const request of requests) {
      if (request.id === undefined || request.method === 'ping') continue;
      const continues = namesStatelessRevision(request) && isRetryOfParked(request);
      const place = pipeline.reserve(incoming, request.method, request.text, continues);
      places.set(request, place);
      if (scope !== undefined) relay.track(scope, request.id, place);
      onWait?.(place);
    }
    const find = async (request: Request): Promise<void> => {
      const { refusal, signal } = places.get(request)!;
      if (refusal) return;
      const name = request.params['name'] as string;
      const outcomes = await this.#gather(
        { caller: incoming.caller, incoming, meta: request.meta },
        signal,
        name,
      );
      this.#lookups.set(request, this.#choose(name, outcomes, incoming));
    };
    return Promise.all(unknown.map(find)).then(() => {
      for (const [request, place] of places)
        this.#lookups.set(request, { ...this.#lookups.get(request), place });
      try {
        return then();
      } finally {
        for (const place of places.values()) pipeline.vacate(place);
      }
    });
  }

  /** Logs the request of a call if it was withheld on arrival, and has the admin page show the same. */
  logRequest(call: RunningCall, request: Request): void {
    const { name } = request.params;
    const { generation } = call.incoming;
    if (methodsOf(call.incoming).declares(name) && !carries(generation, request.via ?? name)) return;
    const hasTool = call.target !== undefined && !carries(generation, name);
    const text = loggedText(request, hasTool);
    if (!hasTool) call.requestText = text;
    this.service.accessLogOf(call.incoming).callIn(call.requestId, textBody(text), request.method, call.peer);
  }

  /** For a transport whose requests wait in `afterLoading` before they reach their connection: cancels them there. */
  cancelWaiting({ relay }: Endpoint, messages: readonly Message[], scope: string): void {
    for (const message of messages) {
      const id = cancelledId(message);
      if (id !== undefined) void relay.send({ v: 1, type: 'cancel', scope, id });
    }
  }

  /** For each connection of such a transport, since its requests may wait on another replica. */
  newCancellations(): Cancellations {
    return new Cancellations();
  }

  wasCancelled(request: Request): boolean {
    return this.#lookups.get(request)?.place?.aborted?.code === Code.Cancelled;
  }

  /** A hidden tool, declared or not, gets the answer of one that does not exist, also while a source is down. */
  #choose(name: string, outcomes: readonly Outcome[], incoming: IncomingRequest): Lookup {
    const set = outcomes.find((outcome) => outcome?.tools.has(name));
    const tool = methodsOf(incoming).declares(name) ? undefined : set?.tools.get(name);
    if (tool?.existsFor(incoming.caller)) {
      if (this.#mark(tool.definition.redact ?? [], set!.tenant)) return { tool };
      const cause = new Error(`There is no room for what ${tool.definition.origin} redacts.`);
      return { refusal: frameworkError(Code.System, `${name} cannot be called at present.`, { cause }) };
    }
    for (const source of this.service.personalSourcesUnder(incoming.generation as Generation)) {
      const refusal = source.mayHave(name) && source.refusalOf(incoming);
      if (refusal) return { refusal };
    }
    if (!outcomes.includes(null)) return {};
    const message = `Some tools cannot be loaded at present, and ${quoted(name)} may be one. Retry in 1 s.`;
    return { refusal: frameworkError(Code.Overload, message, { retryAfter: 1000 }) };
  }

  /** Returns false if there is no room. A mark lasts as long as the process, so each tenant has a share. */
  #mark(fields: readonly string[], tenant: string): boolean {
    const { generation } = this.service;
    const fresh = fields.filter((field) => !generation.laterMarks.has(field));
    if (fresh.length === 0) return true;
    const taken = (this.#marksTaken.get(tenant) ?? 0) + fresh.length;
    if (taken > MAX_MARKS_OF_TENANT || !generation.mark(fresh)) return false;
    this.#marksTaken.set(tenant, taken);
    return true;
  }

  /** What each source says, in order, as far as the first that has a tool `name`. It resolves early on an abort. */
  async #gather(lister: Lister, signal: AbortSignal, name?: string): Promise<Outcome[]> {
    const { incoming } = lister;
    const generation = incoming.generation as Generation;
    const aborted = new Promise<null>((resolve) => signal.addEventListener('abort', () => resolve(null)));
    for (let attempt = 1; !signal.aborted; attempt++) {
      const version = this.#version;
      const loaders = this.#loadersFor(lister, name);
      const joined = loaders.map((loader) => loader.join(lister));
      const outcomes: Outcome[] = [];
      for (const each of joined) {
        let outcome = each instanceof Load ? await Promise.race([each.outcome, aborted]) : each;
        if (outcome && outcome.config !== generation.config)
          outcome = await this.#compiler.recompile(outcome, generation, name);
        outcomes.push(outcome);
        if (name !== undefined && outcome?.tools.has(name)) break;
      }
      joined.forEach((each, i) => each instanceof Load && loaders[i]!.leave(each, signal.aborted));
      // The client may have been told of the change already, and would keep a stale list that came after that.
      if (version === this.#version || attempt === MAX_ATTEMPTS) return outcomes;
    }
    return [null];
  }

  #refresh(): void {
    this.#version++;
    this.#cache.clear();
    for (const loader of this.#all) loader.refresh();
    for (const [source, loader] of this.#personal) if (loader.isIdle) this.#personal.delete(source);
  }

  get #all(): ToolLoader[] {
    return [...this.#loaders, ...this.#personal.values()];
  }

  /** With a `name`, it leaves out the upstreams that cannot have it, so that their outages do not cost its call. */
  #loadersFor(lister: Lister, name: string | undefined): ToolLoader[] {
    const personal = this.service
      .personalSourcesUnder(lister.incoming.generation as Generation)
      .filter((source) => (name === undefined || source.mayHave(name)) && !source.isLoop(lister));
    if (personal.length === 0) return this.#loaders;
    for (const source of personal)
      if (!this.#personal.has(source)) this.#personal.set(source, this.#newLoader(source));
    return [...this.#loaders, ...personal.map((source) => this.#personal.get(source)!)];
  }

  #newLoader(source: ConstructorParameters<typeof ToolLoader>[0]): ToolLoader {
    return new ToolLoader(source, `${this.#made++}:`, this.#host);
  }
}

function methodsOf({ generation }: IncomingRequest): MethodSet {
  return (generation as Generation).methods;
}

/** Whether the tool of this name carries the calls of others, whose marks it does not have. */
function carries({ config }: IncomingRequest['generation'], name: unknown): boolean {
  return config.mcp?.search.enabled === true && isCallTool(name);
}
