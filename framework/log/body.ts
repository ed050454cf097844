import { isUtf8 } from 'node:buffer';

export interface Body {
  /** May be just the start of the body. */
  text: string;
  /** The whole body's size in bytes. */
  size: number;
}

export const textBody = (text: string): Body => ({ text, size: Buffer.byteLength(text) });

const BINARY_TYPE =
  /^(?:image\/(?!svg)|audio\/|video\/|font\/|multipart\/|application\/(?:octet-stream|pdf|zip|gzip|grpc|pb\b|(?:x-)?proto))/i;

/** The length of `bytes` without a last character that is incomplete. */
function wholeCharacters(bytes: Buffer): number {
  for (let back = 1; back <= 3 && back <= bytes.length; back++) {
    const byte = bytes[bytes.length - back] ?? 0;
    if (byte < 0x80) break;
    if (byte >= 0xc0)
      return back < (byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2) ? bytes.length - back : bytes.length;
  }
  return bytes.length;
}

/** Stands for a body that is not shown, so it is neither cut nor called truncated. */
export class DescribedBody implements Body {
  readonly text: string;

  constructor(
    kind: string,
    readonly size: number,
  ) {
    this.text = `[${/^[\w./+-]{1,64}/.exec(kind)?.[0] ?? 'binary'}, ${size} bytes]`;
  }
}

/**
 * `head` is the start of a body of `size` bytes. Compressed, binary and multipart bodies, whose secrets
 * could not be found, become a description.
 */
export function bodyOf(
  head: Buffer,
  size: number,
  { contentType, contentEncoding }: { contentType?: string; contentEncoding?: string },
): Body {
  if (size === 0) return { text: '', size };
  if (contentEncoding && contentEncoding.toLowerCase() !== 'identity')
    return new DescribedBody(contentEncoding, size);
  if (contentType && BINARY_TYPE.test(contentType)) return new DescribedBody(contentType, size);
  const bytes = head.length < size ? head.subarray(0, wholeCharacters(head)) : head;
  const text = bytes.toString();
  if (text.includes('\0') || (text.includes('\ufffd') && !isUtf8(bytes)))
    return new DescribedBody('binary', size);
  return { text, size };
}

/** The longest start of `text` that takes at most `limit` bytes. */
export function fitBytes(text: string, limit: number): string {
  if (text.length * 3 <= limit || Buffer.byteLength(text) <= limit) return text;
  const bytes = Buffer.from(text).subarray(0, limit);
  return bytes.toString('utf8', 0, wholeCharacters(bytes));
}
