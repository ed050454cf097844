import type { BackendClient } from '../client/backend.ts';
import type { Report, ServiceConfig } from '../config/config.ts';
import type { Logger } from '../log/logger.ts';
import type { Changes } from '../method/changes.ts';
import type { MethodDefinition } from '../method/definition.ts';
import type { PersonalSource } from '../method/personal-source.ts';
import type { ToolSourceDefinition } from '../method/tool-source.ts';
import type { Lifecycle } from '../runtime/lifecycle.ts';
import type { Configuration } from './generation.ts';

/** What a source loads its methods with. */
export interface SourceHost {
  readonly config: ServiceConfig;
  /** The folder that paths in the file are relative to. */
  readonly directory: string;
  readonly logger: Logger;
  /** The entries of `client.service`, by name. */
  readonly backends: ReadonlyMap<string, BackendClient>;
  /** Records a mistake at a key below the service. After an error, the definitions are not served. */
  readonly report: Report;
}

/** Where some of a service's methods come from. */
export interface MethodSource extends Lifecycle {
  /**
   * Returns all of its methods. It runs after `prepare`, so in `berth check` too, and again after each change.
   * It runs in a reload too, unless the source has `watch` and has read neither `config` nor `backends`.
   */
  load(host: SourceHost): readonly MethodDefinition[] | Promise<readonly MethodDefinition[]>;
  /**
   * For a source whose methods change. It runs after `start`, and `load` follows it. Call `changed` after each change.
   * That resolves to true once the new methods are served, or to false if they have mistakes, which are logged.
   * `changes` tells clients of other changes, such as in the contents of a resource.
   */
  watch?(changed: () => Promise<boolean>, changes: Changes): unknown;
  /** Tools for each caller, as `@ToolSource` gives them. It is read once, after `prepare`. */
  readonly toolSources?: readonly ToolSourceDefinition[];
}

/** What a load is told of the file. Its methods may hold on to it, so it has none of a generation's earlier methods. */
export type Reading = Pick<Configuration, 'file' | 'index' | 'config' | 'backends'>;

/** A source behind a key of `mcp`, which every service has. */
export interface BuiltInSource extends MethodSource {
  load(host: SourceHost, reading?: Reading): ReturnType<MethodSource['load']>;
  /** Under any other file it counts as having no `watch`. Each reload loads it. A `name` asks after one tool. */
  changesUnder?(reading: Reading, name?: string): boolean;
  /** For a reading that it has loaded. Each call for one reading returns the same sources. */
  personalUnder?(reading: Reading): readonly PersonalSource[];
}

/** A source under the name that errors and RPC paths use. */
export class NamedSource {
  constructor(
    readonly name: string,
    readonly create: () => MethodSource,
  ) {}
}

/** A source, to export from a file in a service's `modules` or pass to `register`. `create` runs for each service. */
export function defineSource(name: string, create: () => MethodSource): NamedSource {
  if (typeof name !== 'string' || typeof create !== 'function') {
    throw new TypeError('defineSource takes a name, then a function that returns { load }.');
  }
  return new NamedSource(name, create);
}
