// The `client:` section: a client for each backend, for classes and sources to call.
import type { Context } from '../call/context.ts';
import type { Filter } from '../call/filter.ts';
import { loadSnappy } from '../codec/snappy-block.ts';
import { answersTo, backendKeys, fixForAmbiguous } from '../config/backend-keys.ts';
import type { ConfigFile } from '../config/config.ts';
import type { Reload } from '../config/reload.ts';
import { Code, frameworkError } from '../errors/rpc-error.ts';
import { hasErrors, type Problem } from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import type { Logs } from '../log/logs.ts';
import type { Metrics } from '../metrics/metrics.ts';
import type { Lifecycle } from '../runtime/lifecycle.ts';
import { within } from '../runtime/timers.ts';
import { backendMarkOf } from './backend.ts';
import { servedBy } from './client-call.ts';
import type { Client } from './client.ts';
import type { UpstreamState } from './mcp/upstream.ts';
import type { OpenNodes } from './node.ts';
import type { Scheme } from './scheme.ts';

/** How long a reload waits for a `required` upstream that it brings, so that the server stays ready. */
const START_WAIT = 10_000;

/** What a server's clients have open, those that a reload retired too. */
export interface Opened extends OpenNodes {
  readonly upstreams: Set<{ readonly name: string; close(): Promise<void> }>;
  /** Resolves as soon as a stop is asked for, which ends the wait of a start or a reload for first lists. */
  readonly stopAsked: Promise<void>;
  /** Set before `closed`, while the upstreams close. */
  stopping?: boolean;
}

/** The clients of one reading of the file, by the keys of their entries. */
class Clients extends Map<string, Client> {
  /** Why an entry cannot be called, for each that cannot. */
  readonly obstacles = new Map<Client, Problem[]>();

  /** Also finds an entry by `name/callee`, or as tRPC-Go does by its callee, if no other entry answers to that. */
  override get(name: string): Client | undefined {
    const keyed = super.get(name);
    if (keyed) return keyed;
    const found = [...this.values()].filter(({ config }) => answersTo(config, name));
    return found.length === 1 ? found[0] : undefined;
  }
}

/** One reading of the file, at startup or in a reload, and where its mistakes go. */
export interface Reading {
  readonly file: ConfigFile;
  readonly problems: Problem[];
}

/** What clients need of their server. */
export interface ClientEnvironment extends Reading {
  readonly logs: Logs;
  readonly metrics: Metrics;
  readonly filters: { readonly client: ReadonlyMap<string, Filter> };
  readonly schemes: ReadonlyMap<string, Scheme>;
  nextRequestId(): string;
}

/** Loads what a call of a backend may need: a reply can come with a JSON Schema, and names its own compression. */
export async function preloadForBackends(): Promise<void> {
  await import('../schema/validators/json-schema.ts');
  loadSnappy();
}

export const upstreamStates = (clients: ReadonlyMap<string, Client>): UpstreamState[] =>
  [...clients.values()].flatMap(({ upstream }) => upstream?.state ?? []);

/** A server's clients, through all its reloads. */
export class Backends implements Lifecycle {
  current = new Clients();
  /** Those of a reload that has not ended. */
  #staged: { clients: Clients; reload: Reload } | undefined;
  /** Every set that was made here. A `ctx` may be of another server in the process. */
  readonly #own = new WeakSet<object>();
  /** The `Backend` and `BackendEntry` classes that were injected at startup. */
  readonly #injected = new Set<unknown>();
  stopWaiting!: () => void;
  readonly #open: Opened = {
    nodes: new Set(),
    upstreams: new Set(),
    stopAsked: new Promise((resolve) => (this.stopWaiting = resolve)),
    closed: false,
  };

  constructor(private readonly app: ClientEnvironment) {}

  /** By now the plugins have added their filters and schemes. */
  async prepare(): Promise<void> {
    this.current = await this.#create(this.app);
    const { metrics } = this.app;
    const inUse = (): UpstreamState[] =>
      upstreamStates(this.current).filter(({ state }) => state !== 'unused');
    metrics.sample('berth_upstream_up', {}, () =>
      inUse().map(({ name, required, healthy }) => [
        { backend: name, required: String(required) },
        Number(healthy),
      ]),
    );
    const counts = [
      ['berth_upstream_connections', 'connections', 'kind'],
      ['berth_upstream_list_entries', 'lists', 'list'],
    ] as const;
    for (const [metric, member, label] of counts) {
      metrics.sample(metric, {}, () =>
        inUse().flatMap((state) =>
          Object.entries(state[member]).map(([key, count]): [Record<string, string>, number] => [
            { backend: state.name, [label]: key },
            count,
          ]),
        ),
      );
    }
  }

  isInjected(client: Client, clients = this.current): boolean {
    return [...this.#injected].some((token) => clients.get(backendMarkOf(token)!.name) === client);
  }

  /** Call it once every class has been bound. An entry that nothing reads and nothing can call may be a slip. */
  warnOfUncallable(clients = this.current, { problems }: Reading = this.app): void {
    for (const [client, [obstacle]] of clients.obstacles) {
      // A target that could not be read has its error, and is not missing.
      if (
        this.isInjected(client, clients) ||
        problems.some(({ key, severity }) => key === obstacle!.key && severity === 'error')
      )
        continue;
      problems.push({
        ...obstacle!,
        severity: 'warning',
        message: `${obstacle!.message}, so a call of this backend would fail`,
        fix: `${obstacle!.fix} If it is a database or a queue, a class can read it with BackendEntry.`,
      });
    }
  }

  start(): void {
    for (const client of this.current.values()) void client.start();
  }

  /** The names of those that have a child or a session left. */
  get openUpstreams(): string[] {
    return [...this.#open.upstreams].map(({ name }) => name);
  }

  async close(): Promise<void> {
    const open = this.#open;
    open.stopping = true;
    // They end their sessions over the nodes.
    if (open.upstreams.size > 0) await Promise.all([...open.upstreams].map((upstream) => upstream.close()));
    open.closed = true;
    for (const node of open.nodes) node.close();
  }

  /** Returns the clients that `reload` would bring. An unchanged backend has the one that it has now. */
  async stage(reload: Reload): Promise<ReadonlyMap<string, Client>> {
    const before = this.current;
    const clients = await this.#create(reload);
    for (const token of this.#injected) mustBeUsable(token, clients, reload);
    this.warnOfUncallable(clients, reload);
    // The services are staged all the same, to find their mistakes. A retired upstream starts no child for its lists.
    const isRefused = hasErrors(reload.problems);
    if (isRefused) retire(clients, before);
    const keep = (kept: Clients, dropped: Clients): void => {
      this.current = kept;
      this.#staged = undefined;
      if (!isRefused) retire(dropped, kept);
    };
    this.#staged = { clients, reload };
    reload.beforeCommit(() =>
      within(START_WAIT, Promise.all([...clients.values()].map((client) => client.start()))),
    );
    reload.onCommit(() => keep(clients, before));
    reload.onDiscard(() => keep(before, clients));
    if (clients.size > 0) await preloadForBackends();
    return clients;
  }

  /**
   * What to inject for `token`, if it is a class that extends `Backend(name)` or `BackendEntry(name)`. During a reload
   * the name is checked against that one alone, since a later file may list neither the backend nor the filter that
   * injects it.
   */
  provide(token: unknown): object | undefined {
    const mark = backendMarkOf(token);
    if (mark === undefined) return undefined;
    const { name } = mark;
    if (this.#staged === undefined) this.#injected.add(token);
    mustBeUsable(token, this.#staged?.clients ?? this.current, this.#staged?.reload ?? this.app);
    const clientOf = (ctx: Context | undefined): Client => {
      const client = this.#find(name, ctx);
      if (client) return client;
      throw frameworkError(Code.ClientRoute, `Cannot find ${name}: the file has no such backend.`);
    };
    const { prototype } = token as { prototype: object };
    // Not enumerable, so that logging the instance shows no password.
    if (mark.use === 'read')
      return Object.create(prototype, { config: { get: () => clientOf(undefined).config } }) as object;
    const call: Client['call'] = async (ctx, ...rest) => clientOf(ctx).call(ctx, ...rest);
    const stream: Client['stream'] = (ctx, ...rest) => clientOf(ctx).stream(ctx, ...rest);
    // The class may have a method of its own by that name.
    return Object.assign(
      Object.create(prototype) as object,
      { call },
      !('stream' in prototype) && { stream },
    );
  }

  /** A class that a reload brings starts before the commit, and may be called by a request that is older. */
  #find(name: string, ctx: Context | undefined): Client | undefined {
    const ofRequest = (servedBy(ctx)?.incoming.generation as { backends?: Clients } | undefined)?.backends;
    const client = ofRequest && this.#own.has(ofRequest) ? ofRequest.get(name) : undefined;
    return client ?? this.current.get(name) ?? this.#staged?.clients.get(name);
  }

  async #create(reading: Reading): Promise<Clients> {
    const clients = new Clients();
    this.#own.add(clients);
    const entries = reading.file.config.client.service;
    for (const [index, key] of backendKeys(entries).entries()) {
      const { createClient } = await import('./create-client.ts');
      const { name, callee } = entries[index]!;
      const previous = this.current.get(key) ?? this.current.get(`${name}/${callee}`);
      const { client, obstacles } = await createClient(this.app, reading, index, this.#open, previous);
      clients.set(key, client);
      if (obstacles.length > 0) clients.obstacles.set(client, obstacles);
    }
    return clients;
  }
}

function retire(dropped: Clients, kept: Clients): void {
  const staying = new Set(kept.values());
  for (const client of dropped.values()) if (!staying.has(client)) client.retire();
}

function mustBeUsable(token: unknown, clients: Clients, { file, problems }: Reading): void {
  const { name, use } = backendMarkOf(token)!;
  const owner = (token as { name: string }).name;
  const client = clients.get(name);
  if (client) {
    if (use === 'read') return;
    for (const obstacle of clients.obstacles.get(client) ?? []) {
      const fix = `${obstacle.fix} If ${owner} only reads the entry, let it extend BackendEntry.`;
      problems.push({ ...obstacle, fix });
    }
    return;
  }
  const several = fixForAmbiguous(name, clients.values());
  const [found, fix] = several
    ? ['several entries answer to that', several]
    : ['none has that name', `Add it to client.service. ${chooseFrom(name, clients.keys())}`];
  problems.push(
    file.problem(['client', 'service'], `${owner} stands for the backend "${name}", and ${found}`, fix),
  );
}
