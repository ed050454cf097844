import type { IncomingHttpHeaders } from 'node:http';
import type { ClientLogLevel } from '../call/context.ts';
import { isObject } from '../codec/json.ts';
import type { ServedMethod } from '../method/served-method.ts';
import { mirrored } from './catalog.ts';
import type { Endpoint } from './endpoint.ts';
import {
  headerMismatch,
  invalidParams,
  methodNotFound,
  unsupportedVersion,
  type McpError,
} from '../transport/mcp/errors.ts';
import type { Request } from '../transport/mcp/messages.ts';
import { META, STATELESS } from '../transport/mcp/revisions.ts';
import { decodeHeaderValue, headerMismatch as paramMismatch } from '../transport/mcp/header-params.ts';
import { LOG_LEVELS } from './session.ts';

/** The parameter that `Mcp-Name` repeats. */
const NAMED_BY: ReadonlyMap<string, string> = new Map([
  ['tools/call', 'name'],
  ['prompts/get', 'name'],
  ['resources/read', 'uri'],
]);

const NAMED_BY_TASK = /^tasks\/(get|update|cancel)$/;

/** What is wrong with a stateless request's `_meta` or, over Streamable HTTP, with the headers that mirror it. */
export function statelessFault(
  endpoint: Endpoint,
  request: Request,
  target: ServedMethod | undefined,
  headers: IncomingHttpHeaders | undefined,
): McpError | undefined {
  const { meta, method } = request;
  const version = meta?.[META.version];
  if (typeof version !== 'string') return invalidParams(`_meta must hold "${META.version}".`, 400);
  if (headers && headers['mcp-protocol-version'] !== version)
    return differs('MCP-Protocol-Version', 'the version in _meta');
  // Of the requests that name an older revision, `server/discover` alone comes here. It may name any that is served.
  if (!endpoint.revisionNames.includes(version)) return unsupportedVersion(version, endpoint.revisionNames);
  if (endpoint.revisions[0] !== STATELESS) return methodNotFound(method, 400);
  if (!isObject(meta![META.capabilities]))
    return invalidParams(`_meta must hold "${META.capabilities}".`, 400);
  const level = meta![META.logLevel];
  if (level !== undefined && !LOG_LEVELS.includes(level as ClientLogLevel)) {
    return invalidParams(`"${META.logLevel}" must be one of ${LOG_LEVELS.join(', ')}.`, 400);
  }
  const member = endpoint.tasks && NAMED_BY_TASK.test(method) ? 'taskId' : undefined;
  return headers && mirrorFault(request, target, headers, true, member);
}

/**
 * A gateway may route or allow by the headers that repeat parts of the body, so they must agree with it. In a session
 * they are not `required`, and are checked where they are sent.
 */
export function mirrorFault(
  { method, params, via }: Request,
  target: ServedMethod | undefined,
  headers: IncomingHttpHeaders,
  required: boolean,
  member = NAMED_BY.get(method),
): McpError | undefined {
  const counts = (header: string): boolean => required || headers[header] !== undefined;
  if (counts('mcp-method') && headers['mcp-method'] !== method) return differs('Mcp-Method', 'method');
  if (member !== undefined && counts('mcp-name') && typeof params[member] === 'string') {
    const name = headers['mcp-name'];
    if (typeof name !== 'string' || decodeHeaderValue(name) !== (via ?? params[member]))
      return differs('Mcp-Name', `params.${member}`);
  }
  // The client of a call tool has not seen the real tool's schema, so it owes none of that tool's headers.
  const repeated =
    target &&
    mirrored.get(target)?.filter(({ header }) => (via ? headers[header] !== undefined : counts(header)));
  const reason = repeated && paramMismatch(repeated, params['arguments'], headers);
  return reason === undefined ? undefined : headerMismatch(reason);
}

function differs(header: string, member: string): McpError {
  return headerMismatch(`The ${header} header is missing or differs from ${member}.`);
}
