// Redis, three `berth serve` processes, and nginx with the file that the project ships.
import { appendFileSync, readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { afterAll, beforeAll } from '@jest/globals';
import { stringify } from 'yaml';
import { berth, project, ROOT } from '../support/berth.ts';
import { connect, type ClientSetup, type Way } from '../support/clients.ts';
import { startNginx, type Nginx } from '../support/nginx.ts';
import { startRedis, type RedisServer } from '../support/redis.ts';
import { until } from '../support/until.ts';
import { readJournal } from './journal.ts';

export const TOKENS = { ann: 'token-of-ann-0123456789', bob: 'token-of-bob-0123456789' };
export const PREFIX = 'berth:test.group:v1:';

/** `service` replaces keys of the one service. */
const configOf = (service: object) =>
  stringify({
    server: {
      app: 'test',
      server: 'group',
      max_close_wait_time: 30_000,
      admin: { ip: '127.0.0.1', port: '${ADMIN_PORT}' },
      service: [
        {
          name: 'main',
          ip: '127.0.0.1',
          port: '${PORT}',
          protocol: 'http_no_protocol',
          modules: [join(ROOT, 'test/cluster/probe.ts')],
          auth: { tokens: Object.entries(TOKENS).map(([name, token]) => ({ name, token })) },
          tools: { limited: { rate_limit: { calls: 4, per: '10m' } } },
          ...service,
        },
      ],
    },
    plugins: {
      log: { default: [{ writer: 'console', level: 'warn' }] },
      metrics: { prometheus: { ip: '127.0.0.1', port: 0 } },
      store: { redis: { url: '${REDIS_URL}', timeout: '2s' } },
    },
  });

export class Replica {
  process: ReturnType<typeof berth>;
  readonly url: string;

  constructor(
    private readonly cwd: string,
    readonly env: { PORT: number; ADMIN_PORT: number; [name: string]: string | number },
  ) {
    this.url = `http://127.0.0.1:${env.PORT}/mcp`;
  }

  async start() {
    const { child, output } = (this.process = berth(['serve'], { cwd: this.cwd, env: this.env }));
    await until(async () => {
      if (child.exitCode !== null) throw new Error(`It exited:\n${output.stdout}${output.stderr}`);
      return (await this.probe('/is_healthy')) === 200;
    }, 60_000);
  }

  /** Gives the exit code. */
  async stop(signal: NodeJS.Signals = 'SIGTERM') {
    this.process.child.kill(signal);
    return (await this.process.exited).code;
  }

  /** The status of a path of the admin port, or 0. */
  probe(path: string) {
    return this.admin(path).then(
      async (response) => (await response.arrayBuffer(), response.status),
      () => 0,
    );
  }

  admin(path: string) {
    return fetch(`http://127.0.0.1:${this.env.ADMIN_PORT}${path}`);
  }
}

export class Group {
  redis: RedisServer;
  nginx: Nginx;
  replicas: Replica[] = [];
  /** The endpoint through nginx. */
  url: string;
  journalFile: string;

  async start(service: object = {}, redis?: RedisServer) {
    this.redis = redis ?? (await startRedis());
    const folder = project({ 'mcp_config.yaml': configOf(service), journal: '' });
    this.journalFile = join(folder, 'journal');
    const ports = await fixedPorts(6);
    this.replicas = [0, 1, 2].map((REPLICA) => {
      const env = { REPLICA, JOURNAL: this.journalFile, REDIS_URL: this.redis.url };
      return new Replica(folder, { ...env, PORT: ports[REPLICA], ADMIN_PORT: ports[REPLICA + 3] });
    });
    await Promise.all(this.replicas.map((replica) => replica.start()));
    await this.storeIs(200);

    const shipped = readFileSync(join(ROOT, 'ops/nginx.conf'), 'utf8').replace(
      /:808([123])\b/g,
      (_, n) => `:${ports[n - 1]}`,
    );
    const [, http, server] = /^(.*)\nserver \{\n {2}listen 8080;(.*)\}\n$/s.exec(shipped);
    this.nginx = await startNginx(server, { http });
    this.url = `${this.nginx.url}/mcp`;
  }

  /** An official client, signed in as ann. */
  connect(way: Way, { url = this.url, headers, ...setup }: ClientSetup & { url?: string } = {}) {
    return connect(way, url, { ...setup, headers: { authorization: `Bearer ${TOKENS.ann}`, ...headers } });
  }

  /** The replicas on which this happened, once for each time. */
  journal(event: string, tag: string) {
    return readJournal(this.journalFile, event, tag);
  }

  /** Waits for the call with this tag to begin, and gives its replica. */
  async runnerOf(tag: string) {
    await until(() => this.journal('ran', tag).length > 0);
    return this.journal('ran', tag)[0];
  }

  release(tag: string) {
    appendFileSync(this.journalFile, `released ${tag} -1\n`);
  }

  async storeIs(status: number) {
    for (const replica of this.replicas)
      await until(async () => (await replica.probe('/is_healthy/store')) === status);
  }
}

/** A group for the tests of one file. */
export function useGroup(service?: object) {
  const group = new Group();
  beforeAll(() => group.start(service), 120_000);
  afterAll(async () => {
    await group.nginx?.close();
    await group.redis?.close();
  });
  return group;
}

/** Below the ranges that systems give to outgoing connections, so that none takes a port while its replica restarts. */
async function fixedPorts(count: number): Promise<number[]> {
  const ports = new Set<number>();
  while (ports.size < count) {
    const port = 20_000 + Math.floor(Math.random() * 12_000);
    const server = createServer();
    const free = await new Promise((resolve) =>
      server
        .once('error', () => resolve(false))
        .listen(port, '127.0.0.1', () => server.close(() => resolve(true))),
    );
    if (free) ports.add(port);
  }
  return [...ports];
}
