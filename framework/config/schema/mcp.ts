import { z } from 'zod';
import { exposeSchema, hasGuardedEntry } from './expose.ts';
import { searchSchema } from './search.ts';
import { tasksSchema } from './tasks.ts';
import { bytes, count, critical, duration, flag, secret, text, needsRestart } from './values.ts';

const REVISIONS = ['2026-07-28', '2025-11-25', '2025-06-18', '2025-03-26', '2024-11-05'] as const;
const TRANSPORTS = ['streamable', 'sse', 'stdio'] as const;

export const mcpSchema = z
  .object({
    path: needsRestart(
      text('The endpoint. HTTP+SSE is at `<path>/sse` and `<path>/message`.')
        .regex(/^\/[\w\-./~]*$/, 'must start with / and hold letters, digits and - . _ ~ / alone')
        .default('/mcp'),
    ),
    public_url: z
      .url({ protocol: /^https?$/ })
      .meta({ description: 'The endpoint as clients reach it through a proxy.', critical: true })
      .optional(),
    trust_forwarded_prefix: flag('Take the path prefix from `X-Forwarded-Prefix`.').default(false),
    allowed_hosts: z
      .array(critical('A host, with a port if one port alone is meant. `*.example.com` and `*` work.'))
      .default([])
      .describe('Accepted `Host` values, beside IP addresses, localhost and the host of `public_url`.'),
    allowed_origins: z
      .array(critical('Such as `https://app.example.com`, or `*`.'))
      .default([])
      .describe('Web origins that may call, with CORS.'),
    name: text("The name that clients see. Defaults to the service's.").optional(),
    version: text('The version that clients see.').default('0.0.0'),
    title: text('A name for people.').optional(),
    instructions: text('Advice for the model on using this server.').optional(),
    icons: z
      .array(z.object({ src: text('URL of the image.'), mimeType: text('Its type.').optional() }))
      .optional()
      .describe('Icons of the server.'),
    revisions: needsRestart(
      z
        .array(z.enum(REVISIONS))
        .min(1)
        .default([...REVISIONS])
        .describe('Protocol revisions served.'),
    ),
    transports: needsRestart(
      z
        .array(z.enum(TRANSPORTS))
        .min(1)
        .default([...TRANSPORTS])
        .describe('Transports served.'),
    ),
    strict_lifecycle: flag('Refuse calls on HTTP+SSE and stdio that come before `initialize`.').default(
      false,
    ),
    sessions: z
      .object({
        enabled: needsRestart(
          flag('When off, 2025 clients get no session id, GET stream or questions.').default(true),
        ),
        idle: duration('A session ends after this long with no request and no open stream.', 1).default(
          86_400_000,
        ),
        max: count('Above this, the caller with most sessions loses the one idle for longest.', 1).default(
          100_000,
        ),
        max_per_caller: count('The same for one caller. Without `auth`, all callers are one.', 1).optional(),
        allow_delete: flag('When off, DELETE gets 405.').default(true),
        max_streams: count(
          'GET streams of one session on one replica. Above this the oldest ends.',
          1,
        ).default(8),
      })
      .prefault({})
      .describe('Sessions of the 2025 revisions.'),
    resume: z
      .object({
        enabled: flag('Give events ids, and honour `Last-Event-ID`.').default(true),
        max_events: count('Events kept for one stream.', 1).default(100),
        ttl: duration('How long they are kept.', 1).default(300_000),
      })
      .prefault({})
      .describe('Resuming streams in the 2025 revisions.'),
    heartbeat: duration(
      'Between comments on a stream. A call that lasts this long becomes a stream.',
      1,
    ).default(15_000),
    auto_progress: flag('Send progress at each heartbeat of a call whose client asked for progress.').default(
      false,
    ),
    max_streams: count('Long-lived streams open at once on one replica.', 1).default(20_000),
    max_stream_buffer: bytes('A stream whose client is this far behind is closed.').default(4 * 1024 * 1024),
    max_batch: count('Messages in one 2025-03-26 batch.', 1).default(100),
    page_size: count('Entries in one page of a list. 0 sends the whole list.').default(0),
    cache: z
      .object({
        ttl: duration('How long a client may keep a list.', 0).default(0),
        scope: z.enum(['private', 'public']).default('private').describe('With `auth`, always `private`.'),
      })
      .prefault({})
      .describe('Cache hints on lists, in 2026-07-28.'),
    ask_mode: z
      .enum(['replay', 'wait'])
      .default('replay')
      .describe('Whether a method that asks in 2026-07-28 runs again with the answer, or waits for it.'),
    ask_timeout: duration('How long a question to the client may wait for its answer.', 1).default(600_000),
    max_parked: count(
      'Calls that wait for a 2026-07-28 answer on one replica, up to half of `max_calls`.',
      1,
    ).default(1000),
    state_key: needsRestart(
      secret('Signs request state. Without it, a key is made and kept in the store.').min(32).optional(),
    ),
    search: searchSchema.prefault({}),
    tasks: tasksSchema.optional(),
    expose: z.array(exposeSchema).default([]).describe("Backends' methods to offer as tools."),
  })
  .meta({ description: 'MCP on an `http_no_protocol` service.', whenEmpty: {}, closedIf: hasGuardedEntry });

export type McpConfig = z.output<typeof mcpSchema>;
