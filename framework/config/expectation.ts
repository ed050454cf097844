import { shapeOf, type Shape } from './schema/shape.ts';

/** What a value of that shape is, and how to write one. */
export function expectation(shape: Shape): readonly [what: string, fix: string] {
  const { kind, unit, choices, rest } = shape;
  if (unit === 'ms') return ['a duration', 'Write milliseconds, or a time such as 500ms, 30s or 1h30m.'];
  if (unit === 'bytes') return ['a size', 'Write bytes, or a size such as 64KiB or 4MiB.'];
  if (kind === 'integer') return ['a whole number', 'Write digits alone.'];
  if (kind === 'number') return ['a number', 'Write a number such as 0.5.'];
  if (kind === 'flag') return ['true or false', 'Write true or false.'];
  if (kind === 'choice') return ['one of the choices', `Choose from: ${choices.join(', ')}.`];
  if (shape.single) return ['text or a list', 'Write one value, or several as [a, b].'];
  if (shape.orFlag) {
    const keys = [...shape.fields.keys()].join(', ');
    return ['true, false or a mapping', `Write true or false, or a mapping with any of: ${keys}.`];
  }
  if (kind === 'list') {
    const items = (rest && leastMapping(shapeOf(rest))) ?? 'a, b';
    return ['a list', `Write [${items}], or start each item with "- " on a line of its own.`];
  }
  if (kind === 'map') {
    const least = leastMapping(shape);
    return [
      'a mapping',
      least
        ? `Write it with its required keys: ${least}.`
        : 'Write `key: value` lines indented below it, or {} for none.',
    ];
  }
  return ['text', 'Write one value, in quotes if it starts with [ or {.'];
}

/** The fix for a list in place of one value. `fix` says how to write that value. */
export function fixForList({ ifList }: Shape, fix: string): string {
  return ifList ?? `This takes no list, so keep one item, with no "- " or [ ]. ${fix}`;
}

/** Such as `{ name: ..., token: ... }`. Undefined for a shape with no required key. */
function leastMapping({ fields }: Shape): string | undefined {
  const required = [...fields].filter(([, field]) => shapeOf(field).required);
  return required.length === 0 ? undefined : `{ ${required.map(([key]) => `${key}: ...`).join(', ')} }`;
}
