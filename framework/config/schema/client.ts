import { z } from 'zod';
import { credentialsSchema } from './credentials.ts';
import { upstreamSchema } from './upstream.ts';
import { bytes, count, critical, duration, flag, goOnly, names, secret, text } from './values.ts';

const NAMING = ['discovery', 'servicerouter', 'loadbalance', 'circuitbreaker'];

const backendSchema = z
  .object({
    name: text('The name that classes inject the backend by. Defaults to `callee`.').optional(),
    callee: text('The service in its `.proto`, as `package.Service`. Defaults to `name`.').optional(),
    target: critical(
      '`ip://host:port,host:port`, `dns://host:port`, `unix://path`, or for `restful` and `mcp` a URL. Defaults to `name`, if that is `host:port`.',
    ).optional(),
    network: text('Defaults to `client.network`.').optional(),
    protocol: text('trpc, http, grpc, restful or mcp. Defaults to `client.protocol`.').optional(),
    namespace: text('Defaults to `client.namespace`.').optional(),
    timeout: duration('Limit on one call. 0 takes `client.timeout`.').default(0),
    stream_idletime: duration(
      'A stream ends after this long with no message either way. Negative is never.',
    ).default(60_000),
    filter: names('Filters that run inside those of `client.filter`.').default([]),
    serialization: z
      .int()
      .optional()
      .describe('0 is protobuf, 2 is JSON. Defaults to 0 with `proto`, else 2.'),
    compression: count('0 none, 1 gzip, 2 and 4 snappy stream, 3 zlib, 5 snappy block.').default(0),
    password: text('For a class that reads the entry. No call sends it.').meta({ secret: true }).optional(),
    tls_cert: critical('Client certificate file (PEM).').optional(),
    tls_key: critical('Its private key file (PEM).').optional(),
    ca_cert: critical(
      "Turns TLS on: the authority's file, `root` for the system's, or `none` for no check.",
    ).optional(),
    tls_server_name: critical('The name to expect in the certificate.').optional(),
    proto: names('`.proto` files of the backend.').default([]),
    proto_paths: names('Folders in which their imports are looked for.').default([]),
    openapi: critical('The Swagger or OpenAPI document of a `restful` backend: a file or a URL.').optional(),
    base_path: critical(
      "What each path of a `restful` backend starts with, in place of the path of its URL or its document's. For `mcp`, the path of the endpoint.",
    ).optional(),
    slashes: names('Path parameters whose values may have slashes.').optional(),
    reply_headers: names(
      "Headers of a `restful` backend's replies that its tools show, such as `X-Total-Count`.",
    ).optional(),
    command: z
      .array(z.string().meta({ verbatim: true }))
      .meta({
        description: 'The program of an `mcp` backend over stdio, then its arguments. No shell reads it.',
        critical: true,
        ifSingle: 'No shell reads it, so write [program, argument, ...], with an item for each argument.',
      })
      .optional(),
    env: z
      .record(z.string(), secret('Its value.').meta({ verbatim: true }))
      .optional()
      .describe('Variables for that program.'),
    cwd: critical("The folder that it runs in. Defaults to the file's.").optional(),
    mcp: upstreamSchema.optional(),
    credentials: credentialsSchema.optional(),
    max_body_size: bytes('Largest reply.').default(10 * 1024 * 1024),
    max_connections: count(
      'Pooled `trpc`, `http`, `restful` or `mcp` connections to each node. Further calls wait.',
      1,
    ).default(1024),
    multiplexed: flag(
      'Whether `trpc` calls share a connection: always, never, or if unset, in a burst of over 128 or a full pool.',
    ).optional(),
    ...goOnly(...NAMING, 'transport', 'stream_filter', 'env_name', 'set_name', 'callee_metadata'),
    ...goOnly(
      'disable_servicerouter',
      'report_any_err_to_selector',
      'tls_cert_provider',
      'overload_ctrl',
      'pre_warm',
    ),
  })
  .refine(({ name, callee }) => name ?? callee, 'a backend needs a `name` or a `callee`')
  .describe('Classes inject a backend by its `name`.');

export const clientSchema = z
  .object({
    network: text('Inherited by backends.').default('tcp'),
    protocol: text('Inherited by backends.').default('trpc'),
    namespace: text('Inherited by backends. Defaults to `global.namespace`.').optional(),
    timeout: duration('Inherited by backends. 0 means none.').default(0),
    filter: names('Filters of every backend, outermost first.').default([]),
    service: z.array(backendSchema).default([]).describe('The backends.'),
    ...goOnly(...NAMING, 'transport', 'stream_filter'),
  })
  .describe('The backends that this process calls.');

export type DeclaredBackend = z.output<typeof backendSchema>;
