import type { CompiledSchema, JsonSchema } from '../schema.ts';
import type { Side } from '../validators/validator.ts';
import { eachSchema, fieldOf, isNode, typesOf } from '../walk.ts';
import { isDraft07 } from './draft-07.ts';

type Warning = CompiledSchema['warnings'][number];

/** What a known client would refuse in `json`, which was published for `written`. */
export function warningsFor(json: JsonSchema, written: JsonSchema, side: Side): Warning[] {
  const found = new Map<string, Warning>();
  const warn = (field: string, message: string): void =>
    void found.set(`${field} ${message}`, { field, message });

  if (isDraft07(written)) {
    warn(
      '',
      isDraft07(json)
        ? 'names draft-07 in $schema, but clients need only support 2020-12. Write it in 2020-12.'
        : 'names draft-07 in $schema, for which some clients refuse every result. It is published as 2020-12.',
    );
  }
  const composed = ['anyOf', 'oneOf', 'allOf'].find((keyword) => keyword in json);
  if (side === 'input' && composed !== undefined) {
    warn(
      '',
      `has ${composed} at its root, which the Anthropic API refuses. Use one object, or move it into a field.`,
    );
  }

  eachSchema(json, (node, steps) => {
    const field = fieldOf(steps);
    if (typeof node.pattern === 'string' && !isUnicodePattern(node.pattern)) {
      warn(
        field,
        'has a pattern that is not valid with the u flag, so clients that validate cannot compile it.',
      );
    }
    if (Array.isArray(node.prefixItems ?? node.items)) {
      warn(
        field,
        'is a tuple, which some clients refuse or read as a plain array. Use an object with named fields.',
      );
    } else if (side === 'input' && typesOf(node).includes('array') && !isTyped(node.items)) {
      warn(field, 'is an array whose items have no type, which some clients refuse. Give them one.');
    }
    if (side === 'input' && node.$ref !== undefined) {
      warn(
        field,
        'is published as a $ref, which some clients refuse or cannot follow. Spell it out, to a fixed depth if it is recursive.',
      );
    }
  });
  return [...found.values()];
}

function isTyped(items: unknown): boolean {
  return (
    isNode(items) &&
    ['type', 'enum', 'const', '$ref', 'anyOf', 'oneOf', 'allOf'].some((keyword) => keyword in items)
  );
}

function isUnicodePattern(pattern: string): boolean {
  try {
    return new RegExp(pattern, 'u').unicode;
  } catch {
    return false;
  }
}
