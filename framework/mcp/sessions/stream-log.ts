// The events of a call's stream, kept in the store so that a client can resume it on any replica.
import { hash, randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { McpConfig } from '../../config/schema/mcp.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { every, within } from '../../runtime/timers.ts';
import type { Entry, FeedLimits } from '../../store/store.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import type { Endpoint } from '../endpoint.ts';
import { invalidRequest } from '../../transport/mcp/errors.ts';
import { errorText, type Id } from '../../transport/mcp/messages.ts';
import { isNotice, type SendKind } from '../operation.ts';
import type { Session } from '../session.ts';
import { EventStream } from '../transports/event-stream.ts';

/** A stored format: `v` is its version. An entry with no `text` shows that the calls are still running. */
interface Logged {
  v: 1;
  /** The number of the newest event. */
  n: number;
  text?: string;
  /** The requests that are still unanswered. None means that the stream is over. */
  waiting: Id[];
  /** The milliseconds between its writer's pulses, if fewer than `PULSE`. Its reader may have another `resume.ttl`. */
  pulse?: number | undefined;
}

const EVENT_ID = /^p\.([\w-]{12})\.(\d{1,9})$/;
const PULSE = 3000;
const MISSED_PULSES = 3;
/** The number of the event that reports a lost call. Clients resume after any error, and must find nothing more. */
const LOST = 999_999_999;

/** After this many events of a stream, its progress is kept once in each pause. */
const MERGE_PROGRESS_FROM = 100;
const PROGRESS_PAUSE = 50;
const RETRY_AFTER_SENT = 10_000;
/** A stream this young may have no feed yet, because its replica cannot reach the store. A resume waits a little. */
const YOUNG = { age: 30_000, wait: 3000 };

const pulseOf = ({ ttl }: McpConfig['resume']): number => Math.ceil(Math.min(PULSE, ttl / 3));
const feedOf = ({ service }: Endpoint, scope: string, id: string): string =>
  `stream:${service.name}:${scope}:${id}`;

interface Unwritten {
  readonly entry: string;
  readonly kind: SendKind | undefined;
}

/**
 * Never makes a live stream wait for the store. It writes one event at a time, so that a call cannot crowd the store,
 * and writes again what the store did not take.
 */
export class StreamLog {
  readonly #id: string;
  readonly #limits: FeedLimits;
  readonly #pulse: NodeJS.Timeout;
  readonly #unwritten: Unwritten[] = [];
  #writing: Promise<void> | undefined;
  #count = 0;

  /** `mayResume` is false once the whole response has been sent. */
  constructor(
    private readonly endpoint: Endpoint,
    private readonly config: McpConfig['resume'],
    private readonly scope: string,
    private readonly waiting: readonly Id[],
    private readonly mayResume: () => boolean,
  ) {
    const { ttl, max_events } = config;
    this.#id = newStreamId(scope);
    this.#limits = { ttl, max: max_events, pool: 'streams' };
    this.#pulse = every(pulseOf(config), () => {
      if (this.#writing) return;
      // Pulses must not push out events that are younger than the ttl.
      if (this.#limits.max < max_events + ttl / pulseOf(config)) this.#limits.max++;
      this.record(undefined);
    });
  }

  /** Returns the event's id. */
  record(text: string | undefined, kind?: SendKind): string {
    const { endpoint } = this;
    const unwritten = this.#unwritten;
    const { max_events } = this.config;
    if (text !== undefined) this.#count++;
    // A client that resumes needs the latest progress alone.
    if (kind === 'progress' && this.#count > MERGE_PROGRESS_FROM && unwritten.at(-1)?.kind === kind)
      this.#remove(unwritten.length - 1);
    const pulse = pulseOf(this.config) < PULSE ? pulseOf(this.config) : undefined;
    const entry = JSON.stringify({
      v: 1,
      n: this.#count,
      text,
      waiting: [...this.waiting],
      pulse,
    } satisfies Logged);
    unwritten.push({ entry, kind });
    endpoint.writes.bytes += entry.length;
    if (unwritten.length > max_events || endpoint.writes.isFull) this.#makeRoom();
    this.#writing ??= this.#write();
    if (this.waiting.length === 0) {
      clearInterval(this.#pulse);
      endpoint.writes.finishBeforeClosing(this.#writing);
    }
    return `p.${this.#id}.${this.#count}`;
  }

  /** Notices go before questions and answers. The newest event stays. */
  #makeRoom(): void {
    const notice = this.#unwritten.findIndex(({ kind }) => isNotice(kind));
    if (this.#unwritten.length > 1)
      this.#remove(notice < this.#unwritten.length - 1 ? Math.max(0, notice) : 0);
  }

  #remove(index: number): string {
    const { entry } = this.#unwritten.splice(index, 1)[0]!;
    this.endpoint.writes.bytes -= entry.length;
    return entry;
  }

  async #write(): Promise<void> {
    while (this.#unwritten.length > 0) {
      const kept = await this.#append(this.#remove(0));
      while (!kept && this.#unwritten.length > 1) this.#remove(0);
      const [next] = this.#unwritten;
      // Time for more progress to take the place of this one.
      if (this.#count > MERGE_PROGRESS_FROM && next?.kind === 'progress' && this.waiting.length > 0)
        await sleep(PROGRESS_PAUSE);
    }
    this.#writing = undefined;
  }

  /** An entry that is written twice does no harm, since readers go by its number. */
  #append(entry: string): Promise<boolean> {
    const { service, writes } = this.endpoint;
    const feed = feedOf(this.endpoint, this.scope, this.#id);
    return writes.retry(
      () => service.store.append(feed, entry, { ...this.#limits }),
      entry.length,
      // A response that was sent can still be lost on its way, but its client soon comes back for it.
      (waited) =>
        this.mayResume() ? waited < this.#limits.ttl : waited < RETRY_AFTER_SENT && !writes.isClosing,
    );
  }
}

/** Makes the time in a stream's id meaningless to another session. */
const maskOf = (scope: string): number => hash('sha256', scope, 'buffer').readUInt32BE();

/** The time in seconds, then five random bytes, which are enough within a session. */
function newStreamId(scope: string): string {
  const bytes = randomBytes(9);
  bytes.writeUInt32BE(((Date.now() / 1000) ^ maskOf(scope)) >>> 0);
  return bytes.toString('base64url');
}

function ageOf(id: string, scope: string): number {
  return Date.now() - ((Buffer.from(id, 'base64url').readUInt32BE() ^ maskOf(scope)) >>> 0) * 1000;
}

export function isCallEventId(id: string | undefined): id is string {
  return id !== undefined && EVENT_ID.test(id);
}

/** Sends what came after `lastEventId`, and follows the stream to its end. */
export async function resumeCallStream(
  endpoint: Endpoint,
  exchange: Exchange,
  session: Session,
  lastEventId: string,
): Promise<void> {
  const { store } = endpoint.service;
  const [, id, last] = EVENT_ID.exec(lastEventId)!;
  const feed = feedOf(endpoint, session.scope!, id!);
  const parse = ({ text }: Entry): Logged => JSON.parse(text) as Logged;
  let sent = Number(last);
  let waiting: Id[] = [];
  let heard = 0;
  let silences = 0;

  const early: Entry[] = [];
  let onEntry!: (entry: Entry) => void;
  const begun = new Promise((resolve) => (onEntry = (entry) => resolve(early.push(entry))));
  // After a gap the client reconnects, and so reads again from the last event that it got.
  let onGap = (): void => undefined;
  const unfollow = await store.follow(feed, { message: (entry) => onEntry(entry), gap: () => onGap() });
  let kept: Entry[];
  try {
    const read = async (): Promise<Entry[]> => [...(await store.since(feed, 0)), ...early];
    kept = await read();
    if (
      kept.length === 0 &&
      Math.abs(ageOf(id!, session.scope!)) < Math.min(YOUNG.age, endpoint.config.resume.ttl)
    ) {
      await within(YOUNG.wait, begun);
      kept = await read();
      if (kept.length === 0) {
        const message = "That stream's events are not in the store yet. Retry in 1 s.";
        throw frameworkError(Code.System, message, { status: 503, retryAfter: 1000 });
      }
    }
    if (kept.length === 0)
      throw invalidRequest(
        'That stream can no longer be resumed. Send the request again if it may run twice.',
      );
  } catch (error) {
    void unfollow();
    throw error;
  }
  const newest = parse(kept.at(-1)!);
  if (exchange.closed || sent === LOST || (newest.waiting.length === 0 && newest.n <= sent)) {
    void unfollow();
    // 204 tells an event source to stop reconnecting.
    return void exchange.res.writeHead(204).end();
  }

  const events = new EventStream(exchange, endpoint);
  const release = endpoint.holdStream('call', exchange.incoming, () => events.end());
  const watchdog = every(newest.pulse ?? PULSE, () => {
    if (!store.healthy) return events.end();
    if (++silences <= MISSED_PULSES) return;
    const lost = frameworkError(
      Code.System,
      'The replica that was running this call has gone. It may or may not have finished.',
    );
    for (const request of waiting) events.send(errorText(request, lost), `p.${id}.${LOST}`);
    events.end();
  });
  events.onClose = () => {
    clearInterval(watchdog);
    release();
    void unfollow();
  };
  onGap = () => events.end();
  onEntry = (entry) => {
    if (entry.seq <= heard) return;
    const logged = parse(entry);
    [heard, silences, waiting] = [entry.seq, 0, logged.waiting];
    if (logged.text !== undefined && logged.n > sent)
      events.send(logged.text, `p.${id}.${(sent = logged.n)}`);
    if (waiting.length === 0) events.end();
  };
  // A client resumes from the last id of this connection, so it needs one even if no event follows.
  if (newest.n <= sent && session.revision.primingEvents) events.prime(lastEventId);
  for (const entry of kept) onEntry(entry);
}
