// The events of a call's stream, kept in the store so that a client can resume it on any replica.
import { randomBytes } from 'node:crypto';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { every } from '../../runtime/timers.ts';
import type { Entry, FeedLimits } from '../../store/store.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import type { Endpoint } from '../endpoint.ts';
import { invalidRequest } from '../errors.ts';
import { errorText, type Id } from '../messages.ts';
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
}

const EVENT_ID = /^p\.([\w-]{12})\.(\d{1,9})$/;
const MISSED_PULSES = 3;
/** The number of the event that reports a lost call. Clients resume after any error, and must find nothing more. */
const LOST = 999_999_999;

const pulseOf = ({ config }: Endpoint): number => Math.ceil(Math.min(3000, config.resume.ttl / 3));
const feedOf = ({ service }: Endpoint, scope: string, id: string): string =>
  `stream:${service.name}:${scope}:${id}`;

/** Never makes a live stream wait for the store: an event that cannot be kept is still sent. */
export class StreamLog {
  readonly #id = randomBytes(9).toString('base64url');
  readonly #limits: FeedLimits;
  readonly #pulse: NodeJS.Timeout;
  #count = 0;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly scope: string,
    private readonly waiting: readonly Id[],
  ) {
    const { ttl, max_events } = endpoint.config.resume;
    this.#limits = { ttl, max: max_events };
    this.#pulse = every(pulseOf(endpoint), () => {
      // Pulses must not push out events that are younger than the ttl.
      if (this.#limits.max < max_events + ttl / pulseOf(endpoint)) this.#limits.max++;
      this.record(undefined);
    });
  }

  /** Returns the event's id. */
  record(text: string | undefined): string {
    if (text !== undefined) this.#count++;
    if (this.waiting.length === 0) clearInterval(this.#pulse);
    const entry = JSON.stringify({ v: 1, n: this.#count, text, waiting: [...this.waiting] } satisfies Logged);
    const feed = feedOf(this.endpoint, this.scope, this.#id);
    const written = this.endpoint.service.store
      .append(feed, entry, { ...this.#limits })
      .catch(() => undefined);
    if (this.waiting.length === 0) this.endpoint.finishBeforeClosing(written);
    return `p.${this.#id}.${this.#count}`;
  }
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
  let onEntry = (entry: Entry): void => void early.push(entry);
  // After a gap the client reconnects, and so reads again from the last event that it got.
  let onGap = (): void => undefined;
  const unfollow = await store.follow(feed, { message: (entry) => onEntry(entry), gap: () => onGap() });
  let kept: Entry[];
  try {
    kept = [...(await store.since(feed, 0)), ...early];
    if (kept.length === 0)
      throw invalidRequest('That stream can no longer be resumed. Send the request again.');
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
  const release = endpoint.holdStream(
    'call',
    exchange.incoming,
    () => events.end(),
    exchange.incoming.caller,
  );
  const watchdog = every(pulseOf(endpoint), () => {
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
