import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { $ZodType } from 'zod/v4/core';
import { fieldError, isNode } from '../walk.ts';
import { standardValidator } from './standard.ts';
import type { Side, Validator } from './validator.ts';
import { zodValidator } from './zod.ts';

/** Tells the kinds of schema apart, and from what is often passed in place of one. */
export async function createValidator(given: unknown, side: Side): Promise<Validator> {
  if (isStandard(given) && !isGeneratedJson(given)) {
    return '_zod' in given
      ? zodValidator(given as $ZodType, side)
      : standardValidator(given['~standard'], side);
  }
  if (given === undefined) {
    throw fieldError(
      '',
      'is undefined. Check its import, and that it is defined above the class that uses it.',
    );
  }
  if (!isNode(given)) {
    const kind = given === null ? 'null' : Array.isArray(given) ? 'an array' : `a ${typeof given}`;
    throw fieldError('', `is ${kind}. Pass a zod schema, a Standard Schema or a JSON Schema object.`);
  }
  refuseMixture(given, [], new Set());
  const keys = Object.keys(given);
  if (keys.length > 0 && !keys.some((key) => ROOT_KEYWORDS.test(key))) {
    throw fieldError(
      '',
      "has no JSON Schema keyword. Put fields under { type: 'object', properties: { … } }.",
    );
  }
  const { jsonSchemaValidator } = await import('./json-schema.ts');
  return jsonSchemaValidator(given, side);
}

const ROOT_KEYWORDS =
  /^(\$\w+|type|\w*[pP]roperties|required|(all|any|one)Of|not|if|enum|const|items|title|description)$/;

function isStandard(value: unknown): value is StandardSchemaV1 {
  return (isNode(value) || typeof value === 'function') && '~standard' in value;
}

/** What z.toJSONSchema() returns carries a hidden `~standard`, yet its author may have edited it since. */
function isGeneratedJson(value: StandardSchemaV1): boolean {
  return value['~standard'].vendor === 'zod' && !('_zod' in value) && !('_def' in value);
}

function refuseMixture(holder: object, path: string[], seen: Set<object>): void {
  seen.add(holder);
  for (const [key, value] of Object.entries(holder) as [string, unknown][]) {
    if (isStandard(value) && !isGeneratedJson(value)) {
      const fix =
        path.length === 0
          ? 'is a schema in a plain object. Wrap the fields in z.object({ … }), or the like in your library.'
          : "is a library's schema inside plain JSON Schema. Write the whole schema in one or the other.";
      throw fieldError([...path, key].filter((part) => part !== 'properties').join('.'), fix);
    }
    if (typeof value === 'object' && value !== null && !seen.has(value))
      refuseMixture(value, [...path, key], seen);
  }
}
