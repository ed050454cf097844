// Telling a client of its tasks without being polled.
import { invalidParams, noRoomToSubscribe } from '../../../transport/mcp/errors.ts';
import { isId, requestText, type Params } from '../../../transport/mcp/messages.ts';
import type { Operation, Reply } from '../../operation.ts';
import { isFinal, type Task } from '../task.ts';
import { declaresExtension, lacksExtension, relatedTo, summaryOf } from './form.ts';
import { caughtUp, follow, meet, patiently } from './reading.ts';
import { detailed } from './requests.ts';

const MAX_TASK_IDS = 100;

interface TaskSubscription {
  /** Those of the ids that are the caller's. */
  readonly ids: string[];
  /** Sends each task as it is now, and again when it changes. Resolves when all have ended. */
  push(_meta: Params): Promise<unknown>;
}

/** The `taskIds` of `subscriptions/listen`. */
export class TaskSubscriptions {
  #count = 0;

  async add(operation: Operation, taskIds: unknown): Promise<TaskSubscription | undefined> {
    const { endpoint, call, request } = operation;
    if (!declaresExtension(request)) throw lacksExtension('Listening to tasks');
    if (
      !Array.isArray(taskIds) ||
      taskIds.length > MAX_TASK_IDS ||
      taskIds.some((id) => typeof id !== 'string')
    )
      throw invalidParams(`taskIds must be a list of up to ${MAX_TASK_IDS} ids.`);
    const { readers } = endpoint.tasks!.wire;
    const found = await Promise.all([...new Set(taskIds)].map((id) => readers.find(id, call.caller)));
    if (call.aborted) throw call.aborted;
    const ids = found.flatMap((task) => (task ? meet(operation, task).id : []));
    if (ids.length === 0) return undefined;
    if (this.#count + ids.length > Math.max(MAX_TASK_IDS, endpoint.config.max_streams))
      throw noRoomToSubscribe();
    this.#count += ids.length;
    call.onEnd(() => (this.#count -= ids.length));
    return { ids, push: (_meta) => push(operation, ids, _meta) };
  }
}

/** States go out one by one and as fast as the client reads, so that it may miss some, but never a task's last. */
function push(operation: Operation, ids: string[], _meta: Params): Promise<unknown> {
  const { call, reply } = operation;
  const unsent = new Map<string, Task>();
  let turn: Promise<unknown> = Promise.resolve();
  const send = async (id: string): Promise<void> => {
    await caughtUp(operation);
    const task = unsent.get(id)!;
    unsent.delete(id);
    if (call.ended) return;
    const shown = await patiently(operation, () => detailed(operation, task));
    if (!operation.finished) reply.send(requestText('notifications/tasks', { ...shown, _meta }));
  };
  const queue = (task: Task | undefined): void => {
    if (task === undefined) return;
    if (!unsent.has(task.id))
      turn = turn.then(() => send(task.id)).catch((error) => call.ended || call.abort(call.fail(error)));
    unsent.set(task.id, task);
  };
  return Promise.all(ids.map((id) => follow(operation, id, queue).then(queue))).then(() => turn);
}

/**
 * Sends a 2025 client the status and progress of a task that it has just started, for as long as that runs here. `reply`
 * has carried the handle. Over Streamable HTTP each message costs a write to the store, so it takes a progress token.
 */
export function announce(operation: Operation, id: string, reply: Reply): void {
  const { endpoint, call, request, session } = operation;
  const progressToken = request.meta?.['progressToken'];
  const hasOwnChannel = call.transport !== 'streamable';
  const scope = session?.scope;
  if (scope === undefined || call.ended || !(hasOwnChannel || isId(progressToken))) return;
  const send = (method: string, params: object): void => {
    const text = requestText(method, params);
    if (hasOwnChannel) reply.send(text, 'progress');
    else endpoint.relay.send({ v: 1, type: 'notice', scope, text }).catch(() => undefined);
  };
  let [status, reached] = ['working', -Infinity];
  const show = (task: Task | undefined): void => {
    if (task === undefined) return;
    // The log of the session's GET stream does not know this call's marked values.
    const message =
      task.message && call.marksFields && !hasOwnChannel ? call.redact(task.message) : task.message;
    if (isId(progressToken) && !isFinal(task) && task.progress && task.progress.progress > reached) {
      reached = task.progress.progress;
      send('notifications/progress', relatedTo(id, { progressToken, ...task.progress, message }));
    }
    if (task.status !== status) send('notifications/tasks/status', summaryOf(task, operation, message));
    ({ status } = task);
  };
  void follow(operation, id, show).then(show);
  // The call ends with its last write, before the watch has read that.
  call.onEnd(() => void endpoint.tasks!.records.read(id).then(show, () => undefined));
}
