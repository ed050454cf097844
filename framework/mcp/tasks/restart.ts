// A call as it is kept for another replica, and its start there.
import type { IncomingHttpHeaders } from 'node:http';
import { ownerOf } from '../../auth/authenticator.ts';
import type { Caller } from '../../auth/caller.ts';
import { holdsOwnToken, WITHHELD } from '../../auth/forwarding.ts';
import { proofOf, relayedProof } from '../../auth/proof.ts';
import type { RunningCall } from '../../call/call.ts';
import { TRACE_CONTEXT } from '../../client/client-call.ts';
import { personalHeaders } from '../../config/credential-values.ts';
import { Code, frameworkError, messageOf, type RpcError } from '../../errors/rpc-error.ts';
import { mayBeSecretHeader } from '../../log/access-log.ts';
import { isSecretKey, maskPrivateKeys, maskTokens, maskUrlCredentials } from '../../redact/secrets.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import type { Generation } from '../../service/generation.ts';
import { exactJson, parseMessages, type Request } from '../../transport/mcp/messages.ts';
import { REVISIONS } from '../../transport/mcp/revisions.ts';
import { dispatch } from '../dispatcher.ts';
import type { Endpoint } from '../endpoint.ts';
import type { Operation } from '../operation.ts';
import { LocalSession } from '../session.ts';
import type { TakenOver } from './holder.ts';
import type { HeldLease } from './lease.ts';
import type { StoredCall } from './task.ts';

const OF_THE_PROTOCOL = 'io.modelcontextprotocol/';
/** Claims whose names look secret, and in which Keycloak and RFC 9396 list what the caller may do. */
const RIGHTS = ['authorization', 'authorization_details'];

/** `name` is that of the real tool. It throws if the call is too large to keep. */
export function storedCall(
  { call, request, client, endpoint }: Operation,
  name: string,
  args: unknown,
): StoredCall {
  const { caller, incoming, peer, transport } = call;
  const { meta } = request;
  // The next run's span is a child of this one's.
  const trace = without(call.metadata, (key) => !TRACE_CONTEXT.includes(key));
  const proof = proofOf(caller);
  const stored: StoredCall = {
    params: exactJson({
      name,
      arguments: args,
      _meta: meta && {
        ...without(meta, (key, value) => !key.startsWith(OF_THE_PROTOCOL) && isHidden(call, key, value)),
        ...('traceparent' in meta && trace),
      },
    }),
    caller: caller?.claims ? { ...caller, claims: claimsOf(call) } : caller,
    proof: proof && relayedProof(proof),
    client,
    transport,
    callerService: incoming.callerService,
    headers: headersOf(call),
    metadata: {
      ...without(incoming.metadata ?? {}, (key, value) => isHiddenField(call, key, value)),
      ...trace,
    },
    peer,
  };
  const size = Buffer.byteLength(stored.params) + Buffer.byteLength(exactJson({ ...stored, params: '' }));
  const limit = endpoint.tasks!.configOf(incoming.generation).max_request_size;
  if (size <= limit) return stored;
  endpoint.service.metrics.rejected('tasks_max_request_size', call.target?.label);
  const message = `This call of ${name} is ${size} bytes, and a task that may restart keeps ${limit} at most.`;
  throw frameworkError(Code.Validation, `${message} Send less.`);
}

const without = <T>(
  values: Record<string, T>,
  drops: (key: string, value: T) => boolean,
): Record<string, T> =>
  Object.fromEntries(Object.entries(values).filter(([key, value]) => !drops(key, value)));

const isHiddenField = (call: RunningCall, name: string, value: unknown): boolean =>
  mayBeSecretHeader(name.toLowerCase()) || isHidden(call, name, value);

const ownHeader = ({ incoming }: RunningCall): string | undefined =>
  incoming.generation.config.auth?.header?.toLowerCase();

/** Whether the log would hide any of it, or it holds the caller's token. */
function isHidden(call: RunningCall, key: string, value: unknown): boolean {
  const name = key.toLowerCase();
  const { redact } = call.incoming.generation.config.access_log;
  if (name === ownHeader(call) || redact.some((other) => other.toLowerCase() === name)) return true;
  if (isSecretKey(key) || call.hides(key)) return true;
  const text = value instanceof Uint8Array ? Buffer.from(value).toString() : value;
  const json = typeof text === 'string' ? text : exactJson([text]);
  return holdsOwnToken(json, call, ownHeader(call)) || call.redact(json) !== json;
}

/**
 * A header that is forwarded may be a credential whatever its name, so it is kept only if the log shows it. In its place
 * stands a mark, so that the backend is not called as somebody else.
 */
function headersOf(call: RunningCall): IncomingHttpHeaders {
  const { file, config } = call.incoming.generation as Generation;
  const forwarded = file.config.client.service.flatMap(({ credentials }) =>
    credentials ? personalHeaders(credentials) : [],
  );
  const shown = config.access_log.show.map((name) => name.toLowerCase());
  const headers: IncomingHttpHeaders = {};
  for (const [name, value] of Object.entries(call.headers)) {
    const isForwarded = forwarded.includes(name);
    if (!isHiddenField(call, name, value) && (!isForwarded || shown.includes(name))) headers[name] = value;
    else if (isForwarded) headers[name] = WITHHELD.secret;
  }
  return headers;
}

/** A verifier or an issuer may put a token among the claims. */
function claimsOf(call: RunningCall): NonNullable<Caller['claims']> {
  const isToken = (text: string): boolean =>
    maskUrlCredentials(maskPrivateKeys(maskTokens(text))) !== text ||
    holdsOwnToken(text, call, ownHeader(call));
  const json = JSON.stringify(call.caller!.claims, (key, value: unknown) => {
    if (typeof value === 'bigint') return String(value);
    if (typeof value === 'string') return isSecretKey(key) || isToken(value) ? undefined : value;
    return typeof value === 'object' && isSecretKey(key) && !RIGHTS.includes(key) ? undefined : value;
  });
  return JSON.parse(json) as NonNullable<Caller['claims']>;
}

/** Starts the call again under today's rules. Its outcome goes to `lease`. */
export function restart(
  endpoint: Endpoint,
  { task, call: stored, journal }: TakenOver,
  lease: HeldLease,
  postpone: (error: RpcError) => boolean,
): void {
  const { service } = endpoint;
  const { client, proof, transport = 'streamable', callerService, headers, metadata, peer } = stored;
  const refuse = (why: string): void => {
    endpoint.tasks!.log('warn', 'a task failed, since it may not run again', task, { reason: why });
    const message = `The replica that ran the task stopped, and it could not be run again: ${why}`;
    void lease.finish({ error: { code: -32603, message } });
  };
  let caller: Caller | undefined;
  try {
    // The token may have expired since: the task was allowed when it began, and nobody is there to renew it.
    caller = service.generation.auth?.adopt(stored.caller, proof, proof && { ...proof, digest: '' });
  } catch (error) {
    return refuse(`its caller is no longer allowed. ${messageOf(error)}`);
  }
  if (ownerOf(caller) !== task.owner) return refuse('the server no longer knows its caller.');
  const revision = REVISIONS.get(client.revision);
  if (revision === undefined) return refuse(`the server does not know revision ${client.revision}.`);

  let session: LocalSession | undefined;
  if (!revision.stateless) (session = new LocalSession(undefined, revision)).client = client;
  const text = `{"jsonrpc":"2.0","id":"restart-${lease.attempt}","method":"tools/call","params":${stored.params}}`;
  const source = { headers, peer, ...(metadata && { metadata }), ...(caller && { caller }) };
  const incoming = service.receive({ ...source, ...(callerService && { callerService }) }, false);
  // Before its tool is looked up, which may take an upstream's list for the caller.
  incoming.isRestart = true;
  const began = (call: RunningCall): void => {
    lease.call = call;
    // The sweeper cannot see what a caller's own tool says.
    if (call.target && !(call.target as ServedMethod).rules.task?.restart)
      call.refusal ??= frameworkError(Code.NoMethod, `${task.tool} can no longer be run again.`);
  };
  const resumed = { lease, journal, postpone, began };
  // A call that holds the lease never replies, so this is a failure before it could.
  const finish = (_: unknown, error?: RpcError): void => refuse(error?.message ?? 'its call did not start.');
  const arrival = { incoming, transport, session, scope: undefined, resumed };
  dispatch(endpoint, parseMessages(text, 1) as Request, arrival, { send: () => false, finish });
}
