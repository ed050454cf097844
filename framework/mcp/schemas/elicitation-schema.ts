import { resolveReferences, type Resolve } from '../../schema/references.ts';
import type { JsonSchema } from '../../schema/schema.ts';
import {
  constantsOf,
  entriesOf,
  fieldError,
  isNode,
  listOf,
  typesOf,
  type SchemaNode,
} from '../../schema/walk.ts';
import type { Revision } from '../../transport/mcp/revisions.ts';

const FORMATS = new Set<unknown>(['email', 'uri', 'date', 'date-time']);
const MAX_WRAPPERS = 16;

interface Choice {
  const: string;
  title?: string;
}

/**
 * The flat `requestedSchema` that `revision` allows. Constraints that a form cannot show are left out, so the
 * answer must still be checked against the whole schema. Throws for a field that a form cannot hold.
 */
export function elicitationSchema(json: JsonSchema, revision: Revision): JsonSchema {
  const resolve = resolveReferences(json);
  const root = unwrap(json, resolve);
  const fields = entriesOf(root.properties);
  if (
    root.type !== 'object' ||
    (fields.length === 0 && (root.anyOf ?? root.oneOf ?? root.allOf) !== undefined)
  ) {
    throw fieldError('', 'must be one object that lists its fields, to be shown as a form.');
  }
  const properties = fields.map(([name, schema]) => [
    name,
    formField(name, unwrap(schema, resolve), resolve, revision),
  ]);
  const required = listOf(root.required).filter((key) => fields.some(([name]) => name === key));
  return {
    type: 'object',
    properties: Object.fromEntries(properties),
    ...(required.length > 0 && { required }),
  };
}

function formField(name: string, node: SchemaNode, resolve: Resolve, revision: Revision): SchemaNode {
  const rich = revision.richForms;
  const labels = pick(node, 'title', 'description');
  const preset = (fits: boolean): SchemaNode =>
    fits && (rich || node.type === 'boolean') ? { default: node.default } : {};

  const choices = choicesOf(node, resolve);
  if (choices !== undefined) {
    const values = choices.map((choice) => choice.const);
    const titled = choices.some(({ title }) => title !== undefined);
    const names = titled ? titles(choices).map(({ title }) => title) : node.enumNames;
    const list =
      titled && rich
        ? { oneOf: titles(choices) }
        : { enum: values, ...(Array.isArray(names) && { enumNames: names }) };
    return { type: 'string', ...labels, ...list, ...preset(values.includes(node.default as string)) };
  }
  switch (node.type) {
    case 'string': {
      const format = FORMATS.has(node.format) && { format: node.format };
      return {
        type: 'string',
        ...labels,
        ...pick(node, 'minLength', 'maxLength'),
        ...format,
        ...preset(typeof node.default === 'string'),
      };
    }
    case 'number':
    case 'integer':
      return { type: node.type, ...labels, ...boundsOf(node), ...preset(typeof node.default === 'number') };
    case 'boolean':
      return { type: 'boolean', ...labels, ...preset(typeof node.default === 'boolean') };
    case 'array': {
      const options = choicesOf(unwrap(node.items, resolve), resolve);
      if (options === undefined) break;
      if (!rich)
        throw fieldError(
          name,
          `is a multiple choice, which a form of revision ${revision.name} cannot hold.`,
        );
      const items = options.some(({ title }) => title !== undefined)
        ? { anyOf: titles(options) }
        : { type: 'string', enum: options.map((option) => option.const) };
      return {
        type: 'array',
        ...labels,
        ...pick(node, 'minItems', 'maxItems'),
        items,
        ...preset(Array.isArray(node.default)),
      };
    }
  }
  throw fieldError(
    name,
    'cannot be shown in a form. Use a string, a number, a boolean, or a choice of one or more strings.',
  );
}

/** Follows references, and drops null as an option: a form has no way to enter it. */
function unwrap(schema: unknown, resolve: Resolve): SchemaNode {
  let outer: SchemaNode = {};
  let inner = schema;
  for (let depth = 0; depth < MAX_WRAPPERS && isNode(inner); depth++) {
    const { $ref, anyOf, oneOf, ...own } = inner;
    const all = listOf(anyOf ?? oneOf);
    const options = all.filter((option) => !isNode(option) || option.type !== 'null');
    const types = typesOf(own).filter((type) => type !== 'null');
    if (types.length === 1) own.type = types[0];
    outer = { ...own, ...outer };
    if ($ref !== undefined) inner = resolve(inner);
    else if (options.length === 1 && all.length > 1) inner = options[0];
    else return options.length === 0 ? outer : { ...outer, anyOf: options };
  }
  return outer;
}

/** The options of a field that takes only certain strings. */
function choicesOf(node: SchemaNode, resolve: Resolve): Choice[] | undefined {
  const choices =
    Array.isArray(node.anyOf) && constantsOf(node) === undefined
      ? node.anyOf
          .map((option) => unwrap(option, resolve))
          .flatMap((option) => {
            const values = constantsOf(option) ?? [undefined];
            return values.map((value) => ({
              const: value,
              ...(values.length === 1 && pick(option, 'title')),
            }));
          })
      : (constantsOf(node) ?? []).map((value) => ({ const: value }));
  const offered = choices.filter((choice) => choice.const !== null);
  return offered.length > 0 && offered.every((choice) => typeof choice.const === 'string')
    ? (offered as Choice[])
    : undefined;
}

function titles(choices: Choice[]): Required<Choice>[] {
  return choices.map((choice) => ({ const: choice.const, title: choice.title ?? choice.const }));
}

/** Forms know only inclusive bounds. Those that merely say "a safe integer" would be noise to a person. */
function boundsOf(node: SchemaNode): SchemaNode {
  const bounds = pick(node, 'minimum', 'maximum');
  const { exclusiveMinimum: above, exclusiveMaximum: below } = node;
  const whole = node.type === 'integer';
  if (typeof above === 'number')
    bounds.minimum = Math.max(whole ? Math.floor(above) + 1 : above, Number(node.minimum ?? -Infinity));
  if (typeof below === 'number')
    bounds.maximum = Math.min(whole ? Math.ceil(below) - 1 : below, Number(node.maximum ?? Infinity));
  return Object.fromEntries(
    Object.entries(bounds).filter(([, bound]) => Math.abs(bound as number) < Number.MAX_SAFE_INTEGER),
  );
}

function pick(node: SchemaNode, ...keywords: string[]): SchemaNode {
  return Object.fromEntries(
    keywords.filter((keyword) => node[keyword] !== undefined).map((keyword) => [keyword, node[keyword]]),
  );
}
