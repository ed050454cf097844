import { compileSchema } from '../../framework/schema/compile.ts';

/** Checks `value`, and lists the repairs beside the outcome. */
export async function check(schema, value, use: Parameters<typeof compileSchema>[1] = 'input'): Promise<any> {
  const repairs = [];
  const checked = await (await compileSchema(schema, use)).check(value, (kind) => repairs.push(kind));
  return { ...checked, repairs };
}

export async function published(schema, use: 'input' | 'output' = 'input'): Promise<any> {
  return (await compileSchema(schema, use)).json;
}

export const object = (properties, more = {}) => ({ type: 'object', properties, ...more });
