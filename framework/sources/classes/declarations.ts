// What the decorators record about a class.
import type { Kind, OptionsByKind } from '../../method/definition.ts';

export type Class<T = object> = abstract new (...args: any[]) => T;

interface Declaration<K extends Kind = Kind> {
  kind: K;
  /** The property of the class. */
  property: string;
  options: OptionsByKind[K];
}

const SERVICE = Symbol('service');
const DECLARATIONS = Symbol('declarations');

type Marked = { [SERVICE]?: string; [DECLARATIONS]?: Declaration[] };

export function markService(target: Class, name: string): void {
  Object.defineProperty(target, SERVICE, { value: name });
}

/** The name in `@Service`, or undefined for any other value. */
export function serviceNameOf(value: unknown): string | undefined {
  return typeof value === 'function' && Object.hasOwn(value, SERVICE)
    ? (value as Marked)[SERVICE]
    : undefined;
}

export function declare(prototype: Marked, declaration: Declaration): void {
  const { kind, property } = declaration;
  // A subclass starts from its parent's list, and replaces what it declares again.
  const others = (prototype[DECLARATIONS] ?? []).filter(
    (other) => other.kind !== kind || other.property !== property,
  );
  Object.defineProperty(prototype, DECLARATIONS, { value: [...others, declaration], configurable: true });
}

export function declarationsOf(value: unknown): readonly Declaration[] {
  return (typeof value === 'function' && (value.prototype as Marked | undefined)?.[DECLARATIONS]) || [];
}
