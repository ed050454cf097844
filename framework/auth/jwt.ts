import { createRemoteJWKSet, errors, jwtVerify, type JWTPayload, type JWTVerifyGetKey } from 'jose';
import type { Caller } from '../call/context.ts';
import type { AuthConfig } from '../config/schema/auth.ts';
import { Code, frameworkError } from '../errors/rpc-error.ts';
import { AuthError } from './refusal.ts';

type JwtConfig = NonNullable<AuthConfig['jwt']>;

const FETCH_TIMEOUT = 5000;
/** An unknown key id makes us fetch the keys again, but no more often than this. */
const REFETCH_COOLDOWN = 1000;

/** Checks JWTs against the keys that their issuer publishes. */
export class JwtVerifier {
  #keys: Promise<JWTVerifyGetKey> | undefined;

  constructor(
    private readonly config: JwtConfig,
    private readonly audience: string,
  ) {}

  async verify(token: string): Promise<Caller> {
    let claims: JWTPayload;
    try {
      ({ payload: claims } = await jwtVerify(token, this.#key, {
        issuer: this.config.issuer,
        audience: this.audience,
        clockTolerance: this.config.clock_tolerance / 1000,
        requiredClaims: ['exp'],
      }));
    } catch (error) {
      if (!(error instanceof errors.JOSEError)) throw error;
      throw new AuthError('invalid_token', explain(error));
    }
    const id = claims.sub ?? claims['client_id'];
    if (typeof id !== 'string' || id === '')
      throw new AuthError('invalid_token', 'The token names no subject.');
    const granted = claims['scope'] ?? claims['scp'] ?? [];
    const scopes: unknown[] =
      typeof granted === 'string' ? granted.split(' ') : Array.isArray(granted) ? granted : [];
    return {
      id,
      scopes: scopes.filter((scope): scope is string => typeof scope === 'string' && scope !== ''),
      claims,
    };
  }

  /** An issuer that cannot be reached is our fault, not the token's: a 401 would make clients discard it. */
  readonly #key: JWTVerifyGetKey = async (header, token) => {
    try {
      this.#keys ??= this.#discover();
      const keys = await this.#keys;
      return await keys(header, token);
    } catch (cause) {
      const { JWKSNoMatchingKey, JWKSMultipleMatchingKeys, JOSENotSupported } = errors;
      if (
        [JWKSNoMatchingKey, JWKSMultipleMatchingKeys, JOSENotSupported].some((kind) => cause instanceof kind)
      )
        throw cause;
      throw frameworkError(Code.System, "The issuer's keys cannot be fetched.", {
        status: 503,
        retryAfter: 1000,
        cause,
      });
    }
  };

  async #discover(): Promise<JWTVerifyGetKey> {
    try {
      const url = this.config.jwks_url ?? (await findKeysUrl(this.config.issuer));
      return createRemoteJWKSet(new URL(url), {
        timeoutDuration: FETCH_TIMEOUT,
        cooldownDuration: REFETCH_COOLDOWN,
      });
    } catch (error) {
      setTimeout(() => (this.#keys = undefined), REFETCH_COOLDOWN).unref();
      throw error;
    }
  }
}

function explain(error: errors.JOSEError): string {
  if (error instanceof errors.JWTExpired) return 'The token has expired.';
  if (error instanceof errors.JWTClaimValidationFailed)
    return `The ${error.claim} claim of the token is not accepted.`;
  return 'The token is not valid.';
}

/** Tries the metadata locations of RFC 8414 and OpenID Connect. */
async function findKeysUrl(issuer: string): Promise<string> {
  const { origin, pathname } = new URL(issuer);
  const path = pathname.replace(/\/$/, '');
  const locations = new Set([
    `${origin}/.well-known/oauth-authorization-server${path}`,
    `${origin}/.well-known/openid-configuration${path}`,
    `${origin}${path}/.well-known/openid-configuration`,
  ]);
  for (const location of locations) {
    const response = await fetch(location, { signal: AbortSignal.timeout(FETCH_TIMEOUT) });
    const metadata = (await response.json().catch(() => undefined)) as Record<string, unknown> | undefined;
    if (metadata?.['issuer'] === issuer && typeof metadata['jwks_uri'] === 'string')
      return metadata['jwks_uri'];
  }
  throw new Error(
    `No metadata with this issuer and a jwks_uri was found for ${issuer}. Set auth.jwt.jwks_url.`,
  );
}
