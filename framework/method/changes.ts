import { Code, frameworkError } from '../errors/rpc-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { limitConcurrency } from '../runtime/limit-concurrency.ts';
import { within } from '../runtime/timers.ts';
import { keepListening } from '../store/keep-listening.ts';
import type { Entry, Store, Unsubscribe } from '../store/store.ts';
import { Switches } from './switches.ts';

const LISTS = ['tool', 'resource', 'prompt'] as const;
type ListKind = (typeof LISTS)[number];

/** Inject it to tell clients of changes. It reaches every service of the server, on every replica. */
export abstract class Changes {
  /** Tells the subscribers of `uri` to read it again. */
  abstract resourceUpdated(uri: string): Promise<void>;
  /** Tells clients to fetch a list again, as `setEnabled` does by itself. For tools it also refreshes every `@ToolSource`. */
  abstract listChanged(kind: ListKind): Promise<void>;
  /** Turns a declared tool, resource or prompt on or off, by its name. */
  abstract setEnabled(kind: ListKind, name: string, enabled: boolean): Promise<void>;
}

/** A stored format: `v` is its version. */
type StoredChange =
  { v: 1; uri: string } | { v: 1; list: ListKind; name?: string; enabled?: boolean; service?: string };
export type Change = StoredChange & { seq: number };
/** The `seq` of a list's change that is not in the feed, and reaches this replica's clients alone. */
export const UNNUMBERED = 0;

export const concerns = (change: Change, service: string): boolean =>
  'uri' in change || (change.service ?? service) === service;

const FEED = 'changes';
const FEED_LIMITS = { ttl: 300_000, max: 1000 };
const RETRY_DELAY = 1000;
/** A server whose own code announces nothing waits this long for the feed, and then starts without it. */
const TIME_TO_START = 1000;
/** A bulk change must leave room in the store's queue for other calls. */
const MAX_APPENDING = 500;

/** Carries changes between replicas. */
export class ChangeFeed extends Changes {
  /** Whether any class or source can announce a change. If none can, no resource is ever updated, though lists may change. */
  used = false;
  /** Whether a class has injected it, and so may announce an update of any URI. */
  isInjected = false;
  /** The newest change that this replica has heard of. */
  position = 0;
  readonly switches = new Switches(
    () => this.store(),
    (field) => {
      const [, list, name] = /^(\w+):(.*)$/s.exec(field)!;
      return this.#announce({ v: 1, list: list as ListKind, name: name!, enabled: false });
    },
  );

  readonly #listeners: ((change: Change) => void)[] = [];
  readonly #onStaleTools: (() => void)[] = [];
  /** Entries that arrive before missed ones have been fetched, as they may from the very start. */
  #held: Entry[] | undefined = [];
  #unfollow: Unsubscribe | undefined;
  readonly #appends = limitConcurrency(MAX_APPENDING);
  readonly #retries = new Map<ListKind, NodeJS.Timeout>();
  /** What was off in each list when its clients were last told. */
  readonly #toldOff = new Map<ListKind, string>();
  #closed = false;

  /** `declared` returns the names that the server's services have now. */
  constructor(
    private readonly store: () => Store,
    private readonly declared: (kind: ListKind) => string[],
  ) {
    super();
  }

  /** For the life of the server. */
  listen(listener: (change: Change) => void): void {
    this.#listeners.push(listener);
  }

  /** `refresh` runs whenever tools may have changed, before any listener hears of that. For the life of the server. */
  onStaleTools(refresh: () => void): void {
    this.#onStaleTools.push(refresh);
  }

  async since(position: number): Promise<Change[]> {
    return (await this.store().since(FEED, position)).map(parse);
  }

  async resourceUpdated(uri: string): Promise<void> {
    await this.#announce({ v: 1, uri }).catch(unannounced);
  }

  async listChanged(list: ListKind): Promise<void> {
    // The announcement may come back after the caller's next request, or not at all.
    if (list === 'tool') this.#refreshTools();
    await this.#announce({ v: 1, list }).catch(unannounced);
  }

  /**
   * `listChanged` for a change that has already happened. It is tried again until the store takes it, and this
   * replica's clients do not wait for that. With `service`, the clients of other services need not hear of it.
   */
  listChangedInBackground(list: ListKind, service?: string): void {
    if (list === 'tool') this.#refreshTools();
    this.#keepAnnouncing(list, service);
  }

  /** A switch can be cleared after what it turned off has been removed. */
  async setEnabled(kind: ListKind, name: string, enabled: boolean): Promise<void> {
    const declared = new Set(this.declared(kind));
    if (!declared.has(name) && !(enabled && this.switches.isOff(kind, name)))
      throw new Error(`No ${kind} is named "${name}". ${chooseFrom(name, declared)}`);
    await this.switches.write(`${kind}:${name}`, enabled).catch(unannounced);
    await this.#announce({ v: 1, list: kind, name, enabled }).catch(unannounced);
  }

  async start(): Promise<void> {
    const following = this.#follow();
    await (this.used ? following : within(TIME_TO_START, following));
  }

  async close(): Promise<void> {
    this.#closed = true;
    for (const retry of this.#retries.values()) clearTimeout(retry);
    await Promise.all([this.#unfollow?.(), this.switches.close()]);
  }

  async #follow(): Promise<void> {
    const message = (entry: Entry): void => {
      if (this.#held) this.#held.push(entry);
      else if (this.#receive([entry])) this.switches.read().catch(() => undefined);
    };
    this.#unfollow = await keepListening(
      (gap) => this.store().follow(FEED, { message, gap }),
      () => this.#catchUp(),
    );
    if (this.#closed) await this.#unfollow();
  }

  #keepAnnouncing(list: ListKind, service: string | undefined, isRetry = false): void {
    this.#announce({ v: 1, list, ...(service !== undefined && { service }) }).catch(() => {
      if (!isRetry) this.#tell({ v: 1, list, seq: UNNUMBERED });
      if (this.#closed || this.#retries.has(list)) return;
      const retry = (): void => {
        this.#retries.delete(list);
        this.#keepAnnouncing(list, undefined, true);
      };
      this.#retries.set(list, setTimeout(retry, RETRY_DELAY).unref());
    });
  }

  #refreshTools(): void {
    for (const refresh of this.#onStaleTools) refresh();
  }

  #announce(change: StoredChange): Promise<number> {
    return this.#appends(() =>
      this.store().append(FEED, JSON.stringify(change), { ...FEED_LIMITS, above: this.position }),
    );
  }

  async #catchUp(): Promise<void> {
    // After a failure, entries stay held: taking them would move the position past those that were missed.
    const held: Entry[] = (this.#held = []);
    const missed = await this.store().since(FEED, this.position);
    if (this.#held !== held) return;
    this.#held = undefined;
    // The store may have lost what was missed.
    this.#refreshTools();
    this.#receive([...missed, ...held]);
    await this.switches.catchUp();
    // The record of the switches outlasts their entries in the feed.
    for (const list of LISTS)
      if (this.#offIn(list) !== (this.#toldOff.get(list) ?? '')) this.#tell({ v: 1, list, seq: UNNUMBERED });
  }

  #offIn(list: ListKind): string {
    return this.switches.namesOff(list).sort().join('\n');
  }

  #tell(change: Change): void {
    if ('list' in change) this.#toldOff.set(change.list, this.#offIn(change.list));
    for (const listener of this.#listeners) listener(change);
  }

  /** Returns whether anything was turned on or off. */
  #receive(entries: Entry[]): boolean {
    const { version } = this.switches;
    for (const entry of entries) {
      if (entry.seq <= this.position) continue;
      this.position = entry.seq;
      const change = parse(entry);
      if ('list' in change && change.name !== undefined)
        this.switches.set(`${change.list}:${change.name}`, change.enabled === true);
      else if ('list' in change && change.list === 'tool') this.#refreshTools();
      this.#tell(change);
    }
    return version !== this.switches.version;
  }
}

/** The store's own error has a status that tells the client to retry, but the method that announces has run. */
function unannounced(cause: unknown): never {
  throw frameworkError(Code.System, 'The change could not be announced: the shared store is unavailable.', {
    cause,
  });
}

function parse({ seq, text }: Entry): Change {
  return { ...(JSON.parse(text) as StoredChange), seq };
}
