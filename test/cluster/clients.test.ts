import { describe, expect, test } from '@jest/globals';
import { CreateMessageRequestSchema, ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { WAYS } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { useGroup } from './group.ts';
import { callTool, subscriber } from './subscriber.ts';
import { resultOf } from './wire.ts';

const group = useGroup();

describe.each(WAYS)('the official %s client behind round-robin nginx', (way) => {
  test('lists and calls, with the caller and headers of each request', async () => {
    const client = await group.connect(way, { headers: { 'x-tenant': 'north' } });
    expect((await client.listTools()).tools.map(({ name }) => name)).toContain('where');
    const replicas = new Set();
    for (let i = 0; i < 9; i++) {
      const { structuredContent } = await callTool(client, 'where');
      expect(structuredContent).toMatchObject({
        caller: 'ann',
        tenant: 'north',
        client: { name: 'test-client' },
      });
      replicas.add(structuredContent.replica);
    }
    // The replica that holds an HTTP+SSE stream runs all of its calls.
    expect(replicas.size).toBe(way === 'sse' ? 1 : 3);
  });

  test('gets progress while its call runs', async () => {
    const tag = `progress-${way}`;
    const onprogress = () => group.release(tag);
    const result = await callTool(await group.connect(way), 'hold', { tag }, { onprogress });
    expect(result.structuredContent.tag).toBe(tag);
  });

  test('cancels calls, whichever replica gets the cancellation', async () => {
    const client = await group.connect(way);
    for (const tag of [0, 1, 2].map((i) => `cancel-${way}-${i}`)) {
      const controller = new AbortController();
      const outcome = callTool(client, 'hold', { tag }, { signal: controller.signal }).catch(
        () => 'cancelled',
      );
      const runner = await group.runnerOf(tag);
      controller.abort();
      expect(await outcome).toBe('cancelled');
      await until(() => group.journal('aborted', tag).length > 0);
      expect(group.journal('aborted', tag)).toEqual([runner]);
    }
  });

  test('answers elicitation and sampling, and the step before them runs once', async () => {
    const client = await group.connect(way, {
      capabilities: { elicitation: {}, sampling: {} },
      prepare(self) {
        self.setRequestHandler(way === '2026' ? 'elicitation/create' : ElicitRequestSchema, () => ({
          action: 'accept',
          content: { colour: 'teal' },
        }));
        self.setRequestHandler(
          way === '2026' ? 'sampling/createMessage' : CreateMessageRequestSchema,
          () => ({
            role: 'assistant',
            model: 'small',
            content: { type: 'text', text: 'berth' },
          }),
        );
      },
    });
    for (const tag of [0, 1, 2].map((i) => `ask-${way}-${i}`)) {
      const { structuredContent } = await callTool(client, 'ask', { tag });
      expect(structuredContent).toMatchObject({ colour: 'teal', model: 'small' });
      expect(group.journal('reserved', tag)).toEqual([structuredContent.first]);
    }
  });

  test('hears each update and list change once, from any replica', async () => {
    const subscribers = [];
    for (let i = 0; i < 3; i++) subscribers.push(await subscriber(group, way, ['0', '1', '2', 'last']));
    for (const [i, { url }] of group.replicas.entries()) {
      await resultOf(url, 'touch', { tag: String(i) });
      await resultOf(url, 'touch', { tag: 'unwanted' });
    }
    await resultOf(group.replicas[0].url, 'toggle', { on: false });
    await resultOf(group.replicas[1].url, 'toggle', { on: true });
    await resultOf(group.url, 'touch', { tag: 'last' });
    for (const { heard } of subscribers) {
      await until(() => heard.includes('note://last'));
      expect(heard).toEqual(['note://0', 'note://1', 'note://2', 'tools', 'tools', 'note://last']);
    }
  });
});
