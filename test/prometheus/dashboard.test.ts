// Two replicas on one Redis under mixed traffic, scraped by Prometheus and read through the dashboard's queries.
import { writeFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { all, caller } from '../support/backend.ts';
import { berth, project, ROOT } from '../support/berth.ts';
import { connect, WAYS } from '../support/clients.ts';
import { startRedis, type RedisServer } from '../support/redis.ts';
import { until } from '../support/until.ts';
import { extensionClient } from '../tasks/support.ts';
import { opsFile, startPrometheus } from './prometheus.ts';

const board = JSON.parse(opsFile('grafana/dashboard.json'));
const panels = board.panels.filter(({ type }) => type !== 'row');
/** Seconds. It reaches back to before the replicas started, so counts are exact and not extrapolated. */
const WINDOW = 900;

let redis: RedisServer;
let prometheus: Awaited<ReturnType<typeof startPrometheus>>;
/** Its targets have a label `service` of their own, as a ServiceMonitor's do. */
let operator: typeof prometheus;
let replicas: Awaited<ReturnType<typeof startReplica>>[];

async function startReplica() {
  const common = { ip: '127.0.0.1', port: 0, modules: [`${ROOT}/test/prometheus/shop.ts`] };
  const tools = { hang: { timeout: 300 }, scarce: { rate_limit: { calls: 1, per: 3_600_000 } } };
  const file = stringify({
    server: {
      app: 'test',
      server: 'shop',
      reload: { watch: true },
      service: [
        { name: 'mcp', protocol: 'http_no_protocol', tools, ...common },
        { name: 'rpc', protocol: 'http', ...common },
        { name: 'streams', protocol: 'trpc', ...common },
      ],
    },
    client: { service: [{ name: 'broken', protocol: 'mcp', command: ['false'], mcp: { required: true } }] },
    plugins: { metrics: { prometheus: { port: 0 } }, store: { redis: { url: redis.url } } },
  });
  const cwd = project({ 'mcp_config.yaml': file });
  const { printed } = berth(['serve'], { cwd });
  return {
    rewrite: (edit: (text: string) => string) => writeFileSync(`${cwd}/mcp_config.yaml`, edit(file)),
    mcp: (await printed(/Streamable HTTP: (\S+)/))[1],
    rpc: (await printed(/rpc is listening on (\S+)/))[1],
    streams: (await printed(/streams is listening on trpc(\S+)/))[1],
    metrics: new URL((await printed(/metrics: (\S+)/))[1]).host,
  };
}

beforeAll(async () => {
  redis = await startRedis();
  replicas = await Promise.all([startReplica(), startReplica()]);
  const targets = replicas.map(({ metrics }) => metrics);
  prometheus = await startPrometheus(targets);
  operator = await startPrometheus(targets, undefined, { service: 'of-kubernetes' });
  await Promise.all([prometheus.scraped(), operator.scraped()]);
}, 120_000);
afterAll(() => Promise.all([prometheus?.close(), operator?.close(), redis?.close()]));

/** Fills in variables as Grafana does, with "All" chosen unless `chosen` says otherwise. */
function fill(text: string, chosen = {}): string {
  const all = Object.fromEntries(board.templating.list.map(({ name, allValue }) => [name, allValue]));
  const values = {
    ...all,
    job: 'mcp-berth',
    __rate_interval: `${WINDOW}s`,
    __rate_interval_ms: WINDOW * 1000,
    __range_s: WINDOW,
    ...chosen,
  };
  return text.replaceAll(/\$\{(\w+)\}|\$(\w+)/g, (_, braced, bare) => values[braced ?? bare]);
}

/** A panel's values by legend. */
async function read(title: string, chosen = {}, source = prometheus): Promise<Record<string, number>> {
  const values = {};
  for (const { expr, legendFormat = '' } of panels.find((panel) => panel.title === title).targets) {
    for (const { labels, value } of await source.query(fill(expr, chosen)))
      values[legendFormat.replaceAll(/\{\{(\w+)\}\}/g, (_, label) => labels[label] ?? '').trim()] = value;
  }
  return values;
}
const figure = async (title: string, chosen = {}) => (await read(title, chosen))[''];
const counts = async (title: string, chosen = {}) =>
  Object.fromEntries(
    Object.entries(await read(title, chosen)).map(([legend, rate]) => [
      legend,
      Number((rate * WINDOW).toFixed(3)),
    ]),
  );
const alerts = async (name: string) =>
  (await prometheus.api('alerts')).alerts.filter(({ labels }) => labels.alertname === name);

async function sendTraffic() {
  for (const { mcp, rpc } of replicas) {
    for (const way of WAYS) {
      const client = await connect(way, mcp);
      for (const amount of [1, 2, '3', -1]) await client.callTool({ name: 'pay', arguments: { amount } });
      await client.callTool({ name: 'scarce' }).catch(() => undefined);
    }
    for (const amount of [1, 2, -1]) {
      const options = {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify({ amount }),
      };
      await (await fetch(`${rpc}/test.Shop/pay`, options)).text();
    }
  }
  const client = await connect('2026', replicas[0].mcp);
  for (const name of ['crash', 'hang', 'made-up']) await client.callTool({ name }).catch(() => undefined);
  await (await fetch(new URL('/missing', replicas[0].mcp))).text();
  const { backend } = await caller({ target: `ip${replicas[0].streams}`, callee: 'test.Shop' });
  await expect(all(backend.stream(undefined, 'receipts', { count: 3 }))).rejects.toMatchObject({ code: 8 });
}

test('an idle server shows zeroes, not gaps, in the overview', async () => {
  const figures = panels.filter(({ type }) => type === 'stat');
  expect(await Promise.all(figures.map(({ title }) => figure(title)))).toEqual([2, 0, 0, 0, 0, 0]);
});

test('the counts equal the traffic sent', async () => {
  await sendTraffic();
  await prometheus.scraped();

  expect(await counts('Tools: rate')).toEqual({
    'mcp pay': 24,
    'mcp scarce': 6,
    'mcp crash': 1,
    'mcp hang': 1,
    'mcp _OTHER': 1,
  });
  expect(await counts('Tools: errors')).toEqual({
    'mcp pay 7': 6,
    'mcp scarce trpc_23': 5,
    'mcp crash 999': 1,
    'mcp hang trpc_21': 1,
    'mcp _OTHER trpc_12': 1,
  });
  expect(await counts('Tools: rate', { tool: 'pay', instance: replicas[1].metrics })).toEqual({
    'mcp pay': 12,
  });
  expect(await counts('MCP: rate')).toMatchObject({ 'mcp tools/call': 33, 'mcp initialize': 4 });
  expect(await counts('RPCs and handlers: errors', { service: 'rpc' })).toEqual({
    'rpc /test.Shop/pay 7': 2,
  });
  expect(await counts('Streaming RPCs: errors')).toEqual({ 'streams /test.Shop/receipts 8': 1 });
  expect(await counts('Streaming RPCs: messages')).toEqual({
    'streams /test.Shop/receipts in': 1,
    'streams /test.Shop/receipts out': 3,
  });
  expect(await counts('HTTP: errors')).toEqual({ 'mcp _OTHER 404': 1 });
  expect(await counts('Rejections')).toEqual({ 'mcp rate_limit scarce': 5 });
  expect(Object.values(await counts('Argument repairs'))).toEqual([6]);
  expect(await figure('Calls', { service: 'rpc' })).toBe(6);
  expect(await figure('Failed calls', { service: 'rpc' })).toBe(2);
  expect(await figure('Server faults')).toBe(2);
  expect(await figure('Rejected')).toBe(5);
  expect(await counts('Upstreams: errors')).toEqual({ 'broken trpc_111': 1 });
  expect(await read('Upstreams up')).toEqual({ broken: 0 });
  expect(Object.keys(await read('Upstream ends and refusals'))).toEqual(['broken failed_start']);
  expect((await read('Tools: latency'))['mcp hang p50']).toBeGreaterThan(0.2);
  // Each replica reports both streamable sessions, and its own HTTP+SSE one.
  expect(await read('Sessions')).toEqual({ 'mcp streamable': 2, 'mcp sse': 2 });
}, 120_000);

test('a task is counted once, although each replica reports what is kept', async () => {
  const client = await extensionClient(replicas[0].mcp);
  await client.ended(await client.create('stocktake'));
  await prometheus.scraped();
  expect(await counts('Tasks: ends and restarts')).toEqual({ 'mcp stocktake completed': 1, restarts: 0 });
  expect([await read('Running tasks'), await read('Kept tasks')]).toEqual([{ mcp: 0 }, { mcp: 1 }]);
});

test.each<[string, any]>(panels.map((panel) => [panel.title, panel]))(
  'each query of "%s" returns data',
  async (_, { targets }) => {
    const end = Date.now() / 1000;
    for (const { expr } of targets) {
      const { result } = await prometheus.api('query_range', {
        query: fill(expr),
        start: String(end - 60),
        end: String(end),
        step: '5',
      });
      expect(result.map(({ values }) => Number(values.at(-1)[1])).filter(Number.isFinite)).not.toEqual([]);
    }
  },
);

test.each([{}, { service: 'rpc' }])(
  'with %j, panels show the same where service is exported_service',
  async (chosen) => {
    await operator.scraped();
    for (const { title } of panels.filter(({ targets }) => targets[0].expr.includes('$service'))) {
      const [usual, renamed] = [await read(title, chosen), await read(title, chosen, operator)];
      expect([title, renamed]).toEqual([title, usual]);
    }
  },
);

test('the recorded rules are the same where service is exported_service', async () => {
  const query = '{__name__=~"berth:(calls|call_buckets|responses|rejections|faults):increase5m"}';
  const recorded = async (source: typeof prometheus) =>
    (await source.query(query)).map((series) => JSON.stringify(series)).sort();
  const usual = await recorded(prometheus);
  expect(new Set(usual.map((series) => /berth:\w+/.exec(series)[0])).size).toBe(5);
  expect(await recorded(operator)).toEqual(usual);
});

test.each(['service', 'exported_service'])('each variable has values to offer, from %s', async (label) => {
  const source = label === 'service' ? prometheus : operator;
  const offered = {};
  for (const { name, query, regex } of board.templating.list.filter(({ type }) => type === 'query')) {
    const [, series, of] = /^label_values\((.*), (\w+)\)$/.exec(query) ?? [];
    if (series) offered[name] = await source.api(`label/${of}/values`, { 'match[]': fill(series) });
    else {
      // Grafana writes each series as text, and takes the group of `regex` from that.
      const found = await source.query(fill(/^query_result\((.*)\)$/.exec(query)[1]));
      const texts: string[] = found.map(({ labels }) =>
        Object.entries(labels)
          .map(([key, value]) => `${key}="${value}"`)
          .join(),
      );
      offered[name] = texts
        .flatMap((text) => new RegExp(regex.slice(1, -1)).exec(text)?.[1] ?? [])
        .sort((a, b) => (a < b ? -1 : 1));
    }
  }
  expect(offered).toEqual({
    job: ['mcp-berth'],
    instance: replicas.map(({ metrics }) => metrics).sort(),
    service: ['mcp', 'rpc', 'streams'],
    tool: ['_OTHER', 'crash', 'hang', 'pay', 'scarce', 'stocktake'],
  });
});

test("a tool's one failure raises an alert, although increase() does not see it", async () => {
  const crashes = 'increase(mcp_server_operation_duration_seconds_count{gen_ai_tool_name="crash"}[5m])';
  expect(await prometheus.query(crashes)).toMatchObject([{ value: 0 }]);
  await until(async () => (await alerts('BerthCallFaulted')).length >= 2);
  expect((await alerts('BerthCallFaulted')).map(({ labels }) => labels.name).sort()).toEqual([
    'tools/call crash',
    'tools/call hang',
  ]);
  const [{ rules }] = (await prometheus.api('rules')).groups;
  expect(rules.filter(({ health }) => health !== 'ok')).toEqual([]);
});

test('a first failure shows in the chart when its process is older than the window', async () => {
  const instance = replicas[1].metrics;
  await (await connect('2026', replicas[1].mcp)).callTool({ name: 'crash' });
  const query = `mcp_server_operation_duration_seconds_count{instance="${instance}",code="999"}[5m]`;
  const { values } = await until(async () => (await prometheus.api('query', { query })).result[0]);
  const [{ expr }] = panels.find(({ title }) => title === 'Tools: errors').targets;
  const chosen = { instance, tool: 'crash', __rate_interval: '4s', __rate_interval_ms: 4000 };
  const { result } = await prometheus.api('query', { query: fill(expr, chosen), time: String(values[0][0]) });
  expect(result.map(({ value }) => Number(value[1]))).toEqual([1 / 4]);
});

test('a reload that one replica applies and the other refuses shows in the panels', async () => {
  const [a, b] = replicas;
  expect(await read('Agreement')).toEqual({ 'mcp-berth  configurations': 1, 'mcp-berth  refusing': 0 });
  a.rewrite((text) => text.replace('timeout: 300', 'timeout: 400'));
  b.rewrite((text) => text.replace('timeout: 300', 'timeout: soon'));
  await until(async () => Object.values(await read('Agreement')).join() === '2,1');
  expect(await read('Reloads')).toEqual({
    [`${a.metrics} applied`]: 1,
    [`${a.metrics} refused`]: 0,
    [`${b.metrics} applied`]: 0,
    [`${b.metrics} refused`]: 1,
  });
  const [since, uptime] = [await read('Time since the last reload'), await read('Uptime')];
  expect(since[a.metrics]).toBeLessThan(uptime[a.metrics] - 4);
});

test('when Redis is down the replicas still answer scrapes, and say so', async () => {
  await redis.stop();
  await until(async () => (await alerts('BerthStoreDown')).length === 2, 45_000);
  expect([await figure('Replicas up'), await figure('Replicas without store')]).toEqual([2, 2]);
}, 60_000);
