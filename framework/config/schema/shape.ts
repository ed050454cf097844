// What the reader, the mask and the editor schema need to know about a piece of the schema.
import { z } from 'zod';
import type { YamlNode } from '../yaml/tree.ts';

/** Explained in values.ts. */
export interface Marks {
  description?: string;
  unit?: 'ms' | 'bytes';
  secret?: boolean;
  critical?: boolean;
  closed?: boolean;
  closedIf?: (node: YamlNode) => boolean;
  goOnly?: boolean;
  restart?: boolean;
  ownToReplica?: boolean;
  whenEmpty?: unknown;
  ifList?: string;
  ifSingle?: string;
  verbatim?: boolean;
  aliases?: Record<string, string>;
  fallback?: string;
  builtIn?: () => z.ZodType;
}

export interface Shape extends Marks {
  /** `free` is anything at all: users' settings and plugins. */
  kind: 'map' | 'list' | 'text' | 'integer' | 'number' | 'flag' | 'choice' | 'free';
  schema: z.ZodType;
  required: boolean;
  /** The keys that a mapping knows. */
  fields: ReadonlyMap<string, z.ZodType>;
  /** The items of a list, or the values of a mapping under other keys than `fields`. */
  rest?: z.ZodType;
  /** A list whose one item may be written without it. */
  single?: boolean;
  /** A mapping for which `true` or `false` may be written. */
  orFlag?: boolean;
  choices: readonly string[];
}

export const FREE = z.unknown();

const shapes = new WeakMap<z.ZodType, Shape>();

export function shapeOf(schema: z.ZodType): Shape {
  const shape = shapes.get(schema) ?? inspect(schema);
  shapes.set(schema, shape);
  return shape;
}

function inspect(schema: z.ZodType): Shape {
  let inner = schema;
  let marks = schema.meta() as Marks | undefined;
  while (inner instanceof z.ZodOptional || inner instanceof z.ZodDefault || inner instanceof z.ZodPrefault) {
    inner = inner.unwrap() as z.ZodType;
    marks = { ...inner.meta(), ...marks };
  }
  if (marks?.builtIn) return { ...shapeOf(marks.builtIn()), ...marks, schema, required: false };
  const base = { ...marks, schema, required: inner === schema, fields: new Map(), choices: [] };
  if (inner instanceof z.ZodObject) {
    const fields = new Map<string, z.ZodType>(Object.entries(inner.shape));
    return { ...base, kind: 'map', fields, rest: inner.def.catchall as z.ZodType | undefined };
  }
  if (inner instanceof z.ZodRecord) return { ...base, kind: 'map', rest: inner.valueType as z.ZodType };
  if (inner instanceof z.ZodArray) return { ...base, kind: 'list', rest: inner.element as z.ZodType };
  if (inner instanceof z.ZodUnion && inner.options[1] instanceof z.ZodArray)
    return { ...base, kind: 'list', rest: inner.options[0] as z.ZodType, single: true };
  if (inner instanceof z.ZodUnion && inner.options[0] instanceof z.ZodBoolean)
    return { ...base, kind: 'map', fields: shapeOf(inner.options[1] as z.ZodType).fields, orFlag: true };
  if (inner instanceof z.ZodEnum) return { ...base, kind: 'choice', choices: inner.options.map(String) };
  if (inner instanceof z.ZodNumber)
    return { ...base, kind: inner.format === 'safeint' ? 'integer' : 'number' };
  if (inner instanceof z.ZodBoolean) return { ...base, kind: 'flag' };
  if (inner.def.type === 'string') return { ...base, kind: 'text' };
  return { ...base, kind: 'free', rest: FREE };
}
