// The JSON Schema for editors. It describes the file as it is written, so it takes every form that the
// reader takes: durations, sizes, quoted numbers, variables and empty values.
import { z } from 'zod';
import { FORMS } from './scalars.ts';
import { fileSchema } from './schema/file.ts';
import { shapeOf, type Shape } from './schema/shape.ts';

type Json = Record<string, unknown>;

const TYPES: Record<Shape['kind'], string[] | undefined> = {
  map: ['object', 'string', 'null'],
  list: ['array', 'string', 'null'],
  text: ['string', 'number', 'boolean', 'null'],
  integer: ['number', 'string', 'null'],
  number: ['number', 'string', 'null'],
  flag: ['boolean', 'string', 'null'],
  choice: ['string', 'null'],
  free: undefined,
};

export function editorSchema(): object {
  return {
    $schema: 'http://json-schema.org/draft-07/schema#',
    ...describe(fileSchema, { closed: false, restart: false }),
    title: 'mcp_config.yaml',
  };
}

/** The marks that hold for all that is below a key. */
interface Inherited {
  closed: boolean;
  restart: boolean;
}

function describe(schema: z.ZodType, above: Inherited): Json {
  const shape = shapeOf(schema);
  const marks = { closed: above.closed || shape.closed === true, restart: shape.restart ?? above.restart };
  const description = shape.goOnly ? 'A key of tRPC-Go. It has no effect here.' : shape.description;
  const restartsWhole =
    marks.restart && ![...shape.fields.values()].some((field) => shapeOf(field).restart === false);
  const json = {
    title: titleOf(shape),
    description:
      description && restartsWhole && !shape.goOnly
        ? `${description} A change needs a restart.`
        : description,
    default: schema instanceof z.ZodDefault ? schema.parse(undefined) : undefined,
    type: typesOf(shape),
    ...constraints(shape, marks),
  };
  return Object.fromEntries(Object.entries(json).filter(([, value]) => value !== undefined));
}

function typesOf({ kind, single, orFlag, rest, fallback }: Shape): string[] | undefined {
  if (single) return ['array', ...TYPES[shapeOf(rest!).kind]!];
  if (orFlag) return ['boolean', ...TYPES.map!];
  return TYPES[fallback === undefined ? kind : 'text'];
}

/** The kind of value in a word, since `type` is too wide to tell a reader anything. */
function titleOf({ goOnly, secret, unit, kind, single, orFlag, rest }: Shape): string {
  if (goOnly) return 'tRPC-Go';
  if (secret) return 'secret';
  if (single) return `${titleOf(shapeOf(rest!))} or list`;
  if (orFlag) return 'flag or mapping';
  if (unit) return unit === 'ms' ? 'duration' : 'size';
  return kind === 'map' ? 'mapping' : kind;
}

function constraints(shape: Shape, marks: Inherited): Json {
  const { kind, fields, rest, unit, choices } = shape;
  if (kind === 'free' || kind === 'text') return {};
  if (kind === 'flag') return { pattern: pattern(FORMS.flag) };
  if (kind === 'list') {
    const alone = shape.single ? constraints(shapeOf(rest!), marks) : { pattern: pattern() };
    return { ...alone, items: rest && describe(rest, marks) };
  }
  if (kind === 'choice') {
    const forms = [...choices, ...Object.keys(shape.aliases ?? {})];
    return { examples: choices, pattern: shape.fallback === undefined ? pattern(...forms) : undefined };
  }
  if (kind === 'map') {
    const required = [...fields].filter(([, field]) => shapeOf(field).required).map(([key]) => key);
    return {
      pattern: shape.orFlag ? pattern(FORMS.flag) : pattern(),
      properties: Object.fromEntries([...fields].map(([key, field]) => [key, describe(field, marks)])),
      required: required.length > 0 ? required : undefined,
      additionalProperties: rest ? describe(rest, marks) : !marks.closed,
    };
  }
  const { minimum, maximum } = z.toJSONSchema(shape.schema);
  return {
    pattern: unit ? pattern(FORMS.number, FORMS[unit]) : pattern(FORMS.number),
    minimum: minimum === Number.MIN_SAFE_INTEGER ? undefined : minimum,
    maximum: maximum === Number.MAX_SAFE_INTEGER ? undefined : maximum,
  };
}

/** Text that is empty, holds a variable, or has one of the forms. JSON Schema has no flag to ignore case. */
function pattern(...forms: string[]): string {
  const anyCase = forms.join('|').replaceAll(/\\.|\[[^\]]*\]|[a-z]/g, (token) => {
    if (token.startsWith('\\')) return token;
    if (!token.startsWith('[')) return `[${token}${token.toUpperCase()}]`;
    return /\\/.test(token) ? token : token.replaceAll(/[a-z](?:-[a-z])?/g, (x) => x + x.toUpperCase());
  });
  return forms.length === 0 ? String.raw`^$|\$\{` : String.raw`^$|\$\{|^\s*(?:${anyCase})\s*$`;
}
