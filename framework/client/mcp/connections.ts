// The connections of one upstream: the server's own, and those that are kept for callers and sessions.
import { AsyncResource } from 'node:async_hooks';
import type { RunningCall } from '../../call/call.ts';
import type { Context } from '../../call/context.ts';
import type { BackendConfig } from '../../config/config.ts';
import { isPersonal } from '../../config/credential-values.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import { throttled } from '../../log/throttle.ts';
import type { Metrics } from '../../metrics/metrics.ts';
import { every } from '../../runtime/timers.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Opened } from '../backends.ts';
import type { Origin } from '../client-call.ts';
import { NotDelivered } from './channel.ts';
import type { Connection, ConnectionSetup, Dialect, UpstreamRequest } from './connection.ts';
import { Lists } from './lists.ts';
import { identityOf, Owner, type Identity } from './owner.ts';
import { withRounds, type Send } from './rounds.ts';
import { Slot, type EndReason } from './slot.ts';
import { Status } from './status.ts';
import { Subscriptions } from './subscriptions.ts';
import { withTask } from './tasks.ts';

/** A call that began before a reload may call a retired upstream several times. */
const RETIRED_IDLE_TIME = 500;
/** Between pings of a `required` upstream. */
const PROBE_INTERVAL = 10_000;
/** The part of `max_isolated` that one caller's sessions may take. */
const CALLER_SHARE = 3 / 4;
const FORBIDDEN = 403;

type SharedSetup = Pick<ConnectionSetup, 'name' | 'config' | 'logger' | 'isChild' | 'open'>;

export interface Surroundings {
  readonly metrics: Metrics;
  readonly open: Opened;
  outsideAnyCall(): Origin;
}

export class Connections {
  readonly setup: SharedSetup & { refused(method: string): void };
  readonly status: Status;
  readonly lists: Lists;
  readonly subscriptions = new Subscriptions();
  readonly isPersonal: boolean;
  /** Clients that use it and have not been retired. A reload that changes only how calls are made brings another. */
  clients = 0;
  /** The requests that are being relayed, by service. */
  readonly running = new Map<string, number>();
  known: Dialect | undefined;
  /** Until when calls wait for the latest restart, on the clock of `performance.now()`. */
  restartEnds = 0;
  /** Connections are made and ended in the async context that read the file, never in a caller's. */
  readonly #scope = new AsyncResource('BerthUpstream');
  /** The server's own, which callers share unless they are isolated. */
  #own: Slot | undefined;
  readonly #isolated = new Map<string, Slot>();
  /** Isolated slots that are closing and still count, by key. A new slot takes the place of one by waiting for it. */
  readonly #vacating = new Map<string, Promise<void>>();
  readonly #closing = new Set<Promise<void>>();
  /** A connection with no session. It can carry every caller's own credentials, since each request has its own. */
  #stateless: Slot | undefined;
  #sweeper: NodeJS.Timeout | undefined;
  #prober: NodeJS.Timeout | undefined;
  /** The lists whose change was last counted. Several services may follow them. */
  #counted: object | undefined;
  #isRetired = false;
  #hasWarnedOfSharing = false;
  readonly #logEviction: ReturnType<typeof throttled>;

  constructor(
    private readonly backend: BackendConfig,
    setup: SharedSetup,
    private readonly around: Surroundings,
  ) {
    const { name, config, logger } = setup;
    this.isPersonal = isPersonal(backend.credentials);
    this.status = new Status(name, logger, around.metrics, () => this.witness);
    this.setup = { ...setup, refused: (method) => this.status.refusedQuestion(method) };
    this.#logEviction = throttled(
      logger,
      'warn',
      'an idle connection was closed, since max_isolated was reached',
    );
    this.lists = new Lists({
      logger,
      pollInterval: config.poll_interval,
      capabilities: async () => (await this.#ownSlot().connected()).capabilities,
      request: async (method, params) => this.#ownSlot().ask(method, params),
    });
  }

  get name(): string {
    return this.setup.name;
  }

  get counts(): { shared: number; isolated: number } {
    const isolated = [...this.#isolated.values()].filter(({ connection }) => connection).length;
    return { shared: this.#own?.connection ? 1 : 0, isolated };
  }

  inScope<T>(work: () => T): T {
    return this.#scope.runInAsyncScope(work);
  }

  /** The slot that tells how the upstream is for everyone. None does if each caller has its own credentials. */
  get witness(): Slot | undefined {
    return this.isPersonal ? undefined : this.#own;
  }

  /** Sends a request with all its rounds, which keep their connection from being closed. */
  async request(ctx: Context | undefined, request: UpstreamRequest, sending: () => void): Promise<Params> {
    const taken: Slot[] = [];
    let isOver = false;
    // The cancellation of a task may still be on its way afterwards.
    const take = (slot: Slot): Slot =>
      isOver || taken.includes(slot) ? slot : (slot.users++, taken.push(slot), slot);
    let own: Slot | undefined;
    const sendOnOwn: Send = (round) =>
      (own ??= take(this.#keptFor(request.call?.served, this.#slotOf(ctx)))).send(round, sending);
    const send: Send = (round) => {
      if (own || !ctx || !this.#stateless?.connection) return sendOnOwn(round);
      sending();
      // Its next connection would be made as its owner, and might have a session.
      return take(this.#stateless)
        .connection!.request(round)
        .catch((error: unknown) => {
          if (error instanceof NotDelivered && !error.refusal) return sendOnOwn(round);
          throw error;
        });
    };
    try {
      return await withRounds(request, (round) => withTask(round, send));
    } finally {
      isOver = true;
      for (const slot of taken) this.#release(slot);
    }
  }

  /** A task keeps the connection between its calls too, since it may outlast `idle_timeout` and its session. */
  #keptFor(served: RunningCall | undefined, slot: Slot): Slot {
    if (!served?.conversation?.mayBeTask || served.ended || slot.tasks.has(served)) return slot;
    slot.tasks.add(served);
    slot.users++;
    served.onEnd(() => {
      slot.tasks.delete(served);
      this.#release(slot);
    });
    return slot;
  }

  #release(slot: Slot): void {
    slot.lastUsed = performance.now();
    if (--slot.users === 0 && slot.hasLostSession && this.#isolated.get(slot.key) === slot)
      void this.#end(slot, 'session_ended');
  }

  followLists(changed: () => void): () => void {
    this.#counted = this.lists.current;
    return this.inScope(() =>
      this.lists.follow(() => {
        const { current } = this.lists;
        if (this.#counted && this.#counted !== current) this.status.listsChanged();
        this.#counted = current;
        changed();
      }),
    );
  }

  firstFetch(): Promise<void> {
    return Promise.race([this.lists.firstFetch(), this.around.open.stopAsked]);
  }

  keyOf(ctx: Context): string {
    return this.#identityOf(ctx)?.key ?? '';
  }

  async open(ctx: Context | undefined): Promise<void> {
    // A subscriber moves to the client that has replaced it.
    if (this.#isRetired) return;
    try {
      await this.#slotOf(ctx).connected();
    } catch {
      // A failure to connect has been logged, and a refusal counted.
    }
  }

  /** Connects, and from now on finds out by itself if the upstream goes silent. It never rejects. */
  keepUp(): Promise<unknown> {
    return this.inScope(async () => {
      this.#prober ??= every(PROBE_INTERVAL, () => void this.#own?.ping());
      return this.#ownSlot().connected();
    }).catch(() => undefined);
  }

  sessionEnded(scope: string): void {
    // The stateless one carries everyone's calls, and nothing of the session.
    for (const slot of this.#isolated.values()) {
      if (slot.owner!.identity.session !== scope || slot === this.#stateless) continue;
      if (slot.tasks.size > 0) slot.hasLostSession = true;
      else void this.#end(slot, 'session_ended');
    }
  }

  /** It still takes calls, and from now on keeps no connection that has none. */
  retire(): void {
    this.#isRetired = true;
    this.lists.close();
    clearInterval(this.#prober);
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
    if (this.#own || this.#isolated.size > 0) this.#sweepOften();
    this.#sweep();
  }

  /** Resolves when every child is gone. */
  async close(): Promise<void> {
    this.retire();
    clearInterval(this.#sweeper);
    for (const slot of this.#slots()) void this.#end(slot, 'closed');
    await Promise.all(this.#closing);
  }

  stopped(): RpcError {
    const why = this.around.open.stopping ? 'the gateway is stopping' : 'its connection was closed';
    return frameworkError(Code.ClientConnect, `Cannot call ${this.setup.name}: ${why}.`);
  }

  /** Whether a slot reconnects with no call waiting for it. */
  isKeptUp(slot: Slot): boolean {
    return !this.#isRetired && (slot === this.witness || this.subscriptions.has(slot.key));
  }

  connected(slot: Slot, connection: Connection, isBack: boolean): void {
    if (isBack && slot === this.#own) this.lists.stale();
    const { transport, revision } = connection;
    this.known = { transport, revision };
    this.status.up(slot, connection);
    if (connection.lacksSession) this.#warnOfSharing(connection);
    const isCommon = this.isPersonal && revision.stateless && this.setup.config.isolation === 'shared';
    if (isCommon && !this.#stateless?.connection) this.#stateless = slot;
    else if (!isCommon) this.#stateless = undefined;
  }

  /** The lists are those of the server's own connection, so what a caller's says of its own does not count. */
  notified(slot: Slot, method: string, params: Params): void {
    this.subscriptions.notified(slot.key, method, params);
    if (slot === this.#own) this.lists.notified(method);
  }

  missed(slot: Slot): void {
    this.subscriptions.missed(slot.key);
    if (slot === this.#own) this.lists.stale();
  }

  #warnOfSharing({ revision }: Connection): void {
    const { config, logger } = this.setup;
    if (this.#hasWarnedOfSharing || config.isolation === 'shared') return;
    if (this.isPersonal && config.isolation === 'caller') return;
    this.#hasWarnedOfSharing = true;
    const unpin =
      config.revision && revision.stateless ? 'Remove mcp.revision if it has sessions in 2025. ' : '';
    const fix = this.isPersonal
      ? 'Their own credentials keep callers apart, and nothing does their sessions. Set mcp.isolation to shared.'
      : "If it keeps state, send each caller's own credentials, by token exchange or a forwarded header.";
    logger.warn('the upstream gives no session, so mcp.isolation cannot keep its callers apart', {
      revision: revision.name,
      fix: unpin + fix,
    });
  }

  #slots(): Slot[] {
    return [...(this.#own ? [this.#own] : []), ...this.#isolated.values()];
  }

  #ownSlot(): Slot {
    if (this.#own) return this.#own;
    this.#opened();
    return (this.#own = new Slot(this, undefined));
  }

  /** Undefined if `ctx` is served by the server's own connection. Throws if it may not be, and cannot have another. */
  #identityOf(ctx: Context): Identity | undefined {
    const { isolation } = this.setup.config;
    if (isolation === 'shared' && !this.isPersonal) return undefined;
    const identity = identityOf(ctx, this.backend, isolation === 'session');
    // Without isolation, a call with no identity has no credentials of its own to keep apart.
    if (identity === undefined && isolation !== 'shared') throw this.#unidentified();
    return identity;
  }

  #slotOf(ctx: Context | undefined): Slot {
    const identity = ctx && this.#identityOf(ctx);
    if (ctx === undefined || identity === undefined) return this.#ownSlot();
    let slot = this.#isolated.get(identity.key);
    if (slot) slot.owner!.renew(ctx);
    else {
      this.#opened();
      const vacated = this.#placeFor(identity);
      const owner = new Owner(identity, ctx, this.backend, this.around.outsideAnyCall());
      this.#isolated.set(identity.key, (slot = new Slot(this, owner, vacated)));
    }
    return slot;
  }

  /** Makes room for one more, and returns what that must wait for. Throws if there is none. */
  #placeFor({ key, caller }: Identity): Promise<void> | undefined {
    const { max_isolated: max } = this.setup.config;
    const slots = [...this.#isolated.values()];
    const held = new Map<string, number>();
    const callerOf = (slot: Slot): string => slot.owner!.identity.caller;
    for (const slot of slots) held.set(callerOf(slot), (held.get(callerOf(slot)) ?? 0) + 1);
    const own = held.get(caller) ?? 0;
    const hasItsShare = caller !== '' && own >= Math.max(1, Math.floor(max * CALLER_SHARE));

    if (hasItsShare || slots.length >= max) {
      // A caller takes another's only if that one has more, and the one with the most loses first.
      const mayLose = (slot: Slot): boolean =>
        callerOf(slot) === caller || (!hasItsShare && held.get(callerOf(slot))! > own);
      const [victim] = slots
        .filter((slot) => slot.isIdle && mayLose(slot))
        .sort(
          (a, b) =>
            Number(!!a.connection) - Number(!!b.connection) ||
            held.get(callerOf(b))! - held.get(callerOf(a))! ||
            a.lastUsed - b.lastUsed,
        );
      if (victim === undefined) throw this.full(hasItsShare);
      if (victim.connection) this.#logEviction({ caller: victim.owner!.call.caller?.id });
      void this.#end(victim, 'evicted');
    }
    const isFull = this.#isolated.size + this.#vacating.size >= max;
    const [taken] = this.#vacating.has(key) ? [key] : isFull ? this.#vacating.keys() : [];
    if (taken === undefined) return undefined;
    const vacated = this.#vacating.get(taken);
    this.#vacating.delete(taken);
    return vacated;
  }

  #end(slot: Slot, reason: EndReason): Promise<void> {
    const key = slot.owner?.identity.key;
    if (key === undefined) this.#own = undefined;
    else this.#isolated.delete(key);
    const closing: Promise<void> = this.inScope(() =>
      slot.close(reason).then(() => {
        this.#closing.delete(closing);
        if (key !== undefined && this.#vacating.get(key) === closing) this.#vacating.delete(key);
        if (this.#closing.size > 0 || this.#own || this.#isolated.size > 0) return;
        this.around.open.upstreams.delete(this);
        clearInterval(this.#sweeper);
        this.#sweeper = undefined;
      }),
    );
    this.#closing.add(closing);
    if (key !== undefined) this.#vacating.set(key, closing);
    return closing;
  }

  /** Call it before a slot is made. */
  #opened(): void {
    const { open } = this.around;
    if (open.stopping) throw this.stopped();
    open.upstreams.add(this);
    this.#sweepOften();
  }

  #sweepOften(): void {
    const period = Math.min(this.#idleTime / 4, PROBE_INTERVAL);
    this.#sweeper ??= this.inScope(() => every(period, () => this.#sweep()));
  }

  get #idleTime(): number {
    return this.#isRetired ? RETIRED_IDLE_TIME : this.setup.config.idle_timeout;
  }

  #sweep(): void {
    const usedBy = performance.now() - this.#idleTime;
    for (const slot of this.#slots()) {
      const isUnused = this.#isRetired ? slot.users === 0 : slot.isIdle && slot !== this.#own;
      if (isUnused && slot.lastUsed <= usedBy) void this.#end(slot, this.#isRetired ? 'closed' : 'idle');
    }
  }

  #unidentified(): RpcError {
    this.status.refusedCall('no_identity');
    const message =
      `Cannot call ${this.setup.name}: each caller has its own connection to it, ` +
      'and this call has neither an authenticated caller nor a session.';
    return frameworkError(FORBIDDEN, message, { grpcStatus: 'PERMISSION_DENIED' });
  }

  full(hasItsShare: boolean): RpcError {
    this.status.refusedCall('max_isolated');
    const which = hasItsShare ? 'that one caller may have' : 'that callers may have';
    const message = `Cannot call ${this.setup.name}: all the connections ${which} are in use. Retry in 5 s.`;
    return frameworkError(Code.ClientOverload, message, { retryAfter: 5000 });
  }
}
