import { randomUUID } from 'node:crypto';
import { utf8Text } from '../runtime/text.ts';
import { CodecError } from './codec-error.ts';

/** A number of 16 digits or more may be beyond 2^53. Digits that open a string do not count. */
const MAY_LOSE_DIGITS = /(?:^|[\s:,[])-?\d{16}/;
const WIDE_INTEGER = /^-?[1-9]\d{15,19}$/;

/** Parses JSON, keeping every digit of a bare integer beyond 2^53 (of up to 20 digits) as `wide` says. */
export function parseJson(body: Buffer, wide: 'string' | 'bigint'): unknown {
  const text = utf8Text(body);
  if (text === undefined) throw new CodecError('the body is not UTF-8');
  try {
    // Parsed as it came even when it is parsed again, so that quoting cannot make bad JSON good.
    const plain: unknown = JSON.parse(text);
    if (!MAY_LOSE_DIGITS.test(text)) return plain;
    const mark = wide === 'string' ? '' : randomUUID();
    const quoted = quoteWideIntegers(text, mark);
    if (quoted.length === text.length) return plain;
    if (wide === 'string') return JSON.parse(quoted);
    return JSON.parse(quoted, (_key, value: unknown) =>
      typeof value === 'string' && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
    );
  } catch (error) {
    // The parser's own text quotes the body.
    const position = /at position \d+/.exec((error as Error).message)?.[0];
    throw new CodecError(`the body is not valid JSON${position === undefined ? '' : ` (${position})`}`);
  }
}

/** JSON text, with a bigint as a decimal string. */
export function stringifyJson(value: unknown): string {
  try {
    return JSON.stringify(value) ?? 'null';
  } catch {
    try {
      return JSON.stringify(value, (_key, item: unknown) => (typeof item === 'bigint' ? String(item) : item));
    } catch {
      throw new CodecError('the value cannot be written as JSON; it may contain itself');
    }
  }
}

/** `text` is valid JSON. */
function quoteWideIntegers(text: string, mark: string): string {
  const token = /"|-?\d[\d.eE+-]{15,}/g;
  let result = '';
  let copied = 0;
  for (let match = token.exec(text); match !== null; match = token.exec(text)) {
    const [found] = match;
    if (found === '"') {
      let at = token.lastIndex;
      while (text[at] !== '"') at += text[at] === '\\' ? 2 : 1;
      token.lastIndex = at + 1;
    } else if (WIDE_INTEGER.test(found) && !Number.isSafeInteger(Number(found))) {
      result += `${text.slice(copied, match.index)}"${mark}${found}"`;
      copied = token.lastIndex;
    }
  }
  return result + text.slice(copied);
}
