import type { IncomingHttpHeaders } from 'node:http';
import type { Caller } from '../auth/caller.ts';
import { RunningCall, type Call } from '../call/call.ts';
import { Context, type ClientInfo, type StreamInfo } from '../call/context.ts';
import type { Metadata } from '../codec/metadata.ts';
import type { BackendConfig } from '../config/config.ts';
import { Code, RpcError } from '../errors/rpc-error.ts';
import type { Logger } from '../log/logger.ts';

/** A caller's credentials are for this server. */
export const CREDENTIAL = /^(?:(?:proxy-)?authorization|cookie)$/i;
/** The protocols of backends that are outside the fleet. */
const FOREIGN = new Set(['restful', 'mcp']);
export const TRACE_CONTEXT = ['traceparent', 'tracestate'];

/** Stands in for the call being served, when a backend is called outside any. */
export type Origin = Pick<Context, 'requestId' | 'service' | 'logger'>;

/**
 * What a client filter gets as its `ctx`. `method`, `name`, `protocol`, `deadline`, `peer` and `metadata` are those
 * of the outgoing call. The rest comes from the call being served.
 */
export class ClientCall extends Context {
  readonly protocol: string;
  readonly metadata: Metadata;
  /** The node, once one is chosen. */
  peer = '';
  deadline: number | undefined;
  attachment: Uint8Array | undefined;
  replyAttachment: Uint8Array | undefined;
  /** For the balancer `consistent_hash`. */
  balanceKey: string | undefined;
  /** The call being served, if any. A client filter may call another backend with its own `ctx`. */
  readonly served: RunningCall | undefined;
  override stream: StreamInfo | undefined = undefined;
  #values: Map<unknown, unknown> | undefined;

  constructor(
    readonly backend: BackendConfig,
    readonly parent: Context | undefined,
    private readonly origin: Origin,
    readonly method: string,
    readonly name: string,
  ) {
    super();
    this.served = servedBy(parent);
    this.protocol = backend.protocol;
    this.metadata = parent ? passedOn(parent, FOREIGN.has(backend.protocol)) : {};
  }

  get requestId(): string {
    return this.origin.requestId;
  }
  get service(): string {
    return this.origin.service;
  }
  get logger(): Logger {
    return this.origin.logger;
  }
  get signal(): AbortSignal {
    return this.parent?.signal ?? new AbortController().signal;
  }
  get caller(): Caller | undefined {
    return this.parent?.caller;
  }
  get client(): ClientInfo | undefined {
    return this.parent?.client;
  }
  override get meta(): Context['meta'] {
    return this.parent?.meta ?? super.meta;
  }
  get headers(): Readonly<IncomingHttpHeaders> {
    return this.parent?.headers ?? {};
  }
  get values(): Map<unknown, unknown> {
    return this.parent?.values ?? (this.#values ??= new Map());
  }

  override defer(action: () => unknown): void {
    if (this.parent) this.parent.defer(action);
    else super.defer(action);
  }
  progress(...report: Parameters<Context['progress']>): void {
    this.parent?.progress(...report);
  }
  notify(...notice: Parameters<Context['notify']>): void {
    this.parent?.notify(...notice);
  }
  elicit<T>(question: Parameters<Context['elicit']>[0]): Promise<T> {
    return (this.parent?.elicit(question) as Promise<T> | undefined) ?? nobodyToAsk();
  }
  sample(...request: Parameters<Context['sample']>): ReturnType<Context['sample']> {
    return this.parent?.sample(...request) ?? nobodyToAsk();
  }
  roots(...options: Parameters<Context['roots']>): ReturnType<Context['roots']> {
    return this.parent?.roots(...options) ?? nobodyToAsk();
  }
  async once<T>(key: string, effect: () => T | Promise<T>): Promise<T> {
    return this.parent ? this.parent.once(key, effect) : effect();
  }
}

/** The call being served that `ctx` is, or that it was made for. */
export function servedBy(ctx: Context | undefined): RunningCall | undefined {
  return ctx instanceof ClientCall ? ctx.served : ctx instanceof RunningCall ? ctx : undefined;
}

/** `isForeign` is for a backend outside the fleet, which gets the trace context alone. */
function passedOn(parent: Context & Partial<Pick<Call, 'incoming'>>, isForeign: boolean): Metadata {
  const { metadata, headers, incoming } = parent;
  const own = incoming?.generation.config.auth?.header?.toLowerCase();
  const passed = { ...metadata };
  for (const key in passed) {
    if (isForeign ? !TRACE_CONTEXT.includes(key) : CREDENTIAL.test(key) || key.toLowerCase() === own)
      delete passed[key];
  }
  const { traceparent, tracestate } = headers;
  if (passed['traceparent'] === undefined && typeof traceparent === 'string') {
    passed['traceparent'] = traceparent;
    if (typeof tracestate === 'string') passed['tracestate'] = tracestate;
  }
  return passed;
}

function nobodyToAsk(): Promise<never> {
  return Promise.reject(new RpcError(Code.Validation, 'There is no MCP client to ask outside a call.'));
}
