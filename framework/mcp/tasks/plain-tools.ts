// Tasks for a client that has none: a result that names the task, and ordinary tools that read and cancel it.
import type { ContentBlock } from '@modelcontextprotocol/server';
import { z } from 'zod';
import type { RunningCall } from '../../call/call.ts';
import type { UpstreamQuestion } from '../../call/relaying.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { Content, relayedContent } from '../../method/content.ts';
import type { MethodDefinition } from '../../method/definition.ts';
import { FailedResult } from '../../method/returned.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { Timer } from '../../runtime/timers.ts';
import { McpError, quoted } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { complete } from '../answer.ts';
import { canBeAsked } from '../asking/relayed-question.ts';
import type { Operation } from '../operation.ts';
import { countOf, isFinal, type Task } from './task.ts';
import { usesPlainTools } from './wire/form.ts';
import { follow, hide, meet, outcomeOf, questionIn, resultIn } from './wire/reading.ts';

export const TASK_STATUS = 'task_status';
const TASK_CANCEL = 'task_cancel';
/** In the `_meta` of a result that stands for a task which has not ended. It is for programs, as the text is for models. */
export const PENDING = 'mcp-berth/task';
/** The error by which a tool sends its user to a page. The client must act on it, and not the model. */
const URL_REQUIRED = -32042;

const origin = 'mcp.tasks.tools';
const input = z.object({ task_id: z.string().describe('The task_id that the tool returned.') });

export const plainTools: readonly MethodDefinition<'tool'>[] = [
  {
    kind: 'tool',
    name: TASK_STATUS,
    origin,
    title: 'Wait for a task',
    description:
      'Waits for a tool call that returned a task_id in place of its result. ' +
      'Returns that result once it is ready, or else its progress: then call this again.',
    annotations: { readOnlyHint: true, idempotentHint: true, openWorldHint: false },
    input,
    // The questions and their answers are in the record, so no replica has to hold this call.
    askMode: 'replay',
    run: ({ task_id }: z.output<typeof input>, ctx) => status(operationOf(ctx), task_id),
  },
  {
    kind: 'tool',
    name: TASK_CANCEL,
    origin,
    title: 'Cancel a task',
    description: 'Stops a tool call that returned a task_id. What it has already done is not undone.',
    annotations: { readOnlyHint: false, destructiveHint: true, idempotentHint: true, openWorldHint: false },
    input,
    run: ({ task_id }: z.output<typeof input>, ctx) => cancel(operationOf(ctx), task_id),
  },
];

/** The JSON of the whole result that announces a task. */
export function plainHandle(task: Task, operation: Operation): string {
  const { blocks, meta } = pending(task, `${task.tool} is running in the background, and has no result yet.`);
  return complete(operation, JSON.stringify({ content: blocks }), meta);
}

/**
 * `tools/list` for one client. Clients refuse a result that lacks what its `outputSchema` promises, and without tasks
 * of their own they will not call a tool that is listed as requiring one.
 */
export function listedFor(
  { request, session, catalog }: Operation,
  entries: readonly object[],
  own: readonly ServedMethod[],
): object[] {
  const listed = entries as readonly { name: string; execution?: object }[];
  if (!usesPlainTools(request, session))
    return listed.filter(({ name }) => name !== TASK_STATUS && name !== TASK_CANCEL);
  const tools = [...catalog.methods.ofKind('tool'), ...own];
  const names = new Set(tools.flatMap(({ name, rules }) => (rules.task ? [name] : [])));
  return listed.map((entry) =>
    names.has(entry.name)
      ? { ...entry, outputSchema: undefined, execution: entry.execution && { taskSupport: 'optional' } }
      : entry,
  );
}

/** A task's status message, unless it only spells the numbers. */
export function stageOf({ message, progress }: Pick<Task, 'message' | 'progress'>): string | undefined {
  return progress && message === countOf(progress) ? undefined : message;
}

const operationOf = (ctx: unknown): Operation => (ctx as RunningCall).conversation as Operation;

const callStatus = ({ id }: Task): string => `${TASK_STATUS} with {"task_id":"${id}"}`;

/** It has no structured content, since some clients would show the model that alone. */
function pending(task: Task, state: string): Content {
  const stage = [task.progress && countOf(task.progress), stageOf(task)].filter(Boolean).join(', ');
  const next = `Do not start it again. Call ${callStatus(task)} to wait for the result.`;
  return Content.text([state, ...(stage ? [`Progress: ${stage}`] : []), next].join('\n')).withMeta({
    [PENDING]: { taskId: task.id, status: task.status },
  });
}

/** The id was the model's argument, so this is a failure that the model reads, and no protocol error. */
function failAsUnknown(id: string): never {
  const advice = 'Check the task_id. If it is right, the task has expired, and its work may have been done.';
  throw frameworkError(Code.Validation, `Unknown task: ${quoted(id)}. ${advice}`);
}

async function find(operation: Operation, id: string): Promise<Task> {
  const task = await operation.endpoint.tasks!.records.find(id, operation.call.caller);
  return task ? meet(operation, task) : failAsUnknown(id);
}

async function cancel(operation: Operation, id: string): Promise<string> {
  await find(operation, id);
  const { task } = (await operation.endpoint.tasks!.records.cancel(id)) ?? failAsUnknown(id);
  if (task.status === 'cancelled')
    return `${task.tool} is cancelled. What it had already done is not undone.`;
  const state = isFinal(task) ? 'has already ended' : 'is already committing its work';
  return `${task.tool} ${state}, so it was not cancelled. Call ${callStatus(task)} for the result.`;
}

async function status(operation: Operation, id: string): Promise<unknown> {
  let task = await find(operation, id);
  const { carried, answers } = operation.brought;
  if (carried && isObject(answers)) {
    operation.call.hideMarked(answers);
    await operation.endpoint.tasks!.records.answer(id, answers);
    task = await find(operation, id);
  }
  if (!isFinal(task)) task = (await waitFor(operation, task)) ?? failAsUnknown(id);
  if (isFinal(task)) return resultOf(operation, task);
  const questions = answerable(operation, task);
  if (questions.length > 0 && !operation.session)
    return operation.handOver(questions, { upstream: origin }, undefined);
  const isStuck = task.status === 'input_required' && questions.length === 0;
  const state = isStuck ? 'is waiting for an answer that this client cannot give' : 'is still running';
  return pending(task, `${task.tool} ${state}.`);
}

/** Another client of this caller may have started the task. A question that this one lacks is left for that. */
function answerable(operation: Operation, { questions }: Task): (UpstreamQuestion & { key: string })[] {
  return Object.entries(questions)
    .map(([key, open]) => ({ ...(questionIn(operation, open) as UpstreamQuestion), key }))
    .filter((question) => canBeAsked(question, operation));
}

/**
 * Resolves with the task when it ends or the wait is over. A 2025 client is put its questions meanwhile, and the wait
 * begins again after them. For any other it resolves at a question.
 */
function waitFor(operation: Operation, found: Task): Promise<Task | undefined> {
  const { call, endpoint, session } = operation;
  // A replica that is stopping may be gone before another's task ends.
  const isLeaving = endpoint.service.pipeline.closed && !endpoint.tasks!.held.has(found.id);
  const wait = isLeaving ? 0 : endpoint.tasks!.configOf(call.incoming.generation).tools.wait;
  const asked = new Set<string>();
  const unanswered = new Map<string, AbortController>();
  let latest = found;
  let timer: Timer | undefined;
  let isOver = false;
  let busy = 0;

  return new Promise<Task | undefined>((resolve, reject) => {
    const startWaiting = (): void => {
      const left = call.deadline === undefined ? Infinity : call.deadline - Date.now();
      if (!isOver && busy === 0) timer = new Timer(Math.min(wait, left / 2), () => resolve(latest));
    };
    const put = async (question: UpstreamQuestion, key: string): Promise<void> => {
      const withdrawal = new AbortController();
      asked.add(key);
      unanswered.set(key, withdrawal);
      timer?.cancel();
      busy++;
      const answer = await answerTo(operation, question, withdrawal.signal);
      unanswered.delete(key);
      if (answer) await endpoint.tasks!.records.answer(found.id, { [key]: answer });
      busy--;
      startWaiting();
    };
    const show = (task: Task): void => {
      if (isOver) return;
      latest = task;
      hide(operation, task.marked);
      if (task.progress) call.progress(task.progress.progress, task.progress.total, stageOf(task));
      for (const [key, withdrawal] of unanswered) if (!Object.hasOwn(task.questions, key)) withdrawal.abort();
      for (const question of answerable(operation, task)) {
        if (!session) resolve(task);
        else if (!asked.has(question.key)) put(question, question.key).catch(reject);
      }
    };
    if (call.aborted) throw call.aborted;
    call.onAbort(() => reject(call.aborted));
    startWaiting();
    show(found);
    void follow(operation, found.id, show, found.version).then(resolve);
  }).finally(() => {
    isOver = true;
    timer?.cancel();
    for (const withdrawal of unanswered.values()) withdrawal.abort();
  });
}

/** Undefined if the question was withdrawn. A client's refusal goes to the task's method, as it would inline. */
async function answerTo(
  operation: Operation,
  question: UpstreamQuestion,
  withdrawn: AbortSignal,
): Promise<Params | undefined> {
  try {
    const answer = await operation.relayQuestion(question, withdrawn);
    operation.call.hideMarked(answer);
    return answer;
  } catch (error) {
    if (withdrawn.aborted) return undefined;
    if (error instanceof McpError) return { error: { code: error.jsonRpcCode, message: error.message } };
    throw error;
  }
}

async function resultOf(operation: Operation, task: Task): Promise<Content<unknown>> {
  if (task.status === 'cancelled')
    throw new FailedResult(Content.text(task.message ?? `${task.tool} was cancelled.`));
  const outcome = await outcomeOf(operation, task);
  if ('error' in outcome) {
    const { code, message, data } = outcome.error;
    const retry = `${message} Then call ${task.tool} again, since its task has ended.`;
    if (code === URL_REQUIRED && data) throw new McpError(Code.Validation, code, retry, undefined, data);
    throw new FailedResult(Content.text(`${task.tool} failed: ${message}`));
  }
  const result = resultIn(outcome, operation.revision);
  const { content, structuredContent, _meta } = result;
  const relayed = relayedContent(content as ContentBlock[], structuredContent, _meta as Params, result);
  if (outcome.isError) throw new FailedResult(relayed);
  return relayed;
}
