import type { IncomingHttpHeaders } from 'node:http';
import type {
  CreateMessageRequestParams,
  CreateMessageResultWithTools,
  Root,
} from '@modelcontextprotocol/server';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Caller } from '../auth/caller.ts';
import type { Metadata } from '../codec/metadata.ts';
import type { Logger } from '../log/logger.ts';
import type { Zod3Schema } from '../schema/schema.ts';
import type { Relaying } from './relaying.ts';

/** An MCP client as it describes itself. */
export interface ClientInfo {
  readonly revision: string;
  readonly name?: string;
  readonly version?: string;
  readonly capabilities: Readonly<Record<string, Record<string, unknown> | undefined>>;
}

export type ClientLogLevel =
  'debug' | 'info' | 'notice' | 'warning' | 'error' | 'critical' | 'alert' | 'emergency';

export interface AskOptions {
  /** Names the question on the wire. */
  key?: string;
  /** The answer is ordinary input, so a client may send it unasked. Never set this on a confirmation. */
  plain?: boolean;
}

export interface FormQuestion<T> extends AskOptions {
  message: string;
  /** An object of strings, numbers, booleans and choices. Without it, the question is a bare confirmation. */
  schema?:
    | StandardSchemaV1<unknown, T>
    | Zod3Schema<T>
    | { readonly [keyword: string]: unknown; '~standard'?: undefined };
}

export interface UrlQuestion extends AskOptions {
  message: string;
  /** A page for the user to visit, for input that must not pass through the client. */
  url: string;
}

export type Answer<T> =
  { action: 'accept'; content: T } | { action: 'decline' | 'cancel'; content?: undefined };

/** Which sides of an RPC stream. */
export interface StreamInfo {
  readonly requests: boolean;
  readonly replies: boolean;
  /** For a filter, before `next`: `hook` sees each streamed reply. It may return another, or throw to end the stream. */
  onReply(hook: (reply: any) => unknown): void;
}

const NO_META = Object.freeze({});

/** One call. It is a class so that a decorated method can name it without `import type`. */
export abstract class Context {
  /** Ties the call to its log lines. */
  abstract readonly requestId: string;
  /** The service's name in the file. */
  abstract readonly service: string;
  /** `mcp`, or the service's `protocol`. */
  abstract readonly protocol: string;
  /** The MCP method, the RPC's name or the URL's path, as the caller sent it. */
  abstract readonly method: string;
  /** The declared tool, resource, prompt or method that is called, if there is one. */
  abstract readonly name: string | undefined;
  /** Aborts on cancellation, timeout and shutdown, with an `RpcError` as its reason. */
  abstract readonly signal: AbortSignal;
  /** When the call times out, in milliseconds since the epoch. */
  abstract readonly deadline: number | undefined;
  abstract readonly caller: Caller | undefined;
  abstract readonly client: ClientInfo | undefined;
  /** The address of the other end of the connection. */
  abstract readonly peer: string;
  /** The HTTP headers of this very request. */
  abstract readonly headers: Readonly<IncomingHttpHeaders>;
  /** From `trpc-trans-info`, a trpc frame or MCP's `_meta`. It is passed on to backends. */
  abstract readonly metadata: Metadata;
  /** For filters to hand values to the method. */
  abstract readonly values: Map<unknown, unknown>;
  /** The server's log, with the request id on each line. */
  abstract readonly logger: Logger;
  /** The attachment of a `trpc` request. */
  abstract readonly attachment: Uint8Array | undefined;
  /** Set it to send an attachment with a `trpc` reply. */
  abstract replyAttachment: Uint8Array | undefined;

  /** Set on a streaming RPC. */
  declare readonly stream?: StreamInfo | undefined;

  /** True if the server made this call to learn whether a subscriber may read a resource. Its result is not sent. */
  readonly isSubscriptionCheck: boolean = false;

  /** The whole `_meta` of an MCP request, as the client sent it. Other protocols have an empty one. */
  get meta(): Readonly<Record<string, unknown>> {
    return NO_META;
  }

  /** The tool, prompt, URI or RPC that the caller asked for, declared or not. It is the caller's own text. */
  get requestedName(): string | undefined {
    return this.name;
  }

  /**
   * The id of the task that the call runs as, the same after a restart. Undefined while the call is no task: inline,
   * before `detach`, and during `mcp.tasks.tools.wait`. Build a key from it only in a tool with `required` and `restart`.
   */
  get taskId(): string | undefined {
    return undefined;
  }

  /**
   * For a tool with `task: { manual: true }`: sends the client the task's id, and goes on as that task. It rejects if
   * no task can be made. It does nothing for a call that is answered inline, or is a task already.
   */
  async detach(): Promise<void> {}

  /** Runs `action` once the answer is sent and the method and filters have really ended, the latest first. */
  defer(_action: () => unknown): void {
    throw new TypeError('ctx.defer needs a call that is being served.');
  }

  /** Reports progress if the client asked for it. A value that does not increase is dropped. */
  abstract progress(progress: number, total?: number, message?: string): void;

  /** Sends a log notification if the client asked for that level. `data` is redacted as in the log. */
  abstract notify(level: ClientLogLevel, data: unknown): void;

  /**
   * Asks the user. In 2026-07-28, unless its `askMode` is `wait`, the method stops at an unanswered question and later
   * runs again from its start, so wrap earlier side effects in `once`. The same holds for `sample` and `roots`.
   */
  abstract elicit<T = Record<string, unknown>>(question: FormQuestion<T> | UrlQuestion): Promise<Answer<T>>;

  /** Asks the client's model. */
  abstract sample(
    request: CreateMessageRequestParams,
    options?: AskOptions,
  ): Promise<CreateMessageResultWithTools>;

  /** Asks for the folders that the client works in. */
  abstract roots(options?: AskOptions): Promise<Root[]>;

  /** Runs `effect` once, however often questions make the method run. Its result goes through JSON. */
  abstract once<T>(key: string, effect: () => T | Promise<T>): Promise<T>;
}

/** The part of `Context` that talks back to an MCP client. */
export interface Conversation
  extends Pick<Context, 'client' | 'progress' | 'elicit' | 'sample' | 'roots' | 'once'>, Relaying {
  readonly meta: Context['meta'] | undefined;
  readonly requestedName: string | undefined;
  /** These are set for a call that may become a task. */
  readonly taskId?: string | undefined;
  detach?(): Promise<void>;
  /** The method starts when it resolves. */
  beforeMethod?(): Promise<void>;
  /** Whether the client asked for log notifications of this level. `notify` does not check. */
  wants(level: ClientLogLevel): boolean;
  /** `logger` defaults to the name of the method. */
  notify(level: ClientLogLevel, data: unknown, logger?: string): void;
}
