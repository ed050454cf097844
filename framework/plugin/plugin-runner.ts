import { setTimeout as sleep } from 'node:timers/promises';
import type { ConfigFile, KeyPath } from '../config/config.ts';
import { messageOf } from '../errors/rpc-error.ts';
import { StartupError, type Problem } from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import type { Plugin, PluginLifecycle } from './plugin.ts';

const SETUP_TIMEOUT = 3000;

interface Configured<Host> {
  plugin: Plugin<Host>;
  key: KeyPath;
  config: unknown;
  lifecycle?: PluginLifecycle;
}

/** Sets up the plugins that the file names, dependencies first and otherwise in the file's order. */
export class PluginRunner<Host> {
  readonly #ready: Configured<Host>[] = [];

  constructor(private readonly file: ConfigFile) {}

  /** Of two plugins with one id, the later replaces the earlier. */
  async setup(known: readonly Plugin<Host>[], host: Host): Promise<Problem[]> {
    const problems: Problem[] = [];
    const configured = this.#configured(known, problems);
    const outcomes = new Map<string, boolean>();

    const visit = async (id: string, trail: string[]): Promise<boolean> => {
      const entry = configured.get(id)!;
      const fail = (message: string, fix: string): false => {
        problems.push(this.file.problem(entry.key, message, fix));
        return false;
      };
      if (outcomes.has(id)) return outcomes.get(id)!;
      if (trail.includes(id)) {
        return fail(
          `plugins depend on each other: ${[...trail, id].join(' -> ')}`,
          'Remove one of the dependencies.',
        );
      }
      const { dependsOn = [], after = [] } = entry.plugin.options;
      let ok = true;
      for (const other of [...dependsOn, ...after]) {
        if (configured.has(other)) ok = (await visit(other, [...trail, id])) && ok;
        else if (dependsOn.includes(other))
          ok = fail(`it depends on the plugin ${other}`, 'Configure that plugin too.');
      }
      ok &&= await this.#setUp(entry, host, problems);
      outcomes.set(id, ok);
      return ok;
    };
    for (const id of configured.keys()) await visit(id, []);
    return problems;
  }

  async start(): Promise<Problem[]> {
    const problems: Problem[] = [];
    const failed = new Set<string>();
    for (const entry of this.#ready) {
      const blocked = entry.plugin.options.dependsOn?.some((id) => failed.has(id));
      const started =
        !blocked && (await this.#step(entry, 'start', problems, async () => entry.lifecycle?.start?.()));
      if (!started) failed.add(entry.plugin.id);
    }
    return problems;
  }

  /** The closing steps, in the order to run them. */
  closers(): { name: string; close: () => unknown }[] {
    return this.#ready
      .splice(0)
      .reverse()
      .map(({ plugin, lifecycle }) => ({ name: `plugin ${plugin.id}`, close: () => lifecycle?.close?.() }));
  }

  async #setUp(entry: Configured<Host>, host: Host, problems: Problem[]): Promise<boolean> {
    const setup = (async () => (await entry.plugin.options.setup(entry.config, host)) ?? {})();
    if (await this.#step(entry, 'setup', problems, () => setup)) {
      entry.lifecycle = await setup;
      this.#ready.push(entry);
      return true;
    }
    // A setup that ends after its time is up has opened things that nobody else will close.
    setup.then((lifecycle: PluginLifecycle) => lifecycle.close?.()).catch(() => undefined);
    return false;
  }

  #configured(known: readonly Plugin<Host>[], problems: Problem[]): Map<string, Configured<Host>> {
    const configured = new Map<string, Configured<Host>>();
    const names = known.map(({ options }) => `${options.type}.${options.name}`);
    for (const [type, plugins] of Object.entries(this.file.config.plugins)) {
      // Loggers are not plugins here: they exist before any plugin and after the last has closed.
      if (type === 'log' || typeof plugins !== 'object' || plugins === null) continue;
      const meant = known.find(
        ({ options }) => options.name === type && !names.some((name) => name.startsWith(`${type}.`)),
      );
      if (meant) {
        const fix = `Move it to plugins.${meant.options.type}.${type}.`;
        problems.push(this.file.problem(['plugins', type], 'a plugin stands below its type', fix));
        continue;
      }
      for (const [name, config] of Object.entries(plugins)) {
        if (config === undefined) continue;
        const key = ['plugins', type, name];
        const plugin = known[names.lastIndexOf(`${type}.${name}`)];
        if (plugin) {
          configured.set(plugin.id, { plugin, key, config: config ?? {} });
        } else {
          const fix = `${chooseFrom(`${type}.${name}`, new Set(names))} Or export it from a file in server.modules.`;
          problems.push(this.file.problem(key, `unknown plugin "${type}.${name}"`, fix));
        }
      }
    }
    return configured;
  }

  async #step(
    entry: Configured<Host>,
    step: string,
    problems: Problem[],
    work: () => Promise<unknown>,
  ): Promise<boolean> {
    const timeout = Math.min(entry.plugin.options.timeout ?? SETUP_TIMEOUT, 2 ** 31 - 1);
    const done = new AbortController();
    const late = sleep(timeout, undefined, { signal: done.signal }).then(() => {
      throw new Error(`it took longer than ${timeout} ms`);
    });
    try {
      await Promise.race([work(), late]);
      return true;
    } catch (error) {
      if (error instanceof StartupError) problems.push(...error.problems);
      else {
        const message = `the plugin's ${step} failed: ${messageOf(error)}`;
        problems.push(this.file.problem(entry.key, message, 'Correct its settings, or what it connects to.'));
      }
      return false;
    } finally {
      done.abort();
    }
  }
}
