import type { Endpoint } from '../endpoint.ts';
import { invalidParams } from '../errors.ts';
import type { ListName } from '../listing.ts';
import type { Params } from '../messages.ts';
import type { Handler } from './handler.ts';

/** What depends on the caller is never public. */
export function cacheHints(
  { service }: Endpoint,
  cache: { ttl: number; scope?: 'private' | 'public' } | undefined,
): { ttlMs: number; cacheScope: string } {
  return {
    ttlMs: Math.max(0, Math.round(cache?.ttl ?? 0)),
    cacheScope: (!service.generation.auth && cache?.scope) || 'private',
  };
}

export function list(name: ListName): Handler {
  /** The catalog's unchanging lists are serialized once. */
  const serialized = new WeakMap<object, string>();
  return {
    run({ endpoint, catalog, revision, call }, { cursor }: Params) {
      const entries = catalog.list(name, revision, call.caller);
      const size = endpoint.config.page_size;
      const start = startOf(cursor, revision.stateless, size);
      const end = size === 0 ? entries.length : start + size;
      return {
        [name]: size === 0 ? entries : entries.slice(start, end),
        nextCursor: end < entries.length ? `from-${end}` : undefined,
        ...(revision.cacheHints && cacheHints(endpoint, endpoint.config.cache)),
      };
    },
    encode(_, value) {
      const { [name]: entries = [], ...rest } = value as Record<string, object | undefined>;
      const json = serialized.get(entries) ?? JSON.stringify(entries);
      if (Object.isFrozen(entries)) serialized.set(entries, json);
      const others = JSON.stringify(rest);
      return `{"${name}":${json}${others === '{}' ? '}' : `,${others.slice(1)}`}`;
    },
  };
}

function startOf(cursor: unknown, stateless: boolean, size: number): number {
  // Older clients written in Go send an empty string for no cursor.
  if (cursor === undefined || cursor === null || (cursor === '' && !stateless)) return 0;
  if (size > 0 && typeof cursor === 'string' && /^from-\d{1,9}$/.test(cursor)) return Number(cursor.slice(5));
  throw invalidParams('The cursor is not one that this server gave.');
}
