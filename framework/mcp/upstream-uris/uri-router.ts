// Which upstream of a service a URI is read from. URIs are kept, unless they would lead elsewhere: those are qualified
// with their upstream's name. It goes by the file and the upstreams' lists alone, so every replica can route any URI.
import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Caller } from '../../auth/caller.ts';
import type { RunningCall } from '../../call/call.ts';
import type { Context } from '../../call/context.ts';
import type { Upstream } from '../../client/mcp/upstream.ts';
import { RpcError } from '../../errors/rpc-error.ts';
import { relayedOf } from '../../method/relayed.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { firstFew, printable, shortened } from '../../runtime/text.ts';
import { withTimeout } from '../../runtime/timers.ts';
import type { Generation } from '../../service/generation.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import type { ExposeEntry } from '../../sources/expose/offers.ts';
import { readRecord, writeRecord } from '../../sources/upstream/clash-record.ts';
import type { Exposure } from '../../sources/upstream/exposure.ts';
import { routers, viewsOf, withViews, type Router } from '../../sources/upstream/resources-links.ts';
import {
  definitionOf,
  idOf,
  offeredAs,
  sampleOf,
  takesResources,
  type Asked,
  type Offered,
} from '../../sources/upstream/resources.ts';
import type { Revision } from '../../transport/mcp/revisions.ts';
import { MAX_URI_LENGTH } from '../catalog.ts';
import { describe, shownOptions } from '../listing.ts';
import { UriTemplate } from '../uri-template.ts';
import { PersonalUris } from './personal-uris.ts';
import { SelectedUris } from './selected-uris.ts';
import { asClientsSend, originsOf, qualified, tagOf, unqualified } from './spellings.ts';
import { ViewNames } from './view-names.ts';

/** A caller's first list may take a token exchange and a handshake too. */
const TIME_TO_LIST = 5000;
/** It holds a list of the digests of what is served with its upstream's name. */
const RECORD = 'upstream-uris';

type Resource = ServedMethod<'resource'>;

/** One upstream of the service. */
interface Member {
  readonly upstream: Upstream;
  readonly tag: string;
  readonly selected: SelectedUris;
  readonly personal: PersonalUris | undefined;
  /** Whether this replica has yet to get its lists. */
  readonly isAway: boolean;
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

const digestOf = (id: string): string => createHash('sha256').update(id).digest('base64url').slice(0, 11);

const sampleFor = ({ form, uri }: Offered): string => (form === 'template' ? sampleOf(uri) : uri);

export class UriRouter implements Router {
  /** What is listed, in its order, with its URI or template for clients. */
  readonly listed = new Map<Resource, string>();
  /** Whether clients may hold its URIs, which then stay with their upstreams in later generations. */
  hasServed = false;
  readonly viewNames: ViewNames;

  /** By tag. */
  readonly #members = new Map<string, Member>();
  readonly #byName = new Map<string, Member>();
  readonly #methods = new Map<Offered, Resource>();
  readonly #declared = new Map<string, Resource>();
  /** The tools that have each view, by upstream and URI. */
  readonly #viewers = new Map<string, ServedMethod<'tool'>[]>();
  readonly #ownOrigins: ReadonlySet<string>;
  /** What is served under its own URI, by `idOf`. */
  readonly #kept = new Set<string>();
  /** The digests of the rest. */
  readonly #losers = new Set<string>();
  readonly #fixed = new Map<string, Member>();
  readonly #templates: { template: UriTemplate; member: Member }[] = [];
  readonly #signatures = new Map<string, Member>();
  /** An update's URI is matched for each of its subscribers. */
  readonly #matches = new LRUCache<string, Offered | false>({
    max: 1000,
    memoMethod: (written) => {
      const member = this.#members.get(unqualified(written)?.tag ?? '') ?? this.#ownerOf(written);
      return member?.selected.find(this.ownUri(written)) ?? false;
    },
  });

  private constructor(
    generation: Generation,
    resources: readonly Resource[],
    private readonly own: Own,
    previous: UriRouter | undefined,
    losers: ReadonlySet<string>,
    hasOwnTools: boolean,
  ) {
    this.#ownOrigins = new Set([...own.uris].flatMap(originsOf));
    for (const resource of resources) this.#methods.set(offeredAs(resource.definition)!, resource);
    const all = [...this.#methods.keys()];
    for (const upstream of new Set(all.map(({ exposure }) => exposure.upstream))) {
      const offered = all.filter(({ exposure }) => exposure.upstream === upstream);
      const selected = new SelectedUris(offered, offered[0]!.exposure.lists);
      const exposures = offered.map(({ exposure }) => exposure);
      const personal = upstream.isPersonal ? new PersonalUris(upstream, exposures) : undefined;
      const isAway = !personal && exposures[0]!.lists === undefined;
      const member = { upstream, tag: tagOf(upstream.name), selected, personal, isAway };
      this.#members.set(member.tag, member);
      this.#byName.set(upstream.name, member);
    }

    const usable = all.filter(
      (each) => each.form !== 'rest' && !this.#memberOf(each).selected.faults.has(each),
    );
    this.#settle(usable, previous ? previous.#kept : new Set(), losers);
    for (const each of usable) {
      const uri = this.#kept.has(idOf(each)) ? each.uri : qualified(this.#memberOf(each).tag, each.uri);
      if (uri !== each.uri) this.#losers.add(digestOf(idOf(each)));
      if (each.form !== 'view') this.listed.set(this.#methods.get(each)!, uri);
      this.#declared.set(uri, this.#methods.get(each)!);
    }

    for (const tool of generation.methods.ofKind('tool')) {
      this.qualifyViews(tool);
      for (const uri of viewsOf(tool.definition.meta)) {
        const key = `${relayedOf(tool.definition)?.backend}\n${uri}`;
        if (!this.#viewers.get(key)?.push(tool)) this.#viewers.set(key, [tool]);
      }
    }
    this.viewNames = new ViewNames(generation, hasOwnTools);
    this.#report(generation, all);
    routers.set(generation, this);
  }

  static async of(
    service: HostedService,
    generation: Generation,
    resources: readonly Resource[],
    own: Own,
    previous: UriRouter | undefined,
  ): Promise<UriRouter> {
    const exposures = resources.map(({ definition }) => offeredAs(definition)!.exposure);
    const mayClash = exposures.some(({ upstream }) => upstream !== exposures[0]!.upstream);
    const shares = mayClash && service.app.hasSharedStore && exposures.some(({ lists }) => lists);
    const record = shares ? await readRecord<string>(service, RECORD) : undefined;
    const stored = new Set(record);
    // Until the service serves, the order of the file decides a clash, and not which upstream answered sooner.
    const serving = previous?.hasServed || service.url !== undefined ? previous : undefined;
    const known = new Set([...stored, ...(serving ? serving.#losers : [])]);
    const router = new UriRouter(
      generation,
      resources,
      own,
      serving,
      known,
      service.hasOwnToolsUnder(generation),
    );
    router.hasServed = serving !== undefined;
    const losers = router.#losers;
    const differs = losers.size !== stored.size || [...losers].some((each) => !stored.has(each));
    if (record && differs && !router.#lacksLists) void writeRecord(service, RECORD, [...losers]);
    return router;
  }

  get #lacksLists(): boolean {
    return [...this.#members.values()].some(({ isAway }) => isAway);
  }

  /** Whether some lists differ by caller. */
  get hasPersonal(): boolean {
    return [...this.#members.values()].some(({ personal }) => personal);
  }

  /** Whether only a read can tell if a URI that leads to this resource is selected. */
  isUncertain(resource: Resource): boolean {
    const offered = offeredAs(resource.definition);
    if (offered === undefined) return false;
    const { upstream } = offered.exposure;
    return upstream.isPersonal || this.#byName.get(upstream.name)?.selected.isSettled(offered.uri) === false;
  }

  /** Has an upstream's tool name its App view by the URI that leads there. */
  qualifyViews(tool: ServedMethod<'tool'>): void {
    const upstream = relayedOf(tool.definition)?.backend;
    if (upstream === undefined) return;
    const { meta } = tool.definition;
    const shown = shownOptions(tool);
    if (shown.meta && viewsOf(meta).length > 0)
      shown.meta = withViews(meta, (uri) => this.uriFor(upstream, uri, true)) as object;
  }

  showsView({ exposure, uri }: Offered, caller: Caller | undefined): boolean {
    // Such a view is known only from the caller's own list of tools.
    if (exposure.upstream.isPersonal) return true;
    const tools =
      this.#viewers.get(`${exposure.backend}\n${uri}`)?.filter((tool) => tool.existsFor(caller)) ?? [];
    if (tools.length > 0 && !tools.some((tool) => tool.allows(caller))) throw tools[0]!.denial(caller)!;
    return tools.length > 0;
  }

  /** What the upstreams that go by the caller's credentials list for it, and whether each of them answered. */
  async personalEntries(
    call: RunningCall,
    form: 'resource' | 'template',
    revision: Revision,
  ): Promise<{ entries: object[]; complete: boolean }> {
    const open = new Map<ExposeEntry, Resource>();
    for (const [{ form: own, exposure }, rest] of this.#methods) {
      if (own !== 'rest' || !exposure.upstream.isPersonal || !takesResources(exposure.entry)) continue;
      if (rest.existsFor(call.caller) && rest.allows(call.caller)) open.set(exposure.entry, rest);
    }
    let complete = true;
    const entriesOf = async (member: Member): Promise<object[]> => {
      const selected = await withTimeout(TIME_TO_LIST, member.personal!.fetch(call));
      return selected.offered.flatMap((each): object | [] => {
        const rest = open.get(each.exposure.entry);
        if (each.form !== form || !rest || selected.faults.has(each)) return [];
        const sample = sampleFor(each);
        const isKept = !this.#isTaken(sample) && this.#ownerOf(sample) === member;
        const method = Object.create(rest, {
          definition: { value: definitionOf(each, rest.name) },
        }) as Resource;
        const uri = isKept ? each.uri : qualified(member.tag, each.uri);
        return { ...describe(method, revision), [form === 'template' ? 'uriTemplate' : 'uri']: uri };
      });
    };
    const members = new Set(
      [...open.values()].map(({ definition }) => this.#memberOf(offeredAs(definition)!)),
    );
    const lists = [...members].map((member) =>
      entriesOf(member).catch((error: unknown) => {
        // To ask again would not help one whom it has refused.
        complete &&= error instanceof RpcError && (error.code === 401 || error.code === 403);
        call.logger.debug('an upstream gave a caller no resources', { backend: member.upstream.name, error });
        return [];
      }),
    );
    return { entries: (await Promise.all(lists)).flat(), complete };
  }

  upstreamNamed(name: string): Upstream | undefined {
    return this.#byName.get(name)?.upstream;
  }

  /** By its URI or template as clients have it. */
  declared(uri: string): Resource | undefined {
    const known = this.#declared.get(uri);
    if (known || !this.hasPersonal || typeof uri !== 'string' || uri.length > MAX_URI_LENGTH) return known;
    const match = this.match(sampleOf(uri));
    return match?.upstream.isPersonal ? match.resource : undefined;
  }

  /** Whether the URI names one of these upstreams, and so is nobody else's. */
  isQualified(uri: string): boolean {
    return this.#members.has(unqualified(uri)?.tag ?? '');
  }

  /** For a URI that is qualified, or that the service's own resources do not serve. */
  match(written: string): UpstreamMatch | undefined {
    const offered = this.#matches.memo(written);
    if (!offered) return undefined;
    const variables = { uri: this.ownUri(written), written };
    return { resource: this.#methods.get(offered)!, variables, upstream: offered.exposure.upstream };
  }

  uriFor(upstream: string, uri: string, isLink: boolean): string {
    const member = this.#byName.get(upstream);
    if (member === undefined || uri.length > MAX_URI_LENGTH) return uri;
    const isTaken = this.#isTaken(uri);
    const owner = isTaken ? undefined : this.#ownerOf(uri);
    if (owner === member) return uri;
    const offered = member.selected.find(uri);
    // Clients fetch these from the web themselves.
    if (/^https?:/i.test(uri) && (offered?.form ?? 'rest') === 'rest') return uri;
    const leadsAstray = isTaken || owner?.selected.find(uri) !== undefined;
    return leadsAstray || (isLink && offered) ? qualified(member.tag, uri) : uri;
  }

  selectedFor(upstream: Upstream, ctx: Context): SelectedUris | Promise<SelectedUris> {
    const { personal, selected } = this.#byName.get(upstream.name)!;
    return personal?.selectedFor(ctx) ?? selected;
  }

  ownUri(written: string): string {
    return this.isQualified(written) ? unqualified(written)!.uri : written;
  }

  #isTaken(uri: string): boolean {
    return this.isQualified(uri) || this.own.serves(uri);
  }

  /**
   * What is `served` already comes first, and what has lost before comes last. A later round takes nothing from a
   * template of an earlier one. Within a round the narrower has its URIs, and of equals the earlier in the file.
   */
  #settle(usable: readonly Offered[], served: ReadonlySet<string>, losers: ReadonlySet<string>): void {
    const rounds: Offered[][] = [[], [], []];
    for (const each of usable) {
      const id = idOf(each);
      rounds[served.has(id) ? 0 : losers.size > 0 && losers.has(digestOf(id)) ? 2 : 1]!.push(each);
    }
    // The winner may be one that is away.
    if (this.#lacksLists) rounds.pop();
    for (const round of rounds) {
      const earlier = [...this.#templates];
      for (const each of round) {
        const member = this.#memberOf(each);
        const isRivalled = earlier.some((other) => other.member !== member);
        const taker = isRivalled && UriTemplate.best(earlier, sampleFor(each))?.candidate.member;
        if (!taker || taker === member) this.#keep(each);
      }
    }
  }

  #memberOf({ exposure }: Offered): Member {
    return this.#byName.get(exposure.upstream.name)!;
  }

  /** Serves it under its own URI, unless that is another's. */
  #keep(offered: Offered): void {
    const member = this.#memberOf(offered);
    const template = member.selected.templates.get(offered);
    const sample = sampleFor(offered);
    const holder = template ? this.#signatures.get(template.signature) : this.#fixed.get(sample);
    if ((holder && holder !== member) || this.#isTaken(sample)) return;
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
    // A loser must not answer in place of a winner that this replica has yet to reach.
    const hasLost = ({ selected }: Member): boolean => {
      const offered = selected.find(uri);
      return offered !== undefined && offered.form !== 'rest' && !this.#kept.has(idOf(offered));
    };
    if (this.#lacksLists && members.some(hasLost)) return only(members.filter(({ isAway }) => isAway));
    for (const origin of originsOf(uri)) {
      if (this.#ownOrigins.has(origin)) return undefined;
      const alike = members.filter(({ selected }) => selected.origins.has(origin));
      if (alike.length > 0) return only(alike);
    }
    const able = members.filter(({ selected }) => selected.find(uri));
    const listers = able.filter(({ selected }) => selected.find(uri)!.form === 'template');
    const kept = listers.filter(({ selected }) => this.#kept.has(idOf(selected.find(uri)!)));
    return only(kept) ?? only(able);
  }

  /** One warning of each sort for an entry, whose upstream may have thousands. */
  #report({ report }: Generation, all: readonly Offered[]): void {
    const notes = new Map<Exposure, { faults: string[]; moved: string[] }>();
    const showing = new Set([...this.#viewers.keys()].map((key) => key.split('\n')[0]));
    const astray = new Set<Exposure>();
    for (const each of all) {
      if (each.form === 'rest' || this.#kept.has(idOf(each))) continue;
      const { tag, selected } = this.#memberOf(each);
      const { faults, moved } = notes.get(each.exposure) ?? { faults: [], moved: [] };
      notes.set(each.exposure, { faults, moved });
      const fault = selected.faults.get(each);
      if (fault) faults.push(printable(`${shortened(each.uri, 100)} (${shortened(fault, 200)})`));
      else moved.push(printable(shortened(qualified(tag, each.uri), 200)));
      const { backend } = each.exposure;
      if (showing.has(backend) && !this.#viewers.has(`${backend}\n${each.uri}`)) astray.add(each.exposure);
    }
    for (const [exposure, { faults, moved }] of notes) {
      const { key, backend } = exposure;
      if (faults.length > 0) {
        const message = `some resources of ${backend} are left out: ${firstFew(faults, '; ')}`;
        report(key, message, 'Correct them in that server, or exclude them.', 'warning');
      }
      if (moved.length === 0) continue;
      const inViews = astray.has(exposure)
        ? '; a view that reads one by its own URI gets the other resource'
        : '';
      const message = `some URIs of ${backend} clash with others of this service, and are served as ${firstFew(moved)}${inViews}`;
      report(key, message, 'To keep them as they are, expose it on a service of its own.', 'warning');
    }
  }
}
