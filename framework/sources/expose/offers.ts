// What a backend of any protocol offers to `mcp.expose`.
import type { ToolAnnotations } from '@modelcontextprotocol/server';
import type { KeyPath } from '../../config/config.ts';
import type { McpConfig } from '../../config/schema/mcp.ts';
import type { MethodDefinition } from '../../method/definition.ts';

export type ExposeEntry = McpConfig['expose'][number];

export interface Offer {
  /** The backend's own names for it, which globs match. Messages use the first. */
  readonly names: readonly string[];
  readonly tags: readonly string[];
  readonly readOnly: boolean;
  /** Why it cannot be a tool, if so. */
  readonly obstacle?: { message: string; fix: string } | undefined;
  /** Its tool's name unless the file gives one. Two that are selected with one name are an error. */
  toolName(prefix: string): string;
}

/** An offer that is selected, with what the file says of it. */
export interface Chosen<T extends Offer> {
  readonly offer: T;
  /** Its value of `methods[].method`. Undefined if the file does not name it. */
  readonly method: string | undefined;
  readonly name: string;
  readonly description: string | undefined;
  readonly annotations: ToolAnnotations | undefined;
  /** Where the file selects it, below the service. Its definition must have this `key`, which finds the entry's `policy`. */
  readonly key: KeyPath;
}

export interface Offers<T extends Offer = Offer> {
  readonly all: readonly T[];
  /** By a value of `methods[].method`. */
  find(method: string): T | undefined;
  /** Set where `find` tells namesakes apart, as it does an upstream's tool and prompt. */
  readonly isFoundByKind?: boolean;
  /** For a backend where a glob is not to be tried on all the `names` of an offer. */
  namesFor?(offer: T, glob: string, use: 'include' | 'exclude'): readonly string[];
  /**
   * In the order of `chosen`. `leaveOut` is for an obstacle that shows when the tool is made. It is an error if the
   * file names that method.
   */
  tools(
    chosen: readonly Chosen<T>[],
    leaveOut: (chosen: Chosen<T>, message: string, fix: string) => void,
  ): MethodDefinition[];
}
