// Reading an upstream's HTTP reply: its messages, as JSON or as events, or why it refused.
import type { Readable } from 'node:stream';
import { CodecError } from '../../../codec/codec-error.ts';
import { decodeContent } from '../../../codec/compression.ts';
import { isObject } from '../../../codec/json.ts';
import { Code, frameworkError, type RpcError } from '../../../errors/rpc-error.ts';
import { Chunks } from '../../../runtime/chunks.ts';
import { start } from '../../../runtime/text.ts';
import { EventSplitter, fieldsOf, type EventFields } from '../../../transport/http/event-splitter.ts';
import { parseMessages, type Message, type Params, type Response } from '../../../transport/mcp/messages.ts';
import type { Shown } from '../../credentials/credentials.ts';
import { NO_BODY, type OpenReply } from '../../http-link.ts';
import { connectionLost, OversizedReply, unreadableReply } from '../../link.ts';
import type { Node } from '../../node.ts';
import { FAILURE_SIZE, restError, wordsOf } from '../../rest/rest-error.ts';
import { NotDelivered } from '../channel.ts';
import { Outline } from '../child/outline.ts';

const MAX_BATCH = 1000;
/** Characters of a body that is not MCP in an error's message. */
const MAX_QUOTED = 200;
/** Room for an event's other fields beside a message of the largest size. */
const FIELDS_SIZE = 1024;
/** A group that repeats for each escape would overflow the stack on a long string. */
const JSON_STRING = /".*?(?:(?<!\\)(?:\\\\)*"|$)/gs;
/** Statuses that refuse a request as it stands. A 5xx may be a proxy's, after the upstream has run it. */
const NOT_RUN = new Set([400, 404, 405, 406, 410, 413, 415, 421, 422]);
/** These are about the credentials or the load, whatever the body says. */
const OF_HTTP = new Set([401, 403, 407, 429]);
const UNKNOWN_SESSION =
  /\b(?:no valid|no active|missing|invalid|unknown|expired|no transport found for) (?:or \w+ )?(?:mcp[ -])?session|\bsession(?:[ _-]?id)? (?:has |is |was |been )*(?:not found|expired|terminated|invalid|unknown|header is required)|\bserver not initialized|\bcould not find session/i;
/** The codes that transports refuse with. A method's own error may speak of a session too. */
const OF_A_TRANSPORT = new Set<unknown>([-32000, -32001, -32600]);

export interface Reply extends OpenReply {
  readonly node: Node;
  /** The credentials that its request carried. */
  readonly shown: Shown | undefined;
  readonly url: string;
  /** Why its redirect was not followed. */
  readonly unfollowed?: string | undefined;
}

export const isEventStream = ({ headers }: Reply): boolean =>
  /^\s*text\/event-stream\s*(?:;|$)/i.test(headers['content-type'] ?? '');

/** The messages in a body or an event, with no credential that they echo. */
export function messagesIn(text: string, { shown }: Pick<Reply, 'shown'>): Message[] {
  const hidden = shown?.conceal(text) ?? text;
  let parsed = parseMessages(hidden, MAX_BATCH);
  if (hidden !== text && !Array.isArray(parsed) && parsed.type === 'invalid') {
    // A secret that is all digits has matched a number.
    parsed = parseMessages(
      text.replace(JSON_STRING, (each) => shown!.conceal(each)),
      MAX_BATCH,
    );
  }
  return Array.isArray(parsed) ? parsed : [parsed];
}

/** The whole body. Rejects with an `RpcError`. */
export async function readText(reply: Reply): Promise<string> {
  const { node, body } = reply;
  const limit = node.config.max_body_size;
  const bytes = await readUpTo(body, limit);
  if (bytes.length > limit) throw oversized(node);
  if (!body.complete) throw connectionLost(node, body.errored);
  const encoding = reply.headers['content-encoding'];
  try {
    const text = (encoding ? await decodeContent(encoding, bytes, limit) : bytes).toString();
    return text.startsWith('\ufeff') ? text.slice(1) : text;
  } catch (error) {
    if (!(error instanceof CodecError)) throw error;
    throw frameworkError(
      Code.ClientDecode,
      `Cannot decode the reply of ${node.config.name}: ${error.message}.`,
    );
  }
}

export interface EventReader {
  event(fields: EventFields): void;
  /** An event has grown over `max_body_size`. It may never end. */
  oversized?(): void;
  /** Such an event has ended. `members` are the top level of its message, if it was one. */
  dropped(members: Params | undefined): void;
}

/** Resolves when the stream has ended or broken. An event that was cut off is dropped. */
export async function readEvents({ node, body, headers }: Reply, reader: EventReader): Promise<void> {
  const limit = node.config.max_body_size + FIELDS_SIZE;
  let outline: Outline | undefined;
  const splitter = new EventSplitter(
    () => limit,
    ({ text }) => {
      if (outline) reader.dropped(outline.read());
      else reader.event(fieldsOf(text));
      outline = undefined;
    },
    (piece) => {
      if (outline) return outline.add(Buffer.from(piece));
      (outline = new Outline()).add(Buffer.from(fieldsOf(piece).data ?? ''));
      reader.oversized?.();
    },
  );
  if (!/^(?:identity)?$/i.test(headers['content-encoding'] ?? '')) {
    body.destroy();
    throw unreadableReply(node, 'its stream is compressed, though the request ruled that out.');
  }
  if (body.destroyed) return;
  await new Promise((end) => body.on('close', end).on('data', (chunk: Buffer) => splitter.add(chunk)));
}

export const oversized = (node: Node): RpcError =>
  new OversizedReply(node, `it is over the limit of ${node.config.max_body_size} bytes (max_body_size).`);

/** For a success that holds no MCP, such as a proxy's login page. */
export function notMcp({ node, status, headers, shown }: Reply, text: string, expected: string): RpcError {
  const type = start(headers['content-type'] ?? 'no Content-Type', 100);
  const words = wordsOf(shown?.conceal(text) ?? text);
  const body = words === '' ? 'no body' : `this body: ${start(words, MAX_QUOTED)}`;
  return unreadableReply(node, `it is not ${expected}. It has HTTP status ${status}, ${type} and ${body}`);
}

/** A reply whose status is no success. */
export interface Refusal {
  /** A `NotDelivered` if the status shows that nothing ran. */
  readonly error: RpcError;
  /** The JSON-RPC error in its body, if that is the answer to the request. */
  readonly response: Response | undefined;
  /** Whether its body says that the session is unknown. */
  readonly namesSession: boolean;
  /** Whether it means so, for a request that named a session. */
  readonly isSessionGone: boolean;
}

/** `id` is that of the request, if it was one, and `hasEffects` says that it must not run twice. It never rejects. */
export async function readRefusal(reply: Reply, id?: number, hasEffects = false): Promise<Refusal> {
  const { node, status, shown } = reply;
  const conceal = (text: string): string => shown?.conceal(text) ?? text;
  const bytes = await readUpTo(reply.body, FAILURE_SIZE);
  const body = await decodeContent(reply.headers['content-encoding'] ?? '', bytes, FAILURE_SIZE).catch(
    () => NO_BODY,
  );
  const text = body.toString();
  const [first] = messagesIn(text, reply);
  const given = first?.type === 'response' && isObject(first.error) ? first : undefined;
  const isOwn = id !== undefined && given?.id === id;
  const isOfMethod =
    isOwn &&
    (!OF_A_TRANSPORT.has((given.error as { code?: unknown }).code) ||
      (hasEffects && !/session|initialized/i.test(text)));
  const isClients = status >= 400 && status < 500;
  const namesSession = isClients && !isOfMethod && UNKNOWN_SESSION.test(text);
  const { location } = reply.headers;
  const headers = { ...reply.headers, location: location && conceal(location) };
  const { config } = node;
  const failure = restError(config, { status, headers, body }, conceal, reply.unfollowed);
  const where = status === 404 || status === 405 ? ` for ${new URL(reply.url).pathname}` : '';
  const message = failure.message.replace(/(?<=HTTP status [^.]*)\./, () => `${conceal(where)}.`);
  const isAnswer = id !== undefined && given !== undefined && !OF_HTTP.has(status) && (isOwn || isClients);
  return {
    error: NOT_RUN.has(status) ? new NotDelivered(message, status) : failure,
    response: isAnswer ? { ...given, id } : undefined,
    namesSession,
    isSessionGone: namesSession || ((status === 404 || status === 410) && !isOfMethod),
  };
}

/** What came before the body ended, broke or passed `limit`. */
function readUpTo(body: Readable, limit: number): Promise<Buffer> {
  const chunks = new Chunks();
  return new Promise((resolve) => {
    if (body.destroyed) return resolve(NO_BODY);
    body.on('close', () => resolve(chunks.take()));
    body.on('data', (chunk: Buffer) => {
      chunks.add(chunk);
      if (chunks.size > limit) body.destroy();
    });
  });
}
