// An MCP server under `client:`, as sources see it.
import type { Prompt, Resource, ResourceTemplateType, Tool } from '@modelcontextprotocol/server';
import type { Context } from '../../call/context.ts';
import { Code, RpcError } from '../../errors/rpc-error.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Subscription } from './subscriptions.ts';

/** Each entry is an object with a name, and a resource has its URI. Nothing else is checked. */
export interface UpstreamLists {
  readonly tools: readonly Tool[];
  readonly prompts: readonly Prompt[];
  readonly resources: readonly Resource[];
  readonly resourceTemplates: readonly ResourceTemplateType[];
  /** What it declared in its handshake. */
  readonly capabilities: Params;
  /** Set while its resources or templates have yet to be listed in full, so that it may have others. */
  readonly lacksResources?: true;
}

export interface Upstream {
  readonly name: string;
  /** Whether it is shown each caller's own credentials, so that a list fetched for one is no other's. */
  readonly isPersonal: boolean;
  /** As last fetched with the server's own identity. Undefined until then. It is a new object after each real change. */
  readonly lists: UpstreamLists | undefined;
  /** Keeps `lists` up to date and calls `changed` after each change, until the returned function is called. */
  followLists(changed: () => void): () => void;
  /** Settles once the first attempt to fetch `lists` has ended, however it went. It never rejects. */
  firstFetch(): Promise<void>;
  /**
   * One request, through the client filters and within the limits of `ctx`, whose client gets its progress, logs and
   * questions. Resolves with the final result, less the members that belong to the upstream's revision or connection.
   * `tool` is the definition of the tool that is called, where that is not in `lists`.
   */
  request(ctx: Context | undefined, method: string, params: Params, tool?: Tool): Promise<Params>;
  /** Names the connection that serves `ctx`, in the same way on every replica. Throws if it can have none. */
  connectionKey(ctx: Context): string;
  /** Calls `updated` for each update of `uri` on that connection, which it does not open. Undefined if there is no room. */
  subscribe(key: string, uri: string, updated: () => void): Subscription | undefined;
  /** Opens the connection that serves `ctx`, unless it is open or backing off. It never rejects. */
  open(ctx: Context | undefined): Promise<void>;
  /** Closes the connection that was kept for this session, if there is one, once no task uses it. */
  sessionEnded(scope: string): void;
  readonly state: UpstreamState;
}

/** An upstream as this replica finds it now. */
export interface UpstreamState {
  readonly name: string;
  /** True while it is `up` or `restarting`. */
  readonly healthy: boolean;
  /** While it is `restarting`, calls wait for it. While it is `down`, they fail. */
  readonly state: 'unused' | 'starting' | 'up' | 'restarting' | 'down';
  /** In milliseconds since the epoch. */
  readonly since: number;
  /** The last failure, while it is not up. */
  readonly reason: string | undefined;
  readonly required: boolean;
  readonly revision: string | undefined;
  readonly transport: string | undefined;
  readonly connections: { readonly shared: number; readonly isolated: number };
  readonly lists: Readonly<Record<string, number>>;
}

/** A JSON-RPC error that an upstream answered with. */
export class UpstreamError extends RpcError {
  constructor(
    readonly jsonRpcCode: number,
    message: string,
    readonly data: unknown,
  ) {
    super(Code.Unknown, message, { type: 'callee' });
  }

  static from({ code, message, data }: Params, upstream: string): UpstreamError {
    const text = typeof message === 'string' ? message : `${upstream} gave an error with no message.`;
    return new UpstreamError(Number.isSafeInteger(code) ? (code as number) : -32603, text, data);
  }
}
