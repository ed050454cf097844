import { isDeepStrictEqual } from 'node:util';
import type { ApiDocument } from '../../codec/openapi/operation.ts';
import type { BackendConfig, Report } from '../../config/config.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { chooseFrom } from '../../errors/suggest.ts';
import type { Logger } from '../../log/logger.ts';
import { throttled } from '../../log/throttle.ts';
import type { Client, ClientParts } from '../client.ts';
import { readCredentials, type Credentials } from '../credentials/credentials.ts';
import type { NodeSetup } from '../node.ts';
import { Selector } from '../selector.ts';
import { isPlainPath, readTarget, withTlsOfUrl } from '../target.ts';
import { ClientTls } from '../tls.ts';
import { loadDocument, MAX_DOCUMENT_SIZE, type EntryFiles, type Fetched } from './document.ts';
import { RestClient } from './rest-client.ts';

const FETCH_TIMEOUT = 30_000;
const DOCUMENT_TYPES = 'application/json, application/yaml;q=0.9, */*;q=0.1';
/** A failure to fetch is reported as a problem of the file, and leaves no node out. */
const SILENT = { info() {}, warn() {} };

/** Returns `before` if the entry and its document are as they were for that. It connects only to fetch the document. */
export async function createRestClient(
  config: BackendConfig,
  parts: ClientParts,
  setup: NodeSetup,
  files: EntryFiles & { logger: Logger },
  before: Client | undefined,
): Promise<Client> {
  const previous = before instanceof RestClient ? before : undefined;
  const isSame = previous !== undefined && isDeepStrictEqual(previous.config, config);
  // With the tokens that they have fetched.
  const credentials = isSame ? previous.own.credentials : await readCredentials(config, files);
  const basePath = basePathOf(config, setup.url, files.report);
  const fetch = (url: URL): Promise<Fetched> => fetchDocument(url, parts, setup, config, credentials);
  const loaded =
    config.openapi === undefined
      ? undefined
      : await loadDocument(config.openapi, files, fetch, previous?.own.loaded);
  const flaw = loaded?.document.basePathFlaw;
  if (flaw !== undefined && basePath === undefined && config.base_path === undefined)
    files.report(
      ['openapi'],
      `the document gives no base path: ${flaw}`,
      'Set base_path, or add the path to the target.',
    );
  if (loaded) checkSlashes(config, loaded.document, files.report);
  if (isSame && previous.document === loaded?.document) return previous;
  const warn = throttled(files.logger, 'warn', 'a call of a REST backend failed');
  return new RestClient(config, parts, { loaded, credentials, basePath, warn });
}

/** A warning, since a class may call a route that the document lacks. */
function checkSlashes({ slashes }: BackendConfig, { operations }: ApiDocument, report: Report): void {
  if (slashes === undefined) return;
  const inPaths = operations.flatMap(({ parameters }) => parameters.filter(({ place }) => place === 'path'));
  const known = new Set(inPaths.map(({ name }) => name));
  for (const [i, name] of slashes.entries()) {
    if (!known.has(name))
      report(
        ['slashes', i],
        `no operation has the path parameter "${name}"`,
        chooseFrom(name, known),
        'warning',
      );
  }
}

function basePathOf({ base_path }: BackendConfig, url: URL | undefined, report: Report): string | undefined {
  if (base_path === undefined) return url?.pathname.replace(/\/+$/, '') || undefined;
  if (!isPlainPath(base_path)) {
    const fix = 'Write it as /api/v1, with no host, query or variable, or as / for none.';
    report(['base_path'], 'the base path is not a plain path', fix);
    return undefined;
  }
  return new URL(base_path, 'http://host').pathname.replace(/\/+$/, '');
}

/** Over a client of its own, which keeps no connection. */
async function fetchDocument(
  url: URL,
  parts: ClientParts,
  setup: NodeSetup,
  entry: BackendConfig,
  credentials: Credentials | undefined,
): Promise<Fetched> {
  const isOwn = url.origin === setup.url?.origin;
  const config = withTlsOfUrl(
    {
      ...entry,
      name: url.host,
      target: url.origin,
      network: entry.network === 'unix' ? 'tcp' : entry.network,
      ca_cert: url.protocol === 'https:' ? entry.ca_cert : undefined,
      tls_server_name: url.hostname === setup.url?.hostname ? entry.tls_server_name : undefined,
      timeout: FETCH_TIMEOUT,
      max_body_size: MAX_DOCUMENT_SIZE,
    },
    url,
  );
  const target = readTarget(config, new Map(), (_, message) => {
    throw frameworkError(Code.ClientRoute, message);
  });
  const tls = setup.tls && new ClientTls(config, setup.tls.files);
  const selector = new Selector(target, { ...setup, config, url: target.url, tls, logger: SILENT });
  const client = new RestClient(
    config,
    { ...parts, selector },
    {
      loaded: undefined,
      credentials: isOwn ? credentials && withoutCaller(credentials) : undefined,
      basePath: '',
      warn() {},
    },
  );
  client.retire();
  const { body, uri } = await client.fetch(url.pathname, url.search.slice(1), DOCUMENT_TYPES);
  return { bytes: body, url: url.origin + new URL(uri).pathname };
}

function withoutCaller(credentials: Credentials): Credentials {
  return { fills: () => false, for: () => credentials.for(undefined) };
}
