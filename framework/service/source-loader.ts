import { AsyncResource } from 'node:async_hooks';
import { isObject } from '../codec/json.ts';
import type { KeyPath, Report } from '../config/config.ts';
import type { Reload } from '../config/reload.ts';
import { messageOf } from '../errors/rpc-error.ts';
import {
  formatProblem,
  hasErrors,
  problemsOf,
  throwIfErrors,
  type Problem,
} from '../errors/startup-error.ts';
import { checkDefinition } from '../method/check-options.ts';
import type { CompleteDefinition, MethodDefinition, MethodOptions } from '../method/definition.ts';
import { relayedOf } from '../method/relayed.ts';
import type { PersonalSource } from '../method/personal-source.ts';
import { checkToolSources, type ToolSourceDefinition } from '../method/tool-source.ts';
import type { Lifecycle, Part, StartStep } from '../runtime/lifecycle.ts';
import { withTimeout } from '../runtime/timers.ts';
import type { Schema } from '../schema/schema.ts';
import { problemAt, type Generation, type Loaded } from './generation.ts';
import type { HostedService } from './hosted-service.ts';
import type { BuiltInSource, NamedSource, Reading, SourceHost } from './source.ts';

const LOAD_TIMEOUT = 30_000;
const DATA_OPTIONS = new Set(['annotations', 'app', 'cache', 'icons', 'meta', 'redact', 'scopes', 'task']);
const FIX = 'Correct the source, or what it connects to.';

const readingOf = ({ file, index, config, backends }: Reading): Reading => ({
  file,
  index,
  config,
  backends,
});

/** Runs one source for one service: it loads the source's methods, and loads them again after each change. */
export class SourceLoader implements Part {
  readonly name: string;
  readonly lifecycle: Lifecycle;
  /** Known after `prepare`. */
  toolSources: readonly ToolSourceDefinition[] = [];

  /** Made in `prepare`. */
  #instance: BuiltInSource | undefined;
  /** The latest load. Loads run one at a time. */
  #latest: Promise<unknown> = Promise.resolve();
  /** The load that waits for its turn. Changes that come meanwhile share it. */
  #waiting: Promise<Problem[]> | undefined;
  /** Stops waiting for the load that is running, so that its timer does not keep the process alive. */
  #abandonLoad: ((nothing: []) => void) | undefined;
  /** The plain JSON Schemas of the latest load, by their side and text. */
  #schemas = new Map<string, Schema>();
  /** Those that loads have returned. */
  readonly #givenSchemas = new WeakSet<object>();
  /** Shared by the loads since the last reload that ran one. A reload that spares the source brings it up to date. */
  #reading: Reading | undefined;
  /** Whether a load has read what a reload replaces. */
  #readsFile = false;
  #started = false;
  #stopped = false;

  /** `key` is where the file brings the source in, below the service. */
  constructor(
    private readonly service: HostedService,
    readonly source: NamedSource,
    readonly key: KeyPath,
  ) {
    this.name = `source ${source.name}`;
    this.lifecycle = {
      prepare: () => this.#prepare(),
      start: () => this.#start(),
      serving: () => this.#instance?.serving?.(),
      reloaded: () => this.#instance?.reloaded?.(),
      leave: () => this.#instance?.leave?.(),
      drain: () => {
        this.#stopped = true;
        this.#abandonLoad?.([]);
        return this.#instance?.drain?.();
      },
      close: () => this.#instance?.close?.(),
    };
  }

  /** Whether it is the source behind a key of `mcp`, such as `expose`, which a service has without asking. */
  get isOfMcpKey(): boolean {
    return this.key[0] === 'mcp';
  }

  get mayChange(): boolean {
    return this.changesUnder(this.service.generation);
  }

  /** With a `name`, whether a change may bring a tool of that name. */
  changesUnder(reading: Reading, name?: string): boolean {
    const instance = this.#instance;
    if (instance?.watch === undefined) return false;
    return !this.isOfMcpKey || (instance.changesUnder?.(reading, name) ?? true);
  }

  personalUnder(reading: Reading): readonly PersonalSource[] {
    return (this.isOfMcpKey && this.#instance?.personalUnder?.(reading)) || [];
  }

  /** Whether a reload loads it again. One that tells of its own changes need not be up for a reload to succeed. */
  get followsFile(): boolean {
    return this.#readsFile || this.isOfMcpKey || !this.mayChange;
  }

  /** Waits for the loads that are under way, and lets no other begin until `released` settles. */
  async hold(released: Promise<void>): Promise<void> {
    const before = this.#latest;
    this.#latest = before.then(() => released);
    await before;
  }

  /** Loads it for a reload that holds it. */
  stage(next: Generation, reload: Reload): Promise<Loaded> {
    const reading = readingOf(next);
    reload.onCommit(() => (this.#reading = reading));
    // It may have kept something of the refused file for itself.
    reload.onDiscard(() => {
      if (this.#readsFile) this.#latest = this.#latest.then(() => this.load());
    });
    return this.load(reading);
  }

  /** For a reload that does not load it. It may yet read the file for the first time, in a call or in a load of its own. */
  spare(next: Generation, reload: Reload): void {
    reload.onCommit(() => Object.assign(this.#reading!, readingOf(next)));
    reload.afterCommit(() => this.#readsFile && this.#reload());
  }

  blame(error: unknown, step: StartStep | 'load', under: Reading = this.service.generation): Problem {
    return problemAt(
      under,
      this.key,
      `the source "${this.source.name}" failed in ${step}: ${this.#redact(messageOf(error))}`,
      FIX,
    );
  }

  /** At startup a problem goes to the terminal, past the log. What a source says often quotes its connection. */
  #redact(text: string): string {
    const { accessLog, app } = this.service;
    return (accessLog.marks ?? app.logs.channel('default').redactor).text(text, Infinity);
  }

  /** Never rejects: a failure is one of the problems. */
  async load(under = (this.#reading ??= readingOf(this.service.generation))): Promise<Loaded> {
    const problems: Problem[] = [];
    const report: Report = (key, message, ...rest) =>
      void problems.push(problemAt(under, key, this.#redact(message), ...rest));
    try {
      const read = <T>(value: T): T => {
        this.#readsFile = true;
        return value;
      };
      const host: SourceHost = {
        get config() {
          return read(under.config);
        },
        get backends() {
          return read(under.backends);
        },
        directory: under.file.directory,
        report,
        logger: this.service.logger,
      };
      if (this.isOfMcpKey && this.changesUnder(under)) this.#readsFile = true;
      const args: [SourceHost, Reading?] = this.isOfMcpKey ? [host, under] : [host];
      const abandoned = new Promise<[]>((resolve) => (this.#abandonLoad = resolve));
      const given = await withTimeout(
        LOAD_TIMEOUT,
        Promise.race([this.#instance && !this.#stopped ? this.#instance.load(...args) : [], abandoned]),
      );
      if (!Array.isArray(given)) throw new TypeError('it must return a list of definitions.');
      const definitions = given.flatMap((definition, i) => this.#complete(definition, i, report) ?? []);
      return {
        definitions: this.#withStableSchemas(this.mayChange ? definitions.map(withOwnData) : definitions),
        problems,
      };
    } catch (error) {
      const thrown = problemsOf(error, () => this.blame(error, 'load', under));
      problems.push(...thrown.map((problem) => ({ ...problem, message: this.#redact(problem.message) })));
      return { definitions: [], problems };
    }
  }

  /** A copy with its defaults, since the source may go on to change its own. Undefined after reporting a mistake. */
  #complete(definition: MethodDefinition, index: number, report: Report): CompleteDefinition | undefined {
    const { name } = this.source;
    try {
      checkDefinition(definition, index);
    } catch (error) {
      report(
        this.key,
        `the source "${name}" returned a faulty definition: ${messageOf(error)}`,
        'Correct the definition.',
        isObject(definition) && relayedOf(definition) ? 'warning' : 'error',
      );
      return undefined;
    }
    const { group = name, origin = `source ${name}`, key = this.key } = definition;
    return { ...definition, group, origin, key };
  }

  /**
   * A schema is compiled once for each object. So a plain JSON Schema that was edited in place needs a new object, and
   * one that was merely parsed again should keep its old one.
   */
  #withStableSchemas(definitions: CompleteDefinition[]): CompleteDefinition[] {
    const before = this.#schemas;
    const now = (this.#schemas = new Map<string, Schema>());
    for (const definition of definitions as MethodOptions[]) {
      for (const side of ['input', 'output'] as const) {
        const schema = definition[side];
        if (!isObject(schema) || '~standard' in schema || '_def' in schema) continue;
        const text = side + JSON.stringify(schema);
        const needsCopy = this.mayChange || this.#givenSchemas.has(schema);
        definition[side] = now.get(text) ?? before.get(text) ?? (needsCopy ? copyOf(schema) : schema);
        now.set(text, definition[side]);
        this.#givenSchemas.add(schema);
      }
    }
    return definitions;
  }

  async #prepare(): Promise<void> {
    // A stop does not wait long for a start, which then goes on with nobody left to close what it opens.
    if (this.#stopped) return;
    const instance = this.source.create();
    if (typeof instance?.load !== 'function')
      throw new TypeError('it must return an object, such as { load }.');
    this.#instance = instance;
    await instance.prepare?.();
    const { toolSources = [] } = instance;
    checkToolSources(toolSources);
    this.toolSources = toolSources;
  }

  async #start(): Promise<void> {
    const instance = this.#instance!;
    await instance.start?.();
    if (instance.watch === undefined || this.#stopped) return;
    // Bound, so that a load never runs in the async context of the call that caused the change.
    await instance.watch(
      AsyncResource.bind(async () => !this.#stopped && !hasErrors(await this.#reload()) && !this.#stopped),
      this.service.changes,
    );
    // It may have changed between the load in `prepare` and now.
    if (this.mayChange) throwIfErrors(await this.#reload());
    this.#started = true;
  }

  #reload(): Promise<Problem[]> {
    if (this.#waiting) return this.#waiting;
    const waiting = this.#latest.then(async () => {
      this.#waiting = undefined;
      const loaded = this.#stopped ? undefined : await this.load();
      return loaded && !this.#stopped ? this.#serve(loaded) : [];
    });
    return (this.#latest = this.#waiting = waiting);
  }

  async #serve(loaded: Loaded): Promise<Problem[]> {
    const { service } = this;
    const source = this.source.name;
    const { before, next } = await service.replaceMethods(this, loaded, this.#started);
    const { problems, methods } = next;
    if (!this.#started) return problems;

    const known = new Set(before.problems.map(formatProblem));
    const fresh = problems.map(formatProblem).filter((problem) => !known.has(problem));
    if (hasErrors(problems)) {
      service.logger.error('new methods were refused, and the old ones still serve', {
        source,
        problems: fresh,
      });
      return problems;
    }
    service.logger.info('methods changed', { source, methods: methods.all.length });
    if (fresh.length > 0) service.logger.warn('new methods have warnings', { source, problems: fresh });
    service.announceLists(before, next, this.isOfMcpKey);
    return problems;
  }
}

/** With the marks that a spread would drop. */
function copyOf<T extends object>(schema: T): T {
  return Object.defineProperties({}, Object.getOwnPropertyDescriptors(schema)) as T;
}

/** A copy whose options do not change when the source edits its own in place. */
export function withOwnData(definition: CompleteDefinition): CompleteDefinition {
  const data = Object.entries(definition).filter(([option]) => DATA_OPTIONS.has(option));
  return { ...definition, ...(JSON.parse(JSON.stringify(Object.fromEntries(data))) as object) };
}
