import { randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { ownerOf } from '../../auth/authenticator.ts';
import type { Caller } from '../../auth/caller.ts';
import type { ClientInfo, ClientLogLevel } from '../../call/context.ts';
import { every } from '../../runtime/timers.ts';
import type { Fields, Table } from '../../store/store.ts';
import type { Endpoint } from '../endpoint.ts';
import { invalidRequest, sessionNotFound } from '../errors.ts';
import { ASSUMED, REVISIONS, type Revision } from '../revisions.ts';
import { describeClient, refuseMoreSubscriptions, type Session } from '../session.ts';

// A session's record, in format version 1:
//   v          "1"
//   revision   as negotiated
//   client     ClientInfo as JSON
//   owner      the caller who opened it, or empty
//   level      the log level that the client set
//   sub:<uri>  one for each subscription
//   get:<id>   one for each GET stream, with its rank; the highest gets the notifications
export const SUBSCRIPTION = 'sub:';
export const GET_STREAM = 'get:';

const SESSION_ID = /^[\w-]{32}$/;

const frozen = (_: string, value: unknown): unknown => Object.freeze(value);

/** A session as one request sees it. Any replica can make this from the record. */
export class StoredSession implements Session {
  #client: ClientInfo | undefined;

  constructor(
    private readonly sessions: StoredSessions,
    readonly scope: string,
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

  async setSubscribed(uri: string, subscribed: boolean): Promise<void> {
    const field = SUBSCRIPTION + uri;
    if (subscribed && !(field in this.record)) {
      refuseMoreSubscriptions(
        Object.keys(this.record).filter((name) => name.startsWith(SUBSCRIPTION)).length,
      );
    }
    await this.sessions.change(this.scope, { [field]: subscribed ? '1' : undefined });
  }
}

/** The sessions of Streamable HTTP. They live in the store, and a replica holds nothing for an idle one. */
export class StoredSessions {
  /** Most sessions come from a few programs, whose descriptions need not be parsed for every call. */
  readonly clients = new LRUCache<string, ClientInfo>({
    max: 64,
    memoMethod: (json) => JSON.parse(json, frozen) as ClientInfo,
  });
  #table: Table | undefined;
  #renewal: NodeJS.Timeout | undefined;

  constructor(private readonly endpoint: Endpoint) {
    const { service } = endpoint;
    service.app.metrics.sample('berth_mcp_sessions', { service: service.name, transport: 'streamable' }, () =>
      this.table.size(),
    );
  }

  get table(): Table {
    const { service, config } = this.endpoint;
    return (this.#table ??= service.store.table(`sessions:${service.name}`, {
      ttl: config.sessions.idle,
      max: config.sessions.max,
    }));
  }

  /** A session that its `initialize` will store. */
  fresh(caller: Caller | undefined): StoredSession {
    return new StoredSession(this, randomBytes(24).toString('base64url'), { owner: ownerOf(caller) });
  }

  /** Another caller's session is as absent as an unknown one. */
  async find(id: string | string[] | undefined, caller: Caller | undefined): Promise<StoredSession> {
    const record = typeof id === 'string' && SESSION_ID.test(id) ? await this.table.get(id) : undefined;
    if (record?.['owner'] === ownerOf(caller)) return new StoredSession(this, id as string, record);
    this.endpoint.service.metrics.rejected('session');
    throw id
      ? sessionNotFound()
      : invalidRequest('The Mcp-Session-Id header is missing. Send initialize to get one.');
  }

  /** Writes fields that the holders of the session's streams depend on, and tells them. */
  async change(scope: string, fields: Record<string, string | undefined>): Promise<void> {
    if (!(await this.table.update(scope, fields))) throw sessionNotFound();
    await this.endpoint.relay.send({ v: 1, type: 'changed', scope });
  }

  async end(scope: string): Promise<void> {
    await this.table.delete(scope);
    await this.endpoint.relay.send({ v: 1, type: 'ended', scope });
  }

  /** A running call or an open stream counts as activity: `inUse` names such sessions, and they are renewed. */
  keepAlive(inUse: () => Iterable<string>, gone: (scope: string) => void): void {
    const renew = async (): Promise<void> => {
      const scopes = [...new Set(inUse())].filter((scope) => SESSION_ID.test(scope));
      while (scopes.length > 0) {
        await Promise.all(
          scopes.splice(0, 200).map(async (scope) => (await this.table.get(scope)) ?? gone(scope)),
        );
      }
    };
    const interval = Math.ceil(Math.min(this.endpoint.config.sessions.idle / 3, 600_000));
    this.#renewal = every(interval, () => void renew().catch(() => undefined));
  }

  close(): void {
    clearInterval(this.#renewal);
  }
}
