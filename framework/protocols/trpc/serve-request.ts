import type { IncomingHttpHeaders } from 'node:http';
import type { Call, Source } from '../../call/call.ts';
import type { Caller, Metadata } from '../../call/context.ts';
import { compress } from '../../codec/compression.ts';
import { entriesOf, metadataOf, takeAuthorization } from '../../codec/metadata.ts';
import { Code, frameworkError, publicError, type RpcError } from '../../errors/rpc-error.ts';
import type { Body } from '../../log/access-log.ts';
import { DescribedBody } from '../../log/body.ts';
import { DEFAULT_FRAME_LIMIT } from '../../transport/trpc/prefix.ts';
import type { RequestFrame } from '../../transport/trpc/request-frame.ts';
import { encodeResponse, type OutgoingResponse } from '../../transport/trpc/response-frame.ts';
import type { TrpcConnection } from './connection.ts';

const NO_HEADERS: IncomingHttpHeaders = Object.freeze({});
const NO_BODY: Body = { text: '', size: 0 };

/** One request frame, as the source of a call and as two lines of the access log. */
class Request implements Source {
  readonly requestId: string;
  readonly headers = NO_HEADERS;
  readonly peer: string;
  readonly timeout: number;
  readonly metadata: Metadata | undefined;
  readonly callerService: string | undefined;
  readonly attachment: Uint8Array | undefined;
  caller: Caller | undefined;
  traceId: string | undefined;
  readonly #started = performance.now();

  constructor(
    private readonly connection: TrpcConnection,
    private readonly frame: RequestFrame,
  ) {
    this.requestId = connection.service.shared.nextRequestId();
    this.peer = connection.peer;
    this.timeout = frame.timeout;
    this.metadata = frame.metadata && metadataOf(frame.metadata);
    this.callerService = frame.caller || undefined;
    this.attachment = frame.attachment.length > 0 ? frame.attachment : undefined;
  }

  /** `text` is the body as JSON, if it could be read. */
  log(text: string | undefined): void {
    const { accessLog } = this.connection.service;
    if (!accessLog.enabled) return;
    const { method, body } = this.frame;
    const shown = bodyOf(text) ?? new DescribedBody('unread', body.length);
    accessLog.frameIn(this.requestId, shown, method, this.peer);
  }

  /** Nothing is sent for a one-way call, whose caller would take it for the answer to its next. */
  answer(response: OutgoingResponse, call?: Call): void {
    const { connection, frame } = this;
    const { accessLog, config } = connection.service;
    let { error } = response;
    if (!frame.oneWay) {
      const limit = Math.max(DEFAULT_FRAME_LIMIT, config.max_body_size);
      connection.send(
        encodeResponse(frame, response, limit, (tooLarge) => (error = call?.fail(tooLarge) ?? tooLarge)),
      );
    }
    if (!accessLog.enabled) return;
    accessLog.frameOut(this.requestId, bodyOf(error ? undefined : call?.responseText) ?? NO_BODY, {
      duration: performance.now() - this.#started,
      error: error && `type:${error.type}, code:${error.code}, msg:${error.message}`,
      caller: this.caller?.id,
      traceId: this.traceId,
    });
  }

  refuse(thrown: unknown): void {
    const error: RpcError = publicError(thrown, this.requestId);
    if ('cause' in error)
      this.connection.service.logger.error('request failed', {
        request_id: this.requestId,
        error: error.cause,
      });
    this.log(undefined);
    this.answer({ error });
  }
}

/** Takes one unary or one-way request through sign-in and its call, to its answer. */
export async function serveRequest(connection: TrpcConnection, frame: RequestFrame): Promise<void> {
  const { service, table } = connection;
  const source = new Request(connection, frame);
  const authorization = takeAuthorization(source.metadata);
  if (service.auth) {
    try {
      source.caller = await connection.wait(service.authenticate(authorization));
    } catch (error) {
      source.refuse(error);
      return connection.finished();
    }
  }

  const { serialization, compression, oneWay } = frame;
  const rpc = table.find(frame.method);
  const call = table.begin(source, frame.method, rpc);
  const place = !oneWay && connection.isOpen ? connection.awaited.add(call) : 0;
  if (!oneWay && !connection.isOpen) call.refuse(frameworkError(Code.Cancelled, 'The caller went away.'));
  let request: unknown;
  try {
    const body =
      rpc && compression ? await connection.wait(table.decompress(compression, frame.body)) : frame.body;
    request = rpc?.read(call, serialization, body);
  } catch (error) {
    table.refuseBody(call, error);
  }
  source.log(call.requestText);

  try {
    const result = await call.run(request, (inner) => rpc!.method.invoke(call, inner));
    let body = oneWay ? undefined : rpc!.write(call, serialization, result);
    if (body && compression) body = await compress(compression, body);
    source.answer({ body, metadata: entriesOf(call.metadata), attachment: call.replyAttachment }, call);
  } catch (error) {
    source.answer({ error: call.fail(error), metadata: entriesOf(call.metadata) }, call);
  } finally {
    connection.awaited.remove(call, place);
    call.end();
    connection.finished();
  }
}

function bodyOf(text: string | undefined): Body | undefined {
  return text === undefined ? undefined : { text, size: Buffer.byteLength(text) };
}
