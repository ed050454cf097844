import type { Caller } from '../../auth/caller.ts';
import type { CallKind } from '../../call/call.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import type { Catalog } from '../catalog.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';

/** How one JSON-RPC method is served. */
export interface Handler {
  /** Set if the method exists in stateless requests alone, or in sessions alone. */
  only?: 'stateless' | 'session';
  kind?: CallKind;
  /** The declaration that the request names. Its scopes, filters and timeout apply. */
  target?(catalog: Catalog, params: Params, caller: Caller | undefined): ServedMethod | undefined;
  /** Declarations other than a target whose scopes the caller needs. */
  needs?(catalog: Catalog, params: Params, caller: Caller | undefined): ServedMethod[];
  /** Returns the result that filters see. `input` is what they passed on: a tool's arguments, or else `params`. */
  run(operation: Operation, input: any): unknown;
  /** Completes what a filter returned in place of the result, as `run` would have. */
  fromFilter?(operation: Operation, value: unknown): unknown;
  /** What a success waits for once the filters have ended, and so hold no connection. It must not reject. */
  beforeAnswer?(operation: Operation): Promise<void> | undefined;
  /** The JSON of the result, where that is not simply what `run` returned. */
  encode?(operation: Operation, value: unknown): string;
  /** With `encode`, the `_meta` of the result. */
  meta?(value: unknown): object | undefined;
}
