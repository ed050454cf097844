import type { Resolve } from '../references.ts';
import type { JsonSchema } from '../schema.ts';
import { MARK, type Side, type Validator } from '../validators/validator.ts';
import { entriesOf, isNode, mapSchema, someSchema, typesOf, type SchemaNode } from '../walk.ts';
import { fromDraft07, isDraft07 } from './draft-07.ts';
import { flattenRoot } from './flatten.ts';
import { inlineReferences } from './inline.ts';
import { widenTuple } from './tuples.ts';

/** The schema that clients are shown. `isObject` says that the value is always an object. */
export function publish(validator: Validator, resolve: Resolve, side: Side, isObject: boolean): JsonSchema {
  let json = validator.json;
  if (validator.generated) {
    json = mapSchema(inlineReferences(json, resolve), tidy);
    if (side === 'input' && isObject) json = flattenRoot(json);
  } else if (side === 'output' && isDraft07(json)) {
    // The one case in which what an author wrote is reworded: kept, it would make some clients fail every call.
    json = fromDraft07(json);
  }
  // An added `items` would count as evaluating every element.
  const addsItems = !someSchema(json, (node) => 'unevaluatedItems' in node);
  return mapSchema(isObject ? { ...json, type: 'object' } : json, (node) => complete(node, addsItems));
}

function tidy({ [MARK]: _mark, ...node }: SchemaNode): SchemaNode {
  if (Array.isArray(node.allOf)) node.allOf = node.allOf.map(unseal);
  return Array.isArray(node.prefixItems) ? widenTuple(node) : node;
}

/** The sides of an intersection pool their keys, but in JSON Schema each would refuse the other's. */
function unseal(schema: unknown): unknown {
  if (!isNode(schema)) return schema;
  const node = { ...schema };
  if (node.additionalProperties === false) delete node.additionalProperties;
  for (const keyword of ['anyOf', 'oneOf']) {
    if (Array.isArray(node[keyword])) node[keyword] = node[keyword].map(unseal);
  }
  if (isNode(node.properties)) {
    node.properties = Object.fromEntries(
      entriesOf(node.properties).map(([key, child]) => [key, unseal(child)]),
    );
  }
  return node;
}

/** Spells out what JSON Schema lets an author leave unsaid and some clients do not. The meaning stays. */
function complete(node: SchemaNode, addsItems: boolean): SchemaNode {
  const types = typesOf(node);
  if (types.includes('object') || node.properties !== undefined) {
    const spelled = (schema: unknown): unknown =>
      schema === true ? {} : schema === false ? { not: {} } : schema;
    node.properties = Object.fromEntries(
      entriesOf(node.properties).map(([key, schema]) => [key, spelled(schema)]),
    );
  }
  if (types.includes('array') && addsItems) node.items ??= {};
  return node;
}
