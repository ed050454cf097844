import { Code, frameworkError } from '../../errors/rpc-error.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import { denialOf, dispatch, whenToolsAreKnown } from '../dispatcher.ts';
import type { Endpoint } from '../endpoint.ts';
import { invalidRequest, unsupportedVersion } from '../../transport/mcp/errors.ts';
import {
  batchRefusal,
  expectsAnswer,
  namesStatelessRevision,
  parseMessages,
  type Message,
  type Request,
} from '../../transport/mcp/messages.ts';
import { ASSUMED, REVISIONS, STATELESS, type Revision } from '../../transport/mcp/revisions.ts';
import { LocalSession, type Session } from '../session.ts';
import { PushStreams } from '../sessions/push-streams.ts';
import { StoredSession, StoredSessions } from '../sessions/stored-sessions.ts';
import { isCallEventId, resumeCallStream } from '../sessions/stream-log.ts';
import { acceptsOf, outlastingBlink, readText, sendError, sendNotAllowed, type Accepts } from './http-io.ts';
import { PostResponse } from './post-response.ts';

/** Streamable HTTP: the 2025 revisions with their sessions, and 2026-07-28 without, on one path. */
export class StreamableHttp {
  readonly #sessions: StoredSessions;
  readonly #pushes: PushStreams;
  readonly #keepsSessions: boolean;

  constructor(private readonly endpoint: Endpoint) {
    const { service, config, relay } = endpoint;
    const sessions = (this.#sessions = new StoredSessions(endpoint));
    const pushes = (this.#pushes = new PushStreams(endpoint, sessions));
    this.#keepsSessions = config.sessions.enabled && endpoint.handshakeRevisions.length > 0;
    if (!this.#keepsSessions) return;
    service.addTransport({
      start: async () => {
        sessions.keepAlive(
          () => [...relay.scopes(), ...pushes.scopes()],
          (scope) => pushes.end(scope),
        );
        await relay.start(async (scope) => (await sessions.table.get(scope, ['v'])) !== undefined);
      },
      close: async () => {
        sessions.close();
        await relay.close();
      },
    });
  }

  serve(exchange: Exchange): Promise<void> | void {
    const { method } = exchange.req;
    if (method === 'POST') return this.#post(exchange);
    const { allow_delete } = this.endpoint.configOf(exchange.incoming.generation).sessions;
    const inSession = this.#keepsSessions && exchange.headers['mcp-session-id'];
    const waited =
      method === 'GET' && this.endpoint.tasks?.wire.results.resumedBy(exchange.headers['last-event-id']);
    if (waited) return this.#waitAgain(exchange, waited);
    if (inSession && method === 'GET') return this.#get(exchange);
    if (inSession && method === 'DELETE' && allow_delete) return this.#delete(exchange);
    // Any other status for a GET sends some clients into a loop of reconnecting.
    const allow = inSession ? `GET, POST${allow_delete ? ', DELETE' : ''}` : 'POST';
    const sse = this.endpoint.config.transports.includes('sse')
      ? ' HTTP+SSE clients add /sse to this URL.'
      : '';
    sendNotAllowed(exchange, allow, `This is an MCP endpoint: POST JSON-RPC to it.${sse}`);
  }

  async #post(exchange: Exchange): Promise<void> {
    const { endpoint } = this;
    const accepts = acceptsOf(exchange.headers.accept);
    if (!accepts.json && !accepts.sse)
      throw invalidRequest('Accept must allow application/json or text/event-stream.', 406);
    const text = await readText(exchange);
    if (text === undefined) return;
    const parsed = parseMessages(text, endpoint.configOf(exchange.incoming.generation).max_batch);
    const single = Array.isArray(parsed) ? undefined : parsed;
    if (single && (single.type === 'invalid' || this.#isStateless(single, exchange))) {
      return this.#run(exchange, accepts, parsed, undefined);
    }
    if (Array.isArray(parsed) && parsed.some((message) => this.#isStateless(message, exchange)))
      throw batchRefusal(parsed, STATELESS)!;
    try {
      const opens = single?.type === 'request' && single.method === 'initialize' && single.id !== undefined;
      if (opens) return this.#initialize(exchange, accepts, single);
      const session = this.#keepsSessions
        ? await outlastingBlink(exchange, parsed, () => this.#session(exchange))
        : new LocalSession(undefined, this.#revision(exchange));
      if (Array.isArray(parsed)) await this.#runBatch(exchange, accepts, parsed, session);
      else this.#run(exchange, accepts, parsed, session);
    } catch (error) {
      sendError(exchange, exchange.mask(error), single?.type === 'request' ? single.id : undefined);
    }
  }

  #isStateless(message: Message, { headers }: Exchange): boolean {
    if (message.type === 'request' && namesStatelessRevision(message)) return true;
    if (REVISIONS.get(headers['mcp-protocol-version'] as string)?.stateless !== true) return false;
    // Some clients keep the header of their probe when they fall back to the handshake.
    const inSession = this.#keepsSessions && headers['mcp-session-id'];
    return !inSession && !(message.type === 'request' && message.method === 'initialize');
  }

  /** The revision that the header names, for a request that is not stateless. */
  #revision({ headers }: Exchange): Revision {
    const named = firstOf(headers['mcp-protocol-version']);
    const offered = this.endpoint.handshakeRevisions;
    const revision = named
      ? offered.find(({ name }) => name === named)
      : offered.includes(ASSUMED)
        ? ASSUMED
        : offered.at(-1);
    if (revision === undefined) throw unsupportedVersion(named ?? ASSUMED.name, this.endpoint.revisionNames);
    return revision;
  }

  /** The session's own revision rules. A header that names another that exists is tolerated. */
  #session(exchange: Exchange): ReturnType<StoredSessions['find']> {
    const named = exchange.headers['mcp-protocol-version'];
    if (named && !REVISIONS.has(named as string)) this.#revision(exchange);
    return this.#sessions.find(firstOf(exchange.headers['mcp-session-id']), exchange.incoming.caller);
  }

  /** A missing scope is refused before any part of the batch runs, since it needs the HTTP status. */
  #runBatch(exchange: Exchange, accepts: Accepts, batch: Message[], session: Session): Promise<void> | void {
    const refusal = batchRefusal(batch, session.revision);
    if (refusal) throw refusal;
    return whenToolsAreKnown(this.endpoint, batch, exchange.incoming, session.scope, () => {
      const denial = denialOf(this.endpoint, batch, exchange.incoming);
      if (denial) throw denial;
      this.#run(exchange, accepts, batch, session);
    });
  }

  /** A session id that comes with `initialize` is stale, and is ignored. */
  #initialize(exchange: Exchange, accepts: Accepts, message: Message): void {
    const stored = this.#keepsSessions ? this.#sessions.fresh(exchange.incoming.caller) : undefined;
    const session = stored ?? new LocalSession(undefined, ASSUMED);
    const response = new PostResponse(exchange, this.endpoint, accepts, session, false);
    response.headers = () => (stored?.isStored ? { 'mcp-session-id': stored.scope } : undefined);
    dispatch(
      this.endpoint,
      message,
      { incoming: exchange.incoming, transport: 'streamable', session, scope: undefined },
      response.replyFor(message),
    );
  }

  #run(
    exchange: Exchange,
    accepts: Accepts,
    parsed: Message | Message[],
    session: Session | undefined,
  ): void {
    const { endpoint } = this;
    const response = new PostResponse(exchange, endpoint, accepts, session, Array.isArray(parsed));
    if (session instanceof StoredSession) response.onStream = () => this.#sessions.markBusy(session.scope);
    const arrival = {
      incoming: exchange.incoming,
      transport: 'streamable',
      session,
      scope: session?.scope,
    } as const;
    if (Array.isArray(parsed)) {
      const replies = parsed.map((message) => response.replyFor(message));
      return parsed.forEach((message, i) => dispatch(endpoint, message, arrival, replies[i]!));
    }
    const call = dispatch(endpoint, parsed, arrival, response.replyFor(parsed));
    // In 2026-07-28 a dropped connection is how a client cancels. Before it, the client may come back and resume.
    if (session || !call || !expectsAnswer(parsed)) return;
    exchange.onClose = () => {
      if (!exchange.res.writableEnded) call.abort(frameworkError(Code.Cancelled, 'The client went away.'));
    };
    if (exchange.closed) exchange.onClose();
  }

  async #get(exchange: Exchange): Promise<void> {
    const { endpoint } = this;
    if (!acceptsOf(exchange.headers.accept).sse)
      throw invalidRequest('Accept must allow text/event-stream.', 406);
    const session = await this.#session(exchange);
    const refusal = endpoint.streamRefusal();
    if (refusal) throw refusal;
    const lastEventId = exchange.headers['last-event-id'] as string | undefined;
    if (isCallEventId(lastEventId)) await resumeCallStream(endpoint, exchange, session, lastEventId);
    else await this.#pushes.open(exchange, session, lastEventId);
  }

  /** A client resumes the stream of a `tasks/result`, which needs no session for that. */
  async #waitAgain(exchange: Exchange, request: Request | 'answered'): Promise<void> {
    // 204 tells an event source to stop reconnecting.
    if (request === 'answered') return void exchange.res.writeHead(204).end();
    if (!acceptsOf(exchange.headers.accept).sse)
      throw invalidRequest('Accept must allow text/event-stream.', 406);
    const session = this.#keepsSessions
      ? await this.#session(exchange)
      : new LocalSession(undefined, this.#revision(exchange));
    this.#run(exchange, { sse: true, json: false }, request, session);
  }

  async #delete(exchange: Exchange): Promise<void> {
    const { scope } = await this.#session(exchange);
    // If the store failed after the delete, the retry would get 404 and the calls would never be told.
    await this.endpoint.relay.send({ v: 1, type: 'ended', scope });
    await this.#sessions.end(scope);
    exchange.res.writeHead(200, { 'content-length': 0 }).end();
  }
}

/** Some clients send a header twice, and Node joins the values. */
function firstOf(header: string | string[] | undefined): string | undefined {
  return typeof header === 'string' && header.includes(',')
    ? header.split(',', 1)[0]
    : (header as string | undefined);
}
