import { randomBytes } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import type { Caller } from '../auth/caller.ts';
import type { Metadata } from '../codec/metadata.ts';
import type { ServiceConfig } from '../config/config.ts';
import type { MarkedValues } from '../redact/marked-values.ts';
import type { Backlog } from './backlog.ts';
import type { Lease } from './request-memory.ts';

export interface CallOptions {
  /** For a service with `auth`, `authorization` carries the bearer token. */
  headers?: IncomingHttpHeaders;
  metadata?: Metadata;
  peer?: string;
  /** The milliseconds that the caller will wait. */
  timeout?: number;
}

export interface RequestOptions extends CallOptions {
  /** Defaults to a new one. */
  requestId?: string;
  /** Set it if the caller is known already. No token is then asked for. */
  caller?: Caller;
  /** tRPC's name of the calling service. */
  callerService?: string;
  attachment?: Uint8Array;
  http?: HttpSummary;
}

/** What the admin page shows of an HTTP request. */
export interface HttpSummary {
  readonly method: string;
  readonly url: string;
  /** Undefined until the response has begun. */
  readonly status: number | undefined;
  /** Whether it is a GET that was answered with an event stream. */
  readonly isLongLived: boolean;
}

/** One request as plain data, whatever carried it. An HTTP request with a batch in it starts several calls. */
export interface IncomingRequest {
  readonly requestId: string;
  /** On the clock of `performance.now()`. */
  readonly received: number;
  /** The milliseconds that it may have waited for the event loop before that. */
  readonly waited: number;
  /** Its part of `max_request_bytes`. Its calls hold it, and a protocol may while it reads the request. */
  readonly memory: Lease;
  /** The service as it was when the request arrived. It keeps that to its end, unless it is a long-lived MCP stream. */
  readonly generation: { readonly config: ServiceConfig };
  readonly headers: IncomingHttpHeaders;
  readonly peer: string;
  /** The milliseconds that the caller will wait, or 0. */
  readonly timeout: number;
  readonly callerService: string | undefined;
  readonly attachment: Uint8Array | undefined;
  readonly http: HttpSummary | undefined;
  metadata: Metadata | undefined;
  caller: Caller | undefined;
  /** Set by a tracer, for the request's log lines. */
  traceId: string | undefined;
  /** What its calls have had in marked fields, for the log to hide. Undefined if the service marks none. */
  marked: MarkedValues | undefined;
  /** True if no client has sent it: it runs a task again, and has none of the caller's credentials. */
  isRestart?: boolean;
  /** Called when a call begins, so that one which already spans the request can stop being timed and counted. */
  onCall: (() => void) | undefined;
}

export function incomingRequest(
  generation: IncomingRequest['generation'],
  requestId: string,
  options: RequestOptions,
  backlog: Backlog | undefined,
  memory: Lease,
): IncomingRequest {
  const received = performance.now();
  return {
    requestId,
    received,
    waited: backlog?.onArrival(received) ?? 0,
    memory,
    generation,
    headers: options.headers ?? {},
    peer: options.peer ?? '',
    timeout: options.timeout ?? 0,
    callerService: options.callerService,
    attachment: options.attachment,
    http: options.http,
    metadata: options.metadata,
    caller: options.caller,
    traceId: undefined,
    marked: undefined,
    onCall: undefined,
  };
}

/** Ids that differ between replicas and restarts, and cost no randomness for each request. */
export function requestIds(): () => string {
  const prefix = `${randomBytes(5).toString('hex')}-`;
  let count = 0;
  return () => prefix + ++count;
}
