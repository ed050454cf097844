import { STATUS_CODES } from 'node:http';
import type { BackendConfig } from '../../config/config.ts';
import { isPersonal } from '../../config/credential-values.ts';
import { start } from '../../runtime/text.ts';
import { plainTextHint } from '../hints.ts';
import type { HttpReply } from '../http-link.ts';
import { HttpStatusError } from '../http-status-error.ts';
import { bodyOf, plainText } from './reply-body.ts';

/** Bytes that are read of a failure's body. */
export const FAILURE_SIZE = 64 * 1024;
/** Characters of a body or a header in the message. */
const MAX_QUOTED = 2000;
/** What a challenge says of why. The rest tells where to sign in, which is nothing for this server's callers to do. */
const REASON = /\b(?:error|error_description|scope)=(?:"[^"]*"|[^\s,"]+)/g;
const MAX_RETRY_AFTER = 2 ** 31 - 1;

/**
 * A REST backend's refusal. Its status is the `code` and never the `status`, which would become that of this server's
 * own answer: a client would then sign in again, or back off from everything.
 */
export function restError(
  config: BackendConfig,
  reply: HttpReply,
  conceal: (text: string) => string,
  unfollowed: string | undefined,
): HttpStatusError {
  const { status, headers } = reply;
  const retryAfter = delayOf(headers['retry-after']);
  const body = conceal(reply.body.length < FAILURE_SIZE ? textOf(reply) : withoutLastWord(textOf(reply)));
  let summary = `${config.name} answered with HTTP status ${`${status} ${STATUS_CODES[status] ?? ''}`.trim()}.`;
  if (status === 401) {
    summary += isPersonal(config.credentials)
      ? ' It refused the credentials that were sent for you.'
      : ' It refused the gateway, not your token.';
  }
  const reason = conceal(headers['www-authenticate'] ?? '')
    .match(REASON)
    ?.join(', ');
  if (unfollowed) summary += ` The redirect was not followed, since ${unfollowed}.`;
  const lines = [
    summary + plainTextHint(config, status, reply.body),
    retryAfter !== undefined && `Retry-After: ${Math.ceil(retryAfter / 1000)} s`,
    reason && `Reason: ${quoted(reason)}`,
    headers.location !== undefined && `Location: ${quoted(headers.location)}`,
    quoted(/html/i.test(headers['content-type'] ?? '') ? wordsOf(body) : body.trim()),
  ];
  const error = new HttpStatusError(
    status,
    lines.filter(Boolean).join('\n'),
    retryAfter === undefined ? {} : { retryAfter },
  );
  // Not enumerable, so that logging the error does not write it twice.
  return Object.defineProperty(error, 'body', { value: body });
}

function textOf(reply: HttpReply): string {
  const body = bodyOf(reply);
  if (body.kind !== 'bytes') return body.kind === 'empty' ? '' : body.text;
  // A text that was cut, or has a few stray bytes, still tells why.
  return plainText(Buffer.from(reply.body.toString())) ?? `(${reply.body.length} bytes of ${body.type})`;
}

/** A cut may have fallen inside a credential, whose start would not be recognised. */
function withoutLastWord(text: string): string {
  let end = text.length;
  while (end > 0 && /[\w%+./=~\\-]/.test(text[end - 1]!)) end--;
  return end > 0 ? text.slice(0, end) : text;
}

const quoted = (text: string): string =>
  text.length > MAX_QUOTED ? `${start(text, MAX_QUOTED)}… (cut)` : text;

/** A gateway's error page would otherwise fill the message with its styles. */
export function wordsOf(page: string): string {
  if (!/^\s*<(?:!doctype|html)/i.test(page)) return page.trim();
  return page
    .replace(/<(script|style|svg)\b.*?(?:<\/\1>|$)|<[^<>]*>/gis, ' ')
    .replace(/\s+/g, ' ')
    .trim();
}

/** `Retry-After` has seconds or a date. */
function delayOf(header: string | undefined): number | undefined {
  if (header === undefined) return undefined;
  const isSeconds = /^\d+(?:\.\d+)?$/.test(header);
  const delay = isSeconds
    ? Number(header) * 1000
    : header.endsWith(' GMT')
      ? Date.parse(header) - Date.now()
      : NaN;
  return Number.isNaN(delay) ? undefined : Math.min(Math.max(0, Math.ceil(delay)), MAX_RETRY_AFTER);
}
