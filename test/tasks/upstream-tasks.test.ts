// Tasks that an upstream runs, behind calls that are plain to the gateway's client.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { Service, Tool, type Context } from 'mcp-berth';
import { KEY, MODERN, peer as rawPeer } from '../mcp/wire.ts';
import { until } from '../support/until.ts';
import { gateway, raw, said, text, tool, type Script } from '../upstreams/support.ts';
import { replica, TASKS } from './support.ts';

const sent = (up, method: string) => up.received.filter((message) => message.method === method);
const declares = ({ params }) => params._meta[`${KEY}clientCapabilities`].extensions?.[TASKS] !== undefined;
const call = (client, name = 'slow', options = {}) =>
  client.callTool({ name, arguments: {} }, ...(client.getProtocolEra ? [options] : [undefined, options]));
const answering = (
  answer: (params: any, extra: any) => unknown = () => ({ action: 'accept', content: {} }),
) => ({
  capabilities: { elicitation: { form: {} } },
  prepare(client) {
    const handle = async ({ params }, extra) => answer(params, extra);
    if (client.getProtocolEra) client.setRequestHandler('elicitation/create', handle);
    else client.fallbackRequestHandler = handle;
  },
});

const task = (status: string, rest = {}) => ({ taskId: 't', status, pollIntervalMs: 1, ...rest });
const done = task('completed', { result: { resultType: 'complete', ...text('done') } });
const question = {
  method: 'elicitation/create',
  params: { message: 'Sure?', requestedSchema: { type: 'object', properties: {} } },
};
const inTurn =
  (...steps: any[]) =>
  (_, peer) => {
    const step = steps.length > 1 ? steps.shift() : steps[0];
    return typeof step === 'function' ? void step(peer) : step;
  };

function insisting(script: Script, over: 'http' | 'stdio' = 'http', start = (): unknown => undefined) {
  const required = { requiredCapabilities: { extensions: { [TASKS]: {} } } };
  return raw(
    {
      async 'tools/call'(message, peer) {
        if (!declares(message)) return peer.refuse(-32021, 'It needs a task.', required);
        await start();
        return { resultType: 'task', ...task('working') };
      },
      'tasks/cancel': () => ({}),
      'tasks/update': () => ({}),
      ...script,
    },
    {
      over,
      revision: MODERN,
      tools: [tool('slow')],
      capabilities: { tools: {}, extensions: { [TASKS]: {} } },
    },
  );
}

describe('a 2026-07-28 tool that requires a task', () => {
  test('is polled, with its status as progress', async () => {
    const [one, two] = ['One', 'Two'].map((statusMessage) => task('working', { statusMessage }));
    // The extension's own examples have that resultType.
    const up = await insisting({ 'tasks/get': inTurn(one, one, { ...two, resultType: 'task' }, done) });
    const client = await (await gateway(up)).join();
    const stages = [];
    expect(await call(client, 'slow', { onprogress: ({ message }) => stages.push(message) })).toEqual(
      text('done'),
    );
    expect(stages).toEqual(['One', 'Two']);
    await call(client);
    expect(sent(up, 'tools/call').map(declares)).toEqual([false, true, true]);
    for (const { headers, body } of up.requests)
      if (body.method === 'tasks/get') expect(headers['mcp-name']).toBe('t');
  });

  test.each([{}, { resultType: 'complete' }])('ends in a plain result if its own has %j', async (type) => {
    const up = await insisting({
      'tasks/get': () => task('completed', { result: { ...type, ...text('done') } }),
    });
    const client = await rawPeer((await gateway(up)).mcp, '2025-11-25');
    expect((await client.call('slow')).result).toEqual(text('done'));
  });

  test('outlasts polls that fail', async () => {
    const faults = [(peer) => peer.res.writeHead(503).end(), (peer) => peer.refuse(-32603)];
    const up = await insisting({ 'tasks/get': inTurn(...faults, done) });
    expect(said(await call(await (await gateway(up)).join()))).toBe('done');
    expect(sent(up, 'tasks/cancel')).toEqual([]);
  });

  test.each(['http', 'stdio'] as const)(
    'is followed through a restart of the upstream over %s',
    async (over) => {
      const restart = async () => {
        up.stop();
        await sleep(50);
        await up.resume();
      };
      const up = await insisting({ 'tasks/get': inTurn(restart, done) }, over);
      expect(said(await call(await (await gateway(up)).join()))).toBe('done');
      expect(sent(up, 'tools/call').filter(declares)).toHaveLength(1);
    },
  );

  test('is polled on the node that began it', async () => {
    const nodes = [
      await insisting({ 'tasks/get': () => done }),
      await insisting({ 'tasks/get': () => done }),
    ];
    const target = `ip://${nodes.map(({ url }) => new URL(url).host).join()}`;
    const client = await (await gateway({ backend: { target } })).join();
    await call(client);
    const began = nodes.map((node) => sent(node, 'tools/call').filter(declares).length);
    expect(nodes.map((node) => sent(node, 'tasks/get').length)).toEqual(began);
  });

  test('says how it went wrong, is cancelled if it may still run, and is never begun again', async () => {
    const asking = (method: string) =>
      task('input_required', { inputRequests: { q: { ...question, method } } });
    const cases = [
      [task('failed', { error: { code: -32050, message: 'No luck.' } }), /-32050.*No luck/, 0],
      [task('cancelled'), /up has cancelled the task/, 0],
      [task('completed'), /malformed reply/, 1],
      [task('paused'), /malformed reply.*paused/, 1],
      [(peer) => peer.refuse(-32602, 'Unknown task.'), /may have taken effect.*Unknown task/, 1],
      [asking('elicitation/create'), /got no answer to elicitation/, 1],
      [asking('roots/list'), /does not relay/, 1],
      [() => up.stop(), /could not be fetched(?!.*(?:nothing was sent|Retry))/i, 0],
    ] as const;
    const up = await insisting({ 'tasks/get': (message, peer) => inTurn(step)(message, peer) });
    const client = await (
      await gateway(up, { upstream: { relay: ['elicitation'], connect_timeout: 500 } })
    ).join();
    let step: unknown;
    for (const [given, message, cancels] of cases) {
      step = given;
      up.received.length = 0;
      expect(await call(client).then(said, String)).toMatch(message);
      expect([sent(up, 'tools/call').filter(declares).length, sent(up, 'tasks/cancel').length]).toEqual([
        1,
        cancels,
      ]);
    }
  });

  test.each(['tools/call', 'tasks/get'])('is cancelled when its caller leaves during %s', async (method) => {
    const stop = new AbortController();
    const leave = async () => {
      stop.abort();
      await sleep(50);
    };
    const up = await insisting({ 'tasks/get': leave }, 'http', method === 'tools/call' ? leave : undefined);
    call(await (await gateway(up)).join(), 'slow', { signal: stop.signal }).catch(() => {});
    expect((await until(() => sent(up, 'tasks/cancel')[0])).params.taskId).toBe('t');
  });

  test('asks each question once, and withdraws one that the task has dropped', async () => {
    const asked = [];
    const up = await insisting({
      'tasks/get'() {
        if (asked[0]?.aborted && sent(up, 'tasks/update').length > 0) return done;
        return task('input_required', { inputRequests: { [asked.length === 0 ? 'a' : 'b']: question } });
      },
    });
    const answer = (_, { signal }) =>
      asked.push(signal) === 1 ? new Promise(() => {}) : { action: 'decline' };
    expect(said(await call(await (await gateway(up)).join('2025', answering(answer))))).toBe('done');
    expect(asked).toHaveLength(2);
    expect(sent(up, 'tasks/update').map(({ params }) => params.inputResponses)).toEqual([
      { b: { action: 'decline' } },
    ]);
  });

  test('asks again under a key that comes back', async () => {
    const up = await insisting({
      'tasks/get'() {
        if (sent(up, 'tasks/update').length === 2) return done;
        if (sent(up, 'tasks/update').length === 1 && gaps++ === 0) return task('working');
        return task('input_required', { inputRequests: { q: question } });
      },
    });
    let gaps = 0;
    const gw = await gateway(up, { backend: { timeout: '5s' } });
    expect(said(await call(await gw.join('2025', answering())))).toBe('done');
  });
});

test('a 2025 task outlasts a proxy that keeps cutting the request for its result, and its status is progress', async () => {
  const status = { method: 'notifications/tasks/status', params: task('working', { statusMessage: 'Half' }) };
  const stages = [];
  const finish = async (peer) => {
    peer.send(status);
    await until(() => stages.length);
    peer.reply(text('done'));
  };
  const cut = (peer) => sleep(170).then(peer.exit);
  const up = await raw(
    {
      'tools/call': () => ({ task: task('working') }),
      'tasks/result': inTurn(cut, cut, cut, cut, finish),
    },
    {
      over: 'http',
      tools: [tool('slow', {}, { execution: { taskSupport: 'required' } })],
      capabilities: { tools: {}, tasks: { requests: { tools: { call: {} } } } },
    },
  );
  const client = await (await gateway(up, { upstream: { connect_timeout: 600 } })).join();
  expect(said(await call(client, 'slow', { onprogress: ({ message }) => stages.push(message) }))).toBe(
    'done',
  );
  expect(stages).toEqual(['Half']);
});

@Service()
class Works {
  @Tool({ description: 'Asks before and after it becomes a task', task: { required: true, manual: true } })
  async slow(_: unknown, ctx: Context) {
    const before = await ctx.elicit({ message: 'Before?' });
    await ctx.detach();
    return `${before.action} ${(await ctx.elicit({ message: 'After?' })).action}`;
  }

  @Tool({ description: 'Says how it runs', task: true })
  either(_: unknown, ctx: Context) {
    return ctx.taskId ? 'task' : 'inline';
  }
}

test.each([
  ['2026', MODERN],
  ['2026', '2025-11-25'],
] as const)('a %s client calls the tasks of another mcp-berth in %s', async (way, revision) => {
  const { mcp: target } = await replica({ classes: [Works] });
  const { join } = await gateway({ backend: { target } }, { upstream: { revision } });
  const client = await join(
    way,
    answering(({ message }) => ({ action: message === 'Before?' ? 'decline' : 'cancel' })),
  );
  expect(said(await call(client))).toBe('decline cancel');
  expect(said(await call(client, 'either'))).toBe('inline');
});
