import { isExposed } from '../config/backend-keys.ts';
import { RpcError } from '../errors/rpc-error.ts';
import { LocalClient, type LocalClientOptions } from '../mcp/local-client.ts';
import { printable } from '../runtime/text.ts';
import { enforceScopes } from '../server/enforce-scopes.ts';
import { RunningServer } from '../server/server.ts';
import { pickMcpService } from '../server/stdio-server.ts';
import { callerOf } from './caller.ts';
import { Refusal } from './command-table.ts';
import { readCommandConfig, type FileOptions } from './file-options.ts';
import { installLoader } from './loader/install.ts';
import { reserveStdout } from './stdout.ts';

export interface LocalOptions extends FileOptions {
  service?: string;
  caller?: string;
}

/**
 * Starts one service in this process for the length of `use`, and prints what `use` returns. Warnings, errors and
 * whatever the classes print go to standard error.
 */
export async function withLocalClient(
  { service, caller: who, ...files }: LocalOptions,
  options: LocalClientOptions,
  use: (client: LocalClient, missing: () => string[]) => Promise<string>,
): Promise<void> {
  const stdout = reserveStdout();
  const file = readCommandConfig(files);
  const index = pickMcpService(file, service);
  const caller = who === undefined ? undefined : callerOf(who, file, index);
  await installLoader();
  const server = await RunningServer.create(file, { console: process.stderr, mode: 'inspect' }, index);
  server.assembly.reloader.mayWatch = false;
  if (caller) enforceScopes(server);
  const { logs } = server.assembly;
  for (const name of logs.names)
    for (let output = 0; logs.level(name, output); output++) logs.setLevel(name, output, 'warn');
  await server.serve({ signals: false, listen: false });
  try {
    const text = await use(new LocalClient(server.stdioEndpoint, { ...options, caller }), () =>
      missingUpstreams(server),
    );
    await new Promise((resolve) => stdout.once('error', resolve).write(text && `${text}\n`, resolve));
  } catch (error) {
    throw error instanceof RpcError ? new Refusal(`berth: ${error.message}`) : error;
  } finally {
    await server.close();
  }
}

/** A line for each exposed upstream that has not given its tools. */
function missingUpstreams({ assembly }: RunningServer): string[] {
  return [...assembly.clients.current.values()].flatMap(({ config, upstream }) => {
    if (!upstream || !isExposed(config, [assembly.services[0]!.config])) return [];
    const { name, state, reason = 'it has not given its lists' } = upstream.state;
    const isMissing = upstream.isPersonal ? state === 'down' : upstream.lists === undefined;
    return isMissing ? printable(`berth: the tools of ${name} are missing: ${reason}`) : [];
  });
}
