// A tool of 2025-11-25 that runs only as a task, made to look like a plain call.
import type { Tool } from '@modelcontextprotocol/server';
import { callerGone, Code, frameworkError } from '../../../errors/rpc-error.ts';
import { member } from '../../../schema/references.ts';
import type { Params } from '../../../transport/mcp/messages.ts';
import { NotDelivered } from '../channel.ts';
import { UpstreamError } from '../upstream.ts';
import type { Flight } from './calls.ts';
import type { LiveConnection } from './live-connection.ts';

export const needsTask = (tool: Tool | undefined, capabilities: Params): boolean =>
  tool?.execution?.taskSupport === 'required' &&
  ['tasks', 'requests', 'tools', 'call'].reduce(member, capabilities) !== undefined;

/** Starts the task under the request id `id`, and waits for its result. */
export async function runTask(
  sender: LiveConnection,
  id: number,
  flight: Flight,
  params: Params,
): Promise<Params> {
  const { rpc, calls } = sender;
  const { request } = flight;
  const { call } = request;
  const cancel = (taskId: unknown): void => {
    if (typeof taskId === 'string') void rpc.brief('tasks/cancel', { taskId }, call);
  };
  const creation = rpc.request(id, request.method, { ...params, task: {} }, call);
  const created = await new Promise<Params>((resolve, reject) => {
    creation.then(resolve, reject);
    // Only its answer names the task that is to be cancelled.
    request.onAbandon = () => {
      calls.linger(id, flight);
      rpc.limit(id, creation);
      creation.then(
        (result) => cancel(member(result['task'], 'taskId')),
        () => undefined,
      );
      reject(callerGone());
    };
  });
  const { taskId } = flight;
  if (taskId === undefined) return created;
  try {
    return await sender.send(rpc.nextId(), flight, 'tasks/result', { taskId });
  } catch (error) {
    if (error instanceof UpstreamError) throw error;
    calls.linger(id, flight);
    cancel(taskId);
    // The tool has started, whatever became of this request.
    throw error instanceof NotDelivered ? frameworkError(Code.ClientNetwork, error.message) : error;
  }
}
