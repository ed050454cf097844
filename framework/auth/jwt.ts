import { errors, jwtVerify, type JWTPayload, type JWTVerifyOptions } from 'jose';
import { LRUCache } from 'lru-cache';
import type { AuthConfig } from '../config/schema/auth.ts';
import type { Logger } from '../log/logger.ts';
import { expiryOf, makeCaller, type Caller } from './caller.ts';
import { IssuerKeys } from './issuer-keys.ts';
import { invalidToken } from './refusal.ts';

/** Those with a public key. With any other, whoever can check a token could also make one. */
const ALGORITHMS = 'RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA Ed25519'.split(' ');
/** A signature costs more than the rest of a call, so a token that passed is not checked again for this long. */
const REMEMBER_FOR = 60_000;

/** Checks JWTs against the keys that their issuer publishes. */
export class JwtVerifier {
  readonly #keys: IssuerKeys;
  readonly #options: JWTVerifyOptions;
  /** By the token's digest, and sized by its length. */
  readonly #passed = new LRUCache<string, { caller: Caller; until: number }>({
    max: 10_000,
    maxSize: 8 * 1024 * 1024,
  });

  constructor(
    private readonly auth: AuthConfig,
    publicUrl: string | undefined,
    logger: Logger | undefined,
  ) {
    const { issuer, audience, jwks_url, clock_tolerance } = auth.jwt!;
    this.#keys = new IssuerKeys(issuer, jwks_url, logger);
    this.#options = {
      issuer,
      // Clients put the resource through a URL parser, which adds a slash to a bare origin.
      audience: audience ?? [publicUrl!, new URL(publicUrl!).href],
      algorithms: ALGORITHMS,
      clockTolerance: clock_tolerance / 1000,
      requiredClaims: ['exp'],
    };
  }

  /** The caller of a token that passed lately and has not expired since. */
  recall(digest: string): Caller | undefined {
    const entry = this.#passed.get(digest);
    return entry && Date.now() < entry.until ? entry.caller : undefined;
  }

  async verify(token: string, digest: string): Promise<Caller> {
    const claims = await this.#claims(token).catch((error: unknown) => {
      throw error instanceof errors.JOSEError ? invalidToken(this.auth, explain(error)) : error;
    });
    const id = claims.sub ?? claims['client_id'];
    if (typeof id !== 'string' || id === '') throw invalidToken(this.auth, 'The token names no subject.');
    if (claims['cnf'] !== undefined)
      throw invalidToken(this.auth, 'The token is bound to a key, and this service takes bearer tokens.');
    const caller = makeCaller(this.auth, id, scopesOf(claims), claims);
    const expiry = expiryOf(this.auth, caller);
    // jose compares whole seconds.
    if (expiry <= Date.now()) throw invalidToken(this.auth, 'The token has expired.');
    const until = Math.min(expiry, Date.now() + REMEMBER_FOR);
    this.#passed.set(digest, { caller, until }, { size: token.length });
    return caller;
  }

  async #claims(token: string): Promise<JWTPayload> {
    try {
      return (await jwtVerify(token, this.#keys.find, this.#options)).payload;
    } catch (error) {
      if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
      // The token names no key, and the issuer has several, as it does during a rotation.
      for await (const key of error) {
        try {
          return (await jwtVerify(token, key, this.#options)).payload;
        } catch (failure) {
          if (!(failure instanceof errors.JWSSignatureVerificationFailed)) throw failure;
        }
      }
      throw error;
    }
  }
}

function scopesOf(claims: JWTPayload): string[] {
  const granted = claims['scope'] ?? claims['scp'];
  const scopes: unknown[] =
    typeof granted === 'string' ? granted.split(' ') : Array.isArray(granted) ? granted : [];
  return scopes.filter((scope): scope is string => typeof scope === 'string' && scope !== '');
}

function explain(error: errors.JOSEError): string | undefined {
  if (error instanceof errors.JWTExpired) return 'The token has expired.';
  if (error instanceof errors.JWTClaimValidationFailed)
    return `The ${error.claim} claim of the token is not accepted.`;
  return undefined;
}
