import { createLocalJWKSet, errors, type JSONWebKeySet, type JWTVerifyGetKey } from 'jose';
import { Code, frameworkError } from '../errors/rpc-error.ts';
import type { Logger } from '../log/logger.ts';

const FETCH_TIMEOUT = 5000;
const MAX_DOCUMENT_SIZE = 1024 * 1024;
/** The least time between two fetches, whatever tokens arrive. */
const COOLDOWN = 1000;
/** Older keys are fetched again before they are used, so that a withdrawn key stops working. */
const FRESH_FOR = 5 * 60_000;
/** While the issuer cannot be reached, its last keys serve until they are this old. */
const USABLE_FOR = 60 * 60_000;

/** The keys that an issuer publishes. jose's remote set has no use of old keys in an outage, and no pause after one. */
export class IssuerKeys {
  #keys: JWTVerifyGetKey | undefined;
  #fetchedAt = -Infinity;
  #triedAt = -Infinity;
  /** Why the last fetch failed, if it did. */
  #failure: unknown;
  #fetching: Promise<void> | undefined;

  constructor(
    private readonly issuer: string,
    private readonly url: string | undefined,
    private readonly logger: Logger | undefined,
  ) {}

  readonly find: JWTVerifyGetKey = async (header, token) => {
    if (this.#age > FRESH_FOR) {
      const refreshed = this.#refresh();
      // An issuer that is known to be down holds up no call that the old keys can serve.
      if (this.#failure === undefined || this.#age > USABLE_FOR) await refreshed;
    }
    if (this.#age > USABLE_FOR) throw this.#unavailable();
    try {
      return await this.#keys!(header, token);
    } catch (error) {
      if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
    }
    await this.#refresh();
    if (this.#failure !== undefined) throw this.#unavailable();
    return this.#keys!(header, token);
  };

  get #age(): number {
    return Date.now() - this.#fetchedAt;
  }

  /** Not a 401, which would make clients discard a token that may be good. */
  #unavailable(): Error {
    const message = "The issuer's keys cannot be fetched. Retry in 1 s.";
    const options = { status: 503, retryAfter: COOLDOWN };
    return frameworkError(Code.System, message, this.logger ? options : { ...options, cause: this.#failure });
  }

  #refresh(): Promise<void> | undefined {
    if (Math.abs(Date.now() - this.#triedAt) >= COOLDOWN) this.#fetching ??= this.#fetch();
    return this.#fetching;
  }

  async #fetch(): Promise<void> {
    try {
      const signal = AbortSignal.timeout(FETCH_TIMEOUT);
      const document = await fetchJson(this.url ?? (await findKeysUrl(this.issuer, signal)), signal);
      if (document === undefined) throw new Error('The URL of the keys did not answer 200 with JSON.');
      this.#keys = createLocalJWKSet(document as unknown as JSONWebKeySet);
      this.#fetchedAt = Date.now();
      this.#failure = undefined;
    } catch (error) {
      this.#failure = error;
      this.logger?.error("the issuer's keys cannot be fetched", { issuer: this.issuer, error });
    }
    this.#triedAt = Date.now();
    this.#fetching = undefined;
  }
}

/** Tries the metadata locations of RFC 8414 and OpenID Connect. */
async function findKeysUrl(issuer: string, signal: AbortSignal): Promise<string> {
  const { origin, pathname, protocol } = new URL(issuer);
  const path = pathname.replace(/\/$/, '');
  const locations = new Set([
    `${origin}/.well-known/oauth-authorization-server${path}`,
    `${origin}/.well-known/openid-configuration${path}`,
    `${origin}${path}/.well-known/openid-configuration`,
  ]);
  for (const location of locations) {
    const metadata = await fetchJson(location, signal);
    const url = metadata?.['issuer'] === issuer ? metadata['jwks_uri'] : undefined;
    // The keys must come over a channel as safe as the issuer's own.
    if (typeof url === 'string' && (url.startsWith('https:') || url.startsWith(protocol))) return url;
  }
  throw new Error(
    `No metadata names the issuer ${issuer} and a usable jwks_uri. Check auth.jwt.issuer, or set auth.jwt.jwks_url.`,
  );
}

/** Undefined unless the answer is 200 with JSON. Redirects are not followed. */
async function fetchJson(url: string, signal: AbortSignal): Promise<Record<string, unknown> | undefined> {
  const headers = { accept: 'application/json, application/jwk-set+json' };
  const { status, body } = await fetch(url, { signal, headers, redirect: 'manual' });
  if (status !== 200 || body === null) {
    await body?.cancel();
    return undefined;
  }
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body as AsyncIterable<Uint8Array>) {
    if ((size += chunk.length) > MAX_DOCUMENT_SIZE) throw new Error("The issuer's answer is over 1 MiB.");
    chunks.push(chunk);
  }
  try {
    return JSON.parse(Buffer.concat(chunks).toString()) as Record<string, unknown>;
  } catch {
    return undefined;
  }
}
