// From what a tool source returned to tools that can be served. A faulty definition costs only itself.
import type { Report } from '../../config/config.ts';
import { messageOf } from '../../errors/rpc-error.ts';
import { checkDefinition, checkOptions } from '../../method/check-options.ts';
import type { CompleteDefinition, MethodDefinition } from '../../method/definition.ts';
import { reportIdleMarks, reportSchemaWarnings } from '../../method/schema-warnings.ts';
import { TOOL_NAME } from '../../method/compile.ts';
import type { PersonalTools } from '../../method/personal-source.ts';
import { asksForTasks, policyOf, taskOf } from '../../method/policy.ts';
import { relayedOf } from '../../method/relayed.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import type { ToolDefinition } from '../../method/tool-source.ts';
import { endOfTurn } from '../../runtime/timers.ts';
import type { CompiledSchema } from '../../schema/schema.ts';
import type { Generation } from '../../service/generation.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { withOwnData } from '../../service/source-loader.ts';
import { checkTool } from '../catalog.ts';
import { quoted } from '../../transport/mcp/errors.ts';
import { shownOptions } from '../listing.ts';
import type { ToolSet } from './cache.ts';
import { Labels } from './labels.ts';
import { schemaBytes, SharedSchemas } from './schemas.ts';

/** For one load. */
const MAX = { tools: 500, characters: 2 * 1024 * 1024 };
/** For one tool's `redact`. */
const MAX_MARKS = { names: 50, length: 128 };
/** Roughly what a tool takes, and what each character of its JSON adds. */
const BYTES = { tool: 2000, toolCharacter: 2 };
/** The labels that one tenant may bring in. An upstream gives most callers the same tools, and may have many. */
const LABELS = { own: 20, relayed: 200 };
/** After this many milliseconds of compiling, other calls get a turn. */
const SLICE = 10;

export interface Compiled extends ToolSet {
  /** Why definitions were left out. */
  readonly faults: readonly string[];
  readonly warnings: readonly string[];
}

interface Candidate {
  readonly definition: CompleteDefinition<'tool'>;
  /** Of its JSON beside the schemas. */
  readonly length: number;
  /** Of its JSON Schemas. That of a library's schema is known once it is compiled. */
  readonly schemaLength: number;
}

interface Circumstances {
  readonly generation: Generation;
  readonly labels: Labels;
  readonly tenant: string;
  readonly signal: AbortSignal;
}

/** Compiles the tools of one service's sources. */
export class ToolCompiler {
  readonly #labels = { own: new Labels(LABELS.own), relayed: new Labels(LABELS.relayed) };
  readonly #schemas = new SharedSchemas();
  readonly #lengths = new WeakMap<CompiledSchema, number>();

  constructor(private readonly service: HostedService) {}

  async compile(given: unknown, source: string, tenant: string, signal: AbortSignal): Promise<Compiled> {
    if (!Array.isArray(given)) throw new TypeError('It must return a list of tool definitions.');
    const { generation } = this.service;
    const problems = { faults: [], warnings: [] };
    const definitions = this.#complete(given as ToolDefinition[], source, problems.faults);
    if (!asksForTasks(generation)) withoutTasks(definitions, generation.config, problems);
    return this.#compileAll(definitions, { generation, labels: this.#labels.own, tenant, signal }, problems);
  }

  /** An upstream's tools, under the generation whose entries selected them. */
  compileRelayed(
    given: PersonalTools,
    generation: Generation,
    tenant: string,
    signal: AbortSignal,
  ): Promise<Compiled> {
    const problems = { faults: [] as string[], warnings: [...given.warnings] };
    const { length } = given.definitions;
    if (length > MAX.tools)
      problems.faults.push(`It has ${length} tools, and those after the first ${MAX.tools} are left out.`);
    const definitions = new Map<string, Candidate>();
    for (const each of given.definitions.slice(0, MAX.tools)) {
      const definition = each as CompleteDefinition<'tool'>;
      const { name } = definition;
      const size = JSON.stringify([definition, relayedOf(definition)]).length;
      if (generation.methods.declares(name)) problems.warnings.push(`The service has another "${name}".`);
      else definitions.set(name, { definition, length: size, schemaLength: 0 });
    }
    const labels = this.#labels.relayed;
    return this.#compileAll(definitions, { generation, labels, tenant, signal }, problems);
  }

  async #compileAll(
    definitions: ReadonlyMap<string, Candidate>,
    { generation, labels, tenant, signal }: Circumstances,
    { faults, warnings }: { faults: string[]; warnings: string[] },
  ): Promise<Compiled> {
    const admit = labels.forLoad(tenant, [...definitions.keys()]);
    const hasLabel = ({ name }: CompleteDefinition): boolean =>
      Object.hasOwn(generation.config.tools, name) || admit(name);
    const report: Report = (_, message, fix, severity) =>
      void (severity === 'warning' ? warnings : faults).push(`${message} ${fix}`);
    const reportTool: typeof generation.report = (tool, message, ...rest) =>
      report([], `tool ${(tool as ServedMethod).name}: ${message}.`, ...rest);

    const tools = new Map<string, ServedMethod<'tool'>>();
    const schemas = new Map<object, number>();
    let [bytes, characters, resumed] = [BYTES.tool, 0, performance.now()];
    const takeRoom = (name: string, size: number): boolean => {
      const fits = characters + size <= MAX.characters;
      if (fits) characters += size;
      else faults.push(`tool ${name}: with it the tools have over ${MAX.characters} characters of JSON.`);
      return fits;
    };
    for (const { definition, length, schemaLength } of definitions.values()) {
      if (!takeRoom(definition.name, length + schemaLength)) continue;
      if (performance.now() - resumed > SLICE) {
        await endOfTurn();
        resumed = performance.now();
      }
      signal.throwIfAborted();
      const faultsBefore = faults.length;
      const tool = await generation.compileTool(definition, report, hasLabel);
      checkTool(tool, reportTool);
      if (definition.app) await this.#attachView(tool, generation, reportTool);
      const { task, policy } = tool.rules;
      if (task) {
        const { checkTask } = await import('../tasks/checks.ts');
        checkTask(this.service, generation, task, policy, (...problem) => reportTool(tool, ...problem));
      }
      if (faults.length > faultsBefore) continue;
      const own = [tool.rules.input, tool.rules.output].filter((schema) => schema !== undefined);
      const published = own.reduce((sum, schema) => sum + this.#lengthOf(schema), 0);
      if (!takeRoom(tool.name, Math.max(0, published - schemaLength))) continue;
      bytes += BYTES.tool + BYTES.toolCharacter * length;
      // An upstream checks its own arguments, so its schemas are data alone: as it wrote them, and as they are listed.
      if (relayedOf(definition)) bytes += 2 * BYTES.toolCharacter * published;
      else for (const schema of own) schemas.set(schema, schemaBytes(this.#lengthOf(schema)));
      tools.set(tool.name, tool);
      for (const fault of shownOptions(tool).faults) reportTool(tool, fault, 'It is left out.', 'warning');
      reportIdleMarks(tool, reportTool);
    }
    for (const about of ['clients', 'support'] as const)
      reportSchemaWarnings([...tools.values()], about, reportTool);
    return { tenant, config: generation.config, tools, bytes, schemas, faults, warnings };
  }

  /** For a request that a reload has overtaken: the set, or its tool `name`, under the request's own policy and filters. */
  async recompile(set: ToolSet, generation: Generation, name: string | undefined): Promise<ToolSet> {
    const tools = new Map<string, ServedMethod<'tool'>>();
    // Their mistakes were logged when they were loaded.
    const ignore = (): void => undefined;
    for (const { definition, rules } of set.tools.values()) {
      if (name !== undefined && name !== definition.name) continue;
      const tool = await generation.compileTool(definition, ignore, () => rules.labelled);
      checkTool(tool, ignore);
      if (definition.app) await this.#attachView(tool, generation, ignore);
      tools.set(tool.name, tool);
    }
    return { ...set, config: generation.config, tools };
  }

  async #attachView(
    tool: ServedMethod<'tool'>,
    generation: Generation,
    report: Generation['report'],
  ): Promise<void> {
    (await import('../apps/views.ts')).attachOwnView(tool, this.service, generation, report);
  }

  /** Copies, made at once, since the source may go on to change its own. */
  #complete(given: readonly ToolDefinition[], source: string, faults: string[]): Map<string, Candidate> {
    const complete = new Map<string, Candidate>();
    if (given.length > MAX.tools)
      faults.push(`It returned ${given.length} tools, and those after the first ${MAX.tools} are left out.`);
    for (const [index, tool] of given.slice(0, MAX.tools).entries()) {
      let about = '';
      try {
        this.#check(tool, index);
        const { name, input: givenInput, output: givenOutput, ...options } = tool;
        if (complete.has(name)) throw new TypeError(`Two tools are named "${name}". The first is served.`);
        about = `tool ${name}: `;
        const origin = `${name} of ${source}`;
        const rest = withOwnData({ ...options, kind: 'tool', name, group: source, origin, key: [] });
        const input = this.#schemas.share(givenInput);
        const output = this.#schemas.share(givenOutput);
        const definition = { ...rest, origin, input: input.schema, output: output.schema };
        complete.set(name, {
          definition: definition as CompleteDefinition<'tool'>,
          length: JSON.stringify(rest).length,
          schemaLength: input.length + output.length,
        });
      } catch (error) {
        faults.push(about + messageOf(error));
      }
    }
    return complete;
  }

  #check(tool: ToolDefinition, index: number): void {
    if (typeof tool?.name === 'string' && !TOOL_NAME.test(tool.name))
      throw new TypeError(`The name ${quoted(tool.name)} is not 1 to 128 letters, digits, _, - and dots.`);
    const { run, ...options } = { ...tool };
    checkDefinition({ kind: 'tool', name: options.name, run } as MethodDefinition, index);
    const { name, redact = [] } = options;
    checkOptions('tool', options, `the tool "${name}"`);
    if (this.service.generation.methods.declares(name))
      throw new TypeError(`The service declares "${name}" itself.`);
    if (redact.length > MAX_MARKS.names || redact.some(({ length }) => length > MAX_MARKS.length))
      throw new TypeError(
        `The tool "${name}" may redact ${MAX_MARKS.names} names of ${MAX_MARKS.length} characters at most.`,
      );
  }

  #lengthOf(schema: CompiledSchema): number {
    if (!this.#lengths.has(schema)) this.#lengths.set(schema, JSON.stringify(schema.json).length);
    return this.#lengths.get(schema)!;
  }
}

/** Clients and other replicas must know of tasks before any caller's tools are loaded, so these cannot turn them on. */
function withoutTasks(
  definitions: Map<string, Candidate>,
  config: Generation['config'],
  { faults, warnings }: { faults: string[]; warnings: string[] },
): void {
  for (const [name, { definition }] of definitions) {
    const task = taskOf(definition.task, policyOf(config, definition));
    if (task === undefined) continue;
    const problem = `tool ${name}: it has "task", but tasks are off for this service`;
    const fix = 'Add mcp.tasks to the file: `tasks: {}` under `mcp`.';
    if (task.required) {
      faults.push(`${problem}. ${fix}`);
      definitions.delete(name);
    } else {
      warnings.push(`${problem}, so it runs inline. ${fix}`);
      delete definition.task;
    }
  }
}
