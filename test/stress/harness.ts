// A server in a child process under a cap on its heap, and raw clients that can load it.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { join } from 'node:path';
import { afterEach } from '@jest/globals';
import { stringify } from 'yaml';
import { BERTH, freePort, node, project, ROOT } from '../support/berth.ts';
import { sumOf } from '../support/server.ts';
import { until } from '../support/until.ts';

export const CAPPED = ['--max-old-space-size=256', '--expose-gc', BERTH];

const cleanups: (() => unknown)[] = [];
afterEach(() => cleanups.splice(0).forEach((cleanup) => cleanup()));

export function configured(service: object = {}, writer_config: object = {}, adminPort = 0): string {
  const modules = [join(ROOT, 'test/stress/fixture.ts')];
  const config = {
    server: {
      admin: { port: adminPort },
      service: [{ name: 'main', ip: '127.0.0.1', protocol: 'http_no_protocol', modules, ...service }],
    },
    plugins: {
      log: {
        default: [{ writer: 'file', writer_config: { max_size: 100, max_backups: 1, ...writer_config } }],
      },
    },
  };
  return project({ 'mcp_config.yaml': stringify(config) });
}

export function stateless(method: string, params: any = {}, meta: object = {}) {
  const _meta = {
    'io.modelcontextprotocol/protocolVersion': '2026-07-28',
    'io.modelcontextprotocol/clientCapabilities': { elicitation: {} },
    ...meta,
  };
  const headers = {
    'mcp-protocol-version': '2026-07-28',
    'mcp-method': method,
    'mcp-name': params.name ?? params.uri ?? '',
  };
  return { headers, body: JSON.stringify({ jsonrpc: '2.0', id: 1, method, params: { ...params, _meta } }) };
}

export function inSession(session: string | undefined, method: string, params: object = {}) {
  return {
    headers: session ? { 'mcp-session-id': session } : {},
    body: JSON.stringify({ jsonrpc: '2.0', id: 1, method, params }),
  };
}

export const INITIALIZE = inSession(undefined, 'initialize', {
  protocolVersion: '2025-11-25',
  capabilities: {},
  clientInfo: { name: 'stress', version: '1' },
});

export function head(line: string, headers: object): string {
  const all = { host: '127.0.0.1', 'content-type': 'application/json', accept: '*/*', ...headers };
  return `${line} HTTP/1.1\r\n${Object.entries(all)
    .map(([name, value]) => `${name}: ${value}\r\n`)
    .join('')}\r\n`;
}

export const wire = ({ headers, body }) =>
  head('POST /mcp', { ...headers, 'content-length': Buffer.byteLength(body) }) + body;

export async function serve(service: object = {}, writerConfig: object = {}) {
  const [port, adminPort] = [await freePort(), await freePort()];
  const server = node([...CAPPED, 'serve'], {
    cwd: configured({ port, ...service }, writerConfig, adminPort),
  });
  cleanups.push(() => server.child.kill('SIGKILL'));
  const admin = `http://127.0.0.1:${adminPort}`;
  await until(() =>
    fetch(`${admin}/is_healthy/`).then(
      ({ ok }) => ok,
      () => false,
    ),
  );

  const post = ({ headers, body }) =>
    fetch(`http://127.0.0.1:${port}/mcp`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', ...headers },
      body,
    });
  const call = async (name: string, args: object = {}) =>
    ((await (await post(stateless('tools/call', { name, arguments: args }))).json()) as any).result;
  const open = async (): Promise<Socket> => {
    const socket = connect(port, '127.0.0.1').on('error', () => undefined);
    cleanups.push(() => socket.destroy());
    await once(socket, 'connect');
    return socket;
  };

  /** Sends `count` requests down 16 connections, a few at a time on each, and counts the answers by status. */
  const flood = async (count: number, request: (i: number) => string) => {
    const statuses: Record<string, number> = {};
    let next = 0;
    const run = async () => {
      const socket = (await open()).setEncoding('latin1');
      const chunks = socket[Symbol.asyncIterator]();
      for (let tail = ''; next < count;) {
        const batch = Array.from({ length: Math.min(8, count - next) }, () => request(next++));
        socket.write(batch.join(''));
        for (let left = batch.length; left > 0;) {
          const { done, value } = await chunks.next();
          if (done) throw new Error(`The server closed the connection.\n${server.output.stderr}`);
          const text = tail + value;
          for (const [, status] of text.matchAll(/HTTP\/1\.1 (\d{3})/g))
            [statuses[status], left] = [(statuses[status] ?? 0) + 1, left - 1];
          tail = text.slice(-11);
        }
      }
    };
    await Promise.all(Array.from({ length: 16 }, run));
    return statuses;
  };

  return {
    ...server,
    post,
    call,
    open,
    flood,
    session: async () => (await post(INITIALIZE)).headers.get('mcp-session-id'),
    memory: async (): Promise<{ live: number; peak: number }> => (await call('memory')).structuredContent,
    metric: async (name: string, labels?: Record<string, string>) =>
      sumOf(await (await fetch(`${admin}/metrics`)).text(), name, labels),
  };
}

export async function firstBytes(socket: Socket): Promise<string> {
  return String((await once(socket, 'data'))[0]);
}
