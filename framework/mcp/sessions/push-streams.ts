import { randomBytes } from 'node:crypto';
import type { Caller } from '../../auth/caller.ts';
import type { Change } from '../../method/changes.ts';
import type { Fields } from '../../store/store.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import type { Endpoint } from '../endpoint.ts';
import { noticeOf } from '../notices.ts';
import { EventStream } from '../transports/event-stream.ts';
import { GET_STREAM, SUBSCRIPTION, type StoredSession, type StoredSessions } from './stored-sessions.ts';

const EVENT_ID = /^g\.([\w-]{8})\.(\d{1,16})$/;
/** A killed replica leaves its streams in the record, so the oldest are dropped from it. */
const MAX_LISTED = 32;

interface PushStream {
  readonly id: string;
  readonly events: EventStream;
  /** Its token may have fewer scopes than the one that subscribed. */
  readonly caller: Caller | undefined;
  /** The newest change that it has been considered for. */
  position: number;
}

/** The GET streams of one session on this replica. */
interface Holder {
  readonly streams: PushStream[];
  record: Readonly<Fields>;
  stale: boolean;
  /** Keeps deliveries in order while the record is being read. */
  queue: Promise<void>;
}

function ranked(record: Readonly<Fields>): { id: string; rank: number }[] {
  return Object.keys(record)
    .filter((field) => field.startsWith(GET_STREAM))
    .map((field) => ({ id: field.slice(GET_STREAM.length), rank: Number(record[field]) }))
    .sort((a, b) => b.rank - a.rank || (a.id < b.id ? -1 : 1));
}

/**
 * The GET streams of sessions. A notification goes to a session's newest stream, wherever that is held. An event's
 * id is its place in the server's feed of changes, so any replica can resume from it.
 */
export class PushStreams {
  readonly #holders = new Map<string, Holder>();

  constructor(
    private readonly endpoint: Endpoint,
    private readonly sessions: StoredSessions,
  ) {
    endpoint.service.changes.listen((change) => {
      for (const [scope, holder] of this.#holders)
        this.#enqueue(holder, () => this.#deliver(scope, holder, change));
    });
    endpoint.relay.onSession = (scope, ended) => {
      if (ended) return this.end(scope!);
      for (const holder of scope === undefined ? this.#holders.values() : [this.#holders.get(scope)]) {
        if (holder) holder.stale = true;
      }
    };
  }

  scopes(): Iterable<string> {
    return this.#holders.keys();
  }

  end(scope: string): void {
    for (const { events } of this.#holders.get(scope)?.streams.slice() ?? []) events.end();
  }

  async open(exchange: Exchange, session: StoredSession, lastEventId: string | undefined): Promise<void> {
    const { endpoint, sessions } = this;
    const { config, service } = endpoint;
    const { scope } = session;
    const id = randomBytes(6).toString('base64url');
    const listed = ranked(session.record);
    const [, resumedId, resumedAt] = (config.resume.enabled && EVENT_ID.exec(lastEventId ?? '')) || [];
    // While another stream has been the newest, the notifications went there and none was missed.
    const replays = resumedAt !== undefined && (listed.length === 0 || listed[0]!.id === resumedId);
    const position = replays ? Number(resumedAt) : service.changes.position;

    const outdated = listed.filter((other, i) => other.id === resumedId || i >= MAX_LISTED - 1);
    const fields = Object.fromEntries(outdated.map((other) => [GET_STREAM + other.id, undefined]));
    await sessions.change(scope, { ...fields, [GET_STREAM + id]: String((listed[0]?.rank ?? 0) + 1) });
    const unlist = (): void =>
      endpoint.finishBeforeClosing(
        sessions.change(scope, { [GET_STREAM + id]: undefined }).catch(() => undefined),
      );
    if (exchange.closed) return unlist();

    const events = new EventStream(exchange, endpoint);
    const stream: PushStream = { id, events, caller: exchange.incoming.caller, position };
    const holder = this.#holders.get(scope) ?? {
      streams: [],
      record: session.record,
      stale: true,
      queue: Promise.resolve(),
    };
    holder.stale = true;
    holder.streams.push(stream);
    this.#holders.set(scope, holder);
    const release = endpoint.holdStream(
      'get',
      exchange.incoming,
      () => events.end(),
      exchange.incoming.caller,
    );
    events.onClose = () => {
      release();
      holder.streams.splice(holder.streams.indexOf(stream), 1);
      if (holder.streams.length === 0) this.#holders.delete(scope);
      unlist();
    };
    if (holder.streams.length > config.sessions.max_streams) holder.streams[0]!.events.end();
    if (config.resume.enabled && session.revision.primingEvents) events.prime(`g.${id}.${position}`);

    if (position >= service.changes.position) return;
    this.#enqueue(holder, async () => {
      for (const change of await service.changes.since(position)) await this.#deliver(scope, holder, change);
    });
  }

  #enqueue(holder: Holder, work: () => Promise<void>): void {
    // A stream that cannot catch up is ended, so that its client reconnects from where it was.
    holder.queue = holder.queue
      .then(work)
      .catch(() => holder.streams.slice().forEach(({ events }) => events.end()));
  }

  async #deliver(scope: string, holder: Holder, change: Change): Promise<void> {
    if (holder.stale) {
      holder.stale = false;
      const record = await this.sessions.table.get(scope);
      if (record === undefined) return this.end(scope);
      holder.record = record;
    }
    const newest = ranked(holder.record)[0]?.id;
    const stream = holder.streams.find(({ id }) => id === newest);
    if (stream === undefined || change.seq <= stream.position) return;
    stream.position = change.seq;
    const { catalog, config } = this.endpoint;
    const notice = noticeOf(change, catalog, stream.caller, (uri) => SUBSCRIPTION + uri in holder.record);
    const { enabled } = config.resume;
    if (notice) stream.events.send(notice, enabled ? `g.${stream.id}.${change.seq}` : undefined);
  }
}
