import type { Caller } from '../auth/caller.ts';
import type { RunningCall } from '../call/call.ts';
import type { Upstream } from '../client/mcp/upstream.ts';
import { messageOf } from '../errors/rpc-error.ts';
import type { MethodSet } from '../method/method-set.ts';
import { relayedOf } from '../method/relayed.ts';
import { reportSchemaWarnings } from '../method/schema-warnings.ts';
import type { ServedMethod } from '../method/served-method.ts';
import { resolveReferences } from '../schema/references.ts';
import { ARRAY, Cases, NULL, OBJECT } from '../schema/repair/cases.ts';
import type { JsonSchema } from '../schema/schema.ts';
import { exposesUpstream, type Generation } from '../service/generation.ts';
import type { HostedService } from '../service/hosted-service.ts';
import { uiOf } from '../transport/mcp/apps.ts';
import type { Views } from './apps/views.ts';
import { needsApps } from './host.ts';
import { describe, shownOptions, type ListName } from './listing.ts';
import type { Revision } from '../transport/mcp/revisions.ts';
import { headerParams, type HeaderParam } from '../transport/mcp/header-params.ts';
import type { ToolSearch } from './search/tool-search.ts';
import type { ToolSources } from './tool-sources/tool-sources.ts';
import type { UriRouter } from './upstream-uris/uri-router.ts';
import { UriTemplate, type Variables } from './uri-template.ts';
import { decode } from './uri/escapes.ts';
import type { FieldOf } from './uri/syntax.ts';

export const MAX_URI_LENGTH = 2048;
const PORTABLE_NAME = /^[A-Za-z0-9_-]{1,64}$/;

export interface ResourceMatch {
  resource: ServedMethod<'resource'>;
  variables: Variables;
  /** Set for an upstream's. The variable `uri` is then the upstream's own URI. */
  upstream?: Upstream;
}

interface Template {
  resource: ServedMethod<'resource'>;
  template: UriTemplate;
  /** The lists that `input` requires. An empty list expands to nothing, as an undefined one does. */
  requiredLists: string[];
}

/** The arguments that clients repeat in headers, for the tools that have any. */
export const mirrored = new WeakMap<ServedMethod, readonly HeaderParam[]>();

/** Reports what a client would refuse, and fills `mirrored`. */
export function checkTool(tool: ServedMethod<'tool'>, report: Generation['report']): void {
  const { input } = tool.rules;
  if (!PORTABLE_NAME.test(tool.name)) {
    const fix = 'Use at most 64 letters, digits, _ and -.';
    report(tool, 'some clients refuse every tool of a server that has such a name', fix, 'warning');
  }
  try {
    const params = input ? headerParams(input.json) : [];
    if (params.length > 0) mirrored.set(tool, params);
  } catch (error) {
    report(tool, messageOf(error), 'Correct or remove the x-mcp-header.');
  }
}

/** A generation's tools, resources and prompts as MCP finds and lists them: a view of its methods. */
export class Catalog {
  readonly methods: MethodSet;
  /** Undefined unless callers have tools of their own. */
  toolSources: ToolSources | undefined;
  /** Undefined unless `mcp.search` is on. */
  search: ToolSearch | undefined;
  /** Undefined unless an upstream may have resources. */
  upstreams: UriRouter | undefined;
  /** Whether any tool has a view, or may come to have. */
  offersApps = false;
  /** Whether hosts with Apps are listed declared tools that others are not. */
  hasAppOnlyTools = false;
  /** Whether a tool source lists views. */
  hasViewsFromData = false;
  /** Undefined unless that is so, or a declared tool has `app`. */
  views: Views | undefined;
  /** By URI or URI template. */
  readonly #resources = new Map<string, ServedMethod<'resource'>>();
  /** Fixed resources, by the form that every spelling of their URI has. */
  readonly #fixed = new Map<string, ServedMethod<'resource'>>();
  readonly #templates: Template[] = [];
  /** The earliest template of each signature. */
  readonly #signatures = new Map<string, ServedMethod<'resource'>>();
  readonly #members: Record<ListName, ServedMethod[]>;
  /** The lists that have had entries in this generation or an earlier one, whose clients must hear that they are empty. */
  readonly #filled = new Set<string>();
  readonly #lists = new Map<string, { version: number; entries: readonly object[] }>();

  private constructor(
    private readonly service: HostedService,
    private readonly generation: Generation,
  ) {
    const methods = (this.methods = generation.methods);
    this.#members = {
      tools: methods.ofKind('tool'),
      prompts: methods.ofKind('prompt'),
      resources: [],
      resourceTemplates: [],
    };
  }

  /** Reports what is wrong, and what a known client would refuse. */
  static async of(
    service: HostedService,
    generation: Generation,
    previous: Catalog | undefined,
  ): Promise<Catalog> {
    const catalog = new Catalog(service, generation);
    for (const tool of generation.methods.ofKind('tool')) checkTool(tool, generation.report);
    reportSchemaWarnings(generation.methods.ofKind('tool'), 'clients', generation.report);
    await catalog.#addApps();
    const relayed: ServedMethod<'resource'>[] = [];
    for (const resource of generation.methods.ofKind('resource')) {
      if (relayedOf(resource.definition)) relayed.push(resource);
      else catalog.#addResource(resource);
    }
    if (relayed.length > 0) await catalog.#addUpstreams(relayed, previous?.upstreams);
    for (const [list, members] of Object.entries(catalog.#members))
      if (members.length > 0 || (previous && previous.#filled.has(list))) catalog.#filled.add(list);
    for (const method of generation.methods.all) {
      for (const fault of shownOptions(method).faults)
        generation.report(method, fault, 'Correct the option. It is left out until then.', 'warning');
    }
    if (generation.config.mcp?.search.enabled) {
      const { ToolSearch } = await import('./search/tool-search.ts');
      catalog.search = new ToolSearch(service, generation, previous?.search);
    }
    if (service.hasOwnToolsUnder(generation))
      catalog.toolSources = (await import('./tool-sources/tool-sources.ts')).ToolSources.of(
        service,
        generation,
      );
    return catalog;
  }

  /** Whether the list has entries, or may come to have. Any service may get tools from `mcp.expose`. */
  offers(list: ListName): boolean {
    if (list === 'resources' && this.views) return true;
    return list === 'tools' || this.#filled.has(list) || this.service.mayChange;
  }

  get offersResources(): boolean {
    return this.offers('resources') || this.offers('resourceTemplates');
  }

  /** By its URI or template as declared. */
  declaredResource(uri: unknown, caller: Caller | undefined): ServedMethod<'resource'> | undefined {
    const resource = this.#resources.get(uri as string) ?? this.upstreams?.declared(uri as string);
    return resource?.existsFor(caller) ? resource : undefined;
  }

  /** A wider template does not serve what is turned off or hidden. */
  resource(uri: unknown, caller: Caller | undefined): ResourceMatch | undefined {
    const match = this.match(uri, caller);
    return match?.resource.existsFor(caller) ? match : undefined;
  }

  /** The resource that a URI belongs to, even if it is turned off or hidden. Which of a view's depends on the caller. */
  match(uri: unknown, caller?: Caller): ResourceMatch | undefined {
    if (typeof uri !== 'string' || uri.length > MAX_URI_LENGTH) return undefined;
    if (this.views?.isFromData(uri)) return undefined;
    const { upstreams } = this;
    if (upstreams === undefined) return this.#matchOwn(uri, caller);
    upstreams.hasServed = true;
    return (upstreams.isQualified(uri) ? undefined : this.#matchOwn(uri, caller)) ?? upstreams.match(uri);
  }

  #matchOwn(uri: string, caller?: Caller): ResourceMatch | undefined {
    const exact = uri.includes('{') ? undefined : this.#resources.get(uri);
    const fixed = exact ?? this.#fixed.get(canonical(uri));
    if (fixed) return { resource: fixed, variables: {} };
    const view = this.views?.match(uri, caller);
    if (view) return view;
    const best = UriTemplate.best(this.#templates, uri);
    if (best === undefined) return undefined;
    const { variables, candidate } = best;
    for (const name of candidate.requiredLists) if (!Object.hasOwn(variables, name)) variables[name] = [];
    return { resource: candidate.resource, variables };
  }

  /** What `caller` may see. The same frozen array comes back while nothing has changed, unless it is cut for the caller. */
  list(name: ListName, revision: Revision, caller: Caller | undefined, showsApps = false): readonly object[] {
    const hides = name === 'tools' && this.hasAppOnlyTools && !showsApps;
    const members = hides ? this.#members.tools.filter((tool) => !needsApps(tool)) : this.#members[name];
    const allViews = name === 'resources' ? this.views : undefined;
    const views = allViews?.listed(caller) ?? [];
    const permitted = members.filter((member) => member.isVisibleTo(caller) && member.allows(caller));
    const entries = (): object[] =>
      [...permitted, ...views]
        .filter(({ enabled }) => enabled)
        .map((member) => this.#describe(member, revision));
    if (permitted.length < members.length || views.length < (allViews?.size ?? 0)) return entries();
    const key = `${name} ${revision.name} ${revision.listMeta} ${hides}`;
    const { version } = this.service.changes.switches;
    if (this.#lists.get(key)?.version !== version)
      this.#lists.set(key, { version, entries: Object.freeze(entries()) });
    return this.#lists.get(key)!.entries;
  }

  /** Those of the caller's own tools that it may call, and whether every source gave its own. */
  async ownTools(
    call: Pick<RunningCall, 'caller' | 'incoming' | 'signal'>,
  ): Promise<{ tools: ServedMethod<'tool'>[]; complete: boolean }> {
    const { tools = [], complete = true } = (await this.toolSources?.list(call)) ?? {};
    for (const tool of this.upstreams ? tools : []) this.upstreams!.qualifyViews(tool);
    return {
      tools: tools.filter((tool) => tool.existsFor(call.caller) && tool.allows(call.caller)),
      complete,
    };
  }

  /** The views of those tools. */
  async ownViews(call: Parameters<Catalog['ownTools']>[0]): Promise<{ views: Views; complete: boolean }> {
    const { tools, complete } = await this.ownTools(call);
    return { views: new (await import('./apps/views.ts')).Views(tools), complete };
  }

  /** The entries of `tools/list` for a caller who may call every declared tool. */
  wholeToolList(revision: Revision): object[] {
    if (this.search) return this.search.wholeList(revision);
    return this.#members.tools.filter(({ enabled }) => enabled).map((tool) => describe(tool, revision));
  }

  #describe(member: ServedMethod, revision: Revision): object {
    const entry = describe(member, revision) as { uri?: string };
    const { upstreams } = this;
    const uri = upstreams?.listed.get(member as ServedMethod<'resource'>);
    if (upstreams) upstreams.hasServed = true;
    return uri === undefined ? entry : { ...entry, [entry.uri === undefined ? 'uriTemplate' : 'uri']: uri };
  }

  async #addApps(): Promise<void> {
    const { service, generation } = this;
    const tools = generation.methods.ofKind('tool');
    const withApp = tools.filter(({ definition }) => definition.app);
    this.hasViewsFromData = service.toolSources.some(({ views }) => views);
    if (withApp.length > 0 || this.hasViewsFromData)
      this.views = (await import('./apps/views.ts')).viewsOf(withApp, service, generation);
    this.hasAppOnlyTools = tools.some(needsApps);
    this.offersApps =
      this.hasViewsFromData ||
      exposesUpstream(generation) ||
      tools.some((tool) => uiOf(shownOptions(tool).meta));
  }

  async #addUpstreams(relayed: ServedMethod<'resource'>[], previous: UriRouter | undefined): Promise<void> {
    const { UriRouter } = await import('./upstream-uris/uri-router.ts');
    const serves = (uri: string): boolean => this.views?.isFromData(uri) || this.#matchOwn(uri) !== undefined;
    const own = { uris: this.#resources.keys(), serves };
    this.upstreams = await UriRouter.of(this.service, this.generation, relayed, own, previous);
    for (const resource of this.upstreams.listed.keys()) {
      const isTemplate = (relayedOf(resource.definition)!.listed as { uri?: string }).uri === undefined;
      this.#members[isTemplate ? 'resourceTemplates' : 'resources'].push(resource);
    }
  }

  #addResource(resource: ServedMethod<'resource'>): void {
    const { report } = this.generation;
    const { uri } = resource.definition;
    const other = this.#resources.get(uri);
    if (other) return report(resource, `${other.definition.origin} has the same uri`, 'Change one of them.');
    if (!/^[a-z][a-z0-9+.-]*:/i.test(uri))
      return report(resource, 'its uri has no scheme', 'Write it as scheme://path.');
    this.#resources.set(uri, resource);
    if (!uri.includes('{')) {
      if (/\/:[a-z_]/i.test(uri))
        report(resource, 'its uri is taken literally', 'Write a variable as {name}, not :name.', 'warning');
      this.#fixed.set(canonical(uri), resource);
      return void this.#members.resources.push(resource);
    }
    this.#addTemplate(resource);
  }

  #addTemplate(resource: ServedMethod<'resource'>): void {
    const { report } = this.generation;
    const input = resource.rules.input?.json;
    let template: UriTemplate;
    try {
      template = new UriTemplate(resource.definition.uri, input && fieldsOf(input));
    } catch (error) {
      return report(resource, `its uri is not a template: ${messageOf(error)}`, 'Write variables as {name}.');
    }
    for (const { message, fix } of template.warnings)
      report(resource, `in its uri, ${message}`, fix, 'warning');
    const twin = this.#signatures.get(template.signature)?.definition;
    if (twin) {
      const message = `it is never read, because ${twin.uri} of ${twin.origin} matches the same URIs`;
      report(resource, message, 'Give one of them some text that the other lacks.', 'warning');
    } else this.#signatures.set(template.signature, resource);

    const required = (input?.['required'] ?? []) as string[];
    const requiredLists = template.variables
      .filter(({ name, shape }) => shape === 'list' && required.includes(name))
      .map(({ name }) => name);
    this.#templates.push({ resource, template, requiredLists });
    this.#members.resourceTemplates.push(resource);
  }
}

/** Clients that parse a URI send it back escaped, or with a slash after its host. */
function canonical(uri: string): string {
  return decode(URL.canParse(uri) ? new URL(uri).href : uri);
}

/** A variable takes the shape of its field. Where the field allows several, the template decides. */
function fieldsOf(input: JsonSchema): FieldOf {
  const cases = new Cases(resolveReferences(input));
  const fields = (input['properties'] ?? {}) as Record<string, JsonSchema>;
  const required = (input['required'] ?? []) as string[];
  return (name, exploded) => {
    if (!Object.hasOwn(fields, name)) return undefined;
    const types = cases.types(fields[name]!) & ~NULL;
    const isList = types === ARRAY || (exploded && (types & ARRAY) !== 0);
    return { shape: types === OBJECT ? 'map' : isList ? 'list' : 'text', optional: !required.includes(name) };
  };
}
