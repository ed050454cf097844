/**
 * The 16 bytes that begin a frame, big-endian: magic (2), frame type (1), stream frame kind (1),
 * total length (4), header length (2), request or stream id (4), version (1), reserved (1).
 */
export const PREFIX_SIZE = 16;
export const MAGIC = 0x0930;
export const FrameType = { Unary: 0, Stream: 1 } as const;

/** What tRPC-Go sends and accepts at most, unless told otherwise. */
export const DEFAULT_FRAME_LIMIT = 10 * 1024 * 1024;
export const HEADER_LIMIT = 0xffff;

export const EMPTY: Buffer = Buffer.alloc(0);

export function isStreamFrame(frame: Buffer): boolean {
  return frame[2] === FrameType.Stream;
}

/** The id in the prefix. Peers of protocol version 0 leave it 0, and give it in the header alone. */
export function frameId(frame: Buffer): number {
  return frame.readUInt32BE(10);
}

/** A unary frame with its prefix, body and attachment in place. The caller fills in every byte of the header. */
export function allocateFrame(
  id: number,
  versionBytes: number,
  headerSize: number,
  body: Uint8Array,
  attachment: Uint8Array,
): Buffer {
  const bodyStart = PREFIX_SIZE + headerSize;
  const frame = Buffer.allocUnsafe(bodyStart + body.length + attachment.length);
  frame.writeUInt32BE(MAGIC << 16, 0);
  frame.writeUInt32BE(frame.length, 4);
  frame.writeUInt16BE(headerSize, 8);
  frame.writeUInt32BE(id, 10);
  frame.writeUInt16BE(versionBytes, 14);
  if (body.length > 0) frame.set(body, bodyStart);
  if (attachment.length > 0) frame.set(attachment, bodyStart + body.length);
  return frame;
}
