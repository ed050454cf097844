// nginx cuts a response that is silent for proxy_read_timeout. Each test here is silent for longer than that.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { ToolListChangedNotificationSchema } from '@modelcontextprotocol/sdk/types.js';
import { Changes, Context, Service, Tool } from 'mcp-berth';
import { connect, WAYS } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { behindNginx, call, connectUser, GZIP } from './support.ts';

const READ_TIMEOUT = 2000;
const SILENCE = 3000;

@Service()
class Quiet {
  constructor(private readonly changes: Changes) {}

  @Tool()
  slow(_: object, ctx: Context) {
    return sleep(SILENCE, 'finished', { signal: ctx.signal });
  }

  @Tool()
  async confirm(_: object, ctx: Context) {
    return (await ctx.elicit({ message: 'Go ahead?' })).action;
  }

  @Tool()
  async announce() {
    await this.changes.listChanged('tool');
    return 'announced';
  }
}

const impatientNginx = (heartbeat: number, directives = '') =>
  behindNginx({
    classes: [Quiet],
    mcp: (url) => ({ public_url: url, heartbeat }),
    directives: `proxy_read_timeout ${READ_TIMEOUT}ms; ${directives}`,
  });

/** Runs `attempt` in all three ways at once, and gives each one's value or error. */
const inEachWay = async (attempt: (way: (typeof WAYS)[number]) => Promise<unknown>) =>
  Object.fromEntries(await Promise.all(WAYS.map(async (way) => [way, await attempt(way).catch(String)])));

const all = (value: unknown) => Object.fromEntries(WAYS.map((way) => [way, value]));

test.each([
  ['without a progress token', {}, ''],
  ['with a progress token', { onprogress: () => {} }, ''],
  ['through gzip', {}, GZIP],
])('a slow call outlives the timeout %s', async (_, options, directives) => {
  const { url, nginx } = await impatientNginx(200, directives);
  expect(await inEachWay(async (way) => call(way, await connect(way, url), 'slow', options))).toEqual(
    all('finished'),
  );
  expect(nginx.errors()).toBe('');
});

test('a question waits for a slow user', async () => {
  const { url, nginx } = await impatientNginx(200);
  const confirm = async (way) => call(way, await connectUser(way, url, () => sleep(SILENCE, {})), 'confirm');
  expect(await inEachWay(confirm)).toEqual(all('accept'));
  expect(nginx.errors()).toBe('');
});

test('an idle stream stays open, its heartbeats upset no client, and it then carries a change', async () => {
  const { url, nginx } = await impatientNginx(200);
  const heard = all(0);
  const errors: Error[] = [];
  const clients = await inEachWay(async (way) => {
    const client = await connect(way, url);
    // oxlint-disable-next-line unicorn/prefer-add-event-listener -- the client is no EventTarget
    client.onerror = (error: Error) => errors.push(error);
    const changed = way === '2026' ? 'notifications/tools/list_changed' : ToolListChangedNotificationSchema;
    client.setNotificationHandler(changed, () => void (heard[way] = Number(heard[way]) + 1));
    if (way === '2026') await client.listen({ toolsListChanged: true });
    return client;
  });

  await sleep(SILENCE);
  await call('2025', clients['2025'], 'announce');
  await until(() => Object.values(heard).every(Boolean));
  expect({ heard, errors, nginx: nginx.errors() }).toEqual({ heard: all(1), errors: [], nginx: '' });
});

test('with a heartbeat longer than the timeout, nginx does cut the call', async () => {
  const { url, nginx } = await impatientNginx(60_000);
  await expect(call('2025', await connect('2025', url), 'slow')).rejects.toThrow('504');
  await until(() => nginx.errors().includes('upstream timed out'));
});
