import type { Call } from '../../call/call.ts';
import type { HttpSummary } from '../../call/request.ts';
import { messageOf, type RpcError } from '../../errors/rpc-error.ts';
import { keep, keepWhole, MAX_NAME, MAX_TEXT } from './kept-text.ts';
import type { Series } from './series.ts';

const MAX_CAUSES = 4;

interface Failure {
  code: number;
  type: RpcError['type'];
  errorType: string | undefined;
  message: string;
  /** What the caller was not told, outermost first, with stacks. */
  causes: string[];
}

/** What is kept of a call: bounded, unredacted, and with no reference to its request or its errors. */
export class CallRecord {
  readonly started: number;
  readonly duration: number;
  readonly requestId: string;
  readonly traceId: string | undefined;
  readonly protocol: string;
  readonly transport: string | undefined;
  readonly method: string;
  readonly peer: string;
  readonly caller: string | undefined;
  readonly client: string | undefined;
  readonly revision: string | undefined;
  readonly request: string | undefined;
  readonly response: string | undefined;
  readonly http: { method: string; url: string; status: number | undefined } | undefined;
  readonly failure: Failure | undefined;

  constructor(
    readonly id: number,
    readonly series: Series,
    call: Call,
    bodyLimit: number,
  ) {
    const { incoming, client, error } = call;
    this.started = call.started;
    this.duration = call.duration;
    this.requestId = incoming.requestId;
    this.traceId = incoming.traceId;
    this.protocol = call.protocol;
    this.transport = call.transport;
    this.method = call.method === call.route ? call.route : keep(call.method, MAX_NAME);
    this.peer = incoming.peer;
    this.caller = keepWhole(incoming.caller?.id, MAX_NAME);
    this.client = keepWhole(client?.name ?? incoming.callerService, MAX_NAME);
    this.revision = client?.revision;
    this.request = keepWhole(call.requestText, bodyLimit);
    this.response = keepWhole(call.responseText, bodyLimit);
    this.http = call.protocol === 'mcp' ? undefined : incoming.http && httpOf(incoming.http);
    this.failure = error && {
      code: error.code,
      type: error.type,
      errorType: call.errorType,
      message: keep(messageOf(error), MAX_TEXT),
      causes: causesOf(error),
    };
  }
}

function httpOf({ method, url, status }: HttpSummary): CallRecord['http'] {
  return { method, url: keep(url, MAX_TEXT), status };
}

function causesOf(error: RpcError): string[] {
  const causes: string[] = [];
  try {
    for (let { cause } = error; cause !== undefined && causes.length < MAX_CAUSES;) {
      const { stack, cause: inner } = (cause ?? {}) as Partial<Error>;
      const message = messageOf(cause);
      causes.push(keep(typeof stack === 'string' && stack.includes(message) ? stack : message, MAX_TEXT));
      cause = inner;
    }
  } catch {
    // Anything can be thrown, including an object whose getters throw.
    causes.push('a value with no text');
  }
  return causes;
}
