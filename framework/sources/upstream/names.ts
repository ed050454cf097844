// The names that clients know an upstream's tools and prompts by. Each depends on the prefix and the upstream's own name
// alone, so every replica makes the same. Calls are routed by their definition, never by taking a name apart.
import { withHash, withoutAccents } from '../../codec/openapi/arguments.ts';
import type { ExposeEntry } from '../expose/offers.ts';
import { hasPatterns } from '../expose/select.ts';

const MAX_LENGTH = 64;

/** Separators become `_`. A name that loses anything else ends in a hash, or all names in Chinese would be one. */
export function toolName(prefix: string, own: string): string {
  const name = prefix + own.replace(/[./: ]/g, '_');
  if (own !== '' && name.length <= MAX_LENGTH && !/[^\w-]/.test(name)) return name;
  const kept = withoutAccents(own.slice(0, 4 * MAX_LENGTH)).split(/[^\w-]+/);
  return withHash(prefix + (kept.filter(Boolean).join('_') || 'tool'), own);
}

/** People choose prompts, and no model's API sees their names, so these may have spaces and any script. */
export function promptName(prefix: string, own: string): string {
  const name = prefix + own;
  return own !== '' && name.length <= MAX_LENGTH && !/[\p{Cc}\p{Surrogate}]/u.test(name)
    ? name
    : toolName(prefix, own);
}

/** Whether an entry can bring a tool of this name, whatever its upstream lists. */
export function mayName(entry: ExposeEntry, name: string): boolean {
  const { kinds = ['tools'], methods = [], prefix = '' } = entry;
  if (!kinds.includes('tools')) return false;
  if (methods.some((each) => (each.name ?? toolName(prefix, each.method)) === name)) return true;
  return hasPatterns(entry) && name.startsWith(prefix) && toolName('', name) === name;
}
