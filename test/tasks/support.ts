// Replicas that run tasks, and clients of both wire forms by hand.
import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll } from '@jest/globals';
import { call, CAN_ANSWER, KEY, MODERN, peer, rpc } from '../mcp/wire.ts';
import { startRedis, type RedisServer } from '../support/redis.ts';
import { start, type Setup } from '../support/server.ts';
import { until } from '../support/until.ts';

export const TASKS = `${KEY}tasks`;
export const RELATED = `${KEY}related-task`;
export const WITH_TASKS = { ...CAN_ANSWER, extensions: { [TASKS]: {} } };
export const FINAL = ['completed', 'failed', 'cancelled'];

/** Call it at the top of a file. The function returns that file's Redis. */
export function useRedis(): () => RedisServer {
  let redis: RedisServer;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis.close());
  return () => redis;
}

export interface TaskSetup extends Setup {
  /** Keys of `mcp.tasks`, and the other keys of `mcp`. */
  tasks?: object;
  mcp?: object;
}

/** One server, on the memory store unless `plugins` has another. */
export function replica({ tasks, mcp, ...setup }: TaskSetup = {}) {
  const section = { tasks: { poll_interval: 20, ...tasks }, ...mcp };
  return start({ ...setup, service: { mcp: section, ...setup.service } });
}

/** A function that starts one more replica each time. They share keys that no other test has. */
export function fleet(redis: RedisServer, setup: TaskSetup = {}) {
  const store = { redis: { url: redis.url, prefix: `${randomUUID()}:` } };
  return (changed: TaskSetup = {}) => {
    const own = { ...setup, ...changed };
    return replica({ ...own, plugins: { store, ...own.plugins } });
  };
}

/** Two replicas on one Redis. */
export async function pair(redis: RedisServer, setup: TaskSetup = {}) {
  const next = fleet(redis, setup);
  return [await next(), await next()] as const;
}

export const bearer = (token: string) => ({ authorization: `Bearer ${token}` });

function resultOf(reply) {
  if (!reply.result) throw new Error(`No result: ${reply.status} ${reply.text}`);
  return reply.result;
}

function waiting(get: (taskId: string) => Promise<any>) {
  const reaches = (taskId: string, ...statuses: string[]) =>
    until(async () => {
      const task = await get(taskId);
      if (statuses.includes(task.status)) return task;
      if (FINAL.includes(task.status)) throw new Error(`The task ended as ${JSON.stringify(task)}`);
    });
  return { get, reaches, ended: (taskId: string) => reaches(taskId, ...FINAL) };
}

/**
 * A client of the 2026-07-28 extension. `create` returns the id, and `get`, `reaches` and `ended` the task. These throw on
 * an error. The others return the `Reply`.
 */
export async function extensionClient(url: string, headers = {}, capabilities: object = WITH_TASKS) {
  const raw = await peer(url, MODERN, capabilities, headers);
  const ask = (method: string, taskId: string, rest = {}) =>
    raw.send(rpc(method, { taskId, ...rest }), { 'mcp-name': taskId });
  return {
    ...raw,
    ...waiting(async (taskId) => resultOf(await ask('tasks/get', taskId))),
    ask,
    async create(name: string, args = {}, rest = {}): Promise<string> {
      const reply = await raw.call(name, args, rest);
      if (!resultOf(reply).taskId) throw new Error(`No task: ${reply.text}`);
      return reply.result.taskId;
    },
    update: (taskId: string, inputResponses: object) => ask('tasks/update', taskId, { inputResponses }),
    cancel: (taskId: string) => ask('tasks/cancel', taskId),
  };
}

/** The same for 2025-11-25. `result` returns the `Reply` of `tasks/result` at once: await its `whole`, or a `message`. */
export async function legacyClient(url: string, headers = {}, capabilities: object = CAN_ANSWER) {
  const raw = await peer(url, '2025-11-25', capabilities, headers);
  let id = 0;
  const ask = (method: string, taskId?: string, rest = {}) =>
    raw.send(rpc(method, { taskId, ...rest }, ++id));
  return {
    ...raw,
    ...waiting(async (taskId) => resultOf(await ask('tasks/get', taskId))),
    ask,
    /** The session's GET stream. */
    listen: raw.get,
    async create(name: string, args = {}, rest = {}): Promise<string> {
      const reply = await raw.send(call(name, args, ++id, { task: {}, ...rest }));
      if (!resultOf(reply).task) throw new Error(`No task: ${reply.text}`);
      return reply.result.task.taskId;
    },
    result: (taskId: string) => raw.start(rpc('tasks/result', { taskId }, ++id)),
    cancel: (taskId: string) => ask('tasks/cancel', taskId),
    list: (cursor?: string) => ask('tasks/list', undefined, { cursor }),
  };
}
