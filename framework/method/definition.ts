// A method as its source describes it. The decorators take the same options.
import type { Annotations, Icon, Resource, ToolAnnotations } from '@modelcontextprotocol/server';
import type { Caller } from '../auth/caller.ts';
import type { Context } from '../call/context.ts';
import type { KeyPath } from '../config/config.ts';
import type { Schema } from '../schema/schema.ts';
import type { AppOptions } from './app-options.ts';

interface CommonOptions<Input> {
  /** Defaults to the method's name. */
  name?: string;
  description?: string;
  input?: Input;
  /** A caller needs all of these. The service then needs `auth`. */
  scopes?: readonly string[];
  /** Unless it returns true, the method is hidden and refused as if it did not exist. It cannot be async. */
  visible?: (caller: Caller | undefined) => boolean | undefined;
  /** Names of fields whose values are kept out of the service's logs. */
  redact?: readonly string[];
}

interface ShownOptions {
  /** A name for people. */
  title?: string;
  icons?: readonly Icon[];
  /** Listed as `_meta`. A resource has it on its contents too. */
  meta?: Readonly<Record<string, unknown>>;
}

interface AskingOptions {
  /**
   * What a question does to the method in 2026-07-28: `replay` runs it again from its start with the answer, and `wait`
   * keeps it where it asked. Defaults to the service's `mcp.ask_mode`.
   */
  askMode?: 'replay' | 'wait';
}

export interface MethodOptions<Input = Schema, Output = Schema> extends CommonOptions<Input> {
  output?: Output;
  /** Repair no arguments, and refuse unknown ones. Defaults to the service's `strict_arguments`. */
  strict?: boolean;
  /**
   * Which sides stream. `input` and `output` then describe one message. An async generator streams its replies without
   * it, and a method whose request is typed `AsyncIterable` its requests.
   */
  stream?: 'requests' | 'replies' | 'both';
}

export interface TaskOptions {
  /** Refuse a client that cannot have a task. By default it gets the result inline. */
  required?: boolean;
  /** How long it may run and is kept, in milliseconds from its creation. Defaults to `mcp.tasks.ttl`. */
  ttl?: number;
  /** If its replica stops, another runs the method again from its start, with its answers and `ctx.once` results. */
  restart?: boolean;
  /** The call becomes a task where the method awaits `ctx.detach()`, and not at its start. */
  manual?: boolean;
}

export interface ToolOptions<Input = Schema, Output = Schema>
  extends Omit<MethodOptions<Input, Output>, 'stream'>, ShownOptions, AskingOptions {
  annotations?: ToolAnnotations;
  /** Over MCP, run it as a task: the client gets an id at once, and polls for the result. */
  task?: boolean | TaskOptions;
  /** Gives it a view in hosts that show MCP Apps, or says that it is for views to call. */
  app?: AppOptions;
}

/** The possible values of an argument, or a function that finds them. `self` is the instance of the class, or else the definition. */
export type Completer =
  | readonly string[]
  | ((
      self: never,
      typed: string,
      others: Readonly<Record<string, string>>,
      ctx: Context,
    ) => readonly string[] | Promise<readonly string[]>);

export interface PromptOptions<Input = Schema> extends CommonOptions<Input>, ShownOptions, AskingOptions {
  complete?: Readonly<Record<string, Completer>>;
}

/** Some of the resources that a template serves, and where the next page begins if there is one. */
export interface ResourcePage {
  resources: readonly Resource[];
  nextCursor?: string | undefined;
}

export interface ResourceOptions<Input = Schema> extends PromptOptions<Input> {
  /** A fixed URI, or an RFC 6570 template whose variables the method receives. */
  uri: string;
  mimeType?: string;
  /** Lists what a template serves, a page at a time. `self` is the instance of the class, or else the definition. */
  list?: (self: never, cursor: string | undefined, ctx: Context) => ResourcePage | Promise<ResourcePage>;
  /**
   * Who is told of updates. By default, on a service with `auth`, the resource is read as each subscriber to find out.
   * A function answers in place of that read, and `true` tells every subscriber.
   */
  watchable?: true | ((self: never, variables: any, ctx: Context) => boolean | Promise<boolean>);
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

interface Implementation<K extends Kind> {
  kind: K;
  name: string;
  /** Gets the arguments once `input` has accepted them. */
  run: (args: any, ctx: Context) => unknown;
  /** Its RPC service, as in `/<group>/<name>`. Defaults to the name of its source. */
  group?: string;
  /** Names it in errors, such as `Orders.get`. Defaults to the name of its source. */
  origin?: string;
  /** The key of the file, below the service, at which its mistakes are reported. */
  key?: KeyPath;
}

/** A tool, resource, prompt or RPC: the options of its decorator, a name, and the function that runs it. */
export type MethodDefinition<K extends Kind = Kind> = { [P in K]: OptionsByKind[P] & Implementation<P> }[K];

/** A definition whose defaults are filled in. */
export type CompleteDefinition<K extends Kind = Kind> = MethodDefinition<K> & Required<Implementation<K>>;
