// Tasks for a client that has none: a result that names the task, and tools that read and cancel it.
import type { Task } from './task.ts';

/** The JSON of the result that stands for a handle, with no `resultType`. */
export function plainHandle({ id, tool }: Task): string {
  const text = `${tool} is still running. Do not call it again. Call task_status with {"task_id":"${id}"} to wait for its result.`;
  return JSON.stringify({ content: [{ type: 'text', text }] });
}
