// docs/examples/durable/restart.spec.ts
import { PassThrough } from 'node:stream';
import { expect, jest, test } from '@jest/globals';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { TasksClientExtension } from '@modelcontextprotocol/client/ext/tasks';
import { createServer } from 'mcp-berth';
import { Billing } from './billing.ts';

const text = `
server:
  max_close_wait_time: 1s
  service: [{ name: billing, ip: 127.0.0.1, port: 0, protocol: http_no_protocol }]
plugins:
  store: { redis: { url: '\${REDIS_URL}' } }`;

async function replica() {
  const server = await createServer({ text, console: new PassThrough().resume() });
  server.service('billing').register(Billing);
  await server.serve({ signals: false });
  const tasks = new TasksClientExtension();
  const client = new Client(
    { name: 'test', version: '1' },
    { extensions: [tasks], versionNegotiation: { mode: 'auto' } },
  );
  const url = new URL('/mcp', server.service('billing').url);
  await client.connect(new StreamableHTTPClientTransport(url, { fetch })); // not the mock below
  return { server, tasks };
}

test('a restart repeats only the charge that was cut off', async () => {
  const [one, other] = [await replica(), await replica()];
  const charged: unknown[] = [];
  const payments = jest.spyOn(globalThis, 'fetch').mockImplementation(async (_, request) => {
    if (charged.push(request?.body) !== 2) return new Response('paid');
    void one.server.close();
    return new Promise(() => {}); // so only the other replica can finish the task
  });
  try {
    const begun = await one.tasks.callTool({ name: 'charge', arguments: { accounts: ['a', 'b', 'c'] } });
    if (begun.kind !== 'task') throw new Error('charge did not become a task');
    expect((await other.tasks.waitFor(begun.task.taskId)).status).toBe('completed');
    expect(charged).toEqual(['a', 'b', 'b', 'c']);
  } finally {
    await Promise.all([one.server.close(), other.server.close()]);
    payments.mockRestore();
  }
});
