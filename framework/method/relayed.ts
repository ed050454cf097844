// The mark on a definition that is another MCP server's. Nothing that such a server says may refuse a method set.
import type { Context } from '../call/context.ts';
import type { Kind, MethodDefinition } from './definition.ts';

export interface Relayed {
  readonly backend: string;
  /** The upstream's own name for it. */
  readonly name: string;
  /** Members that go last into its entry of a list, such as those that no option stands for. */
  readonly listed: object;
  /** Answers `completion/complete` for a prompt or a template. */
  readonly complete?:
    ((params: Record<string, unknown>, ctx: Context) => Promise<Record<string, unknown>>) | undefined;
}

/** A spread copies it, and the check of options does not see it. */
export const RELAYED = Symbol('relayed');

export type RelayedDefinition<K extends Kind> = MethodDefinition<K> & { readonly [RELAYED]: Relayed };

export const relayedOf = (definition: object): Relayed | undefined =>
  (definition as { [RELAYED]?: Relayed })[RELAYED];
