import { ContainerModule, type BindToFluentSyntax, type ServiceIdentifier } from 'inversify';
import type { Class } from './declarations.ts';
import { makeInjectable } from './dependencies.ts';

/** By its members, since code that our loader has not compiled imports its own copy of inversify. */
export function isContainerModule(value: unknown): value is ContainerModule {
  const members = (prototype: unknown): string => Object.getOwnPropertyNames(prototype).sort().join();
  if (typeof value !== 'object' || value === null) return false;
  const expected = members(ContainerModule.prototype);
  let prototype: unknown = Object.getPrototypeOf(value);
  // inversify's own has no fields. A subclass may have.
  if (prototype && members(prototype) === expected) return Object.keys(value).length === 0;
  while (prototype && members(prototype) !== expected) prototype = Object.getPrototypeOf(prototype);
  return prototype !== null;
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
