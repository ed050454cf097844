import { isUtf8 } from 'node:buffer';
import type { Readable, Writable } from 'node:stream';
import type { Source } from '../../call/call.ts';
import type { Endpoint } from '../endpoint.ts';
import { invalidRequest, parseError, type McpError } from '../errors.ts';
import { parseMessages } from '../messages.ts';
import { McpConnection } from './connection.ts';
import { LineReader } from './line-reader.ts';

/** Serves one client over a pair of streams, a message to a line. Resolves when the client has gone. */
export function serveStdio(endpoint: Endpoint, input: Readable, output: Writable): Promise<void> {
  const { service, config } = endpoint;
  const { accessLog } = service;
  const limit = service.config.max_body_size;
  const newSource = (): Source => {
    const requestId = service.shared.nextRequestId();
    return { requestId, headers: {}, peer: 'stdio', caller: undefined, timeout: 0, metadata: undefined };
  };

  const connection = new McpConnection(endpoint, 'stdio', {
    get congested() {
      return output.writableLength > config.max_stream_buffer / 2;
    },
    send(text, source) {
      // Announcements are dropped for a client that does not read. Answers are bounded by pausing its requests.
      if (!output.writable || (source === undefined && this.congested)) return;
      const size = Buffer.byteLength(text);
      service.bytesSent += size;
      if (accessLog.enabled) accessLog.message(source?.requestId ?? '', 'out', { text, size });
      if (!output.write(`${text}\n`) && this.congested) input.pause();
    },
  });

  const refuse = (error: McpError): void =>
    connection.receive({ type: 'invalid', id: undefined, error }, newSource());
  const reader = new LineReader(
    limit,
    (line) => {
      const text = line.toString().trim();
      if (text === '') return;
      const source = newSource();
      service.bytesReceived += line.length;
      if (accessLog.enabled)
        accessLog.message(source.requestId, 'in', { text, size: Buffer.byteLength(text) });
      if (isUtf8(line)) connection.receive(parseMessages(text, config.max_batch), source);
      else refuse(parseError('The line is not UTF-8.'));
    },
    () => refuse(invalidRequest(`The line is longer than ${limit} bytes (max_body_size).`)),
  );

  service.stages.push({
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
