import { expect, test } from '@jest/globals';
import { addRoutes } from '../../docs/examples/handlers.ts';
import { mountOfficialSdk } from '../../docs/examples/official-sdk.ts';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { line, send } from './support.ts';

test.each(['2025', '2026'] as const)(
  "the official SDK's handler gets the same logs and metrics (%s)",
  async (way) => {
    const running = await start({ register: mountOfficialSdk });
    const client = await connect(way, running.mcp, { headers: { 'x-api-key': 'marker' } });
    expect((await client.callTool({ name: 'greet', arguments: { name: '世界' } })).content[0].text).toBe(
      'Hello, 世界',
    );

    const answer = await until(() => running.lines().find(({ body }) => body?.includes('Hello, 世界')));
    const { request_id } = answer;
    expect(answer.M).toBe(way === '2025' ? 'event' : 'response');
    expect(await line(running, 'request', { request_id })).toMatchObject({
      method: 'POST',
      url: '/mcp',
      body: expect.stringContaining('"name":"世界"'),
    });
    expect((await line(running, 'response', { request_id })).status).toBe(200);
    expect(running.logText()).not.toContain('marker');
    const labels = { route: '/mcp', method: 'POST', status: 200 };
    expect(await running.metric('berth_http_request_duration_seconds_count', labels)).toBe(2);
    expect((await send(running.mcp, { headers: { origin: 'https://elsewhere.example' } })).status).toBe(403);
  },
);

test('the example of handlers answers and fails as it says', async () => {
  const { url } = await start({ register: addRoutes });
  const { text, headers } = await send(`${url}/ping`);
  expect(text).toBe(`pong ${String(headers['x-request-id'])}`);
  expect((await send(`${url}/orders/7`)).text).toBe('{"id":"7"}');
  expect((await send(`${url}/orders/x`)).status).toBe(400);
});
