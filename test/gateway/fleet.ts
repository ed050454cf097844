// Replicas of the built command in front of upstreams, and a balancer that takes them in turn.
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer, request, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { text } from 'node:stream/consumers';
import { afterAll } from '@jest/globals';
import { stringify } from 'yaml';
import { berth, project, ROOT } from '../support/berth.ts';

export const HERE = join(ROOT, 'test/gateway');
export const ADDRESS = /http:\/\/127\.0\.0\.1:\d+\/mcp\b/;

const stops: (() => unknown)[] = [];
afterAll(() => stops.forEach((stop) => stop()));

interface ReplicaSetup {
  /** The `mcp.expose` of each service, by a name for it. */
  services: Record<string, object[]>;
  /** The keys of each backend, by its name. */
  backends: Record<string, object>;
  redis?: string;
}

export async function startReplica({ services, backends, redis }: ReplicaSetup) {
  const config = {
    server: {
      app: 'test',
      server: 'gateway',
      admin: { ip: '127.0.0.1', port: 0 },
      service: Object.entries(services).map(([name, expose]) => ({
        name: `trpc.test.gateway.${name}`,
        ip: '127.0.0.1',
        port: 0,
        protocol: 'http_no_protocol',
        mcp: { expose },
      })),
    },
    client: { service: Object.entries(backends).map(([name, keys]) => ({ name, protocol: 'mcp', ...keys })) },
    plugins: {
      log: { default: [{ writer: 'console', level: 'info' }] },
      ...(redis && { store: { redis: { url: redis } } }),
    },
  };
  const folder = project({ 'mcp_config.yaml': stringify(config, { aliasDuplicateObjects: false }) });
  const running = berth(['serve'], { cwd: folder });
  const urls: Record<string, string> = {};
  for (const name in services) {
    const [, origin] = await running.printed(new RegExp(`gateway\\.${name} is listening on (\\S+)`));
    urls[name] = `${origin}/mcp`;
  }
  return { ...running, urls };
}

/**
 * Sends the requests of each method to `urls` in turn, so that two calls in a row never reach one replica, nor do two
 * rounds of a call. An answer or a cancellation goes to a replica that is not running the latest call.
 */
export async function alternate(urls: string[]): Promise<string> {
  const turns: Record<string, number> = {};
  async function forward(req: IncomingMessage, res: ServerResponse) {
    const body = await text(req);
    const { id, method: kind } = body ? JSON.parse(body) : { id: 0, method: req.method };
    const isRequest = id !== undefined && kind !== undefined;
    const turn = (turns[isRequest ? kind : 'tools/call'] ?? 0) + 1;
    if (isRequest) turns[kind] = turn;
    const options = { method: req.method, headers: { ...req.headers, connection: 'close' }, agent: false };
    const onward = request(new URL(req.url, urls[turn % urls.length]), options, (reply) => {
      res.writeHead(reply.statusCode, reply.headers).flushHeaders();
      pipeline(reply, res, () => {});
    });
    onward.on('error', () => res.destroy()).end(body);
    res.on('close', () => onward.destroy());
  }
  const server = createServer((req, res) => void forward(req, res).catch(() => res.destroy()));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  stops.push(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`;
}

function statusOf(pid: number | string): { state: string; parent: number } | undefined {
  try {
    const [state, parent] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ');
    return { state, parent: Number(parent) };
  } catch {
    return undefined;
  }
}

export const isAlive = (pid: number): boolean => (statusOf(pid)?.state ?? 'Z') !== 'Z';

export function descendantsOf(pid: number): number[] {
  return readdirSync('/proc')
    .filter((entry) => /^\d+$/.test(entry) && statusOf(entry)?.parent === pid)
    .flatMap((entry) => [Number(entry), ...descendantsOf(Number(entry))]);
}
