import { Container, type ContainerModule, type Newable, type ServiceIdentifier } from 'inversify';
import { Context } from '../../call/context.ts';
import { messageOf } from '../../errors/rpc-error.ts';
import type { Lifecycle, Part } from '../../runtime/lifecycle.ts';
import { compileSchema } from '../../schema/compile.ts';
import { serviceNameOf, type Class } from './declarations.ts';
import { cureForUnknownType, dependenciesOf, isInjectable, makeInjectable, nameOf } from './dependencies.ts';
import { settingsSchemaOf } from './settings.ts';
import { watchBindings } from './watch-bindings.ts';

/** Returns the value that the framework has for a token, if any. It may throw to explain why there is none. */
type Provider = (token: unknown) => unknown;

/** One service's part of the container. */
export interface Scope {
  readonly container: Container;
  readonly settings: unknown;
  /** `settingsPath` is set for a fault in the file's `settings`. */
  report(message: string, fix: string, settingsPath?: readonly (string | number)[]): void;
}

/** One binding, through the life of its instance. */
class Binding implements Lifecycle {
  readonly name: string;
  readonly lifecycle: Lifecycle = this;
  #state: 'bound' | 'started' | 'closed' = 'bound';

  constructor(
    readonly container: Container,
    readonly token: ServiceIdentifier,
  ) {
    this.name = nameOf(token);
  }

  async start(): Promise<void> {
    try {
      await this.container.getAllAsync(this.token);
    } catch (cause) {
      throw new Error(`${this.name} could not be started: ${rootMessage(cause)}`, { cause });
    }
    // The server may have given up waiting for it.
    if (this.#state === 'closed') await this.container.unbindAsync(this.token);
    else this.#state = 'started';
  }

  async close(): Promise<void> {
    const started = this.#state === 'started';
    this.#state = 'closed';
    if (started) await this.container.unbindAsync(this.token);
  }
}

/**
 * Binds classes as they are found. A `@Service` class is made once for each service, and so is a class that needs
 * a service's settings. Every other class is made once for the server.
 */
export class Injector {
  readonly #shared = new Container({ defaultScope: 'Singleton' });
  readonly #providers: Provider[] = [];
  /** Dependencies before their dependants. */
  readonly #order: Binding[] = [];
  /** The classes that users' modules have bound each token to. */
  readonly #implementations = new Map<ServiceIdentifier, Class[]>();
  readonly #checked = new Set<unknown>();

  provide(provider: Provider): void {
    this.#providers.push(provider);
  }

  /** Binds tokens of the framework's own, unless a user's module has, so that any class can inject them. */
  offer(token: ServiceIdentifier, make: () => unknown): void {
    if (!this.#shared.isBound(token)) this.#shared.bind(token).toDynamicValue(make);
  }

  load(module: ContainerModule): Promise<void> {
    return this.#shared.loadAsync(watchBindings(module, this.#implementations));
  }

  scope(settings: unknown, report: Scope['report']): Scope {
    return {
      container: new Container({ parent: this.#shared, defaultScope: 'Singleton' }),
      settings,
      report,
    };
  }

  /** Binds a class and all that it needs, making nothing. Returns whether it belongs to the scope. */
  async bind(target: Class, scope: Scope, trail: readonly Class[] = []): Promise<boolean> {
    const isService = serviceNameOf(target) !== undefined;
    makeInjectable(target);
    const scoped = (await this.#bindDependencies(target, scope, trail)) || isService;
    const container = scoped ? scope.container : this.#shared;
    try {
      if (!container.isCurrentBound(target)) container.bind(target).to(target as Newable<object>);
      this.#remember(container, target);
    } catch {
      // inversify refuses a class with a parameter of unknown type, which is reported above.
    }
    return scoped;
  }

  async #bindDependencies(target: Class, scope: Scope, trail: readonly Class[]): Promise<boolean> {
    const isService = serviceNameOf(target) !== undefined;
    let scoped = false;
    for (const { place, token, optional } of dependenciesOf(target)) {
      const fail = (cause: string, fix: string): void => {
        if (!this.#checked.has(target) || isService)
          scope.report(`${place} of ${target.name} cannot be injected: ${cause}`, fix);
      };
      if (token === undefined) {
        fail('its type is not known at run time', cureForUnknownType(target));
      } else if (token === Context) {
        fail('a Context belongs to one call', 'Take it as the second parameter of the method.');
      } else if (token === target || trail.includes(token as Class)) {
        fail(
          `the classes need each other (${[...trail, target, token].map(nameOf).join(' -> ')})`,
          'Break the cycle.',
        );
      } else {
        try {
          scoped = (await this.#need(token, optional, scope, [...trail, target])) || scoped;
        } catch (error) {
          fail(
            messageOf(error),
            `Mark ${nameOf(token)} with @injectable(), or export a ContainerModule that binds it.`,
          );
        }
      }
    }
    this.#checked.add(target);
    return scoped;
  }

  /**
   * Everything that is bound, dependencies before their dependants. `start` makes an instance and waits for its
   * `@postConstruct`, and `close` runs its `@preDestroy`.
   */
  get instances(): Pick<Part, 'name' | 'lifecycle'>[] {
    return [{ name: 'providers', lifecycle: { close: () => this.#shared.unbindAllAsync() } }, ...this.#order];
  }

  async #need(
    token: ServiceIdentifier,
    optional: boolean,
    scope: Scope,
    trail: readonly Class[],
  ): Promise<boolean> {
    if (scope.container.isCurrentBound(token)) return true;
    if (this.#shared.isBound(token)) {
      for (const implementation of this.#implementations.get(token) ?? []) {
        if (trail.includes(implementation) || !(await this.#bindDependencies(implementation, scope, trail)))
          continue;
        scope.report(
          `${implementation.name} is bound by a ContainerModule, so all services share it and it cannot inject one service's settings`,
          'Inject the class itself, with no binding.',
        );
      }
      this.#remember(this.#shared, token);
      return false;
    }
    if (settingsSchemaOf(token)) {
      await bindSettings(token as Class, scope);
      return true;
    }
    if (isInjectable(token) || serviceNameOf(token) !== undefined)
      return this.bind(token as Class, scope, trail);
    for (const provider of this.#providers) {
      const value = provider(token);
      if (value === undefined) continue;
      this.#shared.bind(token).toConstantValue(value);
      return false;
    }
    if (!optional) throw new Error(`nothing provides ${nameOf(token)}`);
    return false;
  }

  #remember(container: Container, token: ServiceIdentifier): void {
    if (!this.#order.some((known) => known.container === container && known.token === token)) {
      this.#order.push(new Binding(container, token));
    }
  }
}

async function bindSettings(token: Class, scope: Scope): Promise<void> {
  const schema = await compileSchema(settingsSchemaOf(token)!, 'settings');
  const checked = await schema.check(scope.settings);
  const instance = Object.create(token.prototype as object) as object;
  if (checked.problem === undefined) Object.freeze(Object.assign(instance, checked.value));
  else {
    for (const { path, message } of checked.issues)
      scope.report(message, `Give the value that ${token.name} expects.`, path);
  }
  scope.container.bind(token).toConstantValue(instance);
}

/** inversify wraps the error of a constructor or `@postConstruct` in its own. */
function rootMessage(error: unknown): string {
  const cause = (error as { cause?: unknown } | undefined)?.cause;
  return cause === undefined || !('kind' in (error as object)) ? messageOf(error) : rootMessage(cause);
}
