import type { JsonSchema } from './schema.ts';
import { eachSchema, fieldError, fieldOf, isNode, mapChildren } from './walk.ts';

/** The subschema that the `$ref` of `node` names. */
export type Resolve = (node: JsonSchema) => JsonSchema;

const ROOT = 'schema://document/';

/** Finds the target of every `$ref` within `root`, and throws for one that lies elsewhere. Nothing is fetched. */
export function resolveReferences(root: JsonSchema): Resolve {
  const named = new Map<string, JsonSchema>([[ROOT, root]]);
  const bases = new Map<JsonSchema, string>();
  const index = (node: JsonSchema, outer: string): void => {
    let base = outer;
    if (typeof node.$id === 'string' && URL.canParse(node.$id, outer)) {
      const id = new URL(node.$id, outer).href.replace(/#$/, '');
      named.set(id, node);
      base = id.replace(/#.*/, '');
    }
    for (const anchor of [node.$anchor, node.$dynamicAnchor]) {
      if (typeof anchor === 'string') named.set(`${base}#${anchor}`, node);
    }
    bases.set(node, base);
    mapChildren(node, (child) => index(child, base));
  };
  index(root, ROOT);

  const find = (node: JsonSchema): unknown => {
    const base = bases.get(node) ?? bases.get(root);
    if (typeof node.$ref !== 'string' || !URL.canParse(node.$ref, base)) return undefined;
    const { href, hash } = new URL(node.$ref, base);
    if (!hash.startsWith('#/')) return named.get(href.replace(/#$/, ''));
    return pointerTokens(hash).reduce<unknown>(member, named.get(href.slice(0, -hash.length)));
  };

  eachSchema(root, (node, steps) => {
    if (node.$ref === undefined) return;
    const target = find(node);
    if (isNode(target) || typeof target === 'boolean') return;
    throw fieldError(
      fieldOf(steps),
      `has the $ref ${JSON.stringify(node.$ref)}, which names nothing in this schema. ` +
        'References are never fetched: put the definition under $defs.',
    );
  });
  return (node) => {
    const target = find(node);
    return isNode(target) ? target : target === false ? { not: {} } : {};
  };
}

const SAME_VALUE = new Set([
  'allOf',
  'anyOf',
  'oneOf',
  'not',
  'if',
  'then',
  'else',
  'dependentSchemas',
  'dependencies',
]);

/** Throws for recursion that enters no field or element, on which a validator would never finish. */
export function refuseLoops(root: JsonSchema, resolve: Resolve): void {
  const finished = new Map<JsonSchema, boolean>();
  const follow = (node: JsonSchema, field: string): void => {
    if (finished.get(node) === false)
      throw fieldError(field, 'has a $ref that leads back to itself for the same value.');
    if (finished.has(node)) return;
    finished.set(node, false);
    if (node.$ref !== undefined) follow(resolve(node), field);
    mapChildren(node, (child, [keyword]) => SAME_VALUE.has(keyword) && follow(child, field));
    finished.set(node, true);
  };
  eachSchema(root, (node, steps) => follow(node, fieldOf(steps)));
}

/** The keys in a JSON Pointer, which may be written as a URI fragment. */
export function pointerTokens(pointer: string): string[] {
  const text = pointer.startsWith('#') ? decodeFragment(pointer) : pointer;
  return text
    .split('/')
    .slice(1)
    .map((token) => token.replaceAll('~1', '/').replaceAll('~0', '~'));
}

/** An own member of an object or array. */
export function member(holder: unknown, key: string | number): unknown {
  if (typeof holder !== 'object' || holder === null || !Object.hasOwn(holder, key)) return undefined;
  return (holder as Record<string, unknown>)[key];
}

function decodeFragment(fragment: string): string {
  try {
    return decodeURIComponent(fragment);
  } catch {
    return fragment;
  }
}
