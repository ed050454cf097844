import { AsyncResource } from 'node:async_hooks';
import { LRUCache } from 'lru-cache';
import type { Caller } from '../../auth/caller.ts';
import type { LogFields, Logger } from '../../log/logger.ts';
import { throttled } from '../../log/throttle.ts';
import type { Lister, PersonalSource } from '../../method/personal-source.ts';
import type { ToolSourceDefinition } from '../../method/tool-source.ts';
import { Timer } from '../../runtime/timers.ts';
import type { Generation } from '../../service/generation.ts';
import type { ToolCache, ToolSet } from './cache.ts';
import type { Compiled, ToolCompiler } from './compiler.ts';
import { audienceOf, personalAudience, type Audience } from './keys.ts';

const DEFAULTS = { ttl: 60_000, timeout: 2000 };
/** A load has its place until it ends, even if it is cancelled, or until this share of the timeout has passed. */
const PLACES = { all: 32, forTenant: 8, share: 1 / 4 };
const MAX_QUEUED = 10_000;
/** An overdue load goes on, for later requests, until this many times the timeout has passed. */
const GIVE_UP_AFTER = 10;
/** A load that failed is not repeated for this long. */
const RETRY_AFTER = 1000;
/** How long requests wait for a caller's load if the one before it was overdue. */
const SHORT_WAIT = 250;
const MAX_LOGGED = { problems: 10, length: 1000 };

/** Null if the source cannot say at present. */
export type Outcome = ToolSet | null;

/** What the sources of one service share. */
export interface LoaderHost {
  readonly logger: Logger;
  readonly cache: ToolCache;
  readonly compiler: ToolCompiler;
  /** The async context in which the service started. */
  readonly scope: AsyncResource;
}

/** One run of a source's method, which concurrent requests share. */
export class Load {
  /** Resolves when it has ended, or is overdue. */
  readonly outcome: Promise<Outcome>;
  readonly controller = new AbortController();
  readonly scope = new AsyncResource('BerthToolSource');
  readonly timers: Timer[] = [];
  answer!: (outcome: Outcome) => void;
  answered = false;
  waiters = 0;

  constructor(
    readonly lister: Lister,
    readonly audience: Audience,
    fallback: () => Outcome,
  ) {
    this.outcome = new Promise((resolve) => {
      this.answer = (outcome) => {
        this.answered = true;
        resolve(outcome ?? fallback());
      };
    });
  }
}

/** Loads the tools of one source, for each caller, within bounds of number and time. */
export class ToolLoader {
  /** The loads that a new request may join, by key. */
  readonly #current = new Map<string, Load>();
  /** Those too, and those that began before a change. */
  readonly #unfinished = new Set<Load>();
  readonly #queued = new Set<Load>();
  /** The loads that have a place, in all and by tenant. */
  readonly #running = new Set<Load>();
  readonly #ofTenant = new Map<string, number>();
  readonly #failed = new LRUCache<string, true>({ max: MAX_QUEUED, ttl: RETRY_AFTER });
  readonly #slow = new LRUCache<string, true>({ max: MAX_QUEUED, ttl: 600_000 });
  /** Problems that were logged lately. Each user of a tenant would repeat them. */
  readonly #logged = new LRUCache<string, true>({ max: 1000, ttl: 600_000 });
  readonly #log: Record<'failure' | 'faults' | 'warnings', (fields: LogFields) => void>;
  readonly #timeout: number;
  #closed = false;

  /** `prefix` keeps its keys in the cache apart from those of other sources. */
  constructor(
    private readonly source: ToolSourceDefinition | PersonalSource,
    private readonly prefix: string,
    private readonly host: LoaderHost,
  ) {
    const logger = host.logger.child({ source: source.name });
    this.#timeout = source.timeout ?? DEFAULTS.timeout;
    const failed =
      'shownOf' in source
        ? "an upstream did not list a caller's tools"
        : 'a tool source failed, so its tools are left out';
    this.#log = {
      failure: throttled(logger, 'error', failed),
      faults: throttled(logger, 'error', 'a tool source returned faulty tools, which are left out'),
      warnings: throttled(logger, 'warn', 'a tool source returned tools with warnings'),
    };
  }

  get isIdle(): boolean {
    return this.#unfinished.size === 0;
  }

  /** Undefined if it takes a load, or waiting for one. */
  peek(lister: Lister): Outcome | undefined {
    const audience = this.#audienceOf(lister);
    return audience && this.#known(audience);
  }

  /** The outcome if it is known, or else a load. Call `leave` after waiting for that. */
  join(lister: Lister): Outcome | Load {
    const audience = this.#audienceOf(lister);
    if (audience === null) return null;
    const known = this.#known(audience);
    if (known !== undefined) return known;
    const load = this.#current.get(audience.key) ?? this.#enqueue(lister, audience);
    load.waiters++;
    return load;
  }

  /** A load ends when the last request that waits for it is cancelled. */
  leave(load: Load, cancelled: boolean): void {
    if (--load.waiters === 0 && cancelled && !load.answered)
      this.#abort(load, 'Its requests were cancelled.');
  }

  /** After this, what a load returns that has begun already is not cached, and no new request waits for it. */
  refresh(): void {
    for (const load of this.#current.values()) {
      if (this.#queued.has(load)) continue;
      this.#current.delete(load.audience.key);
      if (load.answered) this.#abort(load, 'The tools have changed.');
    }
    this.#failed.clear();
  }

  close(): void {
    this.#closed = true;
    this.#queued.clear();
    for (const load of this.#unfinished) this.#abort(load, 'The server has stopped.');
  }

  #audienceOf({ caller, incoming }: Lister): Audience | null {
    const { source } = this;
    try {
      return 'shownOf' in source
        ? personalAudience(caller, source.shownOf(incoming))
        : audienceOf(caller, source);
    } catch (error) {
      this.#log.failure({ ...whose(caller), error });
      return null;
    }
  }

  #known({ key }: Audience): Outcome | undefined {
    const cached = this.host.cache.get(this.prefix + key);
    if (cached) return cached;
    const cannotSay = this.#closed || this.#failed.has(key) || this.#current.get(key)?.answered;
    return cannotSay ? this.#last(key) : undefined;
  }

  /** An upstream that cannot be asked keeps its last list. It checks each call itself, which a tool source may not. */
  #last(key: string): Outcome {
    return ('shownOf' in this.source && this.host.cache.get(this.prefix + key, true)) || null;
  }

  #enqueue(lister: Lister, audience: Audience): Load {
    return this.host.scope.runInAsyncScope(() => {
      const load = new Load(lister, audience, () => this.#last(audience.key));
      this.#current.set(audience.key, load);
      this.#unfinished.add(load);
      this.#queued.add(load);
      load.timers.push(new Timer(this.#timeout, () => this.#stopWaiting(load)));
      if (this.#slow.has(audience.key)) load.timers.push(new Timer(SHORT_WAIT, () => load.answer(null)));
      if (this.#queued.size > MAX_QUEUED) this.#stopWaiting(load);
      this.#startNext();
      return load;
    });
  }

  #stopWaiting(load: Load): void {
    if (this.#queued.has(load))
      return this.#fail(load, 'It has so many loads that this one got no turn in time.');
    this.#log.failure({
      ...whose(load.lister.caller),
      error: `It has not returned within ${this.#timeout} ms.`,
    });
    this.#slow.set(load.audience.key, true);
    load.answer(null);
  }

  #startNext(): void {
    for (const load of this.#queued) {
      if (this.#running.size >= PLACES.all) return;
      const { tenant } = load.audience;
      const taken = this.#ofTenant.get(tenant) ?? 0;
      if (taken >= PLACES.forTenant) continue;
      this.#queued.delete(load);
      this.#running.add(load);
      this.#ofTenant.set(tenant, taken + 1);
      load.scope.runInAsyncScope(() => void this.#run(load));
    }
  }

  async #run(load: Load): Promise<void> {
    const { source, host } = this;
    const { lister, audience } = load;
    const { signal } = load.controller;
    const limit = GIVE_UP_AFTER * this.#timeout;
    load.timers.push(new Timer(limit, () => this.#fail(load, `It was given up after ${limit} ms.`)));
    const slow = setTimeout(() => this.#makeWay(load), PLACES.share * this.#timeout).unref();
    try {
      // A method that throws at once must not start the next load from within this one.
      await Promise.resolve();
      signal.throwIfAborted();
      const compiled = await this.#load(lister, audience, signal);
      signal.throwIfAborted();
      this.#logProblems(compiled, lister.caller);
      const { tenant, config, tools, bytes, schemas } = compiled;
      const set = { tenant, config, tools, bytes, schemas };
      if (this.#current.get(audience.key) === load)
        host.cache.set(this.prefix + audience.key, set, source.ttl ?? DEFAULTS.ttl);
      this.#slow.delete(audience.key);
      this.#end(load, set);
    } catch (error) {
      if (!signal.aborted) this.#fail(load, error);
    }
    clearTimeout(slow);
    this.#makeWay(load);
  }

  async #load(lister: Lister, { tenant }: Audience, signal: AbortSignal): Promise<Compiled> {
    const { source, host } = this;
    if ('shownOf' in source) {
      const tools = await source.list(lister, signal);
      return host.compiler.compileRelayed(tools, lister.incoming.generation as Generation, tenant, signal);
    }
    const given = await source.tools(lister.caller, signal);
    signal.throwIfAborted();
    return host.compiler.compile(given, source.name, tenant, signal);
  }

  #makeWay(load: Load): void {
    if (!this.#running.delete(load)) return;
    const { tenant } = load.audience;
    const left = this.#ofTenant.get(tenant)! - 1;
    if (left > 0) this.#ofTenant.set(tenant, left);
    else this.#ofTenant.delete(tenant);
    this.#startNext();
  }

  #fail(load: Load, error: unknown): void {
    this.#log.failure({ ...whose(load.lister.caller), error });
    if (this.#current.get(load.audience.key) === load) this.#failed.set(load.audience.key, true);
    this.#abort(load, 'The load has failed.');
  }

  #abort(load: Load, reason: string): void {
    this.#end(load, null);
    // Listeners run in the load's async context, not in that of whoever cancels it.
    load.scope.runInAsyncScope(() => load.controller.abort(new Error(reason)));
  }

  #end(load: Load, outcome: Outcome): void {
    for (const timer of load.timers) timer.cancel();
    if (this.#current.get(load.audience.key) === load) this.#current.delete(load.audience.key);
    this.#unfinished.delete(load);
    this.#queued.delete(load);
    load.answer(outcome);
  }

  #logProblems(compiled: Compiled, caller: Caller | undefined): void {
    for (const kind of ['faults', 'warnings'] as const) {
      const fresh = compiled[kind]
        .map((problem) => problem.slice(0, MAX_LOGGED.length))
        .filter((problem) => !this.#logged.has(problem));
      if (fresh.length === 0) continue;
      const problems = fresh.slice(0, MAX_LOGGED.problems);
      for (const problem of problems) this.#logged.set(problem, true);
      this.#log[kind]({ ...whose(caller), problems, more: fresh.length - problems.length || undefined });
    }
  }
}

function whose(caller: Caller | undefined): LogFields {
  return { caller: caller?.id, realm: caller?.realm, tenant: caller?.tenant };
}
