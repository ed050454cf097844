// Which form of task a call gets, and how each form shows one.
import { isObject } from '../../../codec/json.ts';
import type { TasksConfig } from '../../../config/schema/tasks.ts';
import { Code } from '../../../errors/rpc-error.ts';
import type { ServedMethod } from '../../../method/served-method.ts';
import { invalidParams, McpError } from '../../../transport/mcp/errors.ts';
import type { Request } from '../../../transport/mcp/messages.ts';
import { META } from '../../../transport/mcp/revisions.ts';
import type { Operation } from '../../operation.ts';
import { isCallTool } from '../../search/names.ts';
import type { Session } from '../../session.ts';
import { TASKS_EXTENSION, type Task } from '../task.ts';

/** The 2026-07-28 extension, the tasks of 2025-11-25, or `task_status` and `task_cancel`. */
export type Form = 'extension' | 'legacy' | 'plain';

export function declaresExtension({ meta }: Request): boolean {
  const capabilities = meta?.[META.capabilities];
  const extensions = isObject(capabilities) ? capabilities['extensions'] : undefined;
  return isObject(extensions) && isObject(extensions[TASKS_EXTENSION]);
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
  return config.tools.enabled ? 'plain' : undefined;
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

const shared = (task: Task) => ({
  taskId: task.id,
  status: task.status,
  statusMessage: task.message,
  createdAt: new Date(task.createdAt).toISOString(),
  lastUpdatedAt: new Date(task.updatedAt).toISOString(),
});

export const extensionFields = (task: Task, config: TasksConfig): object => ({
  ...shared(task),
  ttlMs: Math.ceil(task.ttl),
  pollIntervalMs: Math.ceil(config.poll_interval),
});

export const legacyFields = (task: Task, config: TasksConfig): object => ({
  ...shared(task),
  ...(task.isError && { status: 'failed' }),
  ttl: Math.ceil(task.ttl),
  pollInterval: Math.ceil(config.poll_interval),
});

/** The JSON of the whole result that announces a task. */
export function handleOf(form: 'extension' | 'legacy', task: Task, operation: Operation): string {
  const config = operation.config.tasks ?? ({ poll_interval: 1000 } as TasksConfig);
  if (form === 'legacy') {
    const _meta = { [META.relatedTask]: { taskId: task.id } };
    return JSON.stringify({ task: legacyFields(task, config), _meta });
  }
  const fields = JSON.stringify({ resultType: 'task', ...extensionFields(task, config) });
  return `${fields.slice(0, -1)},"_meta":{${operation.endpoint.identityJson(operation.config)}}}`;
}
