// Which redirects are followed. The target alone decides where a request and its credentials go.
import { unescape } from 'node:querystring';
import type { HttpReply } from '../http-link.ts';

const MAX_REDIRECTS = 5;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
/** What a URL's parser leaves alone, and a server that decodes first would climb with. */
const CLIMBS = /[/\\]\.\.(?:[/\\;]|$)/;

export interface Redirected {
  /** The request's URL, without its credentials. */
  readonly url: string;
  readonly basePath: string;
  readonly isRead: boolean;
  /** The redirects that were followed before this one. */
  readonly followed: number;
}

/** Where to send the request next, or why it is not sent on. Undefined if the reply is no redirect. */
export function redirectOf(
  { status, headers }: Omit<HttpReply, 'body'>,
  request: Redirected,
): URL | string | undefined {
  const { location } = headers;
  if (!REDIRECTS.has(status) || location === undefined) return undefined;
  if (!request.isRead) return 'a write is never sent twice';
  // A header's bytes come as Latin-1.
  const reference = location.replace(
    /[\x80-\xff]/g,
    (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`,
  );
  if (!URL.canParse(reference, request.url)) return 'its Location is not a URL';
  const next = new URL(reference, request.url);
  if (next.origin !== new URL(request.url).origin || next.protocol === 'blob:')
    return 'it leads to another origin';
  // A gateway may serve other people's APIs beside this one.
  if (!`${next.pathname}/`.startsWith(`${request.basePath}/`) || CLIMBS.test(unescape(next.pathname)))
    return 'it leads outside the base path';
  return request.followed < MAX_REDIRECTS ? next : `it came after ${MAX_REDIRECTS} others`;
}
