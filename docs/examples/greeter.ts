// docs/examples/greeter.ts
import { Service, Tool } from 'mcp-berth';
import { z } from 'zod';

const Person = z.object({ name: z.string() });

@Service()
export class Greeter {
  @Tool({ description: 'Greet someone', input: Person })
  greet({ name }: z.infer<typeof Person>) {
    return `Hello, ${name}!`;
  }
}
