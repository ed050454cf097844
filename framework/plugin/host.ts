import type { Filter } from '../call/filter.ts';
import type { Scheme } from '../client/scheme.ts';
import type { Config } from '../config/config.ts';
import type { Logger } from '../log/logger.ts';
import type { Registry } from '../metrics/prom-client.ts';
import { Plugin, type PluginOptions } from './plugin.ts';
import type { Shared } from '../service/hosted-service.ts';
import type { Store } from '../store/store.ts';

/** What a plugin can use and add to. */
export interface PluginHost {
  readonly config: Config;
  readonly logger: Logger;
  /** The server's Prometheus registry. */
  readonly registry: Registry;
  /** False over stdio, where a plugin should open no port, since clients start several copies. */
  readonly mayListen: boolean;
  /** Adds a filter that the file can list, or replaces the one of that name. */
  addFilter(name: string, filter: Filter, side?: 'server' | 'client'): void;
  /** Adds a scheme for the `target` of backends. */
  addScheme(scheme: Scheme): void;
  /** Makes `value` what classes get when they inject `token`. */
  provide(token: string | symbol | (abstract new (...args: any[]) => unknown), value: unknown): void;
}

/** What built-in plugins can reach as well. */
export interface BuiltInHost extends PluginHost {
  readonly shared: Shared;
  useStore(store: Store): void;
  /** Reports an address that the plugin listens on. */
  announce(name: string, url: string): void;
}

/** A plugin, to export from a module or pass to `createServer`. `Config` is its part of the file, unchecked. */
export function definePlugin<Config = Record<string, unknown>>(
  options: PluginOptions<PluginHost, Config>,
): Plugin<PluginHost> {
  return new Plugin(options);
}

export function builtInPlugin<Config>(options: PluginOptions<BuiltInHost, Config>): Plugin<BuiltInHost> {
  return new Plugin(options);
}
