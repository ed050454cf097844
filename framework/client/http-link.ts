import { Agent, request as httpRequest, type IncomingMessage, type OutgoingHttpHeaders } from 'node:http';
import type { Duplex } from 'node:stream';
import { Serialization } from '../codec/body.ts';
import { Code, frameworkError, RpcError } from '../errors/rpc-error.ts';
import { compressionOf, JSON_TYPE, PROTOBUF_TYPE, serializationOf } from '../transport/http/content-types.ts';
import { decodeTransInfo, encodeTransInfo } from '../transport/http/trpc-headers.ts';
import { HttpStatusError } from './http-status-error.ts';
import {
  connectionLost,
  dyeing,
  IDLE_TIME,
  protocolHint,
  timeLeft,
  unreadableReply,
  type Dialer,
  type Incoming,
  type Link,
  type Outgoing,
} from './link.ts';

/** Metadata that HTTP has a header for is sent in that too. */
const ALSO_HEADERS = ['traceparent', 'tracestate', 'authorization'];
const PRINTABLE = /^[ -~]*$/;

/** Sends a node's calls over kept-alive HTTP/1.1 connections. */
export class HttpLink implements Link {
  readonly #agent = new Agent({ keepAlive: true, timeout: IDLE_TIME });

  constructor(private readonly node: Dialer) {
    const createConnection = (_: unknown, done: (error: unknown, socket?: Duplex) => void): void =>
      void node.dial().then((socket) => done(null, socket), done);
    Object.assign(this.#agent, { createConnection });
  }

  send(outgoing: Outgoing): Promise<Incoming> {
    const { node } = this;
    const limit = node.config.max_body_size;
    return new Promise((resolve, reject) => {
      const fail = (error: unknown): void => {
        if (error instanceof RpcError) return reject(error);
        const notHttp = (error as NodeJS.ErrnoException).code?.startsWith('HPE_');
        const hint = protocolHint(node);
        reject(
          notHttp ? unreadableReply(node, `it is not valid HTTP.${hint}`) : connectionLost(node, error, hint),
        );
      };
      const options = {
        agent: this.#agent,
        method: 'POST',
        path: outgoing.path,
        headers: this.#headers(outgoing),
      };
      const req = httpRequest(options, (res) => {
        node.understood = true;
        const chunks: Buffer[] = [];
        let size = 0;
        res.on('error', fail).on('data', (chunk: Buffer) => {
          if ((size += chunk.length) <= limit) return void chunks.push(chunk);
          reject(unreadableReply(node, `it is over the limit of ${limit} bytes`));
          req.destroy();
        });
        res.on('end', () => {
          try {
            resolve(this.#read(res, Buffer.concat(chunks), outgoing));
          } catch (error) {
            const message = `Cannot decode the reply of ${node.config.name}: ${(error as Error).message}`;
            reject(frameworkError(Code.ClientDecode, message));
          }
        });
      });
      outgoing.onAbandon = () => req.destroy();
      req.on('error', fail).end(outgoing.body);
    });
  }

  retire(): void {
    this.#agent.maxFreeSockets = 0;
    for (const socket of Object.values(this.#agent.freeSockets).flat()) socket?.destroy();
  }

  close(): void {
    this.#agent.destroy();
  }

  #headers(outgoing: Outgoing): OutgoingHttpHeaders {
    const { name, config } = this.node;
    const { metadata, body } = outgoing;
    const headers: OutgoingHttpHeaders = {
      host: /^[\w.:[\]-]+:\d+$/.test(name) ? name.replace(/:(80|443)$/, '') : 'localhost',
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
    for (const key of ALSO_HEADERS) {
      const value = metadata.get(key);
      if (typeof value === 'string' && PRINTABLE.test(value)) headers[key] = value;
    }
    return headers;
  }

  #read({ headers, statusCode = 0 }: IncomingMessage, body: Buffer, outgoing: Outgoing): Incoming {
    const text = (name: string): string => (headers[name] as string | undefined) ?? '';
    const [ret, funcRet] = [Number(text('trpc-ret')) | 0, Number(text('trpc-func-ret')) | 0];
    let error: RpcError | undefined;
    if (ret !== 0 || funcRet !== 0) {
      const message = Buffer.from(text('trpc-error-msg'), 'latin1').toString();
      error = new RpcError(ret || funcRet, message, { type: ret ? 'callee' : 'business' });
    } else if (statusCode >= 300) {
      error = new HttpStatusError(
        statusCode,
        `${this.node.config.name} answered with HTTP status ${statusCode}${statusCode === 404 ? ` for ${outgoing.path}` : ''}.`,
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

function asHeader(text: string): string {
  return PRINTABLE.test(text) ? text : encodeURIComponent(text);
}
