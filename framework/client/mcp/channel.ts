// How JSON-RPC messages reach one running instance of an upstream: a child, or a session over HTTP.
import { Code, RpcError } from '../../errors/rpc-error.ts';
import type { Request, Response } from '../../transport/mcp/messages.ts';
import type { Revision } from '../../transport/mcp/revisions.ts';
import type { ClientCall } from '../client-call.ts';

export type Transport = 'stdio' | 'streamable' | 'sse';

/** One message to the upstream. */
export interface Outbound {
  /** Its JSON, on one line. */
  readonly text: string;
  /** Set for a request. It is our own number, unique on the channel. */
  readonly id: number | undefined;
  /** Undefined for an answer to the upstream's request. */
  readonly method: string | undefined;
  /** Undefined for `initialize`. A stateless one has no session, and its streams are not resumed. */
  readonly revision: Revision | undefined;
  /** `Mcp-Method`, `Mcp-Name` and `Mcp-Param-*`, for Streamable HTTP in 2026-07-28. */
  readonly headers?: Readonly<Record<string, string>> | undefined;
  /** Whose credentials and trace it carries. Undefined for the server's own. */
  readonly call: ClientCall | undefined;
}

/** None of these may throw, and none is called in a caller's async context. */
export interface ChannelEvents {
  /** `within` is the request on whose own stream it came. Stdio and HTTP+SSE have none. */
  message(message: Request | Response, within: number | undefined): void;
  /** No response will come for this request. It is a `NotDelivered` only if the upstream cannot have run it. */
  failed(id: number, error: RpcError): void;
  /** Notifications may have been missed, since the stream of `listen` was down. */
  gap(): void;
  /** It can take no more requests. Each that was open has had, or will have, its response or `failed`. Called once. */
  lost(error: RpcError): void;
}

export interface Channel {
  readonly transport: Transport;
  /** Whether the upstream cannot tell it from another channel, since it has given no session. */
  readonly lacksSession?: boolean;
  /** Settles once it is written or accepted, and never rejects. Messages sent before that may overtake it over HTTP. */
  send(message: Outbound): Promise<void> | undefined;
  /** Nobody waits for this request any more. Returns false if it had not been sent, and now never is. */
  abandon(id: number): boolean;
  /** Holds the GET stream of a session open, where the transport has one. Settles once the first attempt has been answered. */
  listen(): Promise<void> | void;
  /** Ends the child or the session, and fails what is open. It never rejects. */
  close(): Promise<void>;
}

/** Makes a channel, which connects or starts its child at once. `owner` is the call of the caller whom it is kept for. */
export type OpenChannel = (
  transport: Transport,
  events: ChannelEvents,
  owner: ClientCall | undefined,
) => Channel;

/** The upstream has not run the request, so it may be sent again. */
export class NotDelivered extends RpcError {
  constructor(
    message: string,
    /** The HTTP status that refused it, if one did. */
    readonly refusal?: number,
    cause?: unknown,
  ) {
    super(Code.ClientConnect, message, { type: 'framework', cause });
  }
}
