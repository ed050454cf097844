// The connection of one key, through its losses and restarts.
import { setTimeout as sleep } from 'node:timers/promises';
import { Code, frameworkError, messageOf, RpcError } from '../../errors/rpc-error.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { HttpStatusError } from '../http-status-error.ts';
import { Limit } from '../limit.ts';
import { NotDelivered } from './channel.ts';
import { connect } from './connect.ts';
import { abandon, type Connection, type UpstreamRequest } from './connection.ts';
import type { Connections } from './connections.ts';
import type { Owner } from './owner.ts';

/** How long calls wait for a restart, beside twice the time that the last start took. */
const RESTART_WAIT = 5000;
/** A connection that has lasted this long is no part of a crash loop. */
const STABLE = 10_000;
/** Losses in a row after which calls wait for the next start, even if none of them can be the cause. */
const QUICK_RESTARTS = 3;
/** The delays between starts. `waited` is the longest while calls wait. */
const BACKOFF = { first: 100, waited: 1000, http: 5000, child: 30_000 };
const MAX_SENDS = 4;
/** A proxy answers with the last three in place of a server that is down. */
const UNUSABLE = new Set([401, 403, 502, 503, 504]);

export type StartReason = 'first' | 'restart';
export type EndReason =
  'lost' | 'replaced' | 'failed_start' | 'idle' | 'evicted' | 'session_ended' | 'closed';

interface Waiter {
  resolve(connection: Connection): void;
  reject(error: RpcError): void;
}

/** A connection, with what must be known of it when it is lost. */
interface Held {
  readonly connection: Connection;
  readonly since: number;
  /** Whether a caller's request was sent on it. */
  wasCalled: boolean;
  isPinged: boolean;
}

export class Slot {
  /** Empty for the server's own. */
  readonly key: string;
  /** Calls that have it, which may be waiting for its connection or for an answer to a question. */
  users = 0;
  /** The served tasks among them. */
  readonly tasks = new Set<object>();
  /** Its session has ended, and it is kept for those tasks alone. */
  hasLostSession = false;
  lastUsed = performance.now();
  #held: Held | undefined;
  /** Those that were given up and have not closed. */
  readonly #leaving = new Set<Connection>();
  #starting: Promise<void> | undefined;
  readonly #stop = new AbortController();
  /** Settles when the process that had this place is gone. */
  #vacated: Promise<unknown> | undefined;
  readonly #waiters = new Set<Waiter>();
  /** Why it has no connection. Undefined until it has been lost, or a start has failed. */
  #failure: RpcError | undefined;
  #failures = 0;
  #hasStarted = false;
  #startTime = 0;
  #retry: { timer: NodeJS.Timeout; at: number } | undefined;
  /** Runs while calls wait for a restart. */
  #patience: NodeJS.Timeout | undefined;
  #closing: Promise<void> | undefined;

  /** `owner` is undefined for the server's own slot. Nothing starts before `vacated` has settled. */
  constructor(
    private readonly pool: Connections,
    readonly owner: Owner | undefined,
    vacated?: Promise<unknown>,
  ) {
    this.key = owner?.identity.key ?? '';
    this.#vacated = vacated;
  }

  get connection(): Connection | undefined {
    return this.#held?.connection;
  }

  get isIdle(): boolean {
    return this.users === 0 && !this.pool.subscriptions.has(this.key);
  }

  get #isDown(): boolean {
    return this.#failure !== undefined && this.#patience === undefined;
  }

  /** Callers can have a connection replaced at will, and keep the old one open with a call. */
  get #isCrowded(): boolean {
    return this.#leaving.size > this.pool.setup.config.max_isolated;
  }

  /** Starts it if need be. Rejects if the upstream is down, and if `request` is abandoned. */
  async connected(request?: UpstreamRequest): Promise<Connection> {
    if (this.#held) return this.#held.connection;
    if (this.#closing) throw this.pool.stopped();
    // What the server cannot start for itself, it need not try for each caller.
    const { witness } = this.pool;
    if (witness && witness !== this && witness.#isDown) throw witness.#unavailable();
    if (this.#isCrowded && [...this.#leaving].every(({ running }) => running > 0))
      throw this.pool.full(false);
    if (!this.#retry) this.pool.inScope(() => this.#start());
    if (this.#isDown) throw this.#unavailable();
    return new Promise((resolve, reject) => {
      const waiter = { resolve, reject };
      this.#waiters.add(waiter);
      if (request) request.onAbandon = () => this.#waiters.delete(waiter) && reject(abandoned());
    });
  }

  /** Sends one round. It is sent again only if the upstream has certainly not run it. */
  async send(request: UpstreamRequest, sending?: () => void): Promise<Params> {
    for (let sends = 1; ; sends++) {
      while (!this.#held && !request.abandoned) await this.connected(request);
      if (request.abandoned) throw abandoned();
      const held = this.#held!;
      if (request.call) held.wasCalled = true;
      sending?.();
      try {
        return await held.connection.request(request);
      } catch (error) {
        if (isUnusable(error) && this === this.pool.witness) this.pool.inScope(() => void this.ping());
        // The same connection would refuse it again.
        const mayGetThrough = error instanceof NotDelivered && (!error.refusal || this.#held !== held);
        if (!mayGetThrough || sends === MAX_SENDS) throw error;
      }
    }
  }

  /**
   * A connection finds out by itself that its upstream hangs, once this goes unanswered. One that gets only refusals is
   * kept, since its session may outlast them, and is reported as down until they end.
   */
  async ping(): Promise<void> {
    const held = this.#held;
    if (!held || held.isPinged) return;
    held.isPinged = true;
    const { connection } = held;
    const { status } = this.pool;
    while (this.#held === held) {
      const method = connection.revision.stateless ? 'server/discover' : 'ping';
      const outcome = await this.ask(method, {}).catch((error: unknown) => error);
      if (this.#held !== held) return;
      if (isUnusable(outcome)) status.down(this, outcome);
      else status.up(this, connection);
      await sleep(BACKOFF.waited, undefined, { ref: false });
      if (!isUnusable(outcome)) break;
    }
    held.isPinged = false;
  }

  /** A request of the server's own, within `connect_timeout` once it is connected. */
  async ask(method: string, params: Params): Promise<Params> {
    const { name, config } = this.pool.setup;
    const request: UpstreamRequest = {
      method,
      params,
      call: undefined,
      party: undefined,
      tool: undefined,
      abandoned: false,
      onAbandon: undefined,
    };
    await this.connected();
    const limit = new Limit(name, undefined, config.connect_timeout);
    return limit.race(
      () => this.send(request),
      () => abandon(request),
    );
  }

  /** Fails what still runs or waits. Resolves when its processes are gone, and never rejects. */
  close(reason: EndReason): Promise<void> {
    if (this.#closing) return this.#closing;
    const { connection } = this;
    this.#held = undefined;
    clearTimeout(this.#retry?.timer);
    clearTimeout(this.#patience);
    this.#release((waiter) => waiter.reject(this.pool.stopped()));
    if (connection) {
      this.pool.subscriptions.detach(this.key, connection);
      this.pool.status.ended(reason);
    }
    this.#stop.abort();
    const open = [connection, ...this.#leaving];
    const ends = [...open.map((each) => each?.close()), this.#starting, this.#vacated];
    return (this.#closing = Promise.all(ends.filter((end) => end !== undefined)).then(() => undefined));
  }

  #start(): void {
    this.#starting ??= this.#connect();
  }

  async #connect(): Promise<void> {
    const { pool } = this;
    await this.#vacated;
    while (this.#isCrowded) await Promise.race([...this.#leaving].map(({ closed }) => closed));
    if (this.#closing) return;
    const began = performance.now();
    let held: Held | undefined;
    let lostEarly: RpcError | undefined;
    let connection: Connection | undefined;
    const isRestart = this.#hasStarted;
    this.#hasStarted = true;
    pool.status.started(isRestart ? 'restart' : 'first');
    try {
      connection = await connect({
        ...pool.setup,
        signal: this.#stop.signal,
        known: pool.known,
        owner: this.owner?.call,
        notified: (method, params) => pool.notified(this, method, params),
        gap: () => pool.missed(this),
        lost: (error) => (held ? pool.inScope(() => this.#lose(held!, error)) : (lostEarly = error)),
        spent: () => pool.inScope(() => this.#replace(held!)),
      });
      // So that the updates which a waiting call causes are heard.
      if (!this.#closing) await pool.subscriptions.attach(this.key, connection);
      if (lostEarly ?? this.#closing) throw lostEarly ?? pool.stopped();
    } catch (error) {
      if (connection) pool.subscriptions.detach(this.key, connection);
      await connection?.close();
      return this.#failedToStart(error);
    }
    const since = performance.now();
    held = { connection, since, wasCalled: false, isPinged: false };
    this.#held = held;
    this.#starting = this.#vacated = this.#failure = undefined;
    this.#startTime = since - began;
    clearTimeout(this.#patience);
    this.#patience = undefined;
    pool.connected(this, connection, isRestart);
    this.#release((waiter) => waiter.resolve(connection));
  }

  #failedToStart(thrown: unknown): void {
    const { pool } = this;
    this.#starting = undefined;
    if (this.#closing) return;
    const error =
      thrown instanceof RpcError
        ? thrown
        : frameworkError(Code.ClientConnect, `Cannot connect to ${pool.setup.name}.`, { cause: thrown });
    const isNew = this.#failure === undefined;
    this.#failure = error;
    pool.status.ended('failed_start');
    // A caller's own credentials may be what was refused, and waiting does not mend those.
    const isCallers = pool.isPersonal && !isOutage(error);
    // A caller who comes while a server restarts waits as the others do.
    if (isNew && !pool.setup.isChild) this.#bePatient(pool.restartEnds - performance.now());
    if (isCallers) this.#giveUp(false);
    else if (!this.#patience) this.#giveUp();
    this.#retryLater(isCallers || this.#patience !== undefined);
  }

  /** The connection closes by itself once its requests have ended. */
  #letGo({ connection }: Held, reason: EndReason): void {
    this.#held = undefined;
    this.pool.subscriptions.detach(this.key, connection);
    this.pool.status.ended(reason);
    this.#leaving.add(connection);
    void connection.closed.then(() => this.#leaving.delete(connection));
  }

  #replace(held: Held): void {
    if (this.#held !== held) return;
    this.#letGo(held, 'replaced');
    if (this.pool.isKeptUp(this)) this.#start();
  }

  #lose(held: Held, error: RpcError): void {
    if (this.#held !== held) return;
    const { pool } = this;
    const now = performance.now();
    this.#letGo(held, 'lost');
    this.#failure = error;
    // What is left of a child may hold a lock or a port that the next one needs.
    if (pool.setup.isChild) this.#vacated = held.connection.closed;
    if (now - held.since >= STABLE) this.#failures = 0;
    // One caller's call may be what kills it, so a connection that was called is never left down for long.
    const isWaitedFor = this.#failures < QUICK_RESTARTS || held.wasCalled;
    pool.status.lost(this, error);
    if (isWaitedFor) {
      const wait = Math.min(RESTART_WAIT + 2 * this.#startTime, pool.setup.config.connect_timeout);
      pool.restartEnds = now + wait;
      this.#bePatient(wait);
    } else this.#giveUp();
    this.#retryLater(isWaitedFor);
  }

  #bePatient(wait: number): void {
    if (wait > 0) this.#patience = setTimeout(() => this.#giveUp(), wait);
  }

  /** From now on calls fail at once, until a start succeeds. */
  #giveUp(isOutageOfAll = true): void {
    clearTimeout(this.#patience);
    this.#patience = undefined;
    if (isOutageOfAll) this.pool.status.down(this, this.#failure!);
    else this.pool.status.unproven();
    // After `#retryLater`, so that the error can say when to retry.
    const waiters = [...this.#waiters];
    this.#waiters.clear();
    queueMicrotask(() => waiters.forEach((waiter) => waiter.reject(this.#unavailable())));
  }

  #retryLater(isWaitedFor: boolean): void {
    const longest = BACKOFF[isWaitedFor ? 'waited' : this.pool.setup.isChild ? 'child' : 'http'];
    const isFirstLoss = this.#failures++ === 0 && this.#patience !== undefined;
    const full = isFirstLoss ? 0 : Math.min(BACKOFF.first * 2 ** (this.#failures - 1), longest);
    const delay = full * (0.5 + Math.random() / 2);
    const timer = setTimeout(() => {
      this.#retry = undefined;
      if (this.#waiters.size > 0 || this.pool.isKeptUp(this)) return this.#start();
      // The next call starts it, as if for the first time.
      clearTimeout(this.#patience);
      this.#failure = this.#patience = undefined;
    }, delay);
    this.#retry = { timer: isWaitedFor ? timer : timer.unref(), at: performance.now() + delay };
  }

  #release(tell: (waiter: Waiter) => void): void {
    this.#waiters.forEach(tell);
    this.#waiters.clear();
  }

  /** Without the failure's cause, which was logged once and would be again for each call. */
  #unavailable(): RpcError {
    const failure = this.#failure!;
    const { code, type, grpcStatus, message } = failure;
    if (this.pool.isPersonal && !isOutage(failure)) return new RpcError(code, message, { type, grpcStatus });
    const seconds = Math.max(1, Math.ceil(((this.#retry?.at ?? 0) - performance.now()) / 1000));
    const text = `${this.pool.setup.name} is down, so nothing was sent. Retry in ${seconds} s.`;
    return frameworkError(Code.ClientConnect, `${text} Its last failure: ${messageOf(failure)}`, {
      retryAfter: seconds * 1000,
    });
  }
}

/** Whether it says that the upstream cannot be reached, not that it refuses one request or one caller. */
function isOutage(error: RpcError): boolean {
  if (error instanceof NotDelivered) return error.refusal === undefined || error.refusal >= 502;
  if (error instanceof HttpStatusError) return error.code >= 500;
  const codes: number[] = [Code.ClientConnect, Code.ClientNetwork, Code.ClientTimeout, Code.ClientRoute];
  return codes.includes(error.code);
}

const isUnusable = (error: unknown): error is HttpStatusError =>
  error instanceof HttpStatusError && UNUSABLE.has(error.code);

const abandoned = (): RpcError => frameworkError(Code.Cancelled, 'The call has ended.');
