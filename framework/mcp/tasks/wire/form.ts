// Which form of task a call gets, and how each form shows one.
import { isObject } from '../../../codec/json.ts';
import type { TasksConfig } from '../../../config/schema/tasks.ts';
import { Code } from '../../../errors/rpc-error.ts';
import type { ServedMethod } from '../../../method/served-method.ts';
import { withNumbersOf } from '../../../schema/numbers.ts';
import { invalidParams, McpError } from '../../../transport/mcp/errors.ts';
import { GATEWAY } from '../../../transport/mcp/hops.ts';
import type { Params, Request } from '../../../transport/mcp/messages.ts';
import { META, TASKS_EXTENSION } from '../../../transport/mcp/revisions.ts';
import type { Operation } from '../../operation.ts';
import { isCallTool } from '../../search/names.ts';
import type { Session } from '../../session.ts';
import type { Task } from '../task.ts';

/** The 2026-07-28 extension, the tasks of 2025-11-25, or `task_status` and `task_cancel`. */
export type Form = 'extension' | 'legacy' | 'plain';

export function declaresExtension({ meta }: Request): boolean {
  const capabilities = meta?.[META.capabilities];
  const extensions = isObject(capabilities) ? capabilities['extensions'] : undefined;
  return isObject(extensions) && isObject(extensions[TASKS_EXTENSION]);
}

/** An id and its text are for a model. Another of these servers would pass them on as the tool's result. */
export function usesPlainTools(request: Request, session: Session | undefined): boolean {
  if (session) return session.client.name !== GATEWAY;
  const client = request.meta?.[META.clientInfo];
  return !declaresExtension(request) && !(isObject(client) && client['name'] === GATEWAY);
}

export const lacksExtension = (subject: string): McpError =>
  new McpError(
    Code.Validation,
    -32021,
    `${subject} needs a client that declares the extension ${TASKS_EXTENSION}.`,
    400,
    { requiredCapabilities: { extensions: { [TASKS_EXTENSION]: {} } } },
  );

const asksForTask = ({ params }: Request, session: Session | undefined): boolean =>
  session?.revision.coreTasks === true && (params['task'] ?? undefined) !== undefined;

/**
 * Undefined for a call that is answered inline. A 2025 client asks for a task by the listed name, so through `call_tool`
 * any tool can be one, even if it has no `rules.task`.
 */
export function formOf(
  request: Request,
  session: Session | undefined,
  tool: ServedMethod,
  config: TasksConfig,
): Form | undefined {
  if (asksForTask(request, session))
    return tool.rules.task || request.via !== undefined || isCallTool(tool.name) ? 'legacy' : undefined;
  if (!tool.rules.task) return undefined;
  if (!session && declaresExtension(request)) return 'extension';
  return config.tools.enabled && usesPlainTools(request, session) ? 'plain' : undefined;
}

/** Why the call may not run as it was sent. On a server with tasks this applies to every tool. */
export function refusalOf(
  request: Request,
  session: Session | undefined,
  tool: ServedMethod,
  config: TasksConfig,
): McpError | undefined {
  const form = formOf(request, session, tool, config);
  const refuse = (reason: string): McpError =>
    new McpError(Code.Validation, -32601, `${tool.name} ${reason}`);
  if (asksForTask(request, session)) {
    if (!isObject(request.params['task'])) return invalidParams('task must be an object.');
    return form ? undefined : refuse('does not run as a task. Call it without params.task.');
  }
  if (form || !tool.rules.task?.required) return undefined;
  if (!session) return lacksExtension(`${tool.name} runs only as a task, so it`);
  if (session.revision.coreTasks) return refuse('runs only as a task. Call it with params.task.');
  return refuse(
    `runs only as a task, and revision ${session.revision.name} has none. ` +
      'It needs a client with tasks, of 2025-11-25 or later, or mcp.tasks.tools on the server.',
  );
}

/** The members that every message with a task has, as the client's revision names them. */
export function summaryOf(
  task: Task,
  { endpoint, call, revision }: Operation,
  message = task.message,
): Params {
  const ttl = Math.ceil(task.ttl);
  const interval = Math.ceil(endpoint.tasks!.configOf(call.incoming.generation).poll_interval);
  return {
    taskId: task.id,
    status: task.isError && !revision.stateless ? 'failed' : task.status,
    statusMessage: message,
    createdAt: new Date(task.createdAt).toISOString(),
    lastUpdatedAt: new Date(task.updatedAt).toISOString(),
    ...(revision.stateless ? { ttlMs: ttl, pollIntervalMs: interval } : { ttl, pollInterval: interval }),
  };
}

/** A copy of `members` with the mark by which a 2025 client knows what belongs to a task. */
export function relatedTo(taskId: string, members: object): Params {
  const { _meta } = members as { _meta?: object };
  return withNumbersOf(members, { ...members, _meta: { ..._meta, [META.relatedTask]: { taskId } } });
}

/** The JSON of the whole result that announces a task. */
export function handleOf(form: 'extension' | 'legacy', task: Task, operation: Operation): string {
  const summary = summaryOf(task, operation);
  // In that revision a task must begin as working.
  if (form === 'legacy')
    return JSON.stringify(relatedTo(task.id, { task: { ...summary, status: 'working' } }));
  const members = JSON.stringify({ resultType: 'task', ...summary }).slice(0, -1);
  return `${members},"_meta":{${operation.endpoint.identityJson(operation.config)}}}`;
}
