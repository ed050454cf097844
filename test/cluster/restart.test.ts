import { readFileSync } from 'node:fs';
import { Agent, request, type IncomingMessage } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { WAYS, type Way } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { TOKENS, useGroup } from './group.ts';
import { callTool, subscriber } from './subscriber.ts';
import { call, openSession, openSse, resultOf, send } from './wire.ts';

const group = useGroup();

test('restarting every replica in turn under 5,000 calls fails none and runs none twice', async () => {
  const answered: string[] = [];
  const failures: string[] = [];
  const servedBy = [0, 0, 0];
  let sent = 0;
  let over = false;
  const load = async (client: any) => {
    while (!over) {
      const tag = `load-${sent++}`;
      // One call in four asks for progress, so that its answer is a stream.
      const options = sent % 4 === 0 ? { onprogress() {} } : {};
      try {
        const { structuredContent, content } = await callTool(client, 'work', { tag }, options);
        if (structuredContent?.tag !== tag) throw new Error(JSON.stringify(content));
        answered.push(tag);
        servedBy[structuredContent.replica]++;
      } catch (error) {
        failures.push(String(error));
      }
    }
  };
  const clients = await Promise.all(
    Array.from({ length: 12 }, (_, i) => group.connect(i % 2 ? '2025' : '2026')),
  );
  // A subscriber's stream moves from replica to replica meanwhile.
  const { heard } = await subscriber(group, '2025', ['0', '1', '2', 'last']);
  const touched: string[] = [];
  const touch = async (tag: string) => {
    touched.push(`note://${tag}`);
    await resultOf(group.url, 'touch', { tag }).catch((error) => failures.push(String(error)));
  };
  const announce = async () => {
    for (; !over; await sleep(50)) await touch(String(touched.length % 3));
  };
  const loads = [...clients.map(load), announce()];

  try {
    await until(() => sent >= 500, 60_000);
    for (const [i, replica] of group.replicas.entries()) {
      expect(await replica.stop()).toBe(0);
      await replica.start();
      // nginx has taken it back.
      const before = servedBy[i];
      await until(() => servedBy[i] > before + 200, 60_000);
    }
    await until(() => sent >= 5000, 120_000);
  } finally {
    over = true;
    await Promise.all(loads);
  }

  expect(failures).toEqual([]);
  const ran = readFileSync(group.journalFile, 'utf8').match(/load-\d+/g);
  expect(ran.sort()).toEqual(answered.sort());
  await touch('last');
  await until(() => heard.includes('note://last'));
  expect(heard).toEqual(touched);
}, 300_000);

test('a stopping replica answers the running calls of every client, and hears the answers to its questions', async () => {
  const [replica] = group.replicas;
  const closed = () =>
    fetch(replica.url, { headers: { connection: 'close' } }).then(
      () => false,
      () => true,
    );
  const setup = {
    capabilities: { elicitation: {} },
    prepare: (self) =>
      self.setRequestHandler(ElicitRequestSchema, async () => {
        await until(() => stopped !== undefined && closed(), 60_000);
        return { action: 'accept', content: {} };
      }),
  };
  let stopped: Promise<number>;
  const tags: string[] = [];
  const results = [];
  /** Begins calls through nginx until the first replica runs one. */
  const begin = async (way: Way, tool: string, event: string) => {
    for (let runner = -1, attempt = 0; runner !== 0; attempt++) {
      const client = await group.connect(way, way === '2026' ? {} : setup);
      // If an attempt takes a multiple of three requests, round-robin gives each to the same replica.
      if (attempt >= 3) await client.listTools();
      const tag = `stopping-${tags.length}`;
      tags.push(tag);
      results.push(callTool(client, tool, { tag }));
      [runner] = await until(() => group.journal(event, tag).length > 0 && group.journal(event, tag));
    }
  };
  for (const way of WAYS) await begin(way, 'hold', 'ran');
  for (const way of ['sse', '2025'] as const) await begin(way, 'confirm', 'reserved');

  stopped = replica.stop();
  await until(closed);
  for (const tag of tags) group.release(tag);
  expect((await Promise.all(results)).filter(({ isError }) => isError)).toEqual([]);
  expect(await stopped).toBe(0);
}, 120_000);

test('a stopping replica refuses new calls on an HTTP+SSE stream, and closes it after the running one', async () => {
  const [, holder, other] = group.replicas;
  const { stream, at } = await openSse(holder.url);
  const running = call('hold', { tag: 'last' });
  await send('POST', at(other.url), {}, running);
  await group.runnerOf('last');
  const stopped = holder.stop();
  await until(async () => {
    await send('POST', at(other.url), {}, call('spare'));
    return stream.messages.some(({ error }) => error?.message.includes('stopping'));
  });
  expect([stream.ended, await holder.probe('/is_healthy'), await holder.probe('/is_alive')]).toEqual([
    false,
    503,
    200,
  ]);
  group.release('last');
  await stream.answer();
  expect(stream.messages.find(({ id }) => id === running.id).result.isError).toBeFalsy();
  expect(await stopped).toBe(0);
  expect((await send('POST', at(other.url), {}, call('spare'))).status).toBe(404);
}, 60_000);

test('a stopping replica serves one more call on a connection that was kept alive', async () => {
  const replica = group.replicas[2];
  const session = await openSession(replica.url);
  const agent = new Agent({ keepAlive: true });
  const headers = { ...session, authorization: `Bearer ${TOKENS.ann}`, 'content-type': 'application/json' };
  const post = () =>
    new Promise<IncomingMessage>((resolve, reject) =>
      request(replica.url, { method: 'POST', agent, headers }, (res) =>
        res.resume().on('end', () => resolve(res)),
      )
        .on('error', reject)
        .end(JSON.stringify({ jsonrpc: '2.0', ...call('spare') })),
    );
  await post();
  const stream = await send('GET', replica.url, session);
  await send('POST', replica.url, session, call('hold', { tag: 'lingering' }, { progressToken: 1 }));

  const stopped = replica.stop();
  await until(() => stream.ended);
  expect(await post()).toMatchObject({ statusCode: 200, headers: { connection: 'close' } });
  group.release('lingering');
  expect(await stopped).toBe(0);
}, 60_000);
