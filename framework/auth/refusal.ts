import type { Caller } from '../call/context.ts';
import { Code, RpcError } from '../errors/rpc-error.ts';

/** A refusal that carries an OAuth challenge (RFC 6750). */
export class AuthError extends RpcError {
  constructor(
    readonly reason: 'invalid_token' | 'insufficient_scope' | undefined,
    message: string,
    readonly scopes: readonly string[] = [],
  ) {
    super(Code.Auth, message, { type: 'framework', status: reason === 'insufficient_scope' ? 403 : 401 });
  }

  /** The value of `WWW-Authenticate`. */
  challenge(metadataUrl: string | undefined): string {
    const parameters = Object.entries({
      error: this.reason,
      error_description: this.reason && this.message,
      scope: this.scopes.join(' '),
      resource_metadata: metadataUrl,
    }).flatMap(([name, value]) => (value ? [`${name}="${value.replaceAll(/[^ !#-[\]-~]/g, '_')}"`] : []));
    return `Bearer ${parameters.join(', ')}`.trimEnd();
  }
}

export function hasScopes(caller: Caller | undefined, scopes: readonly string[]): boolean {
  return scopes.every((scope) => caller?.scopes.includes(scope));
}

export function scopeError(scopes: readonly string[]): AuthError {
  return new AuthError('insufficient_scope', `This needs the scopes: ${scopes.join(', ')}.`, scopes);
}

export function requireScopes(caller: Caller | undefined, scopes: readonly string[]): void {
  if (!hasScopes(caller, scopes)) throw scopeError(scopes);
}
