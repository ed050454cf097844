import type { Caller } from '../auth/caller.ts';
import { hasScopes, scopeError } from '../auth/refusal.ts';
import type { RunningCall } from '../call/call.ts';
import type { Filter } from '../call/filter.ts';
import { ABANDON_AFTER } from '../call/lifetime.ts';
import type { Invocable } from '../call/pipeline.ts';
import { toJsonText, toJsonValue } from '../codec/json-value.ts';
import type { PolicyConfig } from '../config/schema/policy.ts';
import { Code, frameworkError, type RpcError } from '../errors/rpc-error.ts';
import type { Logger } from '../log/logger.ts';
import { throttled } from '../log/throttle.ts';
import { OTHER } from '../metrics/label-set.ts';
import type { ServiceMetrics } from '../metrics/metrics.ts';
import type { Checked, CompiledSchema, JsonSchema, Repair } from '../schema/schema.ts';
import type { Store } from '../store/store.ts';
import type { ChangeFeed } from './changes.ts';
import { Content } from './content.ts';
import type { CompleteDefinition, Kind, TaskOptions } from './definition.ts';
import { countTowardsRateLimit } from './rate-limit.ts';
import { encodeError, FailedResult, interpret } from './returned.ts';
import { onlyAsStream, repliesOf, streamsOf, type Streams } from './streams.ts';
import type * as Trimming from './trim-lists.ts';
import { isVisible } from './visible.ts';

interface MethodRules {
  input: CompiledSchema | undefined;
  output: CompiledSchema | undefined;
  /** Loaded for a tool whose results may be trimmed. */
  trimming: typeof Trimming | undefined;
  filters: readonly Filter[];
  /** Empty where there is no authentication, as over stdio. */
  scopes: readonly string[];
  /** The scopes that any method of its set needs. */
  scopesInUse: ReadonlySet<string>;
  policy: PolicyConfig | undefined;
  /** Set for a tool that may run as a task. */
  task: TaskOptions | undefined;
  /** False once the service has had so many names that metrics count this one as `_OTHER`. */
  labelled: boolean;
}

/** What a method needs of its service. All of it outlives a method set. */
export interface MethodService {
  readonly name: string;
  readonly logger: Logger;
  readonly metrics: ServiceMetrics;
  readonly store: Store;
  readonly changes: ChangeFeed;
  /** How many calls hold a part of a method's `max_concurrent`, by its RPC name. */
  readonly concurrency: Map<string, number>;
}

/** A method as a protocol sees it. */
export type MethodInfo = Pick<
  ServedMethod,
  | 'kind'
  | 'name'
  | 'label'
  | 'group'
  | 'rpcName'
  | 'route'
  | 'inputSchema'
  | 'outputSchema'
  | 'streams'
  | 'enabled'
  | 'existsFor'
  | 'oversized'
>;

/** One for a service, since a tool from data is a new method for each caller. */
const hiddenLogs = new WeakMap<MethodService, ReturnType<typeof throttled>>();

/** A tool, resource, prompt or RPC with its schemas and policy, the same on every protocol. */
export class ServedMethod<K extends Kind = Kind> implements Invocable {
  readonly kind: K;
  readonly name: string;
  /** Its RPC service, such as the name in `@Service`. */
  readonly group: string;
  /** `/<group>/<name>`. */
  readonly rpcName: string;
  /** `name` and `rpcName` as the labels of metrics. */
  readonly label: string;
  readonly route: string;
  readonly inputSchema: JsonSchema | undefined;
  readonly outputSchema: JsonSchema | undefined;
  /** What MCP clients are told of its results, trimmed ones included. */
  readonly listedOutput: JsonSchema | undefined;
  /** Which of its sides are known to stream. A `.proto` may add the requests. */
  readonly streams: Streams;
  readonly filters: readonly Filter[];
  readonly timeout: number | undefined;

  constructor(
    readonly definition: CompleteDefinition<K>,
    readonly rules: MethodRules,
    private readonly service: MethodService,
  ) {
    ({ kind: this.kind, name: this.name, group: this.group } = definition);
    this.rpcName = `/${this.group}/${this.name}`;
    this.label = rules.labelled ? this.name : OTHER;
    this.route = rules.labelled ? this.rpcName : OTHER;
    this.inputSchema = rules.input?.json;
    this.outputSchema = rules.output?.json;
    this.listedOutput =
      this.outputSchema && rules.trimming
        ? rules.trimming.trimmedSchema(this.outputSchema)
        : this.outputSchema;
    this.streams = streamsOf(definition);
    this.filters = rules.filters;
    this.timeout = rules.policy?.timeout || undefined;
  }

  /** False while the file or a switch has turned it off. Callers must then not learn that it exists. */
  get enabled(): boolean {
    return this.rules.policy?.enabled !== false && !this.service.changes.switches.isOff(this.kind, this.name);
  }

  /** False if it is turned off, or its `visible` hides it. The caller must then not learn that it exists. */
  existsFor(caller: Caller | undefined): boolean {
    return this.enabled && this.isVisibleTo(caller);
  }

  /** What its `visible` says. One that throws, or returns a promise or the like, hides it. */
  isVisibleTo(caller: Caller | undefined): boolean {
    return isVisible(this.definition.visible, caller, this.#visibleFailed);
  }

  readonly #visibleFailed = (error: unknown): void => {
    const { service } = this;
    if (!hiddenLogs.has(service))
      hiddenLogs.set(service, throttled(service.logger, 'error', 'visible failed, so the method is hidden'));
    hiddenLogs.get(service)!({ name: this.name, error });
  };

  allows(caller: Caller | undefined): boolean {
    const { scopes } = this.rules;
    return scopes.length === 0 || hasScopes(caller, scopes);
  }

  /**
   * Counts and returns the refusal for a caller who lacks a scope.
   * `together` are the other methods that the request names, so that one challenge covers them all.
   */
  denial(caller: Caller | undefined, together: readonly ServedMethod[] = []): RpcError | undefined {
    if (this.allows(caller)) return undefined;
    this.service.metrics.rejected('scope', this.label);
    const needed = new Set([this, ...together].flatMap(({ rules }) => rules.scopes));
    const held = caller?.scopes.filter((scope) => this.rules.scopesInUse.has(scope));
    return scopeError([...needed], held ?? []);
  }

  /** Applies the limits, checks the arguments, runs the method and checks its result. */
  invoke(call: RunningCall, args: unknown): Promise<unknown> {
    const work = this.#invoke(call, args);
    return call.stream?.replies ? call.stream.during(work) : work;
  }

  async #invoke(call: RunningCall, args: unknown): Promise<unknown> {
    const { policy } = this.rules;
    const { stream } = call;
    const denial = this.denial(call.caller);
    if (denial) throw denial;
    if (!stream && (this.streams.requests || this.streams.replies)) throw onlyAsStream(this.rpcName);
    // A task that runs again was counted when it began.
    if (policy?.rate_limit && !call.incoming.isRestart) await this.#countTowards(policy.rate_limit, call);

    let request: unknown;
    if (stream?.requests)
      request = stream.checked(args, async (each) => this.#accepted(call, await this.#check(each)));
    else {
      const checked = this.#check(args);
      request = this.#accepted(call, 'then' in checked ? await checked : checked);
    }
    const turn = call.untilItsTurn();
    if (turn) await turn;
    call.mustGoOn();

    const returned = await (policy?.max_concurrent === undefined
      ? this.#run(call, request)
      : this.#runCapped(call, () => this.#run(call, request)));
    return stream?.replies ? undefined : this.#checkResult(call, returned);
  }

  /** Applies the limits to other work that is done in its name, such as a completion. */
  async withinLimits<T>(call: RunningCall, work: () => T | Promise<T>): Promise<T> {
    const { policy } = this.rules;
    if (policy?.rate_limit) await this.#countTowards(policy.rate_limit, call);
    call.mustGoOn();
    return policy?.max_concurrent === undefined ? work() : this.#runCapped(call, work);
  }

  #countTowards(limit: NonNullable<PolicyConfig['rate_limit']>, call: RunningCall): Promise<void> {
    // A call that is refused as busy does not count against the rate limit.
    this.#refuseIfBusy();
    return countTowardsRateLimit(
      this.service,
      { kind: this.kind, name: this.#counted(this.name), label: this.label },
      call,
      limit,
    );
  }

  /** A prompt or resource shares no count with a tool of its name. */
  #counted(name: string): string {
    return this.kind === 'tool' || this.kind === 'method' ? name : `${this.kind} ${name}`;
  }

  #check(args: unknown): Checked | Promise<Checked> {
    const { input } = this.rules;
    return input ? input.check(args, this.#countRepair) : { value: args ?? {} };
  }

  #accepted(call: RunningCall, checked: Checked): unknown {
    if (checked.problem !== undefined)
      throw frameworkError(Code.Validation, `Invalid arguments for ${this.name}: ${checked.problem}`);
    call.hideMarked(checked.value);
    return checked.value;
  }

  /** With a stream of replies, it settles when they have all been sent. */
  #run(call: RunningCall, request: unknown): unknown {
    const ready = call.conversation?.beforeMethod?.();
    if (ready) return ready.then(() => this.definition.run(request, call));
    const returned = this.definition.run(request, call);
    const { stream } = call;
    if (!stream?.replies) return returned;
    return repliesOf(returned, this.definition.origin).then((replies) =>
      stream.sendAll(replies, (reply) => this.#checkResult(call, reply)),
    );
  }

  async #checkResult(call: RunningCall, returned: unknown): Promise<unknown> {
    const { output } = this.rules;
    try {
      const result =
        this.kind === 'tool' || returned instanceof Error
          ? interpret(returned, output !== undefined)
          : returned;
      if (result instanceof FailedResult) throw await this.#checkFailure(result);
      if (
        (this.kind === 'prompt' || this.kind === 'resource') &&
        this.rules.policy?.max_result_size !== undefined
      ) {
        // Unlike a tool's text, these are not for a model that could ask for the rest.
        const refusal = this.oversized(
          Buffer.byteLength(JSON.stringify(result) ?? ''),
          'It is not shortened.',
        );
        if (refusal) throw refusal;
      }
      const rich = result instanceof Content;
      let data: unknown = rich ? result.data : result;
      if (output) {
        let checked = output.check(data);
        if ('then' in checked) checked = await checked;
        if (checked.problem !== undefined) {
          const hint = rich && data === undefined ? '. Add .withData(value) or structuredContent.' : '';
          throw new Error(
            `The result of ${this.definition.origin} does not match its output schema: ${checked.problem}${hint}`,
          );
        }
        data = checked.value;
      }
      // MCP checks it as it encodes. Filters must see the failure too, and another protocol may not check at all.
      const isMcp = call.protocol === 'mcp';
      if (this.filters.length > 0 || !isMcp) toJsonValue(data, !isMcp);
      if (!output) return result;
      return rich ? result.withData(data) : data;
    } catch (thrown) {
      throw encodeError(thrown);
    }
  }

  /** Clients check even a failure's structured content against the output schema, so what does not fit becomes text. */
  async #checkFailure(failure: FailedResult): Promise<FailedResult> {
    const { result } = failure;
    if (result.data === undefined || this.rules.output === undefined) return failure;
    const checked = await this.rules.output.check(result.data);
    return new FailedResult(
      checked.problem === undefined
        ? result.withData(checked.value)
        : Content.of(result.withData(undefined), toJsonText(result.data)),
    );
  }

  /** The refusal for an encoded result of `size` bytes that is over the policy's limit. */
  oversized(size: number, advice = 'Ask for less.'): RpcError | undefined {
    const limit = this.rules.policy?.max_result_size;
    if (limit === undefined || size <= limit) return undefined;
    this.service.metrics.rejected('max_result_size', this.label);
    return frameworkError(
      Code.Encode,
      `The result of ${this.name} is ${size} bytes, over its limit of ${limit}. ${advice}`,
    );
  }

  #refuseIfBusy(): void {
    const running = this.service.concurrency.get(this.#counted(this.rpcName)) ?? 0;
    if (running < (this.rules.policy?.max_concurrent ?? Infinity)) return;
    this.service.metrics.rejected('max_concurrent', this.label);
    throw frameworkError(Code.Overload, `${this.name} is busy. Retry in 1 s.`, { retryAfter: 1000 });
  }

  /** A call counts until its method returns, or cancelling calls would be a way around the limit. */
  async #runCapped<T>(call: RunningCall, work: () => T | Promise<T>): Promise<T> {
    this.#refuseIfBusy();
    this.#countRunning(1);
    let held = true;
    let abandon: NodeJS.Timeout | undefined;
    const release = (): void => {
      if (held) this.#countRunning(-1);
      held = false;
      clearTimeout(abandon);
    };
    call.onEnd(() => {
      // If the call succeeded and the method has not returned, it was abandoned at a question and never will.
      if (held && call.error) abandon = setTimeout(release, ABANDON_AFTER).unref();
      else release();
    });
    try {
      return await work();
    } finally {
      release();
    }
  }

  #countRunning(change: 1 | -1): void {
    const { concurrency } = this.service;
    const key = this.#counted(this.rpcName);
    const count = (concurrency.get(key) ?? 0) + change;
    if (count > 0) concurrency.set(key, count);
    else concurrency.delete(key);
  }

  readonly #countRepair = (kind: Repair): void => {
    this.service.metrics.repaired(this.label, kind);
  };
}

/** The refusal for a request that names several methods, such as a batch. */
export function denialOfAll(
  methods: readonly ServedMethod[],
  caller: Caller | undefined,
): RpcError | undefined {
  return methods.find((method) => !method.allows(caller))?.denial(caller, methods);
}
