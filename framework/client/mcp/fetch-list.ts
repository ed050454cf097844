// Reads one of an upstream's lists, page by page.
import { createHash } from 'node:crypto';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { UpstreamError } from './upstream.ts';

export const MAX_ENTRIES = 10_000;
export const MAX_BYTES = 32 * 1024 * 1024;
const MAX_PAGES = 1000;
const METHOD_NOT_FOUND = -32601;

/** `key` is the member that tells entries apart. */
export const LISTS = {
  tools: { method: 'tools/list', capability: 'tools', key: 'name' },
  prompts: { method: 'prompts/list', capability: 'prompts', key: 'name' },
  resources: { method: 'resources/list', capability: 'resources', key: 'uri' },
  resourceTemplates: { method: 'resources/templates/list', capability: 'resources', key: 'uriTemplate' },
} as const;

export type ListName = keyof typeof LISTS;
export type ListRequest = (method: string, params: Params) => Promise<Params>;

export interface Entry {
  readonly value: Params;
  /** Equal for equal values, in whatever order their members came. */
  readonly digest: string;
  /** Of its members as they came, which costs far less to find. */
  readonly quickDigest: string;
  readonly size: number;
}

export interface Fetched {
  readonly entries: Map<string, Entry>;
  /** How many entries were malformed, or had the key of an earlier one. */
  leftOut: number;
  /** The shortest `ttlMs` of its pages. */
  ttl?: number;
  /** The bound at which it stopped short of the end. */
  cut?: string;
  /** Why a page could not be read. */
  failure?: Error;
}

/** Never rejects. A list that the upstream does not offer is empty. Without `capabilities`, it is asked to find out. */
export async function fetchList(
  name: ListName,
  request: ListRequest,
  capabilities: Params | undefined,
  known?: ReadonlyMap<string, Entry>,
): Promise<Fetched> {
  const { method, capability, key } = LISTS[name];
  const fetched: Fetched = { entries: new Map(), leftOut: 0 };
  if (capabilities && !capabilities[capability]) return fetched;
  const { entries } = fetched;
  const cursors = new Set<unknown>();
  let cursor: unknown;
  let bytes = 0;
  for (;;) {
    let page: Params;
    try {
      page = await request(method, cursor === undefined ? {} : { cursor });
    } catch (error) {
      const code = error instanceof UpstreamError ? error.jsonRpcCode : undefined;
      const isEnd = cursor === '' ? code !== undefined : cursor === undefined && code === METHOD_NOT_FOUND;
      return isEnd ? fetched : { ...fetched, failure: error as Error };
    }
    // Go writes an empty list as null.
    const items = page[name] === null ? [] : page[name];
    if (!Array.isArray(items))
      return { ...fetched, failure: frameworkError(Code.ClientDecode, `${method} returned no ${name}.`) };
    // An empty cursor is a valid one, but some servers mean the end by it. They refuse it, or begin again.
    if (cursor === '' && items.every((item) => entries.has((item as Params | null)?.[key] as string)))
      return fetched;
    const { ttlMs, nextCursor } = page;
    if (typeof ttlMs === 'number') fetched.ttl = Math.min(fetched.ttl ?? Infinity, ttlMs);
    for (const item of items) {
      const entry = entryOf(item, key, known);
      const id = entry?.value[key] as string;
      if (!entry || entries.has(id)) fetched.leftOut++;
      else if (entries.size === MAX_ENTRIES) return { ...fetched, cut: `more than ${MAX_ENTRIES} entries` };
      else if ((bytes += entry.size) > MAX_BYTES) return { ...fetched, cut: 'more than 32 MiB' };
      else entries.set(id, entry);
    }
    cursor = nextCursor;
    if (cursor === undefined || cursor === null) return fetched;
    const seen = digestOf(JSON.stringify(cursor));
    if (cursors.has(seen)) return { ...fetched, cut: 'a cursor that repeats' };
    if (cursors.add(seen).size === MAX_PAGES) return { ...fetched, cut: `more than ${MAX_PAGES} pages` };
  }
}

export function entryOf(value: unknown, key: string, known?: ReadonlyMap<string, Entry>): Entry | undefined {
  if (!isObject(value) || typeof value['name'] !== 'string') return undefined;
  if (typeof value[key] !== 'string' || value[key] === '') return undefined;
  const text = JSON.stringify(value);
  const quickDigest = digestOf(text);
  const before = known?.get(value[key]);
  if (before?.quickDigest === quickDigest) return before;
  return { value, digest: digestOf(canonical(value)), quickDigest, size: Buffer.byteLength(text) };
}

export const digestOf = (text: string): string => createHash('sha256').update(text).digest('hex');

const inOrder = (_key: string, value: unknown): unknown =>
  isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

export const canonical = (value: unknown): string => JSON.stringify(value, inOrder);
