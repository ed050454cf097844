import { z } from 'zod';
import { scope } from './auth.ts';
import { taskPolicySchema } from './tasks.ts';
import { bytes, count, duration, flag, flagOr, names, text } from './values.ts';

export const policySchema = z
  .object({
    enabled: flag('When off, the tool is neither listed nor callable.').default(true),
    timeout: duration("Replaces the service's `timeout`. Negative means none.").optional(),
    filter: names("Filters that run inside the service's.").default([]),
    scopes: z
      .array(scope)
      .describe('Scopes that a caller needs, beside those in the class.')
      .default([])
      .meta({ critical: true }),
    rate_limit: z
      .object({
        calls: count('Calls that one caller may make in a window.', 1),
        per: duration('The window.', 1).default(1000),
        by: text('A claim, such as `tenant`. Callers with the same value in it share one count.')
          .min(1)
          .optional(),
      })
      .optional()
      .describe('A limit for each caller, over all replicas.'),
    max_concurrent: count('Calls running at once on one replica.', 1).optional(),
    max_result_size: bytes(
      'Longer text is shortened with a notice. Any other larger result is an error.',
    ).optional(),
    trim_lists: flag(
      'Over `max_result_size`, an MCP result loses whole items of its lists, and says which.',
    ).optional(),
    task: flagOr(
      taskPolicySchema,
      "Run its MCP calls as tasks. `false` turns the class's option off.",
    ).optional(),
  })
  .meta({ closed: true });

export type PolicyConfig = z.output<typeof policySchema>;
