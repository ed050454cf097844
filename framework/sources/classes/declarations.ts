// What the decorators record about a class.
import type { Annotations, Icon, ToolAnnotations } from '@modelcontextprotocol/server';
import type { Context } from '../../call/context.ts';
import type { Schema } from '../../schema/schema.ts';

export type Class<T = object> = abstract new (...args: any[]) => T;

interface CommonOptions<Input> {
  /** Defaults to the method's name. */
  name?: string;
  description?: string;
  input?: Input;
  /** A caller needs all of these. The service then needs `auth`. */
  scopes?: readonly string[];
  /** Names of fields whose values are kept out of the service's logs. */
  redact?: readonly string[];
}

interface ShownOptions {
  /** A name for people. */
  title?: string;
  icons?: readonly Icon[];
  /** Listed as `_meta`. */
  meta?: Readonly<Record<string, unknown>>;
}

export interface MethodOptions<Input = Schema, Output = Schema> extends CommonOptions<Input> {
  output?: Output;
  /** Repair no arguments, and refuse unknown ones. Defaults to the service's `strict_arguments`. */
  strict?: boolean;
}

export interface ToolOptions<Input = Schema, Output = Schema>
  extends MethodOptions<Input, Output>, ShownOptions {
  annotations?: ToolAnnotations;
}

/** The possible values of an argument, or a function that finds them. `self` is the instance of the class. */
type Completer =
  | readonly string[]
  | ((
      self: never,
      typed: string,
      others: Readonly<Record<string, string>>,
      ctx: Context,
    ) => readonly string[] | Promise<readonly string[]>);

export interface PromptOptions<Input = Schema> extends CommonOptions<Input>, ShownOptions {
  complete?: Readonly<Record<string, Completer>>;
}

export interface ResourceOptions<Input = Schema> extends PromptOptions<Input> {
  /** A fixed URI, or an RFC 6570 template whose variables the method receives. */
  uri: string;
  mimeType?: string;
  annotations?: Annotations;
  /** How long a 2026-07-28 client may keep the contents, in milliseconds, and whether it may share them. */
  cache?: { ttl: number; scope?: 'private' | 'public' };
}

export interface OptionsByKind {
  tool: ToolOptions;
  method: MethodOptions;
  resource: ResourceOptions;
  prompt: PromptOptions;
}

export type Kind = keyof OptionsByKind;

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
