import { expect, test } from '@jest/globals';
import { ElicitRequestFormParamsSchema } from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import { elicitationSchema } from '../../framework/mcp/schemas/elicitation-schema.ts';
import { REVISIONS } from '../../framework/transport/mcp/revisions.ts';
import { object, published } from './support.ts';

const form = async (schema, revision = '2025-11-25'): Promise<any> =>
  elicitationSchema(await published(schema), REVISIONS.get(revision));
const titled = [
  { const: 'r', title: 'Red' },
  { const: 'g', title: 'Green' },
];

test.each(['2025-11-25', '2026-07-28'])(
  'every hand-written kind of field is kept in %s',
  async (revision) => {
    const schema = object(
      {
        name: { type: 'string', title: 'Name', default: 'a', format: 'email' },
        age: { type: 'integer', minimum: 0, default: 30 },
        ok: { type: 'boolean', default: false },
        plain: { type: 'string', enum: ['r', 'g'], default: 'g' },
        titled: { type: 'string', oneOf: titled },
        named: { type: 'string', enum: ['r', 'g'], enumNames: ['Red', 'Green'] },
        several: { type: 'array', minItems: 1, items: { type: 'string', enum: ['r', 'g'] }, default: ['r'] },
        severalTitled: { type: 'array', items: { anyOf: titled } },
      },
      { required: ['name'] },
    );
    const requestedSchema = await form(schema, revision);
    expect(requestedSchema).toEqual(schema);
    expect(ElicitRequestFormParamsSchema.parse({ message: 'm', requestedSchema }).requestedSchema).toEqual(
      schema,
    );
  },
);

test('what a form cannot show is left out', async () => {
  const schema = z.strictObject({
    mail: z.email(),
    id: z.uuid().nullish().describe('Id'),
    count: z.int().positive(),
    at: z.date(),
    colour: z.union([z.literal('r').meta({ title: 'Red' }), z.literal('g').meta({ title: 'Green' })]),
  });
  expect(await form(schema)).toEqual(
    object(
      {
        mail: { type: 'string', format: 'email' },
        id: { type: 'string', description: 'Id' },
        count: { type: 'integer', minimum: 1 },
        at: { type: 'string', format: 'date-time' },
        colour: { type: 'string', oneOf: titled },
      },
      { required: ['mail', 'count', 'at', 'colour'] },
    ),
  );
});

test('2025-06-18 gets enumNames, and defaults only on booleans', async () => {
  const schema = object(
    { a: { $ref: '#/$defs/a' }, b: { type: 'boolean', default: true } },
    { $defs: { a: { oneOf: titled, default: 'r' } } },
  );
  expect((await form(schema, '2025-06-18')).properties).toEqual({
    a: { type: 'string', enum: ['r', 'g'], enumNames: ['Red', 'Green'] },
    b: { type: 'boolean', default: true },
  });
  await expect(form(z.object({ a: z.array(z.enum(['r'])) }), '2025-06-18')).rejects.toThrow(
    /"a" is a multiple choice/,
  );
});

test.each([z.object({}), z.array(z.string()), z.union([z.string(), z.number()]), z.unknown()])(
  'field %# that no form can hold is named',
  async (field) => {
    await expect(form(z.object({ field }))).rejects.toThrow(/"field" cannot be shown in a form/);
  },
);
