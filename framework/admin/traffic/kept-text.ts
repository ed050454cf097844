import { start } from '../../runtime/text.ts';

/** Below the length at which MCP cuts a client's name, so that such a name is known to be cut. */
export const MAX_NAME = 96;
export const MAX_TEXT = 2048;

/**
 * The start of a text, in memory of its own. V8 makes a slice a view that keeps its whole parent alive, but it
 * copies a concatenation before slicing that. One character beyond `limit` stays, to show that there were more.
 */
export function keep(text: string, limit: number): string {
  return ` ${text.length > limit ? text.slice(0, limit + 1) : text}`.slice(1);
}

/** Like `keep`, without the copy for a text that fits. Only for one that is no slice of a longer one. */
export function keepWhole(text: string | undefined, limit: number): string | undefined {
  return text === undefined || text.length <= limit ? text : keep(text, limit);
}

export function recall(kept: string, limit: number): { text: string; cut: boolean } {
  return { text: start(kept, limit), cut: kept.length > limit };
}
