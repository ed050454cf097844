// Where a backend's settings defeat a policy that runs its tools as tasks.
import type { Client } from '../../client/client.ts';
import { lostByRestart } from '../../client/credentials/credentials.ts';
import type { Report } from '../../config/config.ts';
import type { PolicyConfig } from '../../config/schema/policy.ts';
import { policyOf, taskOf, taskPoliciesOf } from '../../method/policy.ts';
import { isSecretKey } from '../../redact/secrets.ts';
import type { SourceHost } from '../../service/source.ts';
import { mayName } from '../upstream/names.ts';
import { selections } from './selections.ts';

/** A call that ends sooner needs no task. */
const SHORT_TIMEOUT = 60_000;

/** Call it once `selections` has the tools of backends that are no upstreams. */
export function checkTaskBackends({ config, backends }: SourceHost, report: Report): void {
  const entries = config.mcp!.expose;
  const clientOf = (index: number) => backends.get(entries[index]?.backend ?? '') as Client | undefined;
  const indexOf = (name: string): number => {
    const known = entries.findIndex(
      (entry, index) =>
        !clientOf(index)?.upstream && selections.get(entry)?.tools.some((tool) => tool.name === name),
    );
    // An entry that may bring any name says nothing of whose this one is.
    const names = (entry: (typeof entries)[number]): boolean =>
      mayName(entry, name) && !mayName(entry, `_${name}`);
    return known >= 0
      ? known
      : entries.findIndex((entry, index) => clientOf(index)?.upstream && names(entry));
  };
  const isLost = (header: string): boolean =>
    isSecretKey(header) || !config.access_log.show.some((shown) => shown.toLowerCase() === header);
  for (const { key, name, policy: written } of taskPoliciesOf(config)) {
    const index = name === undefined ? (key[2] as number) : indexOf(name);
    const backend = clientOf(index)?.config;
    if (backend === undefined) continue;
    const policy: Omit<PolicyConfig, 'enabled'> =
      name === undefined ? written : policyOf(config, { name, key: ['mcp', 'expose', index] })!;
    const warn = (message: string, fix: string): void => report([...key, 'task'], message, fix, 'warning');
    if (backend.timeout > 0 && backend.timeout < (policy.timeout || SHORT_TIMEOUT))
      warn(
        `the timeout of ${backend.name} ends its tasks after ${backend.timeout} ms`,
        'Raise it under client.service, or expose these tools from a second backend with a longer one.',
      );
    const lost = taskOf(undefined, policy)!.restart && lostByRestart(backend.credentials, isLost);
    if (lost)
      warn(
        `a restart will fail, since ${backend.name} needs ${lost}, which is not stored`,
        'Remove restart. A forwarded header that is no secret is stored if access_log.show names it.',
      );
  }
}
