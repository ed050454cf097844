// A backend whose protocol is `mcp`.
import type { CallToolResult, Tool } from '@modelcontextprotocol/server';
import { codeLabel } from '../../call/call-metrics.ts';
import type { Context } from '../../call/context.ts';
import { runFilters, type Filter } from '../../call/filter.ts';
import { isObject } from '../../codec/json.ts';
import type { BackendConfig } from '../../config/config.ts';
import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';
import { contentOf } from '../../method/content.ts';
import { FailedResult } from '../../method/returned.ts';
import { LabelSet } from '../../metrics/label-set.ts';
import type { Metrics } from '../../metrics/metrics.ts';
import { isAsyncIterable } from '../../runtime/streams.ts';
import { firstFew, printable, shortened } from '../../runtime/text.ts';
import type { Schema } from '../../schema/schema.ts';
import type { Validator } from '../../schema/validators/validator.ts';
import { withHop } from '../../transport/mcp/hops.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { BackendCallOptions } from '../backend.ts';
import type { ClientCall } from '../client-call.ts';
import { checkCall, Client, type ClientParts } from '../client.ts';
import { Limit } from '../limit.ts';
import { abandon, type UpstreamRequest } from './connection.ts';
import type { Connections } from './connections.ts';
import { partyOf } from './party.ts';
import type { Subscription } from './subscriptions.ts';
import { UpstreamError, type Upstream, type UpstreamLists, type UpstreamState } from './upstream.ts';

const CALL_TOOL = 'tools/call';
/** What a class may name. Any other name is a tool's. */
const METHODS = new Set([
  CALL_TOOL,
  'tools/list',
  'prompts/list',
  'prompts/get',
  'resources/list',
  'resources/templates/list',
  'resources/read',
  'completion/complete',
]);
const RESULT_KEYS = new Set(['content', 'structuredContent', 'isError', '_meta']);
const OF_OTHER_PROTOCOLS = ['oneWay', 'attachment', 'onReply', 'query', 'headers', 'body'] as const;
const LISTS = ['tools', 'prompts', 'resources', 'resourceTemplates'] as const;
const WAS_SENT = 'The call was sent, and may have taken effect.';
/** The members in which Python's servers and server-filesystem put a value that is no object. */
const WRAPPERS = new Set(['result', 'content']);
const NO_OPTIONS: BackendCallOptions = {};

/** A result with `isError`, which filters see as a failure. */
class ToolFailure extends FailedResult {
  readonly #whole: Params;

  constructor(whole: Params) {
    const { content, structuredContent, _meta } = whole;
    const blocks = (Array.isArray(content) ? content.filter(isObject) : []) as CallToolResult['content'];
    super(
      contentOf(blocks)
        .withData(structuredContent, { copy: blocks.length === 0 })
        .withMeta(isObject(_meta) ? _meta : undefined),
    );
    this.#whole = whole;
  }

  get whole(): Params {
    return this.#whole;
  }
}

export class McpClient extends Client implements Upstream {
  override readonly upstream: Upstream = this;
  readonly name: string;
  readonly isPersonal: boolean;
  readonly #connections: Connections;
  /** The upstream chooses its own error codes. */
  readonly #codes = new LabelSet(20);

  constructor(
    config: BackendConfig,
    parts: ClientParts,
    connections: Connections,
    private readonly metrics: Metrics,
  ) {
    super(config, parts);
    this.name = config.name;
    this.#connections = connections;
    this.isPersonal = connections.isPersonal;
    connections.clients++;
  }

  get lists(): UpstreamLists | undefined {
    return this.#connections.lists.current;
  }

  get state(): UpstreamState {
    const { status, known, counts, setup } = this.#connections;
    const { lists } = this;
    return {
      name: this.name,
      healthy: status.state === 'up' || status.state === 'restarting',
      state: status.state,
      since: status.since,
      reason: status.reason,
      required: setup.config.required,
      revision: known?.revision.name,
      transport: known?.transport,
      connections: counts,
      lists: lists ? Object.fromEntries(LISTS.map((list) => [list, lists[list].length])) : {},
    };
  }

  /** Another client over the same connections. */
  withCallSettings(config: BackendConfig, filters: readonly Filter[]): McpClient {
    return new McpClient(config, { ...this.parts, filters }, this.#connections, this.metrics);
  }

  override async start(): Promise<void> {
    if (this.config.mcp?.required) await this.#connections.keepUp();
  }

  override retire(): void {
    if (--this.#connections.clients > 0) return;
    this.#connections.retire();
    super.retire();
  }

  followLists(changed: () => void): () => void {
    return this.#connections.followLists(changed);
  }

  firstFetch(): Promise<void> {
    return this.#connections.firstFetch();
  }

  connectionKey(ctx: Context): string {
    return this.#connections.keyOf(ctx);
  }

  subscribe(key: string, uri: string, updated: () => void): Subscription | undefined {
    return this.#connections.subscriptions.add(key, uri, updated);
  }

  open(ctx: Context | undefined): Promise<void> {
    return this.#connections.open(ctx);
  }

  sessionEnded(scope: string): void {
    this.#connections.sessionEnded(scope);
  }

  async request(ctx: Context | undefined, method: string, params: Params, tool?: Tool): Promise<Params> {
    const limit = new Limit(this.name, ctx, this.config.timeout, true);
    const call = this.begin(ctx, endpointOf(method, params), params, limit, NO_OPTIONS);
    const { running, status } = this.#connections;
    const held = running.get(call.service) ?? 0;
    // One that hangs must not fill the service, so it gets half of the places that others leave.
    if (call.served && held > Math.max(0, call.served.placesLeft)) {
      status.refusedCall('max_calls');
      throw frameworkError(Code.Overload, `${this.name} is busy. Retry in 1 s.`, { retryAfter: 1000 });
    }
    running.set(call.service, held + 1);
    try {
      const send = (inner: unknown): Promise<Params> => this.#send(call, inner, limit, tool);
      return (await runFilters(this.parts.filters, call, params, send)) as Params;
    } catch (error) {
      if (error instanceof ToolFailure) return error.whole;
      throw error;
    } finally {
      running.set(call.service, running.get(call.service)! - 1);
    }
  }

  override async call(
    ctx: Context | undefined,
    name: string,
    request: unknown = {},
    schema?: Schema,
    options = NO_OPTIONS,
  ): Promise<any> {
    checkCall('call', ctx, name);
    const misplaced = OF_OTHER_PROTOCOLS.find((option) => options[option] !== undefined);
    if (misplaced) throw this.unsendable({ name }, `the option ${misplaced} has no meaning over mcp`);
    if (!isObject(request) || isAsyncIterable(request))
      throw this.unsendable({ name }, 'its arguments must be an object');
    const [method, params] = METHODS.has(name) ? [name, request] : [CALL_TOOL, { name, arguments: request }];
    const limit = new Limit(this.name, ctx, options.timeout ?? this.config.timeout, true);
    const call = this.begin(ctx, endpointOf(method, params), params, limit, options);
    return runFilters(this.parts.filters, call, params, async (inner) => {
      const validator = schema && (await this.validator(schema));
      const result = await this.#send(call, inner, limit, undefined);
      if (method !== CALL_TOOL) return this.accept(call, result, validator);
      return validator ? this.#valueOf(call, result, validator) : returnable(result);
    });
  }

  override stream(ctx: Context | undefined, name: string): AsyncIterable<never> {
    checkCall('stream', ctx, name);
    const error = this.unsendable({ name }, 'streams need the trpc or grpc protocol');
    return { [Symbol.asyncIterator]: () => ({ next: () => Promise.reject(error) }) };
  }

  async #send(call: ClientCall, params: unknown, limit: Limit, tool: Tool | undefined): Promise<Params> {
    if (!isObject(params)) throw this.unsendable(call, 'a filter gave params that are not an object');
    const connections = this.#connections;
    const { method, parent, served } = call;
    const isTool = method === CALL_TOOL;
    const request: UpstreamRequest = {
      method,
      params: parent ? withHop(params, parent.meta, this.name) : params,
      call,
      party: parent && partyOf(parent),
      tool: tool ?? (isTool ? connections.lists.tool(params['name'] as string) : undefined),
      abandoned: false,
      onAbandon: undefined,
    };
    const waiting = { heldUp: 'The call was waiting for a connection.' };
    const sending = (): void => {
      const mayWrite = isTool && request.tool?.annotations?.readOnlyHint !== true;
      waiting.heldUp = mayWrite ? WAS_SENT : '';
      if (mayWrite && served) served.timeoutNote = ` ${WAS_SENT}`;
    };
    const stop = (): void => abandon(request);
    const started = performance.now();
    let code = '0';
    try {
      const result = await limit.race(() => connections.request(parent, request, sending), stop, waiting);
      served?.hideMarked(result);
      if (isTool && result['isError'] === true) throw new ToolFailure(result);
      return result;
    } catch (error) {
      code = this.#codeOf(error);
      throw error;
    } finally {
      const seconds = (performance.now() - started) / 1000;
      this.metrics.instruments?.upstreamCalls.observe([this.name, method, code], seconds);
    }
  }

  #codeOf(error: unknown): string {
    if (error instanceof ToolFailure) return 'tool_error';
    if (error instanceof UpstreamError) return this.#codes.admit(String(error.jsonRpcCode));
    if (!(error instanceof RpcError)) return String(Code.Unknown);
    return error.type === 'framework' ? codeLabel(error) : this.#codes.admit(codeLabel(error));
  }

  /** The first form of a tool's result that the schema takes. */
  async #valueOf(call: ClientCall, result: Params, validator: Validator): Promise<unknown> {
    const problems: string[] = [];
    for (const [form, value] of formsOf(result)) {
      call.served?.hideMarked(value);
      const checked = await validator.validate(value);
      if (checked.problem === undefined) return checked.value;
      problems.push(`${form}: ${checked.problem}`);
    }
    const tool = JSON.stringify(call.name.slice(0, 100));
    throw frameworkError(
      Code.ClientValidation,
      `Invalid reply from ${tool} of ${this.name}: ${problems.join('; ')}`,
    );
  }
}

/** What a schema may be meant for, most likely first, each with the words for it in an error. */
function* formsOf(result: Params): Generator<[form: string, value: unknown]> {
  const data = result['structuredContent'];
  if (isObject(data)) {
    const keys = Object.keys(data);
    const shown = firstFew(keys.map((key) => printable(shortened(key, 64))));
    yield [`its structuredContent (keys: ${shown || 'none'})`, data];
    const [key = ''] = keys;
    // A schema of optional keys would take any object, and lose what it holds.
    if (keys.length === 1 && (WRAPPERS.has(key) || !isObject(data[key]))) yield [`its ${shown}`, data[key]];
  } else if (data !== undefined) yield ['its structuredContent', data];
  const text = textOf(result);
  if (text !== '' || data === undefined) yield ['its text', text];
  const json = jsonIn(text);
  if (json !== undefined) yield ['the JSON in its text', json];
}

/** The `method` and `name` of a client filter's `ctx`. A URI is a caller's own text, so it is no name. */
function endpointOf(method: string, { name }: Params): { path: string; name: string } {
  return { path: method, name: typeof name === 'string' ? name : method };
}

/** A tool's value with any other member would be taken for data. Those can still be read. */
function returnable(result: Params): Params {
  result['content'] ??= [];
  for (const key of Object.keys(result))
    if (!RESULT_KEYS.has(key)) Object.defineProperty(result, key, { enumerable: false });
  return result;
}

function textOf({ content }: Params): string {
  const blocks = Array.isArray(content) ? content.filter(isObject) : [];
  return blocks.flatMap(({ type, text }) => (type === 'text' ? [text] : [])).join('\n');
}

function jsonIn(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
