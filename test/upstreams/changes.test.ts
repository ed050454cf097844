import { afterAll, describe, expect, test } from '@jest/globals';
import { ToolListChangedNotificationSchema } from '@modelcontextprotocol/sdk/types.js';
import { defineSource } from 'mcp-berth';
import { connect } from '../support/clients.ts';
import { startRedis, type RedisServer } from '../support/redis.ts';
import { start, type Setup } from '../support/server.ts';
import { until } from '../support/until.ts';
import { fronting, gateway, raw, said, text, tool, upstream } from './support.ts';

const toolsOf = async (client: any): Promise<string[]> =>
  (await client.listTools()).tools.map(({ name }) => name);

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** An upstream whose tools answer with `who`. Its list is polled, and the test may edit it. */
async function named(who: string, ...names: string[]) {
  const tools = names.map((name) => tool(name));
  return { ...(await raw({ 'tools/call': () => text(who) }, { over: 'http', tools })), tools };
}

/** Upstreams with a tool of their name each. None lists it until all have been asked. */
function meeting(...names: string[]) {
  const asked = new Set<string>();
  return Promise.all(
    names.map(async (name) => {
      const tools = [tool(name)];
      const list = () => until(() => asked.add(name).size === names.length).then(() => ({ tools }));
      return { ...(await raw({ 'tools/list': list }, { over: 'http' })), tools };
    }),
  );
}

const exposing = (backends: Record<string, { backend: object }>, mcp: object = {}): Setup => ({
  service: { mcp: { expose: Object.keys(backends).map((backend) => ({ backend, include: ['*'] })) } },
  client: {
    service: Object.entries(backends).map(([name, { backend }]) => ({
      name,
      protocol: 'mcp',
      ...backend,
      mcp: { poll_interval: 20, ...mcp },
    })),
  },
});

describe('starting', () => {
  test('upstreams are asked together, and one that does not answer is left behind', async () => {
    const [a, b] = await meeting('a', 'b');
    const silent = await raw({ 'tools/list': () => undefined }, { over: 'http' });
    const setup: any = exposing({ a, silent, b });
    setup.client.service[1].mcp.start_wait = 50;
    const gw = await start(setup);
    expect(await toolsOf(await connect('2026', gw.mcp))).toEqual(['a', 'b']);
    await until(() => gw.logText().includes('silent has not given its lists'));
  });

  test('a client that connects while it is down is told when it is up, and keeps the list when it is down again', async () => {
    const up = await upstream('2025-http');
    up.stop();
    const gw = await gateway(up, {
      entry: { include: ['echo', 'greet'] },
      backend: { timeout: 100 },
      upstream: { poll_interval: 20 },
    });
    let told = 0;
    const client = await gw.join('sse', {
      prepare: (each) => each.setNotificationHandler(ToolListChangedNotificationSchema, () => told++),
    });
    expect(client.getServerCapabilities()).toMatchObject({
      tools: { listChanged: true },
      prompts: { listChanged: true },
      resources: { listChanged: true, subscribe: true },
      completions: {},
    });
    expect(await toolsOf(client)).toEqual([]);
    await up.resume();
    await until(() => told === 1);
    up.stop();
    expect((await client.callTool({ name: 'echo' })).isError).toBe(true);
    expect(await toolsOf(client)).toEqual(['echo']);
  });

  test('a service that exposes no upstream announces what it did before', async () => {
    const up = await upstream('2025-http');
    const gw = await start({ ...fronting(up), service: { mcp: {} } });
    expect((await connect('2025', gw.mcp)).getServerCapabilities()).toEqual({
      tools: { listChanged: true },
      logging: {},
    });
    expect(up.requests).toEqual([]);
  });
});

test('clients are told of a change in what is selected, and of no other; other sources are not loaded again', async () => {
  const up = await named('up', 'shown');
  let [told, loads] = [0, 0];
  const gw = await gateway(up, {
    entry: { include: ['shown'] },
    upstream: { poll_interval: 20 },
    classes: [defineSource('other', () => ({ load: () => (loads++, []) }))],
  });
  const client = await gw.join('sse', {
    prepare: (each) => each.setNotificationHandler(ToolListChangedNotificationSchema, () => told++),
  });
  const rebuilds = () => gw.lines().filter(({ M }) => M === 'methods changed').length;
  await until(() => gw.logText().includes('is listening'));
  const before = rebuilds();
  up.tools.push(tool('hidden'));
  await until(() => rebuilds() > before);
  await client.ping();
  expect(told).toBe(0);
  up.tools[0].description = 'Reworded';
  await until(() => told === 1);
  expect((await client.listTools()).tools).toMatchObject([{ description: 'Reworded' }]);
  expect(loads).toBe(1);
});

test("services wait for their upstreams together, and a change in one's is not told to another's clients", async () => {
  const [a, b] = await meeting('a', 'b');
  const service = (name: string) => ({
    name,
    ip: '127.0.0.1',
    port: 0,
    protocol: 'http_no_protocol',
    mcp: { expose: [{ backend: name, include: ['*'] }] },
  });
  const gw = await start({ client: exposing({ a, b }).client, server: { service: ['a', 'b'].map(service) } });
  await until(() => gw.logText().includes('b is listening'));
  expect(gw.logText()).not.toContain('has not given its lists');
  const told: string[] = [];
  const join = (name: string) =>
    connect('sse', `${gw.server.service(name).url}/mcp`, {
      prepare: (each) =>
        each.setNotificationHandler(ToolListChangedNotificationSchema, () => told.push(name)),
    });
  const [, ofB] = [await join('a'), await join('b')];
  a.tools.push(tool('more'));
  await until(() => told.includes('a'));
  expect(await toolsOf(ofB)).toEqual(['b']);
  expect(told).toEqual(['a']);
});

describe('clashes', () => {
  let redis: RedisServer | undefined;
  afterAll(() => redis?.close());
  const whoAnswers = async (url: string) =>
    said(await (await connect('2026', url)).callTool({ name: 'find' }));

  test("a tool or method of the service's own keeps its name", async () => {
    const own = [
      { kind: 'tool', name: 'find', run: () => 'own' },
      { kind: 'method', name: 'rpc', run: () => 'own' },
    ] as const;
    const gw = await gateway(await named('up', 'find', 'rpc', 'free'), {
      classes: [defineSource('own', () => ({ load: () => own }))],
    });
    expect(await whoAnswers(gw.mcp)).toBe('own');
    expect(await toolsOf(await gw.join())).toEqual(['find', 'free']);
  });

  test('a late one replaces nothing, and a replica that starts later agrees', async () => {
    const [a, b] = [await named('a', 'first'), await named('b', 'find')];
    redis = await startRedis();
    const setup = { ...exposing({ a, b }), plugins: { store: { redis: { url: redis.url } } } };
    const early = await start(setup);
    a.tools.push(tool('find'));
    await until(() => early.logText().includes('since find of b has the name'));
    expect(await whoAnswers(early.mcp)).toBe('b');
    expect(await whoAnswers((await start(setup)).mcp)).toBe('b');
    expect(await whoAnswers((await start(exposing({ a, b }))).mcp)).toBe('a');

    b.stop();
    expect(await toolsOf(await connect('2026', (await start(setup)).mcp))).toEqual(['first']);
  });

  test('replicas that saw two claims in different orders come to agree', async () => {
    const [a, b] = [await named('a', 'find'), await named('b', 'first')];
    redis ??= await startRedis();
    const replica = (backends: Parameters<typeof exposing>[0]) => {
      const { service, client } = exposing(backends);
      return start({
        service: { ...service, name: 'orders' },
        client,
        plugins: { store: { redis: { url: redis.url } } },
      });
    };
    const one = await replica({ a, b });
    const isRecorded = async (backend: string) => {
      const [key = ''] = (await redis.command('KEYS', '*record:upstream-names:orders')) as string[];
      return String(await redis.command('HGETALL', key)).includes(`["${backend}","find"]`);
    };
    await until(() => isRecorded('a'));
    // This one's view of the two is behind for one, and ahead for the other.
    await replica({ a: await named('a'), b: await named('b', 'find') });
    await until(() => isRecorded('b'));
    expect(await whoAnswers(one.mcp)).toBe('a');
    b.tools.push(tool('find'));
    await until(async () => (await whoAnswers(one.mcp)) === 'b');
  });

  test('no pattern is a second way to a tool, whatever the upstream claims of it', async () => {
    const up = await named('up', 'named', 'both', 'free');
    for (const each of up.tools) Object.assign(each, { annotations: { readOnlyHint: true } });
    const expose = [
      { backend: 'up', read_only: true, prefix: 'open_' },
      { backend: 'up', methods: [{ method: 'named' }], include: ['both'], policy: { max_concurrent: 1 } },
    ];
    const gw = await gateway(up, { mcp: { expose } });
    expect(await toolsOf(await gw.join())).toEqual(['open_free', 'named']);
  });
});

describe('reloading', () => {
  test('it adds, changes and removes an upstream, with no gap and whether or not it is up', async () => {
    const [first, second, down] = [
      await named('first', 'find'),
      await named('second', 'find', 'more'),
      await named(''),
    ];
    down.stop();
    const gw = await start({ service: { mcp: {} }, onDisk: true });
    const client = await connect('2026', gw.mcp);
    await gw.reload(exposing({ up: first }));
    expect(said(await client.callTool({ name: 'find' }))).toBe('first');
    expect((await connect('2025', gw.mcp)).getServerCapabilities().resources).toEqual({
      listChanged: true,
      subscribe: true,
    });

    let reloaded = false;
    const reloading = gw.reload(exposing({ up: second })).then(() => (reloaded = true));
    const answers = new Set<string>();
    for (let done = false; !done; done = reloaded) answers.add(said(await client.callTool({ name: 'find' })));
    await reloading;
    expect(['first', 'second']).toEqual(expect.arrayContaining([...answers]));
    expect(await toolsOf(client)).toEqual(['find', 'more']);
    second.tools.pop();
    await until(async () => (await toolsOf(client)).length === 1);

    await gw.reload(exposing({ up: down }));
    expect(await toolsOf(client)).toEqual(['find']);
    await gw.reload({ service: { mcp: {} } });
    expect(await toolsOf(client)).toEqual([]);
  });

  test('one that is refused leaves no child, and the old upstream is still followed', async () => {
    const [kept, child] = [await named('kept', 'find'), await raw()];
    const gw = await start({ ...exposing({ up: kept }), onDisk: true });
    const next: any = exposing({ up: child });
    next.service.tools = { echo: { filter: ['absent'] } };
    await expect(gw.reload(next)).rejects.toThrow('unknown filter');
    expect(child.pids).toHaveLength(1);
    await until(() => !isRunning(child.pids[0]));
    kept.tools.push(tool('more'));
    const client = await connect('2026', gw.mcp);
    await until(async () => (await toolsOf(client)).length === 2);
  });
});
