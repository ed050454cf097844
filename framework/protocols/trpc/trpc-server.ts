import { createServer, type Server, type Socket } from 'node:net';
import { createServer as createSecureServer } from 'node:tls';
import { every, MAX_DELAY } from '../../runtime/timers.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import type { ProtocolServer } from '../../transport/protocol.ts';
import type { TrpcConnection } from './connection.ts';

/** `protocol: trpc`. */
export class TrpcServer implements ProtocolServer {
  readonly server: Server;
  readonly #connections = new Set<TrpcConnection>();
  #adopt!: (socket: Socket) => TrpcConnection;
  #sweeper: NodeJS.Timeout | undefined;

  constructor(private readonly service: HostedService) {
    const { config, tls } = service;
    const accept = (socket: Socket): void => {
      const connection = this.#adopt(socket);
      this.#connections.add(connection);
      socket.once('close', () => this.#connections.delete(connection));
    };
    const options = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000 };
    const handshakeTimeout = Math.min(config.read_timeout, MAX_DELAY);
    this.server = tls
      ? createSecureServer({ ...options, ...tls, handshakeTimeout }, accept)
      : createServer(options, accept);
    // Node reports a handshake that timed out, and leaves its socket open.
    this.server.on('tlsClientError', (_: Error, socket: Socket) => socket.destroy());
  }

  /** The codecs are loaded here, so that a server with no such service does not pay for them. */
  async prepare(): Promise<void> {
    const { RpcTable } = await import('../../transport/rpc/rpc-table.ts');
    const { TrpcConnection } = await import('./connection.ts');
    const table = await RpcTable.of(this.service);
    this.#adopt = (socket) => new TrpcConnection(socket, this.service, table);
  }

  /** One timer checks every connection's limits, which costs a call nothing. */
  start(): void {
    const { read_timeout, idletime } = this.service.config;
    const shortest = Math.min(4000, read_timeout, idletime > 0 ? idletime : Infinity);
    this.#sweeper = every(Math.ceil(shortest / 4), () => {
      const now = performance.now();
      for (const connection of this.#connections) connection.enforceLimits(now);
    });
  }

  async close(): Promise<void> {
    clearInterval(this.#sweeper);
    await Promise.all(Array.from(this.#connections, (connection) => connection.close()));
  }
}
