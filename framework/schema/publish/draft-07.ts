import type { JsonSchema } from '../schema.ts';
import { entriesOf, mapSchema } from '../walk.ts';
import { widenTuple } from './tuples.ts';

const DRAFT_07 = /^https?:\/\/json-schema\.org\/draft-07\/schema#?$/;

export function isDraft07({ $schema }: JsonSchema): boolean {
  return typeof $schema === 'string' && DRAFT_07.test($schema);
}

/** The same schema in the words of 2020-12. `definitions` stays, since references into it work in both. */
export function fromDraft07(json: JsonSchema): JsonSchema {
  return mapSchema(json, ({ $schema: _dialect, additionalItems, dependencies, ...node }) => {
    if (typeof node.$id === 'string' && /^#./.test(node.$id)) {
      node.$anchor = node.$id.slice(1);
      delete node.$id;
    }
    if (typeof node.$ref === 'string') {
      node.$ref = node.$ref.replaceAll(/(?<!\/properties)\/items(?=\/\d+(\/|$))/g, '/prefixItems');
    }
    for (const [key, rule] of entriesOf(dependencies)) {
      const keyword = Array.isArray(rule) ? 'dependentRequired' : 'dependentSchemas';
      node[keyword] = { ...(node[keyword] as object), [key]: rule };
    }
    return Array.isArray(node.items)
      ? widenTuple({ ...node, prefixItems: node.items, items: additionalItems })
      : node;
  });
}
