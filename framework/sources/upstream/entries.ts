// The members that the entries of all lists have. A client that cannot parse one entry drops its whole list.
import { isObject } from '../../codec/json.ts';
import type { ToolOptions } from '../../method/definition.ts';

/** Deeper entries overflow the parsers of some clients. */
const MAX_DEPTH = 100;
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

export function isTooDeep(value: unknown, left = MAX_DEPTH): boolean {
  if (!isObject(value) && !Array.isArray(value)) return false;
  return left === 0 || Object.values(value).some((member) => isTooDeep(member, left - 1));
}

export const TOO_DEEP = `it is nested over ${MAX_DEPTH} deep, and is left out`;
