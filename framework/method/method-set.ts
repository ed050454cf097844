import type { Context } from '../call/context.ts';
import type { KeyPath } from '../config/config.ts';
import { messageOf } from '../errors/rpc-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import {
  declarationsOf,
  serviceNameOf,
  type Class,
  type Kind,
  type MethodOptions,
} from '../sources/classes/declarations.ts';
import type { HostedService } from '../service/hosted-service.ts';
import { compileSchema } from '../schema/compile.ts';
import type { CompiledSchema, Schema } from '../schema/schema.ts';
import { ServedMethod, type MethodDefinition } from './served-method.ts';

type Instance = Record<string, (args: unknown, ctx: Context) => unknown>;

const NO_ARGUMENTS = { type: 'object', properties: {} };

/** The methods of one service. They are added until `build`, and fixed from then on. */
export class MethodTable {
  readonly all: ServedMethod[] = [];
  /** Each with the key, below the service, that brought it in. */
  readonly #classes = new Map<Class, KeyPath>();
  readonly #definitions = new Map<MethodDefinition, KeyPath>();
  readonly #callable = new Map<string, ServedMethod>();

  constructor(private readonly service: HostedService) {}

  get isEmpty(): boolean {
    return this.#classes.size === 0 && this.#definitions.size === 0;
  }

  addClass(target: Class, key: KeyPath): void {
    if (!this.#classes.has(target)) this.#classes.set(target, key);
  }

  add(definition: MethodDefinition, key: KeyPath): void {
    this.#definitions.set(definition, key);
  }

  ofKind<K extends Kind>(kind: K): ServedMethod<K>[] {
    return this.all.filter((method) => method.kind === kind) as ServedMethod<K>[];
  }

  /** A tool or `@Method`, by its RPC name or its declared name. */
  callable(name: string): ServedMethod | undefined {
    return this.#callable.get(name);
  }

  report(method: ServedMethod, message: string, fix: string, severity?: 'warning'): void {
    this.#report(method.definition, message, fix, severity);
  }

  /** Binds the classes and compiles the schemas, reporting each mistake to the service. It makes no instance. */
  async build(): Promise<void> {
    for (const [target, key] of this.#classes) await this.#expand(target, key);
    const seen = new Map<string, MethodDefinition>();
    for (const definition of this.#definitions.keys()) {
      const { kind, name, group } = definition;
      const identities = [`${kind} "${name}"`, `RPC "/${group}/${name}"`];
      if (kind === 'method') identities.shift();
      else if (kind !== 'tool') identities.pop();
      const clash = identities.find((identity) => seen.has(identity));
      if (clash) {
        this.#report(
          definition,
          `duplicate ${clash}: ${seen.get(clash)!.origin} has it too`,
          'Give one of them another name.',
        );
        continue;
      }
      for (const identity of identities) seen.set(identity, definition);
      const method = await this.#compile(definition);
      this.all.push(method);
      if (kind === 'tool' || kind === 'method') this.#callable.set(method.rpcName, method).set(name, method);
    }
    this.#checkPolicies();
  }

  async #expand(target: Class, key: KeyPath): Promise<void> {
    const { service } = this;
    service.scopeKey = key;
    await service.injector.bind(target, service.scope);
    let instance: Instance | undefined;
    const self = (): Instance => (instance ??= service.scope.container.get(target) as Instance);
    for (const { kind, property, options } of declarationsOf(target)) {
      const name = options.name ?? property;
      const run = (args: unknown, ctx: Context): unknown => self()[property]!(args, ctx);
      this.add(
        {
          kind,
          name,
          group: serviceNameOf(target)!,
          origin: `${target.name}.${property}`,
          options,
          self,
          run,
        },
        key,
      );
    }
  }

  async #compile(definition: MethodDefinition): Promise<ServedMethod> {
    const { service } = this;
    const { kind, name } = definition;
    const options: MethodOptions = definition.options;
    const callable = kind === 'tool' || kind === 'method';
    const policy =
      callable && Object.hasOwn(service.config.tools, name) ? service.config.tools[name] : undefined;

    const scopes = [...new Set([...(options.scopes ?? []), ...(policy?.scopes ?? [])])];
    if (scopes.length > 0 && !service.config.auth && !service.overStdio) {
      this.#report(
        definition,
        'it needs scopes, but the service has no auth',
        'Add auth to the service, or remove the scopes.',
      );
    }
    if (kind !== 'method') service.changes.declare(kind, name);
    service.accessLog.mark(options.redact ?? []);

    const strict = options.strict ?? service.config.strict_arguments;
    const input = options.input ?? (strict && kind === 'tool' ? NO_ARGUMENTS : undefined);
    const ownFilters = (policy?.filter ?? []).flatMap((filter, i) =>
      service.config.filter.includes(filter)
        ? []
        : service.resolveFilter(filter, ['tools', name, 'filter', i]),
    );
    const rules = {
      input: await this.#schema(definition, input, strict ? 'strict-input' : 'input'),
      output: await this.#schema(definition, options.output, 'output'),
      filters: [...service.calls.filters, ...ownFilters],
      // The service's own scopes are included so that a challenge asks for all that the call needs.
      scopes:
        service.auth && scopes.length > 0 ? [...new Set([...service.auth.config.scopes, ...scopes])] : [],
      policy,
    };
    return new ServedMethod(definition, rules, service);
  }

  async #schema(
    definition: MethodDefinition,
    source: Schema | undefined,
    use: 'input' | 'strict-input' | 'output',
  ): Promise<CompiledSchema | undefined> {
    if (source === undefined) return undefined;
    try {
      return await compileSchema(source, use);
    } catch (error) {
      const side = use === 'output' ? 'output' : 'input';
      this.#report(
        definition,
        `its ${side} cannot be used: ${messageOf(error)}`,
        `Change the ${side} schema.`,
      );
      return undefined;
    }
  }

  #checkPolicies(): void {
    const names = this.all.filter(({ kind }) => kind === 'tool' || kind === 'method').map(({ name }) => name);
    for (const name of Object.keys(this.service.config.tools)) {
      if (!names.includes(name))
        this.service.report(['tools', name], `no tool is named "${name}"`, chooseFrom(name, names));
    }
  }

  #report(definition: MethodDefinition, message: string, fix: string, severity?: 'warning'): void {
    const { kind, name, origin } = definition;
    this.service.report(
      this.#definitions.get(definition)!,
      `${kind} ${name} (${origin}): ${message}`,
      fix,
      severity,
    );
  }
}
