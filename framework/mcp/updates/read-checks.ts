import { AsyncResource } from 'node:async_hooks';
import { ownerOf } from '../../auth/authenticator.ts';
import { ABANDON_AFTER } from '../../call/lifetime.ts';
import { throttled } from '../../log/throttle.ts';
import { relayedOf } from '../../method/relayed.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { endOfTurn } from '../../runtime/timers.ts';
import type { SourceLoader } from '../../service/source-loader.ts';
import type { Catalog } from '../catalog.ts';
import type { Endpoint } from '../endpoint.ts';
import { likenessOf, type Reader } from './reader.ts';
import { trialRead, type Verdict } from './trial-read.ts';

/**
 * How many checks of a service run at once. One that has taken `slowAfter` ms makes way for another caller's, until
 * `most` are running. No `caller`, `uri` or `resource` takes all of those, so one that hangs leaves room for the others.
 * `key` is for the tries of one reader at one URI.
 */
export const AT_ONCE = { key: 2, caller: 4, uri: 16, resource: 48, quick: 8, most: 64, slowAfter: 200 };
const LIMITED = ['key', 'uri', 'resource'] as const;

/** The classes, and the sources behind keys of `mcp`. A reload brings no resource from these. */
const isBuiltIn = ({ source, isOfMcpKey }: SourceLoader): boolean => source.name === 'classes' || isOfMcpKey;

const WARNINGS = {
  lost: 'gave up an update, since for an hour it could not be told whether its subscriber may read the resource',
  failed: 'could not tell whether a subscriber may read a resource, so its update waits for another try',
  asks: 'a resource asks a question when it is read, so its subscribers get no updates: give it a watchable',
};

const READS =
  'a resource is read as each subscriber, through the filters, to decide who is told of its updates. ' +
  'If its reads have effects or are counted, give it a watchable or look at ctx.isSubscriptionCheck';

/** Changes are numbered by their `position` in the feed, and upstreams' updates by a `tick` of this replica. */
export type Clock = 'position' | 'tick';

/** It began after every change up to these. */
export interface Outcome extends Record<Clock, number> {
  verdict: Verdict;
}

/** One subscriber's interest in a check. */
export interface Ticket {
  /** Never rejects. */
  readonly outcome: Promise<Outcome>;
  /** A check that has not begun is dropped once nobody wants it. */
  withdraw(): void;
}

interface Check {
  readonly key: string;
  readonly reader: Reader;
  readonly uri: string;
  readonly resource: ServedMethod<'resource'> | undefined;
  readonly outcome: Promise<Outcome>;
  readonly settle: (outcome: Outcome) => void;
  wanted: number;
  /** Set once it has begun. */
  began: Record<Clock, number> | undefined;
}

/** The checks of one caller. */
interface Lane {
  readonly owner: string;
  readonly waiting: Set<Check>;
  running: number;
}

/** Runs a service's checks of who may read what: once for streams that are alike, a few at a time, callers in turn. */
export class ReadChecks {
  /** The number of the latest update of an upstream's resource. */
  tick = 0;
  /** The latest check of each reader and URI that has not ended. */
  readonly #latest = new Map<string, Check>();
  readonly #lanes = new Map<string, Lane>();
  /** The lanes that may begin a check, in the order of their turns. */
  readonly #ready = new Set<Lane>();
  /** The names of the resources whose reads the log has explained. */
  readonly #explained = new Set<string>();
  readonly #needed = new WeakMap<Catalog, boolean>();
  /** The async context of no caller. */
  readonly #scope = new AsyncResource('BerthReadChecks');
  readonly #warnings = new Map<string, ReturnType<typeof throttled>>();
  /** How many are running, of each key, URI and resource. */
  readonly #counts: Record<(typeof LIMITED)[number], Map<unknown, number>> = {
    key: new Map(),
    uri: new Map(),
    resource: new Map(),
  };
  #running = 0;
  #quick = 0;
  #scheduled = false;

  constructor(private readonly endpoint: Endpoint) {
    for (const [event, message] of Object.entries(WARNINGS))
      this.#warnings.set(event, throttled(endpoint.service.logger, 'warn', message));
  }

  /** Whether any update of the service may need a check, now or later. */
  get needed(): boolean {
    const { service, catalog } = this.endpoint;
    if (!service.changes.used) return false;
    if (service.generation.auth || service.mayChange) return true;
    for (const loader of service.generation.loaded.keys())
      if (!isBuiltIn(loader as SourceLoader)) return true;
    if (!this.#needed.has(catalog))
      this.#needed.set(
        catalog,
        catalog.methods.ofKind('resource').some((one) => this.guards(one)),
      );
    return this.#needed.get(catalog)!;
  }

  /** Whether the updates of this resource need one. Without `auth` all callers are alike, unless it says otherwise. */
  guards(resource: ServedMethod<'resource'> | undefined): boolean {
    const { changes, generation } = this.endpoint.service;
    const watchable = resource?.definition.watchable;
    if (resource && this.endpoint.catalog.upstreams?.isUncertain(resource)) return true;
    return changes.used && watchable !== true && (watchable !== undefined || generation.auth !== undefined);
  }

  /** A check that begins after the change numbered `after`. */
  request(reader: Reader, uri: string, after: number, clock: Clock): Ticket {
    const { resource, upstream } = this.endpoint.catalog.match(uri) ?? {};
    const key = `${likenessOf(reader)}${(upstream && reader.scope) ?? ''} ${uri}`;
    const owner = ownerOf(reader.caller);
    const lane = this.#lanes.get(owner) ?? { owner, waiting: new Set(), running: 0 };
    let check = this.#latest.get(key)!;
    if (check === undefined || (check.began?.[clock] ?? Infinity) < after) {
      let settle!: Check['settle'];
      const outcome = new Promise<Outcome>((resolve) => (settle = resolve));
      check = { key, reader, uri, resource, outcome, settle, wanted: 0, began: undefined };
      this.#latest.set(key, check);
      lane.waiting.add(check);
      this.#review(lane);
    }
    check.wanted++;
    return {
      outcome: check.outcome,
      withdraw: () => {
        if (--check.wanted > 0 || !lane.waiting.delete(check)) return;
        this.#latest.delete(key);
        this.#review(lane);
      },
    };
  }

  warn(event: keyof typeof WARNINGS, { caller }: Reader, uri: string, error?: string): void {
    const { service, catalog } = this.endpoint;
    if (service.pipeline.closed) return;
    this.#warnings.get(event)!({ name: catalog.match(uri)?.resource.name, caller: caller?.id, error });
  }

  #review(lane: Lane): void {
    if (lane.waiting.size + lane.running > 0) this.#lanes.set(lane.owner, lane);
    else this.#lanes.delete(lane.owner);
    if (lane.waiting.size > 0 && lane.running < AT_ONCE.caller) this.#ready.add(lane);
    else this.#ready.delete(lane);
    this.#schedule();
  }

  /** Waiting for the turn to end lets other streams join a check, and requests run between checks. */
  #schedule(): void {
    if (this.#scheduled || this.#ready.size === 0) return;
    this.#scheduled = true;
    this.#scope.runInAsyncScope(() => void endOfTurn().then(() => this.#begin()));
  }

  #begin(): void {
    for (const lane of this.#ready) {
      if (this.#quick >= AT_ONCE.quick || this.#running >= AT_ONCE.most) break;
      const check = this.#firstWithRoom(lane);
      if (check === undefined) continue;
      lane.waiting.delete(check);
      void this.#run(lane, check);
      this.#ready.delete(lane);
      this.#review(lane);
    }
    this.#scheduled = false;
  }

  #firstWithRoom(lane: Lane): Check | undefined {
    for (const check of lane.waiting) {
      if (LIMITED.every((by) => (this.#counts[by].get(check[by]) ?? 0) < AT_ONCE[by])) return check;
    }
    return undefined;
  }

  #count(check: Check, step: 1 | -1): void {
    this.#running += step;
    for (const by of LIMITED) {
      const count = (this.#counts[by].get(check[by]) ?? 0) + step;
      if (count > 0) this.#counts[by].set(check[by], count);
      else this.#counts[by].delete(check[by]);
    }
  }

  async #run(lane: Lane, check: Check): Promise<void> {
    const { endpoint } = this;
    const { key, reader, uri, resource } = check;
    if (
      resource &&
      !resource.definition.watchable &&
      !relayedOf(resource.definition) &&
      !this.#explained.has(resource.name)
    ) {
      this.#explained.add(resource.name);
      endpoint.service.logger.info(READS, { name: resource.name });
    }
    const began = (check.began = { position: endpoint.service.changes.position, tick: this.tick });
    let quick = true;
    const makeWay = (): void => {
      if (quick) this.#quick--;
      quick = false;
      this.#schedule();
    };
    const timer = setTimeout(makeWay, AT_ONCE.slowAfter).unref();
    this.#quick++;
    this.#count(check, 1);
    lane.running++;
    const { verdict, problem, rest } = await trialRead(endpoint, reader, uri);
    if (this.#latest.get(key) === check) this.#latest.delete(key);
    if (verdict === 'failed' || verdict === 'threw') this.warn('failed', reader, uri, problem);
    else if (verdict === 'asks') this.warn('asks', reader, uri);
    check.settle({ verdict, ...began });
    // A read that has timed out may still hold a connection, so it keeps its place.
    if (rest) await untilAbandoned(rest);
    this.#count(check, -1);
    lane.running--;
    clearTimeout(timer);
    makeWay();
    this.#review(lane);
  }
}

/** Unlike `within`, it does not keep the process alive. */
function untilAbandoned(work: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ABANDON_AFTER).unref();
    void work.then(() => resolve(clearTimeout(timer)));
  });
}
