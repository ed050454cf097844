import { Code, type RpcError } from '../../errors/rpc-error.ts';
import { HeaderWriter } from './header-writer.ts';
import { allocateFrame, EMPTY, frameId, FrameType, isStreamFrame } from './prefix.ts';
import { encodeResponse } from './response-frame.ts';

const STREAM_INIT = 1;

/** The answer to a frame whose header cannot be read. Its prefix is enough. */
export function refuseFrame(prefix: Buffer, error: RpcError): Buffer | undefined {
  if (isStreamFrame(prefix)) return refuseStream(prefix);
  const id = frameId(prefix);
  const versionBytes = prefix.readUInt16BE(14);
  return encodeResponse(
    { id, prefixId: id, versionBytes, oneWay: false, messageType: 0, serialization: 0, compression: 0 },
    { error },
  );
}

/** The answer that fails a stream as it opens, with error 12. A stream's other frames need none. */
export function refuseStream(prefix: Buffer): Buffer | undefined {
  if (prefix[3] !== STREAM_INIT) return undefined;
  const outcome = build((writer) => {
    writer.int(1, Code.NoMethod);
    writer.bytes(2, 'Streaming RPCs are not supported by this server');
  });
  const opening = build((writer) => writer.bytes(2, outcome));
  const frame = allocateFrame(frameId(prefix), prefix.readUInt16BE(14), 0, opening, EMPTY);
  frame[2] = FrameType.Stream;
  frame[3] = STREAM_INIT;
  return frame;
}

function build(write: (writer: HeaderWriter) => void): Buffer {
  const counter = new HeaderWriter();
  write(counter);
  const bytes = Buffer.alloc(counter.at);
  write(new HeaderWriter(bytes));
  return bytes;
}
