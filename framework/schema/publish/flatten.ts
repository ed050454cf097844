import { member, pointerTokens } from '../references.ts';
import type { JsonSchema } from '../schema.ts';
import { constantsOf, entriesOf, isNode, listOf, typesOf, type SchemaNode } from '../walk.ts';
import { anyOf } from './tuples.ts';

interface Shape {
  properties: Map<string, unknown>;
  required: string[];
}

/** One object that accepts whatever a root union or intersection does. Model APIs refuse those at the root. */
export function flattenRoot(root: SchemaNode): SchemaNode {
  const { anyOf: some, oneOf: one, allOf: all, $ref, ...rest } = root;
  if ((some ?? one ?? all ?? $ref) === undefined) return root;
  const seen = new Set<unknown>();
  const forms: string[] = [];

  const shapeOf = (node: unknown): Shape | undefined => {
    if (!isNode(node) || seen.has(node) || 'not' in node) return undefined;
    if (node.type !== undefined && !typesOf(node).includes('object')) return undefined;
    seen.add(node);
    const parts = listOf(node.allOf).map(shapeOf);
    if (typeof node.$ref === 'string') parts.push(shapeOf(pointerTokens(node.$ref).reduce(member, root)));
    for (const union of [node.anyOf, node.oneOf]) {
      const options = listOf(union)
        .map(shapeOf)
        .filter((shape) => shape !== undefined);
      if (options.length > 0) parts.push(either(options));
      if (options.length > 1) forms.push(`Give one of: ${options.map(formOf).join(' or ')}.`);
    }
    seen.delete(node);
    const own = {
      properties: new Map(entriesOf(node.properties)),
      required: listOf(node.required) as string[],
    };
    return together([own, ...parts.filter((shape) => shape !== undefined)]);
  };

  const { properties, required } = shapeOf(root)!;
  const flat: SchemaNode = { ...rest, type: 'object', properties: Object.fromEntries(properties) };
  if (required.length > 0) flat.required = required;
  if (forms.length > 0)
    flat.description = [...(typeof rest.description === 'string' ? [rest.description] : []), ...forms].join(
      '\n',
    );
  return flat;
}

function together(shapes: Shape[]): Shape {
  return {
    properties: merge(shapes, (schemas) => (schemas.length === 1 ? schemas[0] : { allOf: schemas })),
    required: [...new Set(shapes.flatMap(({ required }) => required))],
  };
}

function either(shapes: Shape[]): Shape {
  return {
    properties: merge(shapes, (schemas) => asEnum(schemas) ?? anyOf(schemas)),
    required: shapes[0]!.required.filter((key) => shapes.every(({ required }) => required.includes(key))),
  };
}

function merge(shapes: Shape[], join: (schemas: unknown[]) => unknown): Map<string, unknown> {
  const keys = new Set(shapes.flatMap(({ properties }) => [...properties.keys()]));
  return new Map(
    [...keys].map((key) => [
      key,
      join(shapes.map(({ properties }) => properties.get(key)).filter((schema) => schema !== undefined)),
    ]),
  );
}

/** A discriminator's constants as one list. */
function asEnum(schemas: unknown[]): JsonSchema | undefined {
  const nodes = schemas.filter(isNode);
  if (nodes.length < 2 || nodes.length < schemas.length) return undefined;
  if (nodes.some((node) => constantsOf(node) === undefined || node.type !== nodes[0]!.type)) return undefined;
  const { const: _const, ...merged } = Object.assign({}, ...nodes) as SchemaNode;
  const descriptions = new Set(
    nodes.map(({ description }) => description).filter((text) => typeof text === 'string'),
  );
  if (descriptions.size > 1) merged.description = [...descriptions].join('\n');
  return { ...merged, enum: [...new Set(nodes.flatMap((node) => constantsOf(node)!))] };
}

/** What the flat object no longer says: which fields go together. */
function formOf({ properties, required }: Shape): string {
  const fields = [...properties].map(([key, schema]) => {
    if (isNode(schema) && 'const' in schema) return `${key}: ${JSON.stringify(schema.const)}`;
    return required.includes(key) ? key : `${key}?`;
  });
  return `{${fields.join(', ')}}`;
}
