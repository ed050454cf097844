import { randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { ownerOf } from '../../auth/authenticator.ts';
import type { Caller } from '../../auth/caller.ts';
import type { ClientInfo, ClientLogLevel } from '../../call/context.ts';
import type { McpConfig } from '../../config/schema/mcp.ts';
import { every, within } from '../../runtime/timers.ts';
import { LONGEST_HOLD, type Fields, type Table } from '../../store/store.ts';
import type { Endpoint } from '../endpoint.ts';
import { invalidRequest, sessionNotFound } from '../../transport/mcp/errors.ts';
import { ASSUMED, REVISIONS, type Revision } from '../../transport/mcp/revisions.ts';
import { describeClient, MAX_SUBSCRIPTIONS, refuseMoreSubscriptions, type Session } from '../session.ts';
import type { Reader } from '../updates/reader.ts';
import { UpdateQueue } from '../updates/update-queue.ts';
import type { PushStreams } from './push-streams.ts';

// A session's record, in format version 1:
//   v          "1"
//   revision   as negotiated
//   client     ClientInfo as JSON
//   owner      the caller who opened it, or empty
//   level      the log level that the client set
//   sub:<uri>  one for each subscription
//   til:<uri>  for a subscription that the caller could not read when it was last checked: the number of the last
//              change that it may be told of, or 0. A replica that does not check leaves it alone
//   get:<id>   one for each GET stream, with its rank; the highest gets the notifications
export const SUBSCRIPTION = 'sub:';
export const ENTITLEMENT = 'til:';
export const GET_STREAM = 'get:';

const SESSION_ID = /^[\w-]{32}$/;
/** What a request needs. The fields of subscriptions and streams can be a thousand times as large. */
const REQUEST_FIELDS = ['v', 'revision', 'client', 'owner', 'level'];
/** One that is written as its subscription ends stays until the session does. */
const ENTITLEMENTS = { prefix: ENTITLEMENT, max: 2 * MAX_SUBSCRIPTIONS };
/** How long one is tried in the background, and how long a request to subscribe waits for the store to take it. */
const ENTITLE = { tryFor: 30_000, answerAfter: 1000 };
const SUBSCRIPTIONS = { prefix: SUBSCRIPTION, max: MAX_SUBSCRIPTIONS };
/**
 * A busy session is held for twice as long as it has been busy, within these bounds, and again halfway through. So a
 * hold soon lapses after a short call, a lasting stream costs few writes, and no replica has to release one.
 */
const HOLD = { least: 4000, most: LONGEST_HOLD };
const LOOK_INTERVAL = 1000;

interface Busy {
  readonly since: number;
  /** When to hold it again. 0 until it has been held. */
  due: number;
}

const frozen = (_: string, value: unknown): unknown => Object.freeze(value);

/** A session as one request sees it. Any replica can make this from the record. */
export class StoredSession implements Session {
  #client: ClientInfo | undefined;

  constructor(
    private readonly sessions: StoredSessions,
    readonly scope: string,
    /** May lack the fields of subscriptions and streams. */
    public record: Readonly<Fields>,
  ) {}

  get revision(): Revision {
    return REVISIONS.get(this.record['revision']!) ?? ASSUMED;
  }

  get client(): ClientInfo {
    const stored = this.record['client'];
    return (this.#client ??= stored
      ? this.sessions.clients.memo(stored)
      : describeClient(this.revision, undefined, undefined));
  }

  get level(): ClientLogLevel | undefined {
    return this.record['level'] as ClientLogLevel | undefined;
  }

  get isStored(): boolean {
    return 'v' in this.record;
  }

  async initialize(revision: Revision, client: ClientInfo): Promise<void> {
    if (this.isStored) throw invalidRequest('The session is initialized already.');
    const record = { ...this.record, v: '1', revision: revision.name, client: JSON.stringify(client) };
    await this.sessions.table.create(this.scope, record);
    this.record = record;
    this.#client = client;
  }

  async setLevel(level: ClientLogLevel): Promise<void> {
    if (!(await this.sessions.table.update(this.scope, { level }))) throw sessionNotFound();
  }

  watch(uri: string, reader: Reader): void {
    this.sessions.pushes.watch(this.scope, uri, reader);
  }

  untilWatched(uri: string): Promise<void> {
    return this.sessions.pushes.untilWatched(this.scope, uri);
  }

  async setSubscribed(uri: string, subscribed: boolean, guarded = false): Promise<void> {
    await this.sessions.change(this.scope, {
      [SUBSCRIPTION + uri]: subscribed ? '1' : undefined,
      [ENTITLEMENT + uri]: guarded ? '0' : undefined,
    });
  }

  async checkSubscription(uri: string, reader: Reader): Promise<void> {
    const { sessions, scope } = this;
    let saved: Promise<unknown> | undefined;
    const updates = new UpdateQueue(sessions.endpoint, {
      entitlements: { get: () => 0, set: (_, until) => (saved = sessions.entitle(scope, uri, () => until)) },
      reader: () => reader,
      isSubscribed: () => true,
      send: () => undefined,
    });
    await updates.subscribed([uri]);
    if (!updates.isIdle) setTimeout(() => updates.close(), ENTITLE.tryFor).unref();
    if (saved) await within(ENTITLE.answerAfter, saved);
  }
}

/** The sessions of Streamable HTTP. They live in the store, and a replica holds nothing for an idle one. */
export class StoredSessions {
  /** Most sessions come from a few programs, whose descriptions need not be parsed for every call. */
  readonly clients = new LRUCache<string, ClientInfo>({
    max: 64,
    memoMethod: (json) => JSON.parse(json, frozen) as ClientInfo,
  });
  /** Set as they are made. */
  pushes!: PushStreams;
  readonly #busy = new Map<string, Busy>();
  #gone: ((scope: string) => void) | undefined;
  #opened: { limits: McpConfig['sessions']; table: Table } | undefined;
  #renewal: NodeJS.Timeout | undefined;

  constructor(readonly endpoint: Endpoint) {
    const { service } = endpoint;
    service.app.metrics.sample('berth_mcp_sessions', { service: service.name, transport: 'streamable' }, () =>
      this.table.size(),
    );
  }

  get table(): Table {
    const { service, config, relay } = this.endpoint;
    const limits = config.sessions;
    if (this.#opened?.limits === limits) return this.#opened.table;
    const table = service.store.table(`sessions:${service.name}`, {
      ttl: limits.idle,
      max: limits.max,
      owner: 'owner',
      maxPerOwner: limits.max_per_caller,
      evicted: (scope) => void relay.send({ v: 1, type: 'ended', scope }).catch(() => undefined),
    });
    this.#opened = { limits, table };
    return table;
  }

  /** A session that its `initialize` will store. */
  fresh(caller: Caller | undefined): StoredSession {
    return new StoredSession(this, randomBytes(24).toString('base64url'), { owner: ownerOf(caller) });
  }

  /** Another caller's session is as absent as an unknown one. */
  async find(id: string | string[] | undefined, caller: Caller | undefined): Promise<StoredSession> {
    const record =
      typeof id === 'string' && SESSION_ID.test(id) ? await this.table.get(id, REQUEST_FIELDS) : undefined;
    if (record?.['owner'] === ownerOf(caller)) return new StoredSession(this, id as string, record);
    this.endpoint.service.metrics.rejected('session');
    throw id
      ? sessionNotFound()
      : invalidRequest('The Mcp-Session-Id header is missing. Send initialize to get one.');
  }

  /** Writes fields that the holders of the session's streams depend on, and tells them. */
  async change(scope: string, fields: Record<string, string | undefined>): Promise<void> {
    const outcome = await this.table.update(scope, fields, SUBSCRIPTIONS);
    if (!outcome) throw sessionNotFound();
    if (outcome === 'full') refuseMoreSubscriptions(MAX_SUBSCRIPTIONS);
    await this.endpoint.relay.send({ v: 1, type: 'changed', scope });
  }

  /** Records the last change of `uri` that the session may be told of. It tries for a while, and never rejects. */
  entitle(scope: string, uri: string, until: () => number): Promise<boolean> {
    const { writes, relay } = this.endpoint;
    const write = async (): Promise<void> => {
      const fields = { [ENTITLEMENT + uri]: until() === Infinity ? undefined : String(until()) };
      if ((await this.table.update(scope, fields, ENTITLEMENTS)) === true)
        await relay.send({ v: 1, type: 'changed', scope });
    };
    const written = writes.retry(write, uri.length, (waited) => waited < ENTITLE.tryFor && !writes.isClosing);
    writes.finishBeforeClosing(written);
    return written;
  }

  async end(scope: string): Promise<void> {
    await this.table.delete(scope);
    await this.endpoint.relay.send({ v: 1, type: 'ended', scope });
  }

  /** Puts the session behind idle ones when room is made. It does not wait, and may be called often. */
  markBusy(scope: string): void {
    if (!SESSION_ID.test(scope)) return;
    const now = performance.now();
    const busy = this.#busy.get(scope) ?? { since: now, due: 0 };
    this.#busy.set(scope, busy);
    if (busy.due <= now) void this.#hold(scope, busy);
  }

  /**
   * A running call or an open stream counts as activity: `inUse` names such sessions. One that is in use at two looks
   * in a row is held, which also renews it.
   */
  keepAlive(inUse: () => Iterable<string>, gone: (scope: string) => void): void {
    this.#gone = gone;
    let holding = false;
    const look = async (): Promise<void> => {
      const now = performance.now();
      const scopes = new Set(inUse());
      const due: [string, Busy][] = [];
      for (const [scope, busy] of this.#busy) {
        if (busy.due > now) continue;
        if (scopes.has(scope)) due.push([scope, busy]);
        else this.#busy.delete(scope);
      }
      for (const scope of scopes) {
        if (!this.#busy.has(scope) && SESSION_ID.test(scope)) this.#busy.set(scope, { since: now, due: 0 });
      }
      if (holding) return;
      holding = true;
      while (due.length > 0) {
        const answered = await Promise.all(due.splice(0, 200).map((each) => this.#hold(...each)));
        if (answered.includes(false)) break;
      }
      holding = false;
    };
    const schedule = (): void => {
      clearInterval(this.#renewal);
      // A request may now renew a session for less time than there is until its next hold.
      for (const busy of this.#busy.values()) busy.due = 0;
      const interval = Math.ceil(Math.min(this.endpoint.config.sessions.idle / 4, LOOK_INTERVAL));
      this.#renewal = every(interval, () => void look());
    };
    schedule();
    this.endpoint.onChange(({ sessions }) => sessions.idle, schedule);
  }

  close(): void {
    clearInterval(this.#renewal);
  }

  /** Returns whether the store answered. */
  async #hold(scope: string, busy: Busy): Promise<boolean> {
    const now = performance.now();
    const duration = Math.min(Math.max(HOLD.least, 2 * (now - busy.since)), HOLD.most);
    busy.due = now + Math.min(duration / 2, this.endpoint.config.sessions.idle / 4);
    try {
      if (!(await this.table.hold(scope, duration))) this.#gone?.(scope);
      return true;
    } catch {
      busy.due = Math.min(busy.due, now + HOLD.least / 2);
      return false;
    }
  }
}
