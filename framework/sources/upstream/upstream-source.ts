// Follows the upstreams that one service exposes, through their changes and through reloads.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Upstream } from '../../client/mcp/upstream.ts';
import type { KeyPath } from '../../config/config.ts';
import type { MethodDefinition } from '../../method/definition.ts';
import type { PersonalSource } from '../../method/personal-source.ts';
import { within } from '../../runtime/timers.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import type { Reading, SourceHost } from '../../service/source.ts';
import { hopOf } from '../../transport/mcp/hops.ts';
import { selections } from '../expose/selections.ts';
import { checkEntries } from './check-entry.ts';
import { holdersOf, storedHolders, storeHolders } from './clashes.ts';
import { definitionsOf, reportFaults } from './definitions.ts';
import { exposureOf, type UpstreamEntry } from './exposure.ts';
import { mayName } from './names.ts';
import { checkPersonalEntries, personalSources } from './personal.ts';
import { resourceDefinitions } from './resources.ts';

/** How long a start or a reload waits for first lists, unless `start_wait` says. */
const WAIT = 5000;
/** `berth tools`, `berth call` and tests have no use for a start without them. */
const PATIENT_WAIT = 25_000;
/** A change builds all methods of the service again, so the next waits a millisecond for each, and at most this long. */
const MAX_PAUSE = 10_000;

/** One wait for each upstream, whichever services expose it. */
const waits = new WeakMap<Upstream, Promise<unknown>>();

function allEntriesOf({ config, backends }: Pick<Reading, 'config' | 'backends'>): UpstreamEntry[] {
  return (config.mcp?.expose ?? []).flatMap((entry, index) => {
    const client = backends.get(entry.backend);
    if (!client?.upstream) return [];
    const hop = hopOf(config.name, client.config);
    return { entry, index, backend: client.config.name, upstream: client.upstream, hop };
  });
}

const isPersonal = ({ upstream }: UpstreamEntry): boolean => upstream.isPersonal;

/** Those whose lists are fetched once for all callers. */
const entriesOf = (reading: Pick<Reading, 'config' | 'backends'>): UpstreamEntry[] =>
  allEntriesOf(reading).filter((entry) => !isPersonal(entry));

export class UpstreamSource {
  readonly #followed = new Map<Upstream, () => void>();
  readonly #personal = new WeakMap<Reading['config'], PersonalSource[]>();
  #isStale = false;
  #isApplying = false;

  /** `changed` is undefined until the server starts, and nothing is opened before that. */
  constructor(
    private readonly service: HostedService,
    private readonly isPatient: boolean,
    private readonly changed: () => (() => Promise<boolean>) | undefined,
  ) {}

  async load({ report }: SourceHost, reading: Reading): Promise<MethodDefinition[]> {
    const { service } = this;
    const entries = entriesOf(reading);
    const has = (key: KeyPath): boolean => reading.file.has(['server', 'service', reading.index, ...key]);
    const all = allEntriesOf(reading);
    checkEntries(all, has, service.toolSources.length + this.personalUnder(reading).length > 0, report);
    checkPersonalEntries(all.filter(isPersonal), report);

    for (const { entry, backend } of all.filter(isPersonal))
      selections.set(entry, { backend, offered: 0, tools: [], left_out: [], unchecked: true });

    const isRunning = this.changed() !== undefined;
    if (isRunning) {
      this.follow(entries);
      await this.#firstLists(entries, reading);
    }
    const stored = this.#sharesNames(entries) ? await storedHolders(service) : undefined;
    const exposures = entries.map((entry) => exposureOf(entry, entry.upstream.lists, report));
    const personal = all.filter(isPersonal).map((entry) => exposureOf(entry, undefined, report));
    // The store has the last word, or replicas that saw two upstreams' changes in different orders would never agree.
    const definitions = definitionsOf(exposures, new Map([...holdersOf(service), ...(stored ?? [])]));
    reportFaults(exposures, report);
    for (const { lists, key, backend, upstream } of exposures) {
      // A reload that is already refused tries none.
      if (lists || !isRunning || upstream.state.state === 'unused') continue;
      const fix = 'They appear once it answers. The log says why it has not.';
      report(key, `${backend} has not given its lists, so none of its tools is served yet`, fix, 'warning');
    }
    return [...definitions, ...resourceDefinitions(personal)];
  }

  mayBring(name: string, reading: Reading): boolean {
    return allEntriesOf(reading).some(({ entry }) => mayName(entry, name));
  }

  personalUnder(reading: Reading): PersonalSource[] {
    let sources = this.#personal.get(reading.config);
    if (sources === undefined) {
      sources = personalSources(allEntriesOf(reading).filter(isPersonal), reading, this.service);
      this.#personal.set(reading.config, sources);
    }
    return sources;
  }

  /** Follows the upstreams that are served now, and those that are `coming` with a reload, and no others. */
  follow(coming: readonly UpstreamEntry[] = []): void {
    const current = entriesOf(this.service.generation);
    const wanted = new Set(this.changed() ? [...current, ...coming].map(({ upstream }) => upstream) : []);
    const follower = (): void => void this.#apply();
    for (const upstream of wanted)
      if (!this.#followed.has(upstream)) this.#followed.set(upstream, upstream.followLists(follower));
    for (const [upstream, unfollow] of this.#followed)
      if (!wanted.has(upstream) && this.#followed.delete(upstream)) unfollow();
  }

  async #apply(): Promise<void> {
    this.#isStale = true;
    if (this.#isApplying) return;
    this.#isApplying = true;
    while (this.#isStale) {
      this.#isStale = false;
      await this.changed()?.();
      this.shareNames();
      await sleep(Math.min(this.service.generation.methods.all.length, MAX_PAUSE), undefined, { ref: false });
    }
    this.#isApplying = false;
  }

  /** Tells other replicas which upstream has each name here. */
  shareNames(): void {
    const entries = entriesOf(this.service.generation);
    if (!this.#sharesNames(entries)) return;
    const away = entries.filter(({ upstream }) => !upstream.lists).map(({ backend }) => backend);
    storeHolders(this.service, new Set(away)).catch(() => undefined);
  }

  /** Even one upstream may have two tools that want one name, such as `a.b` and `a_b`. */
  #sharesNames(entries: readonly UpstreamEntry[]): boolean {
    return this.service.app.hasSharedStore && entries.length > 0 && this.changed() !== undefined;
  }

  /** Services start one after another, so the first begins the wait for the upstreams of all. */
  #firstLists(entries: readonly UpstreamEntry[], { file, config: own, backends }: Reading): Promise<unknown> {
    const services = this.service.app.overStdio ? [own] : file.config.server.service;
    for (const { upstream, entry } of services.flatMap((config) => entriesOf({ config, backends }))) {
      const wait =
        backends.get(entry.backend)!.config.mcp?.start_wait ?? (this.isPatient ? PATIENT_WAIT : WAIT);
      if (!waits.has(upstream)) waits.set(upstream, within(wait, upstream.firstFetch()));
    }
    return Promise.all(entries.map(({ upstream }) => waits.get(upstream)!));
  }
}
