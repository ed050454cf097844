import { AdminPort } from '../admin/admin-port.ts';
import type { Admin } from '../admin/admin.ts';
import { sendMetrics } from '../builtins/prometheus/plugin.ts';
import type { Assembly } from './assembly.ts';
import type { BoundService } from './named-service.ts';
import { version } from './version.ts';

export function attachAdmin(assembly: Assembly): Admin {
  const port = new AdminPort({
    shared: assembly,
    services: () => assembly.services.map(({ hosted }) => hosted),
    mcpUrl: (service) => mcpUrl(assembly.services.find(({ name }) => name === service)!),
    version,
    startRecording: () => assembly.metrics.registry,
    sendMetrics: (res) => sendMetrics(assembly.metrics.registry, res),
    announce: (url) => (assembly.urls['admin'] = url),
  });
  const stages = port.stages();
  if (stages) assembly.stages.push(stages);
  return port;
}

function mcpUrl({ endpoint, url }: BoundService): string | undefined {
  return (
    endpoint &&
    (endpoint.config.public_url ?? (url?.startsWith('http') ? url + endpoint.config.path : undefined))
  );
}
