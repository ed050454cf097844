// From an entry whose protocol is `mcp` to its client. Nothing here connects or starts a child.
import { isDeepStrictEqual } from 'node:util';
import { answersTo } from '../../config/backend-keys.ts';
import type { BackendConfig, Report, ServiceConfig } from '../../config/config.ts';
import { isPersonal } from '../../config/credential-values.ts';
import { UNDER_MCP } from '../../config/misplaced-keys.ts';
import { upstreamSchema } from '../../config/schema/upstream.ts';
import { chooseFrom } from '../../errors/suggest.ts';
import type { Logger } from '../../log/logger.ts';
import { REVISIONS } from '../../transport/mcp/revisions.ts';
import type { Client, ClientParts } from '../client.ts';
import { readCredentials } from '../credentials/credentials.ts';
import type { Target } from '../target.ts';
import type { OpenChannel } from './channel.ts';
import { Connections, type Surroundings } from './connections.ts';
import { McpClient } from './mcp-client.ts';

const NO_NODES: Target = { nodes: () => [], addressOf: () => undefined };
const TLS_KEYS = ['ca_cert', 'tls_cert', 'tls_key', 'tls_server_name'] as const;
const REMOVE = 'Remove the key.';

interface Reading extends Omit<Surroundings, 'outsideAnyCall'> {
  readonly directory: string;
  readonly logger: Logger;
  readonly report: Report;
  readonly services: readonly ServiceConfig[];
}

/** Reports the entry's mistakes. Returns a target with no nodes unless its own is to be read. */
export function checkEntry(
  config: BackendConfig,
  report: Report,
  has: (key: string) => boolean,
): Target | undefined {
  const { command, target, mcp } = config;
  const ignored = (key: string[], why: string): void =>
    report(key, `${why}, so ${key.at(-1)} is ignored`, REMOVE, 'warning');

  if (command && target !== undefined) {
    const fix = 'Keep command to start it as a child, or target to reach it over HTTP.';
    report(['command'], 'an mcp backend has both a command and a target', fix);
  } else if (!command && target === undefined) {
    const fix = 'Add command: [program, argument], or target: https://host/mcp.';
    // One that could not be read has its error.
    if (!has('command') && !has('target'))
      report(['protocol'], 'an mcp backend needs a command or a target', fix);
  } else if (command) {
    for (const key of TLS_KEYS) if (config[key] !== undefined) ignored([key], 'a child has no TLS');
    if (config.base_path !== undefined) ignored(['base_path'], 'a child has no URL');
    if (mcp?.transport) ignored(['mcp', 'transport'], 'a child speaks over stdio');
  } else {
    for (const key of ['env', 'cwd'] as const) if (config[key]) ignored([key], 'a target starts no child');
  }

  if (has('transport')) report(['transport'], 'here it is a key of tRPC-Go, and has no effect', UNDER_MCP);

  const given = {
    proto: config.proto.length > 0,
    proto_paths: config.proto_paths.length > 0,
    serialization: config.serialization !== undefined,
    compression: config.compression !== 0,
    multiplexed: config.multiplexed !== undefined,
  };
  for (const [key, isGiven] of Object.entries(given)) if (isGiven) ignored([key], 'MCP is plain JSON-RPC');

  const revision = REVISIONS.get(mcp?.revision ?? '');
  if (mcp?.revision !== undefined && !revision)
    report(
      ['mcp', 'revision'],
      `unknown revision "${mcp.revision}"`,
      chooseFrom(mcp.revision, REVISIONS.keys()),
    );
  if (revision?.stateless && mcp?.transport === 'sse' && !command)
    report(
      ['mcp', 'transport'],
      `revision ${revision.name} has no HTTP+SSE`,
      'Use streamable, or an older revision.',
    );
  if (mcp?.required && isPersonal(config.credentials))
    report(
      ['mcp', 'required'],
      "it takes each caller's own credentials, so the server cannot check it alone",
      REMOVE,
    );
  return command || target === undefined ? NO_NODES : undefined;
}

/** Returns `before` if the entry is as it was for that, and keeps its connections if they are not concerned. */
export async function createMcpClient(
  entry: BackendConfig,
  parts: ClientParts,
  { directory, report, services, metrics, open: opened, ...reading }: Reading,
  before: Client | undefined,
): Promise<Client> {
  const { name, command } = entry;
  const config = { ...entry, mcp: entry.mcp ?? upstreamSchema.parse({}) };
  const previous = before instanceof McpClient ? before : undefined;
  const logger = reading.logger.child({ backend: name });
  warnOfAnonymous(config, services, report);
  let open: OpenChannel;
  if (command)
    open = (await import('./child/open-child.ts')).childOpener(config, { directory, logger, report });
  else {
    const { checkEndpointPath, httpOpener } = await import('./http/open-http.ts');
    checkEndpointPath(config, report);
    open = httpOpener(config, parts, await readCredentials(config, reading), logger);
  }

  if (previous && isDeepStrictEqual(previous.config, config)) return previous;
  const ofConnections = (each: BackendConfig): object => ({
    ...each,
    timeout: 0,
    filter: [],
    mcp: { ...each.mcp, start_wait: 0 },
  });
  if (previous && isDeepStrictEqual(ofConnections(previous.config), ofConnections(config)))
    return previous.withCallSettings(config, parts.filters);
  const setup = { name, config: config.mcp, logger, isChild: !!command, open };
  const { outsideAnyCall } = parts;
  const connections = new Connections(config, setup, { metrics, open: opened, outsideAnyCall });
  if (previous?.lists && !connections.isPersonal) connections.lists.inherit(previous.lists);
  return new McpClient(config, parts, connections, metrics);
}

function warnOfAnonymous(config: BackendConfig, services: readonly ServiceConfig[], report: Report): void {
  if ((config.mcp?.isolation ?? 'shared') === 'shared') return;
  for (const { name, auth, mcp } of services) {
    if (auth || !mcp?.expose.some(({ backend }) => answersTo(config, backend))) continue;
    const message = `${name} has no auth, so its clients without a session, as in 2026-07-28, cannot be told apart and are refused`;
    report(['mcp', 'isolation'], message, 'Add auth to that service, or set isolation: shared.', 'warning');
  }
}
