import type { OutgoingHttpHeaders } from 'node:http';
import type { RpcError } from '../../errors/rpc-error.ts';
import { totalLength } from '../../runtime/text.ts';
import { Timer } from '../../runtime/timers.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import type { Endpoint } from '../endpoint.ts';
import { expectsAnswer, type Id, type Message } from '../../transport/mcp/messages.ts';
import { isNotice, type Reply, type SendKind } from '../operation.ts';
import type { Session } from '../session.ts';
import { StreamLog } from '../sessions/stream-log.ts';
import { EventStream } from './event-stream.ts';
import { sendAccepted, sendError, sendJson, type Accepts } from './http-io.ts';

export interface PostReply extends Reply {
  readonly response: PostResponse;
}

/** The response to one POST. It is JSON, until there is something to stream or the call outlasts a heartbeat. */
export class PostResponse {
  /** Returns the headers that depend on how the request went. */
  headers: (() => OutgoingHttpHeaders | undefined) | undefined;

  /** Called if the response becomes a stream. */
  onStream: (() => void) | undefined;

  /** The ids of the requests that are still running. */
  readonly #waiting: Id[] = [];
  readonly #answers: string[] = [];
  #unfinished = 0;
  #hasRequests = false;
  #held = false;
  #error: RpcError | undefined;
  #slow: Timer | undefined;
  #events: EventStream | undefined;
  #log: StreamLog | undefined;
  #eventId: ((isLast: boolean) => string) | undefined;

  constructor(
    private readonly exchange: Exchange,
    private readonly endpoint: Endpoint,
    private readonly accepts: Accepts,
    private readonly session: Session | undefined,
    private readonly isBatch: boolean,
  ) {}

  /** Take a reply for every message before dispatching any. */
  replyFor(message: Message): PostReply {
    const id = message.type === 'request' ? message.id : undefined;
    this.#unfinished++;
    this.#hasRequests ||= expectsAnswer(message);
    if (id !== undefined) {
      this.#waiting.push(id);
      // A session's id travels in the headers of the answer to initialize, so that answer cannot begin early.
      if (this.accepts.sse && this.#slow === undefined && !this.headers) {
        this.#slow = new Timer(this.endpoint.configOf(this.exchange.incoming.generation).heartbeat, () =>
          this.#open(),
        );
      }
    }
    return {
      response: this,
      send: (text, kind) => this.#send(text, kind),
      hold: () => this.#hold(),
      isBehind: () => this.#events?.closed === false && this.#events.congested,
      unsent: this.isBatch ? () => totalLength(this.#answers) : undefined,
      finish: (text, error) => this.#finish(id, text, error),
    };
  }

  /**
   * For a request that only waits, and that any replica can take up from the id of an event, so that no log is kept.
   * `onClose` is called when the connection has gone. Returns whether the client has an id to come back with.
   */
  keepOpen(eventId: (isLast: boolean) => string, onClose: () => void): boolean {
    const { exchange, endpoint } = this;
    // It began as a call's stream, and is resumed as one.
    if (this.#log) return false;
    exchange.onClose = onClose;
    if (exchange.closed) onClose();
    if (!this.accepts.sse || this.#events) return false;
    if (endpoint.configOf(exchange.incoming.generation).resume.enabled) this.#eventId = eventId;
    const events = this.#open(true);
    if (this.#eventId) events?.prime(eventId(false));
    return this.#eventId !== undefined;
  }

  /** A batch is answered with 200 whatever its parts get. */
  #hold(): void {
    if (this.isBatch) return;
    this.#held = true;
    this.#slow?.cancel();
  }

  #send(text: string, kind: SendKind | undefined): boolean {
    if (!this.accepts.sse || this.#waiting.length === 0 || this.headers || this.#held) return false;
    const events = this.#open(kind === 'long-lived');
    if (events === undefined) return false;
    if (!isNotice(kind) || !events.congested)
      events.send(text, this.#log?.record(text, kind) ?? this.#eventId?.(false));
    return !events.closed || this.#log !== undefined;
  }

  #finish(id: Id | undefined, text: string | undefined, error: RpcError | undefined): void {
    if (id !== undefined) this.#waiting.splice(this.#waiting.indexOf(id), 1);
    if (error) this.exchange.error = this.#error = error;
    if (this.#events) this.#emit(this.#events, text);
    else if (text !== undefined) this.#answers.push(text);
    if (--this.#unfinished > 0) return;
    this.#slow?.cancel();
    if (this.#events) this.#events.end();
    else if (!this.exchange.closed) this.#answer();
  }

  #emit(events: EventStream, text: string | undefined): void {
    const id = this.#log?.record(text) ?? this.#eventId?.(true);
    if (text !== undefined) events.send(text, id);
  }

  #answer(): void {
    const { exchange, accepts } = this;
    const error = this.#error;
    // A status that a method chose for its HTTP callers would mislead this one: 404 says that the session is gone.
    const refusal = error?.type === 'framework' ? error.status : undefined;
    if (!this.#hasRequests) return refusal ? sendError(exchange, error!) : sendAccepted(exchange);
    const status = this.isBatch ? 200 : (refusal ?? 200);
    // A cancelled request has no answer, which an empty stream can say and JSON cannot.
    if (status === 200 && accepts.sse && (!accepts.json || this.#answers.length === 0))
      return this.#open()?.end();
    if (this.#answers.length === 0) return sendAccepted(exchange);
    const body = this.isBatch ? `[${this.#answers.join(',')}]` : this.#answers[0]!;
    sendJson(exchange, status, body, error ? exchange.refusalHeaders(error) : this.headers?.());
  }

  #open(longLived = false): EventStream | undefined {
    const { exchange, endpoint, session } = this;
    if (this.#events || exchange.closed) return this.#events;
    this.#slow?.cancel();
    const events = (this.#events = new EventStream(exchange, endpoint, this.headers?.()));
    this.onStream?.();
    if (!longLived) {
      endpoint.streams.call++;
      events.onClose = () => endpoint.streams.call--;
    }
    const { resume } = endpoint.configOf(exchange.incoming.generation);
    if (session?.scope !== undefined && resume.enabled && !longLived && this.#waiting.length > 0) {
      this.#log = new StreamLog(
        endpoint,
        resume,
        session.scope,
        this.#waiting,
        () => !exchange.res.writableFinished,
      );
      const id = this.#log.record(undefined);
      if (session.revision.primingEvents) events.prime(id);
    }
    for (const text of this.#answers.splice(0)) this.#emit(events, text);
    return events;
  }
}
