// The JSON-RPC envelope, in and out.
import { randomUUID } from 'node:crypto';
import type { RpcError } from '../../errors/rpc-error.ts';
import { unicodeEscape } from '../../runtime/text.ts';
import { noteQuoted, quoteNumbers, wasNumber } from '../../schema/numbers.ts';
import { wellFormed } from '../../codec/json-value.ts';
import { isObject, parseJson } from '../../codec/json.ts';
import { errorMember, invalidRequest, parseError, type McpError } from './errors.ts';
import { META, REVISIONS, type Revision } from './revisions.ts';

/** Lowest first. */
export const LOG_LEVELS = [
  'debug',
  'info',
  'notice',
  'warning',
  'error',
  'critical',
  'alert',
  'emergency',
] as const;

export type Id = string | number;
export type Params = Record<string, unknown>;

/** A request, or a notification when it has no id. */
export interface Request {
  type: 'request';
  id: Id | undefined;
  method: string;
  params: Params;
  meta: Params | undefined;
  /** Its own text, unless it came in a batch. */
  text: string | undefined;
  /** The call tool of `mcp.search` that it named. `params` are then those of the real tool's call, and `text` is not. */
  via?: string;
}

export interface Response {
  type: 'response';
  id: Id | undefined;
  result: unknown;
  error: unknown;
}

interface Invalid {
  type: 'invalid';
  id: Id | undefined;
  error: McpError;
}

export type Message = Request | Response | Invalid;

/** A larger number has lost digits in parsing, so the answer would carry an id that the client never sent. */
export const isId = (value: unknown): value is Id =>
  (typeof value === 'string' && value.length <= 1024) ||
  (typeof value === 'number' && Math.abs(value) <= Number.MAX_SAFE_INTEGER);

/** Never throws. An array is a batch. */
export function parseMessages(text: string, maxBatch: number): Message | Message[] {
  let value: unknown;
  try {
    value = parseJson(text, (exact, rounded) => {
      keepIdsNumbers(exact, rounded);
      noteQuoted(exact, rounded);
    });
  } catch (error) {
    return { type: 'invalid', id: undefined, error: parseError((error as Error).message) };
  }
  if (!Array.isArray(value)) return classify(value, text);
  if (value.length === 0 || value.length > maxBatch)
    return invalid(undefined, `A batch holds 1 to ${maxBatch} messages.`);
  return value.map((item) => classify(item, undefined));
}

/** An id or a progress token is sent back, and the client would not know it as a string. */
function keepIdsNumbers(exact: unknown, rounded: unknown): void {
  const restore = (to: unknown, from: unknown, [key, ...rest]: string[]): void => {
    if (!isObject(to) || !isObject(from) || !(key! in from)) return;
    if (rest.length === 0) to[key!] = from[key!];
    else restore(to[key!], from[key!], rest);
  };
  const originals = [rounded].flat();
  for (const [at, message] of [exact].flat().entries()) {
    restore(message, originals[at], ['id']);
    restore(message, originals[at], ['params', '_meta', 'progressToken']);
  }
}

/** The refusal of a batch that `revision` does not allow. */
export function batchRefusal(batch: readonly Message[], revision: Revision): McpError | undefined {
  if (
    !revision.batches ||
    batch.some((message) => message.type === 'request' && namesStatelessRevision(message))
  ) {
    return invalidRequest('Batches belong to revision 2025-03-26 alone. Send one message at a time.');
  }
  const opens = batch.some((message) => message.type === 'request' && message.method === 'initialize');
  return opens ? invalidRequest('initialize cannot be part of a batch.') : undefined;
}

/** Whether a request is of a revision that has no handshake. One that we do not know counts. */
export function namesStatelessRevision({ meta, method }: Request): boolean {
  const named = meta?.[META.version];
  if (method === 'server/discover') return true;
  return named !== undefined && REVISIONS.get(named as string)?.stateless !== false;
}

export const expectsAnswer = (message: Message): boolean =>
  message.type === 'invalid' || (message.type === 'request' && message.id !== undefined);

function invalid(id: Id | undefined, message: string): Invalid {
  return { type: 'invalid', id, error: invalidRequest(message) };
}

function classify(value: unknown, text: string | undefined): Message {
  if (!isObject(value)) return invalid(undefined, 'A message is a JSON object.');
  const { method, params } = value;
  const id = isId(value['id']) ? value['id'] : undefined;
  const isResponse = (method ?? '') === '' && ('result' in value || 'error' in value);
  // A response's id is the server's own. Repeating it would fail the client's request of that number.
  if (value['jsonrpc'] !== '2.0') return invalid(isResponse ? undefined : id, 'jsonrpc must be "2.0".');
  if (isResponse) return { type: 'response', id, result: value['result'], error: value['error'] };
  if (typeof method !== 'string') return invalid(id, 'method must be a string.');
  // Serializers that write every field give notifications an id of null.
  const nullId = value['id'] === null && method.startsWith('notifications/');
  if (id === undefined && value['id'] !== undefined && !nullId) {
    return invalid(undefined, 'id must be a short string or a safe integer.');
  }
  // Some languages cannot tell an empty object from an empty array.
  const absent = params === undefined || params === null || (Array.isArray(params) && params.length === 0);
  if (!absent && !isObject(params)) return invalid(id, 'params must be an object.');
  const members = absent ? {} : (params as Params);
  const meta = isObject(members['_meta']) ? members['_meta'] : undefined;
  return { type: 'request', id, method, params: members, meta, text };
}

const LINE_BREAKS = /[\u0085\u2028\u2029]/g;

/** These characters are legal in JSON, but some clients' parsers end a line at them. */
function oneLine(json: string): string {
  return json.replace(LINE_BREAKS, unicodeEscape);
}

const NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/;
/** A string that may have been a number too wide for a double. */
const MAY_BE_QUOTED = /"-?\d(?:[\d.]{15}|[\d.]*[eE][\d+-]\d\d)/;

/** `JSON.stringify`, but a bigint is written as a number, and so is a string that `parseMessages` made of one. */
export function exactJson(value: object): string {
  try {
    const json = JSON.stringify(value);
    if (!MAY_BE_QUOTED.test(json)) return json;
  } catch {
    // Unless a bigint was the cause, it is thrown again below.
  }
  const mark = randomUUID();
  const marked = JSON.stringify(value, function (this: object, key: string, member: unknown) {
    const isNumber =
      typeof member === 'bigint' ||
      (typeof member === 'string' && wasNumber(this, key) && NUMBER.test(member));
    return isNumber ? `${mark}${member}${mark}` : member;
  });
  return marked.replaceAll(`"${mark}`, '').replaceAll(`${mark}"`, '');
}

/** Reads what `exactJson` wrote on any replica. */
export function parseExact(text: string): unknown {
  const quoted = quoteNumbers(text);
  const value: unknown = JSON.parse(quoted ?? text);
  if (quoted) noteQuoted(value, JSON.parse(text));
  return value;
}

export function resultText(id: Id, resultJson: string): string {
  return oneLine(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":${wellFormed(resultJson)}}`);
}

/** Without an id, JSON-RPC wants null and MCP wants none; MCP's clients refuse null. */
export function errorText(id: Id | undefined, error: RpcError): string {
  const head = id === undefined ? '' : `"id":${JSON.stringify(id)},`;
  return oneLine(`{"jsonrpc":"2.0",${head}"error":${wellFormed(exactJson(errorMember(error)))}}`);
}

export function requestText(method: string, params: unknown, id?: Id): string {
  return oneLine(wellFormed(exactJson({ jsonrpc: '2.0', id, method, params })));
}
