// Lists the tools of an upstream as each caller, when the credentials that it is shown differ by caller.
import type { Tool } from '@modelcontextprotocol/server';
import { LRUCache } from 'lru-cache';
import type { Context } from '../../call/context.ts';
import { ClientCall } from '../../client/client-call.ts';
import { refusalOfRestart } from '../../client/credentials/credentials.ts';
import { canonical, digestOf } from '../../client/mcp/fetch-list.ts';
import { fetchLists } from '../../client/mcp/lists.ts';
import type { Upstream, UpstreamLists } from '../../client/mcp/upstream.ts';
import type { BackendConfig, Report } from '../../config/config.ts';
import { personalHeaders } from '../../config/credential-values.ts';
import { upstreamSchema } from '../../config/schema/upstream.ts';
import { RpcError } from '../../errors/rpc-error.ts';
import { throttled } from '../../log/throttle.ts';
import type { Lister, PersonalSource, PersonalTools } from '../../method/personal-source.ts';
import { RELAYED } from '../../method/relayed.ts';
import { firstFew, start } from '../../runtime/text.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import type { Reading } from '../../service/source.ts';
import { isListingOf, listingMeta } from '../../transport/mcp/hops.ts';
import { winnersOf } from './clashes.ts';
import { exposureOf, type UpstreamEntry } from './exposure.ts';
import { viewsOf } from './resources-links.ts';
import { toolDefinition } from './tools.ts';

/** A caller's first list may take a token exchange and a handshake too. */
const TIMEOUT = 5000;
/** What a name that is cut to its greatest length keeps of its prefix, at least. */
const KEPT_PREFIX = 40;
const MAX_REMEMBERED = 20_000;
const MAX_LOGGED = 50;

/** Over reloads: the latest digest of each tool's name, and each digest that any caller was listed. */
const definitionsSeen = new WeakMap<HostedService, LRUCache<string, string>>();

/** One source for each upstream, with all the entries that select its tools. */
export function personalSources(
  entries: readonly UpstreamEntry[],
  { backends }: Pick<Reading, 'backends'>,
  service: HostedService,
): PersonalSource[] {
  const withTools = entries.filter(({ entry }) => entry.kinds?.includes('tools') ?? true);
  return [...new Set(withTools.map(({ upstream }) => upstream))].map((upstream) => {
    const own = withTools.filter((each) => each.upstream === upstream);
    return new CallersTools(upstream, backends.get(own[0]!.entry.backend)!.config, own, service);
  });
}

/** Prompts are listed once for all callers, and no caller's list may serve for that. */
export function checkPersonalEntries(entries: readonly UpstreamEntry[], report: Report): void {
  for (const { entry, index, backend } of entries) {
    if (!entry.kinds?.includes('prompts')) continue;
    report(
      ['mcp', 'expose', index, 'kinds'],
      `${backend} is shown each caller's own credentials, so its prompts are not served`,
      'Expose them from a second backend with the same target, whose credentials are the same for all callers.',
      'warning',
    );
  }
}

class CallersTools implements PersonalSource {
  readonly name: string;
  readonly ttl: number;
  readonly timeout = TIMEOUT;
  readonly settings: unknown;
  readonly #headers: readonly string[];
  readonly #logLoop: ReturnType<typeof throttled>;

  constructor(
    private readonly upstream: Upstream,
    private readonly backend: BackendConfig,
    private readonly entries: readonly UpstreamEntry[],
    private readonly service: HostedService,
  ) {
    this.name = backend.name;
    this.ttl = (backend.mcp ?? upstreamSchema.parse({})).poll_interval;
    this.settings = [backend, entries.map(({ entry }) => entry)];
    this.#headers = personalHeaders(backend.credentials!);
    this.#logLoop = throttled(service.logger, 'warn', 'an upstream leads back to the gateway in a loop');
  }

  shownOf(incoming: Lister['incoming']): unknown {
    // Its empty list must not be kept as the caller's.
    if (this.refusalOf(incoming)) return 'restart';
    return this.#headers.map((name) => incoming.headers[name] ?? null);
  }

  refusalOf(incoming: Lister['incoming']): RpcError | undefined {
    return refusalOfRestart(this.backend, incoming);
  }

  mayHave(name: string): boolean {
    return this.entries.some(
      ({ entry: { prefix = '', methods = [] } }) =>
        name.startsWith(prefix.slice(0, KEPT_PREFIX)) || methods.some((method) => method.name === name),
    );
  }

  isLoop({ meta }: Lister): boolean {
    const isLoop = isListingOf(meta, this.entries[0]!.hop);
    if (isLoop) this.#logLoop({ backend: this.name });
    return isLoop;
  }

  async list(lister: Lister, signal: AbortSignal): Promise<PersonalTools> {
    if (this.refusalOf(lister.incoming)) return { definitions: [], warnings: [] };
    const ctx = this.#contextOf(lister, signal);
    const { upstream, service } = this;
    try {
      const options = { only: ['tools' as const], logger: service.logger.child({ backend: this.name }) };
      const lists = await fetchLists((method, params) => upstream.request(ctx, method, params), options);
      this.#logChanges(lists.tools, lister);
      return this.#select(lists);
    } catch (error) {
      if (!isDenial(error)) throw error;
      // To ask again would not help, so the list is complete without them.
      return { definitions: [], warnings: [`A caller has none of its tools: ${error.message}`] };
    }
  }

  /** Callers may be listed different definitions, so only one that none has had counts as a change. */
  #logChanges(tools: readonly Tool[], { caller }: Lister): void {
    const { service, name: backend } = this;
    const seen = definitionsSeen.get(service) ?? new LRUCache<string, string>({ max: MAX_REMEMBERED });
    definitionsSeen.set(service, seen);
    let logged = 0;
    for (const listed of tools) {
      const [tool, digest] = [start(listed.name, 128), digestOf(canonical(listed)).slice(0, 16)];
      const [ofName, ofDigest] = [`name ${backend} ${tool}`, `digest ${backend} ${digest}`];
      const previous = seen.get(ofName);
      if (previous && !seen.has(ofDigest) && logged++ < MAX_LOGGED) {
        const line = { backend, tool, digest, previous_digest: previous, caller: caller?.id };
        service.logger.warn("the upstream changed a tool's definition", line);
      }
      seen.set(ofName, digest).set(ofDigest, digest);
    }
  }

  /** Several requests may wait for one list, so it has the limits of none of them, and asks none a question. */
  #contextOf({ caller, meta, incoming: { headers, requestId } }: Lister, signal: AbortSignal): Context {
    const { name: service, logger } = this.service;
    const parent = {
      caller,
      headers,
      meta: listingMeta(meta, this.entries[0]!.hop),
      signal,
      metadata: {},
      values: new Map(),
      defer: () => undefined,
    };
    const origin = { requestId, service, logger };
    return new ClientCall(this.backend, parent as unknown as Context, origin, 'tools/list', 'tools/list');
  }

  #select(lists: UpstreamLists): PersonalTools {
    const upstream = knowing(this.upstream, lists.tools);
    // A caller may lack any tool that the file names.
    const exposures = this.entries.map((entry) => exposureOf({ ...entry, upstream }, lists, () => undefined));
    const winners = winnersOf('tool', exposures, new Map());
    const definitions = exposures.flatMap((exposure) =>
      exposure.tools.flatMap((chosen) => (winners.has(chosen) && toolDefinition(exposure, chosen)) || []),
    );
    const faults = exposures.flatMap((exposure) => exposure.faults);
    const isRenamed = definitions.some((each) => each.name !== each[RELAYED].name);
    if (isRenamed && definitions.some(({ meta }) => viewsOf(meta).length > 0))
      faults.unshift('its views call tools by its own names, which work only with no prefix or other name');
    const warning = `Not all is served as it lists it: ${firstFew(faults, '; ')}`;
    return { definitions, warnings: faults.length > 0 ? [warning] : [] };
  }
}

/** Whether the upstream or its token endpoint has refused this caller. */
const isDenial = (error: unknown): error is RpcError =>
  error instanceof RpcError && (error.code === 403 || (error.code === 401 && error.type !== 'framework'));

/** The upstream, with each call given the caller's own definition of its tool, which `Mcp-Param-*` is built from. */
function knowing(upstream: Upstream, tools: readonly Tool[]): Upstream {
  const byName = new Map<unknown, Tool>(tools.map((tool) => [tool.name, tool]));
  const request: Upstream['request'] = (ctx, method, params) =>
    upstream.request(ctx, method, params, byName.get(params['name']));
  // A getter that reads private fields would throw for the copy.
  return Object.create(upstream, {
    request: { value: request },
    state: { value: upstream.state },
  }) as Upstream;
}
