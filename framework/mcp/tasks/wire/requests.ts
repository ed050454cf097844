// The requests about tasks that are answered at once.
import { isObject } from '../../../codec/json.ts';
import { start } from '../../../runtime/text.ts';
import { withNumbersOf } from '../../../schema/numbers.ts';
import { allowedCode, invalidParams, methodNotFound } from '../../../transport/mcp/errors.ts';
import type { Params } from '../../../transport/mcp/messages.ts';
import type { Handler } from '../../methods/handler.ts';
import type { Operation } from '../../operation.ts';
import { isFinal, type Task } from '../task.ts';
import { declaresExtension, lacksExtension, summaryOf } from './form.ts';
import { hide, meet, needRoom, outcomeOf, questionIn, resultIn, unknownTask } from './reading.ts';

const MAX_REASON = 1000;

/** The task that a request names. Another caller's is unknown, and so is one whose scopes the caller lacks. */
export async function namedTask(operation: Operation, { taskId }: Params): Promise<Task> {
  const { endpoint, call, request, revision } = operation;
  if (revision.stateless && !declaresExtension(request)) throw lacksExtension(request.method);
  if (!revision.stateless && !revision.coreTasks) throw methodNotFound(request.method);
  if (typeof taskId !== 'string') throw invalidParams('taskId must be a string.');
  const task = await endpoint.tasks!.wire.readers.find(taskId, call.caller);
  if (task === undefined) throw unknownTask(taskId);
  return meet(operation, task);
}

/** Where callers cannot be told apart, an id is all that keeps a task from others. */
export const canList = ({ call, revision }: Operation): boolean =>
  revision.coreTasks && (call.caller !== undefined || call.transport === 'stdio');

function summary(operation: Operation, task: Task, message?: string): Params {
  hide(operation, task.marked);
  return summaryOf(task, operation, message);
}

/** What `tasks/get` returns. */
export async function detailed(operation: Operation, task: Task): Promise<Params> {
  const { revision } = operation;
  if (!revision.stateless && !task.isError) return summary(operation, task);
  if (task.status === 'input_required') {
    needRoom(operation);
    const open = Object.entries(task.questions).map(([key, each]) => [key, questionIn(operation, each)]);
    return { ...summary(operation, task), inputRequests: Object.fromEntries(open) };
  }
  if (task.status !== 'completed' && task.status !== 'failed') return summary(operation, task);
  const outcome = await outcomeOf(operation, task);
  if ('error' in outcome) {
    const { error } = outcome;
    const code = allowedCode(revision, error.code);
    return { ...summary(operation, task), error: withNumbersOf(error, { ...error, code }) };
  }
  const result = resultIn(outcome, revision);
  // It is a whole result of `tools/call`, so it has a `resultType` of its own.
  if (revision.stateless)
    return { ...summary(operation, task), result: Object.assign(result, { resultType: 'complete' }) };
  // The official client reads no result of a failed task, so this is all that it can show.
  const text = (result['content'] as { text?: string }[]).find((block) => block.text)?.text;
  return summary(operation, task, text && start(text, MAX_REASON));
}

// As `control` calls, the next three still reach a task while its replica is full or draining.

export const getTask: Handler = {
  kind: 'control',
  run: async (operation, params: Params) => detailed(operation, await namedTask(operation, params)),
};

export const updateTask: Handler = {
  only: 'stateless',
  kind: 'control',
  async run(operation, params: Params) {
    const { call, endpoint, catalog } = operation;
    const { inputResponses } = params;
    const text = call.requestText;
    // What a caller's own tool marks is known once its task is.
    if (catalog.toolSources) call.requestText = undefined;
    const { id } = await namedTask(operation, params);
    call.requestText = text;
    call.hideMarked(inputResponses);
    if (!isObject(inputResponses)) throw invalidParams('inputResponses must be an object.');
    await endpoint.tasks!.records.answer(id, inputResponses);
    return {};
  },
};

export const cancelTask: Handler = {
  kind: 'control',
  async run(operation, params: Params) {
    const { id } = await namedTask(operation, params);
    const outcome = await operation.endpoint.tasks!.records.cancel(id);
    if (operation.revision.stateless) return {};
    if (outcome === undefined) throw unknownTask(id);
    const shown = summary(operation, outcome.task);
    if (outcome.cancelled) return shown;
    const state = isFinal(outcome.task)
      ? `its status is ${String(shown['status'])}`
      : 'it is committing its work';
    throw invalidParams(`The task cannot be cancelled: ${state}.`);
  },
};

export const listTasks: Handler = {
  only: 'session',
  async run(operation, { cursor }: Params) {
    const { endpoint, call, request } = operation;
    if (!canList(operation)) throw methodNotFound(request.method);
    // Older clients written in Go send an empty string for no cursor.
    const page = await endpoint.tasks!.records.list(
      call.caller,
      cursor === '' ? undefined : (cursor ?? undefined),
    );
    return { ...page, tasks: page.tasks.map((task) => summary(operation, meet(operation, task))) };
  },
};
