import type { IncomingMessage } from 'node:http';
import { initialScopes } from '../../auth/refusal.ts';
import type { HandlerOptions, HttpHandler } from '../../protocols/http_no_protocol/handler.ts';
import { exchangeOf, type Exchange } from '../../transport/http/exchange.ts';
import type { Endpoint } from '../endpoint.ts';
import type { Gate } from './gate.ts';
import { sendJson, sendNotAllowed } from './http-io.ts';
import { resourceUrl } from './public-url.ts';

const WELL_KNOWN = '/.well-known/oauth-protected-resource';

export type Register = (path: string, handler: HttpHandler, options: HandlerOptions) => void;

/**
 * Publishes the protected-resource metadata of RFC 9728, at each place where a client may look for it. Returns the
 * function that makes its URL for a challenge.
 */
export function publishResourceMetadata(
  endpoint: Endpoint,
  gate: Gate,
  register: Register,
): Exchange['metadataUrl'] {
  const { service, config } = endpoint;
  const auth = service.generation.auth?.config;
  if (auth === undefined) return undefined;
  const path = config.path.replace(/\/$/, '');

  const serve = (req: IncomingMessage): void => {
    const exchange = exchangeOf(req)!;
    if (req.method !== 'GET' && req.method !== 'HEAD')
      return sendNotAllowed(exchange, 'GET, HEAD', 'Read this with GET.');
    const scopes = new Set([
      ...initialScopes(auth),
      ...service.generation.methods.all.flatMap(({ rules }) => rules.scopes),
    ]);
    const metadata = {
      resource: resourceUrl(endpoint, req),
      authorization_servers: auth.jwt && [auth.jwt.issuer],
      scopes_supported: scopes.size > 0 ? [...scopes] : undefined,
      bearer_methods_supported: ['header'],
      resource_name: config.title ?? config.name,
    };
    sendJson(exchange, 200, JSON.stringify(metadata));
  };

  const publicPath = new URL(config.public_url ?? 'http://localhost').pathname.replace(/\/$/, '');
  // A proxy that forwards one prefix does not forward /.well-known, so there is a copy below the endpoint.
  const locations = [WELL_KNOWN, path + WELL_KNOWN];
  for (const suffix of config.transports.includes('sse') ? ['', '/sse'] : [''])
    locations.push(WELL_KNOWN + path + suffix, WELL_KNOWN + publicPath + suffix);
  for (const location of new Set(locations)) {
    register(location, serve, { ownCalls: true, beforeAuth: (req, res) => gate(req, res, () => serve(req)) });
  }
  return (req) => {
    const resource = resourceUrl(endpoint, req);
    // On a route that is not MCP's, nothing has checked the Host header.
    if (!URL.canParse(resource)) return path + WELL_KNOWN;
    const { origin, pathname } = new URL(resource);
    const own = pathname.replace(/\/$/, '');
    return own === path ? origin + WELL_KNOWN + own : origin + own + WELL_KNOWN;
  };
}
