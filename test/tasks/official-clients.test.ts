// @modelcontextprotocol/ext-tasks, which checks each message against its schemas, and the manual's client.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { createTaskSessionFromClient } from '@modelcontextprotocol/ext-tasks/client';
import { CallToolResultV1Schema } from '@modelcontextprotocol/ext-tasks/core/v1';
import {
  CallToolResultV2Schema,
  TaskStatusNotificationV2Schema,
} from '@modelcontextprotocol/ext-tasks/core/v2';
import { Service, Tool, type Context } from 'mcp-berth';
import { CAN_ANSWER, MODERN, rpc } from '../mcp/wire.ts';
import { berth, ROOT } from '../support/berth.ts';
import { until } from '../support/until.ts';
import { extensionClient, legacyClient, replica, WITH_TASKS } from './support.ts';
import { jobs, named } from './wire-fixture.ts';

const LEGACY = '2025-11-25';
const ANSWERS = {
  elicitation: ({ mode, message }) => (mode === 'url' ? { action: 'accept' } : named(message)),
  sampling: () => ({ role: 'assistant', model: 'm', content: { type: 'text', text: 'Yes' } }),
  roots: () => ({ roots: [{ uri: 'file:///shop' }] }),
};

@Service()
class Curious {
  @Tool({ description: 'Asks the model, and for roots', task: true })
  async survey(_: unknown, ctx: Context) {
    const { content } = await ctx.sample({
      messages: [{ role: 'user', content: { type: 'text', text: 'Well?' } }],
      maxTokens: 5,
    });
    return JSON.stringify([content, await ctx.roots()]);
  }

  @Tool({ description: 'Asks before it becomes a task', task: { manual: true } })
  async careful(_: unknown, ctx: Context) {
    const { action } = await ctx.elicit({ message: 'Sure?', url: 'https://shop.example/sure' });
    await ctx.detach();
    return action;
  }
}

/** The package refuses objects that were made outside Jest's sandbox, as those of `Response.json` are. */
async function sandboxedFetch(url, init) {
  const response = await fetch(url, init);
  return Object.assign(response, { json: async () => JSON.parse(await response.text()) });
}

async function connect(revision: string, tasks = {}) {
  const { classes, release } = jobs();
  const { mcp } = await replica({ classes: [...classes, Curious], tasks });
  const clientInfo = { name: 'test', version: '1' };
  const versionNegotiation = revision === MODERN ? { mode: { pin: MODERN } } : undefined;
  const client = new Client(clientInfo, { capabilities: CAN_ANSWER, versionNegotiation } as any);
  await client.connect(new StreamableHTTPClientTransport(new URL(mcp), { fetch: sandboxedFetch }));
  const [raw, errors] = [await extensionClient(mcp), []];
  const session = createTaskSessionFromClient(client, {
    endpointId: 'test',
    onError: (error) => errors.push(error),
    onInputRequest: async ({ kind, params }: any) => ANSWERS[kind](params),
    v2RequestFraming: { protocolVersion: MODERN, clientInfo, clientCapabilities: WITH_TASKS },
    // In 2026-07-28 the package leaves sending to its user.
    async rawDispatch({ method, params }: any) {
      const { result, error } = await raw.send(rpc(method, params), {
        'mcp-name': params.name ?? params.taskId,
      });
      return error ? { kind: 'error', error } : { kind: 'result', result };
    },
  });
  const begin = async (name: string, args = {}, options = {}) => {
    const execution = await session.callTool(name, args, { task: { preference: 'prefer' }, ...options });
    expect(execution.kind).toBe('task');
    return execution;
  };
  const run = async (name: string, args = {}): Promise<any> => (await begin(name, args)).result();
  const close = async () => {
    await session.close();
    await client.close();
    expect(errors).toEqual([]);
  };
  return { mcp, client, session, release, begin, run, close };
}

describe.each([MODERN, LEGACY])('ext-tasks in %s', (revision) => {
  const isModern = revision === MODERN;

  test('reads results and errors, and cancels', async () => {
    const { session, begin, run, close } = await connect(revision);
    expect((await run('must')).result.content).toEqual([{ type: 'text', text: 'done' }]);
    expect((await run('primes')).result.structuredContent).toEqual(isModern ? [2, 3] : { result: [2, 3] });
    const message = expect.stringContaining('Out of stock');
    expect(await run('fail', { code: 10_001 })).toMatchObject(
      isModern
        ? { status: 'completed', result: { isError: true, content: [{ text: message }] } }
        : { status: 'failed', error: { message } },
    );
    expect(await run('fail', { code: -32603 })).toMatchObject({ status: 'failed', error: { message } });
    const held = await begin('hold');
    await held.cancel();
    expect((await held.result()).status).toBe('cancelled');
    expect((await session.task(held.handle.taskId).snapshot()).status).toBe('cancelled');
    await close();
  });

  test('answers each kind of question', async () => {
    const { client, begin, close } = await connect(revision);
    const said = async (name: string) => {
      const execution = await begin(name);
      // In 2025-11-25 the package sends no tasks/result until the end, and the questions come on that.
      const params = { taskId: execution.handle.taskId };
      if (!isModern) await client.request({ method: 'tasks/result', params }, CallToolResultV1Schema);
      return ((await execution.result()) as any).result.content[0].text;
    };
    expect(await said('pair')).toBe('first and second');
    expect(await said('visit')).toBe('accept');
    expect(await said('careful')).toBe('accept');
    expect(await said('survey')).toMatch(/"Yes".*file:\/\/\/shop/);
    await close();
  });

  test('reads a task that began in the other form', async () => {
    const { mcp, session, close } = await connect(revision);
    const other = await (isModern ? legacyClient : extensionClient)(mcp);
    expect(await session.task((await other.create('primes')) as any).result()).toMatchObject({
      result: { structuredContent: isModern ? [2, 3] : { result: [2, 3] } },
    });
    await close();
  });
});

test('ext-tasks learns of the end of a 2025-11-25 task without polling', async () => {
  const { begin, release, close } = await connect(LEGACY, { poll_interval: '1m' });
  const held = await begin('hold', {}, { metadata: { progressToken: 1 } });
  let outcome;
  void held.result().then((value) => (outcome = value));
  await until(() => (release(), outcome));
  expect(outcome.result.content[0].text).toBe('held');
  await close();
});

test('what a listener is pushed fits the schemas of ext-tasks, with the codes of 2026-07-28', async () => {
  const { mcp } = await replica(jobs());
  const [client, old] = [await extensionClient(mcp), await legacyClient(mcp)];
  const [asking, failing] = [await client.create('ask'), await old.create('fail', { code: -32002 })];
  const ear = client.start(rpc('subscriptions/listen', { notifications: { taskIds: [asking, failing] } }));
  const last = (id: string): any =>
    ear.messages
      .filter(({ method }) => method === 'notifications/tasks')
      .map((message) => TaskStatusNotificationV2Schema.parse(message).params)
      .findLast(({ taskId }) => taskId === id);
  await until(() => last(asking)?.inputRequests);
  await client.update(asking, { who: named('Ann') });
  await ear.whole;
  expect(CallToolResultV2Schema.parse(last(asking).result).content).toEqual([
    { type: 'text', text: 'Hello, Ann' },
  ]);
  expect(last(failing).error).toEqual({ code: -32602, message: 'Out of stock' });
  expect((await old.result(failing).whole).error.code).toBe(-32002);
});

test("the manual's client runs the manual's task", async () => {
  const server = berth(['serve', '--conf', 'docs/examples/tasks/mcp_config.yaml'], { env: { PORT: 0 } });
  const [, url] = await server.printed(/Streamable HTTP: (\S+)/);
  const { stdout } = await promisify(execFile)(process.execPath, ['docs/examples/tasks/client.mjs', url], {
    cwd: ROOT,
  });
  expect(stdout).toMatch(/^(working\n)+input_required\n{ shards: 2, live: true }\n$/);
});
