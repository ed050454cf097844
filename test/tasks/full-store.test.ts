import { expect, test } from '@jest/globals';
import { Service, Tool } from 'mcp-berth';
import { extensionClient, fleet, legacyClient, useRedis } from './support.ts';

const redis = useRedis();

test('results that would fill a small Redis fail their tasks, and leave room for sessions', async () => {
  let end: () => void;
  const ended = new Promise<void>((resolve) => (end = resolve));
  @Service()
  class Reports {
    @Tool({ description: 'Write a long report', task: true })
    async write() {
      await ended;
      return 'x'.repeat(500_000);
    }
  }
  await redis().command('CONFIG', 'SET', 'maxmemory', '8mb');
  const { mcp } = await fleet(redis(), { classes: [Reports] })();
  const client = await extensionClient(mcp);
  const ids = await Promise.all(Array.from({ length: 16 }, () => client.create('write')));
  end();
  const tasks = await Promise.all(ids.map(client.ended));
  expect(tasks.filter(({ status }) => status === 'completed')).toHaveLength(5);
  expect(tasks.flatMap(({ error }) => error?.message ?? [])).toEqual(
    Array(11).fill('The task ran to its end, but the store had no room for its result.'),
  );
  expect((await (await legacyClient(mcp)).ask('ping')).result).toEqual({});
});
