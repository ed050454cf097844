import { createClient, type RedisClientType } from '@redis/client';
import { messageOf } from '../../errors/rpc-error.ts';
import { MAX_DELAY } from '../../runtime/timers.ts';
import { formatAddress, Mistake, tlsFor, type Access, type Address } from './settings.ts';

const MAX_WAITING_COMMANDS = 50_000;
const LEAST_TIME_TO_OPEN = 2000;
/** A timer that is this late shows that this process stood still, which is not Redis's fault. */
const STALL = 50;
const TIME_AFTER_STALL = 250;

const MISTAKEN_REPLY =
  /^(WRONGPASS|NOAUTH|NOPERM|NOPROTO|MOVED|CROSSSLOT|CLUSTERDOWN)|^ERR (DB index|SELECT|unknown command)/;
const MISTAKEN_SCRIPT = /^ERR .*(user executing the script|ACL failure)/;
const MISTAKEN_TLS = /CERT|^UNABLE_TO_|^ERR_SSL_/;

/**
 * One socket to one server. The first fault ends it for good and rejects what waits, so that no command is
 * sent twice or held back for later.
 */
export class RedisConnection {
  /** Resolves with the reason when the connection ends. */
  readonly ended: Promise<Error>;
  readonly #address: Address;
  readonly #timeout: number;
  readonly #client: RedisClientType;
  readonly #abort = new AbortController();
  #announce!: (reason: Error) => void;
  #reason: Error | undefined;

  constructor(address: Address, { username, password, database, tls, timeout }: Access) {
    this.#address = address;
    this.#timeout = timeout;
    this.ended = new Promise((resolve) => (this.#announce = resolve));
    // The signal reaches a socket that is still connecting, which the client's `destroy` does not.
    const socket = {
      ...address,
      reconnectStrategy: false as const,
      connectTimeout: 0,
      signal: this.#abort.signal,
    };
    this.#client = createClient({
      RESP: 3,
      socket: tls ? { ...tlsFor(tls, address.host), ...socket, tls: true } : socket,
      username,
      password,
      database,
      disableOfflineQueue: true,
      disableClientInfo: true,
      maintNotifications: 'disabled',
      commandsQueueMaxLength: MAX_WAITING_COMMANDS,
      // The client's own timeout stops counting once a command is written.
      commandOptions: { timeout: 0 },
    });
    this.#client.on('error', (error: unknown) => this.end(this.#explain(error)));
  }

  get alive(): boolean {
    return this.#reason === undefined;
  }

  async open(): Promise<void> {
    if (this.#reason) throw this.#reason;
    await this.#timed(this.#client.connect(), Math.max(this.#timeout, LEAST_TIME_TO_OPEN));
  }

  send<Reply>(command: string[]): Promise<Reply> {
    return this.#timed(this.#client.sendCommand<Reply>(command));
  }

  subscribe(channels: string[], hear: (text: string, channel: string) => void): Promise<void> {
    return this.#timed(this.#client.subscribe(channels, hear));
  }

  unsubscribe(channel: string): Promise<void> {
    return this.#timed(this.#client.unsubscribe(channel));
  }

  end(reason: Error): void {
    if (this.#reason) return;
    this.#reason = reason;
    this.#announce(reason);
    this.#client.destroy();
    this.#abort.abort();
  }

  /** Replies come in order, so one that is overdue ends the connection: none behind it can come. */
  #timed<Reply>(reply: Promise<Reply>, timeout = this.#timeout): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const due = performance.now() + timeout;
      const giveUp = (): void => {
        this.end(this.#explain(`no answer within ${timeout} ms`));
        reject(this.#reason);
      };
      let timer = setTimeout(
        () => {
          if (performance.now() - due < STALL) giveUp();
          else timer = setTimeout(giveUp, TIME_AFTER_STALL);
        },
        Math.min(timeout, MAX_DELAY),
      );
      reply.then(
        (value) => {
          clearTimeout(timer);
          resolve(value);
        },
        (error: unknown) => {
          clearTimeout(timer);
          const reason = this.#reason ?? this.#explain(error);
          // A master that has become a replica.
          if (messageOf(error).startsWith('READONLY')) this.end(reason);
          reject(reason);
        },
      );
    });
  }

  #explain(error: unknown): Error {
    const code = (error as NodeJS.ErrnoException).code ?? '';
    // Redis repeats the arguments of a command that it does not know, and HELLO's hold the password.
    const text = (messageOf(error) || code).replace(/,? with args beginning with.*/s, '').trim();
    const mistaken = MISTAKEN_REPLY.test(text) || MISTAKEN_SCRIPT.test(text) || MISTAKEN_TLS.test(code);
    return new (mistaken ? Mistake : Error)(`Redis at ${formatAddress(this.#address)}: ${advise(text)}`);
  }
}

function advise(text: string): string {
  if (text.startsWith('NOAUTH')) return 'it asks for a password, and none is set (NOAUTH)';
  if (/^(MOVED|CROSSSLOT|CLUSTERDOWN|ERR SELECT)/.test(text))
    return `Redis Cluster is not supported (${text})`;
  if (text.startsWith('ERR unknown command'))
    return `not the kind of server expected, or older than 6 (${text})`;
  return text;
}
