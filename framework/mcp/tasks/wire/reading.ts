// What a request reads of its caller's task. The task may have begun on another replica, and in another revision.
import { setTimeout as sleep } from 'node:timers/promises';
import { hasScopes } from '../../../auth/refusal.ts';
import { busy } from '../../../call/request-memory.ts';
import { isObject } from '../../../codec/json.ts';
import { MarkedValues, type ListedValues } from '../../../redact/marked-values.ts';
import { withNumbersOf } from '../../../schema/numbers.ts';
import { invalidParams, quoted, type McpError } from '../../../transport/mcp/errors.ts';
import { exactJson, parseExact, type Params } from '../../../transport/mcp/messages.ts';
import { REVISIONS, type Revision } from '../../../transport/mcp/revisions.ts';
import { blockFor } from '../../content-blocks.ts';
import type { Operation } from '../../operation.ts';
import { isFinal, type OpenQuestion, type Outcome, type Task } from '../task.ts';

const RETRY_DELAY = 250;
const CATCH_UP_POLL = 25;

export const unknownTask = (id: unknown): McpError =>
  invalidParams(`Unknown task: ${quoted(id)}. It may have expired.`);

/** Has the log hide the fields that the task's tool marks. If that is a caller's own, this replica may not know it. */
export function meet(operation: Operation, task: Task): Task {
  if (task.redact && !operation.endpoint.service.generation.mark(task.redact)) hide(operation, 'all');
  return task;
}

/** Keeps the marked values of the task's own call out of this request's log. */
export function hide({ call, endpoint }: Operation, marked: ListedValues | undefined): void {
  const { marks } = endpoint.service.accessLog;
  if (marked && marks) (call.incoming.marked ??= new MarkedValues(marks)).addListed(marked);
}

/** Resolves once the client has read most of what it was sent on this channel. */
export async function caughtUp({ call, reply }: Operation): Promise<void> {
  while (reply.isBehind?.() && !call.ended) await sleep(CATCH_UP_POLL);
}

/** Requests about tasks are never refused on arrival, so this comes right before what may be large is sent. */
export function needRoom({ endpoint: { service } }: Operation): void {
  if (service.app.unsent.isFull) throw busy(service.metrics, 'max_unsent_bytes');
}

/** For a task that is `completed` or `failed`. */
export async function outcomeOf(operation: Operation, { id }: Task): Promise<Outcome> {
  const { endpoint, call, reply } = operation;
  for (; ; await caughtUp(operation)) {
    const outcome = await endpoint.tasks!.wire.readers.outcome(id);
    if (outcome === undefined || call.ended) throw unknownTask(id);
    if (reply.isBehind?.()) continue;
    needRoom(operation);
    hide(operation, outcome.marked);
    return outcome;
  }
}

/** The result as a client of `revision` would have got it from the tool. */
export function resultIn(outcome: Extract<Outcome, { result: string }>, revision: Revision): Params {
  const stored = parseExact(outcome.result) as Params;
  const written = REVISIONS.get(outcome.revision) ?? revision;
  if (written === revision) return stored;
  const { structuredContent: data, content } = stored;
  let reshaped: unknown;
  // By way of the text, since a wide number is known as one only at its own key.
  if (written.anyOutput && !revision.anyOutput && data !== undefined && (outcome.wraps || !isObject(data))) {
    const json = exactJson(withNumbersOf(stored, { structuredContent: data }));
    reshaped = parseExact(`{"structuredContent":${json.replace('"structuredContent"', '"result"')}}`);
  } else if (
    !written.anyOutput &&
    revision.anyOutput &&
    outcome.wraps &&
    isObject(data) &&
    'result' in data
  ) {
    const json = exactJson(withNumbersOf(data, { result: data['result'] }));
    reshaped = parseExact(json.replace('"result"', '"structuredContent"'));
  }
  if (Array.isArray(content) && !(revision.audio && revision.resourceLinks))
    stored['content'] = withNumbersOf(
      content,
      content.map((block) => blockFor(block, revision, true)),
    );
  return reshaped ? withNumbersOf(reshaped, Object.assign(stored, reshaped)) : stored;
}

/** `elicitationId` belongs to 2025-11-25 alone. `fallbackId` is for a question that was written without one. */
export function questionIn(operation: Operation, question: OpenQuestion, fallbackId?: string): OpenQuestion {
  const { method, params } = question as { method: string; params: Params };
  hide(operation, question.marked);
  if (method !== 'elicitation/create' || params['mode'] !== 'url') return { method, params };
  const elicitationId = operation.revision.stateless ? undefined : (params['elicitationId'] ?? fallbackId);
  return { method, params: withNumbersOf(params, { ...params, elicitationId }) };
}

/**
 * Shows each state of a task until it ends, and resolves with its last: undefined if it has expired, or a reload has
 * taken a scope from the caller. If the request ends first, it never settles. `version` is the last that the caller saw.
 */
export function follow(
  { endpoint, call }: Operation,
  id: string,
  show: (task: Task) => void,
  version = 0,
): Promise<Task | undefined> {
  return new Promise((resolve) => {
    if (call.ended) return;
    const stop = endpoint.tasks!.wire.readers.watch(id, (task) => {
      if (!task || !hasScopes(call.caller, task.scopes)) resolve(undefined);
      else if (isFinal(task)) resolve(task);
      else if (task.version >= version) show(task);
    });
    call.onEnd(stop);
  });
}

/** For a request that has waited long, and should not fail because the store blinks or the server is busy just then. */
export async function patiently<T>({ endpoint, call }: Operation, read: () => Promise<T>): Promise<T> {
  for (; ; await sleep(RETRY_DELAY)) {
    try {
      return await read();
    } catch (error) {
      const { status } = error as { status?: number };
      if (call.ended || endpoint.writes.isClosing || (status !== 503 && status !== 429)) throw error;
    }
  }
}
