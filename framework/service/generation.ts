import { resolve } from 'node:path';
import type { CallRules } from '../call/pipeline.ts';
import type { Client } from '../client/client.ts';
import type { ConfigFile, KeyPath, Report } from '../config/config.ts';
import { messageOf } from '../errors/rpc-error.ts';
import type { Problem } from '../errors/startup-error.ts';
import { AccessLog } from '../log/access-log.ts';
import { compileMethod, compileMethods, reportMethod, type Compilation } from '../method/compile.ts';
import type { CompleteDefinition } from '../method/definition.ts';
import { MethodSet } from '../method/method-set.ts';
import { exposedBy } from '../method/policy.ts';
import { relayedOf } from '../method/relayed.ts';
import { ServedMethod, type MethodInfo } from '../method/served-method.ts';
import { withTimeout } from '../runtime/timers.ts';
import type { ViewInput } from '../transport/protocol.ts';
import type { HostedService } from './hosted-service.ts';

/** What the file decides for a service. */
export interface Configuration extends CallRules {
  readonly file: ConfigFile;
  /** Of the service in the file. */
  readonly index: number;
  readonly backends: ReadonlyMap<string, Client>;
}

/** What one source returned, with the mistakes that it reported. */
export interface Loaded {
  readonly definitions: readonly CompleteDefinition[];
  readonly problems: readonly Problem[];
}

/** Makes something from a generation, such as the MCP catalog. */
export type ViewBuilder<T> = (generation: Generation) => T | Promise<T>;

/** For a view that is built while the service runs, since every later reload waits for it. */
const VIEW_TIMEOUT = 30_000;
/** Beyond what a service starts with, this many method names become labels of metrics. */
const MAX_LATER_LABELS = 1000;
/** Those that reloads bring through `mcp.expose` are counted apart, since one backend may have thousands. */
const MAX_LATER_EXPOSED = 50_000;
/** Upstreams choose their own names, so these bounds hold from the start. Their resources leave room for their tools. */
const UPSTREAM_LABELS = { upstreamTools: 2000, upstreamOthers: 500 };
const MAX_UPSTREAM_LABEL = 128;
/** This many fields stay hidden after the methods that marked them have gone. */
const MAX_FORMER_FIELDS = 1000;
/** Tools from data may mark this many fields. */
const MAX_LATER_MARKS = 2000;

/**
 * Everything about a service that can be replaced while it runs. It is built aside, and does not change once it
 * serves, so a call never sees a mixture of two.
 */
export class Generation implements Configuration, ViewInput {
  readonly file: ConfigFile;
  readonly index: number;
  readonly config: Configuration['config'];
  readonly filters: Configuration['filters'];
  readonly auth: Configuration['auth'];
  readonly backends: Configuration['backends'];
  readonly directory: string;
  readonly accessLog: AccessLog;
  readonly problems: Problem[] = [];
  methods = new MethodSet([]);
  /**
   * The fields that methods mark with `redact`, then those that earlier methods marked. Running calls, events kept
   * for resuming and the admin page's recent calls all outlive their method.
   */
  markedFields: readonly string[] = [];
  /** The URI templates of a service that marks fields, then earlier ones, for the same reason. */
  uriTemplates: readonly string[] = [];
  /** Those of `markedFields` that tools from data have brought. They are all that is added while it serves. */
  readonly laterMarks = new Set<string>();
  readonly views = new Map<ViewBuilder<unknown>, unknown>();

  /** The method names that are labels, and how many more may become one. */
  #labels = new Set<string>();
  #labelsLeft = { exposed: Infinity, others: Infinity, ...UPSTREAM_LABELS };
  readonly #scopesInUse = new Set<string>();

  /** It has no methods and no views until it is built. */
  constructor(
    private readonly service: HostedService,
    configuration: Configuration,
    readonly loaded: ReadonlyMap<object, Loaded> = new Map(),
  ) {
    ({
      file: this.file,
      index: this.index,
      config: this.config,
      filters: this.filters,
      auth: this.auth,
      backends: this.backends,
    } = configuration);
    this.directory = this.file.directory;
    this.accessLog = new AccessLog(service.app.logs, service.name, this.config.access_log);
  }

  /** Compiles the methods and builds the views. Mistakes go to `problems`. */
  async build(views: readonly ViewBuilder<unknown>[], previous: Generation | undefined): Promise<this> {
    const { service } = this;
    const loaded = [...this.loaded.values()];
    this.problems.push(...loaded.flatMap(({ problems }) => problems));
    if (previous) {
      this.#labels = new Set(previous.#labels);
      this.#labelsLeft = {
        ...previous.#labelsLeft,
        exposed: Math.min(previous.#labelsLeft.exposed, MAX_LATER_EXPOSED),
        others: Math.min(previous.#labelsLeft.others, MAX_LATER_LABELS),
      };
    }

    this.methods = await compileMethods(
      loaded.flatMap(({ definitions }) => definitions),
      this.#compilation(this.report, (definition) => this.#admitLabel(definition)),
    );

    const marked = new Set(this.methods.all.flatMap(({ definition }) => definition.redact ?? []));
    const former =
      previous?.markedFields.filter((field) => !marked.has(field) && !previous.laterMarks.has(field)) ?? [];
    this.markedFields = [...marked, ...former.slice(0, MAX_FORMER_FIELDS)];
    const resources = this.markedFields.length > 0 ? this.methods.ofKind('resource') : [];
    const uris = new Set(
      resources.map(({ definition }) => definition.uri).filter((uri) => uri.includes('{')),
    );
    const formerUris = previous?.uriTemplates.filter((uri) => !uris.has(uri)) ?? [];
    this.uriTemplates = [...uris, ...formerUris.slice(0, MAX_FORMER_FIELDS)];
    this.accessLog.mark(this.markedFields, this.uriTemplates);

    for (const build of views) {
      try {
        this.views.set(build, await (previous ? withTimeout(VIEW_TIMEOUT, build(this)) : build(this)));
      } catch (error) {
        this.problems.push(...service.protocolProblems(error, this));
      }
    }
    return this;
  }

  /** Compiles a tool that is no part of `methods`, under the same policy. Its mistakes go to `report`. */
  compileTool(
    definition: CompleteDefinition<'tool'>,
    report: Report,
    admitLabel: Compilation['admitLabel'],
  ): Promise<ServedMethod<'tool'>> {
    return compileMethod(definition, this.#compilation(report, admitLabel)) as Promise<ServedMethod<'tool'>>;
  }

  /** Hides the fields that such a tool marks, from now on. Returns false if there is no room for them. */
  mark(fields: Iterable<string>): boolean {
    const fresh = [...fields].filter((field) => !this.laterMarks.has(field));
    if (fresh.length === 0) return true;
    if (this.laterMarks.size + fresh.length > MAX_LATER_MARKS) return false;
    for (const field of fresh) this.laterMarks.add(field);
    this.markedFields = [...this.markedFields, ...fresh];
    this.accessLog.mark(fresh);
    return true;
  }

  readonly report = (
    at: MethodInfo | KeyPath,
    message: string,
    fix: string,
    severity?: Problem['severity'],
  ): void => {
    if (at instanceof ServedMethod) reportMethod(this.report, at.definition, message, fix, severity);
    else this.problems.push(this.problem(at as KeyPath, message, fix, severity));
  };

  readonly watchFile = (path: string): void => this.file.files.add(resolve(this.directory, path));

  /** A mistake at `key`, which is below the service in this generation's file. */
  problem(key: KeyPath, message: string, fix: string, severity?: Problem['severity']): Problem {
    return problemAt(this, key, message, fix, severity);
  }

  #compilation(report: Report, admitLabel: Compilation['admitLabel']): Compilation {
    const { service, config, filters, auth } = this;
    return {
      service,
      config,
      filters,
      auth,
      report,
      overStdio: service.app.overStdio,
      mayBring: (name) => service.mayChangeUnder(this, name),
      hasUpstreams: exposesUpstream(this),
      awaitsUpstream: awaitsUpstream(this),
      hasToolSources: service.toolSources.length > 0,
      scopesInUse: this.#scopesInUse,
      resolveFilter: (name, key) => service.resolveFilter(name, key ?? [], key ? report : () => undefined),
      admitLabel,
    };
  }

  #admitLabel(definition: CompleteDefinition): boolean {
    const { kind, group, name } = definition;
    const id = `${kind} /${group}/${name}`;
    if (this.#labels.has(id)) return true;
    let share: 'exposed' | 'others' | keyof typeof UPSTREAM_LABELS =
      exposedBy(definition) === undefined ? 'others' : 'exposed';
    if (relayedOf(definition)) {
      if (name.length > MAX_UPSTREAM_LABEL) return false;
      share = kind === 'tool' ? 'upstreamTools' : 'upstreamOthers';
    }
    if (this.#labelsLeft[share] === 0) return false;
    this.#labelsLeft[share]--;
    this.#labels.add(id);
    return true;
  }
}

/** Whether `mcp.expose` has an entry for an MCP server. */
export const exposesUpstream = ({ config, backends }: Pick<Configuration, 'config' | 'backends'>): boolean =>
  config.mcp?.expose.some(({ backend }) => backends.get(backend)?.config.protocol === 'mcp') === true;

/** Whether the lists of one are unknown, so that any name may be of a tool of its. */
export const awaitsUpstream = ({ config, backends }: Pick<Configuration, 'config' | 'backends'>): boolean =>
  config.mcp?.expose.some(({ backend }) => {
    const client = backends.get(backend);
    return client?.config.protocol === 'mcp' && client.upstream?.lists === undefined;
  }) === true;

/** A mistake at `key`, which is below a service in one reading of the file. */
export function problemAt(
  { file, index }: Pick<Configuration, 'file' | 'index'>,
  ...[key, ...rest]: Parameters<Report>
): Problem {
  return file.problem(['server', 'service', index, ...key], ...rest);
}

/** Loads the checks of tokens that a generation needs. Call it once the instances have started. */
export async function prepareAuth(generation: Generation): Promise<Problem[]> {
  try {
    await generation.auth?.prepare();
    return [];
  } catch (error) {
    const fix = 'Correct HTTP_PROXY and HTTPS_PROXY, or the installation.';
    return [generation.problem(['auth'], `tokens cannot be checked: ${messageOf(error)}`, fix)];
  }
}
