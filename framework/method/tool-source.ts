// Tools that come from data, for each caller, as their author describes them.
import type { Caller } from '../auth/caller.ts';
import type { Context } from '../call/context.ts';
import { chooseFrom } from '../errors/suggest.ts';
import type { Parsed, Schema } from '../schema/schema.ts';
import { pathOf } from './app-options.ts';
import type { ToolOptions } from './definition.ts';

/** `@Tool`'s options, a name and the function that runs it. `ToolDefinition<typeof Input>` types its arguments. */
export interface ToolDefinition<Input extends Schema = Schema> extends ToolOptions<Input> {
  name: string;
  /** Gets the arguments once `input` has accepted them. */
  run: (args: Schema extends Input ? any : Parsed<Input>, ctx: Context) => unknown;
}

export interface ToolSourceOptions {
  /**
   * Callers with the same key, issuer and scopes share one load, so it must cover all that the tools depend on.
   * A caller for whom it returns no text or number shares nothing.
   */
  key?: (caller: Caller | undefined) => unknown;
  /** The milliseconds for which loaded tools are kept. Defaults to 60,000. */
  ttl?: number;
  /** The milliseconds for which a request waits for a load. Defaults to 2,000. */
  timeout?: number;
  /** The HTML files that its tools may name in `app`. They are read at startup. Without it, no tool may have `app`. */
  views?: readonly (string | URL)[];
}

/** Under this key, a class's source has the folder that the paths of its views start from. */
export const VIEWS_FOLDER = Symbol('folder of views');

/** `signal` is aborted when the tools are no longer wanted. */
export type LoadTools = (
  caller: Caller | undefined,
  signal: AbortSignal,
) => readonly ToolDefinition[] | Promise<readonly ToolDefinition[]>;

/** What `@ToolSource` declares. */
export interface ToolSourceDefinition extends ToolSourceOptions {
  /** Names it in the log. */
  name: string;
  tools: LoadTools;
  [VIEWS_FOLDER]?: string | undefined;
}

const isDuration = (value: unknown): value is number => typeof value === 'number' && value >= 0;

const CHECKS = new Map<string, [accepts: (value: unknown) => boolean, expected: string]>([
  ['key', [(value) => typeof value === 'function', 'a function']],
  ['ttl', [(value) => isDuration(value) && value < Infinity, 'a number of milliseconds']],
  ['timeout', [(value) => isDuration(value) && value > 0 && value <= 60_000, 'from 1 to 60000 milliseconds']],
  [
    'views',
    [(value) => Array.isArray(value) && value.every(pathOf), 'a list of paths that end in .html or .htm'],
  ],
]);

export function checkToolSourceOptions(options: object, label: string): void {
  for (const [option, value] of Object.entries(options)) {
    const check = CHECKS.get(option);
    if (!check)
      throw new TypeError(`${label} has no option "${option}". ${chooseFrom(option, CHECKS.keys())}`);
    if (value !== undefined && !check[0](value))
      throw new TypeError(`The option "${option}" of ${label} must be ${check[1]}.`);
  }
}

export function checkToolSources(sources: readonly ToolSourceDefinition[]): void {
  if (!Array.isArray(sources)) throw new TypeError('toolSources must be a list.');
  for (const source of sources as ToolSourceDefinition[]) {
    const { name, tools, ...options } = { ...source };
    if (typeof name !== 'string' || typeof tools !== 'function')
      throw new TypeError('Each of toolSources needs a name and a function tools(caller).');
    checkToolSourceOptions(options, `the tool source "${name}"`);
  }
}
