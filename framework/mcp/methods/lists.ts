import { toJsonText } from '../../codec/json-value.ts';
import { isObject } from '../../codec/json.ts';
import type { Generation } from '../../service/generation.ts';
import { invalidParams } from '../../transport/mcp/errors.ts';
import { GATEWAY, hopOf, withVia } from '../../transport/mcp/hops.ts';
import { needsApps, showsApps } from '../host.ts';
import { describe, type ListName } from '../listing.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Revision } from '../../transport/mcp/revisions.ts';
import type { Operation } from '../operation.ts';
import type { Handler } from './handler.ts';

/** What depends on the caller is never public. */
export function cacheHints(
  { call }: Operation,
  cache: { ttl: number; scope?: 'private' | 'public' } | undefined,
): { ttlMs: number; cacheScope: string } {
  return {
    ttlMs: Math.max(0, Math.round(cache?.ttl ?? 0)),
    cacheScope: (!(call.incoming.generation as Generation).auth && cache?.scope) || 'private',
  };
}

/** Clients of 2026-07-28 refuse a result that lacks its hints. What a filter made is not cached, unless it says so. */
export function withCacheHints({ revision }: Operation, result: Params): Params {
  if (!revision.cacheHints) return result;
  return { ...result, ttlMs: result['ttlMs'] ?? 0, cacheScope: result['cacheScope'] ?? 'private' };
}

/** The catalog's unchanging lists are serialized once. */
const serialized = new WeakMap<object, string>();

function jsonOf(entries: readonly object[]): string {
  const json = serialized.get(entries) ?? JSON.stringify(entries);
  if (Object.isFrozen(entries)) serialized.set(entries, json);
  return json;
}

/** By a result, its entries for as long as no filter has taken a copy of them. */
const untouched = new WeakMap<object, readonly object[]>();

/** Callers share the entries, so a filter that reads them gets a copy. One that does not costs nothing. */
export function listResult(name: ListName, entries: readonly object[], rest: object): object {
  let copy: unknown;
  const result = {
    get [name]() {
      if (untouched.delete(result)) copy = JSON.parse(jsonOf(entries));
      return copy;
    },
    set [name](value: unknown) {
      untouched.delete(result);
      copy = value;
    },
    ...rest,
  };
  untouched.set(result, entries);
  return result;
}

export function list(name: ListName): Handler {
  return {
    run(operation, { cursor }: Params) {
      const { catalog, call } = operation;
      const apps = catalog.offersApps && showsApps(operation);
      // A host may declare Apps with a revision whose lists have no `_meta`, and looks for views there.
      const revision = apps ? { ...operation.revision, listMeta: true } : operation.revision;
      const { caller } = call;
      const { page_size: size, cache } = operation.config;
      const start = startOf(cursor, revision.stateless);
      const generation = call.incoming.generation as Generation;
      const hopTo = (backend: string): string | undefined => {
        const client = generation.backends.get(backend);
        return client && hopOf(generation.config.name, client.config);
      };
      // A forwarded header tells callers apart where nothing authenticates them.
      const isPersonal =
        name === 'tools'
          ? catalog.toolSources?.hasPersonal(generation)
          : name !== 'prompts' && catalog.upstreams?.hasPersonal;
      const mayHaveOwn = (name === 'tools' || name === 'resources') && catalog.hasViewsFromData;
      const viewNames = name === 'tools' ? catalog.upstreams?.viewNames : undefined;
      const hasPlainTools = name === 'tools' && operation.config.tasks?.tools.enabled;
      // Hosts with an extension and without must not be served each other's list from a cache.
      const variesByHost =
        mayHaveOwn ||
        hasPlainTools ||
        (name === 'tools' && catalog.hasAppOnlyTools) ||
        viewNames?.served.size;
      const hints = (isPersonal || variesByHost) && cache ? { ttl: cache.ttl } : cache;
      const page = (all: readonly object[], complete = true): object => {
        const entries = call.client?.name === GATEWAY ? withVia(all, hopTo) : all;
        const end = size === 0 ? entries.length : start + size;
        return listResult(name, size === 0 && start === 0 ? entries : entries.slice(start, end), {
          nextCursor: end < entries.length ? `from-${end}` : undefined,
          ...(revision.cacheHints && cacheHints(operation, complete ? hints : undefined)),
          ...(!complete && { _meta: { 'mcp-berth/incomplete': true } }),
        });
      };
      const declared = (): readonly object[] => catalog.list(name, revision, caller, apps);
      if (name !== 'tools') {
        const form = name === 'resources' ? 'resource' : 'template';
        const loading = [
          ...(isPersonal ? [catalog.upstreams!.personalEntries(call, form, revision)] : []),
          ...(mayHaveOwn ? [ownViewEntries(operation, revision)] : []),
        ];
        if (loading.length === 0) return page(declared());
        return Promise.all(loading).then((parts) =>
          page(
            [...declared(), ...parts.flatMap(({ entries }) => entries)],
            parts.every(({ complete }) => complete),
          ),
        );
      }
      const { search, toolSources } = catalog;
      if (!(search ?? toolSources ?? hasPlainTools)) return page(declared());
      return catalog.ownTools(call).then(async ({ tools: own, complete }) => {
        const entries = search?.list(own, revision, caller, apps) ?? [
          ...declared(),
          ...own.filter((tool) => apps || !needsApps(tool)).map((tool) => describe(tool, revision)),
        ];
        if (!hasPlainTools) return page(entries, complete);
        return page((await import('../tasks/plain-tools.ts')).listedFor(operation, entries, own), complete);
      });
    },
    encode(operation, value) {
      if (!isObject(value)) throw new TypeError(`A filter must return { ${name} } for this list.`);
      // A filter may have deleted the accessor, or put a plain property in its place.
      const isOwnAccessor = 'get' in (Object.getOwnPropertyDescriptor(value, name) ?? {});
      const shared = isOwnAccessor ? untouched.get(value) : undefined;
      if (name === 'tools' && !shared) operation.catalog.search?.warnOfListFilter();
      const others = Object.keys(value).filter((key) => key !== name && key !== '_meta');
      const rest = toJsonText(
        withCacheHints(operation, Object.fromEntries(others.map((key) => [key, value[key]]))),
      );
      const viewNames = name === 'tools' ? operation.catalog.upstreams?.viewNames : undefined;
      let entries = shared ?? value[name] ?? [];
      if (viewNames?.served.size && showsApps(operation) && Array.isArray(entries))
        entries = viewNames.addTo(entries, operation.client);
      const json = shared ? jsonOf(entries as object[]) : toJsonText(entries);
      return `{"${name}":${json}${rest === '{}' ? '}' : `,${rest.slice(1)}`}`;
    },
    meta: (value) => (value as { _meta?: object })._meta,
  };
}

async function ownViewEntries(
  { catalog, call }: Operation,
  revision: Revision,
): Promise<{ entries: object[]; complete: boolean }> {
  const { views, complete } = await catalog.ownViews(call);
  return { entries: views.listed(call.caller).map((view) => describe(view, revision)), complete };
}

/** A cursor holds whatever `page_size` is, since a reload may change that between two pages. */
function startOf(cursor: unknown, stateless: boolean): number {
  // Older clients written in Go send an empty string for no cursor.
  if (cursor === undefined || cursor === null || (cursor === '' && !stateless)) return 0;
  if (typeof cursor === 'string' && /^from-\d{1,9}$/.test(cursor)) return Number(cursor.slice(5));
  throw invalidParams('The cursor is not one that this server gave.');
}
