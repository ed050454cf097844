import type { Call, RunningCall } from '../call/call.ts';
import type { CallHandler } from '../call/pipeline.ts';
import type { IncomingRequest } from '../call/request.ts';
import type { RpcError } from '../errors/rpc-error.ts';
import { isPlainTaskTool } from '../method/policy.ts';
import { denialOfAll } from '../method/served-method.ts';
import { OTHER } from '../metrics/label-set.ts';
import { encode, fail, finish } from './answer.ts';
import { isRetryOfParked } from './asking/request-state.ts';
import type { Endpoint } from './endpoint.ts';
import { methodNotFound } from '../transport/mcp/errors.ts';
import {
  errorText,
  namesStatelessRevision,
  resultText,
  type Message,
  type Params,
  type Request,
} from '../transport/mcp/messages.ts';
import { ignored } from './methods/lifecycle.ts';
import { NOTIFICATIONS, REQUESTS } from './methods/table.ts';
import { callTool } from './methods/tools.ts';
import { Operation, type Reply } from './operation.ts';
import { STATELESS } from '../transport/mcp/revisions.ts';
import type { Session } from './session.ts';
import { mirrorFault, statelessFault } from './stateless-check.ts';
import type { Resumed, TaskOperation } from './tasks/task-operation.ts';

/** How a message arrived. */
interface Arrival {
  incoming: IncomingRequest;
  transport: 'streamable' | 'sse' | 'stdio';
  /** Undefined for a stateless request. */
  session: Session | undefined;
  /** Within which ids are unique: the session's scope, or the connection's. */
  scope: string | undefined;
  /** A reason of the transport's own to refuse a request. */
  refusal?: RpcError | undefined;
  /** Set if no client sent it: it runs a task again. */
  resumed?: Resumed | undefined;
}

type Abortable = Pick<Call, 'abort'>;

/** Takes one message from any transport, and finishes `reply`. Returns the call, if the message starts one. */
export function dispatch(
  endpoint: Endpoint,
  message: Message,
  arrival: Arrival,
  reply: Reply,
): Abortable | undefined {
  if (message.type === 'request') return start(endpoint, message, arrival, reply);
  const { scope, incoming } = arrival;
  if (message.type === 'invalid') {
    endpoint.service.metrics.rejected('malformed');
    reply.finish(errorText(message.id, message.error), message.error);
  } else {
    const taken =
      endpoint.tasks?.wire.results.takeAnswer(message, incoming) ??
      (scope && endpoint.relay.send({ v: 1, type: 'answer', scope, response: message }, incoming.caller));
    if (!taken) reply.finish(undefined);
    else
      taken.then(
        () => reply.finish(undefined),
        (error: RpcError) => reply.finish(undefined, error),
      );
  }
  return undefined;
}

const isStatelessRetry = (message: Message): boolean =>
  message.type === 'request' && namesStatelessRevision(message) && isRetryOfParked(message);

/**
 * Runs `then` once the caller's own tools that the messages call are known, which is at once unless they must be loaded.
 * Meanwhile the requests count as running, and can be cancelled within `scope`.
 */
export function whenToolsAreKnown<T>(
  endpoint: Endpoint,
  parsed: Message | Message[],
  incoming: IncomingRequest,
  scope: string | undefined,
  then: () => T,
): T | Promise<T> {
  const { toolSources, search } = endpoint.catalogOf(incoming.generation);
  if (toolSources === undefined) return then();
  search?.forward(parsed, incoming.caller);
  const messages = [parsed].flat().filter((message) => !isStatelessRetry(message));
  return toolSources.afterLoading(endpoint, messages, incoming, scope, then);
}

/**
 * The refusal that a message or a batch would get for lack of scopes. It names all that are needed. Call it within
 * `whenToolsAreKnown`.
 */
export function denialOf(
  endpoint: Endpoint,
  parsed: Message | Message[],
  incoming: IncomingRequest,
): RpcError | undefined {
  const { caller } = incoming;
  if (caller === undefined) return undefined;
  const catalog = endpoint.catalogOf(incoming.generation);
  catalog.search?.forward(parsed, caller);
  const needed = [parsed].flat().flatMap((message) => {
    if (message.type !== 'request') return [];
    const handler = REQUESTS.get(message.method);
    return (
      handler?.target?.(catalog, message.params, caller) ??
      catalog.toolSources?.found(message)?.tool ??
      handler?.needs?.(catalog, message.params, caller) ??
      []
    );
  });
  return denialOfAll(needed, caller);
}

function start(endpoint: Endpoint, request: Request, arrival: Arrival, reply: Reply): Abortable | undefined {
  const { incoming, session, scope, transport, resumed } = arrival;
  const { tasks } = endpoint;
  const catalog = endpoint.catalogOf(incoming.generation);
  // No closure below may name `catalog` or `search`: a long-lived stream would keep their generation in memory.
  const { search, toolSources } = catalog;
  search?.forward(request, incoming.caller);
  const { id, method, params, meta } = request;
  const forwarder = request.via === undefined ? undefined : search;
  const known =
    id === undefined ? NOTIFICATIONS.get(method) : (REQUESTS.get(method) ?? tasks?.wire.methods.get(method));
  const found = known?.only === (session ? 'stateless' : 'session') ? undefined : known;
  const handler = found ?? ignored;
  const declared = handler.target?.(catalog, params, incoming.caller);
  const sources = handler === callTool && declared === undefined ? toolSources : undefined;
  const continues = !session && id !== undefined && isRetryOfParked(request);
  // A retry loads nothing: its parked call may hold the connection that the source needs.
  if (sources && !continues && !sources.lookUp(request, incoming)) {
    let current: Abortable | undefined;
    const resume = (): unknown => (current = start(endpoint, request, arrival, reply));
    void sources.afterLoading(endpoint, [request], incoming, scope, resume, (place) => (current = place));
    return { abort: (reason) => current?.abort(reason) };
  }
  const lookup = toolSources?.found(request);
  const target = declared ?? lookup?.tool;
  const headers = transport === 'streamable' ? incoming.headers : undefined;
  const plan =
    tasks && handler === callTool && !continues
      ? tasks.planOf(tasks, request, session, target, incoming, resumed)
      : undefined;
  const refusal =
    id === undefined
      ? undefined
      : ((resumed
          ? undefined
          : session
            ? headers && mirrorFault(request, target, headers, false)
            : statelessFault(endpoint, request, target, headers)) ??
        arrival.refusal ??
        lookup?.refusal ??
        (target && forwarder?.refusalOf(request, target, incoming.caller)) ??
        plan?.refusal ??
        (found ? undefined : methodNotFound(method, session ? undefined : 404)) ??
        (handler.needs && denialOf(endpoint, request, incoming)));

  const followsTask = tasks !== undefined && !plan && !!declared && isPlainTaskTool(declared.definition);
  // Like `tasks/*`, they reach a task during a drain. `task_status` waits, so until then it counts towards `max_calls`.
  const isControl = followsTask && (declared.name === 'task_cancel' || endpoint.service.pipeline.closed);

  let operation: Operation | undefined;
  /** The same, if the call may become a task. */
  let task: TaskOperation | undefined;
  const callHandler: CallHandler = {
    protocol: 'mcp',
    method,
    route: known ? method : OTHER,
    target,
    kind: id === undefined || isControl ? 'control' : found?.kind,
    refusal,
    continues,
    logged: true,
    unsent: reply.unsent,

    decode(call: RunningCall) {
      const revision = session?.revision ?? STATELESS;
      task = plan?.operate?.(endpoint, call, request, session, scope, revision, reply);
      operation = task ?? new Operation(endpoint, call, request, session, scope, revision, reply);
      call.conversation = operation;
      call.transport = transport;
      call.followsTask = followsTask;
      call.requestText = request.text;
      if (handler === callTool) toolSources?.logRequest(call, request);
      if (meta) copyMetadata(meta, call);
      if (id !== undefined) {
        if (call.refusal) reply.hold?.();
        else if (operation.config.auto_progress && call.kind === 'work') operation.keepProgressing();
        if (scope !== undefined) endpoint.relay.track(scope, id, call);
      }
      // A filter may log them, and it is not known which are secret.
      if (sources && !target && call.refusal) return {};
      if (handler !== callTool) return params;
      const args = forwarder ? forwarder.argumentsOf(request, target) : (params['arguments'] ?? {});
      return task ? task.keep(args) : args;
    },
    invoke(input) {
      if (continues) return operation!.resume();
      return forwarder && !target ? forwarder.failAsUnknown(operation!) : handler.run(operation!, input);
    },
    verify(value) {
      if (operation!.parked?.withdrawn) throw operation!.parked.withdrawn;
      if (task) return task.verify(value);
      return id === undefined ? undefined : encode(operation!, handler, value);
    },
    respond(value) {
      if (task) return task.respond(value);
      const text = id === undefined ? undefined : resultText(id, encode(operation!, handler, value));
      const ready = handler.beforeAnswer?.(operation!);
      return ready ? ready.then(() => finish(operation!, text)) : finish(operation!, text);
    },
    fail(error) {
      if (task) return task.fail(error);
      return operation ? fail(operation, handler, error) : reply.finish(errorText(id, error), error);
    },
  };
  endpoint.service.pipeline.run(incoming, callHandler, lookup?.place);
  return task ?? operation?.call;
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
