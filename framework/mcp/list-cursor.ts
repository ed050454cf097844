// The cursor of `resources/list` once it has reached the templates. It holds all that any replica needs to go on.
import { createHash } from 'node:crypto';
import { invalidParams } from '../transport/mcp/errors.ts';

/** Of a cursor that a template's `list` returns. */
export const MAX_OWN_CURSOR = 1024;
const MAX_CURSOR = 32_768;
/** Names the format's version. */
const PREFIX = 'list1-';

/** A client may have written any of it. */
export interface ListPosition {
  /** The URI template, as declared. */
  template: string;
  /** What its `list` is called with. */
  cursor?: string | undefined;
  /** The fingerprint of the last URI that was sent, if `page_size` cut that page. */
  after?: string | undefined;
  /** How many of its pages came before. */
  pages?: number | undefined;
  /** The fingerprint of an earlier cursor. Meeting it again shows a cycle. */
  seen?: string | undefined;
}

export const fingerprint = (text: string): string =>
  createHash('sha256').update(text).digest('base64url').slice(0, 12);

export const isListCursor = (cursor: unknown): cursor is string =>
  typeof cursor === 'string' && cursor.startsWith(PREFIX);

export function encodeCursor({ template, cursor, after, pages, seen }: ListPosition): string {
  return PREFIX + Buffer.from(JSON.stringify({ template, cursor, after, pages, seen })).toString('base64url');
}

export function decodeCursor(text: string): ListPosition {
  const position = text.length <= MAX_CURSOR ? parse(text) : undefined;
  const { template, cursor, after, pages = 0, seen } = position ?? {};
  const isText = (part: unknown): boolean =>
    part === undefined || (typeof part === 'string' && part !== '' && part.length <= MAX_OWN_CURSOR);
  const sound = typeof template === 'string' && [cursor, after, seen].every(isText);
  if (sound && Number.isSafeInteger(pages) && pages >= 0 && encodeCursor(position!) === text)
    return position!;
  throw invalidParams('The cursor is not one that this server gave.');
}

function parse(text: string): ListPosition | undefined {
  try {
    return JSON.parse(Buffer.from(text.slice(PREFIX.length), 'base64url').toString()) as ListPosition;
  } catch {
    return undefined;
  }
}

/** The position of the page at `cursor`, or undefined if the list has been there before. This is Brent's algorithm. */
export function advance(from: ListPosition, cursor: string): ListPosition | undefined {
  const print = fingerprint(cursor);
  if (cursor === from.cursor || print === from.seen) return undefined;
  const pages = (from.pages ?? 0) + 1;
  return { template: from.template, cursor, pages, seen: (pages & (pages - 1)) === 0 ? print : from.seen };
}
