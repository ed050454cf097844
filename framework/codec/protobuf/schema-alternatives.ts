import type { JsonSchema } from '../../schema/schema.ts';

/** The plain schemas that `schema` is a choice of, with local `$ref`s followed and `allOf` merged. */
export function alternatives(
  schema: unknown,
  root: JsonSchema | undefined,
  path: unknown[] = [],
): JsonSchema[] {
  if (typeof schema !== 'object' || schema === null) return [{}];
  if (path.includes(schema)) return [];
  const node = schema as JsonSchema;
  const inner = (each: unknown): JsonSchema[] => alternatives(each, root, [...path, schema]);
  if (typeof node['$ref'] === 'string') return inner(follow(node['$ref'], root));
  if (node['type'] !== undefined) return [node];
  const choice = node['anyOf'] ?? node['oneOf'];
  if (Array.isArray(choice)) return choice.flatMap(inner);
  if (!Array.isArray(node['allOf'])) return [node];
  const parts = node['allOf'].flatMap(inner);
  if (parts.length === 1) return parts;
  return [Object.assign({}, ...parts, { properties: Object.assign({}, ...parts.map(propertiesOf)) })];
}

/** The JSON types that a plain schema allows. None means that it does not say. */
export function typesOf(schema: JsonSchema): string[] {
  if (schema['type'] !== undefined) return [schema['type']].flat() as string[];
  return [...new Set(valuesOf(schema).map((value) => (value === null ? 'null' : typeof value)))];
}

/** The values that `enum` or `const` lists. */
export function valuesOf(schema: JsonSchema): unknown[] {
  if (Array.isArray(schema['enum'])) return schema['enum'];
  return 'const' in schema ? [schema['const']] : [];
}

export function propertiesOf(schema: JsonSchema): Record<string, unknown> {
  return (schema['properties'] ?? {}) as Record<string, unknown>;
}

function follow(ref: string, root: JsonSchema | undefined): unknown {
  if (ref !== '#' && !ref.startsWith('#/')) return undefined;
  let node: unknown = root;
  for (const step of ref.split('/').slice(1)) {
    node = (node as JsonSchema | undefined)?.[step.replaceAll('~1', '/').replaceAll('~0', '~')];
  }
  return node;
}
