import { createHash } from 'node:crypto';
import { ownerOf } from '../../auth/authenticator.ts';
import type { ClientInfo } from '../../call/context.ts';
import type { IncomingRequest } from '../../call/request.ts';
import type { Params } from '../../transport/mcp/messages.ts';

/** Headers and entries of `_meta` that differ between one caller's streams, and say nothing of who it is. */
const PER_REQUEST =
  /^(?:mcp-(?:method|name)|last-event-id|content-(?:length|type)|accept|x-request-id|trace(?:parent|state)|progressToken)$/;

/** A subscriber, with all that a filter may decide by. */
export interface Reader extends Pick<
  IncomingRequest,
  'caller' | 'headers' | 'peer' | 'metadata' | 'callerService'
> {
  client: ClientInfo;
  meta: Params | undefined;
  /** That of its session or connection, which may have an upstream's connection to itself. */
  scope: string | undefined;
}

export function readerOf(
  incoming: IncomingRequest,
  client: ClientInfo,
  scope: string | undefined,
  meta?: Params,
): Reader {
  const { caller, headers, peer, metadata, callerService } = incoming;
  return { caller, headers, peer, metadata, callerService, client, meta, scope };
}

/** The reader of a long-lived stream. It stays the same until a reload renews the stream's caller. */
export function currentReader(
  incoming: IncomingRequest,
  client: ClientInfo,
  scope: string | undefined,
  meta?: Params,
): () => Reader {
  let reader = readerOf(incoming, client, scope, meta);
  return () =>
    reader.caller === incoming.caller ? reader : (reader = { ...reader, caller: incoming.caller });
}

const likenesses = new WeakMap<Reader, string>();
let unlike = 0;

/**
 * The same for readers who may share a check. A gateway may use one token for many users, and keep them apart by a
 * header or by their sessions.
 */
export function likenessOf(reader: Reader): string {
  let likeness = likenesses.get(reader);
  if (likeness !== undefined) return likeness;
  const { caller, headers, meta, peer, client } = reader;
  const lasting = (fields: object | undefined): unknown[] =>
    Object.entries(fields ?? {}).filter(([name]) => !PER_REQUEST.test(name));
  try {
    const parts = [ownerOf(caller), caller, lasting(headers), lasting(meta), peer, client.name];
    likeness = createHash('sha256').update(JSON.stringify(parts)).digest('base64');
  } catch {
    // A verifier's claims need not be JSON.
    likeness = `${++unlike} `;
  }
  likenesses.set(reader, likeness);
  return likeness;
}
