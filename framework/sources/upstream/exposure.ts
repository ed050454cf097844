// What one entry of `mcp.expose` selects of an upstream's lists. Those change by themselves, so a name that they lack
// is a warning.
import type { Prompt, Resource, ResourceTemplateType, Tool } from '@modelcontextprotocol/server';
import type { Upstream, UpstreamLists } from '../../client/mcp/upstream.ts';
import type { KeyPath, Report } from '../../config/config.ts';
import { printable, shortened } from '../../runtime/text.ts';
import { hasLooped } from '../../transport/mcp/hops.ts';
import type { Chosen, ExposeEntry, Offer } from '../expose/offers.ts';
import { hasPatterns, matches, select } from '../expose/select.ts';
import { promptName, toolName } from './names.ts';
import { isSecondName } from './resources-links.ts';

type ListName = Exclude<keyof UpstreamLists, 'capabilities' | 'lacksResources'>;

/** An entry of `mcp.expose` whose backend is an upstream. */
export interface UpstreamEntry {
  readonly entry: ExposeEntry;
  readonly index: number;
  readonly backend: string;
  readonly upstream: Upstream;
  /** What its entries are marked with when another gateway lists them here. */
  readonly hop: string | undefined;
}

export interface UpstreamOffer<T = unknown> extends Offer {
  readonly list: ListName;
  /** As the upstream lists it. */
  readonly listed: T;
}

export interface Exposure extends UpstreamEntry {
  /** Undefined until the upstream has been reached. */
  readonly lists: UpstreamLists | undefined;
  /** A definition's `key`, which finds the entry's `policy`. */
  readonly key: KeyPath;
  /** How many entries its lists have. */
  readonly offered: number;
  readonly tools: readonly Chosen<UpstreamOffer<Tool>>[];
  readonly prompts: readonly Chosen<UpstreamOffer<Prompt>>[];
  readonly resources: readonly Chosen<UpstreamOffer<Resource>>[];
  readonly templates: readonly Chosen<UpstreamOffer<ResourceTemplateType>>[];
  /** What `warn` was told. */
  readonly faults: readonly string[];
  /** Whether the globs select this URI, listed or not. */
  includes(uri: string): boolean;
  /** Whether `exclude` matches this URI, or the name of a resource that has it. */
  excludes(uri: string): boolean;
  /** Records what is wrong with one entry of a list, and what was done about it. */
  warn(what: string, fault: string): void;
}

/** Each list, by its value in `kinds`. */
const KIND_OF = {
  tools: 'tools',
  prompts: 'prompts',
  resources: 'resources',
  resourceTemplates: 'resources',
} as const;

export function exposureOf(of: UpstreamEntry, lists: UpstreamLists | undefined, report: Report): Exposure {
  const { entry, index } = of;
  const key = ['mcp', 'expose', index];
  const { kinds, include = ['*'], exclude = [], prefix = '' } = entry;
  const listed = lists ? offersOf(lists) : [];
  const everything = listed.filter(
    (offer) => !hasLooped(offer.listed as { name: string }, of.hop, entry.prefix),
  );
  if (everything.length < listed.length) {
    const message = `${of.backend} leads back to the gateway in a loop, so what comes back from here is left out`;
    report(
      [...key, 'backend'],
      message,
      'Correct its target, or exclude these at the gateway between.',
      'warning',
    );
  }
  const all = everything.filter(({ list }) => kinds?.includes(KIND_OF[list]) ?? true);

  // Unless `kinds` says otherwise, `methods` names tools, so that a later prompt of that name is not offered unseen.
  const byName = new Map<string, UpstreamOffer>();
  for (const offer of all)
    if (kinds || offer.list === 'tools')
      for (const name of offer.names) if (!byName.has(name)) byName.set(name, offer);
  const warn: Report = (at, message, fix) => {
    const method = at.at(-1) === 'method' ? entry.methods![at.at(-2) as number]!.method : undefined;
    const other = everything.find(({ names }) => names.includes(method!) && !byName.has(method!));
    const hint = other && `It is among its ${KIND_OF[other.list]}. Name it in an entry whose kinds has that.`;
    report(at, printable(message), printable(shortened(hint ?? fix, 1000)), 'warning');
  };
  // Elsewhere an `exclude` that matches nothing is an error. Here the likeliest mistake, the name that clients see, counts.
  const namesFor = (offer: UpstreamOffer, glob: string, use: string): readonly string[] =>
    use === 'exclude' && glob.startsWith(prefix) && KIND_OF[offer.list] !== 'resources'
      ? [...offer.names, offer.toolName(prefix)]
      : offer.names;
  const offers = { all, isFoundByKind: true, find: (name: string) => byName.get(name), namesFor };
  const chosen = lists ? select(offers, { ...entry, exclude_tags: undefined }, key, warn) : [];
  const from = <T>(list: ListName) =>
    (chosen as Chosen<UpstreamOffer<T>>[]).filter(({ offer }) => offer.list === list);

  const isExcluded = (name: string): boolean => exclude.some((glob) => matches(glob, name));
  const excludedUris = new Set(lists?.resources.filter(({ name }) => isExcluded(name)).map(({ uri }) => uri));
  const takesUris = hasPatterns(entry) && (kinds?.includes('resources') ?? true);
  const faults: string[] = [];
  return {
    ...of,
    lists,
    key,
    offered: everything.length,
    tools: from('tools'),
    prompts: from('prompts'),
    resources: from('resources'),
    templates: from('resourceTemplates'),
    faults,
    includes: (uri) => takesUris && include.some((glob) => matches(glob, uri)),
    excludes: (uri) => excludedUris.has(uri) || isExcluded(uri),
    warn: (what, fault) => void faults.push(printable(`${shortened(what, 100)} (${shortened(fault, 200)})`)),
  };
}

function offersOf({ tools, prompts, resources, resourceTemplates }: UpstreamLists): UpstreamOffer[] {
  const offer = (list: ListName, listed: { name: string }, uri?: unknown): UpstreamOffer => ({
    list,
    listed,
    names: typeof uri === 'string' ? [listed.name, uri] : [listed.name],
    tags: [],
    readOnly: list !== 'tools' || (listed as Tool).annotations?.readOnlyHint === true,
    toolName: (prefix) => (list === 'tools' ? toolName : promptName)(prefix, listed.name),
  });
  return [
    ...tools.filter((tool) => !isSecondName(tool)).map((tool) => offer('tools', tool)),
    ...prompts.map((prompt) => offer('prompts', prompt)),
    ...resources.map((resource) => offer('resources', resource, resource.uri)),
    ...resourceTemplates.map((template) => offer('resourceTemplates', template, template.uriTemplate)),
  ];
}
