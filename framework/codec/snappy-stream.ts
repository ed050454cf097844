import { setImmediate as nextTurn } from 'node:timers/promises';
import { overLimit } from './codec-error.ts';
import { compressBlock, damaged, decompressBlock, PIECE_SIZE, readLength } from './snappy-block.ts';

// Snappy's framing format: chunks of a type (1 byte), a length (3) and data, which a checksum (4) leads.
const Chunk = { Compressed: 0, Plain: 1, FirstSkippable: 0x80, Identifier: 0xff } as const;
const IDENTIFIER = Buffer.from('\xff\x06\x00\x00sNaPpY', 'latin1');

/** What a chunk counts for, in bytes, towards the next pause: a body can hold a great many tiny ones. */
const CHUNK_COST = 64;

export async function compressStream(body: Buffer): Promise<Buffer> {
  const parts: Buffer[] = [IDENTIFIER];
  for (let at = 0; at < body.length; at += PIECE_SIZE) {
    if (at > 0) await nextTurn();
    const piece = body.subarray(at, at + PIECE_SIZE);
    const packed = await compressBlock(piece);
    const data = packed.length < piece.length ? packed : piece;
    const head = Buffer.allocUnsafe(8);
    head[0] = data === packed ? Chunk.Compressed : Chunk.Plain;
    head.writeUIntLE(data.length + 4, 1, 3);
    head.writeUInt32LE(checksum(piece), 4);
    parts.push(head, data);
  }
  return Buffer.concat(parts);
}

export async function decompressStream(body: Buffer, limit: number): Promise<Buffer> {
  if (body[0] !== Chunk.Identifier) throw damaged();
  let out = Buffer.alloc(0);
  let size = 0;
  let work = 0;
  for (let at = 0; at < body.length; work += CHUNK_COST) {
    if (work >= PIECE_SIZE) work = await nextTurn(0);
    if (at + 4 > body.length) throw damaged();
    const end = at + 4 + body.readUIntLE(at + 1, 3);
    if (end > body.length) throw damaged();
    const piece = await readChunk(body.subarray(at, end));
    at = end;
    if (piece === undefined) continue;
    if (size + piece.length > limit) throw overLimit(limit);
    if (size + piece.length > out.length) {
      out = Buffer.concat([out], Math.min(limit, Math.max(size + piece.length, 2 * size)));
    }
    size += piece.copy(out, size);
    work += piece.length;
  }
  return out.subarray(0, size);
}

async function readChunk(chunk: Buffer): Promise<Buffer | undefined> {
  const type = chunk[0]!;
  if (type === Chunk.Identifier && !chunk.equals(IDENTIFIER)) throw damaged();
  if (type >= Chunk.FirstSkippable) return undefined;
  if (type > Chunk.Plain || chunk.length < 8) throw damaged();
  const data = chunk.subarray(8);
  if ((type === Chunk.Plain ? data.length : readLength(data).length) > PIECE_SIZE) throw damaged();
  const piece = type === Chunk.Plain ? data : await decompressBlock(data, PIECE_SIZE);
  if (checksum(piece) !== chunk.readUInt32LE(4)) throw damaged();
  return piece;
}

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >>> 1) ^ 0x82f63b78 : crc >>> 1;
  return crc;
});

/** CRC-32C, masked as the format asks. */
function checksum(bytes: Buffer): number {
  let crc = -1;
  for (let at = 0; at < bytes.length; at++) crc = CRC_TABLE[(crc ^ bytes[at]!) & 0xff]! ^ (crc >>> 8);
  crc = ~crc;
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0;
}
