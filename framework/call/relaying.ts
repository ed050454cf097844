// What a call needs of its MCP client in order to stand between that and another MCP server.
import type { RpcError } from '../errors/rpc-error.ts';
import type { ClientLogLevel } from './context.ts';

type Members = Record<string, unknown>;

/** The requests that may end with a question. */
export const MAY_ASK: ReadonlySet<string> = new Set(['tools/call', 'prompts/get', 'resources/read']);

/** `elicitation/create`, `sampling/createMessage` or `roots/list`, as the upstream wrote it. */
export interface UpstreamQuestion {
  readonly method: string;
  readonly params: Members;
  /** Its name in `inputRequests`, from a 2026-07-28 upstream. */
  readonly key?: string | undefined;
}

/** What a 2026-07-28 client carries for an upstream of that revision, inside our own state. */
export interface CarriedState {
  upstream: string;
  state?: string | undefined;
}

export interface Relaying {
  /** Unique to the client's session or connection, if it has one. */
  readonly scope: string | undefined;
  /** The lowest level of logs that the client wants, if any. */
  readonly logLevel: ClientLogLevel | undefined;
  readonly wantsProgress: boolean;
  /** False outside a tool, resource or prompt, where nothing can be asked. */
  readonly inMethod: boolean;
  /** Whether the call has left its request, and goes on as a task. */
  readonly isTask: boolean;
  /** Whether it is a task, or becomes one by itself unless it ends soon. */
  readonly mayBeTask?: boolean;
  /** What the current request of a 2026-07-28 client brings for an upstream. */
  readonly brought: { carried: CarriedState | undefined; answers: unknown };
  /** Error -32021, if a question was refused for a capability that a 2026-07-28 client has not declared. */
  readonly lacked: RpcError | undefined;
  /** Says that work begins which a replay must not repeat. Throws if a replay is under way. */
  preventReplay(): void;
  /** Asks while the method waits, whatever its `askMode`. Resolves with the client's result as it came. */
  relayQuestion(question: UpstreamQuestion, withdrawn?: AbortSignal): Promise<Members>;
  /** Ends the request of a 2026-07-28 client with these questions. The method stops there, and runs again with the answers. */
  handOver(questions: readonly UpstreamQuestion[], carried: CarriedState, meta: unknown): Promise<never>;
  /** The function that tells the client, even after the call, that a URL elicitation is complete. Undefined if it cannot be told. */
  completionOf(elicitationId: string): (() => void) | undefined;
}
