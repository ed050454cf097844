import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { BYTES, HeaderReader, VARINT } from './header-reader.ts';
import { HeaderWriter, type OutgoingMetadata } from './header-writer.ts';
import { allocateFrame, DEFAULT_FRAME_LIMIT, EMPTY, frameId, HEADER_LIMIT, PREFIX_SIZE } from './prefix.ts';

/** The parts of a request that its response repeats. */
export interface ReplyAddress {
  id: number;
  prefixId: number;
  /** The last two bytes of the prefix. */
  versionBytes: number;
  oneWay: boolean;
  /** Bit flags; 1 is dyeing. */
  messageType: number;
  serialization: number;
  compression: number;
}

/** Its buffers are views of the frame. */
export interface RequestFrame extends ReplyAddress {
  /** Milliseconds that the caller has left. 0 is no limit. */
  timeout: number;
  caller: string;
  callee: string;
  /** Such as `/package.Service/Method`. */
  method: string;
  metadata: Map<string, Buffer> | undefined;
  /** Still serialized and compressed. */
  body: Buffer;
  attachment: Buffer;
}

export interface OutgoingRequest {
  /** A 32-bit unsigned integer. */
  id: number;
  method: string;
  caller?: string;
  callee?: string;
  oneWay?: boolean;
  /** Milliseconds. A fraction is rounded up, since 0 is no limit. */
  timeout?: number;
  messageType?: number;
  serialization?: number;
  compression?: number;
  metadata?: OutgoingMetadata;
  body?: Uint8Array;
  attachment?: Uint8Array;
}

const VERSION_1 = 0x0100;

/** Reads a frame from a `FrameReader`. Throws error 1, which `refuseFrame` can send back. */
export function decodeRequest(frame: Buffer): RequestFrame {
  const header = new HeaderReader(frame, Code.Decode);
  const request: RequestFrame = {
    id: 0,
    prefixId: frameId(frame),
    versionBytes: frame.readUInt16BE(14),
    oneWay: false,
    messageType: 0,
    serialization: 0,
    compression: 0,
    timeout: 0,
    caller: '',
    callee: '',
    method: '',
    metadata: undefined,
    body: EMPTY,
    attachment: EMPTY,
  };
  let attachmentSize = 0;
  while (header.more) {
    const tag = header.uint();
    if (tag === 2 * 8 + VARINT) request.oneWay = header.uint() === 1;
    else if (tag === 3 * 8 + VARINT) request.id = header.uint();
    else if (tag === 4 * 8 + VARINT) request.timeout = header.uint();
    else if (tag === 5 * 8 + BYTES) request.caller = header.text();
    else if (tag === 6 * 8 + BYTES) request.callee = header.text();
    else if (tag === 7 * 8 + BYTES) request.method = header.text();
    else if (tag === 8 * 8 + VARINT) request.messageType = header.uint();
    else if (tag === 9 * 8 + BYTES) header.entry((request.metadata ??= new Map()));
    else if (tag === 10 * 8 + VARINT) request.serialization = header.uint();
    else if (tag === 11 * 8 + VARINT) request.compression = header.uint();
    else if (tag === 12 * 8 + VARINT) attachmentSize = header.uint();
    else header.skip(tag);
  }
  header.payload(request, attachmentSize);
  return request;
}

/** Throws error 121 when the header or the frame would be too large. */
export function encodeRequest(request: OutgoingRequest, limit: number = DEFAULT_FRAME_LIMIT): Buffer {
  const { body = EMPTY, attachment = EMPTY } = request;
  const size = writeHeader(new HeaderWriter(), request);
  const problem = oversize('request', size, body.length + attachment.length, limit);
  if (problem !== undefined) throw frameworkError(Code.ClientEncode, problem);
  const frame = allocateFrame(request.id, VERSION_1, size, body, attachment);
  writeHeader(new HeaderWriter(frame, PREFIX_SIZE), request);
  return frame;
}

/** Why a frame of these sizes cannot be sent, if it cannot. */
export function oversize(what: string, header: number, payload: number, limit: number): string | undefined {
  if (header > HEADER_LIMIT) {
    return `The header of the ${what}, with its metadata, is ${header} bytes; the limit is ${HEADER_LIMIT}`;
  }
  const total = PREFIX_SIZE + header + payload;
  return total > limit ? `The ${what} is ${total} bytes; the limit is ${limit}` : undefined;
}

function writeHeader(header: HeaderWriter, request: OutgoingRequest): number {
  header.uint(2, request.oneWay ? 1 : 0);
  header.uint(3, request.id);
  header.uint(4, Math.min(Math.max(Math.ceil(request.timeout ?? 0), 0), 0xffffffff));
  header.bytes(5, request.caller ?? '');
  header.bytes(6, request.callee ?? '');
  header.bytes(7, request.method);
  header.uint(8, request.messageType ?? 0);
  header.map(9, request.metadata);
  header.uint(10, request.serialization ?? 0);
  header.uint(11, request.compression ?? 0);
  header.uint(12, request.attachment?.length ?? 0);
  return header.at;
}
