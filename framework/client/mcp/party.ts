// The caller's side of a request to an upstream.
import type { ClientInfo, ClientLogLevel } from '../../call/context.ts';
import type { Params } from '../../transport/mcp/messages.ts';

/** `elicitation/create`, `sampling/createMessage` or `roots/list`, as the upstream wrote it. */
export interface UpstreamQuestion {
  readonly method: string;
  readonly params: Params;
  /** Its name in `inputRequests`, from a 2026-07-28 upstream. */
  readonly key?: string | undefined;
}

/** Each function runs in the caller's own async context, from wherever it is called, and none throws. */
export interface Party {
  /** Equal for two requests only if they are known to come from one client. */
  readonly identity: string | undefined;
  readonly capabilities: ClientInfo['capabilities'];
  /** The lowest level of logs that the client wants, if any. */
  readonly logLevel: ClientLogLevel | undefined;
  readonly wantsProgress: boolean;
  progress(progress: number, total?: number, message?: string): void;
  log(level: ClientLogLevel, data: unknown, logger?: string): void;
  /** Resolves with the client's result. It rejects if the client cannot take it or refuses, and when `withdrawn` aborts. */
  ask(question: UpstreamQuestion, withdrawn?: AbortSignal): Promise<Params>;
}
