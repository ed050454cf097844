// The tools of an upstream that is shown each caller's own credentials, and so is asked for each caller's own list.
import type { Caller } from '../auth/caller.ts';
import type { IncomingRequest } from '../call/request.ts';
import type { RpcError } from '../errors/rpc-error.ts';
import type { MethodDefinition } from './definition.ts';

export interface Lister {
  readonly caller: Caller | undefined;
  readonly incoming: IncomingRequest;
  /** The request's `_meta`, which counts the gateways that it has passed. */
  readonly meta?: Readonly<Record<string, unknown>> | undefined;
}

/** It belongs to one reading of the file, whose entries its definitions' keys point to. */
export interface PersonalSource {
  readonly name: string;
  /** As in `ToolSourceOptions`. */
  readonly ttl: number;
  readonly timeout: number;
  /** Why none of its tools can be called by this request, whichever they are. */
  refusalOf(incoming: IncomingRequest): RpcError | undefined;
  /** What its tools depend on in the file, to compare with another reading's. */
  readonly settings: unknown;
  /** What the upstream is shown of a request beside its caller. Two share a list only if both are equal. */
  shownOf(incoming: IncomingRequest): unknown;
  /** False if no tool of it can have this name. */
  mayHave(name: string): boolean;
  /** Whether the request is the source's own, which has come back to this service. It is logged. */
  isLoop(lister: Lister): boolean;
  list(lister: Lister, signal: AbortSignal): Promise<PersonalTools>;
}

export interface PersonalTools {
  readonly definitions: readonly MethodDefinition<'tool'>[];
  readonly warnings: readonly string[];
}
