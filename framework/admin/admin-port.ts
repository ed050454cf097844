import { createServer } from 'node:http';
import { upstreamStates } from '../client/backends.ts';
import type { AdminConfig } from '../config/config.ts';
import { StartupError } from '../errors/startup-error.ts';
import type { HttpHandler } from '../protocols/http_no_protocol/handler.ts';
import type { Lifecycle } from '../runtime/lifecycle.ts';
import { MAX_DELAY } from '../runtime/timers.ts';
import { BindError, Listener } from '../transport/listener.ts';
import { Admin } from './admin.ts';
import { lacksToken } from './guards.ts';
import { Health, type CheckResult } from './health.ts';
import type { AdminHost } from './host.ts';

const KEY = ['server', 'admin'];
const OWN_PATHS = [
  '/',
  '/cmds',
  '/cmds/config',
  '/cmds/loglevel',
  '/is_alive',
  '/is_healthy/',
  '/metrics',
  '/version',
];
/** Ours too, unless the program has a route of its own there. */
const YIELDING_PATHS = ['/cmds/reload', '/cmds/tasks', '/cmds/tools', '/cmds/upstreams'];
const OWN_PREFIX = /^\/(is_healthy|ui)(\/|$)/;

/** Takes routes and checks in any server, and listens only where the file gives it a port. */
export class AdminPort extends Admin {
  readonly #host: AdminHost;
  readonly #config: AdminConfig;
  readonly #health = new Health(() => this.#upstreamChecks());
  readonly #routes = new Map<string, HttpHandler<any, any>>();
  #listener: Listener | undefined;
  #hadToken: boolean;

  constructor(host: AdminHost) {
    super();
    const { server } = host.app.file.config;
    this.#host = host;
    this.#config = server.admin;
    this.#hadToken = Boolean(server.admin.token);
    for (const name of new Set(server.service.map((service) => service.name)))
      this.#health.add(name, () => this.#health.phase === 'serving');
    // All replicas lose the store together, and calls that need no session still work without it.
    if (!server.service.some(({ name }) => name === 'store'))
      this.#health.add('store', () => host.app.store.healthy, false);
  }

  handle(path: string, handler: HttpHandler<any, any>): void {
    if (typeof path !== 'string' || !/^\/[^\s?#]*$/.test(path) || typeof handler !== 'function')
      throw new TypeError('handle takes a path such as /cmds/flush, then a function (req, res).');
    if (this.#routes.has(path) || OWN_PATHS.includes(path) || OWN_PREFIX.test(path))
      throw new Error(`The admin port already serves ${path}.`);
    this.#routes.set(path, handler);
    if (YIELDING_PATHS.includes(path) && this.#listens)
      this.#host.app.logs
        .logger()
        .warn('an admin route hides a built-in command; give it another path to have both', { path });
  }

  check(name: string, isHealthy: () => boolean | Promise<boolean>): void {
    if (typeof name !== 'string' || name === '' || typeof isHealthy !== 'function')
      throw new TypeError('check takes a name, then a function that gives true or false.');
    this.#health.add(name, isHealthy);
  }

  get #listens(): boolean {
    return this.#config.port !== 0 && !this.#host.app.overStdio;
  }

  /** Undefined over stdio, where nothing listens. */
  lifecycle(): Lifecycle | undefined {
    if (this.#host.app.overStdio) return undefined;
    return {
      prepare: () => {
        this.#addProbes();
        if (this.#listens) this.#prepare();
      },
      start: () => (this.#listens ? this.#listen() : undefined),
      serving: () => void (this.#health.phase = 'serving'),
      reloaded: () => this.#warnOfLostToken(),
      leave: () => void (this.#health.phase = 'stopping'),
      close: () => this.#listener?.close(),
    };
  }

  #upstreamChecks(): CheckResult[] {
    return upstreamStates(this.#host.app.backends).map(({ name, state, required, healthy, reason }) => ({
      name: `upstream/${name}`,
      vital: required,
      healthy: healthy || (state === 'unused' && !required),
      reason: healthy ? undefined : reason && this.#host.app.logs.hide(reason),
    }));
  }

  #addProbes(): void {
    for (const service of this.#host.services) service.isReady = () => this.#health.ready();
    for (const service of this.#host.services.filter(({ config }) => config.health?.enabled)) {
      service.addTransport({
        prepare: async () => (await import('./service-probes.ts')).serveProbes(service, this.#health),
      });
    }
  }

  #prepare(): void {
    const { file, problems, metrics } = this.#host.app;
    metrics.startRecording();
    if (!lacksToken(this.#config)) return;
    const message = `on ${this.#config.ip} the admin port serves only health and metrics`;
    const fix = 'For the page and the commands, set server.admin.token, or listen on 127.0.0.1.';
    problems.push(file.problem([...KEY, 'ip'], message, fix, 'warning'));
  }

  #warnOfLostToken(): void {
    const { file, logs } = this.#host.app;
    const { admin } = file.config.server;
    const effect = lacksToken(admin)
      ? 'its port serves only health and metrics'
      : 'anyone on this machine can use its page and commands';
    if (this.#listens && this.#hadToken && !admin.token)
      logs.logger().warn(`server.admin.token was removed, so ${effect}`);
    this.#hadToken = Boolean(admin.token);
  }

  async #listen(): Promise<void> {
    const host = this.#host;
    const { file, logs } = host.app;
    const { ip, port, read_timeout, write_timeout } = this.#config;
    const { createApp } = await import('./app.ts');
    const app = createApp(host, {
      health: this.#health,
      routes: this.#routes,
      paths: () => [...new Set([...OWN_PATHS, ...YIELDING_PATHS, ...this.#routes.keys()])],
    });
    const requestTimeout = Math.min(read_timeout, MAX_DELAY);
    const server = createServer({ requestTimeout, connectionsCheckingInterval: 1000 }, (req, res) => {
      const timer = setTimeout(() => res.destroy(), Math.min(write_timeout, MAX_DELAY));
      res.once('close', () => clearTimeout(timer));
      app(req, res);
    });
    this.#listener = new Listener(server);
    try {
      const onError = (error: Error): void => logs.logger().error('the admin listener failed', { error });
      host.announce(`http://${await this.#listener.bind({ host: ip, port }, onError)}`);
    } catch (error) {
      if (!(error instanceof BindError)) throw error;
      throw new StartupError([file.problem([...KEY, error.key], error.message, error.fix)]);
    }
  }
}
