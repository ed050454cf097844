import { readConfig } from '../config/read-config.ts';
import { LocalClient, type LocalClientOptions } from '../mcp/local-client.ts';
import { RunningServer } from '../server/server.ts';
import { pickMcpService } from '../server/stdio-server.ts';
import { installLoader } from './loader/install.ts';
import { reserveStdout } from './stdout.ts';

/**
 * Starts one service in this process for the length of `use`, and prints what `use` returns. Warnings, errors and
 * whatever the classes print go to standard error.
 */
export async function withLocalClient(
  { conf, service }: { conf?: string; service?: string },
  options: LocalClientOptions,
  use: (client: LocalClient) => Promise<string>,
): Promise<void> {
  const stdout = reserveStdout();
  const file = readConfig({ conf });
  await installLoader();
  const server = await RunningServer.create(file, { console: process.stderr }, pickMcpService(file, service));
  const { logs } = server.assembly;
  for (const name of logs.names)
    for (let output = 0; logs.level(name, output); output++) logs.setLevel(name, output, 'warn');
  await server.serve({ signals: false, listen: false });
  try {
    const text = await use(new LocalClient(server.stdioEndpoint, options));
    await new Promise((resolve) => stdout.once('error', resolve).write(text && `${text}\n`, resolve));
  } finally {
    await server.close();
  }
}
