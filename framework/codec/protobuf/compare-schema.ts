import { nearest } from '../../errors/suggest.ts';
import type { JsonSchema } from '../../schema/schema.ts';
import type { Direction } from './message-schema.ts';
import { type Field, is64Bit, type MessageType, NULL_VALUE, type ValueType } from './message-type.ts';
import { alternatives, propertiesOf, typesOf, valuesOf } from './schema-alternatives.ts';

interface Disagreement {
  /** A dotted path, with `[]` for the items of a list or the values of a map. Empty for the root. */
  field: string;
  message: string;
}

const SPECIAL_TYPES = {
  Timestamp: 'string',
  Duration: 'string',
  FieldMask: 'string',
  Struct: 'object',
  Any: 'object',
  ListValue: 'array',
  Value: undefined,
};

/**
 * Where a method's JSON Schema and its message disagree. A schema may be narrower than the message (a range,
 * some of an enum's names), or leave a value open. An `input` is read in the JSON form, so it needs the names
 * of the `.proto`; an `output` may also use lowerCamelCase names and enum numbers.
 */
export function compareSchema(
  schema: JsonSchema,
  message: MessageType,
  direction: Direction,
): Disagreement[] {
  const comparison = new Comparison(schema, direction);
  comparison.value(schema, message, '');
  return comparison.found;
}

class Comparison {
  readonly found: Disagreement[] = [];
  /** The pairs being compared, which ends recursion. */
  private readonly open: [JsonSchema, MessageType][] = [];

  constructor(
    private readonly root: JsonSchema,
    private readonly direction: Direction,
  ) {}

  value(schema: unknown, type: ValueType, path: string): void {
    if (typeof type !== 'string' && type.kind === 'message' && type.special?.kind === 'wrapper') {
      return this.value(schema, type.special.of, path);
    }
    const expected = this.jsonTypes(type);
    if (expected.length === 0) return;
    const options = this.fitting(schema, expected, typeof type === 'string' ? type : type.name, path);
    if (typeof type === 'string') return;
    if (type.kind === 'message') {
      if (type.special === undefined) this.message(options, type, path);
      return;
    }
    for (const value of options.flatMap(valuesOf)) {
      if (value === null || type.numbers.has(value as string) || type.names.has(value as number)) continue;
      this.report(path, `${JSON.stringify(value)} is not a value of ${type.name}`);
    }
  }

  /** A union of objects agrees when its members have the message's fields between them. */
  private message(options: JsonSchema[], type: MessageType, path: string): void {
    const closed = options.filter((option) => option['properties'] !== undefined);
    const isOpen = (option: JsonSchema): boolean => this.open.some(([a, b]) => a === option && b === type);
    if (closed.length === 0 || closed.some(isOpen)) return;
    const at = (name: string): string => (path === '' ? name : `${path}.${name}`);
    const missing = new Set(type.fields.map((field) => field.name));
    for (const option of closed) {
      this.open.push([option, type]);
      for (const [name, schema] of Object.entries(propertiesOf(option))) {
        const field = type.fieldsByName.get(name);
        if (field === undefined) {
          const guess = nearest(name, missing);
          const hint = guess === undefined ? '' : `; did you mean "${guess}"?`;
          this.report(at(name), `the schema has this field and ${type.name} does not${hint}`);
          continue;
        }
        missing.delete(field.name);
        if (name !== field.name && this.direction === 'input') {
          this.report(at(name), `the method receives this field as "${field.name}", its name in the .proto`);
        }
        this.field(schema, field, at(name));
      }
      this.open.pop();
    }
    for (const name of missing) this.report(at(name), `${type.name} has this field and the schema does not`);
  }

  private field(schema: unknown, field: Field, path: string): void {
    if (field.repeated) {
      for (const list of this.fitting(schema, ['array'], 'repeated', path)) {
        for (const item of [list['prefixItems'] ?? [], list['items']].flat())
          this.value(item, field.type, `${path}[]`);
      }
    } else if (field.mapKey !== undefined) {
      for (const map of this.fitting(schema, ['object'], 'a map', path)) {
        for (const item of [map['additionalProperties'], ...Object.values(propertiesOf(map))]) {
          this.value(item, field.type, `${path}[]`);
        }
      }
    } else {
      this.value(schema, field.type, path);
    }
  }

  /** The alternatives of `schema` that are of an expected JSON type. Reports when the types disagree. */
  private fitting(schema: unknown, expected: string[], declared: string, path: string): JsonSchema[] {
    const options = alternatives(schema, this.root);
    const types = [...new Set(options.flatMap(typesOf))].filter((type) => type !== 'null');
    const wrong = types.filter((type) => !expected.includes(type));
    // An input has to take what arrives, and may take more. All that an output allows has to be sendable.
    if (this.direction === 'input' ? wrong.length > 0 && wrong.length === types.length : wrong.length > 0) {
      const numeric = wrong.includes('number') || wrong.includes('integer');
      const why = numeric && declared.endsWith('64') ? ', because a number cannot hold every digit' : '';
      this.report(
        path,
        `it is ${declared} in the .proto, so the schema needs ${expected[0]} and not ${wrong.join(' or ')}${why}`,
      );
    }
    return options.filter((option) => typesOf(option).some((type) => expected.includes(type)));
  }

  private jsonTypes(type: ValueType): string[] {
    if (type === 'string' || type === 'bytes' || is64Bit(type)) return ['string'];
    if (type === 'bool') return ['boolean'];
    if (typeof type === 'string') return ['number', 'integer'];
    if (type.kind === 'enum') {
      if (type.name === NULL_VALUE) return ['null'];
      return this.direction === 'input' ? ['string'] : ['string', 'number', 'integer'];
    }
    if (type.special === undefined || type.special.kind === 'wrapper') return ['object'];
    const json = SPECIAL_TYPES[type.special.kind];
    return json === undefined ? [] : [json];
  }

  private report(field: string, message: string): void {
    if (!this.found.some((each) => each.field === field && each.message === message)) {
      this.found.push({ field, message });
    }
  }
}
