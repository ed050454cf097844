// Which file defines a class: for the path of a view, and for a server that watches while it imports its modules.
import { dirname, isAbsolute, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { pathOf } from '../../method/app-options.ts';
import type { ToolOptions } from '../../method/definition.ts';
import { packagePath } from '../../runtime/package.ts';
import type { Class } from './declarations.ts';

/** For each class, the files that were on the stack as it was marked. */
export type Definitions = Map<Class, readonly string[]>;

const watching = new Set<Definitions>();

/** Adds to `found` the classes that are marked until `load` ends, which may include those of another server. */
export async function watchDefinitions<T>(found: Definitions, load: () => Promise<T>): Promise<T> {
  watching.add(found);
  try {
    return await load();
  } finally {
    watching.delete(found);
  }
}

export function noteDefinition(target: Class): void {
  if (watching.size === 0) return;
  const files = filesOnStack();
  for (const found of watching) found.set(target, files);
}

/** The libraries through which compiled code applies a decorator. Our build holds copies of some. */
const DECORATING =
  /[\\/](?:reflect-metadata|tslib|@oxc-project[\\/]runtime|@swc[\\/]helpers|@babel[\\/]runtime)[\\/]/;

/** The folder of the module that is applying `decorator`, unless the stack does not tell. */
export function folderApplying(decorator: Function): string | undefined {
  const own = packagePath('dist/');
  const file = filesOnStack(decorator).find(
    (each) => isAbsolute(each) && !each.startsWith(own) && !DECORATING.test(each),
  );
  return file && dirname(file);
}

/** A tool's options, with the path of its view taken from the module that is applying `decorator`. */
export function withViewFound(tool: ToolOptions, decorator: Function): ToolOptions {
  const html = pathOf(tool.app?.html);
  const folder = html && folderApplying(decorator);
  return folder ? { ...tool, app: { ...tool.app, html: resolve(folder, html) } } : tool;
}

/** From V8's call sites, since the text of a stack would load source maps, and name other files than were imported. */
function filesOnStack(below: Function = filesOnStack): string[] {
  const before = Object.getOwnPropertyDescriptor(Error, 'prepareStackTrace');
  const value = (_: Error, sites: NodeJS.CallSite[]): unknown => sites.map((site) => site.getFileName());
  // It cannot be set under --frozen-intrinsics.
  if (!Reflect.defineProperty(Error, 'prepareStackTrace', { value, configurable: true })) return [];
  const limit = Error.stackTraceLimit;
  const holder: { stack?: unknown } = {};
  Error.stackTraceLimit = Math.max(limit || 0, 10);
  Error.captureStackTrace(holder, below);
  const names = holder.stack;
  Error.stackTraceLimit = limit;
  if (before) Object.defineProperty(Error, 'prepareStackTrace', before);
  else Reflect.deleteProperty(Error, 'prepareStackTrace');
  if (!Array.isArray(names)) return [];
  return (names as (string | null)[]).flatMap((name) =>
    name?.startsWith('file:') ? fileURLToPath(name) : (name ?? []),
  );
}
