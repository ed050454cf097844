// /cmds/tasks, with which an operator lists and cancels tasks.
import { expect, test } from '@jest/globals';
import { Service, Tool, type Context } from 'mcp-berth';
import { z } from 'zod';
import { freePort } from '../support/berth.ts';
import { SERVICE } from '../support/server.ts';
import { until } from '../support/until.ts';
import { bearer, extensionClient, fleet, legacyClient, replica, useRedis } from './support.ts';

const redis = useRedis();
const TOLD = 'The task was cancelled by an operator.';
const CARD = { card: '4111-2222' };

function works() {
  const runs: Context[] = [];
  @Service()
  class Works {
    @Tool({ description: 'Pay', task: true, input: z.object({ card: z.string() }), redact: ['card'] })
    async pay({ card }, ctx: Context) {
      runs.push(ctx);
      ctx.progress(1, 2, `${ctx.taskId} charges ${card}`);
      await new Promise((resolve) => ctx.signal.addEventListener('abort', resolve));
    }
  }
  return { runs, classes: [Works] };
}

async function withAdmin(begin: typeof replica, setup = {}) {
  const port = await freePort();
  const running = await begin({ ...setup, server: { admin: { port } } });
  const ask = async (method = 'GET', body?: string): Promise<any> => {
    const reply = await fetch(`http://127.0.0.1:${port}/cmds/tasks`, { method, body });
    return { status: reply.status, ...((await reply.json()) as object) };
  };
  return { ...running, ask };
}

test('lists tasks without their secrets, and cancels one by the id in the log', async () => {
  const { runs, classes } = works();
  const token = 'the-token-of-bob-0123456789';
  const service = { auth: { tokens: [{ name: 'bob', token }] } };
  const { mcp, ask, lines } = await withAdmin(replica, { classes, service });
  const client = await legacyClient(mcp, bearer(token));
  const [whole, other] = [await client.create('pay', CARD), await client.create('pay', CARD)];
  await until(() => runs[1]);
  const id = `${whole.slice(0, 21)}...`;
  const { running, tasks } = await ask();
  expect(running).toBe(2);
  expect(tasks[0]).toEqual({
    service: SERVICE,
    id,
    tool: 'pay',
    caller: 'bob',
    status: 'working',
    message: `${id} charges [redacted]`,
    age_ms: expect.any(Number),
    attempt: 1,
    request_id: runs[0].requestId,
  });

  const { status, task } = await ask('DELETE', `id=${id}&by=ann`);
  expect([status, task]).toEqual([200, { service: SERVICE, id, tool: 'pay', status: 'cancelled' }]);
  expect(await client.get(whole)).toMatchObject({ status: 'cancelled', statusMessage: TOLD });
  expect((await client.result(whole).whole).text).toContain(TOLD);
  await until(() => runs[0].signal.aborted);
  const line = await until(() => lines().find(({ by }) => by === 'ann'));
  expect(line).toMatchObject({ task_id: id, name: 'pay' });
  expect([(await ask()).running, runs[1].signal.aborted]).toEqual([1, false]);

  expect((await ask('DELETE', `id=${id}`)).status).toBe(404);
  for (const body of ['', 'id=task_0', `id=${other}&tool=pay`, `id=${other}&id=${other}`])
    expect((await ask('DELETE', body)).status).toBe(400);
  expect((await ask('POST', `id=${other}`)).status).toBe(405);
  expect((await ask('DELETE', JSON.stringify({ id: other }))).task.id).toBe(`${other.slice(0, 21)}...`);
});

test('cancels a task that another replica runs, and says when none does', async () => {
  const { runs, classes } = works();
  const next = fleet(redis(), { classes });
  const [holder, { ask }] = [await next(), await withAdmin(next)];
  const client = await extensionClient(holder.mcp);
  const whole = await client.create('pay', CARD);
  expect((await ask()).tasks).toEqual([]);
  expect((await ask('DELETE', `id=${whole.slice(0, 21)}`)).status).toBe(200);
  await until(() => runs[0].signal.aborted);
  expect(runs[0].signal.reason.message).toBe(TOLD);
  expect(await client.get(whole)).toMatchObject({ status: 'cancelled', statusMessage: TOLD });
  expect(await ask('DELETE', `id=task_${'0'.repeat(16)}`)).toMatchObject({
    status: 404,
    message: expect.stringContaining('No replica says that it runs it'),
  });
});

test('tells a client without tasks that it was an operator', async () => {
  const tasks = { tools: { enabled: true, wait: 0 } };
  const { mcp, ask } = await withAdmin(replica, { classes: works().classes, tasks });
  const client = await extensionClient(mcp, {}, {});
  const [whole] = /task_[\da-f]{44}/.exec((await client.call('pay', CARD)).text);
  await ask('DELETE', `id=${(await ask()).tasks[0].id}`);
  expect((await client.call('task_status', { task_id: whole })).text).toContain(TOLD);
});

test('still lists while Redis is down, and says that it could not cancel', async () => {
  const { mcp, ask } = await withAdmin(fleet(redis(), { classes: works().classes }));
  await (await extensionClient(mcp)).create('pay', CARD);
  await redis().stop();
  const [{ id }] = (await ask()).tasks;
  const replies = await Promise.all(
    [id, `task_${'0'.repeat(16)}`].map((each) => ask('DELETE', `id=${each}`)),
  );
  await redis().start();
  expect(replies.map(({ status }) => status)).toEqual([503, 503]);
});
