import type { BackendConfig, Report } from '../config/config.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { socketPathOf, warnOfPadding } from '../transport/listener.ts';
import type { Balancer } from './balancers.ts';
import type { Scheme, SchemeNode } from './scheme.ts';

export type Address = { path: string } | { host: string; port: number; family: 0 | 4 | 6 };

/** Where a backend's nodes are. */
export interface Target {
  nodes(): readonly SchemeNode[] | Promise<readonly SchemeNode[]>;
  readonly balancer?: Balancer | undefined;
  /** Undefined for a node that is not an address. */
  addressOf(node: string): Address | undefined;
  /** Set if it is an http or https URL. It has no user, query or fragment. */
  readonly url?: URL;
}

const BUILT_IN = ['ip', 'dns', 'unix', 'passthrough'];
const OF_PLUGINS = new Map([
  ['etcd', 'selector.etcd'],
  ['consul', 'naming.consul'],
]);
const NETWORKS = ['tcp', 'tcp4', 'tcp6', 'unix'];
const EXAMPLE = 'Write it as ip://host:port,host:port, dns://host:port or unix://path.';
/** The protocols whose target may be a URL. */
const WITH_URLS = ['restful', 'mcp'];
const URL_EXAMPLE = 'Write it as https://host/path, or as ip://host:port,host:port.';

export const isUrl = (text: string | undefined): boolean => /^https?:\/\//i.test(text ?? '');

/** Whether it is empty or an absolute path, with no host, query, variable or dot segment. */
export const isPlainPath = (text: string): boolean =>
  !/^(?!\/|$)|^\/\/|[?#{}\\\s]|\/(?:\.|%2e){1,2}(?:\/|$)/i.test(text);

/** An https URL is checked against the system's authorities unless the entry names its own. */
export function withTlsOfUrl(config: BackendConfig, url: URL | undefined): BackendConfig {
  return url?.protocol === 'https:' ? { ...config, ca_cert: config.ca_cert ?? 'root' } : config;
}

/** Reads `target` and `network`, and reports their mistakes. No report quotes the target, which may hold a password. */
export function readTarget(
  { name: backend, target, network, protocol, ca_cert }: BackendConfig,
  schemes: ReadonlyMap<string, Scheme>,
  report: Report,
): Target {
  if (!NETWORKS.includes(network))
    report(['network'], `cannot connect over the network "${network}"`, chooseFrom(network, NETWORKS));
  const [, name, endpoint = ''] = /^(.+?):\/\/(.+)$/s.exec(target ?? '') ?? [];
  const addressOf = (node: string): Address | undefined => {
    if (name === 'unix' || network === 'unix') return node === '' ? undefined : { path: socketPathOf(node) };
    const [, bracketed, plain, port] = /^(?:\[([\w:.%]+)]|([\w.-]+)):(\d{1,5})$/.exec(node) ?? [];
    if (!(Number(port) >= 1 && Number(port) <= 65_535)) return undefined;
    const family = network === 'tcp4' ? 4 : network === 'tcp6' ? 6 : 0;
    return { host: (bracketed ?? plain)!, port: Number(port), family };
  };

  const scheme = schemes.get(name ?? '');
  if (scheme) return { nodes: () => scheme.resolve(endpoint), balancer: scheme.balancer, addressOf };
  const takesUrl = WITH_URLS.includes(protocol);
  const example = takesUrl ? URL_EXAMPLE : EXAMPLE;
  if (takesUrl && isUrl(target)) {
    const url = readUrl(target!, report);
    if (url === undefined) return { nodes: () => [], addressOf };
    const isSecure = url.protocol === 'https:';
    if (network === 'unix')
      report(['network'], 'a URL names a host, not a unix socket', 'Remove the key, or use unix://path.');
    if (!isSecure && ca_cert !== undefined)
      report(['ca_cert'], 'the target is an http URL, which has no TLS', 'Use https://, or remove the key.');
    const nodes = Object.freeze([`${url.hostname}:${url.port || (isSecure ? 443 : 80)}`]);
    if (addressOf(nodes[0]!) === undefined)
      report(['target'], 'the URL has no usable host and port', example);
    return { nodes: () => nodes, addressOf, url };
  }
  if (target === undefined) {
    // As in tRPC-Go, the name is then the address.
    if (addressOf(backend) === undefined)
      report(['target'], 'it has no target, and its name is not host:port', `Add a target. ${example}`);
    return { nodes: () => [backend], addressOf };
  }
  const nodes = name === 'passthrough' ? [endpoint] : endpoint.split(',').map((node) => node.trim());
  if (name === undefined || !/^[\w+.-]+$/.test(name)) {
    report(['target'], 'the target has no scheme', example);
  } else if (!BUILT_IN.includes(name)) {
    const known = [...(takesUrl ? ['http', 'https'] : []), ...BUILT_IN, ...schemes.keys()];
    let fix = `${chooseFrom(name, known)} Or add it with defineScheme.`;
    if (OF_PLUGINS.has(name)) fix = `Configure plugins.${OF_PLUGINS.get(name)}.`;
    else if (isUrl(target))
      fix += ' For a REST API, set protocol: restful. For an MCP server, set protocol: mcp.';
    report(['target'], `unknown scheme "${name}"`, fix);
  } else {
    const faulty = nodes.findIndex((node) => addressOf(node) === undefined);
    if (faulty >= 0) report(['target'], `node ${faulty + 1} of the target is not host:port`, example);
    const first = addressOf(nodes[0]!);
    if (first && 'path' in first) warnOfPadding(first.path, ['target'], report);
  }
  return { nodes: () => nodes, addressOf };
}

function readUrl(text: string, report: Report): URL | undefined {
  const refuse = (message: string, fix: string): undefined => {
    report(['target'], message, fix);
  };
  if (/^\w+:\/\/[^/]*@/.test(text))
    return refuse('the URL has a user or a password', 'Move them to credentials.basic.');
  if (text.includes('?')) return refuse('the URL has a query', 'Move its values to credentials.query.');
  if (text.includes('#')) return refuse('the URL has a fragment', 'Remove the # and what follows it.');
  if (/[{}]/.test(text)) return refuse('the URL has a variable in braces', 'Write its value in its place.');
  if (!URL.canParse(text) || /^\w+:\/\/[/\\]|\s/.test(text))
    return refuse('the URL is not valid', URL_EXAMPLE);
  return new URL(text);
}
