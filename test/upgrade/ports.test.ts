// The routes and metrics of one file, served by a release and by today's build.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, test } from '@jest/globals';
import { globSync } from 'tinyglobby';
import { stringify } from 'yaml';
import { TOKENS } from '../cluster/group.ts';
import { call, ask, openSession, resultOf, send } from '../cluster/wire.ts';
import { project } from '../support/berth.ts';
import { RELEASES, type Build } from './builds.ts';
import { variablesOf } from './config-files.ts';
import { expectKept, Surface } from './surface.ts';

async function start(build: Build) {
  const fleet = (name: string) => [join(build.programs, 'docs/examples/fleet', name)];
  const [ip, filter, proto] = ['127.0.0.1', ['prometheus'], fleet('stock.proto')];
  const mcp = {
    name: 'mcp',
    ip,
    protocol: 'http_no_protocol',
    modules: fleet('counter.ts'),
    auth: { tokens: [{ name: 'ann', token: TOKENS.ann }] },
  };
  const stock = {
    name: 'stock',
    ip,
    port: '${TRPC_PORT}',
    protocol: 'trpc',
    modules: fleet('stock.ts'),
    proto,
  };
  const backend = { name: 'trpc.shop.Stock', target: `ip://${ip}:\${TRPC_PORT}`, protocol: 'trpc', proto };
  const file = stringify({
    server: { filter, admin: { ip, port: '${ADMIN_PORT}' }, service: [stock, mcp] },
    client: { filter, service: [backend] },
    plugins: { metrics: { prometheus: { ip, port: 0 } } },
  });
  const conf = join(project({ 'mcp_config.yaml': file }), 'mcp_config.yaml');
  const { url, printed } = await build.serve(conf, await variablesOf(conf, ''));
  const origin = async (name: string) => (await printed(new RegExp(`${name}: (http://[\\d.:]+)[/\\s]`)))[1];
  const ports = { mcp: new URL(url).origin, admin: await origin('admin'), metrics: await origin('metrics') };
  return { build, url, ports };
}
type Running = Awaited<ReturnType<typeof start>>;

/** What the release's admin port lists and its manual names, with each well-known path beside each of MCP's. */
async function candidatePaths({ build, ports }: Running) {
  const manual = globSync('docs/*.md', { cwd: build.root, absolute: true }).map((page) => readFileSync(page));
  const named = manual.join('').match(/(?<=`(?:[A-Z]+ )?)\/[\w./-]*(?=`)/g);
  const { cmds } = (await (await fetch(`${ports.admin}/cmds`)).json()) as { cmds: string[] };
  const mcp = named.filter((path) => path.startsWith('/mcp'));
  const wellKnown = named
    .filter((path) => path.startsWith('/.well-known/'))
    .flatMap((path) => mcp.flatMap((base) => [path + base, base + path]));
  const paths = [...named, ...cmds, ...wellKnown].filter((path) => !path.startsWith('/ui/'));
  return new Set(paths.flatMap((path) => [path, path.replace(/\/?$/, '/'), path.replace(/(?<=.)\/$/, '')]));
}

/** The status and type of each answer that is not a refusal of the path or the method, and the keys of its JSON. */
async function routesOf({ ports }: Running, paths: Set<string>) {
  const surface = new Surface();
  for (const [port, origin] of Object.entries(ports)) {
    for (const path of paths) {
      for (const method of ['GET', 'POST', 'PUT', 'DELETE']) {
        const { status, headers, answer, drop } = await send(method, origin + path);
        const [type] = (headers.get('content-type') ?? 'nothing').split(';');
        if (status !== 404 && status !== 405) {
          const route = `${port}: ${method} ${path}`;
          surface.offers.add(`${route} gives ${status} ${type}`);
          if (type === 'application/json') surface.offerJson(`${route} `, await answer(), { values: false });
        }
        drop();
      }
    }
  }
  return surface;
}

async function metricsOf({ build, url, ports }: Running) {
  // A series appears at its first event: a session, a backend's call, a repaired argument and a refusal.
  const wish = { sku: 'tea', count: '1' };
  await ask(url, await openSession(url), call('can_order', wish));
  await resultOf(url, 'can_order', wish);
  await send('POST', url, { authorization: 'Bearer wrong' }, call('can_order'));

  const surface = new Surface();
  const text = await (await fetch(`${ports.metrics}/metrics`)).text();
  for (const [, name, type] of text.matchAll(/^# TYPE (\S+) (\S+)/gm))
    surface.offers.add(`${name} is a ${type}`);
  // Which series Node's own metrics have depends on the moment.
  for (const [, name, labels = ''] of text.matchAll(/^(?!nodejs_)(\w+)(\{.*\})? /gm)) {
    surface.offers.add(name);
    for (const [, label] of labels.matchAll(/(\w+)="[^"]*"/g)) surface.offers.add(`${name} has ${label}`);
  }

  // The registry knows the labels of those that nothing here sets off.
  const declared = await build.evaluate(`
    const { createServer } = await import('mcp-berth');
    const text = 'server: { service: [{ name: a, ip: 127.0.0.1, protocol: http_no_protocol, mcp: {} }] }';
    const server = await createServer({ text, console: process.stderr });
    console.log(JSON.stringify(server.registry.getMetricsAsArray(), ['name', 'labelNames']));
    await server.close();`);
  for (const { name, labelNames = [] } of declared)
    if (!surface.offers.has(name) && !surface.offers.has(`${name}_count`))
      for (const label of labelNames) surface.offers.add(`${name} has ${label}`);
  return surface;
}

describe.each(RELEASES)('since $commit', ({ old, today }) => {
  let before: Running, now: Running;
  beforeAll(async () => void ([before, now] = [await start(old), await start(today)]), 60_000);

  test('every metric has its type and its labels', async () => {
    expectKept(await metricsOf(before), await metricsOf(now), [
      'berth_store_up is a gauge',
      'mcp_server_operation_duration_seconds_bucket has gen_ai_tool_name',
      'berth_call_duration_seconds_count has route',
      'berth_argument_repairs_total has kind',
      'berth_log_dropped_lines_total has writer',
      'Development_trpc_ServerFilter_requests has CalleeMethod',
      'Development_trpc_ClientFilter_time_sum has Code',
    ]);
  });

  test('every route answers as it did', async () => {
    const paths = await candidatePaths(before);
    expectKept(await routesOf(before, paths), await routesOf(now, paths), [
      'admin: GET /is_healthy/store gives 200 nothing',
      'admin: GET /cmds/loglevel .level',
      'metrics: GET /metrics gives 200 text/plain',
      'mcp: GET /mcp/sse gives 200 text/event-stream',
      'mcp: GET /.well-known/oauth-protected-resource/mcp .resource',
      'mcp: GET /mcp/.well-known/oauth-protected-resource .resource',
    ]);
  }, 120_000);
});
