import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';
import type { Revision } from './revisions.ts';

/** A failure that has a JSON-RPC code of its own. Filters see its tRPC code. */
export class McpError extends RpcError {
  constructor(
    code: number,
    readonly jsonRpcCode: number,
    message: string,
    status?: number,
    readonly data?: unknown,
  ) {
    super(code, message, { type: 'framework', status });
  }
}

/** A client's text, cut to a length that is safe to repeat. */
export const quoted = (text: unknown): string =>
  JSON.stringify(typeof text === 'string' ? text.slice(0, 200) : null);

export const parseError = (message: string): McpError => new McpError(Code.Decode, -32700, message, 400);

export const invalidRequest = (message: string, status = 400): McpError =>
  new McpError(Code.Decode, -32600, message, status);

export const invalidParams = (message: string, status?: number): McpError =>
  new McpError(Code.Validation, -32602, message, status);

export const unknownName = (kind: string, name: unknown): McpError =>
  new McpError(Code.NoMethod, -32602, `Unknown ${kind}: ${quoted(name)}`);

export const methodNotFound = (method: string, status?: number): McpError =>
  new McpError(Code.NoMethod, -32601, `Method not found: ${quoted(method)}`, status);

export const headerMismatch = (message: string): McpError => new McpError(Code.Decode, -32020, message, 400);

export function unsupportedVersion(requested: string, supported: readonly string[]): McpError {
  const message = `Unsupported protocol version ${quoted(requested)}. This server speaks ${supported.join(', ')}.`;
  return new McpError(Code.Decode, -32022, message, 400, { supported, requested: requested.slice(0, 200) });
}

/** Some clients start a new session on this code and on no other. */
export const sessionNotFound = (): McpError => new McpError(Code.NoService, -32001, 'Session not found', 404);

export const noRoomToSubscribe = (): RpcError =>
  frameworkError(Code.Overload, 'The server holds too many subscriptions. Retry in 5 s.', {
    status: 503,
    retryAfter: 5000,
  });

/** 2026-07-28 keeps some codes to itself and retires others, so a method's own use of one becomes a general code. */
export function allowedCode(revision: Revision, code: number): number {
  if (!revision.stateless) return code;
  if (code === -32002) return -32602;
  return code <= -32023 && code >= -32099 ? -32603 : code;
}

export function allowedIn(revision: Revision, error: RpcError): RpcError {
  const code = allowedCode(revision, error.code);
  return code === error.code || error instanceof McpError ? error : new RpcError(code, error.message);
}

/** The `error` member of a response. A code with no JSON-RPC counterpart stays as it is. */
export function errorMember(error: RpcError): { code: number; message: string; data?: unknown } {
  const { code, message, retryAfter } = error;
  if (error instanceof McpError) return { code: error.jsonRpcCode, message, data: error.data };
  const data = retryAfter === undefined ? undefined : { retryAfterMs: retryAfter };
  if (code === Code.Validation) return { code: -32602, message };
  if (code === Code.Decode) return { code: -32600, message };
  return { code: code === Code.Unknown || code === Code.System ? -32603 : code, message, data };
}
