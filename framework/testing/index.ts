// `mcp-berth/testing`: run your classes through the real pipeline, with no port.
import { Writable } from 'node:stream';
import { ContainerModule, type ServiceIdentifier } from 'inversify';
import type { Caller } from '../auth/caller.ts';
import type { ConfigFile } from '../config/config.ts';
import { readConfig } from '../config/read-config.ts';
import { LocalClient, type LocalClientOptions } from '../mcp/local-client.ts';
import { enforceScopes } from '../server/enforce-scopes.ts';
import { RunningServer, type ServerOptions } from '../server/server.ts';
import { pickMcpService } from '../server/stdio-server.ts';
import type { NamedSource } from '../service/source.ts';
import type { Class } from '../sources/classes/declarations.ts';
import { warnOfIgnoredScopes } from './ignored-scopes.ts';

export interface TestClientOptions extends LocalClientOptions, Omit<ServerOptions, 'console'> {
  /** Classes and sources to serve. With them and no `conf`, `text` or `overlay`, no file is read. */
  classes?: readonly (Class | NamedSource)[];
  /** The service of the file, if it has several with MCP. */
  service?: string;
  /** Overrides keys of the service's `settings`. */
  settings?: Record<string, unknown>;
  /**
   * True holds `caller` to the scopes of the service, its methods and their policies, as a real request is.
   * Otherwise they are ignored: with a warning where that matters, unless this is false.
   */
  enforceScopes?: boolean;
  /** Pairs of a token and what to inject for it. */
  replace?: Iterable<readonly [ServiceIdentifier, unknown]>;
}

export interface TestClient extends Pick<
  LocalClient,
  'listTools' | 'callTool' | 'readResource' | 'getPrompt' | 'request'
> {
  /** A client of the same server and instances, for another caller. Closing either closes both. */
  as(caller: Caller): TestClient;
  /** What the server has logged, which holds the stack of an error that the client saw masked. */
  log(): string;
  /** Stops the server and its providers. */
  close(): Promise<void>;
}

const NO_FILE = 'server: { service: [{ name: test, ip: 127.0.0.1, protocol: http_no_protocol, mcp: {} }] }';
const MAX_LOG_LENGTH = 1024 * 1024;

/** Starts one service in this process, and returns a client of it. State is in memory, and no token is checked. */
export async function createTestClient(options: TestClientOptions = {}): Promise<TestClient> {
  const { conf, overlay, env, envFile, classes, settings, replace = [], extensions = [] } = options;
  if (options.enforceScopes) checkCaller(options.caller);
  const file = readConfig({
    conf,
    overlay,
    env,
    envFile,
    text: options.text ?? (classes && conf === undefined && !overlay?.length ? NO_FILE : undefined),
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
    { console, mode: 'test', extensions: [...extensions, replacements] },
    index,
  );
  // A reload would undo `isolate` and `settings`.
  server.assembly.reloader.mayWatch = false;
  server.assembly.named[0]!.register(...(classes ?? []));
  if (options.enforceScopes) enforceScopes(server);
  else if (options.enforceScopes === undefined) warnOfIgnoredScopes(server);
  await server.serve({ signals: false, listen: false });

  // The drain would wait for a task that a test has left running, for longer than a test's hook may take.
  const close = async (): Promise<void> => {
    const { tasks } = server.stdioEndpoint;
    if (tasks) await Promise.allSettled([...tasks.held.keys()].map((id) => tasks.records.cancel(id)));
    await server.close();
  };
  const clientOf = (caller: Caller | undefined): TestClient => {
    if (options.enforceScopes) checkCaller(caller);
    return Object.assign(new LocalClient(server.stdioEndpoint, { ...options, caller }), {
      as: clientOf,
      log: () => log,
      close,
    });
  };
  return clientOf(options.caller);
}

/** Tests are seldom type-checked, and scopes given as one text would be taken for its letters. */
function checkCaller(caller: Caller | undefined): void {
  if (typeof caller?.id !== 'string' || !Array.isArray(caller.scopes))
    throw new TypeError("enforceScopes needs a caller, such as { id: 'alice', scopes: ['orders:read'] }.");
}

/** A test must not write to the deployment's logs, Redis, collector or Pushgateway. */
function isolate({ config: { plugins, server } }: ConfigFile): void {
  plugins.log = undefined;
  for (const { access_log } of server.service) access_log.logger = 'default';
  if (plugins.store) plugins.store.redis = undefined;
  if (plugins.metrics?.prometheus) plugins.metrics.prometheus.enablepush = false;
  if (plugins.telemetry?.opentelemetry) plugins.telemetry.opentelemetry.sampler.fraction = 0;
}
