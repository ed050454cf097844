// The same twenty tools for every peer, with their schemas built once.
import { z } from 'zod';

export const input = z.object({ a: z.number(), b: z.number(), note: z.string() });
export const output = z.object({ sum: z.number(), note: z.string() });
export const names = Array.from({ length: 20 }, (_, i) => `add_${i}`);

export function add({ a, b, note }) {
  const result = { sum: a + b, note };
  return { content: [{ type: 'text', text: JSON.stringify(result) }], structuredContent: result };
}
