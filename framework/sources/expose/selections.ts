// What each entry of `mcp.expose` came to, for `berth check`.
import type { ExposeEntry } from './offers.ts';

export interface Selection {
  backend: string;
  /** How many methods the backend has. */
  offered: number;
  /** `names` are the backend's own. One that is not `read_only` may write. */
  tools: { name: string; names: readonly string[]; read_only: boolean }[];
  left_out: { names: readonly string[]; reason: string; fix: string }[];
  /** Set for an MCP server that has not been asked, so that nothing is known of its lists. */
  unchecked?: true;
}

/** Each reading of the file has entries of its own, so a generation finds what it serves. */
export const selections = new WeakMap<ExposeEntry, Selection>();
