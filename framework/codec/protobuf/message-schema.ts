import type { JsonSchema } from '../../schema/schema.ts';
import {
  is64Bit,
  isUnsigned,
  NULL_VALUE,
  type EnumType,
  type Field,
  type MessageType,
  type ScalarKind,
  type Special,
  type ValueType,
} from './message-type.ts';

/** `input` is what a model should send to `encodeMessage`. `output` is all that `decodeMessage` can return. */
export type Direction = 'input' | 'output';

/** Beyond this many messages written out in place, each is written once under `$defs`. */
const INLINE_LIMIT = 200;

/**
 * The JSON Schema of a message's JSON form. Not every client follows `$ref`, so messages are written in place
 * unless they contain themselves. Clients also refuse choices at the root, so a oneof is told in descriptions.
 */
export function messageSchema(root: MessageType, direction: Direction): JsonSchema {
  const inlineAll = inlinedCount(root, new Map()) <= INLINE_LIMIT;
  const defs = new Map<string, JsonSchema>();

  const ofValue = (type: ValueType): JsonSchema => {
    if (typeof type === 'string') return scalarSchema(type, direction);
    if (type.kind === 'enum') return enumSchema(type, direction);
    if (type.special !== undefined || (inlineAll && !containsItself(type))) return ofMessage(type);
    if (!defs.has(type.name)) {
      defs.set(type.name, {});
      defs.set(type.name, ofMessage(type));
    }
    return { $ref: `#/$defs/${type.name}` };
  };

  const ofField = (field: Field): JsonSchema => {
    let schema = ofValue(field.type);
    if (field.repeated) schema = { type: 'array', items: schema };
    if (field.mapKey !== undefined) {
      schema = { type: 'object', ...keySchema(field.mapKey), additionalProperties: schema };
    }
    const { oneof } = field;
    const exclusive =
      oneof && oneof.members.length > 1 ? `At most one of ${oneof.members.join(', ')} is set.` : '';
    return described(
      schema,
      field.comment,
      oneof?.comment,
      exclusive,
      schema['description'] as string | undefined,
    );
  };

  const ofMessage = (type: MessageType): JsonSchema => {
    if (type.special !== undefined) return specialSchema(type.special, direction);
    const required = type.fields.filter(
      (field) => field.required || (direction === 'output' && !field.presence),
    );
    const schema = {
      type: 'object',
      properties: Object.fromEntries(type.fields.map((field) => [field.name, ofField(field)])),
      ...(required.length > 0 && { required: required.map((field) => field.name) }),
      additionalProperties: false,
    };
    return described(schema, type.comment);
  };

  const schema = ofMessage(root);
  return defs.size === 0 ? schema : { ...schema, $defs: Object.fromEntries(defs) };
}

function scalarSchema(kind: ScalarKind, direction: Direction): JsonSchema {
  if (kind === 'string') return { type: 'string' };
  if (kind === 'bool') return { type: 'boolean' };
  if (kind === 'bytes') return { type: 'string', contentEncoding: 'base64', description: 'Bytes in base64.' };
  if (kind === 'float' || kind === 'double') {
    if (direction === 'input') return { type: 'number' };
    return { anyOf: [{ type: 'number' }, { type: 'string', enum: ['NaN', 'Infinity', '-Infinity'] }] };
  }
  if (is64Bit(kind)) {
    return { type: 'string', pattern: digits(kind), description: 'A 64-bit integer, as a decimal string.' };
  }
  return isUnsigned(kind)
    ? { type: 'integer', minimum: 0, maximum: 2 ** 32 - 1 }
    : { type: 'integer', minimum: -(2 ** 31), maximum: 2 ** 31 - 1 };
}

function enumSchema(type: EnumType, direction: Direction): JsonSchema {
  if (type.name === NULL_VALUE) return { type: 'null' };
  const names = { type: 'string', enum: [...type.numbers.keys()] };
  const notes = [...type.comments].map(([name, comment]) => `${name}: ${comment}`);
  // A backend with a newer .proto can send a value that has no name here.
  return described(direction === 'input' ? names : { anyOf: [names, { type: 'integer' }] }, ...notes);
}

function specialSchema(special: Special, direction: Direction): JsonSchema {
  switch (special.kind) {
    case 'wrapper':
      return scalarSchema(special.of, direction);
    case 'Timestamp':
      return { type: 'string', format: 'date-time' };
    case 'Duration':
      return {
        type: 'string',
        pattern: '^-?[0-9]+(\\.[0-9]{1,9})?s$',
        description: 'Seconds, such as 1.5s.',
      };
    case 'FieldMask':
      return { type: 'string', description: 'Field paths in lowerCamelCase, joined by commas.' };
    case 'Struct':
      return { type: 'object', additionalProperties: true };
    case 'ListValue':
      return { type: 'array', items: {} };
    case 'Value':
      return { description: 'Any JSON value.' };
    case 'Any':
      return {
        type: 'object',
        additionalProperties: true,
        description: 'The fields of any message, and "@type": "type.googleapis.com/<its full name>".',
      };
  }
}

function keySchema(kind: ScalarKind): JsonSchema {
  if (kind === 'string') return {};
  return { propertyNames: { pattern: kind === 'bool' ? '^(true|false)$' : digits(kind) } };
}

function digits(kind: ScalarKind): string {
  return isUnsigned(kind) ? '^[0-9]+$' : '^-?[0-9]+$';
}

function described(schema: JsonSchema, ...parts: (string | undefined)[]): JsonSchema {
  const description = parts.filter(Boolean).join('\n');
  return description === '' ? schema : { ...schema, description };
}

function children(type: MessageType): MessageType[] {
  return type.fields.flatMap(({ type: child }) =>
    typeof child !== 'string' && child.kind === 'message' && child.special === undefined ? [child] : [],
  );
}

function containsItself(type: MessageType): boolean {
  const reached = new Set(children(type));
  for (const each of reached) for (const child of children(each)) reached.add(child);
  return reached.has(type);
}

function inlinedCount(type: MessageType, counts: Map<MessageType, number>): number {
  if (!counts.has(type)) {
    counts.set(type, 0);
    counts.set(
      type,
      children(type).reduce((sum, child) => sum + inlinedCount(child, counts), 1),
    );
  }
  return counts.get(type)!;
}
