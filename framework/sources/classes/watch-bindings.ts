import { ContainerModule, type BindToFluentSyntax, type ServiceIdentifier } from 'inversify';
import type { Class } from './declarations.ts';
import { makeInjectable } from './dependencies.ts';

/** A user's JavaScript may import another copy of inversify, whose modules have the same members. */
export function isContainerModule(value: unknown): value is ContainerModule {
  if (value instanceof ContainerModule) return true;
  if (typeof value !== 'object' || value === null) return false;
  const members = (prototype: unknown): string =>
    Object.getOwnPropertyNames(prototype ?? {})
      .sort()
      .join();
  return (
    members(Object.getPrototypeOf(value)) === members(ContainerModule.prototype) &&
    Object.keys(value).length === 0
  );
}

/** The same module, noting in `found` the classes that it binds, so that what they need can be bound as well. */
export function watchBindings(
  module: ContainerModule,
  found: Map<ServiceIdentifier, Class[]>,
): ContainerModule {
  const watch = <T>(token: ServiceIdentifier<T>, syntax: BindToFluentSyntax<T>): BindToFluentSyntax<T> => {
    const to = syntax.to.bind(syntax);
    syntax.to = (target) => {
      makeInjectable(target as Class);
      found.set(token, [...(found.get(token) ?? []), target as Class]);
      return to(target);
    };
    return syntax;
  };
  return new ContainerModule((options) =>
    module.load({
      ...options,
      bind: (token) => watch(token, options.bind(token)),
      rebind: (token) => {
        found.delete(token);
        return watch(token, options.rebind(token));
      },
    }),
  );
}
