// Streamable HTTP: each message is a POST, whose reply is JSON or a stream. Before 2026-07-28 there may be a session.
import type { OutgoingHttpHeaders } from 'node:http';
import { Code, frameworkError, RpcError } from '../../../errors/rpc-error.ts';
import { within } from '../../../runtime/timers.ts';
import type { Response } from '../../../transport/mcp/messages.ts';
import type { Revision } from '../../../transport/mcp/revisions.ts';
import { connectionLost, unreadableReply } from '../../link.ts';
import type { Node } from '../../node.ts';
import type { NotDelivered, Outbound } from '../channel.ts';
import { discard, Fetch, HttpChannel } from './http-channel.ts';
import {
  isEventStream,
  messagesIn,
  notMcp,
  oversized,
  readEvents,
  readRefusal,
  readText,
  type Reply,
} from './reply.ts';

/** Between attempts to open a stream. It doubles after each that brought nothing. The upstream's `retry` counts too. */
const PAUSE = { least: 100, most: 30_000, asked: 300_000 };
/** Attempts in a row to resume a request's stream that bring nothing, before the request fails. */
const MAX_RESUMPTIONS = 4;
/** A stream that lasted this long has worked, though it had no event. */
const STEADY_AFTER = 5000;
const DELETE_TIMEOUT = 2000;
const OF_A_CALL = /^(?:notifications\/progress$|elicitation\/|sampling\/|roots\/)/;
/** What a header can carry back. */
const ECHOABLE = /^[ -~]{1,4096}$/;

/** How far a stream has been read. */
interface Cursor {
  lastId: string | undefined;
  retry: number | undefined;
  /** Whether it had an event with an id and no data, by which an upstream offers to resume it. */
  isPrimed: boolean;
  /** Attempts in a row that brought nothing. */
  failures: number;
  /** Runs while nothing shows that an upstream which made no such offer has resumed the stream. */
  doubt?: NodeJS.Timeout;
}

const newCursor = (): Cursor => ({ lastId: undefined, retry: undefined, isPrimed: false, failures: 0 });

export class StreamableChannel extends HttpChannel {
  readonly transport = 'streamable';
  #session: string | undefined;
  #revision: Revision | undefined;
  /** With no session, the node whose question an answer is likely for. */
  #asker: Node | undefined;
  /** The GET stream, or the attempt to open it. */
  #listening: Fetch | undefined;
  #listened: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  get lacksSession(): boolean {
    return this.#session === undefined;
  }

  listen(): Promise<void> {
    return (this.#listened ??= new Promise((answered) =>
      this.setup.scope.runInAsyncScope(() => void this.#listen(answered).then(answered)),
    ));
  }

  close(): Promise<void> {
    this.shut();
    return (this.#closing ??= this.setup.scope.runInAsyncScope(() => this.#endSession()));
  }

  protected stopListening(): void {
    this.#listening?.stop();
  }

  protected headersFor({ revision, headers, method }: Outbound): OutgoingHttpHeaders {
    if (method === 'initialize') return {};
    this.#revision = revision ?? this.#revision;
    return { ...headers, ...this.#sessionHeaders() };
  }

  protected async post(message: Outbound, fetch: Fetch): Promise<void> {
    const { id, method } = message;
    const reply = await this.fetch(fetch, this.node ?? (method === undefined ? this.#asker : undefined));
    if (reply.status >= 300) {
      const hadSession = fetch.headers['mcp-session-id'] !== undefined;
      // An upstream that kept no sessions may have been replaced by one that wants them.
      const mayNeedOne = message.revision?.stateless === false;
      return this.refused(message, reply, (it) =>
        hadSession ? it.isSessionGone : mayNeedOne && it.namesSession,
      );
    }
    if (id === undefined) return discard(reply);
    if (method === 'initialize') this.#adopt(reply);
    if (!isEventStream(reply)) return this.#readJson(reply, id, fetch);
    const cursor = newCursor();
    await this.#readStream(reply, id, cursor);
    if (!this.open.has(id)) return;
    if (cursor.lastId !== undefined && !message.revision?.stateless)
      await this.#resume(id, reply.node, cursor).finally(() => clearTimeout(cursor.doubt));
    if (!reply.body.complete) throw connectionLost(reply.node, reply.body.errored);
    const ended = `${this.setup.config.name} ended its reply without a response. The call may have run.`;
    throw frameworkError(Code.ClientNetwork, ended);
  }

  #adopt({ headers, node }: Reply): void {
    const session = headers['mcp-session-id'] as string | undefined;
    if (!session) return;
    if (!ECHOABLE.test(session)) throw unreadableReply(node, 'its Mcp-Session-Id is not short ASCII text.');
    [this.#session, this.node] = [session, node];
  }

  protected override sessionGone(reply: Reply): NotDelivered {
    this.#closing ??= Promise.resolve();
    return super.sessionGone(reply);
  }

  /** An error that names no request can be about that of its reply alone. */
  #respond(message: Response, id: number | undefined): void {
    this.receive(message.id === undefined && message.error ? { ...message, id } : message, id);
  }

  async #readJson(reply: Reply, id: number, fetch: Fetch): Promise<void> {
    const text = await readText(reply);
    for (const message of messagesIn(text, reply)) {
      if (message.type === 'response') this.#respond(message, id);
      else if (message.type === 'request') this.receive(message, id);
    }
    // Some servers accept a request, and respond on the GET stream.
    fetch.isAccepted = reply.status === 202 && this.#listening?.abandoned === false;
    if (this.open.has(id) && !fetch.isAccepted)
      throw notMcp(reply, text, 'the JSON-RPC response to the request');
  }

  /** `id` is that of the request whose own stream it is, if it is one. */
  async #readStream(reply: Reply, id: number | undefined, cursor: Cursor): Promise<void> {
    const began = performance.now();
    const { node } = reply;
    await readEvents(reply, {
      event: ({ event, data, id: eventId, retry }) => {
        if (eventId !== undefined && eventId !== cursor.lastId) {
          cursor.lastId = ECHOABLE.test(eventId) ? eventId : undefined;
          // Each new stream may open with an id and no data.
          if (data) cursor.failures = 0;
          else cursor.isPrimed = true;
        }
        cursor.retry = retry ?? cursor.retry;
        if (!data || (event && event !== 'message')) return;
        for (const message of messagesIn(data, reply)) {
          if (message.type === 'invalid') this.setup.warn('an event is no JSON-RPC message');
          else if (message.type === 'response') this.#respond(message, id);
          else {
            if (message.id !== undefined) {
              // A person may take minutes to answer.
              reply.exempt();
              this.#asker = node;
            }
            if (OF_A_CALL.test(message.method)) clearTimeout(cursor.doubt);
            this.receive(message, id);
          }
        }
      },
      oversized: () => {
        if (id !== undefined) this.fail(id, oversized(node));
      },
      dropped: (members) => {
        this.dropped(members, oversized(node));
        if (id === undefined) this.events.gap();
      },
    });
    if (performance.now() - began >= STEADY_AFTER) cursor.failures = 0;
  }

  /** Reads on until the request has ended, or its stream cannot be had. The request itself is never sent again. */
  async #resume(id: number, node: Node, cursor: Cursor): Promise<void> {
    const request = this.open.get(id)!;
    // An upstream that only numbers its events may ignore Last-Event-ID, and send what is for any request.
    const own = cursor.isPrimed ? id : undefined;
    const giveUp = (): void => this.fail(id, connectionLost(node, 'its stream was not resumed'));
    if (!cursor.isPrimed)
      cursor.doubt = setTimeout(giveUp, Math.min(this.setup.config.mcp!.connect_timeout, PAUSE.asked));
    let refused = 0;
    // An upstream that names a `retry` may be polled for as long as the request takes.
    while ((cursor.retry === undefined ? cursor.failures : refused) < MAX_RESUMPTIONS) {
      const fetch = (request.fetch = this.#get(cursor, request.message.call));
      await pause(cursor, fetch);
      const reply = await this.fetch(fetch, node).catch(() => undefined);
      if (reply?.status === 200 && isEventStream(reply)) {
        refused = 0;
        await this.#readStream(reply, own, cursor);
      } else if (reply) {
        refused++;
        const { namesSession } = await readRefusal(reply);
        if (namesSession && this.#session !== undefined) this.sessionGone(reply);
        if (!isPassing(reply.status)) return;
      } else refused++;
      fetch.ended();
      if (!this.open.has(id) || cursor.lastId === undefined) return;
    }
  }

  async #listen(answered: () => void): Promise<void> {
    const cursor = newCursor();
    let hasWorked = false;
    for (let isFirst = true; !this.ended; isFirst = false) {
      const fetch = (this.#listening = this.#get(cursor, undefined));
      if (!isFirst) await pause(cursor, fetch);
      try {
        const reply = await this.fetch(fetch).finally(answered);
        const { status } = reply;
        if (status === 200 && isEventStream(reply)) {
          // Not every upstream that numbers its events replays them.
          if (!isFirst) this.events.gap();
          hasWorked = true;
          await this.#readStream(reply, undefined, cursor);
          // Their responses were due on it, and with no event id cannot be asked for.
          if (cursor.lastId === undefined)
            for (const [id, open] of this.open)
              if (open.fetch.isAccepted) this.fail(id, connectionLost(reply.node, undefined));
          continue;
        }
        const { namesSession, isSessionGone } = await readRefusal(reply);
        // A server with no route for GET answers 404 too, and one that refuses each GET must not cost each session.
        const isGone = hasWorked && this.#session !== undefined && isSessionGone;
        if (isGone && (namesSession || cursor.lastId === undefined)) return void this.sessionGone(reply);
        if (isPassing(status) || status === 401 || status === 403) continue;
        // A proxy may refuse anything while its upstream is replaced.
        if (cursor.lastId === undefined && !hasWorked) return fetch.stop();
        cursor.lastId = undefined;
      } catch (error) {
        if (!(error instanceof RpcError) || error.code === Code.ClientReadFrame)
          this.setup.warn(`its GET stream failed: ${String(error)}`);
      }
    }
  }

  #get({ lastId }: Cursor, call: Fetch['call']): Fetch {
    const headers = { ...this.#sessionHeaders(), accept: 'text/event-stream' };
    return new Fetch('GET', lastId === undefined ? headers : { ...headers, 'last-event-id': lastId }, call);
  }

  #sessionHeaders(): OutgoingHttpHeaders {
    return {
      ...(this.#session !== undefined && { 'mcp-session-id': this.#session }),
      ...(this.#revision && { 'mcp-protocol-version': this.#revision.name }),
    };
  }

  /** It may be refused, and a lost channel's requests may still be running in the session. */
  async #endSession(): Promise<void> {
    if (this.#session === undefined || this.open.size > 0) return;
    const headers = { ...this.#sessionHeaders(), accept: 'application/json, text/event-stream' };
    const fetch = new Fetch('DELETE', headers, undefined);
    const deleted = this.fetch(fetch).then(discard, () => {});
    if (!(await within(DELETE_TIMEOUT, deleted))) fetch.stop();
  }
}

/** Whether the same request may be taken later. A server that has not seen the last stream break answers 409. */
const isPassing = (status: number): boolean =>
  (status >= 500 && status !== 501) || status === 408 || status === 409 || status === 429;

/** Waits before `fetch` is sent, or until it is stopped. */
function pause(cursor: Cursor, fetch: Fetch): Promise<void> {
  const backoff = Math.min(PAUSE.least * 2 ** cursor.failures++, PAUSE.most);
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.max(backoff, Math.min(cursor.retry ?? 0, PAUSE.asked)));
    fetch.onAbandon = () => {
      clearTimeout(timer);
      resolve();
    };
  });
}
