// HTTP+SSE, of revision 2024-11-05: one stream is the session and has all of the upstream's messages. Ours are POSTs.
import type { OutgoingHttpHeaders } from 'node:http';
import { Code, frameworkError, RpcError } from '../../../errors/rpc-error.ts';
import type { ClientCall } from '../../client-call.ts';
import { unreadableReply } from '../../link.ts';
import type { ChannelEvents, Outbound } from '../channel.ts';
import { discard, Fetch, HttpChannel, type HttpSetup } from './http-channel.ts';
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

export class SseChannel extends HttpChannel {
  readonly transport = 'sse';
  readonly #stream = new Fetch('GET', { accept: 'text/event-stream' }, undefined);
  /** Resolves once the stream has named the endpoint for our messages, or has ended. */
  readonly #opened: Promise<void>;

  constructor(setup: HttpSetup, path: string, events: ChannelEvents, owner: ClientCall | undefined) {
    super(setup, path, events, owner);
    this.#opened = new Promise((opened) =>
      setup.scope.runInAsyncScope(() => {
        void this.#read(opened)
          .catch((error: unknown) => this.#broke(error))
          .then(opened);
      }),
    );
  }

  listen(): void {}

  async close(): Promise<void> {
    this.shut();
  }

  protected stopListening(): void {
    this.#stream.stop();
  }

  protected headersFor({ revision }: Outbound): OutgoingHttpHeaders {
    return revision ? { 'mcp-protocol-version': revision.name } : {};
  }

  protected async post(message: Outbound, fetch: Fetch): Promise<void> {
    await this.#opened;
    if (this.ended) throw this.unsent();
    const reply = await this.fetch(fetch);
    if (reply.status >= 300) return this.refused(message, reply, ({ isSessionGone }) => isSessionGone);
    fetch.isAccepted = true;
    discard(reply);
    if (this.ended) throw this.cutOff();
  }

  /** Rejects with why the stream has ended. */
  async #read(opened: () => void): Promise<never> {
    const reply = await this.fetch(this.#stream);
    const { node } = reply;
    if (reply.status >= 300) throw (await readRefusal(reply)).error;
    if (!isEventStream(reply)) throw notMcp(reply, await readText(reply), 'a stream of events');
    await readEvents(reply, {
      event: ({ event, data }) => {
        if (event === 'endpoint' && !this.node) {
          this.#adopt(data?.trim() ?? '', reply);
          opened();
        }
        if (!data || (event && event !== 'message')) return;
        for (const message of messagesIn(data, { shown: this.#conceals(reply) })) {
          if (message.type === 'invalid') this.setup.warn('an event is no JSON-RPC message');
          else this.receive(message, undefined);
        }
      },
      dropped: (members) => this.dropped(members, oversized(node)),
    });
    if (!this.node)
      throw unreadableReply(
        node,
        'its stream ended without an endpoint event, which a proxy may have buffered.',
      );
    throw frameworkError(Code.ClientNetwork, `The stream of ${node.config.name} has ended.`);
  }

  #adopt(endpoint: string, { node, url }: Reply): void {
    const next = endpoint !== '' && URL.canParse(endpoint, url) ? new URL(endpoint, url) : undefined;
    if (next?.origin === new URL(url).origin && next.protocol !== 'blob:') {
      [this.node, this.path] = [node, next.pathname + next.search];
      return;
    }
    const reason = next ? 'leads to another origin, where no message or credential is sent' : 'is not a URL';
    this.#broke(unreadableReply(node, `its endpoint event ${reason}.`));
  }

  /** A response may echo the credentials of any request that is open, whose token may be newer than the stream's. */
  #conceals({ shown }: Reply): Reply['shown'] {
    if (shown === undefined) return undefined;
    const all = new Map([[shown.headers['authorization'], shown]]);
    for (const { fetch } of this.open.values())
      if (fetch.shown) all.set(fetch.shown.headers['authorization'], fetch.shown);
    if (all.size === 1) return shown;
    return {
      ...shown,
      conceal: (text) => [...all.values()].reduce((rest, each) => each.conceal(rest), text),
    };
  }

  #broke(thrown: unknown): void {
    const { name } = this.setup.config;
    if (thrown instanceof RpcError) this.lose(thrown);
    else this.lose(frameworkError(Code.ClientNetwork, `The stream of ${name} failed.`, { cause: thrown }));
  }
}
