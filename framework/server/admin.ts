import { AdminPort } from '../admin/admin-port.ts';
import type { Admin } from '../admin/admin.ts';
import { sendMetrics } from '../plugins/prometheus.ts';
import type { Assembly } from './assembly.ts';
import { version } from './version.ts';

export function attachAdmin(assembly: Assembly): Admin {
  const port = new AdminPort({
    shared: assembly,
    services: () => assembly.services.map(({ hosted }) => hosted),
    version,
    startRecording: () => assembly.metrics.registry,
    sendMetrics: (res) => sendMetrics(assembly.metrics.registry, res),
    announce: (url) => (assembly.urls['admin'] = url),
  });
  const stages = port.stages();
  if (stages) assembly.stages.push(stages);
  return port;
}
