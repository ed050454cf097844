// One conversation with one instance of an upstream, in whichever revision it speaks.
import type { Tool } from '@modelcontextprotocol/server';
import type { UpstreamConfig } from '../../config/schema/upstream.ts';
import type { RpcError } from '../../errors/rpc-error.ts';
import type { Logger } from '../../log/logger.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Revision } from '../../transport/mcp/revisions.ts';
import type { ClientCall } from '../client-call.ts';
import type { OpenChannel, Transport } from './channel.ts';
import type { Party } from './party.ts';

/** One request to an upstream, in no revision's form. */
export interface UpstreamRequest {
  readonly method: string;
  readonly params: Params;
  /** Undefined for the server's own, such as a list. */
  readonly call: ClientCall | undefined;
  readonly party: Party | undefined;
  /** The upstream's own definition of the tool that is called, if it has been listed. */
  readonly tool: Tool | undefined;
  /** Whether the upstream may run it as a task, or it is about one. */
  readonly asTask?: boolean;
  /** Set once nobody waits for the answer. */
  abandoned: boolean;
  /** Set by the connection, and called when the request is abandoned. */
  onAbandon: (() => void) | undefined;
}

export function abandon(request: UpstreamRequest): void {
  request.abandoned = true;
  request.onAbandon?.();
}

export interface Dialect {
  readonly transport: Transport;
  readonly revision: Revision;
}

export interface ConnectionSetup {
  readonly name: string;
  readonly config: UpstreamConfig;
  readonly logger: Logger;
  readonly isChild: boolean;
  readonly open: OpenChannel;
  /** What an earlier connection found. It is tried first. */
  readonly known: Dialect | undefined;
  /** The call of the caller or session that it is kept for. Undefined if it is shared. */
  readonly owner: ClientCall | undefined;
  /** A notification that belongs to no request, such as a list's change or a resource's update. */
  notified(method: string, params: Params): void;
  /** Such notifications may have been missed. */
  gap(): void;
  /** It takes no more requests, and closes itself once those that run have ended. Called once, and not after `close`. */
  lost(error: RpcError): void;
  /** In place of `lost` when nothing is wrong with the upstream: this connection holds what is one caller's. */
  spent(): void;
  /** A question of the upstream was refused, since no one client is known to own it. */
  refused(method: string): void;
  /** Stops `connect`. */
  readonly signal?: AbortSignal | undefined;
}

export interface Connection extends Dialect {
  readonly capabilities: Params;
  readonly lacksSession: boolean;
  /** Requests that have not ended. */
  readonly running: number;
  /**
   * Resolves with the result of one round: a 2026-07-28 upstream's `input_required` or `task` is returned as it came. Rejects
   * with `UpstreamError`, with `NotDelivered` if it may be sent again, or with another `RpcError`.
   */
  request(request: UpstreamRequest): Promise<Params>;
  /**
   * From now on it tells `notified` of list changes, and of updates of these resources. Resolves once the upstream has
   * confirmed that, or after two seconds. It never rejects.
   */
  watch(uris: ReadonlySet<string>): Promise<void>;
  /** Resolves once its child or session has ended, whoever ended it. */
  readonly closed: Promise<void>;
  /** It never rejects. */
  close(): Promise<void>;
}
