import { AsyncResource } from 'node:async_hooks';
import type { Readable, Writable } from 'node:stream';
import type { IncomingRequest } from '../../call/request.ts';
import { DescribedBody, textBody } from '../../log/body.ts';
import { utf8Text } from '../../runtime/text.ts';
import type { Endpoint } from '../endpoint.ts';
import { invalidRequest, parseError, type McpError } from '../../transport/mcp/errors.ts';
import { parseMessages } from '../../transport/mcp/messages.ts';
import { McpConnection } from './connection.ts';
import { LineReader } from '../../transport/mcp/line-reader.ts';

/** Serves one client over a pair of streams, a message to a line. Resolves when the client has gone. */
export function serveStdio(endpoint: Endpoint, input: Readable, output: Writable): Promise<void> {
  const { service } = endpoint;
  const limit = (): number => service.config.max_body_size;
  const receive = (): IncomingRequest => service.receive({ peer: 'stdio' });

  const connection = new McpConnection(endpoint, 'stdio', {
    get congested() {
      return output.writableLength > endpoint.config.max_stream_buffer / 2;
    },
    send(text, incoming) {
      // Announcements are dropped for a client that does not read. Answers are bounded by pausing its requests.
      if (!output.writable || (incoming === undefined && this.congested)) return;
      const size = Buffer.byteLength(text);
      service.metrics.bytesSent += size;
      (incoming ? service.accessLogOf(incoming) : service.accessLog).message(
        incoming?.requestId ?? '',
        'out',
        { text, size },
        undefined,
        incoming?.marked,
      );
      if (!output.write(`${text}\n`) && this.congested) input.pause();
    },
  });

  const refuse = (error: McpError): void =>
    connection.receive({ type: 'invalid', id: undefined, error }, receive());
  const reader = new LineReader(
    limit,
    // Bound, since a paused stream delivers its data, and its end, in the async context of whoever resumes it.
    AsyncResource.bind((line: Buffer) => {
      const text = utf8Text(line)?.trim();
      if (text === '') return;
      const incoming = receive();
      service.metrics.bytesReceived += line.length;
      service.accessLog.message(
        incoming.requestId,
        'in',
        text === undefined ? new DescribedBody('binary', line.length) : textBody(text),
      );
      if (text !== undefined) connection.receive(parseMessages(text, endpoint.config.max_batch), incoming);
      else refuse(parseError('The line is not UTF-8.'));
    }),
    () => refuse(invalidRequest(`The line is longer than ${limit()} bytes (max_body_size).`)),
  );

  service.addTransport({
    close: async () => {
      await connection.idle();
      connection.close();
      if (output.writable) await new Promise((resolve) => output.write('', resolve));
    },
  });
  return new Promise((resolve) => {
    output.on('drain', () => input.resume());
    output.on('error', () => {
      connection.close();
      resolve();
    });
    input.on('data', (chunk: Buffer) => reader.push(chunk));
    input.on('error', () => resolve());
    input.on('end', () => {
      reader.flush();
      resolve();
    });
  });
}
