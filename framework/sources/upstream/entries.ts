// The members that the entries of all lists have. A client that cannot parse one entry drops its whole list.
import type { ToolOptions } from '../../method/definition.ts';
import { wasNumber } from '../../schema/numbers.ts';

/** Deeper entries overflow the parsers of some clients. */
const MAX_DEPTH = 100;
const LONE_SURROGATE = /\p{Surrogate}/gu;
const COMMON = ['name', 'title', 'description', 'icons', '_meta'];

interface Shown extends Pick<ToolOptions, 'title' | 'description' | 'icons' | 'meta'> {
  /** The members that are neither common nor `known`. */
  readonly unknown: Record<string, unknown>;
}

/** Icons and `_meta` are checked as any method's are, when the catalog is made. */
export function shownOf(listed: object, known: readonly string[], warn: (fault: string) => void): Shown {
  const { title, description, icons, _meta: meta } = listed as Record<string, never>;
  const others = Object.entries(listed).filter(([key]) => !COMMON.includes(key) && !known.includes(key));
  const options = {
    title: textOf(title, 'title', warn),
    description: textOf(description, 'description', warn),
    icons: icons ?? undefined,
    meta: meta ?? undefined,
  };
  return { ...(options as Omit<Shown, 'unknown'>), unknown: Object.fromEntries(others) };
}

/** Null counts as absent. */
export function textOf(value: unknown, member: string, warn: (fault: string) => void): string | undefined {
  if (typeof value === 'string') return value;
  if (value !== undefined && value !== null) warn(`its ${member} is not text, and is left out`);
  return undefined;
}

/**
 * The entry in a form that every client can parse, or undefined if it is nested too deep. A lone surrogate is replaced. A number that
 * was read as text for its many digits, such as the `maximum` of a 64-bit integer, is a number again.
 */
export function readable<T extends object>(listed: T, warn: (fault: string) => void): T | undefined {
  // Only what changes is copied, which is nearly always nothing.
  const copy = (value: unknown, depth: number): unknown => {
    if (typeof value === 'string') return value.replace(LONE_SURROGATE, '\ufffd');
    if (typeof value !== 'object' || value === null) return value;
    if (depth === MAX_DEPTH) throw new RangeError();
    let changed = false;
    const members = Object.keys(value).map((key) => {
      const given = (value as Record<string, unknown>)[key];
      const pair = [copy(key, 0), wasNumber(value, key) ? finite(Number(given)) : copy(given, depth + 1)];
      changed ||= pair[0] !== key || pair[1] !== given;
      return pair;
    });
    if (!changed) return value;
    return Array.isArray(value) ? members.map(([, member]) => member) : Object.fromEntries(members);
  };
  try {
    return copy(listed, 0) as T;
  } catch {
    warn(`it is nested over ${MAX_DEPTH} deep, and is left out`);
    return undefined;
  }
}

const finite = (value: number): number => Math.max(-Number.MAX_VALUE, Math.min(value, Number.MAX_VALUE));
