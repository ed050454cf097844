import { expect, test } from '@jest/globals';
import express from 'express';
import { RpcError, Service, Tool } from 'mcp-berth';
import { Counter, Registry } from 'prom-client';
import { gate, send } from '../http/support.ts';
import { connect } from '../support/clients.ts';
import { SERVICE, start } from '../support/server.ts';
import { until } from '../support/until.ts';

let held = gate();

@Service()
class Shop {
  readonly #sold: Counter;
  constructor(registry: Registry) {
    this.#sold = new Counter({ name: 'shop_sold_total', help: 'Things sold.', registers: [registry] });
  }
  @Tool()
  sell() {
    this.#sold.inc();
    return 'sold';
  }
  @Tool()
  refuse() {
    throw new RpcError(10001, 'sold out');
  }
  @Tool()
  wait() {
    return held.opened;
  }
}

test("MCP calls are measured, a tool error as a failure, beside a class's own metrics and Node's", async () => {
  const { mcp, metric } = await start({ classes: [Shop] });
  const client = await connect('2026', mcp);
  for (const name of ['sell', 'sell', 'refuse']) await client.callTool({ name });
  const calls = (labels: Record<string, string>) =>
    metric('mcp_server_operation_duration_seconds_count', {
      service: SERVICE,
      mcp_method_name: 'tools/call',
      ...labels,
    });
  expect(await calls({ gen_ai_tool_name: 'sell', mcp_protocol_version: '2026-07-28' })).toBe(2);
  expect(await calls({ error_type: 'tool_error' })).toBe(1);
  expect(await calls({ gen_ai_tool_name: 'refuse', error_type: 'tool_error' })).toBe(1);
  expect(await metric('shop_sold_total')).toBe(2);
  expect(await metric('nodejs_heap_size_used_bytes')).toBeGreaterThan(0);
});

test('running calls, sessions and streams rise and fall', async () => {
  const { mcp, metric } = await start({ classes: [Shop] });
  const gauges = async () =>
    String(
      await Promise.all(
        ['berth_running_calls', 'berth_mcp_sessions', 'berth_mcp_streams'].map((name) => metric(name)),
      ),
    );
  const client = await connect('sse', mcp);
  held = gate();
  const waiting = client.callTool({ name: 'wait' });
  await until(() => metric('berth_running_calls'));
  expect(await gauges()).toBe('1,1,1');
  held.open();
  await waiting;
  await client.close();
  await until(async () => (await gauges()) === '0,0,0');
});

test("the prometheus filter adds tRPC-Go's series, under the file's names and path", async () => {
  const { mcp, metric, server } = await start({
    classes: [Shop],
    server: { filter: ['prometheus'] },
    plugins: { metrics: { prometheus: { port: 0, path: '/m', namespace: 'Production', subsystem: 'shop' } } },
  });
  const client = await connect('2026', mcp, { headers: { 'trpc-caller': 'trpc.app.server.Agent' } });
  for (const name of ['sell', 'refuse']) await client.callTool({ name });
  const labels = {
    CallerService: 'Agent',
    CalleeService: 'Main',
    RemoteAddr: '127.0.0.1',
    LocalAddr: '127.0.0.1',
  };
  const series = (suffix: string, more: Record<string, string | number>) =>
    metric(`Production_shop_ServerFilter_${suffix}`, { ...labels, ...more });
  expect(server.urls.metrics).toMatch(/\/m$/);
  expect(await series('requests', { CalleeMethod: 'sell', Code: 0 })).toBe(1);
  expect(await series('requests', { CalleeMethod: 'refuse', Code: 10001 })).toBe(1);
  expect(await series('time_bucket', { CalleeMethod: 'sell', le: 3000 })).toBe(1);
});

test('no client can add series without bound', async () => {
  const router = express
    .Router()
    .get('/orders/:id', (req) => Promise.reject(new RpcError(Number(req.params.id), 'no')));
  const { url, mcp, metrics } = await start({
    classes: [Shop],
    server: { filter: ['prometheus'], access_log: { enabled: false } },
    register: (service) => service.use('/api', router).use('/files', (_, res) => res.end()),
  });
  const client = await connect('2026', mcp);
  const flood = async (from: number, count: number) => {
    for (let n = from; n < from + count; n++) {
      const options = { headers: { 'trpc-caller': `trpc.app.server.Caller${n}` } };
      await Promise.all([
        send(`${url}/api/orders/${n}`, options),
        n % 10 === 0 &&
          Promise.allSettled([
            send(`${url}/files/${n}`, options),
            send(`${url}/${n}`, { method: 'PURGE' }),
            client.callTool({ name: `tool${n}` }),
            client.getPrompt({ name: `prompt${n}` }),
            client.request({ method: `method${n}` }, { '~standard': { validate: (value) => ({ value }) } }),
          ]),
      ]);
    }
    return new Set((await metrics()).match(/^(berth|mcp|Development)_\S+/gm));
  };
  const before = await flood(10_000, 130);
  expect([...before].join()).toContain('CalleeMethod="/api/orders/:id"');
  expect([...(await flood(20_000, 30))].filter((series) => !before.has(series))).toEqual([]);
});
