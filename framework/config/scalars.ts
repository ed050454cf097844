// The ways to write a number, a duration, a size, a flag and a choice.
import type { Shape } from './schema/shape.ts';

const DECIMAL = String.raw`(?:\d+(?:\.\d*)?|\.\d+)`;
const TIME_UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const TIME_PART = `(${DECIMAL}) ?(ms|s|m|h|d) ?`;
const SIZE_UNITS = ['', 'k', 'm', 'g'];

/** In lower case and without anchors. The editor schema shares them. */
export const FORMS = {
  number: `[-+]?(?:0x[0-9a-f_]+|0o[0-7_]+|0b[01_]+|(?:\\d[\\d_]*(?:\\.[\\d_]*)?|\\.\\d+)(?:e[-+]?\\d+)?)`,
  ms: `[-+]?(?:${TIME_PART})+`,
  bytes: `(${DECIMAL}) ?(?:([kmg])(?:i?b)?|b)`,
  flag: 'true|yes|y|on|false|no|n|off',
};

const whole = (form: string): RegExp => new RegExp(`^(?:${form})$`);
const [NUMBER, DURATION, SIZE, FLAG] = [
  whole(FORMS.number),
  whole(FORMS.ms),
  whole(FORMS.bytes),
  whole(FORMS.flag),
];

interface Reading {
  value: string | number | boolean;
  /** Why the value may not be what its writer meant, and how to write it plainly. */
  doubt?: string;
}

/** Returns nothing when the text is not of that shape. */
export function readScalar(written: string, shape: Shape): Reading | undefined {
  if (shape.kind === 'text') return { value: written };
  const text = written.trim().toLowerCase();
  if (shape.kind === 'flag' || shape.orFlag)
    return FLAG.test(text) ? { value: /^(?:t|y|on)/.test(text) } : undefined;
  if (shape.kind === 'choice') return readChoice(text, shape);
  if (NUMBER.test(text)) return readNumber(text, shape.kind === 'integer');
  if (shape.unit === 'ms' && DURATION.test(text)) return { value: milliseconds(text) };
  const size = shape.unit === 'bytes' ? SIZE.exec(text) : null;
  if (!size) return undefined;
  return { value: Math.round(Number(size[1]) * 1024 ** SIZE_UNITS.indexOf(size[2] ?? '')) };
}

function readChoice(text: string, { choices, aliases = {}, fallback }: Shape): Reading | undefined {
  const value = Object.hasOwn(aliases, text) ? aliases[text] : choices.find((choice) => choice === text);
  if (value !== undefined) return { value };
  return fallback === undefined
    ? undefined
    : { value: fallback, doubt: `Choose from: ${choices.join(', ')}.` };
}

/** As tRPC-Go's YAML library does: a leading 0 means octal, and an integer drops its fraction. */
function readNumber(text: string, integer: boolean): Reading | undefined {
  const digits = text.replaceAll(/^[-+]|_/g, '');
  const octal = /^0[0-7]+$/.test(digits);
  const exact = (text.startsWith('-') ? -1 : 1) * Number(octal ? `0o${digits}` : digits);
  if (!Number.isFinite(exact)) return undefined;
  const value = (integer ? Math.trunc(exact) : exact) || 0;
  if (value !== exact) return { value, doubt: 'Write a whole number.' };
  if (octal && Math.abs(value) > 7) return { value, doubt: 'Remove the leading 0, which means octal.' };
  return { value };
}

/** Rounds up, because 0 often means "no limit". */
function milliseconds(text: string): number {
  let total = 0;
  for (const [, amount, unit = ''] of text.matchAll(new RegExp(TIME_PART, 'g'))) {
    total += Number(amount) * (TIME_UNITS[unit] ?? 0);
  }
  const rounded = total > 0 ? Math.max(1, Math.round(total)) : 0;
  return text.startsWith('-') ? 0 - rounded : rounded;
}
