import { AsyncResource } from 'node:async_hooks';
import { chooseFrom } from '../errors/suggest.ts';
import { every } from '../runtime/timers.ts';
import { keepListening } from '../store/keep-listening.ts';
import type { Entry, Fields, Store, Table } from '../store/store.ts';

type ListKind = 'tool' | 'resource' | 'prompt';

/** Inject it to tell clients of changes. It reaches every service of the server, on every replica. */
export abstract class Changes {
  /** Tells the subscribers of `uri` to read it again. */
  abstract resourceUpdated(uri: string): Promise<void>;
  /** Tells clients to fetch a list again. `setEnabled` does this by itself. */
  abstract listChanged(kind: ListKind): Promise<void>;
  /** Turns a declared tool, resource or prompt on or off, by its name. */
  abstract setEnabled(kind: ListKind, name: string, enabled: boolean): Promise<void>;
}

/** A stored format: `v` is its version. */
type StoredChange = { v: 1; uri: string } | { v: 1; list: ListKind; name?: string; enabled?: boolean };
export type Change = StoredChange & { seq: number };

const FEED = 'changes';
const FEED_LIMITS = { ttl: 300_000, max: 1000 };
const RETRY_DELAY = 1000;
const SWITCHES = { ttl: 30 * 86_400_000, max: 1 };

/** Carries changes between replicas, and keeps a copy of the switches so that a call never has to ask the store. */
export class ChangeFeed extends Changes {
  /** Whether any class or source can announce a change. If none can, clients are told that nothing changes. */
  used = false;
  /** The newest change that this replica has heard of. */
  position = 0;
  /** Goes up when anything is turned on or off. */
  version = 0;

  readonly #listeners = new Set<(change: Change) => void>();
  #off = new Set<string>();
  /** Entries that arrive while missed ones are being fetched. */
  #held: Entry[] | undefined;
  #stop: (() => Promise<void>) | undefined;
  #renewal: NodeJS.Timeout | undefined;
  readonly #retries = new Map<ListKind, NodeJS.Timeout>();
  #closed = false;

  /** `declared` returns the names that the server's services have now. */
  constructor(
    private readonly store: () => Store,
    private readonly declared: (kind: ListKind) => string[],
  ) {
    super();
  }

  get #switches(): Table {
    return this.store().table('switches', SWITCHES);
  }

  isOff(kind: string, name: string): boolean {
    return this.#off.size > 0 && this.#off.has(`${kind}:${name}`);
  }

  listen(listener: (change: Change) => void): () => void {
    // Bound, or it would run in the async context of whoever announces a change.
    const bound = AsyncResource.bind(listener);
    this.#listeners.add(bound);
    return () => void this.#listeners.delete(bound);
  }

  async since(position: number): Promise<Change[]> {
    return (await this.store().since(FEED, position)).map(parse);
  }

  async resourceUpdated(uri: string): Promise<void> {
    await this.#announce({ v: 1, uri });
  }

  async listChanged(list: ListKind): Promise<void> {
    await this.#announce({ v: 1, list });
  }

  /** `listChanged` for a change that has already happened: it is tried again until the store takes it. */
  listChangedInBackground(list: ListKind): void {
    this.listChanged(list).catch(() => {
      if (this.#closed || this.#retries.has(list)) return;
      const retry = (): void => {
        this.#retries.delete(list);
        this.listChangedInBackground(list);
      };
      this.#retries.set(list, setTimeout(retry, RETRY_DELAY).unref());
    });
  }

  async setEnabled(kind: ListKind, name: string, enabled: boolean): Promise<void> {
    const declared = new Set(this.declared(kind));
    if (!declared.has(name)) throw new Error(`No ${kind} is named "${name}". ${chooseFrom(name, declared)}`);
    await this.#switches.create('all', this.#record());
    await this.#switches.update('all', { [`${kind}:${name}`]: enabled ? undefined : 'off' });
    this.#set(`${kind}:${name}`, enabled);
    await this.#announce({ v: 1, list: kind, name, enabled });
  }

  async start(): Promise<void> {
    if (!this.used) return;
    const message = (entry: Entry): void => {
      if (this.#held) this.#held.push(entry);
      else if (this.#receive([entry])) this.#readSwitches().catch(() => undefined);
    };
    this.#stop = await keepListening(
      (gap) => this.store().follow(FEED, { message, gap }),
      () => this.#catchUp(),
    );
    this.#renewal = every(SWITCHES.ttl / 100, () => void this.#switches.get('all').catch(() => undefined));
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearInterval(this.#renewal);
    for (const retry of this.#retries.values()) clearTimeout(retry);
    await this.#stop?.();
  }

  #announce(change: StoredChange): Promise<number> {
    return this.store().append(FEED, JSON.stringify(change), { ...FEED_LIMITS, above: this.position });
  }

  async #catchUp(): Promise<void> {
    // After a failure, entries stay held: taking them would move the position past those that were missed.
    const held: Entry[] = (this.#held = []);
    const missed = await this.store().since(FEED, this.position);
    if (this.#held !== held) return;
    this.#held = undefined;
    this.#receive([...missed, ...held]);
    await this.#readSwitches();
  }

  /** The record decides, since two replicas may write a switch in one order and announce it in the other. */
  async #readSwitches(): Promise<void> {
    let record: Readonly<Fields> | undefined;
    let version: number;
    do {
      version = this.version;
      record = await this.#switches.get('all');
    } while (version !== this.version);
    if (record === undefined) return this.#restoreSwitches();
    const off = new Set(Object.keys(record).filter((field) => field !== 'v'));
    for (const field of new Set([...off, ...this.#off])) {
      if (off.has(field) !== this.#off.has(field)) this.#set(field, !off.has(field));
    }
  }

  /** A store that has lost its data must not turn anything back on. */
  async #restoreSwitches(): Promise<void> {
    const off = [...this.#off];
    if (off.length === 0) return;
    if (await this.#switches.create('all', this.#record())) return;
    for (const field of off) {
      const [, list, name] = /^(\w+):(.*)$/s.exec(field)!;
      await this.#announce({ v: 1, list: list as ListKind, name: name!, enabled: false });
    }
  }

  /** Returns whether anything was turned on or off. */
  #receive(entries: Entry[]): boolean {
    const { version } = this;
    for (const entry of entries) {
      if (entry.seq <= this.position) continue;
      this.position = entry.seq;
      const change = parse(entry);
      if ('list' in change && change.name !== undefined)
        this.#set(`${change.list}:${change.name}`, change.enabled === true);
      for (const listener of this.#listeners) listener(change);
    }
    return version !== this.version;
  }

  /** A stored format: `v` is its version, and each other field is `<kind>:<name>`. */
  #record(): Fields {
    return { v: '1', ...Object.fromEntries([...this.#off].map((field) => [field, 'off'])) };
  }

  #set(field: string, enabled: boolean): void {
    if (enabled) this.#off.delete(field);
    else this.#off.add(field);
    this.version++;
  }
}

function parse({ seq, text }: Entry): Change {
  return { ...(JSON.parse(text) as StoredChange), seq };
}
