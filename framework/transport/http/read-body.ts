import { atEndOfTurn } from '../../runtime/turn.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import type { Exchange } from './exchange.ts';

/** How long the rest of a refused body is read and thrown away, so that the client gets to see the refusal. */
const LINGER = 2000;

/** Reads a request's body, up to the service's `max_body_size`. Resolves to undefined if the client goes away. */
export function readBody(exchange: Exchange): Promise<Buffer | undefined> {
  const { req, service } = exchange;
  const limit = service.config.max_body_size;
  return new Promise((resolve, reject) => {
    let chunks: Buffer[] = [];
    let size = 0;
    const refuse = (): void => {
      chunks = [];
      req.off('data', collect).resume();
      setTimeout(() => req.complete || req.destroy(), LINGER).unref();
      service.rejected('body_size');
      reject(
        frameworkError(Code.Decode, `The body is larger than ${limit} bytes (max_body_size).`, {
          status: 413,
        }),
      );
    };
    const collect = (chunk: Buffer): void => {
      size += chunk.length;
      if (size > limit) refuse();
      else chunks.push(chunk);
    };
    if (req.destroyed) return resolve(undefined);
    if (Number(req.headers['content-length']) > limit) return refuse();
    req.on('data', collect);
    req.on('end', () => {
      const body = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks);
      atEndOfTurn(() => resolve(body));
      chunks = [];
    });
    req.on('error', () => resolve(undefined));
  });
}
