// Numbers as their decimal digits say, where a double says something else.

/** `digits` × 10^`exponent`, without the sign. `digits` has no zero at either end, so it is empty for 0. */
function decimalOf(text: string): { digits: string; exponent: number } {
  const [, whole = '', fraction = '', power = '0'] = /^-?(\d*)\.?(\d*)(?:e(.*))?$/i.exec(text) ?? [];
  const all = (whole + fraction).replace(/^0+/, '');
  let end = all.length;
  while (all[end - 1] === '0') end--;
  return { digits: all.slice(0, end), exponent: Number(power) - fraction.length + all.length - end };
}

/**
 * Whether a double can stand for the JSON number `text`. It cannot if the number is out of range, would become a
 * whole number that it is not, or would lose digits before its point. Other rounding is what floating point means.
 */
export function fitsDouble(text: string): boolean {
  const number = Number(text);
  if (!Number.isInteger(number)) return Number.isFinite(number);
  if (!Number.isSafeInteger(number) && /e/i.test(text)) return true;
  const written = String(number);
  return written === text || decimalOf(written).digits === decimalOf(text).digits;
}

/** Division alone would say that 19.99 is no multiple of 0.01. */
export function isMultiple(value: number | bigint, divisor: number): boolean {
  const quotient = typeof value === 'bigint' ? NaN : value / divisor;
  if (Number.isSafeInteger(quotient) && (quotient !== 0 || value === 0)) return true;
  const [a, b] = [decimalOf(String(value)), decimalOf(String(divisor))];
  if (a.exponent < b.exponent) return false;
  // Further tens add only the factors 2 and 5, of which 17 digits hold fewer than 64.
  const tens = 10n ** BigInt(Math.min(a.exponent - b.exponent, 64));
  return (BigInt(a.digits) * tens) % BigInt(b.digits) === 0n;
}

/**
 * Only a long number or a long exponent can change, which rules out nearly every text. With the sixteen digits spelled
 * out, V8 skips through a text instead of trying each position.
 */
const MAY_CHANGE = new RegExp(`${'[\\d.]'.repeat(16)}|\\d[eE][\\d+-]\\d\\d`);

const unlessItFits = (number: string): string | undefined => (fitsDouble(number) ? undefined : number);

/**
 * The valid JSON `text` with a string in place of each number that `JSON.parse` would change, or for which `asString`
 * returns one. It is undefined if there is no such number.
 */
export function quoteNumbers(
  text: string,
  asString: (number: string) => string | undefined = unlessItFits,
): string | undefined {
  if (!MAY_CHANGE.test(text)) return undefined;
  const token = /"|-?\d[\d.eE+-]{4,}/g;
  let result = '';
  let copied = 0;
  for (let match = token.exec(text); match !== null; match = token.exec(text)) {
    if (match[0] === '"') {
      let at = token.lastIndex;
      while (text[at] !== '"') at += text[at] === '\\' ? 2 : 1;
      token.lastIndex = at + 1;
      continue;
    }
    const string = asString(match[0]);
    if (string === undefined) continue;
    result += `${text.slice(copied, match.index)}"${string}"`;
    copied = token.lastIndex;
  }
  return copied === 0 ? undefined : result + text.slice(copied);
}

/** Deeper values would overflow the stack of validators and of `JSON.stringify`. */
export const MAX_JSON_DEPTH = 128;

type Members = Record<string | number, unknown>;

/** For each object or list, the keys at which `quoteNumbers` put a string. */
const quotedKeys = new WeakMap<object, Set<string>>();

/**
 * Remembers which strings of `exact` were numbers in its text, as they still are in `rounded`. The request has been given
 * room for its values alone, so the walk copies no list.
 */
export function noteQuoted(exact: unknown, rounded: unknown, depth = 0): void {
  if (typeof exact !== 'object' || exact === null || depth > MAX_JSON_DEPTH) return;
  const [members, twins] = [exact, rounded] as [Members, Members];
  for (const key of Array.isArray(exact) ? exact.keys() : Object.keys(exact)) {
    if (typeof members[key] === typeof twins[key]) noteQuoted(members[key], twins[key], depth + 1);
    else note(exact, String(key));
  }
}

function note(holder: object, key: string): void {
  if (!quotedKeys.get(holder)?.add(key)) quotedKeys.set(holder, new Set([key]));
}

/** Returns `copy`, having noted which of the strings that it has from `original`, at any depth, were numbers. */
export function withNumbersOf<T>(original: unknown, copy: T): T {
  if (original === copy || typeof original !== 'object' || typeof copy !== 'object' || !original || !copy)
    return copy;
  for (const key of Array.isArray(copy) ? copy.keys() : Object.keys(copy)) {
    const member = (copy as Members)[key];
    if (typeof member === 'object') withNumbersOf((original as Members)[key], member);
    else if (wasNumber(original, key) && member === (original as Members)[key]) note(copy, String(key));
  }
  return copy;
}

/** Whether the string at `key` was sent as a number. A copy of `holder` does not know. */
export const wasNumber = (holder: object, key: string | number): boolean =>
  quotedKeys.get(holder)?.has(String(key)) === true;
