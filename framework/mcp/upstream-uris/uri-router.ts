// Which upstream of a service a URI is read from. URIs are kept, unless they would lead elsewhere: those are qualified
// with their upstream's name. It goes by the file and the upstreams' lists alone, so every replica can route any URI.
import type { Context } from '../../call/context.ts';
import type { Upstream } from '../../client/mcp/upstream.ts';
import { relayedOf } from '../../method/relayed.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { firstFew, printable, shortened } from '../../runtime/text.ts';
import type { Generation } from '../../service/generation.ts';
import type { Exposure } from '../../sources/upstream/exposure.ts';
import { routers, withViews, type Router } from '../../sources/upstream/resources-links.ts';
import { offeredAs, type Asked, type Offered } from '../../sources/upstream/resources.ts';
import { MAX_URI_LENGTH } from '../catalog.ts';
import { shownOptions } from '../listing.ts';
import { UriTemplate } from '../uri-template.ts';
import { SelectedUris } from './selected-uris.ts';
import { asClientsSend, originsOf, qualified, tagOf, unqualified } from './spellings.ts';

type Resource = ServedMethod<'resource'>;

/** One upstream of the service. */
interface Member {
  readonly upstream: Upstream;
  readonly tag: string;
  readonly selected: SelectedUris;
}

export interface UpstreamMatch {
  readonly resource: Resource;
  readonly variables: Asked;
  readonly upstream: Upstream;
}

/** The service's resources that are not an upstream's. They win every clash. */
interface Own {
  readonly uris: Iterable<string>;
  serves(uri: string): boolean;
}

const idOf = ({ exposure, form, uri }: Offered): string =>
  `${exposure.upstream.name}\n${form === 'template'}\n${uri}`;

/** A URI that a template stands for, and that a narrower one is unlikely to. */
const sampleOf = ({ form, uri }: Offered): string =>
  form === 'template'
    ? uri.replace(/\{(?:([#./])|([?&;]))?[^}]*}/g, (_, lead = '', named) => (named ? '' : `${lead}~`))
    : uri;

export class UriRouter implements Router {
  /** What is listed, in its order, with its URI or template for clients. */
  readonly listed = new Map<Resource, string>();
  /** Whether clients may hold its URIs, which then stay with their upstreams in later generations. */
  hasServed = false;

  /** By tag. */
  readonly #members = new Map<string, Member>();
  readonly #byName = new Map<string, Member>();
  readonly #methods = new Map<Offered, Resource>();
  readonly #declared = new Map<string, Resource>();
  readonly #ownOrigins: ReadonlySet<string>;
  /** What is served under its own URI, by `idOf`. */
  readonly #kept = new Set<string>();
  readonly #fixed = new Map<string, Member>();
  readonly #templates: { template: UriTemplate; member: Member }[] = [];
  readonly #signatures = new Map<string, Member>();

  constructor(
    generation: Generation,
    resources: readonly Resource[],
    private readonly own: Own,
    previous: UriRouter | undefined,
  ) {
    this.#ownOrigins = new Set([...own.uris].flatMap(originsOf));
    for (const resource of resources) this.#methods.set(offeredAs(resource.definition)!, resource);
    const all = [...this.#methods.keys()];
    for (const upstream of new Set(all.map(({ exposure }) => exposure.upstream))) {
      const offered = all.filter(({ exposure }) => exposure.upstream === upstream);
      const selected = new SelectedUris(offered, offered[0]!.exposure.lists);
      const member = { upstream, tag: tagOf(upstream.name), selected };
      this.#members.set(member.tag, member);
      this.#byName.set(upstream.name, member);
    }

    const usable = all.filter(
      (each) => each.form !== 'rest' && !this.#memberOf(each).selected.faults.has(each),
    );
    const served = previous ? previous.#kept : new Set();
    for (const each of usable) if (served.has(idOf(each))) this.#keep(each);
    // What is new takes nothing from a template that serves. Among the new, the narrower has its URIs.
    const serving = [...this.#templates];
    for (const each of usable) {
      const taker = served.has(idOf(each))
        ? undefined
        : UriTemplate.best(serving, sampleOf(each))?.candidate.member;
      if (!served.has(idOf(each)) && (!taker || taker === this.#memberOf(each))) this.#keep(each);
    }
    for (const each of usable) {
      const uri = this.#kept.has(idOf(each)) ? each.uri : qualified(this.#memberOf(each).tag, each.uri);
      if (each.form !== 'view') this.listed.set(this.#methods.get(each)!, uri);
      this.#declared.set(uri, this.#methods.get(each)!);
    }

    for (const tool of generation.methods.ofKind('tool')) {
      const backend = relayedOf(tool.definition)?.backend;
      const upstream = backend && generation.backends.get(backend)?.upstream?.name;
      const shown = shownOptions(tool);
      if (upstream && shown.meta)
        shown.meta = withViews(shown.meta, (uri) => this.uriFor(upstream, uri, true)) as object;
    }
    this.#report(generation, all);
    routers.set(generation, this);
  }

  upstreamNamed(name: string): Upstream | undefined {
    return this.#byName.get(name)?.upstream;
  }

  /** By its URI or template as clients have it. */
  declared(uri: string): Resource | undefined {
    return this.#declared.get(uri);
  }

  /** Whether the URI names one of these upstreams, and so is nobody else's. */
  isQualified(uri: string): boolean {
    return this.#members.has(unqualified(uri)?.tag ?? '');
  }

  /** For a URI that is qualified, or that the service's own resources do not serve. */
  match(written: string): UpstreamMatch | undefined {
    const named = this.isQualified(written) ? unqualified(written)! : undefined;
    const uri = named?.uri ?? written;
    const member = named ? this.#members.get(named.tag) : this.#ownerOf(uri);
    const offered = member?.selected.find(uri);
    return (
      offered && {
        resource: this.#methods.get(offered)!,
        variables: { uri, written },
        upstream: member!.upstream,
      }
    );
  }

  uriFor(upstream: string, uri: string, isLink: boolean): string {
    const member = this.#byName.get(upstream);
    if (member === undefined || uri.length > MAX_URI_LENGTH) return uri;
    const isTaken = this.isQualified(uri) || this.own.serves(uri);
    const owner = isTaken ? undefined : this.#ownerOf(uri);
    if (owner === member) return uri;
    const offered = member.selected.find(uri);
    // Clients fetch these from the web themselves.
    if (/^https?:/i.test(uri) && (offered?.form ?? 'rest') === 'rest') return uri;
    const leadsAstray = isTaken || owner?.selected.find(uri) !== undefined;
    return leadsAstray || (isLink && offered) ? qualified(member.tag, uri) : uri;
  }

  selectedFor(upstream: Upstream, _ctx: Context): SelectedUris {
    return this.#byName.get(upstream.name)!.selected;
  }

  #memberOf({ exposure }: Offered): Member {
    return this.#byName.get(exposure.upstream.name)!;
  }

  /** Serves it under its own URI, unless that is another's. */
  #keep(offered: Offered): void {
    const member = this.#memberOf(offered);
    const template = member.selected.templates.get(offered);
    const sample = sampleOf(offered);
    const holder = template ? this.#signatures.get(template.signature) : this.#fixed.get(sample);
    if ((holder && holder !== member) || this.isQualified(sample) || this.own.serves(sample)) return;
    this.#kept.add(idOf(offered));
    if (template === undefined) {
      for (const spelling of asClientsSend(sample))
        if (spelling === sample || !this.#fixed.has(spelling)) this.#fixed.set(spelling, member);
      return;
    }
    this.#signatures.set(template.signature, member);
    // One that leaves even its scheme open is no claim to anything.
    if (originsOf(offered.uri).length > 0) this.#templates.push({ template, member });
  }

  /** A URI that nobody lists goes to the one upstream that it can be meant for. No other is asked for it. */
  #ownerOf(uri: string): Member | undefined {
    const lister = this.#fixed.get(uri) ?? UriTemplate.best(this.#templates, uri)?.candidate.member;
    if (lister) return lister;
    const members = [...this.#members.values()];
    const only = (some: Member[]): Member | undefined => (some.length === 1 ? some[0] : undefined);
    const takers = (some: Member[]): Member[] => some.filter(({ selected }) => selected.find(uri));
    for (const origin of originsOf(uri)) {
      if (this.#ownOrigins.has(origin)) return undefined;
      const alike = members.filter(({ selected }) => selected.origins.has(origin));
      if (alike.length > 0) return only(alike);
    }
    const able = takers(members);
    const listers = able.filter(({ selected }) => selected.find(uri)!.form === 'template');
    const kept = listers.filter(({ selected }) => this.#kept.has(idOf(selected.find(uri)!)));
    return only(kept) ?? only(able);
  }

  /** One warning of each sort for an entry, whose upstream may have thousands. */
  #report({ report }: Generation, all: readonly Offered[]): void {
    const notes = new Map<Exposure, { faults: string[]; moved: string[] }>();
    for (const each of all) {
      if (each.form === 'rest' || this.#kept.has(idOf(each))) continue;
      const { tag, selected } = this.#memberOf(each);
      const { faults, moved } = notes.get(each.exposure) ?? { faults: [], moved: [] };
      notes.set(each.exposure, { faults, moved });
      const fault = selected.faults.get(each);
      if (fault) faults.push(printable(`${shortened(each.uri, 100)} (${shortened(fault, 200)})`));
      else moved.push(printable(shortened(qualified(tag, each.uri), 200)));
    }
    for (const [{ key, backend }, { faults, moved }] of notes) {
      if (faults.length > 0) {
        const message = `some resources of ${backend} are left out: ${firstFew(faults, '; ')}`;
        report(key, message, 'Correct them in that server, or exclude them.', 'warning');
      }
      if (moved.length === 0) continue;
      const message = `some URIs of ${backend} clash with others of this service, and are served as ${firstFew(moved)}`;
      report(key, message, 'To keep them as they are, expose it on a service of its own.', 'warning');
    }
  }
}
