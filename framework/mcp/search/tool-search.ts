import { isDeepStrictEqual } from 'node:util';
import type { Caller } from '../../auth/caller.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { chooseFrom, nearest } from '../../errors/suggest.ts';
import { isPlainTaskTool } from '../../method/policy.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { start } from '../../runtime/text.ts';
import { awaitsUpstream, type Generation } from '../../service/generation.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { McpError, quoted } from '../../transport/mcp/errors.ts';
import { needsApps } from '../host.ts';
import { describe } from '../listing.ts';
import type { Message, Request } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';
import type { Revision } from '../../transport/mcp/revisions.ts';
import { argumentsOf, forward, isForModel, isReadOnly, metaOf, refusalOf } from './forwarding.ts';
import { indexOf, OwnIndexes } from './indexes.ts';
import { byName } from './named.ts';
import { CALL_TOOL, isCallTool, isSearchTool, READ_ONLY_CALL_TOOL, SEARCH_TOOL } from './names.ts';
import { rank, type TermIndex } from './ranking.ts';
import { MAX_RESULTS, resultOf, type Found } from './results.ts';
import { topicsOf } from './topics.ts';

type Tool = ServedMethod<'tool'>;

const MAX_QUERY = 1000;
/** The keys of `meta` by which a host finds a tool's view. It looks for them in the list alone. */
const VIEW_KEYS = ['ui', 'ui/resourceUri', 'openai/outputTemplate'];

/** `mcp.search` for one generation. */
export class ToolSearch {
  readonly #pinned: ReadonlySet<string>;
  /** The declared tools: those of the search itself, and the others. */
  readonly #fixed: readonly Tool[];
  readonly #tools: readonly Tool[];
  /** It outlives the generation. */
  readonly #ownIndexes: OwnIndexes;
  #index: Promise<TermIndex> | undefined;
  #warned = false;

  /** Reports the mistakes in the file. */
  constructor(
    private readonly service: HostedService,
    private readonly generation: Generation,
    previous: ToolSearch | undefined,
  ) {
    const declared = generation.methods.ofKind('tool');
    this.#pinned = new Set(generation.config.mcp!.search.pinned);
    this.#fixed = declared.filter(({ name }) => isSearchTool(name));
    this.#tools = declared.filter(({ name }) => !isSearchTool(name));
    this.#ownIndexes = previous ? previous.#ownIndexes : new OwnIndexes();
    this.#checkPinned();
    this.#checkPolicies();
  }

  /** The entries of `tools/list`. `own` are the caller's own tools that it may call. */
  list(own: readonly Tool[], revision: Revision, caller: Caller | undefined, showsApps: boolean): object[] {
    const tools = [...mayCall(this.#tools, caller), ...own].filter((tool) => showsApps || !needsApps(tool));
    return this.#entries(mayCall(this.#fixed, caller), tools, revision);
  }

  /** The same for a caller who may call every declared tool. */
  wholeList(revision: Revision): object[] {
    const [fixed, tools] = [this.#fixed, this.#tools].map((all) => all.filter(({ enabled }) => enabled));
    return this.#entries(fixed!, tools!, revision);
  }

  /** What `list` leaves out. */
  unlisted(own: readonly Tool[], revision: Revision, caller: Caller | undefined): object[] {
    const tools = [...mayCall(this.#tools, caller), ...own].filter((tool) => !this.#staysListed(tool));
    return tools.map((tool) => describe(tool, revision));
  }

  /** Nothing in the result depends on a tool that the caller may not call. */
  async find({ call, catalog }: Operation, given: string, limit: number): Promise<Found> {
    const [own, index] = await Promise.all([catalog.ownTools(call), (this.#index ??= indexOf(this.#tools))]);
    const ownTools = own.tools.filter(isForModel);
    const collections = [
      { index: await this.#ownIndexes.of(ownTools), items: ownTools },
      { index, items: this.#tools.map((tool) => (isOffered(tool, call.caller) ? tool : undefined)) },
    ];
    const offered = [...collections[1]!.items.filter((tool) => tool !== undefined), ...ownTools];

    const query = start(given.trim(), MAX_QUERY);
    const { named, exact } = byName(query, offered);
    const hits = [...new Set([...named, ...rank(query, collections)])];
    const notes: string[] = [];
    if (hits.length === 0) {
      const advice = offered.length === 0 ? 'There are none to find.' : 'Try other words.';
      notes.push(`No tool fits the query. ${advice} ${topicsOf(offered)}`.trim());
    }
    if (query.length < given.trim().length)
      notes.push(`Only its first ${MAX_QUERY} characters were searched for.`);
    if (Math.min(limit, hits.length) > MAX_RESULTS)
      notes.push(`A search returns ${MAX_RESULTS} tools at most.`);
    if (!own.complete)
      notes.push('Some tools cannot be loaded at present, and were not searched. Retry in 1 s.');
    const budget = (call.target as Tool).rules.policy?.max_result_size;
    return resultOf(hits.slice(0, Math.min(limit, MAX_RESULTS)), exact, notes, budget);
  }

  /** Makes each call of a call tool the real tool's. */
  forward(parsed: Message | Message[], caller: Caller | undefined): void {
    for (const message of [parsed].flat()) forward(message, this.generation.methods, caller);
  }

  /** This and the next two are for a request that was forwarded. */
  readonly refusalOf = refusalOf;

  argumentsOf(request: Request, tool: ServedMethod | undefined): unknown {
    return argumentsOf(
      request,
      tool as Tool | undefined,
      this.generation.config.strict_arguments,
      ({ label }) => this.service.metrics.repaired(label, 'json'),
    );
  }

  /** The name was the model's argument, so this is a failure that the model reads, and no protocol error. */
  async failAsUnknown({ call, catalog, request, endpoint, revision }: Operation): Promise<never> {
    const name = start(request.params['name'] as string, 200);
    const own = (await catalog.ownTools(call)).tools;
    const known = [...this.#tools, ...own].filter((tool) => isOffered(tool, call.caller));
    const guess = nearest(
      name,
      known.map((tool) => tool.name),
    );
    const hint = guess === undefined ? '' : ` Did you mean "${guess}"?`;
    const message = `Unknown tool: ${quoted(name)}.${hint} Find tools with ${SEARCH_TOOL}.`;
    // A client that has asked for a task cannot read a tool's result.
    const wantsTask = endpoint.tasks && revision.coreTasks && request.params['task'];
    throw wantsTask ? new McpError(Code.NoMethod, -32602, message) : frameworkError(Code.NoMethod, message);
  }

  /** Such a filter may have been written to hide or reword tools, and no longer sees most of them. */
  warnOfListFilter(): void {
    if (this.#warned) return;
    this.#warned = true;
    this.service.logger.warn(
      'a filter reads tools/list, but what it hides or edits there has no effect on mcp.search; hide tools with visible or scopes',
    );
  }

  #staysListed(tool: Tool): boolean {
    const meta = metaOf(tool) as Record<string, unknown> | undefined;
    return (
      this.#pinned.has(tool.name) ||
      isPlainTaskTool(tool.definition) ||
      VIEW_KEYS.some((key) => meta?.[key] !== undefined)
    );
  }

  #entries(fixed: readonly Tool[], tools: readonly Tool[], revision: Revision): object[] {
    const unlisted = tools.filter((tool) => !this.#staysListed(tool));
    const topics = topicsOf(unlisted);
    const listed = [
      ...fixed.filter(({ name }) => name !== READ_ONLY_CALL_TOOL || unlisted.some(isReadOnly)),
      ...tools.filter((tool) => this.#staysListed(tool)),
    ];
    return listed.map((tool) => {
      const entry = describe(tool, revision);
      // Such a client asks for a task only where the list offers one.
      if (revision.coreTasks && isCallTool(tool.name) && unlisted.some(({ rules }) => rules.task))
        return { ...entry, execution: { taskSupport: 'optional' } };
      if (tool.name !== SEARCH_TOOL || topics === '') return entry;
      return { ...entry, description: `${tool.definition.description} ${topics}` };
    });
  }

  #checkPinned(): void {
    const { service, generation } = this;
    const names = new Set([...this.#tools, ...this.#fixed].map(({ name }) => name));
    const hasUnseen = service.toolSources.length > 0 || awaitsUpstream(generation);
    for (const [i, name] of generation.config.mcp!.search.pinned.entries()) {
      // It may be some caller's own, or an upstream's.
      if (names.has(name) || (hasUnseen && nearest(name, names) === undefined)) continue;
      const severity = service.mayChangeUnder(generation) || hasUnseen ? 'warning' : 'error';
      generation.report(
        ['mcp', 'search', 'pinned', i],
        `no tool is named "${name}"`,
        chooseFrom(name, names),
        severity,
      );
    }
  }

  #checkPolicies(): void {
    const { config, report } = this.generation;
    for (const name of [CALL_TOOL, READ_ONLY_CALL_TOOL]) {
      for (const [key, value] of Object.entries(config.tools[name] ?? {})) {
        if (key === 'enabled' || !value || isDeepStrictEqual(value, [])) continue;
        report(
          ['tools', name, key],
          `it would never apply: a call through ${name} has the policy of the tool that it names`,
          'Set it for that tool, or for the service.',
        );
      }
    }
  }
}

const mayCall = (tools: readonly Tool[], caller: Caller | undefined): Tool[] =>
  tools.filter((tool) => tool.existsFor(caller) && tool.allows(caller));

const isOffered = (tool: Tool, caller: Caller | undefined): boolean =>
  tool.existsFor(caller) && tool.allows(caller) && isForModel(tool);
