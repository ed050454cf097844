/** What a plugin's `setup` may give back. */
export interface PluginLifecycle {
  /** Opens ports and connections, before the services listen. `berth check` does not call it. */
  start?(): void | Promise<void>;
  /** Called after the services have stopped, in reverse order of setup, even if `start` never was. */
  close?(): void | Promise<void>;
}

export interface PluginOptions<Host, Config> {
  /** It is configured at `plugins.<type>.<name>`, and set up only if that key is there. */
  type: string;
  name: string;
  /** Plugins, as `type-name`, that must be configured and are set up before this one. */
  dependsOn?: readonly string[];
  /** Plugins that are set up before this one if they are configured. */
  after?: readonly string[];
  /** Milliseconds allowed for `setup`, and again for `start`. The default is 3000. */
  timeout?: number;
  setup(config: Config, host: Host): PluginLifecycle | void | Promise<PluginLifecycle | void>;
}

export class Plugin<Host> {
  readonly id: string;

  constructor(readonly options: PluginOptions<Host, any>) {
    const { type, name } = options;
    if (typeof type !== 'string' || typeof name !== 'string' || typeof options.setup !== 'function') {
      throw new TypeError('A plugin needs a type, a name and a setup function.');
    }
    this.id = `${type}-${name}`;
  }
}
