// `mcp-berth/testing`: run your classes through the real pipeline, with no port.
import { Writable } from 'node:stream';
import { ContainerModule, type ServiceIdentifier } from 'inversify';
import type { ConfigFile } from '../config/config.ts';
import { readConfig } from '../config/read-config.ts';
import { LocalClient, type LocalClientOptions } from '../mcp/local-client.ts';
import { RunningServer, type ServerOptions } from '../server/server.ts';
import { pickMcpService } from '../server/stdio-server.ts';
import type { NamedSource } from '../service/source.ts';
import type { Class } from '../sources/classes/declarations.ts';

export interface TestClientOptions extends LocalClientOptions, Omit<ServerOptions, 'console'> {
  /** Classes and sources to serve. With them and no `conf` or `text`, no file is read. */
  classes?: readonly (Class | NamedSource)[];
  /** The service of the file, if it has several with MCP. */
  service?: string;
  /** Overrides keys of the service's `settings`. */
  settings?: Record<string, unknown>;
  /** Pairs of a token and what to inject for it. */
  replace?: Iterable<readonly [ServiceIdentifier, unknown]>;
}

export interface TestClient extends Pick<
  LocalClient,
  'listTools' | 'callTool' | 'readResource' | 'getPrompt' | 'request'
> {
  /** What the server has logged, which holds the stack of an error that the client saw masked. */
  log(): string;
  /** Stops the server and its providers. */
  close(): Promise<void>;
}

const NO_FILE = 'server: { service: [{ name: test, ip: 127.0.0.1, protocol: http_no_protocol, mcp: {} }] }';
const MAX_LOG_LENGTH = 1024 * 1024;

/** Starts one service in this process, and returns a client of it. State is in memory, and authentication is skipped. */
export async function createTestClient(options: TestClientOptions = {}): Promise<TestClient> {
  const { conf, env, classes, settings, replace = [], extensions = [] } = options;
  const file = readConfig({
    conf,
    env,
    text: options.text ?? (classes && conf === undefined ? NO_FILE : undefined),
  });
  const index =
    classes && file.config.server.service.length === 1 ? 0 : pickMcpService(file, options.service);
  isolate(file);
  Object.assign(file.config.server.service[index]?.settings ?? {}, settings);

  let log = '';
  const console = new Writable({
    write(chunk: Buffer, _, done) {
      log = (log + chunk.toString()).slice(-MAX_LOG_LENGTH);
      done();
    },
  });
  const replacements = new ContainerModule(({ rebind }) => {
    for (const [token, value] of replace) rebind(token).toConstantValue(value);
  });
  const server = await RunningServer.create(
    file,
    { console, extensions: [...extensions, replacements] },
    index,
  );
  server.assembly.named[0]!.register(...(classes ?? []));
  await server.serve({ signals: false, listen: false });
  return Object.assign(new LocalClient(server.stdioEndpoint, options), {
    log: () => log,
    close: () => server.close(),
  });
}

/** A test must not write to the deployment's logs, Redis, collector or Pushgateway. */
function isolate({ config: { plugins, server } }: ConfigFile): void {
  plugins.log = undefined;
  for (const { access_log } of server.service) access_log.logger = 'default';
  if (plugins.store) plugins.store.redis = undefined;
  if (plugins.metrics?.prometheus) plugins.metrics.prometheus.enablepush = false;
  if (plugins.telemetry?.opentelemetry) plugins.telemetry.opentelemetry.sampler.fraction = 0;
}
