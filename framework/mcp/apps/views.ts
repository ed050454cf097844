// Tools' views as resources. A URI is `ui://<name>/<version>.html`. Hosts cache a view by its URI, so the version
// follows its contents. They also keep old lists of tools, so any other version leads to the current view.
import { createHash } from 'node:crypto';
import { parse, relative, resolve } from 'node:path';
import type { Caller } from '../../auth/caller.ts';
import { pathOf, type AppOptions } from '../../method/app-options.ts';
import type { CompleteDefinition } from '../../method/definition.ts';
import { ServedMethod } from '../../method/served-method.ts';
import { VIEWS_FOLDER, type ToolSourceDefinition } from '../../method/tool-source.ts';
import type { Generation } from '../../service/generation.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { uiOf, VIEW_TYPE } from '../../transport/mcp/apps.ts';
import type { ResourceMatch } from '../catalog.ts';
import { shownOptions } from '../listing.ts';
import { followReloads, pageAt } from './pages.ts';
import { blockedOf } from './references.ts';

type Tool = ServedMethod<'tool'>;
type Resource = ServedMethod<'resource'>;

const URI = /^ui:\/\/([a-z\d-]+)\/[\da-f]{12}\.html$/;
/** For how long a client may keep a view that it asked for by its current version. */
const TTL = 3_600_000;

interface View {
  name: string;
  readonly version: string;
  readonly text: string;
  readonly ui: object;
  readonly tools: Tool[];
}

/** Each tool has its view as a resource of its own, with that tool's `visible`, switch and scopes. */
const resources = new WeakMap<Tool, Resource>();
/** The files that a tool source lists, each with the name of its view. */
const listings = new WeakMap<ToolSourceDefinition, Map<string, string>>();

const digest = (text: string): string => createHash('sha256').update(text).digest('hex');
const nameIn = (uri: string): string | undefined => URI.exec(uri)?.[1];
const suffixed = (name: string, owner: string): string => `${name}-${digest(owner).slice(0, 6)}`;

/** Reads and checks every file that the generation's tools name, and those that its tool sources list. */
export function viewsOf(tools: readonly Tool[], service: HostedService, generation: Generation): Views {
  followReloads(service);
  attach(tools, service, generation, generation.report);
  const names = service.toolSources.flatMap((source) => {
    const folder = source[VIEWS_FOLDER] ?? generation.directory;
    const listed = new Map<string, string>();
    listings.set(source, listed);
    for (const path of source.views?.map((html) => resolve(folder, pathOf(html)!)) ?? []) {
      const page = pageAt(path, generation);
      if ('fault' in page)
        generation.report([], `the view ${path} of ${source.name} ${page.fault}`, page.fix);
      listed.set(path, suffixed(nameOf(path), `${source.name} ${relative(folder, path)}`));
    }
    return [...listed.values()];
  });
  return new Views(tools, new Set(names));
}

/** For a tool from data. It gets a file that its source lists, so that data cannot choose what is read. */
export function attachOwnView(
  tool: Tool,
  service: HostedService,
  generation: Generation,
  report: Generation['report'],
): void {
  const source = service.toolSources.find(({ name, views }) => views && name === tool.group);
  if (source) attach([tool], service, generation, report, source);
  else
    report(tool, 'it has "app", but its source has no "views"', "List its tools' HTML files in that option.");
}

/** Gives each tool its `_meta.ui`, and its view as a resource. */
function attach(
  tools: readonly Tool[],
  service: HostedService,
  generation: Generation,
  report: Generation['report'],
  source?: ToolSourceDefinition,
): void {
  const views = new Map<string, View>();
  for (const tool of tools) {
    const { app, meta } = tool.definition;
    const { html, visibility } = app!;
    const twice = [html && 'resourceUri', visibility && 'visibility'].find((key) => key && uiOf(meta)?.[key]);
    if (twice) report(tool, `its app and its meta both set ui.${twice}`, 'Remove it from meta.');
    if (visibility) addToUi(tool, { visibility });
    if (html === undefined) continue;

    const path = resolve(source?.[VIEWS_FOLDER] ?? generation.directory, pathOf(html)!);
    const name = source ? listings.get(source)?.get(path) : nameOf(path);
    const page = name
      ? pageAt(path, generation)
      : { fault: 'is not in the "views" of its source', fix: 'Add it.' };
    if ('fault' in page) {
      report(tool, `its view ${path} ${page.fault}`, page.fix);
      continue;
    }
    const ui = uiOfView(app!);
    const version = digest(page.hash + JSON.stringify(ui)).slice(0, 12);
    if (!views.has(version)) {
      views.set(version, { name: name!, version, text: page.text, ui, tools: [] });
      if (!page.hasDoctype)
        report(tool, `its view ${path} has no doctype`, 'Begin it with <!doctype html>.', 'warning');
      for (const [message, fix] of blockedOf(page.references, app!.csp))
        report(tool, `its view ${path} ${message}`, fix, 'warning');
    }
    views.get(version)!.tools.push(tool);
  }

  const names = Array.from(views.values(), ({ name }) => name);
  for (const view of views.values()) {
    if (names.indexOf(view.name) !== names.lastIndexOf(view.name))
      view.name = suffixed(view.name, view.tools.map(({ name }) => name).sort()[0]!);
    for (const tool of view.tools) {
      const resource = resourceOf(view, tool, service, generation);
      resources.set(tool, resource);
      addToUi(tool, { resourceUri: resource.definition.uri });
    }
  }
}

/** The views of some tools, once they are attached. */
export class Views {
  readonly #byName = new Map<string | undefined, Resource[]>();

  constructor(
    tools: readonly Tool[],
    private readonly ofSources?: ReadonlySet<string | undefined>,
  ) {
    for (const resource of tools.flatMap((tool) => resources.get(tool) ?? [])) {
      const name = nameIn(resource.definition.uri);
      if (!this.#byName.has(name)) this.#byName.set(name, []);
      this.#byName.get(name)!.push(resource);
    }
  }

  /** How many names they have. A declared tool's view has one of its own. */
  get size(): number {
    return this.#byName.size;
  }

  /** Whether it names a view of tools from data, which the caller's own tools decide on. */
  isFromData(uri: unknown): boolean {
    return typeof uri === 'string' && this.ofSources?.has(nameIn(uri)) === true;
  }

  /** The view as one of its tools has it: one that the caller may call, or else one that it may know of. */
  match(uri: string, caller: Caller | undefined): ResourceMatch | undefined {
    const named = this.#byName.get(nameIn(uri)) ?? [];
    const exact = named.filter(({ definition }) => definition.uri === uri);
    const isOneView = named.every(({ definition }) => definition.uri === named[0]!.definition.uri);
    const found = exact.length === 0 && isOneView ? named : exact;
    const known = found.filter((each) => each.existsFor(caller));
    const resource = known.find((each) => each.allows(caller)) ?? known[0] ?? found[0];
    return resource && { resource, variables: { uri } };
  }

  /** One for each view that the caller may read. */
  listed(caller: Caller | undefined): Resource[] {
    const open = [...this.#byName.values()]
      .flat()
      .filter((each) => each.existsFor(caller) && each.allows(caller));
    return [...new Map(open.map((each) => [each.definition.uri, each])).values()];
  }
}

function resourceOf(view: View, tool: Tool, service: HostedService, generation: Generation): Resource {
  const { name, version, text, ui } = view;
  const uri = `ui://${name}/${version}.html`;
  const { group, origin, key } = tool.definition;
  const definition: CompleteDefinition<'resource'> = {
    kind: 'resource',
    name: `${name}.html`,
    description: 'The view of an MCP App, for a host to show.',
    uri,
    mimeType: VIEW_TYPE,
    meta: { ui },
    visible: (caller) => tool.existsFor(caller),
    watchable: true,
    run: (asked: { uri: string }) => ({
      contents: [{ uri: asked.uri, mimeType: VIEW_TYPE, text }],
      // During a deploy, the other version may be the newer one.
      ttlMs: asked.uri === uri ? TTL : 0,
    }),
    group,
    origin,
    key,
  };
  const { scopes, scopesInUse, labelled } = tool.rules;
  const none = {
    input: undefined,
    output: undefined,
    trimming: undefined,
    policy: undefined,
    task: undefined,
  };
  const rules = { ...none, filters: generation.filters, scopes, scopesInUse, labelled };
  return new ServedMethod<'resource'>(definition, rules, service);
}

function addToUi(tool: Tool, members: object): void {
  const shown = shownOptions(tool);
  shown.meta = { ...shown.meta, ui: { ...uiOf(shown.meta), ...members } };
}

/** In one order, so that tools which write the same options share a view. */
function uiOfView({ csp, permissions, prefersBorder, domain }: AppOptions): object {
  const sorted = <T>(members: Record<string, T | undefined>, shown: (value: T) => object): object =>
    Object.fromEntries(
      Object.keys(members)
        .sort()
        .flatMap((name) => (members[name] ? [[name, shown(members[name])]] : [])),
    );
  const ui = {
    csp: csp && sorted(csp, (origins) => origins),
    permissions: permissions && sorted(permissions, () => ({})),
    prefersBorder,
    domain,
  };
  return JSON.parse(JSON.stringify(ui)) as object;
}

/** It stands where a URL has its host, which clients may put in lower case. */
function nameOf(path: string): string {
  const words = parse(path)
    .name.toLowerCase()
    .match(/[a-z\d]+/g);
  return words?.join('-').slice(0, 40) ?? 'view';
}
