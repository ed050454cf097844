import {
  request as httpRequest,
  type ClientRequest,
  type IncomingHttpHeaders,
  type IncomingMessage,
  type OutgoingHttpHeaders,
} from 'node:http';
import type { Socket } from 'node:net';
import { Serialization } from '../codec/body.ts';
import { Code, frameworkError, RpcError } from '../errors/rpc-error.ts';
import { Chunks } from '../runtime/chunks.ts';
import { compressionOf, JSON_TYPE, PROTOBUF_TYPE, serializationOf } from '../transport/http/content-types.ts';
import { decodeTransInfo, encodeTransInfo } from '../transport/http/trpc-headers.ts';
import { plainTextHint } from './hints.ts';
import { HttpStatusError } from './http-status-error.ts';
import {
  connectionLost,
  dyeing,
  IDLE_TIME,
  OversizedReply,
  protocolHint,
  timeLeft,
  unreadableReply,
  type Dialer,
  type Incoming,
  type Link,
  type Outgoing,
  type Waiting,
} from './link.ts';
import { Pool, type Pooled } from './pool.ts';

/** Metadata that HTTP has a header for is sent in that too. */
const ALSO_HEADERS = ['traceparent', 'tracestate', 'authorization'];
const PRINTABLE = /^[ -~]*$/;
/** A reply's headers carry its metadata and the whole text of its error. */
const MAX_HEADER_SIZE = 1024 * 1024;
/** When a node closes idle connections, until it is seen to. Python's servers do so then, and do not announce it. */
const CLOSES_AFTER = 5000;
/** A request that is sent this near to that time may cross the close, and could not be told from one that ran. */
const NEAR_CLOSE = 450;
export const NO_BODY = Buffer.alloc(0);

/** The methods whose body every server expects. */
export const WITH_BODY = new Set(['POST', 'PUT', 'PATCH']);

export interface HttpRequest {
  readonly method: string;
  readonly path: string;
  /** Called when it has a connection, since they may tell how much time is left. Returns a new object. */
  headers(): OutgoingHttpHeaders;
  /** Whether it may be sent again when a connection that was kept alive turns out to be closed. */
  readonly isRepeatable?: boolean;
  /** Bytes that are read of a reply whose status is 300 or more. What follows them is dropped. */
  readonly failureSize?: number;
  /** Called before the reply's body is read, which may yet fail. */
  onStatus?(status: number): void;
  /** Whether `max_connections` neither holds it back nor counts it. */
  readonly isExempt?: boolean;
}

export interface HttpReply {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
}

/** A reply whose body is yet to be read. Its connection is kept if that is read to its end. */
export interface OpenReply {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  /** It closes however it ends, and is `complete` unless it broke. */
  readonly body: IncomingMessage;
  /** From now on `max_connections` does not count its connection. */
  exempt(): void;
}

type Exchange<Reply> = (connection: HttpConnection, request: HttpRequest, waiting: Waiting) => Promise<Reply>;

/** A connection that had served before was lost before any of the reply came. */
class StaleConnection extends RpcError {}

/** Its requests have no agent. The pool does that work, which would add a tenth to the cost of an exposed call. */
class HttpConnection implements Pooled {
  inUse = false;
  hasServed = false;
  /** When its latest reply ended, if that was one of `stream` and no other has begun. */
  idleSince = NaN;
  #idleTime = IDLE_TIME;

  constructor(
    readonly socket: Socket,
    private readonly seen: { closesAfter: number },
  ) {
    socket.once('end', () => {
      const idleFor = performance.now() - this.idleSince;
      if (idleFor > 2 * NEAR_CLOSE) seen.closesAfter = idleFor;
    });
    // Some servers send a 408 as they close an idle connection.
    const closeIfIdle = (): void => {
      if (!this.inUse) socket.destroy();
    };
    socket.setTimeout(IDLE_TIME).on('timeout', closeIfIdle).on('data', closeIfIdle);
  }

  get usable(): boolean {
    const mayClose = Math.abs(performance.now() - this.idleSince - this.seen.closesAfter) < NEAR_CLOSE;
    return !this.inUse && !mayClose && this.#idleTime > 0 && this.socket.writable && this.socket.readable;
  }

  /** Gives the connection up a second before the server's `Keep-Alive` header says that it will. */
  heed(keepAlive: string | undefined): void {
    const seconds = /\btimeout=(\d+)/.exec(keepAlive ?? '')?.[1];
    const idleTime = seconds === undefined ? IDLE_TIME : Math.min(IDLE_TIME, (Number(seconds) - 1) * 1000);
    if (idleTime !== this.#idleTime && idleTime > 0) this.socket.setTimeout(idleTime);
    this.#idleTime = idleTime;
  }
}

/** Sends a node's calls over pooled HTTP/1.1 connections. */
export class HttpLink implements Link {
  readonly #pool: Pool<HttpConnection>;

  constructor(private readonly node: Dialer) {
    const seen = { closesAfter: CLOSES_AFTER };
    this.#pool = new Pool(node, (socket) => new HttpConnection(socket, seen));
  }

  async send(outgoing: Outgoing): Promise<Incoming | undefined> {
    const request = { method: 'POST', path: outgoing.path, headers: () => this.#headers(outgoing) };
    const reply = await this.exchange(request, outgoing);
    try {
      return reply && this.#read(reply, outgoing);
    } catch (error) {
      const message = `Cannot decode the reply of ${this.node.config.name}: ${(error as Error).message}`;
      throw frameworkError(Code.ClientDecode, message);
    }
  }

  /** Like `send`, with none of tRPC's conventions. Undefined if it was abandoned before it was sent. */
  exchange(request: HttpRequest, waiting: Waiting): Promise<HttpReply | undefined> {
    return this.#run(request, waiting, (...on) => this.#exchangeOn(...on));
  }

  /** Like `exchange`, and resolves once the reply's headers have come. Abandoning the request then breaks the body off. */
  stream(request: HttpRequest, waiting: Waiting): Promise<OpenReply | undefined> {
    return this.#run(request, waiting, (...on) => this.#streamOn(...on));
  }

  retire(): void {
    this.#pool.retire();
  }

  close(): void {
    this.#pool.close();
  }

  async #run<Reply>(request: HttpRequest, waiting: Waiting, on: Exchange<Reply>): Promise<Reply | undefined> {
    const connection = await (request.isExempt ? this.#pool.takeExempt(waiting) : this.#pool.take(waiting));
    if (connection === undefined) return undefined;
    if (waiting.abandoned) {
      this.#pool.release(connection);
      return undefined;
    }
    try {
      return await on(connection, request, waiting);
    } catch (error) {
      if (error instanceof StaleConnection) {
        // They have all been idle for longer.
        this.#pool.dropIdle();
        return this.#run({ ...request, isRepeatable: false }, waiting, on);
      }
      // Any other error was thrown before there was a request.
      if (!(error instanceof RpcError)) this.#pool.release(connection);
      throw error;
    }
  }

  #exchangeOn(connection: HttpConnection, request: HttpRequest, waiting: Waiting): Promise<HttpReply> {
    const { node } = this;
    const { method, failureSize } = request;
    return new Promise((resolve, reject) => {
      this.#start(connection, request, waiting, reject, (res, req, fail) => {
        const chunks = new Chunks();
        const status = res.statusCode!;
        const isCut = status >= 300 && failureSize !== undefined;
        const limit = isCut ? failureSize : node.config.max_body_size;
        const succeed = (body: Buffer): void => resolve({ status, headers: res.headers, body });
        if (method === 'HEAD' || hasStrayBody(res)) {
          succeed(NO_BODY);
          return void req.destroy();
        }
        connection.heed(res.headers['keep-alive'] as string | undefined);
        res.on('error', fail).on('data', (chunk: Buffer) => {
          chunks.add(chunk);
          if (chunks.size <= limit) return;
          if (isCut) succeed(chunks.take().subarray(0, limit));
          else reject(new OversizedReply(node, `it is over the limit of ${limit} bytes (max_body_size).`));
          req.destroy();
        });
        res.on('end', () => {
          endUnread(req);
          succeed(chunks.take());
        });
      });
    });
  }

  #streamOn(connection: HttpConnection, request: HttpRequest, waiting: Waiting): Promise<OpenReply> {
    return new Promise((resolve, reject) => {
      this.#start(connection, request, waiting, reject, (body, req) => {
        const { headers } = body;
        connection.heed(hasStrayBody(body) ? 'timeout=0' : (headers['keep-alive'] as string | undefined));
        connection.idleSince = NaN;
        body.on('error', ignore).on('end', () => {
          connection.idleSince = performance.now();
          endUnread(req);
        });
        const exempt = (): void => {
          if (!req.destroyed) this.#pool.exempt(connection);
        };
        resolve({ status: body.statusCode!, headers, body, exempt });
      });
    });
  }

  /** The connection goes back to the pool when the request closes. By then Node has ended it, unless HTTP lets it be kept. */
  #start(
    connection: HttpConnection,
    request: HttpRequest,
    waiting: Waiting,
    reject: (error: RpcError) => void,
    read: (res: IncomingMessage, req: ClientRequest, fail: (error: Error) => void) => void,
  ): void {
    const { node } = this;
    const { socket } = connection;
    const { method, path, isRepeatable } = request;
    const body = waiting.body.length > 0 ? waiting.body : undefined;
    let res: IncomingMessage | undefined;

    const fail = (error: NodeJS.ErrnoException): void => {
      const mayRepeat = isRepeatable && connection.hasServed && res === undefined && !waiting.abandoned;
      const isStale = mayRepeat && !error.code?.startsWith('HPE_');
      reject(isStale ? new StaleConnection(Code.ClientNetwork, error.message) : this.#broken(error));
    };
    const onSwitch = (): void => {
      reject(unreadableReply(node, 'it switches to another protocol.'));
      socket.destroy();
    };
    const onResponse = (response: IncomingMessage): void => {
      res = response;
      if (res.statusCode! < 200) return onSwitch();
      node.understood = true;
      request.onStatus?.(res.statusCode!);
      read(res, req, fail);
    };

    const headers = request.headers();
    // A node may send a body for HEAD, or take the body of a GET for a request. The next call would get that as its reply.
    const isLast = method === 'HEAD' || (body !== undefined && !WITH_BODY.has(method));
    headers['connection'] = isLast ? 'close' : 'keep-alive';
    const createConnection = (): Socket => socket.ref();
    const req = httpRequest({ createConnection, method, path, headers, maxHeaderSize: MAX_HEADER_SIZE });
    connection.inUse = true;
    waiting.onAbandon = () => {
      if (req.destroyed) return;
      req.destroy();
      this.#pool.release(connection);
    };
    req.once('close', () => {
      connection.inUse = false;
      if (connection.usable) {
        connection.hasServed = true;
        socket.unref();
        // The socket keeps its last request, whose listeners would keep both bodies in memory.
        req.off('response', onResponse).off('upgrade', onSwitch).off('error', fail);
        res?.off('error', fail).removeAllListeners('data').removeAllListeners('end');
      }
      this.#pool.release(connection);
    });
    // Without a listener of `upgrade`, Node closes the connection and reports nothing.
    req.on('response', onResponse).on('upgrade', onSwitch).on('error', fail).end(body);
  }

  #broken(error: NodeJS.ErrnoException): RpcError {
    const { node } = this;
    if (error.code === 'HPE_HEADER_OVERFLOW')
      return new OversizedReply(node, `its headers are over the limit of ${MAX_HEADER_SIZE} bytes.`);
    return error.code?.startsWith('HPE_')
      ? unreadableReply(node, `it is not valid HTTP.${protocolHint(node)}`)
      : connectionLost(node, error, protocolHint(node, error));
  }

  #headers(outgoing: Outgoing): OutgoingHttpHeaders {
    const { host, config } = this.node;
    const { metadata, body } = outgoing;
    const headers: OutgoingHttpHeaders = {
      host,
      'content-type': outgoing.serialization === Serialization.Json ? JSON_TYPE : PROTOBUF_TYPE,
      'content-length': body.length,
      'trpc-caller': asHeader(outgoing.caller),
      'trpc-callee': asHeader(config.name),
    };
    if (outgoing.deadline !== undefined) headers['trpc-timeout'] = timeLeft(outgoing);
    if (config.compression && body.length > 0) headers['content-encoding'] = 'gzip';
    if (metadata === undefined) return headers;
    headers['trpc-trans-info'] = encodeTransInfo(Object.fromEntries(metadata));
    if (dyeing(outgoing)) headers['trpc-message-type'] = dyeing(outgoing);
    return withAlsoHeaders(headers, (key) => metadata.get(key));
  }

  #read({ status, headers, body }: HttpReply, outgoing: Outgoing): Incoming {
    const text = (name: string): string => (headers[name] as string | undefined) ?? '';
    const [ret, funcRet] = [Number(text('trpc-ret')) | 0, Number(text('trpc-func-ret')) | 0];
    let error: RpcError | undefined;
    if (ret !== 0 || funcRet !== 0) {
      const message = Buffer.from(text('trpc-error-msg'), 'latin1').toString();
      error = new RpcError(ret || funcRet, message, { type: ret ? 'callee' : 'business' });
    } else if (status >= 300) {
      const { config } = this.node;
      const where = status === 404 ? ` for ${outgoing.path}` : '';
      const hint = plainTextHint(config, status, body);
      error = new HttpStatusError(
        status,
        `${config.name} answered with HTTP status ${status}${where}.${hint}`,
      );
    }
    const compression = error ? 0 : compressionOf(headers['content-encoding']);
    if (compression === undefined) throw new Error('its Content-Encoding is not gzip');
    return {
      error,
      serialization: serializationOf(headers['content-type']) ?? outgoing.serialization,
      compression,
      metadata: text('trpc-trans-info') === '' ? undefined : decodeTransInfo(text('trpc-trans-info')),
      body,
      attachment: undefined,
    };
  }
}

/** Adds the metadata that HTTP has a header for. */
export function withAlsoHeaders(
  headers: OutgoingHttpHeaders,
  valueOf: (key: string) => unknown,
): OutgoingHttpHeaders {
  for (const key of ALSO_HEADERS) {
    const value = valueOf(key);
    if (typeof value === 'string' && PRINTABLE.test(value)) headers[key] = value;
  }
  return headers;
}

/** A node that answers before it has read the whole request may never read the rest. */
function endUnread(req: ClientRequest): void {
  if (req.writableLength > 0) req.destroy();
}

function ignore(): void {}

/** Node reads no body after these statuses, so one that follows would pass for the next call's reply. */
function hasStrayBody({ statusCode, headers }: IncomingMessage): boolean {
  if (statusCode !== 204 && statusCode !== 304) return false;
  return Number(headers['content-length']) > 0 || headers['transfer-encoding'] !== undefined;
}

function asHeader(text: string): string {
  return PRINTABLE.test(text) ? text : encodeURIComponent(text);
}
