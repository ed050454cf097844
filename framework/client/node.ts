import { connect, isIP, type Socket } from 'node:net';
import { connect as connectSecurely } from 'node:tls';
import type { BackendConfig } from '../config/config.ts';
import { Code, frameworkError, type RpcError } from '../errors/rpc-error.ts';
import type { Logger } from '../log/logger.ts';
import { handshakeHint } from './hints.ts';
import { isShortage, stopping, type Dialer, type Link } from './link.ts';
import type { Address } from './target.ts';
import type { ClientTls } from './tls.ts';

const CONNECT_TIMEOUT = 2000;
/** The host of a URL may be far away, and there is no other node to go on to. */
const URL_CONNECT_TIMEOUT = 10_000;
/** Calls in a row that time out, lose their connection or are turned away, before the node is left out. */
const MAX_FAILURES = 3;
const FIRST_PAUSE = 500;
const LONGEST_PAUSE = 10_000;
/** Between the log's lines on a node's full pool. */
const CROWDED_INTERVAL = 60_000;

/** The nodes of one server that have a socket, whether or not a scheme or the file still names them. */
export interface OpenNodes {
  readonly nodes: Set<Node>;
  /** Set once the server has stopped. No node is called after that. */
  closed: boolean;
}

export interface NodeSetup {
  config: BackendConfig;
  /** Set if the target is a URL. */
  url: URL | undefined;
  tls: ClientTls | undefined;
  open: OpenNodes;
  logger: Pick<Logger, 'info' | 'warn'>;
  link(node: Dialer): Link;
}

/** One address of a backend, and whether it is fit to be called. */
export class Node implements Dialer {
  understood = false;
  readonly config: BackendConfig;
  readonly host: string;
  readonly isSecure: boolean;
  readonly link: Link;
  readonly #dialling = new Set<Socket>();
  #sockets = 0;
  #failures = 0;
  /** How long it is left out for. 0 while it is healthy. */
  #pause = 0;
  #retryAt = 0;
  /** Dials that have succeeded. */
  #made = 0;
  #dialFailedAt = -Infinity;
  #crowdedAt = -Infinity;

  constructor(
    readonly name: string,
    private readonly address: Address,
    private readonly setup: NodeSetup,
  ) {
    const { config, url, tls } = setup;
    this.config = config;
    this.host = url?.host ?? (/^[\w.:[\]-]+:\d+$/.test(name) ? name.replace(/:(80|443)$/, '') : 'localhost');
    // As in tRPC-Go, port 443 means HTTPS.
    const isImplied =
      ['http', 'restful', 'mcp'].includes(config.protocol) && 'port' in address && address.port === 443;
    this.isSecure = url ? url.protocol === 'https:' : tls !== undefined || isImplied;
    this.link = setup.link(this);
  }

  get isLeftOut(): boolean {
    return this.#pause > 0 && performance.now() < this.#retryAt;
  }

  /** Whether to send it a call. A node that was left out gets one call after each pause, to show that it is back. */
  admit(): boolean {
    if (this.#pause === 0) return true;
    const now = performance.now();
    if (now < this.#retryAt) return false;
    this.#pause = Math.min(2 * this.#pause, LONGEST_PAUSE);
    this.#retryAt = now + this.#pause;
    return true;
  }

  /** Takes note of how a call that reached it has ended. */
  ended(error: RpcError | undefined): void {
    if (error?.type === 'callee' && error.code === Code.Overload)
      return this.failed('it is overloaded or stopping');
    if (error?.type === 'framework') return this.failed('connections break');
    if (this.#pause > 0) {
      // A node that takes no new connections may still answer on old ones.
      if (performance.now() - this.#dialFailedAt < FIRST_PAUSE) return;
      this.setup.logger.info('a backend node is back', this.#fields);
    }
    this.#failures = this.#pause = 0;
  }

  /** A one-way call clears no failures, since it needs no answer. It ends a pause, since no other kind may come. */
  tookOneWay(): void {
    if (this.#pause > 0) this.ended(undefined);
  }

  failed(reason: string): void {
    if (++this.#failures >= MAX_FAILURES) this.#leaveOut(reason);
  }

  crowded(waiting: number): void {
    const now = performance.now();
    if (now - this.#crowdedAt < CROWDED_INTERVAL) return;
    this.#crowdedAt = now;
    const { max_connections } = this.config;
    const fields = { ...this.#fields, waiting, max_connections };
    this.setup.logger.warn('calls wait for a connection to a backend node', fields);
  }

  dial(): Promise<Socket> {
    // A stop closes only the nodes that have a socket then.
    if (this.setup.open.closed) return Promise.reject(stopping(this));
    const { address, config } = this;
    const host = 'host' in address ? address.host : undefined;
    const tls = this.isSecure ? (this.setup.tls?.options() ?? {}) : undefined;
    return new Promise((resolve, reject) => {
      const socket = tls
        ? connectSecurely({ ...address, ...(host && !isIP(host) && { servername: host }), ...tls })
        : connect(address);
      this.#track(socket);
      const timer = setTimeout(
        () =>
          socket.destroy(
            Object.assign(new Error(`connecting to ${this.name} timed out`), { code: 'ETIMEDOUT' }),
          ),
        this.setup.url ? URL_CONNECT_TIMEOUT : CONNECT_TIMEOUT,
      );
      // A node that takes another connection meanwhile is not left out for this one.
      const madeBefore = this.#made;
      let cause: NodeJS.ErrnoException | undefined;
      const fail = (): void => {
        clearTimeout(timer);
        const reason = cause?.code ?? 'closed';
        if (this.#dialling.delete(socket) && this.#made === madeBefore && !isShortage(cause)) {
          this.#dialFailedAt = performance.now();
          this.#leaveOut(reason);
        }
        const hint = tls && !this.understood ? handshakeHint(config, cause) : '';
        const message = `Cannot connect to ${config.name} (${reason}).${hint}`;
        reject(frameworkError(Code.ClientConnect, message, { cause }));
      };
      this.#dialling.add(socket);
      socket.on('error', (error) => (cause = error)).once('close', fail);
      socket.once(tls ? 'secureConnect' : 'connect', () => {
        clearTimeout(timer);
        this.#dialling.delete(socket);
        this.#made++;
        resolve(socket.off('close', fail).setNoDelay().setKeepAlive(true, 15_000));
      });
    });
  }

  close(): void {
    for (const socket of this.#dialling) socket.destroy();
    this.#dialling.clear();
    this.link.close();
  }

  get #fields(): { backend: string; node: string } {
    return { backend: this.config.name, node: this.name };
  }

  #track(socket: Socket): void {
    const { nodes } = this.setup.open;
    this.#sockets++;
    nodes.add(this);
    socket.once('close', () => --this.#sockets === 0 && nodes.delete(this));
  }

  #leaveOut(reason: string): void {
    if (this.#pause === 0) this.setup.logger.warn('a backend node is left out', { ...this.#fields, reason });
    this.#pause ||= FIRST_PAUSE;
    this.#retryAt = performance.now() + this.#pause;
  }
}
