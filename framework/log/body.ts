import { utf8Text } from '../runtime/text.ts';

export interface Body {
  /** May be just the start of the body. */
  text: string;
  /** The whole body's size in bytes. */
  size: number;
}

export const textBody = (text: string): Body => ({ text, size: Buffer.byteLength(text) });

const BINARY_TYPE =
  /^(?:image\/(?!svg)|audio\/|video\/|font\/|multipart\/|application\/(?:octet-stream|pdf|zip|gzip|grpc|pb\b|(?:x-)?proto))/i;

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
  const text = head.length < size ? utf8Start(head) : utf8Text(head);
  return text === undefined || text.includes('\0') ? new DescribedBody('binary', size) : { text, size };
}

/** Like `utf8Text`, for bytes whose last character may be incomplete. That one is left out. */
function utf8Start(bytes: Buffer): string | undefined {
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes, { stream: true });
  } catch {
    return undefined;
  }
}

/** The longest start of `text` that takes at most `limit` bytes. */
export function fitBytes(text: string, limit: number): string {
  if (text.length * 3 <= limit || Buffer.byteLength(text) <= limit) return text;
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(limit)).read);
}

const MIN_RUN = 256;

const ALPHABET = new Uint8Array(128).map((_, code) => Number(/[\w+/-]/.test(String.fromCharCode(code))));
const inAlphabet = (text: string, at: number): boolean => ALPHABET[text.charCodeAt(at)] === 1;

/** Replaces long base64 runs. Any such run covers one of every `MIN_RUN` positions, so few others are read. */
export function omitBase64(text: string): string {
  let out = '';
  let copied = 0;
  for (let probe = MIN_RUN - 1; probe < text.length; probe += MIN_RUN) {
    let from = probe;
    let to = probe;
    while (to < text.length && inAlphabet(text, to)) to++;
    if (to === probe) continue;
    while (from > copied && inAlphabet(text, from - 1)) from--;
    if (text[from - 1] === '\\') from += text[from] === 'u' ? 5 : 1;
    probe = to;
    if (to - from < MIN_RUN || !/[A-Z]/.test(text.slice(from, to))) continue;
    out += `${text.slice(copied, from)}[base64 omitted]`;
    copied = to;
    while (text[copied] === '=') copied++;
  }
  return copied === 0 ? text : out + text.slice(copied);
}
