import type { AuthConfig } from '../config/schema/auth.ts';

/** Who was authenticated. */
export interface Caller {
  /** The name of a static token, or the `sub` of a JWT. */
  readonly id: string;
  readonly scopes: readonly string[];
  /** The claims of a JWT. */
  readonly claims?: Readonly<Record<string, unknown>>;
}

/** A caller with the scopes that its own imply. It is frozen throughout, since the calls of one token share it. */
export function makeCaller(
  { implies }: AuthConfig,
  id: string,
  granted: readonly string[],
  claims?: Record<string, unknown>,
): Caller {
  const scopes = new Set(granted);
  for (const scope of scopes) {
    if (Object.hasOwn(implies, scope)) for (const implied of implies[scope]!) scopes.add(implied);
  }
  return freeze({ id, scopes: [...scopes], ...(claims && { claims }) });
}

/** When the caller's token stops being accepted, in milliseconds since the epoch. */
export function expiryOf({ jwt }: AuthConfig, caller: Caller | undefined): number {
  const exp = caller?.claims?.['exp'];
  return jwt && typeof exp === 'number' ? exp * 1000 + jwt.clock_tolerance : Infinity;
}

function freeze<T>(value: T): T {
  if (typeof value === 'object' && value !== null) Object.values(Object.freeze(value)).forEach(freeze);
  return value;
}
