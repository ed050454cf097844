import { Code, Prompt, Resource, RpcError, Service, Tool, type AppOptions } from 'mcp-berth';
import { z } from 'zod';
import { DivisionIndex, LEVELS } from './division-index.ts';

const Division = z.object({
  code: z.string(),
  name: z.string(),
  level: z.enum(LEVELS),
  full_name: z.string(),
  parent: z.string().optional().describe('The code of the division above'),
});

const Search = z.object({
  query: z
    .string()
    .min(1)
    .max(100)
    .describe('A code, or a Chinese name or part of one. "北京 朝阳" narrows by what lies above'),
  level: z.enum(LEVELS).optional(),
  limit: z.number().int().min(1).max(100).default(10),
});
const Parent = z.object({
  code: z.string().max(12).optional().describe('Leave it out to list the provinces'),
});
const Found = z.object({ total: z.number().int(), divisions: z.array(Division) });
const Address = z.object({ address: z.string().describe('A Chinese address, however incomplete') });

/** The view of both tools, in hosts that show MCP Apps. */
const app: AppOptions = { html: './divisions.html', prefersBorder: true };

@Service({ name: 'trpc.berth.Divisions' })
export class Divisions {
  constructor(private readonly index: DivisionIndex) {}

  @Tool({
    name: 'find_division',
    title: 'Find a division of China',
    description: "Finds China's provinces, prefectures, counties and townships by Chinese name or by code.",
    input: Search,
    output: Found,
    annotations: { readOnlyHint: true, openWorldHint: false },
    app,
  })
  find({ query, level, limit }: z.infer<typeof Search>): z.infer<typeof Found> {
    const found = this.index
      .search(query)
      .filter((division) => level === undefined || division.level === level);
    return { total: found.length, divisions: found.slice(0, limit) };
  }

  @Tool({
    name: 'list_subdivisions',
    title: 'List subdivisions',
    description: 'Lists the divisions directly below one.',
    input: Parent,
    output: Found,
    annotations: { readOnlyHint: true, openWorldHint: false },
    app,
  })
  list({ code }: z.infer<typeof Parent>): z.infer<typeof Found> {
    const parent = code ? this.index.get(code) : undefined;
    if (code && !parent)
      throw new RpcError(Code.Validation, `code: no division has the code ${code}. Use find_division.`);
    const divisions = [...this.index.childrenOf(parent?.code)];
    return { total: divisions.length, divisions };
  }

  @Resource({
    name: 'division',
    uri: 'division://china/{code}',
    description: 'One division, with those directly below it.',
    cache: { ttl: 86_400_000, scope: 'public' },
    mimeType: 'application/json',
    complete: { code: (self: Divisions, typed) => self.index.codesStartingWith(typed) },
  })
  division({ code }: { code: string }): object | undefined {
    const division = this.index.get(code);
    return division && { ...division, subdivisions: this.index.childrenOf(division.code) };
  }

  @Prompt({
    name: 'complete_address',
    description: 'Fills in the missing levels of an address.',
    input: Address,
  })
  completeAddress({ address }: z.infer<typeof Address>): string {
    return [
      'Complete this Chinese address so that it names its province, prefecture, county and township, each with its code.',
      'Check every level with find_division. If several places match, list them and do not guess.',
      '',
      address,
    ].join('\n');
  }
}
