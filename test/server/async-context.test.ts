// One caller's AsyncLocalStorage value never reaches another's code.
import { AsyncLocalStorage } from 'node:async_hooks';
import { closeSync, openSync } from 'node:fs';
import { Agent } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { afterEach, expect, test } from '@jest/globals';
import { Changes, Context, defineFilter, defineSource, Service, Tool } from 'mcp-berth';
import { MemoryStore } from '../../framework/store/memory-store.ts';
import { gate, send } from '../http/support.ts';
import { call, hello, modern, MODERN, notification, peer, post, rpc, ssePeer } from '../mcp/wire.ts';
import { dial, portOf, requestFrame } from '../rpc/support.ts';
import { berth, project } from '../support/berth.ts';
import { start, withStore, type Setup } from '../support/server.ts';
import { until } from '../support/until.ts';

const user = new AsyncLocalStorage<string>();
afterEach(() => user.disable());

const WAYS_TO_SET = {
  run: (name: string, next: () => unknown) => user.run(name, next),
  enterWith: (name: string, next: () => unknown) => (user.enterWith(name), next()),
};

function startAs(way: keyof typeof WAYS_TO_SET, setup: Setup) {
  const filter = defineFilter('user', (ctx, _, next) => {
    const name = (ctx.metadata.user ?? ctx.headers['x-user']) as string | undefined;
    return name ? WAYS_TO_SET[way](name, next) : next();
  });
  return start({ ...setup, extensions: [filter, ...(setup.extensions ?? [])], server: { filter: ['user'] } });
}

const seen = () => user.getStore() ?? 'nobody';
const ways = ['run', 'enterWith'] as const;

@Service({ name: 'Who' })
class Who {
  @Tool()
  am() {
    return { user: seen() };
  }
}

test.each(ways)('a value set with %s stays out of the next frames of a trpc connection', async (way) => {
  const { url } = await startAs(way, { service: { protocol: 'trpc', timeout: 5000 }, classes: [Who] });
  const connection = await dial(url);
  const names = ['alice', 'nobody', 'bob', 'nobody'];
  const frames = names.map((name, i) =>
    requestFrame(
      '/Who/am',
      {},
      { id: i + 1, metadata: name === 'nobody' ? undefined : new Map([['user', name]]) },
    ),
  );
  for (let round = 0; round < 3; round++) {
    connection.socket.write(Buffer.concat(frames));
    for (const _ of names) {
      const { id, value } = await connection.next();
      expect(value.user).toBe(names[id - 1]);
    }
  }
});

test.each(ways)('a value set with %s stays out of the other calls of a batch', async (way) => {
  const client = await peer((await startAs(way, { classes: [Who] })).mcp, '2025-03-26');
  const { messages } = await client.send([
    call('am', {}, 1, { _meta: { user: 'alice' } }),
    call('am', {}, 2),
  ]);
  expect(Object.fromEntries(messages.map(({ id, result }) => [id, result.content[0].text]))).toEqual({
    1: '{"user":"alice"}',
    2: '{"user":"nobody"}',
  });
});

test.each(ways)('a value set with %s stays out of a pipelined request', async (way) => {
  const { url } = await startAs(way, {
    register: (service) => service.handle('/who', (_, res) => setTimeout(() => res.end(`<${seen()}>`), 5)),
  });
  const get = (header: string) => `GET /who HTTP/1.1\r\nHost: a\r\n${header}\r\n`;
  let received = '';
  const socket = connect(portOf(url), '127.0.0.1').on('data', (chunk) => (received += chunk));
  socket.write(get('X-User: alice\r\n') + get(''));
  await until(() => received.match(/<\w+>/g)?.length === 2);
  socket.destroy();
  expect(received.match(/<\w+>/g)).toEqual(['<alice>', '<nobody>']);
});

test("abort listeners run as their own call's user, whoever cancels it and whenever it times out", async () => {
  const aborted: string[] = [];
  let waiting = 0;
  @Service()
  class Slow {
    @Tool()
    wait(_, ctx: Context) {
      ctx.signal.addEventListener('abort', () => aborted.push(seen()));
      waiting++;
      return gate().opened;
    }
  }
  const { mcp } = await startAs('run', { classes: [Slow], service: { timeout: 1000 } });
  const client = await peer(mcp);
  const calls = ['bob', 'carol'].map((name) => client.send(call('wait', {}, name), { 'x-user': name }));
  await until(() => waiting === 2);
  await client.send(notification('notifications/cancelled', { requestId: 'bob' }), { 'x-user': 'alice' });
  await Promise.all(calls);
  expect(aborted.sort()).toEqual(['bob', 'carol']);
});

test('a source is not loaded as the caller who changed it', async () => {
  const loadedAs: string[] = [];
  let changed: () => Promise<boolean>;
  const source = defineSource('admin', () => ({
    load: () => (loadedAs.push(seen()), [{ kind: 'tool', name: 'reload', run: () => changed() }]),
    watch: (given) => void (changed = given),
  }));
  const client = await peer((await startAs('run', { classes: [source] })).mcp);
  expect((await client.call('reload', {}, { _meta: { user: 'alice' } })).said).toBe('true');
  expect(loadedAs).toEqual(['nobody', 'nobody', 'nobody']);
});

test("a value set with enterWith outside any call stays out of the connection's next request", async () => {
  const { url } = await start({
    register: (service) =>
      service.handle('/who', (_, res) => res.end(seen()), {
        beforeAuth: (req, _, next) => (
          req.headers['x-user'] && user.enterWith(req.headers['x-user']),
          next()
        ),
      }),
  });
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  const ask = async (headers = {}) => (await send(`${url}/who`, { agent, headers })).text;
  expect([await ask({ 'x-user': 'alice' }), await ask()]).toEqual(['alice', 'nobody']);
  agent.destroy();
});

test("a change is not written to another caller's stream as the user who announced it", async () => {
  @Service()
  class Shop {
    constructor(private readonly changes: Changes) {}
    @Tool()
    announce() {
      return this.changes.listChanged('tool');
    }
  }
  const writers: string[] = [];
  const { mcp } = await startAs('run', {
    classes: [Shop],
    register: (service) =>
      service
        .use(
          (_, res: any, next) => {
            const write = res.write.bind(res);
            res.write = (text: string) => (
              text.includes('list_changed') && writers.push(seen()),
              write(text)
            );
            next();
          },
          { ownCalls: true },
        )
        .use('/mcp', service.mcpHandler()),
  });
  const client = await peer(mcp, MODERN);
  const events = client.start(rpc('subscriptions/listen', { notifications: { toolsListChanged: true } }), {
    'x-user': 'bob',
  });
  await events.message('notifications/subscriptions/acknowledged');
  await client.call('announce', {}, { _meta: { user: 'alice' } });
  await events.message('notifications/tools/list_changed');
  expect(writers).toEqual(['bob']);
});

test('requests that wait behind an unread trpc answer do not run as the user who is sent it', async () => {
  @Service({ name: 'Big' })
  class Big {
    @Tool()
    answer() {
      return { text: 'x'.repeat(8_000_000) };
    }
  }
  const { url, metric } = await startAs('enterWith', { service: { protocol: 'trpc' }, classes: [Who, Big] });
  const { socket, next } = await dial(url);
  socket.pause().write(requestFrame('/Big/answer', {}, { metadata: new Map([['user', 'alice']]) }));
  await until(async () => (await metric('berth_call_duration_seconds_count')) === 1);
  socket.write(requestFrame('/Who/am', {}, { id: 2 }));
  // A scrape takes a turn of the server, in which the paused socket buffers the frame.
  expect(await metric('berth_call_duration_seconds_count')).toBe(1);
  socket.resume();
  await next();
  expect((await next()).value).toEqual({ user: 'nobody' });
});

test('lines that wait behind an unread stdio answer do not run as the user who is sent it', async () => {
  const service = { name: 'a.b.c.D', port: 0, protocol: 'http_no_protocol', modules: ['./who.ts'] };
  const padding = 'x'.repeat(50_000);
  const later = Array.from({ length: 40 }, (_, id) => call('am', { padding }, id));
  const cwd = project({
    'mcp_config.yaml': JSON.stringify({
      server: { filter: ['user'], service: [{ ...service, mcp: { max_stream_buffer: 100_000 } }] },
    }),
    'requests.jsonl': [call('big', {}, 'big', { _meta: { user: 'alice' } }), ...later]
      .map((message) => JSON.stringify(modern(message)))
      .join('\n'),
    'who.ts': `
      import { AsyncLocalStorage } from 'node:async_hooks';
      import { defineFilter, Service, Tool } from 'mcp-berth';
      const user = new AsyncLocalStorage();
      export const filter = defineFilter('user', (ctx, _, next) => {
        if (ctx.metadata.user) user.enterWith(ctx.metadata.user);
        return next();
      });
      @Service() export class Who {
        @Tool() big() {
          process.stdin.once('pause', () => console.error('input is paused'));
          return 'x'.repeat(2_000_000);
        }
        @Tool() am() { return user.getStore() ?? 'nobody'; }
      }`,
  });
  // A file is read by whoever resumes it, where a pipe has a context of its own.
  const stdin = openSync(join(cwd, 'requests.jsonl'), 'r');
  const { child, printed, exited } = berth(['stdio'], { cwd, stdin });
  closeSync(stdin);
  child.stdout.pause();
  await printed(/input is paused/);
  child.stdout.resume();
  const answers = (await exited).stdout
    .trim()
    .split('\n')
    .map((text) => JSON.parse(text));
  const users = answers.filter(({ id }) => id !== 'big').map(({ result }) => result.content[0].text);
  expect(users).toEqual(later.map(() => 'nobody'));
});

test("a message from another replica does not run as the user whose call opened the store's connection", async () => {
  const store = new MemoryStore();
  const publish = store.publish.bind(store);
  store.publish = (channel, text) => user.run('alice', publish, channel, text);
  const replica = () => startAs('run', { classes: [Who], ...withStore(store) });
  const [holder, other] = [await replica(), await replica()];
  const { events, announced, ask } = await ssePeer(holder.mcp);
  await ask(hello('2024-11-05'));
  const { pathname, search } = new URL(announced, holder.url);
  await post(other.url + pathname + search, call('am'));
  expect((await events.message(1)).result.content[0].text).toBe('{"user":"nobody"}');
});

test('a server does not stop as the caller who asked it to', async () => {
  const closedAs: string[] = [];
  const source = defineSource('admin', () => ({
    load: () => [{ kind: 'tool', name: 'stop', run: () => void running.server.close() }],
    close: () => void closedAs.push(seen()),
  }));
  const running = await startAs('run', { classes: [source] });
  await (await peer(running.mcp)).call('stop', {}, { _meta: { user: 'alice' } });
  await running.server.closed;
  expect(closedAs).toEqual(['nobody']);
});

test('enterWith after an await stays in its call, once the storage has been used as the manual says', async () => {
  user.enterWith(undefined);
  const filter = defineFilter('user', async (ctx, _, next) => {
    const name = await Promise.resolve(ctx.metadata.user as string);
    if (name) user.enterWith(name);
    return next();
  });
  const { url } = await start({
    extensions: [filter],
    service: { protocol: 'trpc', filter: ['user'] },
    classes: [Who],
  });
  const { socket, next } = await dial(url);
  const asAlice = requestFrame('/Who/am', {}, { metadata: new Map([['user', 'alice']]) });
  socket.write(Buffer.concat([asAlice, requestFrame('/Who/am', {}, { id: 2 })]));
  expect([(await next()).value.user, (await next()).value.user]).toEqual(['alice', 'nobody']);
});
