// An upstream's schemas are listed as written, but for what would make a client refuse the whole list. None is compiled
// and no pattern is run: the upstream checks its own arguments and results.
import { messageOf } from '../../errors/rpc-error.ts';
import { link } from '../../schema/link.ts';
import { refuseLoops, resolveReferences } from '../../schema/references.ts';
import type { JsonSchema } from '../../schema/schema.ts';
import {
  entriesOf,
  fieldError,
  fieldOf,
  isNode,
  mapChildren,
  mapSchema,
  typesOf,
  type SchemaNode,
  type Step,
} from '../../schema/walk.ts';
import { headerParams } from '../../transport/mcp/header-params.ts';

type Warn = (fault: string) => void;

/** Undefined if no call could satisfy it. An upstream that `needsHeaders` refuses a call without its `Mcp-Param-*`. */
export function inputSchemaOf(given: unknown, needsHeaders: boolean, warn: Warn): JsonSchema | undefined {
  const written = given === undefined || given === null || given === true ? {} : given;
  if (!isNode(written) || !typesOf({ type: written.type ?? 'object' }).includes('object')) {
    warn('its inputSchema describes no object, so it is left out');
    return undefined;
  }
  const schema = withPlainRoot({ ...written, type: 'object' }, 'inputSchema', warn);
  try {
    headerParams(schema);
    return schema;
  } catch (error) {
    if (needsHeaders) {
      warn(`it is left out, since ${messageOf(error)}`);
      return undefined;
    }
    warn(`x-mcp-header is taken out of its inputSchema, since ${messageOf(error)}`);
    return mapSchema(schema, (copy) => (delete copy['x-mcp-header'], copy));
  }
}

/** All but the references that every client resolves as written. */
const ADDRESSING =
  /"\$(?:id|anchor|dynamicAnchor|dynamicRef)":|"\$ref":(?!"#(?:\/(?:\$defs|definitions)\/[\w.-]+)?")/;

/**
 * The official clients compile all output schemas of a list in one validator, and one of them fails the list if it
 * cannot. There an `$id` would stand for another tool's schema too, or for this tool's former one.
 */
export function outputSchemaOf(given: unknown, warn: Warn): JsonSchema | undefined {
  if (given === undefined || given === null) return undefined;
  try {
    if (!isNode(given)) throw fieldError('', 'is not an object');
    const isPlain = !ADDRESSING.test(JSON.stringify(given));
    const plain = isPlain ? given : { $schema: given.$schema ?? null, ...link(given) };
    const schema = withPlainRoot(plain, 'outputSchema', warn);
    mustCompile(schema);
    return schema;
  } catch (error) {
    warn(`its outputSchema is left out, since ${messageOf(error)}`);
    return undefined;
  }
}

const isText = (value: unknown): boolean => typeof value === 'string';
const isSchema = (value: unknown): boolean => isNode(value) || typeof value === 'boolean';
const each =
  (test: (item: unknown) => boolean) =>
  (value: unknown): boolean =>
    Array.isArray(value) && value.every(test);

const mapOf =
  (test: (member: unknown) => boolean) =>
  (value: unknown): boolean =>
    isNode(value) && Object.values(value).every(test);

/** MCP's own schema says what these three are, and that each property is an object. */
function withPlainRoot(given: JsonSchema, member: string, warn: Warn): SchemaNode {
  const schema: SchemaNode = { ...given };
  for (const [keyword, fits] of Object.entries({
    $schema: isText,
    properties: isNode,
    required: each(isText),
  })) {
    if (!(keyword in schema) || fits(schema[keyword])) continue;
    if (schema[keyword] !== null) warn(`"${keyword}" in its ${member} is malformed, and is left out`);
    delete schema[keyword];
  }
  const properties = entriesOf(schema.properties);
  if (properties.every(([, field]) => isNode(field))) return schema;
  const plain = properties.map(([name, field]) => {
    if (!isSchema(field)) warn(`the field "${name}" in its ${member} is no schema, and now allows anything`);
    return [name, isNode(field) ? field : field === false ? { not: {} } : {}];
  });
  return { ...schema, properties: Object.fromEntries(plain) };
}

const TYPES: unknown[] = ['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'];

function isPattern(value: unknown): boolean {
  try {
    return typeof value === 'string' && Boolean(new RegExp(value, 'u'));
  } catch {
    return false;
  }
}

const FORMS: [keywords: string, fits: (value: unknown, node: JsonSchema) => boolean][] = [
  ['type', (_, node) => typesOf(node).every((type) => TYPES.includes(type))],
  ['format', isText],
  ['id $async formatMinimum formatMaximum formatExclusiveMinimum formatExclusiveMaximum', () => false],
  ['pattern', isPattern],
  ['required', each(isText)],
  ['enum', (value) => Array.isArray(value) && value.length > 0],
  ['uniqueItems', (value) => typeof value === 'boolean'],
  [
    'nullable',
    (value, node) =>
      typesOf(node).length > 0 && (value === true || (value === false && !typesOf(node).includes('null'))),
  ],
  ['minimum maximum exclusiveMinimum exclusiveMaximum multipleOf', Number.isFinite],
  ['minLength maxLength minItems maxItems minProperties maxProperties', Number.isFinite],
  ['not if then else contains propertyNames additionalProperties additionalItems', isSchema],
  ['unevaluatedProperties unevaluatedItems', isSchema],
  ['items', (value) => [value].flat().every(isSchema)],
  ['allOf anyOf oneOf prefixItems', each(isSchema)],
  ['dependencies dependentRequired', mapOf((value) => isSchema(value) || each(isText)(value))],
  ['properties dependentSchemas $defs definitions', mapOf(isSchema)],
  ['patternProperties', (value) => mapOf(isSchema)(value) && Object.keys(value!).every(isPattern)],
];
const FORM_OF = new Map(FORMS.flatMap(([keywords, fits]) => keywords.split(' ').map((one) => [one, fits])));

/** Ajv's stack grows with each level, references included, and with each member of a list or map before it. */
const STACK = { max: 1000, level: 10 };

/** Throws for what Ajv, which those clients use, would throw for. */
function mustCompile(schema: JsonSchema): void {
  const text = JSON.stringify(schema);
  if (/"\$(?:id|anchor|dynamicAnchor)":"/.test(text))
    throw fieldError('', 'has an $id or an anchor below an unknown keyword');
  const resolve = text.includes('"$ref"') ? resolveReferences(schema) : undefined;
  const seen = new Set<JsonSchema>();
  const check = (node: JsonSchema, steps: Step[], stack: number): void => {
    if (stack > STACK.max) throw fieldError('', 'is too large for clients to compile');
    if (seen.has(node)) return;
    seen.add(node);
    for (const [keyword, value] of Object.entries(node))
      if (FORM_OF.get(keyword)?.(value, node) === false)
        throw fieldError(fieldOf(steps), `has a "${keyword}" that clients cannot compile`);
    stack += STACK.level;
    if (node.$ref !== undefined) check(resolve!(node), steps, stack);
    // A definition is compiled where it is used.
    mapChildren(
      node,
      (child, step) => /^(\$defs|definitions)$/.test(step[0]) || check(child, [...steps, step], stack++),
    );
  };
  check(schema, [], 0);
  if (resolve) refuseLoops(schema, resolve);
}
