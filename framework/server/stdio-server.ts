import type { Readable, Writable } from 'node:stream';
import type { ConfigFile } from '../config/config.ts';
import { StartupError } from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { serveStdio } from '../mcp/transports/stdio.ts';
import { RunningServer, type ServerOptions } from './server.ts';

/** Once the client has gone, its running calls get this long. Desktop clients kill a server that lingers. */
const LAST_CALLS = 2000;

/** The index of the service that is meant: the named one, or else the one that speaks MCP. */
export function pickMcpService(file: ConfigFile, name: string | undefined): number {
  const all = file.config.server.service;
  const serving = all.filter(({ modules, mcp }) => modules.length > 0 || mcp !== undefined);
  const preferred = serving.filter(
    ({ protocol, mcp }) => protocol === 'http_no_protocol' || mcp !== undefined,
  );
  const candidates =
    name !== undefined
      ? all.filter((service) => service.name === name)
      : preferred.length > 0
        ? preferred
        : serving;
  if (candidates.length === 1) return all.indexOf(candidates[0]!);

  const problem = (message: string, fix: string): StartupError =>
    new StartupError([...file.problems, file.problem(['server', 'service'], message, fix)]);
  if (name !== undefined)
    throw problem(
      `no service is named "${name}"`,
      chooseFrom(
        name,
        all.map((service) => service.name),
      ),
    );
  if (candidates.length === 0) throw problem('no service has modules', 'List your classes under modules.');
  throw problem(
    'several services speak MCP',
    `Choose with --service: ${candidates.map((service) => service.name).join(', ')}.`,
  );
}

/** Serves one service of the file to one client, with no port. It closes when `input` ends or `output` breaks. */
export async function startStdioServer(
  file: ConfigFile,
  options: ServerOptions & { service?: string; signals?: boolean; input: Readable; output: Writable },
): Promise<RunningServer> {
  const server = await RunningServer.create(file, options, pickMcpService(file, options.service));
  await server.serve({ signals: options.signals, listen: false });
  void serveStdio(server.stdioEndpoint, options.input, options.output).then(() => server.close(LAST_CALLS));
  return server;
}
