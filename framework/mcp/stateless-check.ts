import type { IncomingHttpHeaders } from 'node:http';
import type { ClientLogLevel } from '../call/context.ts';
import { isObject } from '../codec/json.ts';
import type { ServedMethod } from '../method/served-method.ts';
import type { Catalog } from './catalog.ts';
import type { Endpoint } from './endpoint.ts';
import { headerMismatch, invalidParams, unsupportedVersion, type McpError } from './errors.ts';
import type { Request } from './messages.ts';
import { META, STATELESS } from './revisions.ts';
import { decodeHeaderValue, headerMismatch as paramMismatch } from './schemas/header-params.ts';
import { LOG_LEVELS } from './session.ts';

/** The parameter that `Mcp-Name` repeats. */
const NAMED_BY: ReadonlyMap<string, string> = new Map([
  ['tools/call', 'name'],
  ['prompts/get', 'name'],
  ['resources/read', 'uri'],
]);

/** What is wrong with a stateless request's `_meta` or, over Streamable HTTP, with the headers that mirror it. */
export function statelessFault(
  endpoint: Endpoint,
  catalog: Catalog,
  { meta, method, params }: Request,
  target: ServedMethod | undefined,
  headers: IncomingHttpHeaders | undefined,
): McpError | undefined {
  const version = meta?.[META.version];
  if (typeof version !== 'string') return invalidParams(`_meta must hold "${META.version}".`, 400);
  if (headers && headers['mcp-protocol-version'] !== version)
    return differs('MCP-Protocol-Version', 'the version in _meta');
  if (version !== STATELESS.name || endpoint.revisions[0] !== STATELESS) {
    return unsupportedVersion(version, endpoint.revisionNames);
  }
  if (!isObject(meta![META.capabilities]))
    return invalidParams(`_meta must hold "${META.capabilities}".`, 400);
  const level = meta![META.logLevel];
  if (level !== undefined && !LOG_LEVELS.includes(level as ClientLogLevel)) {
    return invalidParams(`"${META.logLevel}" must be one of ${LOG_LEVELS.join(', ')}.`, 400);
  }
  if (headers === undefined) return undefined;

  if (headers['mcp-method'] !== method) return differs('Mcp-Method', 'method');
  const member = NAMED_BY.get(method);
  if (member !== undefined && typeof params[member] === 'string') {
    const name = headers['mcp-name'];
    if (typeof name !== 'string' || decodeHeaderValue(name) !== params[member])
      return differs('Mcp-Name', `params.${member}`);
  }
  const mirrored = target && catalog.mirrored.get(target);
  const reason = mirrored && paramMismatch(mirrored, params['arguments'], headers);
  return reason === undefined ? undefined : headerMismatch(reason);
}

function differs(header: string, member: string): McpError {
  return headerMismatch(`The ${header} header is missing or differs from ${member}.`);
}
