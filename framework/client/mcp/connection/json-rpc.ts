// Requests and their responses on one channel, under ids of our own.
import { isObject } from '../../../codec/json.ts';
import { Code, frameworkError, messageOf, RpcError } from '../../../errors/rpc-error.ts';
import { within } from '../../../runtime/timers.ts';
import { McpError, methodNotFound } from '../../../transport/mcp/errors.ts';
import {
  errorText,
  exactJson,
  requestText,
  resultText,
  type Id,
  type Params,
  type Request,
  type Response,
} from '../../../transport/mcp/messages.ts';
import type { Revision } from '../../../transport/mcp/revisions.ts';
import type { ClientCall } from '../../client-call.ts';
import { NotDelivered, type Channel, type Transport } from '../channel.ts';
import type { ConnectionSetup } from '../connection.ts';
import { UpstreamError } from '../upstream.ts';
import { ownParams } from './outgoing.ts';

/** Requests of the upstream that are answered in a second, beyond one for each request of ours. */
const MAX_REQUESTS_PER_SECOND = 1000;

export interface Listener {
  /** A request other than `ping`, or a notification. */
  message(message: Request, within: number | undefined): void;
  /** Any response, even one that nobody waits for. It is called before the next message is read. */
  answered(id: number, result: unknown): void;
  /** A request will have no response, though the upstream may be running it. */
  cutOff(id: number): void;
  gap(): void;
  lost(error: RpcError): void;
}

interface Pending {
  resolve(result: Params): void;
  reject(error: RpcError): void;
  readonly method: string;
  readonly call: ClientCall | undefined;
}

export const refusal = (message: string): McpError => new McpError(Code.NoMethod, -32603, message);

export const NO_CALL = 'No call is running, so there is no client to ask.';

/** Whether `work` ends within `delay`, well or not. */
export const settles = (delay: number, work: Promise<unknown>): Promise<boolean> =>
  within(delay, Promise.allSettled([work]));

export class JsonRpc {
  readonly channel: Channel;
  /** Undefined while `initialize` has no answer. */
  revision: Revision | undefined;
  /** Unset during the handshake, when what the upstream says is nobody's. */
  listener: Listener | undefined;
  /** Why it takes no more requests. */
  failure: RpcError | undefined;
  /** The highest id that has had a response. */
  answered = 0;
  readonly #pending = new Map<number, Pending>();
  #lastId = 0;
  #allowance = 0;
  #allowanceEnds = 0;
  #warned = false;
  #closing: Promise<void> | undefined;

  constructor(
    private readonly setup: ConnectionSetup,
    transport: Transport,
  ) {
    this.channel = setup.open(
      transport,
      {
        message: (message, within) =>
          message.type === 'response' ? this.#settle(message, within) : this.#receive(message, within),
        failed: (id, error) => this.#fail(id, error),
        gap: () => this.listener?.gap(),
        lost: (error) => {
          this.failure ??= error;
          this.listener?.lost(error);
        },
      },
      setup.owner,
    );
  }

  get isIdle(): boolean {
    return this.#pending.size === 0;
  }

  nextId(): number {
    return ++this.#lastId;
  }

  request(
    id: number,
    method: string,
    params: Params,
    call: ClientCall | undefined,
    headers?: Record<string, string>,
  ): Promise<Params> {
    return new Promise((resolve, reject) => {
      if (this.failure) return reject(new NotDelivered(this.failure.message));
      let text: string;
      try {
        text = requestText(method, params, id);
      } catch (cause) {
        return reject(frameworkError(Code.ClientEncode, `The request is not JSON: ${messageOf(cause)}`));
      }
      this.#pending.set(id, { resolve, reject, method, call });
      this.#allowance++;
      void this.channel.send({ text, id, method, revision: this.revision, headers, call });
    });
  }

  /** A request that the connection makes for its own sake. Its result may be ignored. */
  own(method: string, params: Params = {}, call?: ClientCall): { id: number; result: Promise<Params> } {
    const id = this.nextId();
    const result = this.revision?.stateless
      ? this.request(id, method, ownParams(params, this.revision), call, { 'mcp-method': method })
      : this.request(id, method, params, call);
    result.catch(() => undefined);
    return { id, result };
  }

  /** Such a request, which is cancelled after `connect_timeout`. */
  brief(method: string, params?: Params, call?: ClientCall): Promise<Params> {
    const { id, result } = this.own(method, params, call);
    this.limit(id, result);
    return result;
  }

  limit(id: number, result: Promise<unknown>): void {
    const delay = Math.min(this.setup.config.connect_timeout, 2 ** 31 - 1);
    const timer = setTimeout(() => this.cancel(id, `had no answer in ${delay} ms`), delay).unref();
    const clear = (): void => clearTimeout(timer);
    result.then(clear, clear);
  }

  notify(method: string, params?: Params, call?: ClientCall): Promise<void> | undefined {
    return this.#send(requestText(method, params), method, call);
  }

  answer(id: Id, outcome: Params | RpcError, call?: ClientCall): void {
    const text = outcome instanceof RpcError ? errorText(id, outcome) : resultText(id, exactJson(outcome));
    void this.#send(text, undefined, call);
  }

  /** Rejects the request and tells the upstream. Returns whether that may still be running it. */
  cancel(id: number, how = 'was cancelled'): boolean {
    const call = this.#pending.get(id)?.call;
    if (!this.forget(id, how)) return false;
    // In 2026-07-28 the closing of its response says it.
    if (!this.revision?.stateless || this.channel.transport === 'stdio')
      void this.notify('notifications/cancelled', { requestId: id }, call);
    return true;
  }

  /** `cancel` without a word to the upstream. */
  forget(id: number, how = 'was cancelled'): boolean {
    const pending = this.#take(id);
    if (pending === undefined) return false;
    pending.reject(frameworkError(Code.Cancelled, `${pending.method} to ${this.setup.name} ${how}.`));
    return this.channel.abandon(id);
  }

  /** With `error`, open requests fail with it at once. Otherwise the channel fails them. */
  close(error?: RpcError): Promise<void> {
    this.listener = undefined;
    this.failure ??=
      error ?? frameworkError(Code.ClientNetwork, `The connection to ${this.setup.name} is closed.`);
    if (error) for (const id of this.#pending.keys()) this.#take(id)!.reject(error);
    return (this.#closing ??= this.channel.close());
  }

  #send(text: string, method: string | undefined, call: ClientCall | undefined): Promise<void> | undefined {
    if (this.#closing) return undefined;
    return this.channel.send({ text, id: undefined, method, revision: this.revision, call });
  }

  #take(id: number): Pending | undefined {
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    return pending;
  }

  #fail(id: number, error: RpcError): void {
    const pending = this.#take(id);
    // HTTP statuses below 500 refuse a request. They are the codes of their errors.
    const isRefused = error instanceof NotDelivered || (error.code >= 400 && error.code < 500);
    if (pending && !isRefused) this.listener?.cutOff(id);
    pending?.reject(error);
  }

  #settle({ id: given, result, error }: Response, within: number | undefined): void {
    // A server that could not read a request answers without its id, and some write a number back as text.
    const id = Number(given ?? within);
    if (id > this.answered && id <= this.#lastId) this.answered = id;
    const pending = this.#take(id);
    this.listener?.answered(id, result);
    if (pending === undefined) return;
    if (isObject(error)) pending.reject(UpstreamError.from(error, this.setup.name));
    else if (isObject(result) && (error ?? undefined) === undefined) pending.resolve(result);
    else {
      const fault = `${this.setup.name} answered ${pending.method} with a result or an error that is not an object.`;
      pending.reject(frameworkError(Code.ClientDecode, fault));
    }
  }

  #receive(message: Request, within: number | undefined): void {
    const { id, method } = message;
    if (id === undefined) return this.listener?.message(message, within);
    if (!this.#admits()) return;
    if (method === 'ping') this.answer(id, {});
    else if (this.listener) this.listener.message(message, within);
    else this.answer(id, method === 'roots/list' ? refusal(NO_CALL) : methodNotFound(method));
  }

  /** Each answer takes memory until the upstream reads it, and over HTTP a request of its own. */
  #admits(): boolean {
    const now = performance.now();
    if (now >= this.#allowanceEnds)
      [this.#allowance, this.#allowanceEnds] = [MAX_REQUESTS_PER_SECOND, now + 1000];
    if (this.#allowance > 0) return this.#allowance-- > 0;
    if (!this.#warned)
      this.setup.logger.warn('the upstream sent too many requests, and the rest get no answer', {
        perSecond: MAX_REQUESTS_PER_SECOND,
      });
    this.#warned = true;
    return false;
  }
}
