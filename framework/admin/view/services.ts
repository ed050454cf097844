import type { Registry } from '../../metrics/prom-client.ts';
import { within } from '../../runtime/timers.ts';
import type { AdminHost } from '../host.ts';

/** Sessions are counted in the store, and the page is needed most when that is slow. */
const READ_LIMIT = 500;

interface Value {
  labels: Partial<Record<string, string | number>>;
  value: number;
}

export async function describeServices(host: AdminHost): Promise<object[]> {
  const { registry } = host.app.metrics;
  const [sessions, streams, rejections] = await Promise.all([
    read(registry, 'berth_mcp_sessions'),
    read(registry, 'berth_mcp_streams'),
    read(registry, 'berth_rejections_total'),
  ]);
  return host.services.map((service) => ({
    name: service.name,
    protocol: service.config.protocol,
    url: service.url,
    mcp: host.mcpUrl(service),
    auth: service.generation.auth !== undefined,
    running: service.pipeline.running,
    sessions: sumBy('transport', sessions, service.name),
    streams: sumBy('kind', streams, service.name),
    refused: sumBy('reason', rejections, service.name),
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
