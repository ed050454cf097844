import type { Caller } from '../../auth/caller.ts';
import { weightOf } from '../../call/request-memory.ts';
import type { IncomingRequest } from '../../call/request.ts';
import type { RpcError } from '../../errors/rpc-error.ts';
import type { Change } from '../../method/changes.ts';
import { totalLength } from '../../runtime/text.ts';
import { endOfTurn } from '../../runtime/timers.ts';
import { dispatch } from '../dispatcher.ts';
import type { Endpoint } from '../endpoint.ts';
import { invalidParams, invalidRequest } from '../../transport/mcp/errors.ts';
import type { Subscriber } from '../fan-out.ts';
import {
  batchRefusal,
  errorText,
  namesStatelessRevision,
  type Message,
} from '../../transport/mcp/messages.ts';
import { noticeOf, subjectOf } from '../notices.ts';
import { isNotice, type Reply } from '../operation.ts';
import { META, OLDEST } from '../../transport/mcp/revisions.ts';
import { LocalSession } from '../session.ts';
import { LOCAL_SCOPE } from '../sessions/relay.ts';
import { readerOf, type Reader } from '../updates/reader.ts';
import { UpdateQueue } from '../updates/update-queue.ts';

/** Where a connection's messages go. */
interface Outlet {
  readonly congested: boolean;
  /** `incoming` is the message that this one is about, if any. */
  send(text: string, incoming?: IncomingRequest): void;
}

/**
 * The pause between a notice and the answer. When both come in one read, the official 1.x client handles the
 * answer first, and then reports the last progress as an error.
 */
const AFTER_NOTICE = 10;

/** A client that gets everything on one channel, as over HTTP+SSE and stdio. Each message says which protocol version it uses. */
export class McpConnection {
  readonly #session: LocalSession;
  readonly #subscriber: Subscriber;
  readonly #updates: UpdateQueue | undefined;
  #unfinished = 0;
  #onIdle: (() => void)[] = [];
  #warned = false;
  /** Who sent the latest message. */
  #caller: Caller | undefined;
  #callerIsRefused = false;
  /** That caller with its headers. */
  #reader: Reader | undefined;
  /** Changes that wait for a fresh token. There is one at most for each list and subscription. */
  readonly #withheld = new Map<string, Change>();

  constructor(
    private readonly endpoint: Endpoint,
    private readonly transport: 'sse' | 'stdio',
    private readonly outlet: Outlet,
  ) {
    const scope = LOCAL_SCOPE + endpoint.service.app.nextRequestId();
    this.#subscriber = endpoint.fanOut.add(
      (change) => this.#announce(change),
      () => this.#reader!,
      () => !this.#hasExpired,
    );
    if (endpoint.readChecks.needed) {
      this.#updates = new UpdateQueue(endpoint, {
        entitlements: new Map(),
        reader: () => this.#reader!,
        isSubscribed: (uri) => this.#subscriber.uris.has(uri),
        send: (change) => this.#send(change),
      });
    }
    const revision = endpoint.handshakeRevisions.at(-1) ?? OLDEST;
    this.#session = new LocalSession(scope, revision, this.#subscriber, this.#updates);
  }

  receive(parsed: Message | Message[], incoming: IncomingRequest): void {
    this.#caller = incoming.caller;
    this.#callerIsRefused = false;
    this.#reader = readerOf(incoming, this.#session.client, this.#session.scope);
    if (this.#withheld.size > 0) this.#release();
    this.#subscriber.upstreams?.release();
    if (!Array.isArray(parsed))
      return this.#dispatch(parsed, incoming, undefined, (text) => text && this.outlet.send(text, incoming));
    const refusal = batchRefusal(parsed, this.#session.revision);
    if (refusal) return this.outlet.send(errorText(undefined, refusal), incoming);
    // The pipeline weighs a message by its own text, which one in a batch lacks.
    const { memory } = incoming;
    memory.hold();
    const noRoom = memory.bytes > 0 ? undefined : memory.reserve(weightOf(JSON.stringify(parsed)));
    const answers: (string | undefined)[] = [];
    const batch = { noRoom, unsent: () => totalLength(answers) };
    for (const message of parsed) {
      this.#dispatch(message, incoming, batch, (text) => {
        if (answers.push(text) < parsed.length || !answers.some(Boolean)) return;
        this.outlet.send(`[${answers.filter(Boolean).join(',')}]`, incoming);
      });
    }
    memory.release();
  }

  /** A reload has renewed the caller of the latest message. */
  follow(caller: Caller | undefined): void {
    this.#caller = caller;
    this.#reader &&= { ...this.#reader, caller };
  }

  /** A reload has refused that caller. Until the next message, it counts as expired. */
  withholdChanges(): void {
    this.#callerIsRefused = true;
  }

  /** Resolves when every message received so far has been answered. */
  idle(): Promise<void> {
    return this.#unfinished === 0 ? Promise.resolve() : new Promise((resolve) => this.#onIdle.push(resolve));
  }

  /** The client has gone, and its session with it. Calls that are still running are aborted. */
  close(): void {
    this.#subscriber.close();
    this.#updates?.close();
    void this.endpoint.relay.send({ v: 1, type: 'ended', scope: this.#session.scope! });
  }

  #announce(change: Change): void {
    if (!this.#session.initialized && !this.#warned) return;
    if ('uri' in change && !this.#subscriber.uris.has(change.uri)) return;
    if (this.#hasExpired) this.#withhold(change);
    else if (this.#updates) this.#updates.add(change);
    else this.#send(change);
  }

  get #hasExpired(): boolean {
    return this.#callerIsRefused || this.endpoint.service.generation.auth?.hasExpired(this.#caller) === true;
  }

  #send(change: Change): void {
    const notice = noticeOf(change, this.endpoint.catalog, this.#caller);
    if (notice === undefined) return;
    if (this.#hasExpired) this.#withhold(change);
    else this.outlet.send(notice);
  }

  /** The stream outlives its token. Once that has expired, notifications wait for a message with a new one. */
  #withhold(change: Change): void {
    if (!this.#withheld.has(subjectOf(change))) this.#withheld.set(subjectOf(change), change);
  }

  #release(): void {
    const changes = [...this.#withheld.values()];
    this.#withheld.clear();
    for (const change of changes) this.#announce(change);
  }

  #dispatch(
    message: Message,
    incoming: IncomingRequest,
    batch: { noRoom: RpcError | undefined; unsent: () => number } | undefined,
    answer: (text: string | undefined) => unknown,
  ): void {
    const { endpoint, outlet, transport } = this;
    const stateless = message.type === 'request' && namesStatelessRevision(message);
    let noticed = -Infinity;
    const finish = (text: string | undefined): void => {
      answer(text);
      if (--this.#unfinished === 0) for (const wake of this.#onIdle.splice(0)) wake();
    };
    const reply: Reply = {
      unsent: batch?.unsent,
      isBehind: () => outlet.congested,
      send(text, kind) {
        if (!isNotice(kind) || !outlet.congested) outlet.send(text, kind === 'change' ? undefined : incoming);
        if (isNotice(kind) && noticed !== Infinity) {
          // It leaves the process when the turn ends.
          noticed = Infinity;
          void endOfTurn().then(() => (noticed = performance.now()));
        }
        return true;
      },
      finish: (text) => {
        if (performance.now() - noticed >= AFTER_NOTICE) return finish(text);
        void endOfTurn().then(() => setTimeout(finish, AFTER_NOTICE, text));
      },
    };
    this.#unfinished++;
    const session = stateless ? undefined : this.#session;
    const refusal = batch?.noRoom ?? (stateless ? undefined : this.#beforeHandshake(message));
    dispatch(endpoint, message, { incoming, transport, session, scope: this.#session.scope, refusal }, reply);
  }

  /** Clients skip the handshake after reconnecting, and stay broken if they are refused. */
  #beforeHandshake(message: Message): RpcError | undefined {
    if (this.#session.initialized || message.type !== 'request' || message.id === undefined) return undefined;
    if (message.method === 'initialize' || message.method === 'ping') return undefined;
    const { config, handshakeRevisions, service } = this.endpoint;
    if (handshakeRevisions.length === 0) return invalidParams(`_meta must hold "${META.version}".`);
    if (config.strict_lifecycle) return invalidRequest('Send initialize before any other request.');
    if (!this.#warned)
      service.logger.warn('a client skipped initialize; serving it with no capabilities assumed');
    this.#warned = true;
    return undefined;
  }
}
