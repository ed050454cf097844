import { AsyncResource } from 'node:async_hooks';
import type { IncomingHttpHeaders } from 'node:http';
import { ownerOf } from '../../auth/authenticator.ts';
import { holdsOwnToken, WITHHELD } from '../../auth/forwarding.ts';
import { proofOf, relayedProof, type RelayedProof } from '../../auth/proof.ts';
import { AuthError } from '../../auth/refusal.ts';
import { sealFor } from '../../auth/seal.ts';
import type { IncomingRequest } from '../../call/request.ts';
import { forwardedHeaders, needsSealing } from '../../config/credential-values.ts';
import type { RpcError } from '../../errors/rpc-error.ts';
import { isSecretKey } from '../../redact/secrets.ts';
import type { Generation } from '../../service/generation.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import { decodeTransInfo, encodeTransInfo } from '../../transport/http/trpc-headers.ts';
import { digestOf } from '../asking/request-state.ts';
import { denialOf, whenToolsAreKnown } from '../dispatcher.ts';
import type { Endpoint } from '../endpoint.ts';
import { invalidRequest, sessionNotFound } from '../../transport/mcp/errors.ts';
import { errorText, expectsAnswer, parseMessages, type Message } from '../../transport/mcp/messages.ts';
import { LOCAL_SCOPE } from '../sessions/relay.ts';
import { SseRelay } from '../sessions/sse-relay.ts';
import { McpConnection } from './connection.ts';
import { EventStream } from './event-stream.ts';
import { acceptsOf, outlastingBlink, readText, sendAccepted, sendError, sendNotAllowed } from './http-io.ts';
import { publicEndpoint } from './public-url.ts';
import { SseToken } from './sse-token.ts';

/** A POST on its way to the replica that holds the stream. `v` is the version of the format. */
interface Relayed {
  v: 1;
  text: string;
  /** The milliseconds for which it waited for its caller's tools. */
  waited?: number | undefined;
  source: Pick<IncomingRequest, 'requestId' | 'headers' | 'peer' | 'caller' | 'timeout' | 'callerService'>;
  /** How its caller was authenticated. Earlier releases neither send nor read it. */
  proof?: RelayedProof | undefined;
  /** `Secrets`, for the holder's eyes alone. It is sent to a holder that has published a key. */
  sealed?: string | undefined;
}

/** What the holder's backends need of a request, and the store must not see. */
interface Secrets {
  token?: string | undefined;
  headers?: IncomingHttpHeaders;
}

type Receiver = (parsed: Message | Message[], incoming: IncomingRequest, waited?: number) => void;

interface Stream {
  token: SseToken;
  receive: Receiver;
  receiveRelayed: Receiver;
  /** Answers the requests among these with `error`. */
  refuse(parsed: Message | Message[], error: RpcError): void;
}

/** These never leave the replica that checked them, but for a token that is sealed. */
const CREDENTIAL = /^(?:(?:proxy-)?authorization|cookie)$/i;

/** HTTP+SSE, from 2024-11-05. The replica that holds a stream runs its calls, and the others relay to it. */
export class HttpSse {
  /** By channel. */
  readonly #streams = new Map<string, Stream>();
  readonly #relay: SseRelay;

  constructor(private readonly endpoint: Endpoint) {
    const { service } = endpoint;
    this.#relay = new SseRelay(service, (channel, post) => this.#take(channel, post));
    service.addTransport({ close: () => this.#relay.close() });
    service.app.metrics.sample(
      'berth_mcp_sessions',
      { service: service.name, transport: 'sse' },
      () => this.#streams.size,
    );
  }

  async open(exchange: Exchange): Promise<void> {
    const { endpoint } = this;
    // Clients try a POST here first, and fall back to this transport on 405.
    if (exchange.req.method !== 'GET')
      return sendNotAllowed(exchange, 'GET', 'Open this URL with GET as an event stream.');
    if (!acceptsOf(exchange.headers.accept).sse)
      throw invalidRequest('Accept must allow text/event-stream.', 406);
    const refusal = endpoint.streamRefusal();
    if (refusal) throw refusal;

    const id = await this.#relay.newSession();
    const channel = this.#channel(id, exchange);
    // A replica of a release with no receipts relays to this channel.
    const unsubscribe = await endpoint.service.store.subscribe(channel, {
      message: (post) => void this.#take(channel, post),
    });
    if (exchange.closed) return unsubscribe();

    const events = new EventStream(exchange, endpoint);
    const connection = new McpConnection(endpoint, 'sse', {
      send(text, incoming) {
        if (incoming) exchange.tap.carries(incoming);
        events.send(text);
      },
      get congested() {
        return events.congested;
      },
    });
    let draining = false;
    const token = new SseToken(endpoint.service, connection, () => events.end());
    token.shown(exchange.incoming);
    const cancellations = endpoint.catalog.toolSources?.newCancellations();
    const receive: Receiver = (posted, incoming, waited = 0) => {
      token.shown(incoming);
      const parsed = cancellations ? cancellations.sift(posted, waited) : posted;
      if (parsed === undefined) return;
      if (!draining) return connection.receive(parsed, incoming);
      // A client that keeps calling would otherwise keep the stream open for ever.
      for (const message of [parsed].flat()) {
        const isWork =
          message.type === 'request' && endpoint.tasks?.wire.methods.get(message.method)?.kind !== 'control';
        if (!isWork || message.id === undefined) connection.receive(message, incoming);
        else events.send(errorText(message.id, endpoint.service.pipeline.refuseWhileClosing()));
      }
    };
    const refuse: Stream['refuse'] = (parsed, error) => {
      for (const message of [parsed].flat())
        if (message.type === 'request' && message.id !== undefined) events.send(errorText(message.id, error));
    };
    // Bound, since the store's connection may have been made in the async context of any call.
    this.#streams.set(channel, { token, receive, receiveRelayed: AsyncResource.bind(receive), refuse });
    // The stream stays open for the answers to its running calls, and reachable for their cancellations and replies.
    const drain = async (): Promise<void> => {
      draining = true;
      await connection.idle();
      await unsubscribe();
      events.end();
    };
    const release = endpoint.holdStream('sse', exchange.incoming, () => {
      if (!draining) endpoint.writes.finishBeforeClosing(drain());
    });
    events.onClose = () => {
      release();
      token.close();
      this.#streams.delete(channel);
      connection.close();
      void unsubscribe();
    };
    events.send(
      `${publicEndpoint(endpoint, exchange, '/sse')}/message?sessionId=${id}`,
      undefined,
      'endpoint',
    );
  }

  async post(exchange: Exchange): Promise<void> {
    const { endpoint } = this;
    if (exchange.req.method !== 'POST') return sendNotAllowed(exchange, 'POST', 'POST JSON-RPC to this URL.');
    const id = /[?&]sessionId=([\w-]{1,128})/.exec(exchange.url)?.[1];
    if (id === undefined)
      throw invalidRequest('sessionId is missing. Post to the URL that the stream announced.');
    const text = await readText(exchange);
    if (text === undefined) return;

    const parsed = parseMessages(text, endpoint.configOf(exchange.incoming.generation).max_batch);
    if (!Array.isArray(parsed) && parsed.type === 'invalid') {
      endpoint.service.metrics.rejected('malformed');
      return sendError(exchange, parsed.error, parsed.id);
    }
    const { incoming } = exchange;
    const channel = this.#channel(id, exchange);
    const deliver = (waited?: number): Promise<void> =>
      this.#deliver(exchange, id, channel, parsed, text, waited);
    // A challenge needs this response's status, so the caller's own tools must be known before it is sent.
    const { toolSources } = endpoint.catalogOf(incoming.generation);
    if (toolSources === undefined || incoming.caller === undefined) return deliver();
    toolSources.cancelWaiting(endpoint, [parsed].flat(), LOCAL_SCOPE + channel);
    const began = performance.now();
    return whenToolsAreKnown(endpoint, parsed, incoming, LOCAL_SCOPE + channel, () =>
      deliver(performance.now() - began),
    );
  }

  async #deliver(
    exchange: Exchange,
    id: string,
    channel: string,
    parsed: Message | Message[],
    text: string,
    waited: number | undefined,
  ): Promise<void> {
    const { endpoint } = this;
    const single = Array.isArray(parsed) ? undefined : parsed;
    const denial = denialOf(endpoint, parsed, exchange.incoming);
    if (denial) return sendError(exchange, denial, single?.id);
    const { toolSources } = endpoint.catalogOf(exchange.incoming.generation);
    if (single?.type === 'request' && toolSources?.wasCancelled(single)) return sendAccepted(exchange);

    const stream = this.#streams.get(channel);
    const repeatable = ![parsed].flat().some(expectsAnswer);
    const relay = async (): Promise<boolean> => {
      const { incoming } = exchange;
      const { config } = (incoming.generation as Generation).file;
      const key = needsSealing(config) && (await this.#relay.keyOf(id));
      const { secrets, withheld } = secretsIn(incoming, forwardedHeaders(config));
      const sealed = key ? sealFor(key, channel, secrets) : undefined;
      return this.#relay.send(id, channel, relayed(incoming, { text, waited, sealed }, withheld), repeatable);
    };
    if (stream) stream.receive(parsed, exchange.incoming, waited);
    else if (!(await outlastingBlink(exchange, parsed, relay))) {
      endpoint.service.metrics.rejected('session');
      throw sessionNotFound();
    }
    sendAccepted(exchange);
  }

  /** The owner is part of the name, so another caller finds nobody listening. */
  #channel(id: string, { incoming: { caller } }: Exchange): string {
    return `sse:${this.endpoint.service.name}:${id}:${caller ? digestOf(ownerOf(caller)) : ''}`;
  }

  #take(channel: string, json: string): boolean {
    const stream = this.#streams.get(channel);
    if (stream === undefined) return false;
    const { service, config } = this.endpoint;
    const { text, waited, source, proof, sealed } = JSON.parse(json) as Relayed;
    const secrets = this.#relay.seal.open<Secrets>(sealed, channel);
    const token = secrets?.token ?? stream.token.keptFor(source.caller);
    const parsed = parseMessages(text, config.max_batch);
    let caller;
    try {
      // The sender may not have reloaded yet, or may be ahead. The call runs here, so this replica's rules count.
      caller = service.generation.auth?.adopt(source.caller, proof, stream.token.proof, token);
    } catch (error) {
      if (!(error instanceof AuthError)) throw error;
      service.metrics.rejected(error.status === 403 ? 'scope' : 'unauthenticated');
      stream.refuse(parsed, error);
      return true;
    }
    if (ownerOf(caller) !== ownerOf(source.caller)) return false;
    const transInfo = source.headers['trpc-trans-info'];
    const metadata = typeof transInfo === 'string' ? decodeTransInfo(transInfo) : undefined;
    const headers = { ...source.headers, ...secrets?.headers };
    stream.receiveRelayed(parsed, service.receive({ ...source, headers, caller, metadata }), waited);
    return true;
  }
}

/** The headers that are `withheld` leave a mark, so that a holder which cannot get one does not call without it. */
function secretsIn(
  incoming: IncomingRequest,
  forwarded: readonly string[],
): { secrets: Secrets; withheld: IncomingHttpHeaders } {
  const own = incoming.generation.config.auth?.header?.toLowerCase();
  const [headers, withheld]: [IncomingHttpHeaders, IncomingHttpHeaders] = [{}, {}];
  for (const name of forwarded.filter((one) => Object.hasOwn(incoming.headers, one))) {
    const value = incoming.headers[name];
    if (holdsOwnToken(String(value), incoming, own)) withheld[name] = WITHHELD.token;
    else if (isSecretKey(name)) [headers[name], withheld[name]] = [value, WITHHELD.secret];
  }
  return { secrets: { token: proofOf(incoming.caller)?.token, headers }, withheld };
}

function relayed(
  { requestId, headers: sent, peer, caller, timeout, callerService, generation, metadata }: IncomingRequest,
  { text, waited, sealed }: Pick<Relayed, 'text' | 'waited' | 'sealed'>,
  withheld: IncomingHttpHeaders,
): string {
  const own = generation.config.auth?.header?.toLowerCase();
  const without = <T>(values: Record<string, T>): Record<string, T> =>
    Object.fromEntries(
      Object.entries(values).filter(([key]) => !CREDENTIAL.test(key) && key.toLowerCase() !== own),
    );
  const headers = without({
    ...sent,
    ...withheld,
    'trpc-trans-info': metadata && encodeTransInfo(without(metadata)),
  });
  const source = { requestId, headers, peer, caller, timeout, callerService };
  const proof = proofOf(caller);
  return JSON.stringify({
    v: 1,
    text,
    waited,
    source,
    proof: proof && relayedProof(proof),
    sealed,
  } satisfies Relayed);
}
