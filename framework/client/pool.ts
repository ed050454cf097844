// A node's connections, each lent to one call at a time. tRPC-Go serves the calls of a connection in turn when a
// service has a streaming method or `server_async: false`, and HTTP/1.1 always does.
import type { Socket } from 'node:net';
import { Code, frameworkError, type RpcError } from '../errors/rpc-error.ts';
import { endOfTurn, every } from '../runtime/timers.ts';
import { isShortage, MAX_BACKLOG, stopping, type Dialer, type Waiting } from './link.ts';

/** Connections being made at once, so that a burst does not overflow the node's queue of them. */
const MAX_DIALS = 128;
/** What a waiting call weighs beside its request. */
const CALL_WEIGHT = 1024;
/** While calls wait, the pool is looked at this often. */
const TICK = 100;
/** Calls that keep waiting for this long are worth a line in the log. */
const CROWDED_AFTER = 1000;
/** When no connection has come free for this long, waiting calls that have no deadline fail. */
const STUCK_AFTER = 30_000;
/** Connections in use that `max_connections` does not count. */
const MAX_EXEMPT = 4096;

export interface Pooled {
  readonly socket: Socket;
  /** Whether it can take another call. */
  readonly usable: boolean;
  /** Fails its call at a stop, before its socket is closed. */
  close?(): void;
}

interface Waiter<Connection> {
  request: Waiting;
  /** 0 unless it is beyond `max_connections`. */
  weight: number;
  resolve(loan: { connection: Connection; isNew: boolean } | undefined): void;
  reject(error: unknown): void;
}

/**
 * Resolves once every socket has been read again, which shows a connection that its peer closed while this process was
 * busy. The end of this turn alone may come before the next read.
 */
export function socketsRead(): Promise<void> {
  return endOfTurn().then(endOfTurn);
}

export class Pool<Connection extends Pooled> {
  readonly #open = new Set<Connection>();
  readonly #exempt = new Set<Connection>();
  #exemptDials = 0;
  /** The latest is taken first, so that those which a burst left behind reach their idle limit. */
  readonly #idle: Connection[] = [];
  /** Oldest first. A call takes whichever connection is ready next, whoever it was dialled for. */
  readonly #waiters = new Set<Waiter<Connection>>();
  #weight = 0;
  #dialling = 0;
  /** Dials that have failed while others may yet succeed. No more are begun meanwhile. */
  #failedDials = 0;
  /** Counts the connections that were made or came back fit for use. */
  #progress = 0;
  /** Counts those that came back fit for use. */
  #returns = 0;
  /** Whether the latest dial to end met a shortage. */
  #isShort = false;
  /** Set after a shortage, until the next tick. */
  #backingOff = false;
  #ticker: NodeJS.Timeout | undefined;
  #waitingFor = 0;
  #stuckFor = 0;
  #retired = false;
  #closed = false;

  constructor(
    private readonly node: Dialer,
    private readonly adopt: (socket: Socket) => Connection,
  ) {}

  get hasIdle(): boolean {
    return this.#idle.length > 0;
  }

  get canGrow(): boolean {
    return !this.#isShort && !this.#isFull;
  }

  /**
   * A connection to write to at once, and then to `release`. Undefined if the request was abandoned.
   * Rejects with error 111 or 124.
   */
  async take(request: Waiting): Promise<Connection | undefined> {
    while (!request.abandoned) {
      if (this.#closed) throw stopping(this.node);
      const returns = this.#returns;
      const idle = this.#idle.pop();
      const loan = idle ? { connection: idle, isNew: false } : await this.#wait(request);
      if (loan === undefined) break;
      const { connection, isNew } = loan;
      // If no call ahead of it was answered, it was the node that held it up.
      if (isNew && this.#returns === returns) request.heldUp = undefined;
      if (!isNew) await socketsRead();
      if (!request.abandoned && (isNew || connection.usable)) return connection;
      this.release(connection);
    }
    return undefined;
  }

  /** Like `take`, for a request that the calls which fill the pool may be waiting for. Its connection is exempt. */
  async takeExempt(request: Waiting): Promise<Connection | undefined> {
    let connection: Connection | undefined;
    if (this.hasIdle || !this.#isFull || this.#exempt.size + this.#exemptDials >= MAX_EXEMPT) {
      connection = await this.take(request);
    } else {
      this.#exemptDials++;
      connection = this.#add(await this.node.dial().finally(() => this.#exemptDials--));
    }
    if (connection) this.exempt(connection);
    return connection;
  }

  /** Until it is released, `max_connections` does not count this connection, whose reply may last for hours. */
  exempt(connection: Connection): void {
    if (!this.#open.has(connection) || this.#exempt.size >= MAX_EXEMPT) return;
    this.#exempt.add(connection);
    this.#grow();
  }

  /** Closes the connection unless it is usable. */
  release(connection: Connection): void {
    const isSurplus = this.#exempt.delete(connection) && this.#room < this.#dialling;
    if (isSurplus || !connection.usable) return this.#drop(connection);
    this.#returns++;
    this.#offer(connection, false);
  }

  dropIdle(): void {
    for (const connection of this.#idle.splice(0)) this.#drop(connection);
  }

  /** From now on it keeps no connection that has no call. */
  retire(): void {
    this.#retired = true;
    this.dropIdle();
  }

  close(): void {
    this.#closed = true;
    this.#fail(this.#waiters, stopping(this.node));
    for (const connection of this.#open) {
      connection.close?.();
      this.#drop(connection);
    }
  }

  get #isFull(): boolean {
    return this.#waiters.size >= this.#room;
  }

  get #room(): number {
    return this.node.config.max_connections - this.#open.size + this.#exempt.size;
  }

  #wait(request: Waiting): Promise<Parameters<Waiter<Connection>['resolve']>[0]> {
    let weight = 0;
    if (this.#isFull) {
      if (this.#weight >= MAX_BACKLOG) throw this.#overloaded('Too many calls wait for a connection');
      weight = CALL_WEIGHT + request.body.length + (request.attachment?.length ?? 0);
      request.heldUp = 'The call had to wait for a connection (max_connections).';
    }
    return new Promise((resolve, reject) => {
      const waiter = { request, weight, resolve, reject };
      this.#waiters.add(waiter);
      this.#weight += weight;
      request.onAbandon = () => this.#remove(waiter) && resolve(undefined);
      this.#ticker ??= every(TICK, () => this.#tick());
      this.#grow();
    });
  }

  #remove(waiter: Waiter<Connection>): boolean {
    if (!this.#waiters.delete(waiter)) return false;
    this.#weight -= waiter.weight;
    if (this.#waiters.size === 0) {
      clearInterval(this.#ticker);
      this.#ticker = undefined;
      this.#backingOff = false;
      this.#waitingFor = this.#stuckFor = 0;
    }
    return true;
  }

  #fail(waiters: Iterable<Waiter<Connection>>, error: unknown): void {
    for (const waiter of waiters) if (this.#remove(waiter)) waiter.reject(error);
  }

  #offer(connection: Connection, isNew: boolean): void {
    this.#progress++;
    this.#failedDials = this.#stuckFor = 0;
    const [first] = this.#waiters;
    if (first) {
      this.#remove(first);
      first.resolve({ connection, isNew });
      this.#grow();
    } else if (this.#retired || this.#closed) this.#drop(connection);
    else this.#idle.push(connection);
  }

  #drop(connection: Connection): void {
    if (!this.#open.delete(connection)) return;
    this.#exempt.delete(connection);
    connection.socket.destroy();
    const place = this.#idle.indexOf(connection);
    if (place >= 0) this.#idle.splice(place, 1);
    this.#grow();
  }

  #grow(): void {
    if (this.#failedDials > 0 || this.#backingOff) return;
    while (this.#dialling < Math.min(this.#waiters.size, this.#room, MAX_DIALS)) this.#dial();
  }

  #add(socket: Socket): Connection {
    const connection = this.adopt(socket);
    this.#open.add(connection);
    socket.once('close', () => this.#drop(connection));
    // A host that has restarted, or a gateway that has forgotten this connection, would reset each idle one too.
    socket.once('error', ({ code }: NodeJS.ErrnoException) => {
      if (code === 'ECONNRESET' && !this.#idle.includes(connection)) this.dropIdle();
    });
    return connection;
  }

  #dial(): void {
    const progress = this.#progress;
    this.#dialling++;
    this.node.dial().then(
      (socket) => {
        this.#dialling--;
        this.#isShort = false;
        this.#offer(this.#add(socket), true);
      },
      (error: RpcError) => {
        this.#dialling--;
        this.#dialFailed(error, this.#progress > progress);
        this.#grow();
      },
    );
  }

  /** A failed dial costs no call while the node shows that it takes others. */
  #dialFailed(error: RpcError, nodeIsAlive: boolean): void {
    this.#isShort = isShortage(error.cause);
    if (nodeIsAlive || (this.#isShort && this.#open.size > 0)) this.#backingOff = this.#waiters.size > 0;
    else this.#failedDials++;
    if (this.#dialling > 0 || this.#failedDials === 0) return;
    // With connections still open, the calls behind these may yet get one.
    const count = this.#open.size > 0 ? this.#failedDials : Infinity;
    this.#failedDials = 0;
    this.#fail([...this.#waiters].slice(0, count), error);
  }

  #tick(): void {
    this.#backingOff = false;
    this.#grow();
    this.#waitingFor += TICK;
    this.#stuckFor += TICK;
    if (this.#waitingFor >= CROWDED_AFTER && this.#weight > 0) this.node.crowded(this.#waiters.size);
    if (this.#stuckFor < STUCK_AFTER) return;
    // The calls that hold the connections may be waiting for these, as when a service calls itself.
    this.#stuckFor = 0;
    this.#fail(
      [...this.#waiters].filter(({ request }) => request.deadline === undefined),
      this.#overloaded(`For ${STUCK_AFTER / 1000} s, calls have waited for a connection`),
    );
  }

  #overloaded(what: string): RpcError {
    const message = `${what} to ${this.node.config.name}: all ${this.#open.size} are in use (max_connections).`;
    return frameworkError(Code.ClientOverload, message);
  }
}
