import { Context } from '../call/context.ts';
import { runFilters, type Filter } from '../call/filter.ts';
import { readBody, Serialization, writeBody } from '../codec/body.ts';
import { CodecError } from '../codec/codec-error.ts';
import { compress, decompress } from '../codec/compression.ts';
import { entriesOf } from '../codec/metadata.ts';
import type { BackendConfig } from '../config/config.ts';
import { Code, frameworkError, RpcError } from '../errors/rpc-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { isAsyncIterable } from '../runtime/streams.ts';
import type { Schema } from '../schema/schema.ts';
import { createValidator } from '../schema/validators/create.ts';
import type { Validator } from '../schema/validators/validator.ts';
import type { BackendCallOptions, BackendClient } from './backend.ts';
import { ClientCall, type Origin } from './client-call.ts';
import { ClientStream, pulled } from './client-stream.ts';
import { refusalOfRestart } from './credentials/credentials.ts';
import { Limit } from './limit.ts';
import { OversizedReply, type Incoming, type Opening, type Outgoing, type Waiting } from './link.ts';
import type { Upstream } from './mcp/upstream.ts';
import type { BackendMethod, BackendMethods } from './methods.ts';
import type { Node } from './node.ts';
import type { RestApi } from './rest/rest-api.ts';
import type { Selector } from './selector.ts';
import type { ClientTls } from './tls.ts';
import type { Wire } from './wire.ts';

/** Nothing in it can end a path or climb out of one. */
const SAFE_PATH = /^(?:\/(?!\.\.?(?:\/|$))[\w.~:@$-]*)+$/;
/** Nodes that one call tries to connect to. */
const MAX_ATTEMPTS = 5;
/** A node is not blamed for missing a shorter deadline, which any caller can set. */
export const FAIR_TIME = 1000;

export interface ClientParts {
  methods: BackendMethods;
  selector: Selector;
  wire: Wire;
  tls: ClientTls | undefined;
  filters: readonly Filter[];
  outsideAnyCall: () => Origin;
}

/** One entry of `client.service`, at run time. */
export class Client implements BackendClient {
  readonly methods: BackendMethods;
  readonly tls: ClientTls | undefined;
  /** Set if its protocol is `restful`. */
  readonly rest: RestApi | undefined = undefined;
  /** Set if its protocol is `mcp`. */
  readonly upstream: Upstream | undefined = undefined;
  readonly #validators = new WeakMap<Schema, Promise<Validator>>();

  constructor(
    readonly config: BackendConfig,
    protected readonly parts: ClientParts,
  ) {
    this.methods = parts.methods;
    this.tls = parts.tls;
  }

  async call(
    ctx: Context | undefined,
    name: string,
    request?: unknown,
    schema?: Schema,
    options: BackendCallOptions = {},
  ): Promise<any> {
    const method = this.#find('call', ctx, name);
    if (options.query !== undefined || options.headers !== undefined || options.body !== undefined)
      throw this.unsendable(method, 'the options query, headers and body need the restful protocol');
    if (method.proto?.streaming || isAsyncIterable(request))
      return this.#runStream(ctx, method, request, schema, options);
    const limit = new Limit(this.config.name, ctx, options.timeout ?? this.config.timeout);
    const call = this.begin(ctx, method, request, limit, options);
    return runFilters(this.parts.filters, call, request, async (inner) => {
      // Before anything is sent, so that a schema which cannot be used has no effect on the backend.
      const validator = schema && (await this.validator(schema));
      const result = await this.#invoke(call, method, inner, limit, options);
      return this.accept(call, result, options.oneWay ? undefined : validator);
    });
  }

  stream(
    ctx: Context | undefined,
    name: string,
    request?: unknown,
    schema?: Schema,
    options: BackendCallOptions = {},
  ): AsyncIterable<any> {
    const method = this.#find('stream', ctx, name);
    return pulled((deliver) => this.#runStream(ctx, method, request, schema, options, deliver));
  }

  /** Opens what must be open before any call. It may be called more than once, and never rejects. */
  async start(): Promise<void> {}

  /** It still takes calls, and from now on keeps no connection that has none. */
  retire(): void {
    this.parts.selector.retire();
  }

  #find(use: 'call' | 'stream', ctx: Context | undefined, name: string): BackendMethod {
    checkCall(use, ctx, name);
    return this.methods.find(name);
  }

  protected begin(
    ctx: Context | undefined,
    { path, name }: Pick<BackendMethod, 'path' | 'name'>,
    request: unknown,
    limit: Limit,
    options: BackendCallOptions,
  ): ClientCall {
    const call = new ClientCall(this.config, ctx, ctx ?? this.parts.outsideAnyCall(), path, name);
    const refusal = refusalOfRestart(this.config, call.served?.incoming);
    if (refusal) throw refusal;
    Object.assign(call.metadata, options.metadata);
    call.attachment = options.attachment;
    call.balanceKey = options.key === undefined ? undefined : String(options.key);
    limit.isOfFile = options.timeout === undefined;
    if (limit.length !== undefined) call.deadline = Date.now() + limit.length;
    call.served?.hideMarked(request);
    return call;
  }

  protected async accept(
    call: ClientCall,
    reply: unknown,
    validator: Validator | undefined,
  ): Promise<unknown> {
    call.served?.hideMarked(reply);
    if (validator === undefined) return reply;
    const checked = await validator.validate(reply);
    if (checked.problem === undefined) return checked.value;
    throw frameworkError(Code.ClientValidation, `Invalid reply from ${this.config.name}: ${checked.problem}`);
  }

  protected validator(schema: Schema): Promise<Validator> {
    if (Object(schema) !== schema)
      throw new TypeError('The fourth argument of call is the schema of the reply.');
    if (!this.#validators.has(schema)) this.#validators.set(schema, createValidator(schema, 'input'));
    return this.#validators.get(schema)!;
  }

  async #invoke(
    call: ClientCall,
    method: BackendMethod,
    request: unknown,
    limit: Limit,
    { oneWay = false, onReply }: BackendCallOptions,
  ): Promise<unknown> {
    const outgoing: Outgoing = {
      path: method.path,
      caller: call.service,
      deadline: limit.deadline,
      serialization: this.parts.wire.serialization,
      metadata: entriesOf(call.metadata),
      body: await this.#encode(method, request, oneWay || call.attachment !== undefined),
      oneWay,
      attachment: call.attachment,
      abandoned: false,
      onAbandon: undefined,
    };
    const tried: Node[] = [];
    const reply = await this.within(limit, outgoing, tried, async () => {
      const incoming = await this.deliver(outgoing, tried, call, ({ link }) => link.send(outgoing));
      if (outgoing.abandoned) return undefined;
      if (incoming) tried.at(-1)!.ended(incoming.error);
      else tried.at(-1)!.tookOneWay();
      call.replyAttachment = incoming?.attachment;
      if (incoming) onReply?.({ metadata: incoming.metadata ?? {}, attachment: incoming.attachment });
      if (incoming?.error) throw this.#located(incoming.error, method);
      return incoming;
    });
    return reply && this.#decode(method, reply);
  }

  /** Abandons the request at its limit, and holds a timeout against the last node in `tried`. */
  protected within<T>(
    limit: Limit,
    request: Waiting,
    tried: readonly Node[],
    work: () => Promise<T>,
  ): Promise<T> {
    const onStop = ({ code }: RpcError): void => {
      request.abandoned = true;
      request.onAbandon?.();
      const hadTime = code === Code.ClientFullLinkTimeout && (limit.length ?? 0) >= FAIR_TIME;
      if ((code === Code.ClientTimeout || hadTime) && !request.heldUp) tried.at(-1)?.failed('calls time out');
    };
    return limit.race(work, onStop, request);
  }

  /** With `deliver`, the replies stream and go to that. Otherwise it resolves with the one reply. */
  async #runStream(
    ctx: Context | undefined,
    method: BackendMethod,
    request: unknown,
    schema: Schema | undefined,
    options: BackendCallOptions,
    deliver?: (reply: unknown) => Promise<boolean>,
  ): Promise<unknown> {
    const { config, parts } = this;
    const streams = {
      requests: method.proto?.streams.requests ?? isAsyncIterable(request),
      replies: !!deliver,
    };
    const limit = new Limit(config.name, ctx, options.timeout ?? 0);
    const call = this.begin(ctx, method, request, limit, options);
    const stream = (call.stream = new ClientStream(streams, config, deliver));
    const result = await runFilters(parts.filters, call, request, async (inner) => {
      this.#checkStream(method, streams, inner, options.oneWay === true || call.attachment !== undefined);
      const validator = schema && (await this.validator(schema));
      const opening: Opening = {
        path: method.path,
        caller: call.service,
        deadline: limit.deadline,
        serialization: parts.wire.serialization,
        metadata: entriesOf(call.metadata),
        streams,
        abandoned: false,
        onAbandon: undefined,
      };
      let tried: Node[] = [];
      const abandon = (): void => {
        opening.abandoned = true;
        opening.onAbandon?.();
      };
      const run = (): Promise<unknown> =>
        stream.run(inner, {
          open: () => this.deliver(opening, (tried = []), call, ({ link }) => link.open!(opening)),
          abandon,
          encode: (each) => {
            call.served?.hideMarked(each);
            return this.#encode(method, each, false);
          },
          decode: async (reply) => this.accept(call, await this.#decode(method, reply), validator),
          ended: ({ error, metadata = {} }) => {
            tried.at(-1)!.ended(error);
            options.onReply?.({ metadata, attachment: undefined });
            if (error) throw this.#located(error, method);
          },
        });
      return limit.race(run, (error) => stream.stop(error));
    });
    return stream.conclude(result);
  }

  #checkStream(method: BackendMethod, streams: Opening['streams'], request: unknown, isUnary: boolean): void {
    const declared = method.proto?.streams.replies ?? streams.replies;
    let problem: string | undefined;
    if (!this.parts.wire.hasStreams) problem = 'streams need the trpc or grpc protocol';
    else if (isUnary) problem = 'a stream is never one-way, and has no attachment';
    else if (declared !== streams.replies)
      problem = declared ? 'its replies stream, so use stream()' : 'it has one reply, so use call()';
    else if (streams.requests && !isAsyncIterable(request) && !Array.isArray(request))
      problem = 'its requests stream, so pass an AsyncIterable or a list';
    else if (!streams.requests && isAsyncIterable(request)) problem = 'it takes one request, not a stream';
    problem ??= this.#flawOf(method);
    if (problem) throw this.unsendable(method, problem);
  }

  /** A backend's own "not found" need not say who was asked, or for what. */
  #located(error: RpcError, { path }: BackendMethod): RpcError {
    const { type, code, message, grpcStatus } = error;
    if (type !== 'callee' || (code !== Code.NoService && code !== Code.NoMethod)) return error;
    return new RpcError(code, `${this.config.name} does not serve ${path}: ${message}`, { type, grpcStatus });
  }

  /** Goes on to another node only if it could not connect, since nothing has been sent then. */
  protected async deliver<T>(
    outgoing: { abandoned: boolean },
    tried: Node[],
    call: ClientCall,
    send: (node: Node) => Promise<T>,
  ): Promise<T> {
    const { selector } = this.parts;
    await selector.refresh();
    let failure: unknown;
    while (tried.length < MAX_ATTEMPTS && !outgoing.abandoned) {
      const node = selector.pick(tried, call.balanceKey);
      if (node === undefined) break;
      tried.push(node);
      call.peer = node.name;
      try {
        return await send(node);
      } catch (error) {
        if (error instanceof OversizedReply) throw error;
        const code = error instanceof RpcError && !outgoing.abandoned ? error.code : 0;
        if (code === Code.ClientNetwork || code === Code.ClientReadFrame) node.failed('connections break');
        if (code !== Code.ClientConnect) throw error;
        failure = error;
      }
    }
    throw failure ?? frameworkError(Code.Cancelled, `The call of ${this.config.name} was cancelled.`);
  }

  /** Why the method cannot be called at all, if so. */
  #flawOf({ path, name, proto }: BackendMethod): string | undefined {
    if (proto === undefined && !SAFE_PATH.test(path)) return 'that is not the name of a method';
    if (proto === undefined && this.parts.wire.serialization === Serialization.Protobuf)
      return `its .proto has no such method. ${chooseFrom(name, this.methods.names)}`;
    return undefined;
  }

  protected unsendable({ name }: Pick<BackendMethod, 'name'>, problem: string): RpcError {
    const message = `Cannot call ${JSON.stringify(name.slice(0, 100))} of ${this.config.name}: ${problem}`;
    return frameworkError(Code.ClientEncode, message);
  }

  async #encode(method: BackendMethod, request: unknown, needsTrpc: boolean): Promise<Buffer> {
    const { serialization, compression } = this.parts.wire;
    const problem =
      needsTrpc && this.config.protocol !== 'trpc'
        ? 'one-way calls and attachments need the trpc protocol'
        : this.#flawOf(method);
    if (problem) throw this.unsendable(method, problem);
    try {
      return await compress(compression, writeBody(serialization, request, method.proto?.input));
    } catch (error) {
      throw error instanceof CodecError ? this.unsendable(method, error.message) : error;
    }
  }

  async #decode(
    { proto }: BackendMethod,
    { serialization, compression, body }: Pick<Incoming, 'serialization' | 'compression' | 'body'>,
  ): Promise<unknown> {
    const { name, max_body_size } = this.config;
    try {
      return readBody(
        serialization,
        await decompress(compression, body, max_body_size),
        proto?.output,
        'ignore',
      );
    } catch (error) {
      if (!(error instanceof CodecError)) throw error;
      throw frameworkError(Code.ClientDecode, `Cannot decode the reply of ${name}: ${error.message}`);
    }
  }
}

/** Users' modules are not type-checked when they load. */
export function checkCall(use: 'call' | 'stream', ctx: unknown, name: unknown): void {
  if ((ctx !== undefined && !(ctx instanceof Context)) || typeof name !== 'string')
    throw new TypeError(
      `${use} takes the Context, or undefined outside any call, then the name of a method.`,
    );
}
