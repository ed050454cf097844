import { isDeepStrictEqual } from 'node:util';
import { protosOf } from '../codec/protobuf/protos-of.ts';
import { isExposed } from '../config/backend-keys.ts';
import type { BackendConfig, Report } from '../config/config.ts';
import { Code, frameworkError } from '../errors/rpc-error.ts';
import type { Problem } from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import type { ClientEnvironment, Opened, Reading } from './backends.ts';
import type { Origin } from './client-call.ts';
import { Client, type ClientParts } from './client.ts';
import { BackendMethods } from './methods.ts';
import { Selector } from './selector.ts';
import { readTarget, withTlsOfUrl } from './target.ts';
import { readClientTls } from './tls.ts';
import { wireOf } from './wire.ts';

/** The keys that no other protocol reads. */
const OWN_KEYS = [
  { protocol: 'restful', kind: 'REST', keys: ['openapi', 'base_path', 'slashes', 'reply_headers'] },
  { protocol: 'mcp', kind: 'MCP', keys: ['command', 'env', 'cwd', 'mcp'] },
] as const;

/**
 * Makes the client of `client.service[index]`, and adds its mistakes to `problems`. It opens no connection.
 * Returns `previous` if the entry and its `.proto` files or its document are as they were for that.
 *
 * A Go service keeps its databases and queues here too. So what keeps an entry from being called is returned as its
 * `obstacles`, for whoever knows if it is meant to be. An entry with a key that Go lacks, such as `proto`, is.
 */
export async function createClient(
  app: ClientEnvironment,
  { file, problems }: Reading,
  index: number,
  open: Opened,
  previous: Client | undefined,
): Promise<{ client: Client; obstacles: Problem[] }> {
  const { client, server } = file.config;
  const config = client.service[index]!;
  const logger = app.logs.logger();
  const into =
    (list: Problem[]): Report =>
    (key, message, fix, severity = 'error') =>
      void (severity === 'error' ? list : problems).push(
        file.problem(['client', 'service', index, ...key], message, fix, severity),
      );

  if (
    client.service.findIndex(({ name, callee }) => name === config.name && callee === config.callee) < index
  )
    into(problems)(
      ['name'],
      `another backend is named "${config.name}"`,
      'Give each its own name or callee.',
    );
  const obstacles: Problem[] = [];
  const isRest = config.protocol === 'restful';
  const isMcp = config.protocol === 'mcp';
  let hasOwnKeys = false;
  for (const { protocol, kind, keys } of OWN_KEYS) {
    for (const key of keys.filter((each) => config[each] !== undefined)) {
      const message = `${key} is for ${kind} backends, so it is ignored over ${config.protocol}`;
      if (protocol === config.protocol || (isMcp && key === 'base_path')) hasOwnKeys = true;
      // Like any key that has no meaning where it stands.
      else into(problems)([key], message, `Set protocol: ${protocol}, or remove the key.`, 'warning');
    }
  }
  const isMeant =
    config.proto.length > 0 ||
    hasOwnKeys ||
    ((isRest || isMcp) && !!config.credentials) ||
    (isMcp && isExposed(config, server.service));
  const hinder = into(isMeant ? problems : obstacles);
  const mcp = isMcp ? await import('./mcp/create-mcp-client.ts') : undefined;
  const target =
    mcp?.checkEntry(config, hinder, (key) => file.has(['client', 'service', index, key])) ??
    readTarget(config, app.schemes, hinder);
  const wire = await wireOf(config, hinder, file.directory);
  // The filters and files of an entry that cannot be called are never used. Go may never use those of a restful or mcp one.
  const report = obstacles.length > 0 || isRest || isMcp ? hinder : into(problems);
  const known = app.filters.client;
  const filters = config.filter.flatMap((name, i) => {
    if (!known.has(name))
      report(['filter', i], `unknown client filter "${name}"`, chooseFrom(name, known.keys()));
    return known.get(name) ?? [];
  });
  const files = { directory: file.directory, watchFile: file.files.add, report };
  const connecting = withTlsOfUrl(config, target.url);
  const tls = readClientTls(connecting, files, logger, previous?.tls);
  const methods = new BackendMethods(
    config,
    isRest || isMcp ? undefined : await protosOf(config, files),
    report,
  );
  const setup = { config: connecting, url: target.url, tls, open, logger, link: wire.link };
  const parts = {
    methods,
    selector: new Selector(target, setup),
    wire,
    tls,
    filters,
    outsideAnyCall: originOf(app, `trpc.${server.app}.${server.server}.service`),
  };
  const [obstacle] = obstacles;
  if (obstacle) return { client: new RefusingClient(config, parts, obstacle), obstacles };
  if (isRest) {
    const { createRestClient } = await import('./rest/create-rest-client.ts');
    return {
      client: await createRestClient(config, parts, setup, { ...files, logger }, previous),
      obstacles,
    };
  }
  if (mcp) {
    const around = { ...files, logger, metrics: app.metrics, open, services: server.service };
    return { client: await mcp.createMcpClient(config, parts, around, previous), obstacles };
  }
  const isKept =
    previous && !(previous instanceof RefusingClient) && isDeepStrictEqual(previous.config, config);
  if (isKept && previous.methods.digest === methods.digest) return { client: previous, obstacles };
  return { client: new Client(config, parts), obstacles };
}

/** A source may call any entry, and nothing tells at startup which it will. */
class RefusingClient extends Client {
  constructor(
    config: BackendConfig,
    parts: ClientParts,
    private readonly obstacle: Problem,
  ) {
    super(config, parts);
  }

  override call(): Promise<never> {
    const message = `Cannot call ${this.config.name}: ${this.obstacle.message}.`;
    return Promise.reject(frameworkError(Code.ClientRoute, message));
  }

  override stream(): AsyncIterable<never> {
    return { [Symbol.asyncIterator]: () => ({ next: () => this.call() }) };
  }
}

/** Made apart, since a closure of `createClient` would keep its whole reading of the file alive. */
function originOf(app: ClientEnvironment, service: string): () => Origin {
  const logger = app.logs.logger();
  return () => ({ requestId: app.nextRequestId(), service, logger });
}
