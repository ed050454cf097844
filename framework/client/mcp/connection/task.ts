// A task of 2025-11-25, whose result is one request that stays open, and whose questions come on its connection.
import { member } from '../../../schema/references.ts';
import type { Params } from '../../../transport/mcp/messages.ts';
import { NotDelivered } from '../channel.ts';
import type { UpstreamRequest } from '../connection.ts';
import { lostTrack, persist } from '../tasks.ts';
import { UpstreamError } from '../upstream.ts';
import type { Flight } from './calls.ts';
import type { LiveConnection } from './live-connection.ts';

export const takesTask = ({ asTask, tool }: UpstreamRequest, capabilities: Params): boolean =>
  asTask === true &&
  (tool?.execution?.taskSupport === 'required' || tool?.execution?.taskSupport === 'optional') &&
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
  const created = await sender.send(id, flight, request.method, { ...params, task: {} });
  const { taskId } = flight;
  if (taskId === undefined) return created;
  try {
    return await persist(
      request,
      () => sender.send(rpc.nextId(), flight, 'tasks/result', { taskId }),
      // Such an error is the tool's own, and the task ends with its session.
      (error) => error instanceof UpstreamError || request.abandoned || rpc.failure !== undefined,
      { staysOpen: true },
    );
  } catch (error) {
    if (error instanceof UpstreamError) throw error;
    calls.linger(id, flight);
    void rpc.brief('tasks/cancel', { taskId }, request.call);
    throw error instanceof NotDelivered ? lostTrack(request, error) : error;
  }
}
