// The official clients run tasks through round-robin nginx, so each of their requests meets another replica.
import { afterEach, beforeAll, describe, expect, test } from '@jest/globals';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { TasksClientExtension } from '@modelcontextprotocol/client/ext/tasks';
import { CallToolResultSchema, ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { until } from '../../support/until.ts';
import { bearer, RELATED } from '../../tasks/support.ts';
import { TOKENS, useGroup } from '../group.ts';
import type { Step } from './jobs.ts';
import { colour, seen, withJobs } from './support.ts';
import { Trail } from './trail.ts';

const group = useGroup(withJobs({ lease: 2000, max_attempts: 4 }));
let trail: Trail;
beforeAll(() => void (trail = new Trail(group.journalFile)));

const job = (tag: string, ...steps: Step[]) => ({ name: 'durable', arguments: { tag, steps } });
const TWO_QUESTIONS = [{ ask: 'walls' }, { effect: 'order' }, { ask: 'doors' }];

describe('client 2.x with its tasks extension', () => {
  const clients: Client[] = [];
  afterEach(() => Promise.all(clients.splice(0).map((client) => client.close())));

  async function connect(token = TOKENS.ann) {
    const tasks = new TasksClientExtension();
    const client = new Client(
      { name: 'test-client', version: '1.0.0' },
      {
        capabilities: { elicitation: {} },
        extensions: [tasks],
        versionNegotiation: { mode: { pin: '2026-07-28' } },
      },
    );
    clients.push(client);
    const requestInit = { headers: bearer(token) };
    await client.connect(new StreamableHTTPClientTransport(new URL(group.url), { requestInit }));
    // From now on it checks results against the output schemas.
    await client.listTools();
    const begin = async (params: ReturnType<typeof job>) => {
      const outcome = await tasks.callTool(params);
      if (outcome.kind !== 'task') throw new Error(`No task: ${JSON.stringify(outcome)}`);
      return outcome.task.taskId;
    };
    return { tasks, begin };
  }

  test('follows progress, answers two questions and gets the result', async () => {
    const { tasks, begin } = await connect();
    const id = await begin(job('modern', { gate: 'modern' }, ...TWO_QUESTIONS));
    const asked: string[] = [];
    const task = await tasks.waitFor(id, {
      async onUpdate(update) {
        if (update.statusMessage?.includes('Step 0')) trail.open('modern');
        if (update.status !== 'input_required') return;
        for (const key of Object.keys(update.inputRequests)) {
          asked.push(key);
          await tasks.update(id, { [key]: colour(`${key} in teal`) as any });
        }
      },
    });
    expect(asked).toEqual(['walls', 'doors']);
    const [{ value: order }] = trail.find({ event: 'ended', tag: 'modern' });
    expect(task).toMatchObject({
      status: 'completed',
      result: { structuredContent: { values: { walls: 'walls in teal', order, doors: 'doors in teal' } } },
    });
  });

  test('cancels from a later connection, which another caller cannot', async () => {
    const [first, later, bob] = [await connect(), await connect(), await connect(TOKENS.bob)];
    for (const tag of ['modern-0', 'modern-1', 'modern-2']) {
      const id = await first.begin(job(tag, { gate: 'never' }));
      await expect(bob.tasks.cancel(id)).rejects.toMatchObject({ code: -32602 });
      expect((await later.tasks.get(id)).status).toBe('working');
      await later.tasks.cancel(id);
      expect((await first.tasks.waitFor(id)).status).toBe('cancelled');
      await seen(trail, { event: 'aborted', tag });
    }
  });
});

describe.each(['2025', 'sse'] as const)('SDK 1.x over %s with its experimental tasks', (way) => {
  async function connect(token = TOKENS.ann) {
    const asked = [];
    const client = await group.connect(way, {
      headers: bearer(token),
      capabilities: { elicitation: {} },
      prepare: (self) =>
        self.setRequestHandler(ElicitRequestSchema, ({ params }) => colour(`shade ${asked.push(params)}`)),
    });
    // The list tells it which tools to call as tasks.
    await client.listTools();
    return { tasks: client.experimental.tasks, asked };
  }

  test('follows progress, answers two questions and gets the result', async () => {
    const { tasks, asked } = await connect();
    const messages = [];
    for await (const message of tasks.callToolStream(job(way, { gate: way }, ...TWO_QUESTIONS))) {
      messages.push(message);
      if (message.task?.statusMessage?.includes('Step 0')) trail.open(way);
    }
    expect(messages[0]).toMatchObject({ type: 'taskCreated', task: { status: 'working' } });
    const _meta = { [RELATED]: { taskId: messages[0].task.taskId } };
    const [{ value: order }] = trail.find({ event: 'ended', tag: way });
    expect(asked).toMatchObject([{ _meta }, { _meta }]);
    expect(messages.at(-1)).toMatchObject({
      type: 'result',
      result: { _meta, structuredContent: { values: { walls: 'shade 1', order, doors: 'shade 2' } } },
    });
  });

  test('lists, cancels and collects from a later session, which another caller cannot', async () => {
    const [first, later, bob] = [await connect(), await connect(), await connect(TOKENS.bob)];
    const [kept, unwanted] = ['kept', 'unwanted'].map((name) =>
      first.tasks.callToolStream(job(`${way}-${name}`, { gate: `${way}-${name}` })),
    );
    const ids = [(await kept.next()).value.task.taskId, (await unwanted.next()).value.task.taskId];
    const listed = async ({ tasks }) => (await tasks.listTasks()).tasks.map(({ taskId }) => taskId);
    expect(await listed(later)).toEqual(expect.arrayContaining(ids));
    expect(await listed(bob)).toEqual([]);
    await expect(bob.tasks.cancelTask(ids[1])).rejects.toMatchObject({ code: -32602 });

    expect((await later.tasks.cancelTask(ids[1])).status).toBe('cancelled');
    await seen(trail, { event: 'aborted', tag: `${way}-unwanted` });
    const { value } = (await until(async () => {
      const next = await unwanted.next();
      return next.value.type === 'error' && next;
    })) as any;
    expect(value.error.message).toContain('was cancelled');

    const result = later.tasks.getTaskResult(ids[0], CallToolResultSchema);
    trail.open(`${way}-kept`);
    expect((await result).structuredContent.tag).toBe(`${way}-kept`);
  });
});

test.each(['2025', '2026'] as const)(
  'a %s client that asks for no task gets the result inline',
  async (way) => {
    const result = await (await group.connect(way)).callTool(job(`inline-${way}`, { effect: 'order' }));
    expect(result.structuredContent.values).toEqual({ order: trail.find({ tag: `inline-${way}` })[1].value });
  },
);

test('SDK 1.x waits for a result and answers a question while every replica is killed in turn', async () => {
  let asked = 0;
  const client = await group.connect('2025', {
    capabilities: { elicitation: {} },
    prepare: (self) => self.setRequestHandler(ElicitRequestSchema, () => colour(`shade ${++asked}`)),
  });
  await client.listTools();
  const steps = [{ ask: 'walls' }, { effect: 'order' }, { gate: 'killed' }, { ask: 'doors' }];
  const last = (async () => {
    let message;
    for await (message of client.experimental.tasks.callToolStream(job('killed', ...steps)));
    return message;
  })();
  const { value: order } = await seen(trail, { event: 'kept', tag: 'killed' });
  for (const replica of group.replicas) {
    await replica.stop('SIGKILL');
    await replica.start();
  }
  trail.open('killed');
  expect(await last).toMatchObject({
    result: { structuredContent: { values: { walls: 'shade 1', order, doors: 'shade 2' } } },
  });
}, 90_000);
