import type { CallKind } from '../../call/call.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { Round } from '../asking/round.ts';
import type { Catalog } from '../catalog.ts';
import type { Params } from '../messages.ts';
import type { Operation } from '../operation.ts';

/** How one JSON-RPC method is served. */
export interface Handler {
  /** The era that has the method, if just one has. */
  only?: 'stateless' | 'session';
  kind?: CallKind;
  /** The declaration that the request names. Its scopes, filters and timeout apply. */
  target?(catalog: Catalog, params: Params): ServedMethod | undefined;
  /** Declarations other than a target whose scopes the caller needs. */
  needs?(catalog: Catalog, params: Params): ServedMethod[];
  /** Gives the result that filters see. `input` is what they passed on: a tool's arguments, or else `params`. */
  run(operation: Operation, input: any): unknown;
  /** The JSON of the result, where that is not simply what `run` gave. */
  encode?(operation: Operation, value: unknown): string;
}

/** Runs a tool, resource or prompt, which may stop to ask the client. `shape` is skipped when it does. */
export function invoke(
  operation: Operation,
  method: ServedMethod,
  args: unknown,
  shape?: (value: unknown) => unknown,
): Promise<unknown> {
  const run = (): Promise<unknown> => {
    operation.inMethod = true;
    return method.invoke(operation.call, args).then(
      (value) => {
        operation.inMethod = false;
        return shape ? shape(value) : value;
      },
      (error: unknown) => {
        operation.inMethod = false;
        throw error;
      },
    );
  };
  if (operation.session) return run();
  return new Promise((resolve, reject) => {
    operation.suspend = resolve;
    const { requestState, inputResponses } = operation.request.params;
    if (requestState === undefined && inputResponses === undefined) return void run().then(resolve, reject);
    Round.resume(operation)
      .then((round) => {
        operation.round = round;
        return run();
      })
      .then(resolve, reject);
  });
}
