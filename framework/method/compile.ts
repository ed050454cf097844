// From the definitions of all sources to a method set.
import type { Filter } from '../call/filter.ts';
import type { CallRules } from '../call/pipeline.ts';
import { toJsonValue } from '../codec/json-value.ts';
import type { KeyPath, Report } from '../config/config.ts';
import type { PolicyConfig } from '../config/schema/policy.ts';
import { messageOf } from '../errors/rpc-error.ts';
import type { Problem } from '../errors/startup-error.ts';
import { chooseFrom, nearest } from '../errors/suggest.ts';
import { printable, shortened } from '../runtime/text.ts';
import { compileSchema, type Use } from '../schema/compile.ts';
import type { CompiledSchema, Schema } from '../schema/schema.ts';
import type { CompleteDefinition, MethodOptions } from './definition.ts';
import { isCallable, MethodSet } from './method-set.ts';
import { exposedBy, policyOf, sharedPolicyOf, taskOf } from './policy.ts';
import { relayedOf } from './relayed.ts';
import { reportIdleMarks, reportSchemaWarnings, type Warn } from './schema-warnings.ts';
import { ServedMethod, type MethodService } from './served-method.ts';

export interface Compilation extends CallRules {
  readonly service: MethodService;
  readonly report: Report;
  /** Over stdio there is no authentication, and scopes do not apply. */
  readonly overStdio: boolean;
  /** Whether a source may add a method of this name later. A policy for it is then no error. */
  mayBring(name: string): boolean;
  /** Whether callers may have tools of their own, which a policy may name. */
  readonly hasToolSources: boolean;
  /** Whether an upstream may bring a tool that a policy names. */
  readonly hasUpstreams: boolean;
  /** Whether one has not given its lists yet. */
  readonly awaitsUpstream: boolean;
  /** Collects the scopes that methods need. */
  readonly scopesInUse: Set<string>;
  /** An unknown name is reported at `key`, if there is one. */
  resolveFilter(name: string, key?: KeyPath): Filter[];
  /** Whether metrics may use the method's name as a label. */
  admitLabel(definition: CompleteDefinition): boolean;
}

/** Tools from data may bring ever more scopes. */
const MAX_SCOPES_IN_USE = 10_000;
/** What a tool from data may be named. */
export const TOOL_NAME = /^[\w.-]{1,128}$/;
/** An upstream may have thousands of faulty entries. A generation has a `report` of its own, so each is counted apart. */
const MAX_RELAYED_WARNINGS = 20;
const relayedWarnings = new WeakMap<Report, number>();
const NO_ARGUMENTS = { type: 'object', properties: {} };

/** Compiles the schemas and applies the policy, reporting each mistake. */
export async function compileMethods(
  definitions: readonly CompleteDefinition[],
  compilation: Compilation,
): Promise<MethodSet> {
  const methods: ServedMethod[] = [];
  for (const definition of withoutDuplicates(definitions, compilation.report))
    methods.push(await compileMethod(definition, compilation));
  const set = new MethodSet(methods);
  checkSharedPolicies(compilation);

  const { config, report, hasToolSources, hasUpstreams, awaitsUpstream } = compilation;
  const warn: Warn = ({ definition }, ...rest) => reportMethod(report, definition, ...rest);
  reportSchemaWarnings(methods, 'support', warn);
  for (const method of methods) reportIdleMarks(method, warn);
  const names = new Set(set.callable.map(({ name }) => name));
  for (const name of Object.keys(config.tools)) {
    if (names.has(name)) continue;
    const mayCome = hasToolSources || compilation.mayBring(name);
    if (hasToolSources || (hasUpstreams && mayCome)) {
      // Its mistakes would otherwise show only when the tool does.
      checkPolicy(config.tools[name]!, ['tools', name], compilation);
      if (config.tools[name]!.scopes?.length && lacksAuth(compilation))
        report(['tools', name, 'scopes'], NEEDS_AUTH.message, NEEDS_AUTH.fix);
      if (!TOOL_NAME.test(name)) {
        report(
          ['tools', name],
          `no tool can be named "${name}"`,
          'Give each tool an entry: there are no patterns.',
          'warning',
        );
        continue;
      }
      if ((hasToolSources || awaitsUpstream) && nearest(name, names) === undefined) continue;
    }
    const hint = hasUpstreams
      ? "An upstream's tool goes by the name that clients see, with its prefix. "
      : '';
    const fix = hint + chooseFrom(name, names);
    report(['tools', name], `no tool is named "${name}"`, fix, mayCome ? 'warning' : 'error');
  }
  return set;
}

/** Reports a mistake in a method, at the key that brought it in. An upstream's is a warning, whatever it is. */
export function reportMethod(
  report: Report,
  definition: CompleteDefinition,
  message: string,
  fix: string,
  severity?: Problem['severity'],
): void {
  const { kind, name, origin, key } = definition;
  if (!relayedOf(definition)) return report(key, `${kind} ${name} (${origin}): ${message}`, fix, severity);
  const count = (relayedWarnings.get(report) ?? 0) + 1;
  relayedWarnings.set(report, count);
  if (count > MAX_RELAYED_WARNINGS) return;
  const text = `${kind} ${shortened(name, 100)} (${shortened(origin, 200)}): ${shortened(message, 500)}`;
  const more = count === MAX_RELAYED_WARNINGS ? ' Any further warnings of this sort are not shown.' : '';
  report(key, printable(text), fix + more, 'warning');
}

/** Upstreams' definitions go last, so that they lose every clash. */
function withoutDuplicates(definitions: readonly CompleteDefinition[], report: Report): CompleteDefinition[] {
  const seen = new Map<string, CompleteDefinition>();
  const ordered = [...definitions.filter((each) => !relayedOf(each)), ...definitions.filter(relayedOf)];
  // A policy and an RPC find a `@Method` by its bare name too.
  const methods = new Map(definitions.flatMap((each) => (each.kind === 'method' ? [[each.name, each]] : [])));
  return ordered.filter((definition) => {
    const { kind, name, group } = definition;
    const identities = [
      ...(kind === 'method' ? [] : [`${kind} "${name}"`]),
      ...(isCallable(kind) ? [`RPC "/${group}/${name}"`] : []),
    ];
    if (kind === 'tool' && relayedOf(definition) && methods.has(name))
      seen.set(identities[0]!, methods.get(name)!);
    const clash = identities.find((identity) => seen.has(identity));
    if (clash === undefined) for (const identity of identities) seen.set(identity, definition);
    else {
      const message = `duplicate ${clash}: ${seen.get(clash)!.origin} has it too`;
      const isExposed = [definition, seen.get(clash)!].some((each) => exposedBy(each) !== undefined);
      const how = isExposed ? ' In mcp.expose, use name, prefix or exclude.' : '';
      reportMethod(report, definition, message, `Give one of them another name.${how}`);
    }
    return clash === undefined;
  });
}

export const NEEDS_AUTH = {
  message: 'it needs scopes, but the service has no auth',
  fix: 'Add auth to the service, or remove the scopes.',
};

const NEEDS_LIMIT = ['nothing is trimmed without a limit', 'Add max_result_size.', 'warning'] as const;

const lacksAuth = ({ config, overStdio }: Compilation): boolean => !config.auth && !overStdio;

/** Checks the policy that is written at `key`. */
function checkPolicy(policy: Omit<PolicyConfig, 'enabled'>, key: KeyPath, compilation: Compilation): void {
  const { report } = compilation;
  if (policy.rate_limit?.by !== undefined && lacksAuth(compilation)) {
    const fix = 'Add auth to the service, or remove it.';
    report([...key, 'rate_limit', 'by'], 'callers have no claims, since the service has no auth', fix);
  }
  for (const [i, filter] of policy.filter.entries()) ownFilter(filter, [...key, 'filter', i], compilation);
}

const ownFilter = (name: string, key: KeyPath | undefined, compilation: Compilation): Filter[] =>
  compilation.config.filter.includes(name) ? [] : compilation.resolveFilter(name, key);

/** Those of `mcp.expose`: once each, and not for each of their tools. */
function checkSharedPolicies(compilation: Compilation): void {
  for (const [index, { policy }] of (compilation.config.mcp?.expose ?? []).entries()) {
    if (policy === undefined) continue;
    const key = ['mcp', 'expose', index, 'policy'];
    checkPolicy(policy, key, compilation);
    if (policy.scopes.length > 0 && lacksAuth(compilation))
      compilation.report([...key, 'scopes'], NEEDS_AUTH.message, NEEDS_AUTH.fix);
    if (policy.trim_lists && policy.max_result_size === undefined)
      compilation.report([...key, 'trim_lists'], ...NEEDS_LIMIT);
  }
}

export async function compileMethod(
  definition: CompleteDefinition,
  compilation: Compilation,
): Promise<ServedMethod> {
  const { config, auth, report, scopesInUse } = compilation;
  const { kind, name } = definition;
  const options: MethodOptions = definition;
  const policy = isCallable(kind) ? policyOf(config, definition) : sharedPolicyOf(config, definition);
  const ownPolicy = isCallable(kind) && Object.hasOwn(config.tools, name) ? config.tools[name] : undefined;

  const own = [...(options.scopes ?? []), ...(policy?.scopes ?? [])];
  if ((options.scopes?.length || ownPolicy?.scopes.length) && lacksAuth(compilation))
    reportMethod(report, definition, NEEDS_AUTH.message, NEEDS_AUTH.fix);
  if (ownPolicy) checkPolicy(ownPolicy, ['tools', name], compilation);
  if (ownPolicy?.trim_lists && policy?.max_result_size === undefined)
    report(['tools', name, 'trim_lists'], ...NEEDS_LIMIT);
  const ownFilters = (policy?.filter ?? []).flatMap((filter) => ownFilter(filter, undefined, compilation));
  // The service's own scopes are included so that a challenge asks for all that the call needs.
  const scopes = auth && own.length > 0 ? [...new Set([...auth.config.scopes, ...own])] : [];
  for (const scope of scopes) if (scopesInUse.size < MAX_SCOPES_IN_USE) scopesInUse.add(scope);

  const compile = async (schema: Schema | undefined, use: Use): Promise<CompiledSchema | undefined> => {
    if (schema === undefined) return undefined;
    try {
      return await compileSchema(schema, use, toJsonValue);
    } catch (error) {
      const side = use === 'output' ? 'output' : 'input';
      reportMethod(
        report,
        definition,
        `its ${side} cannot be used: ${messageOf(error)}`,
        `Change the ${side} schema.`,
      );
      return undefined;
    }
  };
  const strict = options.strict ?? config.strict_arguments;
  const input = options.input ?? (strict && kind === 'tool' ? NO_ARGUMENTS : undefined);
  // The arguments of a prompt and the variables of a URI are always text.
  const strictUse = isCallable(kind) ? 'strict-input' : 'strict-text';
  const mayBeTrimmed = kind === 'tool' && policy?.trim_lists && policy.max_result_size !== undefined;
  const rules = {
    input: await compile(input, strict ? strictUse : 'input'),
    output: await compile(options.output, 'output'),
    trimming: mayBeTrimmed ? await import('./trim-lists.ts') : undefined,
    filters: [...compilation.filters, ...ownFilters],
    scopes,
    scopesInUse,
    policy,
    task: definition.kind === 'tool' ? taskOf(definition.task, policy) : undefined,
    labelled: compilation.admitLabel(definition),
  };
  return new ServedMethod(definition, rules, compilation.service);
}
