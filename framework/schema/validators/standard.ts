import type { StandardJSONSchemaV1, StandardSchemaV1 } from '@standard-schema/spec';
import { failure, MAX_ISSUES } from '../issues.ts';
import { member } from '../references.ts';
import type { Checked, Issue, JsonSchema } from '../schema.ts';
import { BIGINT_SCHEMA, DATE_SCHEMA, MARK, type Side, type Validator } from './validator.ts';

type Props = StandardSchemaV1.Props & Partial<StandardJSONSchemaV1.Props>;

interface ValibotContext {
  valibotSchema: { type: string };
  jsonSchema: JsonSchema;
  errors?: string[];
}

/** Valibot's converter stops at the first thing it cannot describe, without saying where. These let it go on. */
const VALIBOT_OPTIONS = {
  errorMode: 'ignore',
  overrideSchema({ valibotSchema: { type }, jsonSchema, errors }: ValibotContext): JsonSchema | undefined {
    if (type === 'date') return { ...jsonSchema, ...DATE_SCHEMA, [MARK]: type };
    if (type === 'bigint') return { ...jsonSchema, ...BIGINT_SCHEMA, [MARK]: type };
    return errors !== undefined && Object.keys(jsonSchema).length === 0 ? { [MARK]: type } : undefined;
  },
};

export function standardValidator(standard: Props, side: Side): Validator {
  if (standard.jsonSchema === undefined) throw new Error(withoutJsonSchema(standard.vendor));
  let json: JsonSchema;
  try {
    const libraryOptions = standard.vendor === 'valibot' ? VALIBOT_OPTIONS : undefined;
    json = standard.jsonSchema[side]({ target: 'draft-2020-12', libraryOptions });
  } catch (cause) {
    throw new Error(`the schema has no JSON Schema form: ${(cause as Error).message}`, { cause });
  }
  const validate = (value: unknown): Checked | Promise<Checked> => {
    const result = standard.validate(value);
    return 'then' in result ? result.then((settled) => settle(settled, value)) : settle(result, value);
  };
  return { json, generated: true, validate };
}

function withoutJsonSchema(vendor: string): string {
  if (vendor === 'zod')
    return 'the schema was made with zod 3, which cannot give its JSON Schema. Use zod 4.';
  const fix =
    vendor === 'valibot'
      ? 'Wrap it in toStandardJsonSchema() from @valibot/to-json-schema.'
      : 'It must implement Standard JSON Schema.';
  return `the ${vendor} schema cannot give its JSON Schema. ${fix}`;
}

function settle(result: StandardSchemaV1.Result<unknown>, value: unknown): Checked {
  if (result.issues === undefined) return { value: result.value };
  const issues = result.issues.slice(0, MAX_ISSUES).map((issue): Issue => {
    const path = Array.from(issue.path ?? [], (segment) => {
      const key = typeof segment === 'object' ? segment.key : segment;
      return typeof key === 'number' ? key : String(key);
    });
    return { path, message: withoutValue(issue.message, path.reduce(member, value)) };
  });
  return failure(issues, result.issues.length);
}

/** Libraries quote what they were given, which may be a secret. */
function withoutValue(message: string, value: unknown): string {
  if (value === undefined && message.startsWith('Invalid key')) return 'required';
  const text = message.replace(/(?::? (?:but )?received |, actual | \(was ).*$/is, '');
  const quoted = typeof value === 'string' || typeof value === 'number' ? String(value) : '';
  return quoted.length > 3 && text.includes(quoted) ? 'not valid' : text;
}
