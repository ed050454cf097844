// The resources that are watched on an upstream. They outlast its connections, and each new one is told of them.
import { AsyncResource } from 'node:async_hooks';
import { member } from '../../schema/references.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Connection } from './connection.ts';

/** The URIs that are watched on one connection. */
export const MAX_WATCHED = 10_000;
/** A longer URI in an update is taken as it is written. */
const MAX_RESOLVED = 4096;

export interface Subscription {
  /** Resolves once the upstream has been told, has refused, or is found to be down. It never rejects. */
  readonly inPlace: Promise<void>;
  /** Whether its connection is open, and the upstream has declared there that it takes no subscriptions. */
  isInVain(): boolean;
  end(): void;
}

interface Watcher {
  readonly uri: string;
  readonly updated: () => void;
}

/** What is watched under one key. */
interface Watched {
  readonly counts: Map<string, number>;
  /** By `formOf` their URI. */
  readonly watchers: Map<string, Set<Watcher>>;
  /** The telling that has not begun, which changes share. */
  telling: Promise<void> | undefined;
  /** Settles after the latest telling. */
  told: Promise<void>;
  /** Whether a connection was lost, with whatever it had yet to announce. */
  interrupted: boolean;
}

/** An upstream that parses a URI announces it in the parser's spelling. */
const formOf = (uri: string): string =>
  (uri.length <= MAX_RESOLVED && URL.canParse(uri) ? new URL(uri).href : uri).replace(/\/$/, '');

/** A key names the connection of a caller or session, or the shared one. It need not be open. */
export class Subscriptions {
  readonly #watched = new Map<string, Watched>();
  readonly #connections = new Map<string, Connection>();
  /** The async context of no caller. */
  readonly #scope = new AsyncResource('BerthSubscriptions');

  /** The keys whose connection must be kept open. */
  keys(): Iterable<string> {
    return this.#watched.keys();
  }

  has(key: string): boolean {
    return this.#watched.has(key);
  }

  /** It opens no connection. Returns nothing if there is no room. */
  add(key: string, uri: string, updated: () => void): Subscription | undefined {
    const watched: Watched = this.#watched.get(key) ?? {
      counts: new Map(),
      watchers: new Map(),
      telling: undefined,
      told: Promise.resolve(),
      interrupted: false,
    };
    const { counts, watchers } = watched;
    const count = counts.get(uri) ?? 0;
    if (count === 0 && counts.size >= MAX_WATCHED) return undefined;
    const watcher = { uri, updated };
    const form = formOf(uri);
    this.#watched.set(key, watched);
    counts.set(uri, count + 1);
    watchers.set(form, (watchers.get(form) ?? new Set()).add(watcher));
    return {
      inPlace: count === 0 ? this.#tell(key, watched) : watched.told,
      isInVain: () => {
        const declared = this.#connections.get(key)?.capabilities;
        return declared !== undefined && member(declared['resources'], 'subscribe') !== true;
      },
      end: () => {
        const alike = watchers.get(form);
        if (!alike?.delete(watcher)) return;
        if (alike.size === 0) watchers.delete(form);
        const left = counts.get(uri)! - 1;
        if (left > 0) return void counts.set(uri, left);
        counts.delete(uri);
        if (counts.size === 0) this.#watched.delete(key);
        void this.#tell(key, watched);
      },
    };
  }

  /** For each new connection. A call that is sent once this has resolved has its updates heard. It never rejects. */
  async attach(key: string, connection: Connection): Promise<void> {
    this.#connections.set(key, connection);
    const watched = this.#watched.get(key);
    await connection.watch(new Set(watched?.counts.keys()));
    if (!watched?.interrupted || this.#connections.get(key) !== connection) return;
    watched.interrupted = false;
    this.missed(key);
  }

  /** For a connection that is lost or closed. */
  detach(key: string, connection: Connection): void {
    if (this.#connections.get(key) !== connection) return;
    this.#connections.delete(key);
    const watched = this.#watched.get(key);
    if (watched) watched.interrupted = true;
  }

  /** Takes any notification. An update may name a part of what was subscribed to, and then counts for the whole. */
  notified(key: string, method: string, { uri }: Params): void {
    const watched = method === 'notifications/resources/updated' && this.#watched.get(key);
    if (!watched || typeof uri !== 'string') return;
    const form = formOf(uri);
    const wholes = form.length <= MAX_RESOLVED ? [...form.matchAll(/[/?#]/g)] : [];
    for (const each of [form, ...wholes.map(({ index }) => form.slice(0, index))])
      for (const { updated } of watched.watchers.get(each) ?? []) updated();
  }

  /** Updates may have been missed, so everything counts as updated. */
  missed(key: string): void {
    for (const alike of this.#watched.get(key)?.watchers.values() ?? [])
      for (const { updated } of alike) updated();
  }

  #tell(key: string, watched: Watched): Promise<void> {
    const tell = async (): Promise<void> => {
      await Promise.resolve();
      watched.telling = undefined;
      await this.#connections.get(key)?.watch(new Set(this.#watched.get(key)?.counts.keys()));
    };
    return (watched.told = watched.telling ??= this.#scope.runInAsyncScope(tell));
  }
}
