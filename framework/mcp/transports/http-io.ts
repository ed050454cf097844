// Reading and answering MCP's HTTP requests.
import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import type { RpcError } from '../../errors/rpc-error.ts';
import { textBody } from '../../log/body.ts';
import { utf8Text } from '../../runtime/text.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import { invalidRequest, parseError } from '../../transport/mcp/errors.ts';
import { errorText, expectsAnswer, type Id, type Message } from '../../transport/mcp/messages.ts';

export interface Accepts {
  json: boolean;
  sse: boolean;
}

const BLINK = { limit: 5000, pause: 100 };
const BOTH: Accepts = { json: true, sse: true };

export function acceptsOf(header: string | undefined): Accepts {
  if (!header || header === 'application/json, text/event-stream') return BOTH;
  const ranges = new Map(
    header
      .toLowerCase()
      .split(',')
      .map((range) => [range.split(';')[0]!.trim(), !/;\s*q=0(\.0*)?\s*(;|$)/.test(range)]),
  );
  const accepts = (type: string): boolean =>
    ranges.get(type) ?? ranges.get(`${type.split('/')[0]}/*`) ?? ranges.get('*/*') ?? false;
  return { json: accepts('application/json'), sse: accepts('text/event-stream') };
}

/** The text of a POST, or undefined if the client went away. A body that a user's middleware has read is accepted. */
export async function readText(exchange: Exchange): Promise<string | undefined> {
  const { req, headers, tap } = exchange;
  const type = headers['content-type'];
  if (type !== 'application/json' && !/^application\/([\w.-]+\+)?json\s*(;|$)/i.test(type ?? '')) {
    throw invalidRequest('Content-Type must be application/json.', 415);
  }
  let body: unknown;
  if (req.readableEnded) body = (req as IncomingMessage & { body?: unknown }).body;
  else if ((headers['content-encoding'] ?? 'identity') !== 'identity') {
    throw invalidRequest('A compressed body is not supported. Send it without Content-Encoding.', 415);
  } else if ((body = await exchange.readBody()) === undefined) return undefined;

  const text = Buffer.isBuffer(body)
    ? utf8Text(body)
    : typeof body === 'string'
      ? body
      : (JSON.stringify(body) ?? '');
  if (text === undefined) throw parseError('The body is not UTF-8.');
  if (!tap.requestLogged) tap.logRequest(textBody(text));
  return text;
}

/**
 * Runs `work`, which needs the store and is safe to repeat. Clients do not send an answer or a cancellation again, so
 * for those it is tried for some seconds before the store's 503 is passed on.
 */
export function outlastingBlink<T>(
  exchange: Exchange,
  parsed: Message | Message[],
  work: () => Promise<T>,
): Promise<T> {
  if (Array.isArray(parsed) ? parsed.some(expectsAnswer) : expectsAnswer(parsed)) return work();
  const ends = performance.now() + BLINK.limit;
  const again = async (error: RpcError): Promise<T> => {
    if (error.status !== 503 || exchange.closed || performance.now() > ends) throw error;
    await sleep(BLINK.pause);
    return work().catch(again);
  };
  return work().catch(again);
}

export function sendJson(
  exchange: Exchange,
  status: number,
  text: string,
  extra?: OutgoingHttpHeaders,
): void {
  const headers = {
    'content-type': 'application/json',
    'content-length': Buffer.byteLength(text),
    'x-request-id': exchange.requestId,
  };
  exchange.res.writeHead(status, extra ? { ...headers, ...extra } : headers).end(text);
}

export function sendAccepted(exchange: Exchange): void {
  exchange.res.writeHead(202, { 'content-length': 0 }).end();
}

/** Answers with a JSON-RPC error and the HTTP status that it calls for. */
export function sendError(exchange: Exchange, error: RpcError, id?: Id, extra?: OutgoingHttpHeaders): void {
  exchange.error = error;
  if (exchange.closed || exchange.res.headersSent) return void exchange.res.end();
  const status = error.status ?? 500;
  sendJson(exchange, status, errorText(id, error), { ...exchange.refusalHeaders(error), ...extra });
}

export function sendNotAllowed(exchange: Exchange, allow: string, hint: string): void {
  sendError(exchange, invalidRequest(`Method not allowed. ${hint}`, 405), undefined, { allow });
}
