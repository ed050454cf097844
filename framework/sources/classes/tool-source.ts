import {
  checkToolSourceOptions,
  type LoadTools,
  type ToolSourceDefinition,
  type ToolSourceOptions,
  VIEWS_FOLDER,
} from '../../method/tool-source.ts';
import type { Class } from './declarations.ts';
import { folderApplying } from './definitions.ts';

const TOOL_SOURCES = Symbol('tool sources');

/** The options, by the property of the class. */
type Marked = { [TOOL_SOURCES]?: ReadonlyMap<string, ToolSourceOptions> };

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
    const located = { ...options, [VIEWS_FOLDER]: options.views && folderApplying(decorate) };
    const value = new Map((prototype as Marked)[TOOL_SOURCES]).set(property, located);
    Object.defineProperty(prototype, TOOL_SOURCES, { value, configurable: true });
  };
}

/** `instance` is not called before a load. */
export function toolSourcesOf(target: Class, instance: () => object): ToolSourceDefinition[] {
  return Array.from((target.prototype as Marked)[TOOL_SOURCES] ?? [], ([property, options]) => ({
    ...options,
    name: `${target.name}.${property}`,
    tools: (caller, signal) => (instance() as Record<string, LoadTools>)[property]!(caller, signal),
  }));
}
