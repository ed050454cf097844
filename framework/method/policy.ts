// What the file says of one tool or `@Method`: under `tools`, and in the entry of `mcp.expose` that brought it.
import type { KeyPath, ServiceConfig } from '../config/config.ts';
import type { PolicyConfig } from '../config/schema/policy.ts';
import type { TaskOptions, ToolOptions } from './definition.ts';
import type { MethodSet } from './method-set.ts';

interface Named {
  readonly name: string;
  readonly key: KeyPath;
}

/** The index of the entry of `mcp.expose` that brought a method, if one did. */
export function exposedBy({ key: [section, list, index] }: Pick<Named, 'key'>): number | undefined {
  return section === 'mcp' && list === 'expose' && typeof index === 'number' ? index : undefined;
}

/** Whether it is `task_status` or `task_cancel`. */
export const isPlainTaskTool = ({ key: [section, list] }: Pick<Named, 'key'>): boolean =>
  section === 'mcp' && list === 'tasks';

/** That of its entry alone, which is all that an upstream's prompts and resources have. */
export function sharedPolicyOf(config: ServiceConfig, method: Pick<Named, 'key'>): PolicyConfig | undefined {
  const shared = config.mcp?.expose[exposedBy(method) ?? -1]?.policy;
  return shared && { enabled: true, ...shared };
}

/** The tool's own keys replace its entry's, but scopes and filters add up, so that its own cannot unprotect it. */
export function policyOf(config: ServiceConfig, method: Named): PolicyConfig | undefined {
  const own = Object.hasOwn(config.tools, method.name) ? config.tools[method.name] : undefined;
  const shared = config.mcp?.expose[exposedBy(method) ?? -1]?.policy;
  if (shared === undefined) return own;
  const both = (key: 'scopes' | 'filter'): string[] => [...new Set([...shared[key], ...(own?.[key] ?? [])])];
  return { enabled: true, ...shared, ...own, scopes: both('scopes'), filter: both('filter') };
}

/** The file's keys replace those of the tool's own option. */
export function taskOf(
  own: ToolOptions['task'],
  policy: Pick<PolicyConfig, 'task'> | undefined,
): TaskOptions | undefined {
  if (!(policy?.task ?? own)) return undefined;
  const options = (task: boolean | object | undefined): TaskOptions => (typeof task === 'object' ? task : {});
  return { ...options(own), ...options(policy?.task) };
}

interface WrittenPolicy {
  readonly key: KeyPath;
  /** Undefined for that of an entry of `mcp.expose`. */
  readonly name?: string;
  readonly policy: Omit<PolicyConfig, 'enabled'>;
}

/** The policies that turn tasks on. Their tools may come later, or be a caller's own. */
export function taskPoliciesOf({ tools, mcp }: ServiceConfig): WrittenPolicy[] {
  const own = Object.entries(tools).map(([name, policy]) => ({ key: ['tools', name], name, policy }));
  const shared = (mcp?.expose ?? []).flatMap(({ policy }, index) =>
    policy ? [{ key: ['mcp', 'expose', index, 'policy'], policy }] : [],
  );
  return [...own, ...shared].filter(({ policy }) => policy.task);
}

/** Whether `mcp.tasks`, a policy or a declared tool asks for tasks. */
export const asksForTasks = ({ config, methods }: { config: ServiceConfig; methods: MethodSet }): boolean =>
  config.mcp?.tasks !== undefined ||
  taskPoliciesOf(config).length > 0 ||
  methods.ofKind('tool').some(({ rules }) => rules.task);
