import { promisify } from 'node:util';
import zlib from 'node:zlib';
import { CodecError, overLimit } from './codec-error.ts';
import { compressBlock, decompressBlock } from './snappy-block.ts';
import { compressStream, decompressStream } from './snappy-stream.ts';

/** tRPC's numbers. tRPC-Go reads 2 as it does 4. */
export const Compression = { None: 0, Gzip: 1, Snappy: 2, Zlib: 3, SnappyStream: 4, SnappyBlock: 5 } as const;

interface Compressor {
  compress(body: Buffer): Buffer | Promise<Buffer>;
  decompress(body: Buffer, limit: number): Promise<Buffer>;
}

/** Up to this size, doing the work at once is cheaper than a trip to the thread pool. */
const INLINE_SIZE = 32 * 1024;

const snappyStream: Compressor = { compress: compressStream, decompress: decompressStream };
const COMPRESSORS: ReadonlyMap<number, Compressor> = new Map([
  [Compression.Gzip, fromZlib('gzip', 'gzip', 'gunzip')],
  [Compression.Zlib, fromZlib('zlib', 'deflate', 'inflate')],
  [Compression.Snappy, snappyStream],
  [Compression.SnappyStream, snappyStream],
  [Compression.SnappyBlock, { compress: compressBlock, decompress: decompressBlock }],
]);

export function isCompression(kind: number): boolean {
  return kind === Compression.None || COMPRESSORS.has(kind);
}

/** An empty body stays empty, as in tRPC-Go. */
export async function compress(kind: number, body: Buffer): Promise<Buffer> {
  if (kind === Compression.None || body.length === 0) return body;
  return compressor(kind).compress(body);
}

/** Rejects with a `CodecError` for a damaged body, or as soon as it would grow beyond `limit` bytes. */
export async function decompress(kind: number, body: Buffer, limit: number): Promise<Buffer> {
  if (kind === Compression.None || body.length === 0) return body;
  return compressor(kind).decompress(body, limit);
}

function compressor(kind: number): Compressor {
  const found = COMPRESSORS.get(kind);
  if (found) return found;
  throw new CodecError(
    `compression ${kind} is not supported; use 0 (none), 1 (gzip), 3 (zlib), or 2, 4 or 5 (snappy)`,
  );
}

function fromZlib(name: string, pack: 'gzip' | 'deflate', unpack: 'gunzip' | 'inflate'): Compressor {
  const packLater = promisify(zlib[pack]);
  const unpackLater = promisify(zlib[unpack]);
  return {
    compress: (body) => (body.length <= INLINE_SIZE ? zlib[`${pack}Sync`](body) : packLater(body)),
    async decompress(body, limit) {
      try {
        if (body.length <= INLINE_SIZE) {
          try {
            return zlib[`${unpack}Sync`](body, { maxOutputLength: Math.min(limit, 4 * INLINE_SIZE) });
          } catch (error) {
            if (!isTooLarge(error)) throw error;
          }
        }
        const maxOutputLength = Math.min(limit, 2 ** 32 - 1);
        return await unpackLater(body, { maxOutputLength, chunkSize: 64 * 1024 });
      } catch (error) {
        throw isTooLarge(error) ? overLimit(limit) : new CodecError(`the body is not valid ${name}`);
      }
    },
  };
}

function isTooLarge(error: unknown): boolean {
  return (error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE';
}
