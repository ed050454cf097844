import 'reflect-metadata';
import type { Context } from '../../call/context.ts';
import { checkOptions } from '../../method/check-options.ts';
import type { Content, Message } from '../../method/content.ts';
import type {
  Kind,
  MethodOptions,
  PromptOptions,
  ResourceOptions,
  ToolOptions,
} from '../../method/definition.ts';
import { streamOption, streamsOf } from '../../method/streams.ts';
import type { Accepted, Parsed, Schema } from '../../schema/schema.ts';
import { declare, markService, type Class } from './declarations.ts';
import { withViewFound } from './definitions.ts';

type Args<Input, Default> = Input extends Schema ? Parsed<Input> : Default;
type Result<Output> = Output extends Schema ? Accepted<Output> | Content<Accepted<Output>> : unknown;
/** The official SDK's form of a tool's result. Its own type does not describe the data, which is checked at run time. */
type SdkResult =
  | { content: readonly { type: string }[]; structuredContent?: unknown }
  | { content?: undefined; structuredContent: unknown };
type Messages = readonly (Message | { role: string; content: { type: string } })[];
type NoArgs = Record<never, never>;

/** Accepts a method that takes `Input` and returns `Output`. */
type Decorates<Input, Output> = <M extends (args: Input, ctx: Context) => Output | Promise<Output>>(
  prototype: object,
  property: string,
  descriptor: TypedPropertyDescriptor<M>,
) => void;

/** Accepts such a method, or one that takes or returns a stream of them. */
type DecoratesRpc<Input, Output> = <
  M extends
    | ((request: Input, ctx: Context) => Replies<Output>)
    | ((requests: AsyncIterableIterator<Input>, ctx: Context) => Replies<Output>),
>(
  prototype: object,
  property: string,
  descriptor: TypedPropertyDescriptor<M>,
) => void;
type Replies<Output> = Output | AsyncIterable<Output> | Promise<Output | AsyncIterable<Output>>;

export function refuseStandardDecorators(second: unknown): void {
  if (typeof second === 'object' && second !== null) {
    throw new TypeError('Set "experimentalDecorators" and "emitDecoratorMetadata" to true in tsconfig.json.');
  }
}

function decorator(kind: Kind, options: object, label: string): Decorates<never, unknown> {
  if (typeof options !== 'object' || options.constructor !== Object) {
    throw new TypeError(`Write @${label}(), with its options in an object if it has any.`);
  }
  checkOptions(kind, options, `@${label}`);
  return function decorate(prototype, property, descriptor) {
    refuseStandardDecorators(property);
    if (typeof prototype === 'function' || typeof descriptor?.value !== 'function') {
      throw new TypeError(`@${label} belongs on an instance method, and ${property} is not one.`);
    }
    const stream = kind === 'method' ? streamOf(options, prototype, property, descriptor.value) : undefined;
    declare(prototype, {
      kind,
      property,
      options: stream ? { ...options, stream } : withViewFound(options, decorate),
    });
  };
}

/** What the option and the method's own form say. `tsc` records `AsyncIterable` as `Object`, and our compiler by name. */
function streamOf(
  { stream }: MethodOptions,
  prototype: object,
  property: string,
  method: unknown,
): MethodOptions['stream'] {
  const typeOf = (key: string): unknown => Reflect.getOwnMetadata(key, prototype, property);
  const isStream = (type: unknown): boolean => typeof type === 'function' && type.name === 'AsyncIterable';
  const [request] = (typeOf('design:paramtypes') as unknown[] | undefined) ?? [];
  const declared = streamsOf({ kind: 'method', stream, run: method });
  return streamOption({
    requests: declared.requests || isStream(request),
    replies: declared.replies || isStream(typeOf('design:returntype')),
  });
}

/** Marks a class whose decorated methods are served. `name` is its RPC service, and defaults to the class's name. */
export function Service(options: { name?: string } = {}): (target: Class) => void {
  if (typeof options !== 'object') throw new TypeError('Write @Service(), or @Service({ name }).');
  checkOptions('service', options, '@Service');
  return (target: Class, second?: unknown) => {
    refuseStandardDecorators(second);
    markService(target, options.name ?? target.name);
  };
}

/** A method that models can call. It returns a plain value or `Content`, and fails by throwing `RpcError`. */
export function Tool<
  Input extends Schema | undefined = undefined,
  Output extends Schema | undefined = undefined,
>(options: ToolOptions<Input, Output> = {}): Decorates<Args<Input, NoArgs>, Result<Output> | SdkResult> {
  return decorator('tool', options, 'Tool');
}

/** An RPC, which models are not shown. It may stream its requests, its replies or both. */
export function Method<
  Input extends Schema | undefined = undefined,
  Output extends Schema | undefined = undefined,
>(options: MethodOptions<Input, Output> = {}): DecoratesRpc<Args<Input, any>, Result<Output>> {
  return decorator('method', options, 'Method') as DecoratesRpc<never, unknown>;
}

/** A method that returns a resource: text, bytes, a JSON value or `Content`, or `undefined` when there is none. */
export function Resource<Input extends Schema | undefined = undefined>(
  options: ResourceOptions<Input>,
): Decorates<Args<Input, any>, unknown> {
  if (typeof options?.uri !== 'string') throw new TypeError('@Resource needs a uri.');
  return decorator('resource', options, 'Resource');
}

/** A method that returns a prompt: what the user says, or a list of messages. */
export function Prompt<Input extends Schema | undefined = undefined>(
  options: PromptOptions<Input> = {},
): Decorates<
  Args<Input, NoArgs>,
  string | Content | Messages | { messages: Messages; description?: string; _meta?: object }
> {
  return decorator('prompt', options, 'Prompt');
}
