import { ARRAY, BOOLEAN, NULL, NUMBER, OBJECT } from './cases.ts';
import type { Plan } from './plan.ts';

const JSON_NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/;
const JSON_BOOLEAN = /^(?:true|false)$/i;
const DATE_TIME = /^(\d{4}-\d\d-(\d\d))[Tt ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:[Zz]|[+-]\d\d:\d\d)$/;
// Reading a bigint takes more than linear time.
const DIGITS = /^-?\d{1,1000}$/;

export function acceptsText(plan: Plan, text: string): boolean {
  return plan.anyString || plan.constants.has(text);
}

/** The Date or bigint that `text` is the published form of, or else `text`. */
export function revive(plan: Plan, text: string): unknown {
  if (plan.bigint && DIGITS.test(text)) return BigInt(text);
  const parts = plan.date ? DATE_TIME.exec(text) : null;
  // Date would read 30 February as a day in March.
  if (parts === null || new Date(parts[1]!).getUTCDate() !== Number(parts[2])) return text;
  const date = new Date(text);
  return Number.isNaN(date.getTime()) ? text : date;
}

/** The null, number or boolean that `text` spells, if `plan` accepts that type, or else `text`. */
export function readScalar({ types }: Plan, text: string): unknown {
  if ((types & NUMBER) !== 0 && JSON_NUMBER.test(text)) {
    const number = Number(text);
    return Math.abs(number) <= Number.MAX_SAFE_INTEGER ? number : text;
  }
  if ((types & BOOLEAN) !== 0 && JSON_BOOLEAN.test(text)) return text.length === 4;
  return (types & NULL) !== 0 && text === 'null' ? null : text;
}

/** The array or object that `text` spells, if `plan` accepts that type, or else `text`. */
export function readJson({ types }: Plan, text: string): unknown {
  const first = text.trimStart()[0];
  if ((types & (first === '[' ? ARRAY : first === '{' ? OBJECT : 0)) === 0) return text;
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
