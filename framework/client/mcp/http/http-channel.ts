// What Streamable HTTP and HTTP+SSE share: open requests, and sending one to a node with its credentials.
import type { AsyncResource } from 'node:async_hooks';
import type { OutgoingHttpHeaders } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import type { BackendConfig } from '../../../config/config.ts';
import { Code, frameworkError, RpcError } from '../../../errors/rpc-error.ts';
import { version } from '../../../runtime/package.ts';
import { invalidRequest } from '../../../transport/mcp/errors.ts';
import {
  errorText,
  isId,
  type Params,
  type Request,
  type Response,
} from '../../../transport/mcp/messages.ts';
import type { ClientCall } from '../../client-call.ts';
import type { Credentials, Shown } from '../../credentials/credentials.ts';
import { NO_BODY, withAlsoHeaders, type HttpLink, type OpenReply } from '../../http-link.ts';
import { isShortage, type Waiting } from '../../link.ts';
import type { Node } from '../../node.ts';
import { headersWith, queryWith } from '../../rest/http-request.ts';
import { redirectOf } from '../../rest/redirect.ts';
import type { Selector } from '../../selector.ts';
import { NotDelivered, type Channel, type ChannelEvents, type Outbound, type Transport } from '../channel.ts';
import { readRefusal, type Refusal, type Reply } from './reply.ts';

/** Nodes that one request tries to connect to. */
const MAX_ATTEMPTS = 5;
/** How long a session, and so its state, outlasts a node that takes no connection. It is a share of `connect_timeout`. */
const BLINK = { share: 1 / 15, pause: 100 };
/** How long a reply that nobody needs may take to end, so that its connection can be kept. */
const LINGER = 1000;
/** Limit on the answer to a message that is no request. */
const ACCEPT_TIMEOUT = 30_000;
/** Requests that run nothing, and so may be sent twice. */
const REPEATABLE =
  /^(?:initialize|ping|server\/discover|subscriptions\/listen|.*\/list|tasks\/(?:get|cancel))$/;
/** Requests that do not wait for `max_connections`. An upstream that is only busy would seem to be down. */
const EXEMPT = /^(?:initialize|ping|server\/discover|subscriptions\/listen|tasks\/(?:get|update|cancel))$/;

/** Compression would hold events back. */
const COMMON_HEADERS = { 'accept-encoding': 'identity', 'user-agent': `mcp-berth/${version()}` };
const OF_A_POST = { accept: 'application/json, text/event-stream', 'content-type': 'application/json' };

export interface HttpSetup {
  readonly config: BackendConfig;
  readonly selector: Selector;
  readonly credentials: Credentials | undefined;
  /** The async context of no caller. */
  readonly scope: AsyncResource;
  warn(error: string): void;
}

/** One HTTP request, with its redirects and its repeat after a 401. */
export class Fetch implements Waiting {
  readonly deadline: number | undefined;
  readonly body: Buffer;
  readonly attachment = undefined;
  abandoned = false;
  onAbandon: (() => void) | undefined = undefined;
  /** Whether the upstream may have it, and has not refused it. */
  isSent = false;
  /** The upstream has taken it, and will respond on the session's stream. */
  isAccepted = false;
  onSent: (() => void) | undefined = undefined;
  reply: OpenReply | undefined = undefined;
  shown: Shown | undefined = undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(
    readonly method: 'GET' | 'POST' | 'DELETE',
    readonly headers: OutgoingHttpHeaders,
    readonly call: ClientCall | undefined,
    readonly message?: Outbound,
  ) {
    this.body = message ? Buffer.from(message.text) : NO_BODY;
    this.deadline = call?.deadline && performance.now() + call.deadline - Date.now();
  }

  stop(): void {
    this.abandoned = true;
    this.onAbandon?.();
  }

  /** Stops it unless it has `ended` by then. */
  stopAfter(delay: number): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.stop(), delay).unref();
  }

  /** Nobody needs the rest of its reply. */
  linger(): void {
    if (!this.reply?.body.complete) this.stopAfter(LINGER);
  }

  ended(): void {
    clearTimeout(this.#timer);
  }
}

/** A request of ours that has not had its response. */
export interface OpenRequest {
  readonly message: Outbound;
  /** Its POST, or the GET that resumes its stream. */
  fetch: Fetch;
}

export abstract class HttpChannel implements Channel {
  abstract readonly transport: Transport;
  protected readonly open = new Map<number, OpenRequest>();
  /** The node that has its session. */
  protected node: Node | undefined;
  /** Why it takes no more requests. */
  protected ended: RpcError | undefined;

  constructor(
    protected readonly setup: HttpSetup,
    /** With its query, if it has one. */
    protected path: string,
    protected readonly events: ChannelEvents,
    /** Whose credentials the channel's own requests carry. */
    private readonly owner: ClientCall | undefined,
  ) {}

  send(message: Outbound): Promise<void> {
    const { id, call } = message;
    const fetch = new Fetch('POST', { ...this.headersFor(message), ...OF_A_POST }, call, message);
    if (id === undefined) fetch.stopAfter(ACCEPT_TIMEOUT);
    else this.open.set(id, { message, fetch });
    return new Promise((resolve) => {
      if (id !== undefined) fetch.onSent = resolve;
      this.setup.scope.runInAsyncScope(() => void this.#send(message, fetch).then(resolve));
    });
  }

  abandon(id: number): boolean {
    const request = this.open.get(id);
    if (request === undefined) return true;
    this.open.delete(id);
    const { message, fetch } = request;
    // Before 2026-07-28 a closed response cancels nothing, and the notification that does may end this one cleanly.
    if (fetch.isSent && !message.revision?.stateless) fetch.linger();
    else fetch.stop();
    return fetch.isSent || fetch.method === 'GET';
  }

  abstract listen(): Promise<void> | void;
  abstract close(): Promise<void>;
  protected abstract headersFor(message: Outbound): OutgoingHttpHeaders;
  /** Sends a message and reads the reply. It rejects with why a request will have no response. */
  protected abstract post(message: Outbound, fetch: Fetch): Promise<void>;
  /** It has been lost or closed. */
  protected abstract stopListening(): void;

  protected receive(message: Request | Response, within: number | undefined): void {
    const { type, id } = message;
    if (type === 'response' && (within === undefined || within === id)) {
      this.open.get(id as number)?.fetch.linger();
      this.open.delete(id as number);
    }
    this.events.message(message, within);
  }

  protected fail(id: number, error: RpcError): void {
    const request = this.open.get(id);
    if (request === undefined) return;
    this.open.delete(id);
    request.fetch.stop();
    this.events.failed(id, error);
  }

  /** For a POST whose status is no success. Throws unless the body is the response to the request. */
  protected async refused(
    { id, method = '' }: Outbound,
    reply: Reply,
    isGone: (refusal: Refusal) => boolean,
  ): Promise<void> {
    const refusal = await readRefusal(reply, id, !REPEATABLE.test(method));
    if (isGone(refusal)) throw this.sessionGone(reply);
    if (refusal.response === undefined) throw refusal.error;
    this.receive(refusal.response, id);
  }

  protected sessionGone({ status }: Reply): NotDelivered {
    const message = `${this.setup.config.name} no longer knows the session (HTTP status ${status}).`;
    const error = new NotDelivered(message, status);
    this.lose(error);
    return error;
  }

  /** Whoever waits for a message that was too large to read, on either side, is told. */
  protected dropped(members: Params | undefined, error: RpcError): void {
    const id = members?.['id'];
    if (typeof id === 'number' && !members!['method']) return this.fail(id, error);
    this.setup.warn(error.message);
    if (!isId(id) || !members!['method']) return;
    const text = errorText(id, invalidRequest('The request is too large.'));
    void this.send({ text, id: undefined, method: undefined, revision: undefined, call: undefined });
  }

  /** A request that waits for its own reply is left to that, which may show that it did not run. */
  protected lose(error: RpcError): void {
    if (this.ended) return;
    this.ended = error;
    this.stopListening();
    this.events.lost(error);
    for (const [id, { fetch }] of this.open) {
      if (fetch.isAccepted) this.fail(id, this.cutOff());
      else if (fetch.method === 'POST' && !fetch.isSent) this.fail(id, this.unsent());
    }
  }

  /** Fails what is open, unless the channel was lost before. */
  protected shut(): void {
    if (this.ended) return;
    this.ended = frameworkError(
      Code.ClientConnect,
      `The connection to ${this.setup.config.name} was closed.`,
    );
    this.stopListening();
    this.setup.scope.runInAsyncScope(() => {
      for (const [id, { fetch }] of this.open)
        this.fail(id, fetch.isSent || fetch.method === 'GET' ? this.cutOff() : this.unsent());
    });
  }

  protected cutOff(): RpcError {
    return frameworkError(Code.ClientNetwork, `${this.ended!.message} The call may have been delivered.`);
  }

  protected unsent(): NotDelivered {
    const { ended } = this;
    return ended instanceof NotDelivered ? ended : new NotDelivered(ended!.message, undefined, ended!.cause);
  }

  /** Resolves once the reply's headers have come. Rejects with an `RpcError`, which is 111 only if nothing was sent. */
  protected async fetch(fetch: Fetch, to: Node | undefined = this.node): Promise<Reply> {
    const { credentials } = this.setup;
    let url = this.path;
    let [followed, isRenewed] = [0, false];
    for (let node = to; ;) {
      const shown = credentials && (await credentials.for(fetch.call ?? this.owner));
      fetch.shown = shown;
      const reply = await this.#deliver(fetch, node, url, shown);
      const { status } = reply;
      node = reply.node;
      if (status === 502 || status === 503) node.failed('it is overloaded or stopping');
      else node.ended(undefined);
      if (status === 401 && shown?.refused() && !isRenewed) isRenewed = true;
      else if (status < 300 || status >= 400) return reply;
      else {
        // Any other status would turn a POST into a GET, and may mean that it has run.
        const isRead = fetch.method === 'GET' || status === 307 || status === 308;
        const next = redirectOf(reply, { url: reply.url, basePath: '', isRead, followed: followed++ });
        if (!(next instanceof URL)) return { ...reply, unfollowed: next };
        const [from] = url.split('?', 1);
        // Starlette answers each request to a mounted path so, which would double them.
        const isLasting = status === 308 || next.pathname === `${from}/` || `${next.pathname}/` === from;
        const moved = next.pathname + next.search;
        if (isLasting && url === this.path) this.path = moved;
        url = moved;
      }
      fetch.isSent = false;
      discard(reply);
      // It would come after the notification that cancels it.
      if (fetch.message?.id !== undefined && !this.open.has(fetch.message.id)) fetch.stop();
    }
  }

  async #send(message: Outbound, fetch: Fetch): Promise<void> {
    const { id, method } = message;
    try {
      // No event comes while `send` is running.
      await (id !== undefined && this.node ? this.#checkNode(this.node) : undefined);
      if (this.ended && id !== undefined) throw this.unsent();
      await this.post(message, fetch);
    } catch (thrown) {
      const error = this.#explain(thrown, fetch);
      if (id !== undefined) this.fail(id, error);
      else if (!this.ended) this.setup.warn(`${method ?? 'an answer'} was not accepted: ${error.message}`);
    }
    fetch.ended();
  }

  async #checkNode(node: Node): Promise<void> {
    const { selector, config } = this.setup;
    // A session outlives an outage of the registry.
    await selector.refresh().catch(() => {});
    if (selector.hasLeft(node))
      this.lose(new NotDelivered(`The node of ${config.name} that had the session is no longer in use.`));
  }

  #explain(error: unknown, { isSent }: Fetch): RpcError {
    const { name } = this.setup.config;
    if (error instanceof RpcError) return error;
    return frameworkError(isSent ? Code.ClientReadFrame : Code.ClientEncode, `The call of ${name} failed.`, {
      cause: error,
    });
  }

  /** Goes on to another node only if it is bound to none and could not connect. */
  async #deliver(fetch: Fetch, to: Node | undefined, url: string, shown: Shown | undefined): Promise<Reply> {
    const { selector, config } = this.setup;
    const { method, message, call } = fetch;
    const path = url.split('?', 1)[0]!;
    const query = queryWith(url.slice(path.length + 1), shown);
    const headers = withAlsoHeaders({ ...COMMON_HEADERS, ...fetch.headers }, (key) => call?.metadata[key]);
    if (message) headers['content-length'] = fetch.body.length;
    const isCall = message?.id !== undefined;
    const tried: Node[] = [];
    let failure: RpcError | undefined;
    const patientUntil = performance.now() + config.mcp!.connect_timeout * BLINK.share;
    if (to === undefined) await selector.refresh();
    while (tried.length < (to ? 1 : MAX_ATTEMPTS) && !fetch.abandoned) {
      // The node that began a task may be the only one that knows it.
      const isOfTask = tried.length === 0 && call && message?.method?.startsWith('tasks/');
      const node =
        to ?? (isOfTask ? selector.named(call.peer) : undefined) ?? selector.pick(tried, call?.balanceKey);
      if (node === undefined) break;
      tried.push(node);
      if (call && isCall) call.peer = node.name;
      try {
        const reply = await (node.link as HttpLink).stream(
          {
            method,
            path: query === '' ? path : `${path}?${query}`,
            headers: () => {
              fetch.isSent = true;
              fetch.onSent?.();
              return headersWith(node.host, headers, shown);
            },
            isRepeatable: !isCall || REPEATABLE.test(message.method!),
            isExempt: !isCall || EXEMPT.test(message.method!),
          },
          fetch,
        );
        if (reply === undefined) break;
        fetch.reply = reply;
        const origin = `${node.isSecure ? 'https' : 'http'}://${node.host}`;
        return { ...reply, node, shown, url: origin + url };
      } catch (error) {
        if (!(error instanceof RpcError) || fetch.abandoned) throw error;
        if (error.code === Code.ClientNetwork || error.code === Code.ClientReadFrame)
          node.failed('connections break');
        if (error.code !== Code.ClientConnect) throw error;
        failure = error;
        fetch.isSent = false;
        if (node !== this.node || this.ended || selector.hasLeft(node) || performance.now() > patientUntil)
          continue;
        tried.pop();
        await sleep(BLINK.pause);
      }
    }
    if (failure === undefined || fetch.abandoned)
      throw frameworkError(Code.Cancelled, `The call of ${config.name} was cancelled.`);
    const error = new NotDelivered(failure.message, undefined, failure.cause);
    if (!isShortage(failure.cause)) this.lose(error);
    throw error;
  }
}

/** Reads a reply that nobody needs, which keeps its connection if it ends soon. */
export function discard({ body }: OpenReply): void {
  if (!body.complete) {
    const timer = setTimeout(() => body.destroy(), LINGER).unref();
    body.once('close', () => clearTimeout(timer));
  }
  body.resume();
}
