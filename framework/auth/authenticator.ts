import { createHash } from 'node:crypto';
import type { Caller } from '../call/context.ts';
import type { AuthConfig } from '../config/schema/auth.ts';
import type { JwtVerifier } from './jwt.ts';
import { AuthError, requireScopes } from './refusal.ts';

const digest = (text: string): string => createHash('sha256').update(text).digest('base64url');

/** Turns an `Authorization` value into a caller, or throws. */
export class Authenticator {
  /** By digest, so that the time of a look-up says nothing about a token. */
  readonly #tokens: Map<string, Caller>;
  #jwt: Promise<JwtVerifier> | undefined;

  constructor(
    readonly config: AuthConfig,
    private readonly publicUrl: string | undefined,
  ) {
    this.#tokens = new Map(
      config.tokens.map(({ name, token, scopes }) => [
        digest(token),
        Object.freeze({ id: name, scopes: Object.freeze([...scopes]) }),
      ]),
    );
  }

  async authenticate(authorization: string | undefined): Promise<Caller> {
    const token = /^Bearer +(\S.*)$/i.exec(authorization ?? '')?.[1];
    if (token === undefined)
      throw new AuthError(undefined, 'A bearer token is required.', this.config.scopes);
    const caller = this.#tokens.get(digest(token)) ?? (await this.#verify(token));
    requireScopes(caller, this.config.scopes);
    return caller;
  }

  async #verify(token: string): Promise<Caller> {
    const { jwt } = this.config;
    if (jwt === undefined)
      throw new AuthError('invalid_token', 'The token is not valid.', this.config.scopes);
    this.#jwt ??= import('./jwt.ts').then(
      ({ JwtVerifier }) => new JwtVerifier(jwt, jwt.audience ?? this.publicUrl!),
    );
    return (await this.#jwt).verify(token);
  }
}

/** Stands for a caller in stored state. It survives a token's renewal, and keeps static and JWT callers apart. */
export function ownerOf(caller: Caller | undefined): string {
  return caller === undefined ? '' : `${caller.claims ? 'jwt' : 'token'}:${caller.id}`;
}
