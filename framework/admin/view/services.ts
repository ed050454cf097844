import { within } from '../../runtime/timers.ts';
import type { Registry } from '../../metrics/prom-client.ts';
import type { AdminHost } from '../host.ts';

/** Sessions are counted in the store, and the page is needed most when that is slow. */
const READ_LIMIT = 500;

interface Value {
  labels: Partial<Record<string, string | number>>;
  value: number;
}

export async function describeServices(host: AdminHost): Promise<object[]> {
  const { registry } = host.shared.metrics;
  const [sessions, streams, rejections] = await Promise.all([
    read(registry, 'berth_mcp_sessions'),
    read(registry, 'berth_mcp_streams'),
    read(registry, 'berth_rejections_total'),
  ]);
  return host.services().map(({ name, config, url, auth, calls }) => ({
    name,
    protocol: config.protocol,
    url,
    mcp: host.mcpUrl(name),
    auth: auth !== undefined,
    running: calls.running,
    sessions: sumBy('transport', sessions, name),
    streams: sumBy('kind', streams, name),
    refused: sumBy('reason', rejections, name),
  }));
}

async function read(registry: Registry, name: string): Promise<Value[]> {
  const reading = registry.getSingleMetric(name)?.get();
  return (await within(READ_LIMIT, reading)) ? ((await reading)?.values ?? []) : [];
}

function sumBy(label: string, values: readonly Value[], service: string): Record<string, number> {
  const sums: Record<string, number> = {};
  for (const { labels, value } of values) {
    const key = String(labels[label]);
    if (labels['service'] === service) sums[key] = (sums[key] ?? 0) + value;
  }
  return sums;
}
