// How `berth call` and the test kit see a task to its end, in the form that their revision gets.
import { RpcError } from '../../errors/rpc-error.ts';
import type { LocalClient, RequestOptions } from '../local-client.ts';
import { PENDING, stageOf, TASK_STATUS } from './plain-tools.ts';
import type { TaskRecords } from './records.ts';
import { isFinal, type OpenQuestion, type Task } from './task.ts';

type Json = Record<string, any>;

interface LocalCall {
  client: Pick<LocalClient, 'request'>;
  records: TaskRecords;
  answer: (question: OpenQuestion) => Promise<object>;
}

const pendingId = (result: Json): string | undefined => result['_meta']?.[PENDING]?.taskId;

/** Sends `tools/call`, and returns the tool's result. If that rejects, the task is cancelled. */
export async function callToEnd(local: LocalCall, params: Json, given: RequestOptions): Promise<Json> {
  const { client, records } = local;
  const options = { ...given, onProgress: given.onProgress && rising(given.onProgress) };
  let result = await client.request('tools/call', params, options);
  if (params['name'] === TASK_STATUS && 'content' in result) return result;
  const taskId: string | undefined =
    'content' in result ? pendingId(result) : (result['task'] ?? result)['taskId'];
  // An upstream's result may name a task of its own.
  if (taskId === undefined || ('content' in result && !(await records.read(taskId)))) return result;
  try {
    if (!('content' in result))
      return await (result['task']
        ? client.request('tasks/result', { taskId }, options)
        : withExtension(local, taskId, options));
    const status = { name: TASK_STATUS, arguments: { task_id: taskId } };
    while (pendingId(result) === taskId) result = await client.request('tools/call', status, options);
    return result;
  } catch (error) {
    await records.cancel(taskId).catch(() => undefined);
    throw error;
  }
}

/** It watches the record in place of polling, so that no test waits for `poll_interval`. */
async function withExtension(
  { client, records, answer }: LocalCall,
  taskId: string,
  { onProgress, signal }: RequestOptions,
): Promise<Json> {
  signal?.throwIfAborted();
  const asked = new Set<string>();
  // One at a time, since a person may answer them in a terminal.
  let turn: Promise<unknown> = Promise.resolve();
  let settle!: { resolve: () => void; reject: (error: unknown) => void };
  const ended = new Promise<void>((resolve, reject) => (settle = { resolve, reject }));
  const abort = (): void => settle.reject(signal!.reason);
  signal?.addEventListener('abort', abort);
  const watching = records.watch(taskId, (task: Task | undefined) => {
    if (task?.progress) onProgress?.({ ...task.progress, message: task.message });
    if (!task || isFinal(task)) return settle.resolve();
    for (const [key, question] of Object.entries(task.questions)) {
      if (asked.has(key)) continue;
      asked.add(key);
      turn = turn.then(async () =>
        client.request('tasks/update', { taskId, inputResponses: { [key]: await answer(question) } }),
      );
      turn.catch(settle.reject);
    }
  });
  await ended.finally(async () => {
    signal?.removeEventListener('abort', abort);
    await (
      await watching
    )();
  });
  const { result, error } = await client.request('tasks/get', { taskId });
  if (result) {
    const { resultType: _, ...members } = result as Json;
    return members;
  }
  throw new RpcError(error?.code ?? -32603, error?.message ?? 'The task was cancelled.');
}

/** The request and then the task may both tell of one step. */
function rising(listener: NonNullable<RequestOptions['onProgress']>): typeof listener {
  let reached = -Infinity;
  return ({ progress, total, message }) => {
    if (progress <= reached) return;
    reached = progress;
    const stage = stageOf({ progress: { progress, total }, message });
    listener({ progress, ...(total !== undefined && { total }), ...(stage && { message: stage }) });
  };
}
