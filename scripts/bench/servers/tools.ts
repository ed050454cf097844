import { Service, Tool } from 'mcp-berth';
import { z } from 'zod';

const input = z.object({ a: z.number(), b: z.number(), note: z.string() });
const output = z.object({ sum: z.number(), note: z.string() });

@Service({ name: 'bench.Adder' })
export class Adder {}

// As if the class had this many decorated methods.
for (let i = 0; i < Number(process.env['TOOLS'] ?? 20); i++) {
  const descriptor = { value: ({ a, b, note }: z.infer<typeof input>) => ({ sum: a + b, note }) };
  Object.defineProperty(Adder.prototype, `add_${i}`, descriptor);
  Tool({ description: 'Adds', input, output })(Adder.prototype, `add_${i}`, descriptor);
}
