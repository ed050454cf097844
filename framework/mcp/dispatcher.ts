import type { Call, Source } from '../call/call.ts';
import { Code, type RpcError } from '../errors/rpc-error.ts';
import { denialOfAll } from '../method/served-method.ts';
import { OTHER } from '../metrics/label-set.ts';
import type { Endpoint } from './endpoint.ts';
import { errorMember, McpError, methodNotFound } from './errors.ts';
import { errorText, resultText, type Message, type Params, type Request } from './messages.ts';
import type { Handler } from './methods/handler.ts';
import { ignored } from './methods/lifecycle.ts';
import { NOTIFICATIONS, REQUESTS } from './methods/table.ts';
import { callTool } from './methods/tools.ts';
import { Operation, type Reply } from './operation.ts';
import { STATELESS } from './revisions.ts';
import type { Session } from './session.ts';
import { statelessFault } from './stateless-check.ts';

/** How a message arrived. */
interface Arrival {
  source: Source;
  transport: 'streamable' | 'sse' | 'stdio';
  /** Undefined for a stateless request. */
  session: Session | undefined;
  /** Within which ids are unique: the session's scope, or the connection's. */
  scope: string | undefined;
  /** A reason of the transport's own to refuse a request. */
  refusal?: RpcError | undefined;
}

/** Takes one message from any transport, and finishes `reply`. Gives the call, if the message starts one. */
export function dispatch(
  endpoint: Endpoint,
  message: Message,
  arrival: Arrival,
  reply: Reply,
): Call | undefined {
  if (message.type === 'request') return start(endpoint, message, arrival, reply);
  const { scope } = arrival;
  if (message.type === 'invalid') {
    endpoint.service.rejected('malformed');
    reply.finish(errorText(message.id, message.error), message.error);
  } else if (scope === undefined) reply.finish(undefined);
  else {
    endpoint.relay.send({ v: 1, type: 'answer', scope, response: message }).then(
      () => reply.finish(undefined),
      (error: RpcError) => reply.finish(undefined, error),
    );
  }
  return undefined;
}

/** The refusal that a message or a batch would get for lack of scopes. It names all that are needed. */
export function denialOf(
  endpoint: Endpoint,
  parsed: Message | Message[],
  source: Source,
): RpcError | undefined {
  const { service, catalog } = endpoint;
  if (!service.auth) return undefined;
  const needed = [parsed].flat().flatMap((message) => {
    if (message.type !== 'request') return [];
    const handler = REQUESTS.get(message.method);
    return handler?.target?.(catalog, message.params) ?? handler?.needs?.(catalog, message.params) ?? [];
  });
  return denialOfAll(needed, source.caller);
}

function start(endpoint: Endpoint, request: Request, arrival: Arrival, reply: Reply): Call {
  const { id, method, params, meta } = request;
  const { source, session, scope, transport } = arrival;
  const known = (id === undefined ? NOTIFICATIONS : REQUESTS).get(method);
  const handler = known?.only === (session ? 'stateless' : 'session') ? undefined : known;
  const target = handler?.target?.(endpoint.catalog, params);

  const kind = id === undefined ? 'control' : handler?.kind;
  const call = endpoint.service.calls.begin(source, 'mcp', method, target, kind);
  const operation = new Operation(
    endpoint,
    call,
    request,
    session,
    scope,
    session?.revision ?? STATELESS,
    reply,
  );
  call.conversation = operation;
  call.transport = transport;
  call.requestText = request.text;
  if (known === undefined) call.route = OTHER;
  if (meta) copyMetadata(meta, call);

  if (id !== undefined) {
    const headers = transport === 'streamable' ? source.headers : undefined;
    const refusal =
      (session ? undefined : statelessFault(endpoint, request, target, headers)) ??
      arrival.refusal ??
      (handler ? undefined : methodNotFound(method, session ? undefined : 404)) ??
      (handler?.needs ? denialOf(endpoint, request, source) : target?.denial(source.caller));
    if (refusal) {
      call.refuse(refusal);
      reply.hold?.();
    } else if (endpoint.config.auto_progress && call.kind === 'work') operation.keepProgressing();
    if (scope !== undefined) endpoint.relay.track(scope, id, call);
  }
  void serve(operation, handler ?? ignored);
  return call;
}

/** A client's own text entries in `_meta`, such as `traceparent`, are the call's metadata. */
function copyMetadata(meta: Params, call: Call): void {
  for (const key in meta) {
    const value = meta[key];
    if (typeof value === 'string' && key !== 'progressToken' && !key.startsWith('io.modelcontextprotocol/')) {
      call.metadata[key] = value;
    }
  }
}

async function serve(operation: Operation, handler: Handler): Promise<void> {
  const { call, request, reply } = operation;
  const { id, params } = request;
  let text: string | undefined;
  let protocolError: RpcError | undefined;
  try {
    const input = handler === callTool ? (params['arguments'] ?? {}) : params;
    const value = await call.run(input, (inner) => handler.run(operation, inner));
    if (id !== undefined) text = resultText(id, encode(operation, handler, value));
  } catch (thrown) {
    const error = call.fail(thrown);
    if (error === call.aborted && error.code === Code.Cancelled) {
      call.errorType = 'cancelled';
    } else if (handler === callTool && isToolError(error)) {
      call.errorType = 'tool_error';
      text = resultText(id!, toolError(operation, error));
    } else {
      call.errorType = String(errorMember(error).code);
      protocolError = error;
      if (id !== undefined) text = errorText(id, error);
    }
  }
  operation.finished = true;
  call.responseText = text;
  try {
    reply.finish(text, protocolError);
  } finally {
    call.end();
  }
}

/** A model can act on a tool's failure. What the client or a proxy must act on is a protocol error. */
function isToolError(error: RpcError): boolean {
  return !(error instanceof McpError) && (error.type !== 'framework' || error.status === undefined);
}

/** No structured content: it would fail the client's check of the output schema, and hide the message. */
function toolError(operation: Operation, { message, code, retryAfter }: RpcError): string {
  const json = JSON.stringify({ content: [{ type: 'text', text: message }], isError: true });
  return complete(operation, json, { 'mcp-berth/error': { code, retryAfterMs: retryAfter } });
}

function encode(operation: Operation, handler: Handler, value: unknown): string {
  // A filter that reshapes results must not turn a question into one.
  const questions = operation.round?.inputRequired;
  if (questions) return complete(operation, JSON.stringify(questions), undefined, 'input_required');
  if (handler.encode) return complete(operation, handler.encode(operation, value), undefined);
  const { _meta, ...members } = (value ?? {}) as { _meta?: object };
  return complete(operation, JSON.stringify(members), _meta);
}

/** Adds what each result of the revision carries. */
function complete(
  { revision, endpoint }: Operation,
  json: string,
  meta: object | undefined,
  type = 'complete',
): string {
  if (!revision.stateless && meta === undefined) return json;
  const head = json === '{}' ? '{' : `${json.slice(0, -1)},`;
  if (!revision.stateless) return `${head}"_meta":${JSON.stringify(meta)}}`;
  const identity = `{${endpoint.identityJson}}`;
  const metaJson = meta ? JSON.stringify({ ...(JSON.parse(identity) as object), ...meta }) : identity;
  return `${head}"resultType":"${type}","_meta":${metaJson}}`;
}
