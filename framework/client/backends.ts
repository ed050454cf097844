import { backendNameOf } from './backend.ts';
import type { Client } from './client.ts';
import { chooseFrom } from '../errors/suggest.ts';
import type { Assembly } from '../server/assembly.ts';
import { clientMetrics } from '../builtins/prometheus/client-filter.ts';

/** Makes the `client:` section available to classes and to `mcp.expose`. */
export async function attachBackends(assembly: Assembly): Promise<void> {
  const { file, filters } = assembly;
  const clients = new Map<string, Client>();
  if (!filters.client.has('prometheus'))
    filters.client.set('prometheus', clientMetrics(file.config, assembly.metrics));

  assembly.injector.provide((token) => {
    const name = backendNameOf(token);
    if (name === undefined) return undefined;
    const { name: className, prototype } = token as { name: string; prototype: object };
    const client = clients.get(name);
    if (client === undefined) {
      const message = `${className} stands for the backend "${name}", and none has that name`;
      const fix = `Add it to client.service. ${chooseFrom(name, clients.keys())}`;
      assembly.problems.push(file.problem(['client', 'service'], message, fix));
    }
    return Object.assign(Object.create(prototype) as object, { call: client?.call.bind(client) });
  });

  assembly.stages.push({
    // By now the plugins have added their filters and schemes.
    async prepare() {
      for (const [index, { name }] of file.config.client.service.entries()) {
        const { createClient } = await import('./create-client.ts');
        clients.set(name, await createClient(assembly, assembly.schemes, index));
      }
      for (const { hosted } of assembly.services) {
        if (hosted.config.mcp?.expose.length)
          (await import('../sources/proto/expose.ts')).expose(hosted, clients);
      }
    },
    close() {
      for (const client of clients.values()) client.close();
    },
  });
}
