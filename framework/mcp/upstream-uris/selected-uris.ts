// Which URIs of one upstream may be read, and under which entry of `mcp.expose`. The upstream is sent a URI as the
// client wrote it, so one is refused if the upstream could take it for something that is not selected.
import type { UpstreamLists } from '../../client/mcp/upstream.ts';
import { messageOf } from '../../errors/rpc-error.ts';
import type { ExposeEntry } from '../../sources/expose/offers.ts';
import { hasPatterns, matches } from '../../sources/expose/select.ts';
import { viewsOf, type Selected } from '../../sources/upstream/resources-links.ts';
import { isUnder, takesResources, underOnePolicy, type Offered } from '../../sources/upstream/resources.ts';
import { MAX_URI_LENGTH } from '../catalog.ts';
import { UriTemplate } from '../uri-template.ts';
import { asClientsSend, bare, hasDots, loose, originsOf, readingsOf } from './spellings.ts';

/** Matching takes time and memory for each. */
const MAX_VARIABLES = 64;
/** What an upstream lists and no entry selects. */
const UNSELECTED = null;
/** A view of another mcp-berth, which also answers for the versions that hosts have in old lists of tools. */
const VERSIONED = /^(ui:\/\/[a-z\d./-]+)\/[\da-f]{12}\.html$/;

type Owner = Offered | typeof UNSELECTED;

interface Template {
  readonly template: UriTemplate;
  readonly owner: Owner;
}

function templateOf(text: string): UriTemplate {
  if (text.length > MAX_URI_LENGTH) throw new Error(`it has over ${MAX_URI_LENGTH} characters`);
  if ((text.match(/[{,]/g)?.length ?? 0) > MAX_VARIABLES)
    throw new Error(`it has over ${MAX_VARIABLES} variables`);
  return new UriTemplate(text);
}

/** Some servers let `{path*}` take slashes. One that cannot be read is taken to match all that begins as it does. */
function widened(text: string): UriTemplate {
  try {
    return templateOf(text.replace(/\{(\w+)\*}/g, '{+$1}'));
  } catch {
    return new UriTemplate(`${text.slice(0, MAX_URI_LENGTH).split('{')[0]!}{+rest}`);
  }
}

const globsOf = (entry: ExposeEntry): string[] =>
  hasPatterns(entry) && takesResources(entry) ? (entry.include ?? ['*']) : [];

/** A glob that ends in `.md` does not take `key.pem#.md`. */
const takes = (glob: string, uri: string): boolean =>
  matches(glob, uri) && (matches(glob, bare(uri)) || matches(bare(glob), bare(uri)));

const matchesAny = (globs: readonly string[], readings: ReadonlySet<string>): boolean =>
  globs.map(loose).some((glob) => [...readings].some((reading) => matches(glob, reading)));

const openness = (owner: Owner): number => (!owner ? 0 : owner.exposure.entry.policy ? 1 : 2);

export class SelectedUris implements Selected {
  /** Those of the selected templates that can be matched. */
  readonly templates = new Map<Offered, UriTemplate>();
  /** Why some of what is selected cannot be served. */
  readonly faults = new Map<Offered, string>();
  /** Those of all that it lists, selected or not. */
  readonly origins = new Set<string>();

  /** How many resources and templates it knows. */
  readonly size: number;

  readonly #exact = new Map<string, Owner>();
  /** By their URIs without the version. */
  readonly #views = new Map<string | undefined, Offered>();
  readonly #loose = new Map<string, Owner[]>();
  readonly #templates: Template[] = [];
  readonly #looseTemplates: Template[] = [];
  readonly #rest: Offered[];
  readonly #isPartial: boolean;
  /** Whether one entry takes all that the upstream has or may have. */
  readonly #isWhole: boolean;
  /** Whether it stands for all callers, of whom each has other lists. */
  readonly #isPersonal: boolean;

  constructor(
    readonly offered: readonly Offered[],
    lists: UpstreamLists | undefined,
  ) {
    const fixed = new Map<string, Owner>(lists?.resources.map(({ uri }) => [uri, UNSELECTED]));
    const templates = new Map<string, Owner>();
    for (const { uriTemplate } of lists?.resourceTemplates ?? [])
      if (typeof uriTemplate === 'string') templates.set(uriTemplate, UNSELECTED);
    for (const each of offered)
      if (each.form !== 'rest') (each.form === 'template' ? templates : fixed).set(each.uri, each);
    this.#isPartial = lists?.lacksResources === true;
    this.#isPersonal = lists === undefined && offered[0]!.exposure.upstream.isPersonal;
    this.#rest = offered.filter(({ form }) => form === 'rest');
    for (const [uri, owner] of fixed) this.#addFixed(uri, owner);
    for (const uri of lists?.tools.flatMap(({ _meta }) => viewsOf(_meta)) ?? []) {
      const [stem, owner] = [VERSIONED.exec(uri)?.[1], fixed.get(uri)];
      if (stem && owner) this.#views.set(stem, owner);
    }
    // Of two that are as narrow as each other, the earlier is taken.
    for (const [text, owner] of [...templates].sort(([, a], [, b]) => openness(a) - openness(b)))
      this.#addTemplate(text, owner);
    for (const uri of [...fixed.keys(), ...templates.keys()])
      for (const origin of originsOf(uri)) this.origins.add(origin);

    this.size = fixed.size + templates.size;
    const [entry, other] = new Set(offered.map(({ exposure }) => exposure.entry));
    this.#isWhole =
      other === undefined &&
      entry?.exclude === undefined &&
      this.#rest[0]?.exposure.includes('') === true &&
      ![...fixed.values(), ...templates.values()].includes(UNSELECTED);
  }

  find(uri: string): Offered | undefined {
    if (this.#isPersonal) return this.#guess(uri);
    const listed = this.#exact.get(uri);
    if (listed !== undefined) return listed ?? undefined;
    const owner = this.#findUnlisted(uri);
    const view = this.#views.get(VERSIONED.exec(uri)?.[1]);
    return view && (!owner || (owner.form === 'rest' && isUnder(view.exposure.entry, owner))) ? view : owner;
  }

  /** What looks like an old version of a view may be another resource, which no entry selects. */
  sentAs(uri: string): string {
    const view = this.#views.get(VERSIONED.exec(uri)?.[1]);
    return view && !this.#exact.has(uri) && !this.#findUnlisted(uri) ? view.uri : uri;
  }

  #findUnlisted(uri: string): Offered | undefined {
    const template = UriTemplate.best(this.#templates, uri)?.candidate.owner;
    if (template === UNSELECTED || (!this.#isWhole && hasDots(uri))) return undefined;
    const takers =
      template && !template.exposure.excludes(uri)
        ? [template]
        : this.#rest.filter(
            ({ exposure }) =>
              !exposure.excludes(uri) && globsOf(exposure.entry).some((glob) => takes(glob, uri)),
          );
    const readings = readingsOf(uri, template?.uri);
    const owner = takers[0] && underOnePolicy([...takers, ...this.#guards(uri, readings, template)]);
    if (owner === undefined) return undefined;
    const { entry } = owner.exposure;
    const alike = this.#alike(readings);
    if (matchesAny(entry.exclude ?? [], readings) || !alike.every((each) => isUnder(entry, each)))
      return undefined;
    // Switches and filters go by name, so another spelling is that of the same resource.
    const same = alike.find((each) => each!.exposure.entry === entry);
    return same && (same.form !== 'template' || owner.form === 'rest') ? same : owner;
  }

  /** The entry that is likeliest to select it. The read asks the caller's own lists. */
  #guess(uri: string): Offered | undefined {
    const open = this.#rest.filter(({ exposure }) => !exposure.excludes(uri));
    const taking = open.filter(({ exposure }) => exposure.includes(uri));
    return underOnePolicy(taking.length > 0 ? taking : open);
  }

  isSettled(uri: string): boolean {
    return !this.#isPartial || this.#isWhole || this.#exact.has(uri);
  }

  withholds(uri: string, entry: ExposeEntry): boolean {
    if (this.#isWhole) return false;
    if (uri.length > MAX_URI_LENGTH) return true;
    if (this.#exact.has(uri)) return !isUnder(entry, this.#exact.get(uri));
    const template = UriTemplate.best(this.#templates, uri)?.candidate.owner;
    if (template === UNSELECTED) return true;
    const readings = readingsOf(uri, template?.uri);
    const owners = [
      ...(template ? [template] : []),
      ...this.#alike(readings),
      ...this.#guards(uri, readings, template),
    ];
    return matchesAny(entry.exclude ?? [], readings) || !owners.every((each) => isUnder(entry, each));
  }

  /** The listed resources, and then the templates, that it may be taken for. */
  #alike(readings: ReadonlySet<string>): Owner[] {
    const templates = [...readings].flatMap(
      (each) => UriTemplate.best(this.#looseTemplates, each)?.candidate ?? [],
    );
    return [
      ...[...readings].flatMap((each) => this.#loose.get(each) ?? []),
      ...templates.map(({ owner }) => owner),
    ];
  }

  /** The entries whose globs put it under a policy. One whose globs match `template` itself has had its say on that. */
  #guards(uri: string, readings: ReadonlySet<string>, template: Offered | undefined): Offered[] {
    return this.#rest.filter(
      ({ exposure }) =>
        exposure.entry.policy !== undefined &&
        !exposure.excludes(uri) &&
        !(template && exposure.includes(template.uri)) &&
        matchesAny(globsOf(exposure.entry), readings),
    );
  }

  #addFixed(uri: string, owner: Owner): void {
    if (uri.length > MAX_URI_LENGTH) {
      if (owner) this.faults.set(owner, `it has over ${MAX_URI_LENGTH} characters`);
      return;
    }
    const forms = new Set<string>();
    for (const spelling of asClientsSend(uri)) {
      if (spelling === uri || !this.#exact.has(spelling)) this.#exact.set(spelling, owner);
      forms.add(loose(spelling).replace(/\/$/, ''));
    }
    for (const form of forms) if (!this.#loose.get(form)?.push(owner)) this.#loose.set(form, [owner]);
  }

  #addTemplate(text: string, owner: Owner): void {
    let template: UriTemplate;
    try {
      template = owner ? templateOf(text) : widened(text);
    } catch (error) {
      return void this.faults.set(owner!, `it cannot be matched: ${messageOf(error)}`);
    }
    if (owner) this.templates.set(owner, template);
    this.#templates.push({ template, owner });
    this.#looseTemplates.push({ template: widened(loose(text)), owner });
  }
}
