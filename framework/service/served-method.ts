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
import type { Kind, OptionsByKind } from './declarations.ts';
import type { Checked, CompiledSchema, Repair } from './schema/schema.ts';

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

export interface MethodRules {
  input: CompiledSchema | undefined;
  output: CompiledSchema | undefined;
  filters: readonly Filter[];
  /** Empty where there is no sign-in, as over stdio. */
  scopes: readonly string[];
  policy: PolicyConfig | undefined;
}

export interface MethodEnvironment {
  readonly name: string;
  readonly metrics: Metrics;
  readonly store: Store;
  readonly changes: ChangeFeed;
}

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

  /** The refusal for a caller who lacks a scope. Pass it to `call.refuse` before the call runs. */
  denial(caller: Caller | undefined): RpcError | undefined {
    if (this.allows(caller)) return undefined;
    this.service.metrics.rejected(this.service.name, 'scope', this.name);
    return scopeError(this.rules.scopes);
  }

  /** Applies the limits, checks the arguments, runs the method and checks its result. */
  async invoke(call: Call, args: unknown): Promise<unknown> {
    const { input, output, policy } = this.rules;
    if (!this.allows(call.caller)) throw scopeError(this.rules.scopes);
    if (policy?.max_concurrent !== undefined) this.#occupy(call, policy.max_concurrent);
    if (policy?.rate_limit) await this.#spend(call, policy.rate_limit);

    let checked: Checked | Promise<Checked> = input
      ? input.check(args, this.#countRepair)
      : { value: args ?? {} };
    if ('then' in checked) checked = await checked;
    if (checked.problem !== undefined) {
      throw frameworkError(Code.Validation, `Invalid arguments for ${this.name}: ${checked.problem}`);
    }
    if (call.aborted) throw call.aborted;

    const result: unknown = await this.definition.run(checked.value, call);
    if (output === undefined) return result;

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

  #occupy(call: Call, limit: number): void {
    if (this.#running >= limit) {
      this.service.metrics.rejected(this.service.name, 'max_concurrent', this.name);
      throw frameworkError(Code.Overload, `${this.name} is busy. Retry in 1 s.`, { retryAfter: 1000 });
    }
    this.#running++;
    call.onEnd(() => this.#running--);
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
