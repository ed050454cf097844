import type { IncomingMessage, ServerResponse } from 'node:http';
import { isLoopback } from '../../config/addresses.ts';
import type { McpConfig } from '../../config/schema/mcp.ts';
import { Code, type RpcError } from '../../errors/rpc-error.ts';
import { exchangeOf } from '../../transport/http/exchange.ts';
import { HostGuard } from '../../transport/http/host-guard.ts';
import type { Endpoint } from '../endpoint.ts';
import { McpError, quoted } from '../../transport/mcp/errors.ts';
import { errorText } from '../../transport/mcp/messages.ts';
import { sendError } from './http-io.ts';

const EXPOSED = 'Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After, X-Request-Id';

const bodyFor = (error: RpcError): string => errorText(undefined, error);

export type Gate = (req: IncomingMessage, res: ServerResponse, next: () => void) => void;

interface Accepted {
  config: McpConfig;
  hosts: HostGuard;
  /** The origins that may call with CORS. */
  listed: ReadonlySet<string>;
  publicUrl: URL | undefined;
}

function acceptedBy(config: McpConfig, network: string): Accepted {
  const publicUrl = config.public_url === undefined ? undefined : new URL(config.public_url);
  // No browser can reach a unix socket, and clients of one invent a host.
  const anyHost = network === 'unix' ? ['*'] : [];
  const hosts = new HostGuard([
    ...config.allowed_hosts,
    ...anyHost,
    ...(publicUrl ? [publicUrl.hostname] : []),
  ]);
  return { config, hosts, listed: new Set(config.allowed_origins.map(originOf)), publicUrl };
}

/** Checks `Host` and `Origin` and does CORS, ahead of authentication so that a browser can read a refusal. */
export function gate(endpoint: Endpoint): Gate {
  const { service } = endpoint;
  let accepted = acceptedBy(endpoint.config, service.config.network);

  const refuse = (req: IncomingMessage, header: 'host' | 'origin'): void => {
    service.metrics.rejected(header);
    const message = `The ${header} ${quoted(req.headers[header])} is not allowed. Add it to mcp.allowed_${header}s.`;
    sendError(exchangeOf(req)!, new McpError(Code.Auth, -32600, message, 403));
  };

  return (req, res, next) => {
    const { host, origin } = req.headers;
    const config = endpoint.configOf(exchangeOf(req)!.incoming.generation);
    if (config !== accepted.config) accepted = acceptedBy(config, service.config.network);
    const { hosts, listed, publicUrl } = accepted;
    if (!hosts.allows(host)) return refuse(req, 'host');
    if (origin !== undefined && (listed.has('*') || listed.has(originOf(origin)))) {
      res.setHeader('access-control-allow-origin', origin);
      res.setHeader('access-control-expose-headers', EXPOSED);
      res.appendHeader('vary', 'Origin');
    } else if (origin !== undefined && originOf(origin) !== publicUrl?.origin && !isLocalPage(origin)) {
      return refuse(req, 'origin');
    }
    exchangeOf(req)!.bodyFor = bodyFor;
    if (req.method !== 'OPTIONS') return next();
    // The requested names are reflected, since CORS has no way to allow every Mcp-Param-*.
    res.writeHead(204, {
      'access-control-allow-methods': 'GET, POST, DELETE',
      'access-control-allow-headers': req.headers['access-control-request-headers'] ?? '',
      'access-control-max-age': '600',
      ...(req.headers['access-control-request-private-network'] && {
        'access-control-allow-private-network': 'true',
      }),
    });
    res.end();
  };
}

function originOf(text: string): string {
  return /^https?:/i.test(text) && URL.canParse(text) ? new URL(text).origin : text;
}

function isLocalPage(origin: string): boolean {
  return /^https?:/i.test(origin) && URL.canParse(origin) && isLoopback(new URL(origin).hostname);
}
