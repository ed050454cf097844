import { ownerOf } from '../auth/authenticator.ts';
import { hasScopes, scopeError } from '../auth/refusal.ts';
import type { Call, Target } from '../call/call.ts';
import type { Caller, Context } from '../call/context.ts';
import type { Filter } from '../call/filter.ts';
import type { PolicyConfig } from '../config/schema/server.ts';
import { Code, frameworkError, type RpcError } from '../errors/rpc-error.ts';
import type { Metrics } from '../metrics/metrics.ts';
import type { Store } from '../store/store.ts';
import type { ChangeFeed } from './changes.ts';
import { Content } from './content.ts';
import type { Kind, OptionsByKind } from '../sources/classes/declarations.ts';
import { interpret, refuseLossy } from './returned.ts';
import type { Checked, CompiledSchema, Repair } from '../schema/schema.ts';

/** A method as it is added to a service, from a class or from elsewhere. */
export interface MethodDefinition<K extends Kind = Kind> {
  kind: K;
  name: string;
  /** The `@Service` name. */
  group: string;
  /** Names it in errors, such as `Orders.get`. */
  origin: string;
  options: OptionsByKind[K];
  /** The instance of its class, once the server has started. */
  self(): unknown;
  run(args: unknown, ctx: Context): unknown;
}

interface MethodRules {
  input: CompiledSchema | undefined;
  output: CompiledSchema | undefined;
  filters: readonly Filter[];
  /** Empty where there is no sign-in, as over stdio. */
  scopes: readonly string[];
  policy: PolicyConfig | undefined;
}

interface MethodEnvironment {
  readonly name: string;
  readonly metrics: Metrics;
  readonly store: Store;
  readonly changes: ChangeFeed;
  readonly methods: { readonly all: readonly ServedMethod[] };
}

/** A method that ignores its aborted signal keeps its place under `max_concurrent` for this long at most. */
const ABANDON_AFTER = 60_000;

/** A tool, resource, prompt or RPC with its schemas and policy, the same on every protocol. */
export class ServedMethod<K extends Kind = Kind> implements Target {
  readonly kind: K;
  readonly name: string;
  readonly options: OptionsByKind[K];
  readonly filters: readonly Filter[];
  readonly timeout: number | undefined;
  #running = 0;

  constructor(
    readonly definition: MethodDefinition<K>,
    readonly rules: MethodRules,
    private readonly service: MethodEnvironment,
  ) {
    ({ kind: this.kind, name: this.name, options: this.options } = definition);
    this.filters = rules.filters;
    this.timeout = rules.policy?.timeout || undefined;
  }

  /** `/<@Service name>/<declared name>`. */
  get rpcName(): string {
    return `/${this.definition.group}/${this.name}`;
  }

  get enabled(): boolean {
    return this.rules.policy?.enabled !== false && !this.service.changes.isOff(this.kind, this.name);
  }

  allows(caller: Caller | undefined): boolean {
    return hasScopes(caller, this.rules.scopes);
  }

  /**
   * Counts and gives the refusal for a caller who lacks a scope. Pass it to `call.refuse` before the call runs.
   * `together` are the other methods that the request names, so that one challenge covers them all.
   */
  denial(caller: Caller | undefined, together: readonly ServedMethod[] = []): RpcError | undefined {
    if (this.allows(caller)) return undefined;
    const { metrics, methods, name } = this.service;
    metrics.rejected(name, 'scope', this.name);
    const needed = new Set([this, ...together].flatMap(({ rules }) => rules.scopes));
    const held = caller?.scopes.filter((scope) =>
      methods.all.some(({ rules }) => rules.scopes.includes(scope)),
    );
    return scopeError([...needed], held ?? []);
  }

  /** Applies the limits, checks the arguments, runs the method and checks its result. */
  async invoke(call: Call, args: unknown): Promise<unknown> {
    const { input, output, policy } = this.rules;
    const denial = this.denial(call.caller);
    if (denial) throw denial;
    if (policy?.rate_limit) {
      // A call that is turned away as busy costs its caller nothing.
      this.#refuseIfBusy();
      await this.#spend(call, policy.rate_limit);
    }

    let checked: Checked | Promise<Checked> = input
      ? input.check(args, this.#countRepair)
      : { value: args ?? {} };
    if ('then' in checked) checked = await checked;
    if (checked.problem !== undefined) {
      throw frameworkError(Code.Validation, `Invalid arguments for ${this.name}: ${checked.problem}`);
    }
    if (call.aborted) throw call.aborted;

    const returned: unknown = await (policy?.max_concurrent === undefined
      ? this.definition.run(checked.value, call)
      : this.#runCapped(call, checked.value));
    const result =
      this.kind === 'tool' || returned instanceof Error
        ? interpret(returned, output !== undefined)
        : returned;
    if (output === undefined) {
      refuseLossy(result, this.definition.origin);
      return result;
    }

    const rich = result instanceof Content;
    checked = output.check(rich ? result.data : result);
    if ('then' in checked) checked = await checked;
    if (checked.problem !== undefined) {
      throw new Error(
        `The result of ${this.definition.origin} does not match its output schema: ${checked.problem}`,
      );
    }
    return rich ? result.withData(checked.value) : checked.value;
  }

  /** The refusal for an encoded result of `size` bytes that is over the policy's limit. */
  oversized(size: number): RpcError | undefined {
    const limit = this.rules.policy?.max_result_size;
    if (limit === undefined || size <= limit) return undefined;
    this.service.metrics.rejected(this.service.name, 'max_result_size', this.name);
    return frameworkError(
      Code.Encode,
      `The result of ${this.name} is ${size} bytes, over its limit of ${limit}. Ask for less.`,
    );
  }

  #refuseIfBusy(): void {
    if (this.#running < (this.rules.policy?.max_concurrent ?? Infinity)) return;
    this.service.metrics.rejected(this.service.name, 'max_concurrent', this.name);
    throw frameworkError(Code.Overload, `${this.name} is busy. Retry in 1 s.`, { retryAfter: 1000 });
  }

  /** The place is held while the method works, or cancelling calls would be a way around the cap. */
  async #runCapped(call: Call, args: unknown): Promise<unknown> {
    this.#refuseIfBusy();
    this.#running++;
    let held = true;
    let abandon: NodeJS.Timeout | undefined;
    const release = (): void => {
      if (held) this.#running--;
      held = false;
      clearTimeout(abandon);
    };
    call.onEnd(() => {
      // A method that outlasts a call which did not fail has stopped for good at a question.
      if (held && call.error) abandon = setTimeout(release, ABANDON_AFTER).unref();
      else release();
    });
    try {
      return await this.definition.run(args, call);
    } finally {
      release();
    }
  }

  async #spend(call: Call, { calls, per }: { calls: number; per: number }): Promise<void> {
    const who = call.caller ? ownerOf(call.caller) : `peer:${call.peer}`;
    const retryAfter = await this.service.store.consume(
      `${this.service.name}:${this.name}:${who}`,
      calls,
      per,
    );
    if (retryAfter === 0) return;
    this.service.metrics.rejected(this.service.name, 'rate_limit', this.name);
    const message = `Too many calls of ${this.name}. Retry in ${Math.ceil(retryAfter / 1000)} s.`;
    throw frameworkError(Code.RateLimited, message, { retryAfter });
  }

  readonly #countRepair = (kind: Repair): void => {
    this.service.metrics.instruments?.repairs.inc({ service: this.service.name, tool: this.name, kind });
  };
}

/** The refusal for a request that names several methods, such as a batch. */
export function denialOfAll(
  methods: readonly ServedMethod[],
  caller: Caller | undefined,
): RpcError | undefined {
  return methods.find((method) => !method.allows(caller))?.denial(caller, methods);
}
