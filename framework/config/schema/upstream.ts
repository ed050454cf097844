import { z } from 'zod';
import { count, duration, flag } from './values.ts';

export const upstreamSchema = z
  .object({
    revision: z
      .string()
      .optional()
      .describe('The revision to speak, such as `2025-11-25`. By default it is found by asking.'),
    transport: z
      .enum(['streamable', 'sse'])
      .optional()
      .describe('For a `target`: Streamable HTTP or HTTP+SSE. By default it is found by asking.'),
    isolation: z.enum(['shared', 'caller', 'session']).default('shared').meta({
      description: 'Whether all callers share a connection or child, or each caller or session has its own.',
      critical: true,
    }),
    max_isolated: count(
      'Connections or children that callers have of their own, on each replica.',
      1,
    ).default(32),
    idle_timeout: duration('Such a connection is closed after this long without use.', 1).default(600_000),
    connect_timeout: duration('Limit on starting the child and on the handshake.', 1).default(30_000),
    start_wait: duration(
      'How long a start or a reload waits for its first lists, before going on without them. Defaults to 5 s.',
      0,
    )
      .max(25_000)
      .optional(),
    required: flag('The server is not ready while this upstream is down.').default(false),
    relay: z
      .array(z.enum(['elicitation', 'sampling', 'roots']))
      .default(['elicitation', 'sampling', 'roots'])
      .meta({ description: 'The questions that it may ask callers.', critical: true, whenEmpty: [] }),
    poll_interval: duration('Between fetches of a list whose changes it does not announce.', 1).default(
      60_000,
    ),
  })
  .meta({ description: 'How an `mcp` backend is connected to.', closed: true });

export type UpstreamConfig = z.output<typeof upstreamSchema>;
