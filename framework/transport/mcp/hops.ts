// What gateways tell each other, so that one which is behind itself ends the loop.
import { createHash } from 'node:crypto';
import type { BackendConfig } from '../../config/config.ts';
import { frameworkError } from '../../errors/rpc-error.ts';
import type { Params } from './messages.ts';

/** In a request's `_meta`: how many gateways it has passed. */
const HOPS = 'mcp-berth/hops';
/** In the `_meta` of a list's entry: the hops that it has come by. Other gateways alone are told. In
 * that of a request for a caller's list: the hops whose lists wait for it. */
const VIA = 'mcp-berth/via';
const MAX_HOPS = 8;
const LOOP_DETECTED = 508;
/** What becomes of a name in a loop through a gateway that drops `_meta`. A long prefix fits in only twice.
 * Addresses and dates repeat themselves too, so a prefix must have an early letter. */
const GROWN = /^(?=.{0,2}[A-Za-z])(?:(.{1,64}?[_.-])\1\1|(.{11,64}?[_.-])\2)/;

/** The name that this server gives as a client. */
export const GATEWAY = 'mcp-berth';
/** On an upstream's entry of a list, its backend's name. JSON leaves it out. */
export const BACKEND = Symbol('backend');

/** `served` is the `_meta` of the request being served. Throws if that has come too far. */
export function withHop(params: Params, served: Params | undefined, backend: string): Params {
  const given = served?.[HOPS];
  const hops = typeof given === 'number' && given > 0 ? Math.ceil(given) : 0;
  if (hops >= MAX_HOPS) {
    const message = `Cannot call ${backend}: the request has passed ${MAX_HOPS} gateways, which must be calling each other in a loop.`;
    throw frameworkError(LOOP_DETECTED, message, { grpcStatus: 'ABORTED' });
  }
  const via = served?.[VIA];
  const marks = via === undefined ? { [HOPS]: hops + 1 } : { [HOPS]: hops + 1, [VIA]: via };
  return { ...params, _meta: { ...(params['_meta'] as object), ...marks } };
}

/** Names one service's use of one backend, alike on every replica. A loop of children ends when they are started. */
export function hopOf(
  service: string,
  { name, target, base_path, command }: BackendConfig,
): string | undefined {
  if (command !== undefined) return undefined;
  const text = JSON.stringify([service, name, target, base_path]);
  return createHash('sha256').update(text).digest('base64url').slice(0, 8);
}

/** A list for another gateway. `hopTo` gives the hop of a backend. */
export function withVia(
  entries: readonly object[],
  hopTo: (backend: string) => string | undefined,
): object[] {
  const hops = new Map<string, string | undefined>();
  return entries.map((entry) => {
    const { [BACKEND]: backend, _meta } = entry as { [BACKEND]?: string; _meta?: object };
    if (backend === undefined) return entry;
    if (!hops.has(backend)) hops.set(backend, hopTo(backend));
    const hop = hops.get(backend);
    return hop === undefined ? entry : { ...entry, _meta: { ..._meta, [VIA]: [...viaOf(entry), hop] } };
  });
}

/** Whether an upstream's entry is one that this gateway has listed itself, under `prefix`. */
export function hasLooped(entry: { name: string }, hop: string | undefined, prefix = ''): boolean {
  const via = viaOf(entry);
  if (via.includes(hop) || via.length >= MAX_HOPS) return true;
  // A resource is known by its URI, and its name may be anything, such as 8.8.8.8.
  if ('uri' in entry || 'uriTemplate' in entry) return false;
  const [, thrice, twice] = GROWN.exec(entry.name) ?? [];
  return (prefix === '' ? thrice : (thrice ?? twice))?.includes(prefix) ?? false;
}

/** The `_meta` of a request for a caller's list, given that of the request which waits for it. */
export function listingMeta(served: Params | undefined, hop: string | undefined): Params {
  return { [HOPS]: served?.[HOPS], [VIA]: [...viaOf({ _meta: served }).slice(0, MAX_HOPS), hop] };
}

/** Whether a request was sent for the very list that it would wait for. */
export const isListingOf = (meta: Params | undefined, hop: string | undefined): boolean =>
  viaOf({ _meta: meta }).includes(hop);

function viaOf(entry: object): unknown[] {
  const via = (entry as { _meta?: Params | null })._meta?.[VIA];
  return Array.isArray(via) ? via : [];
}
