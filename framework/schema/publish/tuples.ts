import { isNode, listOf, type SchemaNode } from '../walk.ts';

/**
 * Clients that validate as draft-07 ignore `prefixItems` and hold every element to `items`, so the exact
 * `items: false` would have them refuse every tuple. This makes `items` true of all the elements.
 */
export function widenTuple(node: SchemaNode): SchemaNode {
  const first = listOf(node.prefixItems);
  if (node.items !== false && !isNode(node.items)) return { ...node, items: {} };
  if (node.items === false) node.maxItems = Math.min(first.length, Number(node.maxItems ?? Infinity));
  return { ...node, items: anyOf(node.items === false ? first : [...first, node.items]) };
}

/** A schema for any of `options`, without repeats. */
export function anyOf(options: unknown[]): unknown {
  const distinct = [...new Map(options.map((option) => [JSON.stringify(option), option])).values()];
  return distinct.length > 1 ? { anyOf: distinct } : (distinct[0] ?? {});
}
