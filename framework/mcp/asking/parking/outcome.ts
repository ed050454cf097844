// What a parked call has for a retry, free of any request's id and progress token.
import type { Subject } from '../../../auth/subject.ts';
import type { RunningCall } from '../../../call/call.ts';
import type { ClientLogLevel } from '../../../call/context.ts';
import { Code, frameworkError, type RpcError } from '../../../errors/rpc-error.ts';
import type { ListedValues } from '../../../redact/marked-values.ts';
import { errorMember, McpError } from '../../../transport/mcp/errors.ts';
import { exactJson, type Params } from '../../../transport/mcp/messages.ts';

/** The marked values that stand in a message, which the retry's log must hide too. */
export interface Marked {
  marked?: ListedValues | undefined;
}

export type Notice = Marked &
  (
    | { progress: number; total?: number | undefined; message?: string | undefined }
    | { level: ClientLogLevel; data: unknown; logger?: string | undefined }
  );

interface Failure {
  code: number;
  member: ReturnType<typeof errorMember>;
  status?: number | undefined;
  retryAfter?: number | undefined;
}

/** How a round ends: with the JSON of a result, which may be the next questions, or with a JSON-RPC error. */
export type Outcome = Marked & ({ result: string } | { error: Failure });

/** A retry, as the parked call sees it. */
export interface Follower {
  /** Which notices its client has asked for. */
  readonly progress: boolean;
  readonly level: ClientLogLevel | undefined;
  /** Its token, if a backend exchanges those. */
  readonly subject: Subject | undefined;
  notice(notice: Notice): void;
  /** Takes the JSON of an `Outcome`, once. */
  settle(outcome: string): void;
  /** In place of that, if the parked call cannot be reached. */
  fail?(error: RpcError): void;
}

/** Gives a round its answers and a follower. The returned function ends that, and says whether the client cancelled. */
export type Join = (round: string, answers: Params, follower: Follower) => (cancelled: boolean) => void;

/** Copies of one retry that may wait together, at its call and at each replica. */
export const MAX_COPIES = 8;

export function tooManyCopies(): RpcError {
  const message = 'Too many copies of this request are waiting. Retry in 1 s.';
  return frameworkError(Code.Overload, message, { status: 429, retryAfter: 1000 });
}

export function markedIn(call: RunningCall, text: () => string): ListedValues | undefined {
  const { marked } = call.incoming;
  return marked && !marked.isEmpty ? marked.within([text()]).list() : undefined;
}

export function success(result: string, call: RunningCall): string {
  return JSON.stringify({ result, marked: markedIn(call, () => result) } satisfies Outcome);
}

export function failure(error: RpcError, call?: RunningCall): string {
  const { code, type, retryAfter } = error;
  const member = errorMember(error);
  return exactJson({
    error: { code, member, status: type === 'framework' ? error.status : undefined, retryAfter },
    marked: call && markedIn(call, () => JSON.stringify(member)),
  } satisfies Outcome);
}

/** A failure that is sent just as the parked call would have sent it. */
export class RelayedError extends McpError {
  override readonly retryAfter: number | undefined;

  constructor({ code, member, status, retryAfter }: Failure) {
    super(code, member.code, member.message, status, member.data);
    this.retryAfter = retryAfter;
  }
}
