import { injectable, injectFromBase, LazyServiceIdentifier, type ServiceIdentifier } from 'inversify';
import type { Class } from '../declarations.ts';

// inversify has no public way to list what a class needs, and its own errors name neither class nor cure.
const CLASS_METADATA = '@inversifyjs/core/classMetadataReflectKey';
const IS_INJECTABLE = '@inversifyjs/core/classIsInjectableFlagReflectKey';
const PARAMETER_TYPES = 'design:paramtypes';
const SINGLE_INJECTION = 1;
const UNMANAGED = 2;

interface Element {
  kind: number;
  optional?: boolean;
  value?: ServiceIdentifier | LazyServiceIdentifier;
}

interface ClassMetadata {
  constructorArguments: (Element | undefined)[];
  properties: Map<string | symbol, Element>;
}

export interface Dependency {
  /** Such as "parameter 2". */
  place: string;
  /** Undefined when the compiler left no usable type. */
  token: ServiceIdentifier | undefined;
  optional: boolean;
}

export function isInjectable(token: unknown): token is Class {
  return typeof token === 'function' && Reflect.hasOwnMetadata(IS_INJECTABLE, token);
}

/** Does for a `@Service` class what `@injectable()` does, and lets it inherit its parent's constructor. */
export function makeInjectable(target: Class): void {
  if (isInjectable(target)) return;
  const inheritsConstructor = !Reflect.hasOwnMetadata(PARAMETER_TYPES, target);
  const parent: unknown = Object.getPrototypeOf(target);
  if (typeof parent === 'function' && Reflect.hasOwnMetadata(CLASS_METADATA, parent)) {
    injectFromBase({ extendConstructorArguments: inheritsConstructor, extendProperties: true })(target);
  }
  const inherited: unknown = Reflect.getMetadata(PARAMETER_TYPES, target);
  if (inheritsConstructor && inherited) Reflect.defineMetadata(PARAMETER_TYPES, inherited, target);
  injectable()(target);
}

export function dependenciesOf(target: Class): Dependency[] {
  const metadata = Reflect.getOwnMetadata(CLASS_METADATA, target) as ClassMetadata | undefined;
  const declared = metadata?.constructorArguments ?? [];
  const parameters = Array.from(
    { length: Math.max(target.length, declared.length) },
    (_, i) => [`parameter ${i + 1}`, declared[i]] as const,
  );
  const properties = [...(metadata?.properties ?? [])].map(
    ([name, element]) => [`property ${String(name)}`, element] as const,
  );
  return [...parameters, ...properties]
    .filter(([, element]) => element?.kind !== UNMANAGED)
    .map(([place, element]) => ({
      place,
      token: LazyServiceIdentifier.is(element?.value) ? element.value.unwrap() : element?.value,
      optional: element !== undefined && (element.optional === true || element.kind !== SINGLE_INJECTION),
    }));
}

export function nameOf(token: unknown): string {
  return typeof token === 'function' ? token.name : String(token);
}
