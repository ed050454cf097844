// Task tools under the test kit and the `berth` command, and the manual's example.
import { once } from 'node:events';
import { join } from 'node:path';
import { afterEach, expect, test } from '@jest/globals';
import { type Context, RpcError, Service, Tool } from 'mcp-berth';
import { createTestClient, type TestClient, type TestClientOptions } from 'mcp-berth/testing';
import { berth, ROOT } from '../support/berth.ts';
import { textOf } from '../support/server.ts';
import { until } from '../support/until.ts';

let goOn: () => void;
let signal: AbortSignal;

@Service()
class Jobs {
  @Tool({ description: 'Ask before and after', task: { required: true, manual: true } })
  async both(_: object, ctx: Context) {
    const before = await ctx.elicit({ message: 'before' });
    await ctx.detach();
    await new Promise<void>((resolve) => {
      goOn = resolve;
      ctx.progress(1, 2);
    });
    const after = await ctx.elicit({ message: 'after' });
    return [before.action, after.action, ctx.taskId !== undefined].join();
  }

  @Tool({ description: 'Hang', task: true })
  async hang(_: object, ctx: Context) {
    ({ signal } = ctx);
    ctx.progress(1, undefined, 'begun');
    await once(signal, 'abort');
  }

  @Tool({ description: 'Fail', task: true })
  fail({ code }: { code: number }) {
    throw new RpcError(code, 'Out of paper.');
  }
}

let client: TestClient;
afterEach(() => client?.close());
const open = async (options: TestClientOptions, mcp = {}) =>
  (client = await createTestClient({ classes: [Jobs], text: textOf({ service: { mcp } }), ...options }));

const PLAIN = { tasks: { tools: { enabled: true, wait: 0 } } };
const FORMS: [TestClientOptions, object][] = [
  [{}, {}],
  [{ revision: '2025-11-25' }, {}],
  [{ revision: '2025-06-18' }, PLAIN],
  [{ tasks: false }, PLAIN],
];

test.each(FORMS)('callTool sees a task to its end, with %j', async (options, mcp) => {
  await open(
    { ...options, elicit: ({ message }) => ({ action: message === 'after' ? 'decline' : 'accept' }) },
    mcp,
  );
  const steps = [];
  const { text } = await client.callTool(
    'both',
    {},
    {
      onProgress: (step) => {
        steps.push(step);
        goOn();
      },
    },
  );
  expect([text, steps]).toEqual(['accept,decline,true', [{ progress: 1, total: 2 }]]);
  expect(await client.callTool('fail', { code: 10_001 })).toMatchObject({
    isError: true,
    text: 'Out of paper.',
  });
});

test.each(FORMS)('its signal cancels the task, with %j', async (options, mcp) => {
  await open(options, mcp);
  const stop = new AbortController();
  const onProgress = () => stop.abort(new Error('Enough'));
  await expect(client.callTool('hang', {}, { signal: stop.signal, onProgress })).rejects.toThrow('Enough');
  await until(() => signal.aborted);
});

test('a failed task rejects, and request returns the handle', async () => {
  await open({});
  await expect(client.callTool('fail', { code: -32603 })).rejects.toMatchObject({ code: -32603 });
  const { taskId } = await client.request('tools/call', { name: 'hang' });
  expect((await client.request('tasks/get', { taskId })).status).toBe('working');
  await client.request('tasks/cancel', { taskId });
  expect((await client.request('tasks/get', { taskId })).status).toBe('cancelled');
});

test('close cancels a task that is left running', async () => {
  await open({});
  signal = undefined;
  await client.request('tools/call', { name: 'hang' });
  await until(() => signal);
  await client.close();
  expect(signal.reason.message).toMatch(/cancelled/);
});

test('a client without tasks is refused a tool that requires one', async () => {
  await open({ tasks: false });
  await expect(client.callTool('both')).rejects.toMatchObject({ code: -32021 });
});

test("a user's own task_status may be a task", async () => {
  @Service()
  class Own {
    @Tool({ description: 'Status', task: true })
    task_status() {
      return 'mine';
    }
  }
  await open({ classes: [Own] });
  expect((await client.callTool('task_status')).text).toBe('mine');
});

const conf = ['--conf', join(ROOT, 'docs/examples/tasks/mcp_config.yaml')];

test("berth call and berth tools work with the manual's example", async () => {
  const [called, listed] = await Promise.all([
    berth(['call', 'rebuild', '--args', '{"shards":2}', '--answer', '{}', ...conf]).exited,
    berth(['tools', ...conf]).exited,
  ]);
  expect([called.code, JSON.parse(called.stdout)]).toEqual([0, { shards: 2, live: true }]);
  expect(called.stderr).toMatch(
    /^(\[1\/2] Built shard 1\n)?(\[2\/2] Built shard 2\n)?\? Switch to the new index\?\n/,
  );
  expect(listed.stderr).toBe('');
  expect(listed.stdout.match(/^\w.*/gm)).toEqual(['rebuild  (runs as a task)', 'task_status', 'task_cancel']);
});
