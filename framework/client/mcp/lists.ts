// An upstream's lists in memory: when they are fetched again, and what counts as a change.
import { AsyncResource } from 'node:async_hooks';
import { isDeepStrictEqual } from 'node:util';
import type { Tool } from '@modelcontextprotocol/server';
import { Code, messageOf, type RpcError } from '../../errors/rpc-error.ts';
import type { Logger } from '../../log/logger.ts';
import { start } from '../../runtime/text.ts';
import { MAX_DELAY } from '../../runtime/timers.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { canonical, digestOf, entryOf, fetchList, LISTS, MAX_BYTES, MAX_ENTRIES } from './fetch-list.ts';
import type { Entry, Fetched, ListName, ListRequest } from './fetch-list.ts';
import type { UpstreamLists } from './upstream.ts';

export type { ListName, ListRequest };

const NAMES = Object.keys(LISTS) as ListName[];
const DEBOUNCE = 50;
/** A notification that comes sooner than this after another, or after a fetch, may be part of a flood, or caused by the fetch. */
const QUIET = 1000;
const MAX_PAUSE = 10_000;
const FIRST_RETRY = 1000;
const MIN_TTL = 5000;
/** Many servers declare `listChanged` and have no stream to say it on, so they too are polled, this much less often. */
const ANNOUNCED_POLLS = 5;
/** How long a list that has come waits for the others, so that they make one change. */
const GATHER = 500;
const MAX_LOGGED = 50;
const NO_ANSWER = new Set<unknown>([Code.ClientTimeout, Code.ClientNetwork, Code.ClientConnect]);

export interface ListsSetup {
  readonly logger: Logger;
  readonly pollInterval: number;
  /** Connects if need be, and resolves with what the upstream declared. Whoever supplies it logs its failures. */
  capabilities(): Promise<Params>;
  /** As the server itself, and with a deadline. */
  readonly request: ListRequest;
}

/** Each list keeps its own time, so that a slow or failing one holds up no other. */
class List {
  /** Undefined until a fetch has brought something. It is a new map after each real change. */
  entries: ReadonlyMap<string, Entry> | undefined;
  values: readonly Params[] = [];
  timer: NodeJS.Timeout | undefined;
  /** When it is to be fetched, on the clock of `performance.now()`. */
  due = 0;
  isFetching = false;
  wasWhole = false;
  /** When it was last fetched, or said to have changed. */
  stirredAt = -Infinity;
  failures = 0;
  /** Grows with each fetch that is asked for on the heels of the last. */
  streak = 0;
  /** What was last logged as wrong with it. */
  fault: string | undefined;
  isUnanswered = false;

  constructor(readonly name: ListName) {}
}

export class Lists {
  current: UpstreamLists | undefined;

  readonly #scope = new AsyncResource('BerthUpstreamLists');
  readonly #lists = NAMES.map((name) => new List(name));
  readonly #followers = new Set<() => void>();
  #capabilities: Params = {};
  #first: Promise<void> | undefined;
  #gathering: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(private readonly setup: ListsSetup) {}

  /** Begins with the lists from before a reload, so that they stay if a fetch fails, and what differs is logged. */
  inherit(lists: UpstreamLists): void {
    this.current = lists;
    this.#capabilities = lists.capabilities;
    for (const list of this.#lists) {
      const { key } = LISTS[list.name];
      list.values = lists[list.name];
      list.wasWhole = !lists.lacksResources;
      list.entries = new Map(list.values.map((value) => [value[key] as string, entryOf(value, key)!]));
    }
  }

  /** The lists are kept up to date while anybody follows them. */
  follow(changed: () => void): () => void {
    const follower = AsyncResource.bind(changed);
    this.#followers.add(follower);
    void this.firstFetch();
    for (const list of this.#lists) this.#arm(list);
    return () => {
      this.#followers.delete(follower);
      for (const list of this.#lists) this.#arm(list);
    };
  }

  firstFetch(): Promise<void> {
    return (this.#first ??= this.#scope.runInAsyncScope(async () => {
      await Promise.all(this.#lists.map((list) => this.#fetch(list)));
    }));
  }

  tool(name: string): Tool | undefined {
    return this.#lists[0]!.entries?.get(name)?.value as Tool | undefined;
  }

  /** Takes any notification, and acts on those that say a list has changed. */
  notified(method: string): void {
    for (const name of NAMES)
      if (method === `notifications/${LISTS[name].capability}/list_changed`) this.stale(name);
  }

  /** One list, or each of them, may have changed. */
  stale(name?: ListName): void {
    const now = performance.now();
    for (const list of this.#lists) {
      if (name && name !== list.name) continue;
      const isCalm = !list.isFetching && now - list.stirredAt > QUIET;
      list.stirredAt = now;
      const pause = isCalm ? DEBOUNCE : Math.min(DEBOUNCE * 2 ** Math.max(0, list.streak - 2), MAX_PAUSE);
      if (list.due <= now + pause) continue;
      list.streak = isCalm ? 0 : list.streak + 1;
      list.due = now + pause;
      this.#arm(list);
    }
  }

  close(): void {
    this.#isClosed = true;
    this.#followers.clear();
    clearTimeout(this.#gathering);
    for (const list of this.#lists) clearTimeout(list.timer);
  }

  #arm(list: List): void {
    clearTimeout(list.timer);
    if (this.#isClosed || list.isFetching || this.#followers.size === 0) return;
    const delay = Math.min(Math.max(0, list.due - performance.now()), MAX_DELAY);
    list.timer = this.#scope.runInAsyncScope(() => setTimeout(() => void this.#fetch(list), delay).unref());
  }

  async #fetch(list: List): Promise<void> {
    if (this.#isClosed) return;
    list.isFetching = true;
    const capabilities = await this.setup.capabilities().catch(() => undefined);
    // What was said until now, as by the connection that has just been made, is covered by this fetch.
    list.due = Infinity;
    const fetched = capabilities && (await fetchList(list.name, this.#request, capabilities, list.entries));
    list.isFetching = false;
    if (this.#isClosed) return;
    if (fetched) {
      this.#capabilities = capabilities;
      list.stirredAt = performance.now();
      this.#take(list, fetched);
    }
    list.failures = fetched && !fetched.failure ? 0 : list.failures + 1;
    // The specification demands jitter of a client that polls.
    const lifetime = this.#lifetime(list, fetched?.ttl) * (1 - Math.random() / 10);
    list.due = Math.min(list.due, performance.now() + lifetime);
    this.#arm(list);
    if (this.#lists.some(({ isFetching }) => isFetching))
      this.#gathering ??= setTimeout(() => this.#publish(), GATHER).unref();
    else this.#publish();
  }

  readonly #request: ListRequest = (method, params) =>
    this.#isClosed ? Promise.reject(new Error('closed')) : this.setup.request(method, params);

  #lifetime({ name, failures }: List, ttl: number | undefined): number {
    const { pollInterval } = this.setup;
    if (failures > 0) return Math.min(FIRST_RETRY * 2 ** (failures - 1), pollInterval);
    const offer = this.#capabilities[LISTS[name].capability] as Params | undefined;
    const poll = !offer || offer['listChanged'] === true ? pollInterval * ANNOUNCED_POLLS : pollInterval;
    if (ttl === undefined) return poll;
    // 0 is what the SDKs send unless they are told otherwise, so it says nothing of how often the list changes.
    return ttl > 0 ? Math.min(Math.max(ttl, MIN_TTL), poll) : pollInterval;
  }

  #take(list: List, fetched: Fetched): void {
    const { logger } = this.setup;
    const fault = faultOf(fetched);
    const isUnanswered = NO_ANSWER.has((fetched.failure as RpcError | undefined)?.code);
    // An upstream that hangs fails every list, in one way after another.
    const isKnown = isUnanswered && this.#lists.some((each) => each.isUnanswered);
    if (fault && fault !== list.fault && !isKnown) logger.warn(NOT_WHOLE, { list: list.name, reason: fault });
    [list.fault, list.isUnanswered] = [fault, isUnanswered];
    list.wasWhole ||= !fetched.failure && !fetched.cut;
    if (fetched.failure && fetched.entries.size === 0) return;
    const before = list.entries;
    const after = merge(before ?? new Map(), fetched);
    if (before?.size === after.size && [...after].every(([key, entry]) => before.get(key) === entry)) return;
    // Changes that are real are seldom a flood.
    list.streak = Math.max(0, list.streak - 0.75);
    list.entries = after;
    list.values = [...after.values()].map(({ value }) => value);
    if (list.name === 'tools') logTools(logger, before, after);
  }

  #publish(): void {
    clearTimeout(this.#gathering);
    this.#gathering = undefined;
    const { current } = this;
    const capabilities = this.#capabilities;
    const offered = this.#lists.filter(({ name }) => capabilities[LISTS[name].capability]);
    // Lists that are empty only because nothing has come would pass for the upstream's word.
    if (!(offered.length > 0 ? offered : this.#lists).some(({ entries }) => entries)) return;
    const lacksResources = offered.some(({ name, wasWhole }) => !wasWhole && name.startsWith('resource'));
    const isSame =
      current &&
      (current.lacksResources ?? false) === lacksResources &&
      isDeepStrictEqual(current.capabilities, capabilities) &&
      this.#lists.every(
        ({ name, values }) => values === current[name] || values.length + current[name].length === 0,
      );
    if (isSame) return;
    const lists = Object.fromEntries(this.#lists.map(({ name, values }) => [name, values]));
    this.current = { ...lists, capabilities, ...(lacksResources && { lacksResources }) } as UpstreamLists;
    for (const changed of Array.from(this.#followers)) {
      try {
        changed();
      } catch (error) {
        this.setup.logger.error("a change of the upstream's lists could not be applied", { error });
      }
    }
  }
}

/** Fetches lists once, as for one caller. It rejects if one fails. Those that are not among `only` are empty. */
export async function fetchLists(
  request: ListRequest,
  { capabilities, only = NAMES, logger }: { capabilities?: Params; only?: ListName[]; logger?: Logger } = {},
): Promise<UpstreamLists> {
  let lacksResources = false;
  const lists = NAMES.map(async (name) => {
    if (!only.includes(name)) return [name, []];
    const fetched = await fetchList(name, request, capabilities);
    if (fetched.failure) throw fetched.failure;
    if (fetched.cut && name.startsWith('resource')) lacksResources = true;
    const reason = faultOf(fetched);
    if (reason) logger?.warn(NOT_WHOLE, { list: name, reason });
    return [name, [...fetched.entries.values()].map(({ value }) => value)];
  });
  return {
    ...Object.fromEntries(await Promise.all(lists)),
    capabilities: capabilities ?? {},
    lacksResources,
  } as UpstreamLists;
}

const NOT_WHOLE = "an upstream's list could not be read in full";

function faultOf({ failure, cut, leftOut }: Fetched): string | undefined {
  if (failure) return start(messageOf(failure), 500);
  if (cut) return `it has ${cut}`;
  return leftOut > 0 ? `entries that are malformed or listed twice: ${leftOut}` : undefined;
}

/**
 * Only a whole list removes entries. Known ones keep their order among themselves, and their objects if they are
 * unchanged. New ones stand where the upstream put them, as they do on a replica that starts later.
 */
function merge(before: ReadonlyMap<string, Entry>, { entries, cut, failure }: Fetched): Map<string, Entry> {
  const merged = new Map<string, Entry>();
  let bytes = 0;
  const staying = [...before.keys()].filter((key) => entries.has(key)).values();
  const keys =
    cut || failure
      ? new Set([...before.keys(), ...entries.keys()])
      : [...entries.keys()].map((key) => (before.has(key) ? staying.next().value! : key));
  for (const key of keys) {
    const [known, fresh] = [before.get(key), entries.get(key)];
    const entry = !fresh || fresh.digest === known?.digest ? known! : fresh;
    // Parts of a list that differ each time would otherwise add up.
    if (merged.size === MAX_ENTRIES || (bytes += entry.size) > MAX_BYTES) break;
    merged.set(key, entry);
  }
  return merged;
}

/** A description is a prompt to the model, so whoever reviewed a tool needs to know when it is no longer that tool. */
function logTools(
  logger: Logger,
  before: ReadonlyMap<string, Entry> | undefined,
  after: ReadonlyMap<string, Entry>,
): void {
  const short = (entry: Entry | undefined): string | undefined => entry?.digest.slice(0, 16);
  if (!before) {
    const digest = digestOf(
      [...after.values()]
        .map((entry) => entry.digest)
        .sort()
        .join(),
    ).slice(0, 16);
    return logger.info('the upstream listed its tools', { tools: after.size, digest });
  }
  const names = [...new Set([...before.keys(), ...after.keys()])].filter(
    (name) => before.get(name) !== after.get(name),
  );
  // A changed tool is not to be crowded out by new ones.
  const rank = (name: string): number => (!after.has(name) ? 2 : before.has(name) ? 0 : 1);
  for (const name of names.sort((a, b) => rank(a) - rank(b)).slice(0, MAX_LOGGED)) {
    const [old, now] = [before.get(name), after.get(name)];
    const line = { tool: start(name, 128), digest: short(now), previous_digest: short(old) };
    if (!old || !now) logger.info(`the upstream ${now ? 'added' : 'removed'} a tool`, line);
    else
      logger.warn("the upstream changed a tool's definition", { ...line, fields: changedFields(old, now) });
  }
  if (names.length > MAX_LOGGED)
    logger.warn('the upstream added, changed or removed more tools', { tools: names.length - MAX_LOGGED });
}

function changedFields({ value: old }: Entry, { value: now }: Entry): string[] {
  return Object.keys({ ...old, ...now })
    .filter((field) => canonical(old[field]) !== canonical(now[field]))
    .slice(0, 10)
    .map((field) => start(field, 64));
}
