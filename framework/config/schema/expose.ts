import { z } from 'zod';
import type { YamlNode } from '../yaml/tree.ts';
import { policySchema } from './policy.ts';
import { bytes, count, duration, flag, text } from './values.ts';

const toolStreamSchema = z.object({
  max_items: count('Replies in one result.', 1).default(100),
  max_size: bytes('The JSON of those replies.').default(64 * 1024),
  max_wait: duration('How long a call collects them. It ends sooner if its deadline is near.', 1).default(
    20_000,
  ),
});

const annotationsSchema = z
  .object({
    title: text('A name for people.').optional(),
    readOnlyHint: flag('It changes nothing.').optional(),
    destructiveHint: flag('It may destroy or overwrite.').optional(),
    idempotentHint: flag('Repeating it has no further effect.').optional(),
    openWorldHint: flag('It reaches beyond a closed set of things.').optional(),
  })
  .describe("Hints that replace the backend's own.");

/** One that is empty, or whose variable is unset, must not count as absent: the entry would then select more. */
const selector = (description: string) =>
  z.array(z.string()).min(1).optional().meta({ description, critical: true, whenEmpty: [] });

export const exposeSchema = z.object({
  backend: text('The `name` of an entry under `client.service`.'),
  methods: z
    .array(
      z.object({
        method: text(
          'An `operationId` or `GET /path`. In a `.proto`, `Method`, `package.Service/Method` or an alias. Of an MCP server, a tool.',
        ),
        name: text("The tool's name. Defaults to `prefix` and the method's.").optional(),
        description: text("Defaults to the backend's own.").optional(),
        annotations: annotationsSchema.optional(),
      }),
    )
    .min(1)
    .optional()
    .describe('Methods to offer, by name.'),
  include: selector("Also offer the methods that match one of these globs over the backend's own names."),
  tags: selector('Also offer the methods that have one of these tags. It narrows `include`.'),
  read_only: z.boolean('must be true or false').optional().meta({
    description: 'Also offer the methods that change nothing. It narrows `include` and `tags`.',
    critical: true,
    whenEmpty: '',
  }),
  kinds: z
    .array(z.enum(['tools', 'prompts', 'resources']))
    .min(1)
    .optional()
    .meta({
      description: 'Of an MCP server, select from these lists alone. `resources` includes templates.',
      critical: true,
      whenEmpty: [],
    }),
  exclude: selector('Globs for methods to take out of what `include`, `tags` and `read_only` select.'),
  exclude_tags: selector('Tags whose methods are taken out too.'),
  prefix: text('Goes before each tool name that `methods` does not give.')
    .regex(/^[\w-]{1,32}$/, 'must be at most 32 letters, digits, _ and -')
    .optional(),
  policy: policySchema.omit({ enabled: true }).optional().meta({
    description:
      "For each of its tools, prompts and resources. A tool's own keys under `tools` replace these, but scopes and filters add up.",
    closed: true,
  }),
  output_schema: flag("Publish an operation's reply schema as its tool's `outputSchema`.").default(false),
  check_arguments: flag(
    'When off, arguments that the OpenAPI document does not allow are sent, and a body is one argument.',
  ).default(true),
  constraints: z
    .enum(['publish', 'enforce', 'omit'])
    .default('publish')
    .describe(
      'Validation rules: shown to clients, also checked here, or left out. With OpenAPI, `publish` checks ranges and lengths.',
    ),
  max_schema_size: bytes(
    "Budget for each tool's input and output schemas together. 0 means none.",
    0,
  ).default(16 * 1024),
  schema_refs: flag('When off, no schema has `$ref`, and a description points to the repeated type.').default(
    true,
  ),
  stream: toolStreamSchema.prefault({}).describe('Bounds on the result of a method whose replies stream.'),
});

const GUARDED_KEYS = ['include', 'tags', 'read_only', 'kinds', 'exclude', 'exclude_tags', 'policy'];

/** Whether an entry of this `mcp` has keys beside which one that is misspelt, or indented too little, exposes more. */
export function hasGuardedEntry(mcp: YamlNode): boolean {
  const list = mcp.kind === 'map' ? mcp.entries.get('expose')?.node : undefined;
  if (list?.kind !== 'list') return false;
  return list.items.some((item) => item.kind === 'map' && GUARDED_KEYS.some((key) => item.entries.has(key)));
}
