// The tokens of one backend: kept, shared among the calls that may share them, renewed, and asked for with restraint.
import { AsyncResource } from 'node:async_hooks';
import { LRUCache } from 'lru-cache';
import { Lookups } from '../../auth/lookups.ts';
import { digestOf } from '../../auth/proof.ts';
import type { Subject } from '../../auth/subject.ts';
import type { OAuthConfig } from '../../config/schema/credentials.ts';
import type { LogFields, Logger } from '../../log/logger.ts';
import { throttled } from '../../log/throttle.ts';
import { conceal, echoesOf } from '../../redact/conceal.ts';
import { start } from '../../runtime/text.ts';
import { TokenEndpoint, type Failure, type Granted } from './token-endpoint.ts';

const KEPT = { tokens: 10_000, characters: 16 * 1024 * 1024, outages: 1000 };
/** How long before its end a token is renewed, and how long before it is no longer sent, unless its life is short. */
const BEFORE_END = { renewal: 60_000, lastUse: 5000 };
/** The pause after a failure doubles from `least` to `most`. `Retry-After` may ask for up to `asked`. */
const PAUSE = { least: 1000, most: 30_000, asked: 300_000 };
/** With this many callers' requests to one URL failed in a row, all pause. One caller's odd token must not stop the others. */
const DOWN_AFTER = 3;
/** A backend that answers 401 to every token costs one new token in this time. */
const DROP_EVERY = 5000;
const MAX_DETAIL = 500;
const FAILED = "a backend's token cannot be fetched";

/** Whom a token is for. */
export interface Holder {
  readonly url: string;
  /** Undefined if it is this server's own. */
  readonly subject: Subject | undefined;
  /** The caller, with any of its tokens. */
  readonly owner: string;
  /** What a failure's line in the log says of the call that asked. */
  readonly logged?: LogFields;
}

export interface Token {
  readonly value: string;
  /** Call it after a 401. True if the next call will ask for another token. */
  drop(): boolean;
}

/** A failure, with the milliseconds until the endpoint will be asked again. */
export type NoToken = Pick<Failure, 'kind' | 'reason'> & { readonly retryAfter: number };

/** After failures in a row. Those of requests that were sent together count once. */
class Backoff {
  #failure: Failure | undefined;
  #count = 0;
  #until = 0;

  constructor(private readonly most: number) {}

  /** Undefined once the pause is over. */
  get failure(): NoToken | undefined {
    const retryAfter = this.#until - Date.now();
    return retryAfter > 0 ? { ...this.#failure!, retryAfter } : undefined;
  }

  failed({ kind, reason, pause = 0 }: Failure): NoToken {
    const current = this.failure;
    const own = current?.retryAfter ?? Math.min(PAUSE.least * 2 ** this.#count++, this.most);
    const retryAfter = Math.max(own, Math.min(pause, PAUSE.asked));
    [this.#failure, this.#until] = [{ kind, reason }, Date.now() + retryAfter];
    return { kind, reason, retryAfter };
  }
}

/** What is known for one holder. Times are in milliseconds since the epoch. */
interface Entry {
  /** One that `isRefused` by the backend serves only if no other can be had, since the 401 may be about one call. */
  kept?: { token: Token; renewal: number; lastUse: number; isRefused?: boolean };
  fetching?: Promise<Token | NoToken> | undefined;
  backoff?: Backoff | undefined;
  dropped?: number;
}

/** Of one URL, since each tenant's may fail by itself. */
interface Outage {
  /** Those for whom it has failed since it last worked. */
  readonly owners: Set<string>;
  /** It does not grow, or a few callers who keep failing could shut out all the others. */
  readonly backoff: Backoff;
}

export class Tokens {
  /** By the digest of the URL and the caller's token, so no other token of the same name can lead to an entry. */
  readonly #entries = new LRUCache<string, Entry>({
    maxSize: KEPT.characters,
    sizeCalculation: ({ kept }) =>
      Math.max(kept?.token.value.length ?? 0, Math.ceil(KEPT.characters / KEPT.tokens)),
  });
  readonly #endpoint: TokenEndpoint;
  readonly #lookups: Lookups<Granted | Failure>;
  /** Apart, so that callers' refusals crowd out no line about an outage. */
  readonly #log: Record<'warn' | 'error', (fields: LogFields) => void>;
  /** The async context of no caller. */
  readonly #scope = new AsyncResource('BerthTokens');
  readonly #outages = new LRUCache<string, Outage>({ maxSize: KEPT.outages, sizeCalculation: () => 1 });
  #fetches = 0;

  constructor(
    private readonly config: OAuthConfig,
    private readonly secrets: readonly string[],
    logger: Logger,
  ) {
    this.#endpoint = new TokenEndpoint(config, logger);
    this.#lookups = new Lookups(logger, FAILED);
    this.#log = { warn: throttled(logger, 'warn', FAILED), error: throttled(logger, 'error', FAILED) };
  }

  /** It never rejects. A fetch goes on if a call stops waiting, since others may share it. */
  get(holder: Holder): Token | NoToken | Promise<Token | NoToken> {
    const key = holder.subject ? digestOf(`${holder.url} ${holder.subject.token}`) : '';
    let entry = this.#entries.get(key);
    if (entry === undefined) this.#entries.set(key, (entry = {}));
    const { kept } = entry;
    const now = Date.now();
    if (kept && now < kept.renewal) return kept.token;
    const next =
      entry.fetching ??
      entry.backoff?.failure ??
      this.#outages.get(holder.url)?.backoff.failure ??
      (entry.fetching = this.#scope.runInAsyncScope(() => this.#fetch(key, entry, holder)));
    if (kept === undefined || now >= kept.lastUse) return next;
    if (!kept.isRefused || !(next instanceof Promise)) return kept.token;
    return next.then((outcome) => ('kind' in outcome && Date.now() < kept.lastUse ? kept.token : outcome));
  }

  async #fetch(key: string, entry: Entry, holder: Holder): Promise<Token | NoToken> {
    const { url, subject, owner } = holder;
    let asked: number | undefined;
    const sent = { token: subject?.token ?? this.config.client_secret, digest: key, sender: owner };
    const outcome = await this.#lookups
      // Calls share `entry.fetching`. An entry that was evicted and made again must not join the older look-up.
      .ask(sent, `${++this.#fetches} `, async (_, signal) => {
        // It may have waited its turn behind the requests that found the outage.
        const known = this.#outages.get(url)?.backoff.failure;
        if (known) return known;
        asked = Date.now();
        return this.#endpoint.ask(url, subject?.token, signal);
      })
      .catch(() => undefined);
    entry.fetching = undefined;
    if (entry.kept) entry.kept.isRefused = false;
    if (asked === undefined) return (outcome as NoToken | undefined) ?? { ...BUSY, retryAfter: PAUSE.least };
    if (outcome === undefined) return this.#failed(entry, holder, SILENT);
    if ('kind' in outcome) {
      const echoes = echoesOf([...this.secrets, sent.token]);
      const [reason, detail] = [
        conceal(outcome.reason, echoes),
        outcome.detail && conceal(outcome.detail, echoes),
      ];
      this.#log[outcome.kind === 'refusal' ? 'warn' : 'error']({
        ...holder.logged,
        error: `the endpoint ${reason}`,
        detail: detail && start(detail, MAX_DETAIL),
      });
      return this.#failed(entry, holder, { ...outcome, reason });
    }
    this.#outages.delete(url);
    entry.backoff = undefined;
    entry.kept = { token: tokenIn(entry, outcome.token), ...timesOf(asked, outcome.lifetime, subject) };
    // Its size is read when it is added.
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    return entry.kept.token;
  }

  #failed(entry: Entry, { url, owner }: Holder, failure: Failure): NoToken {
    if (failure.kind === 'refusal') this.#outages.delete(url);
    else {
      const outage = this.#outages.get(url) ?? { owners: new Set(), backoff: new Backoff(PAUSE.least) };
      this.#outages.set(url, outage);
      if (outage.owners.size < DOWN_AFTER) outage.owners.add(owner);
      if (outage.owners.size === DOWN_AFTER) outage.backoff.failed(failure);
    }
    return (entry.backoff ??= new Backoff(PAUSE.most)).failed(failure);
  }
}

const BUSY: Failure = { kind: 'outage', reason: 'has too many requests of the gateway waiting' };
const SILENT: Failure = { kind: 'outage', reason: 'did not answer in time' };

function timesOf(asked: number, lifetime: number, subject?: Subject): { renewal: number; lastUse: number } {
  const end = asked + lifetime;
  const limit = subject?.expires ?? Infinity;
  const lastUse = Math.min(end - Math.min(BEFORE_END.lastUse, lifetime / 10), limit);
  // A new one would last no longer than the caller's own token. Lifetimes are rounded to seconds.
  const isLast = end + 2000 >= limit;
  return { lastUse, renewal: isLast ? lastUse : end - Math.min(BEFORE_END.renewal, lifetime / 2) };
}

function tokenIn(entry: Entry, value: string): Token {
  const token = {
    value,
    drop(): boolean {
      const { kept } = entry;
      if (kept?.token !== token || kept.isRefused) return true;
      if (Math.abs(Date.now() - (entry.dropped ?? -Infinity)) < DROP_EVERY) return false;
      [kept.isRefused, kept.renewal, entry.dropped] = [true, 0, Date.now()];
      return true;
    },
  };
  return token;
}
