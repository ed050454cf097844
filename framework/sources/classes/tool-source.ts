import {
  checkToolSourceOptions,
  type LoadTools,
  type ToolDefinition,
  type ToolSourceDefinition,
  type ToolSourceOptions,
} from '../../method/tool-source.ts';
import type { Class } from './declarations.ts';
import { folderApplying, withViewIn } from './definitions.ts';

const TOOL_SOURCES = Symbol('tool sources');

/** The options and the folder of the class's module, by the property of the class. */
type Marked = { [TOOL_SOURCES]?: ReadonlyMap<string, [ToolSourceOptions, string | undefined]> };

/** A method that returns the tools of a caller, from data. */
export function ToolSource(
  options: ToolSourceOptions = {},
): <M extends LoadTools>(
  prototype: object,
  property: string,
  descriptor: TypedPropertyDescriptor<M>,
) => void {
  if (typeof options !== 'object' || options?.constructor !== Object)
    throw new TypeError('Write @ToolSource(), with its options in an object if it has any.');
  checkToolSourceOptions(options, '@ToolSource');
  return function decorate(prototype, property, descriptor) {
    if (typeof prototype === 'function' || typeof descriptor?.value !== 'function')
      throw new TypeError('@ToolSource belongs on an instance method, with "experimentalDecorators" on.');
    // A subclass starts from its parent's, and replaces what it declares again.
    const value = new Map((prototype as Marked)[TOOL_SOURCES]).set(property, [
      options,
      folderApplying(decorate),
    ]);
    Object.defineProperty(prototype, TOOL_SOURCES, { value, configurable: true });
  };
}

/** `instance` is not called before a load. */
export function toolSourcesOf(target: Class, instance: () => object): ToolSourceDefinition[] {
  return Array.from((target.prototype as Marked)[TOOL_SOURCES] ?? [], ([property, [options, folder]]) => ({
    ...options,
    name: `${target.name}.${property}`,
    async tools(caller, signal) {
      const tools = await (instance() as Record<string, LoadTools>)[property]!(caller, signal);
      return Array.isArray(tools) ? tools.map((tool: ToolDefinition) => withViewIn(folder, tool)) : tools;
    },
  }));
}
