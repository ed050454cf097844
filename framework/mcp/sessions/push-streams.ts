import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { IncomingRequest } from '../../call/request.ts';
import { messageOf } from '../../errors/rpc-error.ts';
import { concerns, UNNUMBERED, type Change } from '../../method/changes.ts';
import { within } from '../../runtime/timers.ts';
import type { Fields } from '../../store/store.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import type { Endpoint } from '../endpoint.ts';
import { noRoomToSubscribe, sessionNotFound } from '../../transport/mcp/errors.ts';
import type { Subscriber } from '../fan-out.ts';
import { noticeOf, subjectOf } from '../notices.ts';
import { EventStream } from '../transports/event-stream.ts';
import { currentReader, type Reader } from '../updates/reader.ts';
import { UpdateQueue } from '../updates/update-queue.ts';
import { StoredEntitlements } from './stored-entitlements.ts';
import { GET_STREAM, SUBSCRIPTION, type StoredSession, type StoredSessions } from './stored-sessions.ts';

const EVENT_ID = /^g\.([\w-]{8})\.(\d{1,16})$/;
/** A killed replica leaves its streams in the record, so the oldest are dropped from it. */
const MAX_LISTED = 32;
const SESSIONS_READ_AT_ONCE = 200;
const TIME_TO_READ = 2000;
const TIME_TO_UNLIST = 30_000;
/** How long upstreams' resources stay watched for a session that has no stream here, unless its `idle` is less. */
const LINGER = 60_000;
const READ = { tries: 3, pause: 100 };

interface PushStream {
  readonly id: string;
  readonly events: EventStream;
  /** Its token may have fewer scopes than the one that subscribed, and a reload renews its caller. */
  readonly incoming: IncomingRequest;
  readonly reader: () => Reader;
  /** The newest change that it has been considered for. */
  position: number;
  /** Set while it is sent what it missed. The changes since then wait here, one for each list or resource. */
  held: Map<string, Change> | undefined;
  /** The position in the last event id that it was sent. */
  resumesAt: number;
  /** Undefined if no update of the service is checked. */
  updates?: UpdateQueue;
}

/** The GET streams of one session on this replica. It has none while it lingers. */
interface Holder {
  readonly streams: PushStream[];
  readonly subscriber: Subscriber;
  /** The id of the session's newest stream, on any replica. */
  newest: string | undefined;
  entitlements?: StoredEntitlements;
  /** That of its latest stream, or of a request to subscribe while it has none. */
  reader: () => Reader;
  lingering?: NodeJS.Timeout | undefined;
}

/** It keeps nothing of a stream that has closed. */
const settled = (reader: Reader) => (): Reader => reader;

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
  /** The sessions whose record must be read again. */
  readonly #stale = new Set<string>();
  /** The read that will take those. */
  #nextRead: Promise<void> | undefined;
  #lastRead: Promise<void> = Promise.resolve();

  constructor(
    private readonly endpoint: Endpoint,
    private readonly sessions: StoredSessions,
  ) {
    endpoint.relay.onNotice = (scope, text) => {
      const holder = this.#holders.get(scope);
      const stream = holder?.streams.find(({ id }) => id === holder.newest);
      stream?.events.send(text);
      return stream !== undefined;
    };
    sessions.pushes = this;
    endpoint.relay.onSession = (scope, ended) => {
      if (ended) return this.end(scope!);
      for (const each of scope === undefined ? this.#holders.keys() : [scope]) {
        if (this.#holders.has(each)) void this.#reread(each);
      }
    };
  }

  scopes(): Iterable<string> {
    return [...this.#holders].flatMap(([scope, { streams }]) => (streams.length > 0 ? scope : []));
  }

  end(scope: string): void {
    const holder = this.#holders.get(scope);
    if (holder === undefined) return;
    this.#drop(scope, holder);
    for (const { events } of holder.streams.slice()) events.end();
  }

  /** For a session that is about to subscribe to an upstream's resource. Its stream may be elsewhere, or yet to come. */
  watch(scope: string, uri: string, reader: Reader): void {
    const holder = this.#holderOf(scope, () => reader);
    if (holder.streams.length === 0) {
      holder.reader = () => reader;
      this.#linger(scope, holder);
    }
    const had = holder.subscriber.uris.has(uri);
    if (!holder.subscriber.subscribe(uri)) throw noRoomToSubscribe();
    // It has been tried. The record decides what is watched, and may yet refuse it.
    if (!had) holder.subscriber.unsubscribe(uri);
  }

  async untilWatched(scope: string, uri: string): Promise<void> {
    await within(TIME_TO_READ, this.#lastRead);
    await this.#holders.get(scope)?.subscriber.upstreams?.inPlace([uri]);
  }

  async open(exchange: Exchange, session: StoredSession, lastEventId: string | undefined): Promise<void> {
    const { endpoint, sessions } = this;
    const { config, service } = endpoint;
    const { scope } = session;
    const id = randomBytes(6).toString('base64url');
    const began = performance.now();
    const record = await sessions.table.get(scope);
    if (record === undefined) throw sessionNotFound();
    const listed = ranked(record);
    const [, resumedId, resumedAt] = (config.resume.enabled && EVENT_ID.exec(lastEventId ?? '')) || [];
    // While another stream has been the newest, the notifications went there and none was missed. Of one that is not
    // held here, that is not known: a GET that failed may have left it in the record.
    const newest = listed[0]?.id;
    const superseded =
      newest !== resumedId && this.#holders.get(scope)?.streams.some((other) => other.id === newest);
    const replays = resumedAt !== undefined && !superseded;
    const position = replays ? Number(resumedAt) : service.changes.position;

    const outdated = listed.filter((other, i) => other.id === resumedId || i >= MAX_LISTED - 1);
    const fields = Object.fromEntries(outdated.map((other) => [GET_STREAM + other.id, undefined]));
    const unlist = (): void => this.#unlist(scope, id);
    try {
      await sessions.change(scope, { ...fields, [GET_STREAM + id]: String((listed[0]?.rank ?? 0) + 1) });
    } catch (error) {
      unlist();
      throw error;
    }
    if (exchange.closed) return unlist();

    const events = new EventStream(exchange, endpoint);
    const held = position < service.changes.position ? new Map<string, Change>() : undefined;
    const stream: PushStream = {
      id,
      events,
      incoming: exchange.incoming,
      reader: currentReader(exchange.incoming, session.client, scope),
      position,
      held,
      resumesAt: position,
    };
    const holder = this.#holderOf(scope, stream.reader);
    holder.reader = stream.reader;
    clearTimeout(holder.lingering);
    if (endpoint.readChecks.needed) {
      stream.updates = new UpdateQueue(endpoint, {
        entitlements: (holder.entitlements ??= new StoredEntitlements(sessions, scope)),
        reader: stream.reader,
        isSubscribed: (uri) => holder.subscriber.uris.has(uri),
        send: (change, resumesAt) => this.#send(stream, change, resumesAt),
      });
    }
    holder.streams.push(stream);
    const read = this.#reread(scope);
    sessions.markBusy(scope);
    const release = endpoint.holdStream('get', exchange.incoming, () => events.end());
    events.onClose = () => {
      release();
      stream.updates?.close();
      holder.streams.splice(holder.streams.indexOf(stream), 1);
      holder.reader = holder.streams.at(-1)?.reader ?? settled(holder.reader());
      if (holder.streams.length === 0) {
        if (holder.subscriber.upstreams?.size) this.#linger(scope, holder);
        else this.#drop(scope, holder);
      }
      unlist();
    };
    if (holder.streams.length > config.sessions.max_streams) holder.streams[0]!.events.end();
    if (config.resume.enabled && session.revision.primingEvents) events.prime(`g.${id}.${position}`);

    void read.then(() => {
      const { upstreams } = holder.subscriber;
      upstreams?.renew();
      if (replays) upstreams?.replay(position, began);
    });
    if (held === undefined) return;
    // A stream that cannot catch up is ended, so that its client reconnects from where it was.
    await read;
    const missed = await service.changes.since(position).catch(() => events.end());
    stream.held = undefined;
    for (const change of [...(missed ?? []), ...held.values()].sort((a, b) => a.seq - b.seq)) {
      if ('uri' in change ? holder.subscriber.uris.has(change.uri) : concerns(change, service.name))
        this.#deliver(holder, change);
    }
  }

  #holderOf(scope: string, reader: () => Reader): Holder {
    const holder: Holder = this.#holders.get(scope) ?? {
      streams: [],
      subscriber: this.endpoint.fanOut.add(
        (change) => this.#deliver(holder, change),
        () => holder.reader(),
        () => holder.streams.some(({ id }) => id === holder.newest),
      ),
      newest: undefined,
      reader,
    };
    this.#holders.set(scope, holder);
    return holder;
  }

  /** Reading a record renews it, so the session's end is not looked for. */
  #linger(scope: string, holder: Holder): void {
    clearTimeout(holder.lingering);
    const time = Math.min(LINGER, this.endpoint.config.sessions.idle);
    holder.lingering = setTimeout(() => this.#drop(scope, holder), time).unref();
  }

  #drop(scope: string, holder: Holder): void {
    clearTimeout(holder.lingering);
    if (this.#holders.get(scope) === holder) this.#holders.delete(scope);
    holder.subscriber.close();
  }

  /** A stream that stayed in the record would take the notifications from the session's older ones. */
  #unlist(scope: string, id: string): void {
    const { writes, relay } = this.endpoint;
    const write = async (): Promise<void> => {
      if (await this.sessions.table.update(scope, { [GET_STREAM + id]: undefined }))
        await relay.send({ v: 1, type: 'changed', scope });
    };
    writes.finishBeforeClosing(
      writes.retry(write, 0, (waited) => waited < TIME_TO_UNLIST && !writes.isClosing),
    );
  }

  /** Changes wait for the read, since the session may have subscribed to them. It never rejects. */
  #reread(scope: string): Promise<void> {
    this.#stale.add(scope);
    if (this.#nextRead === undefined) {
      this.#nextRead = this.#lastRead = this.#lastRead.then(async () => {
        const scopes = [...this.#stale];
        this.#stale.clear();
        this.#nextRead = undefined;
        while (scopes.length > 0)
          await Promise.all(scopes.splice(0, SESSIONS_READ_AT_ONCE).map((each) => this.#read(each)));
      });
      this.endpoint.fanOut.waitFor(this.#nextRead);
    }
    return this.#nextRead;
  }

  async #read(scope: string): Promise<void> {
    const { service } = this.endpoint;
    let record: Readonly<Fields> | undefined;
    // Streams outlast an outage. Nothing is held up meanwhile, since no change can come.
    for (let failures = 0; this.#holders.has(scope) && failures < READ.tries; await sleep(READ.pause)) {
      try {
        record = await this.sessions.table.get(scope);
        break;
      } catch {
        if (service.store.healthy || service.pipeline.closed) failures++;
      }
    }
    const holder = this.#holders.get(scope);
    if (record === undefined || holder === undefined) return this.end(scope);
    const { subscriber } = holder;
    holder.newest = ranked(record)[0]?.id;
    holder.entitlements?.read(record);
    for (const uri of subscriber.uris) {
      if (SUBSCRIPTION + uri in record) continue;
      subscriber.unsubscribe(uri);
      for (const { updates } of holder.streams) updates?.unsubscribed(uri);
    }
    const added = Object.keys(record)
      .flatMap((field) => (field.startsWith(SUBSCRIPTION) ? field.slice(SUBSCRIPTION.length) : []))
      .filter((uri) => !subscriber.uris.has(uri));
    for (const uri of added) {
      try {
        if (subscriber.subscribe(uri)) continue;
      } catch (error) {
        service.logger.warn('a stream cannot watch a resource of an upstream', { error: messageOf(error) });
        continue;
      }
      // Its client reconnects, perhaps to a replica that has room.
      service.logger.warn('ended a stream whose subscriptions there is no room for');
      return this.end(scope);
    }
    if (holder.streams.length > 0) void subscriber.upstreams?.inPlace(added);
  }

  #deliver(holder: Holder, change: Change): void {
    const stream = holder.streams.find(({ id }) => id === holder.newest);
    if (stream === undefined) return;
    if (change.seq === UNNUMBERED) return this.#send(stream, change, 0);
    if (change.seq <= stream.position) return;
    if (stream.held) return void stream.held.set(subjectOf(change), change);
    stream.position = change.seq;
    if (stream.updates) stream.updates.add(change);
    else this.#send(stream, change, change.seq);
  }

  /** An event that overtakes another has no id, so a client that resumes misses neither. */
  #send(stream: PushStream, change: Change, resumesAt: number): void {
    const { catalog, config } = this.endpoint;
    const notice = noticeOf(change, catalog, stream.incoming.caller);
    if (notice === undefined) return;
    const hasId = config.resume.enabled && resumesAt > stream.resumesAt;
    if (hasId) stream.resumesAt = resumesAt;
    stream.events.send(notice, hasId ? `g.${stream.id}.${resumesAt}` : undefined);
  }
}
