import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { z } from 'zod';
import { compileSchema } from '../../framework/schema/compile.ts';

const RUNS = { seed: 7, numRuns: 150 };
const text = fc.constantFrom('7', '-1.5', 'true', 'null', '', '[1]', '["7"]', '{"a":"7"}', 'x');
const key = fc.constantFrom('a', 'b', 'c');

/** A schema, with a generator of values that it accepts. Objects are strict, so parsing changes nothing. */
const { typed } = fc.letrec<any>((tie) => ({
  typed: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom<any>(
      [z.string(), text],
      [z.number(), fc.integer()],
      [z.boolean(), fc.boolean()],
      [z.literal('7'), fc.constant('7')],
      [z.literal(7), fc.constant(7)],
      [z.unknown(), text],
    ),
    tie('typed').map(([schema, values]) => [schema.nullable(), fc.option(values)]),
    tie('typed').map(([schema, values]) => [z.array(schema), fc.array(values, { maxLength: 2 })]),
    tie('typed').map(([schema, values]) => [z.record(z.string(), schema), fc.dictionary(key, values)]),
    fc.tuple(tie('typed'), tie('typed')).map(([a, b]) => [z.union([a[0], b[0]]), fc.oneof(a[1], b[1])]),
    fc.tuple(tie('object'), tie('object')).map(([a, b]) => [z.union([a[0], b[0]]), fc.oneof(a[1], b[1])]),
    tie('object'),
  ),
  object: fc.dictionary(key, fc.tuple(tie('typed'), fc.boolean()), { maxKeys: 2 }).map((fields: any) => {
    const each = (pick) => Object.fromEntries(Object.keys(fields).map((name) => [name, pick(fields[name])]));
    const requiredKeys = Object.keys(fields).filter((name) => fields[name][1]);
    return [
      z.strictObject(each(([[schema], required]) => (required ? schema : schema.optional()))),
      fc.record(
        each(([[, values]]) => values),
        { requiredKeys },
      ),
    ];
  }),
}));

/** The schema as zod or, less often since ajv compiles slowly, as plain JSON Schema. */
const cases = fc.tuple(typed, fc.nat(4)).chain(([[inner, values], kind]: any) => {
  const schema = z.strictObject({ a: inner });
  const source = kind === 4 ? z.toJSONSchema(schema) : schema;
  return fc.tuple(fc.constant(source), fc.array(fc.record({ a: values }), { minLength: 5, maxLength: 5 }));
});

/** Does to a value what models do, at the places that `dice` picks. */
function garble(value, dice: Iterator<number>) {
  const roll = dice.next().value;
  if (roll === 0) return JSON.stringify(value);
  if (roll === 1) return null;
  if (Array.isArray(value)) return value.map((item) => garble(item, dice));
  if (typeof value !== 'object' || value === null) return value;
  const entries = Object.entries(value).map(([name, item]) => [name, garble(item, dice)]);
  return Object.fromEntries(roll === 2 ? [['c', null], ['extra', 1], ...entries] : entries);
}

test('valid arguments are never changed', async () => {
  await fc.assert(
    fc.asyncProperty(
      cases,
      fc.constantFrom('input', 'strict-input', 'settings'),
      async ([source, values], use) => {
        const schema = await compileSchema(source, use);
        for (const value of values) {
          const repairs = [];
          expect([await schema.check(value, (kind) => repairs.push(kind)), repairs]).toEqual([{ value }, []]);
        }
      },
    ),
    RUNS,
  );
});

test('repaired arguments need no more repair, and what was sent is untouched', async () => {
  let repaired = 0;
  await fc.assert(
    fc.asyncProperty(cases, fc.infiniteStream(fc.nat(5)), async ([source, values], dice) => {
      const schema = await compileSchema(source, 'input');
      for (const sent of values.map((value) => garble(value, dice))) {
        const before = JSON.stringify(sent);
        const once = await schema.check(sent, () => repaired++);
        expect(JSON.stringify(sent)).toBe(before);
        if (!('value' in once)) continue;
        const repairs = [];
        expect([await schema.check(once.value, (kind) => repairs.push(kind)), repairs]).toEqual([once, []]);
      }
    }),
    RUNS,
  );
  expect(repaired).toBeGreaterThan(100);
});

test('any JSON gets a value or a problem, never an exception', async () => {
  const uses = fc.constantFrom('input', 'strict-input', 'output', 'settings');
  await fc.assert(
    fc.asyncProperty(
      cases,
      uses,
      fc.array(fc.jsonValue({ maxDepth: 3 }), { maxLength: 4 }),
      async ([source], use, values) => {
        const schema = await compileSchema(source, use);
        for (const value of values.flatMap((a) => [a, { a }, { a: JSON.stringify(a) }])) {
          const checked = await schema.check(value);
          expect('value' in checked || checked.problem.length > 0).toBe(true);
        }
      },
    ),
    RUNS,
  );
});
