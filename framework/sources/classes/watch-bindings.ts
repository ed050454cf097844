import { ContainerModule, type BindToFluentSyntax, type ServiceIdentifier } from 'inversify';
import type { Class } from './declarations.ts';
import { makeInjectable } from './dependencies.ts';

/** By its shape, since a user's JavaScript may have another copy of inversify than the command's bundle. */
export function isContainerModule(value: unknown): value is ContainerModule {
  const candidate = value as Partial<ContainerModule> | undefined;
  return (
    typeof candidate?.load === 'function' && /^_?ContainerModule\d*$/.test(candidate.constructor?.name ?? '')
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
