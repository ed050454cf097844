// An upstream's schemas are listed as written, but for what would make a client refuse the whole list. None is compiled
// and no pattern is run: the upstream checks its own arguments and results.
import { messageOf } from '../../errors/rpc-error.ts';
import { refuseLoops, resolveReferences } from '../../schema/references.ts';
import type { JsonSchema } from '../../schema/schema.ts';
import {
  eachSchema,
  entriesOf,
  fieldError,
  fieldOf,
  isNode,
  mapSchema,
  typesOf,
  type SchemaNode,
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

/** The official clients compile each output schema of a list, and fail the list if they cannot. */
export function outputSchemaOf(given: unknown, warn: Warn): JsonSchema | undefined {
  if (given === undefined || given === null) return undefined;
  try {
    if (!isNode(given)) throw fieldError('', 'is not an object');
    const schema = withPlainRoot(given, 'outputSchema', warn);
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
  ['$ref format', isText],
  ['$id', (value) => typeof value === 'string' && URL.canParse(value, 'schema://document/')],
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

const BAD_ANCHOR = /"\$(?:anchor|dynamicAnchor)":"(?![A-Za-z_][\w.-]*")/;

/** Throws for what Ajv, which those clients use, would throw for. */
function mustCompile(schema: JsonSchema): void {
  const text = JSON.stringify(schema);
  // It looks for anchors below unknown keywords too.
  if (BAD_ANCHOR.test(text)) throw fieldError('', 'has an anchor that is no name');
  const resolve = /"\$(?:ref|dynamicRef)"/.test(text) ? resolveReferences(schema) : undefined;
  const seen = new Set<JsonSchema>();
  const addresses = new Set<string>();
  // A `$ref` may point to where no keyword leads, such as into `components`.
  const roots = [schema];
  for (const root of roots) {
    if (seen.has(root)) continue;
    eachSchema(root, (node, steps) => {
      if (seen.has(node)) return;
      seen.add(node);
      const refuse = (cause: string): Error => fieldError(fieldOf(steps), cause);
      for (const [keyword, value] of Object.entries(node))
        if (FORM_OF.get(keyword)?.(value, node) === false)
          throw refuse(`has a "${keyword}" that clients cannot compile`);
      for (const address of [node.$id, node.$anchor] as (string | undefined)[]) {
        if (address === undefined) continue;
        const isEmpty = /^#?\/?$/.test(address) || (node === schema && address.startsWith('#'));
        if (isEmpty || addresses.has(address)) throw refuse(`has no address of its own in "${address}"`);
        addresses.add(address);
      }
      if (node.$ref !== undefined) roots.push(resolve!(node));
    });
  }
  if (resolve) refuseLoops(schema, resolve);
}
