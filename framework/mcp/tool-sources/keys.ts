// Which callers may share their tools.
import { createHash } from 'node:crypto';
import { ownerOf } from '../../auth/authenticator.ts';
import type { Caller } from '../../auth/caller.ts';
import { stringifyJson } from '../../codec/json-text.ts';
import type { ToolSourceOptions } from '../../method/tool-source.ts';

export interface Audience {
  /** Callers with the same key get the same tools. */
  readonly key: string;
  /** Whose share of loads, labels and marks it takes: the tenant's, as far as that is known. */
  readonly tenant: string;
}

/** Throws what `key` throws. */
export function audienceOf(caller: Caller | undefined, { key }: ToolSourceOptions): Audience {
  const shared = key?.(caller);
  if (typeof shared === 'number' || (typeof shared === 'string' && shared !== '')) {
    const tenant = [caller?.realm, caller?.tenant, shared];
    return { key: digest([tenant, [...(caller?.scopes ?? [])].sort()]), tenant: digest(tenant) };
  }
  if (shared instanceof Promise) {
    shared.catch(() => undefined);
    throw new TypeError('Its key cannot be async.');
  }
  return { key: digest({ caller }), tenant: digest([caller?.realm, caller?.tenant ?? ownerOf(caller)]) };
}

/** For an upstream's tools. `shown` is what it is told of the request beside its caller. */
export function personalAudience(caller: Caller | undefined, shown: unknown): Audience {
  const owner = caller?.tenant ?? (caller ? ownerOf(caller) : shown);
  return { key: digest({ caller, shown }), tenant: digest([caller?.realm, owner]) };
}

/** Claims are JSON, however the caller was authenticated. */
function digest(data: object): string {
  return createHash('sha256').update(stringifyJson(data)).digest('base64url');
}
