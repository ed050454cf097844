import type { JsonSchema } from '../schema.ts';
import { eachSchema, type SchemaNode } from '../walk.ts';
import type { Fields } from './plan.ts';

const folded = (key: string): string => key.replaceAll(/[-_]/g, '').toLowerCase();

/** Made when the first unknown key arrives, which for most schemas is never. */
const spellings = new WeakMap<Fields, Map<string, string[]>>();

/** The one property absent from `object` that differs from `key` only in case, `_` or `-`. */
export function meantBy(key: string, fields: Fields, object: SchemaNode): string | undefined {
  if (key === '__proto__') return undefined;
  const absent = spellingsOf(fields)
    .get(folded(key))
    ?.filter((name) => !Object.hasOwn(object, name));
  return absent?.length === 1 ? absent[0] : undefined;
}

/** The keys that lead to an `x-mcp-header`. Headers are compared before repair, so none may be renamed to these. */
export function mirroredKeys(schema: JsonSchema): Set<string> {
  const keys = new Set<string>();
  eachSchema(schema, (node, steps) => {
    if (node['x-mcp-header'] !== undefined) for (const [, key = ''] of steps) keys.add(key);
  });
  return keys;
}

function spellingsOf(fields: Fields): Map<string, string[]> {
  let names = spellings.get(fields);
  if (names !== undefined) return names;
  spellings.set(fields, (names = new Map()));
  for (const name of fields.named.keys()) {
    if (name !== '__proto__') names.set(folded(name), [...(names.get(folded(name)) ?? []), name]);
  }
  return names;
}
