import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { AuthError } from '../../auth/refusal.ts';
import type { Call, Source } from '../../call/call.ts';
import type { Caller, Metadata } from '../../call/context.ts';
import { publicError, type RpcError } from '../../errors/rpc-error.ts';
import { OTHER } from '../../metrics/label-set.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { Tap } from './tap.ts';
import { decodeTransInfo, errorHeaders, statusOf } from './trpc-headers.ts';

const EXCHANGE = Symbol('exchange');
const METHODS = new Set(['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS']);
const OF_THE_BODY =
  /^(content-(?!security)|etag|last-modified|cache-control|expires|transfer-encoding|trailer)/;
const SAFE_ID = /^[\w.:-]{1,64}$/;

type Carrier = IncomingMessage & { [EXCHANGE]?: Exchange; originalUrl?: string };

export function exchangeOf(req: IncomingMessage): Exchange | undefined {
  return (req as Carrier)[EXCHANGE];
}

/** One HTTP request with its response: it logs both, measures them, and can answer with an error. */
export class Exchange implements Source {
  readonly requestId: string;
  readonly headers: IncomingHttpHeaders;
  readonly peer: string;
  readonly timeout: number;
  readonly tap: Tap;
  /** The URL as the client sent it, whatever a router makes of `req.url`. */
  readonly url: string;
  caller: Caller | undefined;
  metadata: Metadata | undefined;
  traceId: string | undefined;
  /** A metric's label, so never the client's text. */
  route = OTHER;
  /** For the log. */
  error: RpcError | undefined;
  /** The call that a plain handler is running in. */
  context: Call | undefined;
  onInnerCall: (() => void) | undefined;
  /** Gives a JSON body for a failure. As in tRPC-Go, there is none by default. */
  bodyFor: ((error: RpcError) => string) | undefined;
  /** Its place among the server's open exchanges. */
  place = 0;
  closed = false;
  /** Told once the response is complete, or its connection has gone. */
  onClose: (() => void) | undefined;

  readonly #started = performance.now();
  #streamOpened = 0;

  constructor(
    readonly service: HostedService,
    readonly req: IncomingMessage,
    readonly res: ServerResponse,
    private readonly done?: (exchange: Exchange) => void,
  ) {
    const headers = (this.headers = req.headers);
    const given = headers['x-request-id'];
    this.requestId =
      typeof given === 'string' && SAFE_ID.test(given) ? given : service.shared.nextRequestId();
    this.peer = req.socket.remoteAddress ?? '';
    this.timeout = Math.max(0, Number(headers['trpc-timeout'] ?? 0) || 0);
    this.url = (req as Carrier).originalUrl ?? req.url ?? '/';
    (req as Carrier)[EXCHANGE] = this;
    this.tap = new Tap(this);
    res.on('close', () => this.#close());
    // Node reports a write after the end as an event, which would end the process if nobody listened.
    res.on('error', (error) => this.mask(error));
  }

  get callerService(): string | undefined {
    return this.headers['trpc-caller'] as string | undefined;
  }

  /** Throws error 1 for a malformed `trpc-trans-info`. */
  readMetadata(): void {
    const header = this.headers['trpc-trans-info'];
    if (typeof header === 'string') this.metadata = decodeTransInfo(header);
  }

  streamOpened(): void {
    this.#streamOpened = performance.now();
  }

  /** The headers that go with a refusal, whatever its body. */
  refusalHeaders(error: RpcError): OutgoingHttpHeaders {
    return {
      'x-request-id': this.requestId,
      ...(error instanceof AuthError && {
        'www-authenticate': error.challenge(this.service.metadataUrl?.(this.req)),
      }),
      ...(error.retryAfter !== undefined && { 'retry-after': String(Math.ceil(error.retryAfter / 1000)) }),
    };
  }

  /** What the client may be told of a failure outside any call. The rest is logged. */
  mask(thrown: unknown): RpcError {
    const error = publicError(thrown, this.requestId);
    if ('cause' in error)
      this.service.logger.error('request failed', { request_id: this.requestId, error: error.cause });
    return error;
  }

  /** Answers as tRPC-Go does, or ends a response that has begun. What the handler writes afterwards is dropped. */
  fail(error: RpcError): void {
    const { res } = this;
    this.error ??= error;
    if (this.closed || res.writableEnded) return;
    if (res.headersSent) return this.cutShort();
    this.forgetBody();
    // Bytes, or Node would write the headers in the body's encoding and spoil those that are not ASCII.
    const body = Buffer.from(this.bodyFor?.(error) ?? '');
    res.writeHead(statusOf(error), {
      ...this.refusalHeaders(error),
      ...errorHeaders(error),
      ...(body.length > 0 && { 'content-type': 'application/json' }),
      'content-length': body.length,
    });
    res.end(body);
    this.tap.seal();
  }

  /** Ends a response that has begun, whatever its handler still means to write. */
  cutShort(): void {
    const { res, tap } = this;
    // A client that was promised more bytes would wait for them.
    if (res.writableEnded || tap.responseHeaders()['content-length'] === undefined) res.end();
    else res.destroy();
    tap.seal();
  }

  /** Drops what a handler has said of a body that will not be sent. */
  forgetBody(): void {
    const { res } = this;
    res.statusMessage = '';
    for (const name of res.getHeaderNames()) if (OF_THE_BODY.test(name)) res.removeHeader(name);
  }

  #close(): void {
    this.closed = true;
    this.onClose?.();
    const { service, req, res, error } = this;
    const now = performance.now();
    // nginx's number for a client that left before it was answered.
    const status = res.headersSent ? res.statusCode : 499;
    const body = this.tap.finish();
    if (service.accessLog.enabled) {
      service.accessLog.response(this.requestId, {
        status,
        headers: this.tap.responseHeaders(),
        body,
        duration: now - this.#started,
        error: error && `type:${error.type}, code:${error.code}, msg:${error.message}`,
        caller: this.caller?.id,
        traceId: this.traceId,
        aborted: !res.writableEnded,
      });
    }
    service.metrics.instruments?.httpRequests.observe(
      [service.name, METHODS.has(req.method!) ? req.method! : OTHER, status, this.route],
      ((this.#streamOpened || now) - this.#started) / 1000,
    );
    this.done?.(this);
  }
}
