// Where a tool or the file asks for tasks that cannot work as written.
import type { KeyPath } from '../../config/config.ts';
import type { PolicyConfig } from '../../config/schema/policy.ts';
import { tasksSchema } from '../../config/schema/tasks.ts';
import type { Problem } from '../../errors/startup-error.ts';
import type { TaskOptions } from '../../method/definition.ts';
import { exposedBy, taskOf, taskPoliciesOf } from '../../method/policy.ts';
import { firstFew } from '../../runtime/text.ts';
import type { Generation } from '../../service/generation.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { REVISIONS } from '../../transport/mcp/revisions.ts';

type Report = (message: string, fix: string, severity: Problem['severity']) => void;

const DEFAULT_TTL = tasksSchema.parse({}).ttl;
/** The official SDKs give up on a request after this long. */
const CLIENT_TIMEOUT = 60_000;

export function checkTasks(service: HostedService, generation: Generation, speaksMcp: boolean): void {
  const { config, methods, report } = generation;
  const at = (place: Parameters<typeof report>[0]): Report => report.bind(undefined, place);
  const tools = new Map(methods.ofKind('tool').map((tool) => [tool.name, tool]));
  const checked = new Set<string>();

  for (const { key, name, policy } of taskPoliciesOf(config)) {
    const here = at([...key, 'task']);
    const tool = tools.get(name!);
    if (!speaksMcp)
      here(
        'this service does not speak MCP, so its calls run inline',
        'Move it to one that does.',
        'warning',
      );
    else if (!tool && methods.callable.some((method) => method.name === name))
      here(`${name} is a @Method, and a task is a call of a tool`, 'Remove it, or make it a @Tool.', 'error');
    else if (tool && isBuiltIn(tool.definition.key))
      here(`${name} cannot be a task`, 'Set it for the tools that do the work.', 'error');
    else {
      const task = tool?.rules.task ?? taskOf(undefined, policy)!;
      checkTask(service, generation, task, tool?.rules.policy ?? policy, here);
    }
    if (tool) checked.add(tool.name);
  }
  if (!speaksMcp) return;

  for (const tool of tools.values()) {
    const { name, rules, definition } = tool;
    // An entry of `mcp.expose` was checked once for all its tools.
    const isShared = exposedBy(definition) !== undefined && !Object.hasOwn(config.tools, name);
    if (rules.task && !isShared && !checked.has(name))
      checkTask(service, generation, rules.task, rules.policy, at(tool));
  }

  if (service.app.hasSharedStore && !service.app.overStdio) warnOfRepeats(generation);

  const section = config.mcp?.tasks;
  warnIfSeconds(section?.ttl, at(['mcp', 'tasks', 'ttl']));
  if (!section?.tools.enabled) return;
  if (config.tools['task_status']?.enabled === false) {
    const message = 'clients without tasks would be given ids, and could not get their results';
    report(['tools', 'task_status', 'enabled'], message, 'Turn mcp.tasks.tools off instead.');
  }
  const { wait } = section.tools;
  const atWait = at(['mcp', 'tasks', 'tools', 'wait']);
  if (wait >= CLIENT_TIMEOUT)
    atWait(
      'many clients give up on a call after 60 s, and would never get the id',
      'Make it shorter.',
      'warning',
    );
  if (wait > 0 && wait < 100) atWait(`a call waits ${wait} ms`, `For seconds, write ${wait}s.`, 'warning');
}

/** `task` has both the tool's own option and its policy's. */
export function checkTask(
  { app }: HostedService,
  { config: { mcp } }: Generation,
  task: TaskOptions,
  policy: Pick<PolicyConfig, 'timeout'> | undefined,
  report: Report,
): void {
  warnIfSeconds(task.ttl, report);
  const ttl = task.ttl ?? mcp?.tasks?.ttl ?? DEFAULT_TTL;
  if ((policy?.timeout ?? 0) > ttl)
    report(
      `its timeout of ${policy!.timeout} ms is never reached, since the task ends at its ttl of ${ttl} ms`,
      'Raise the ttl, which also has to cover the time for fetching the result.',
      'warning',
    );
  // A process on stdio has no replicas, whatever its store is.
  if (task.restart && !app.hasSharedStore && !app.overStdio)
    report(
      'restart has no effect, since tasks are in memory and end with this process',
      'Add plugins.store.redis.',
      'warning',
    );
  const hasTasks = (name: string): boolean =>
    REVISIONS.get(name)!.stateless || REVISIONS.get(name)!.coreTasks;
  if (task.required && mcp && !mcp.revisions.some(hasTasks) && !mcp.tasks?.tools.enabled)
    report(
      'it requires a task, and none of mcp.revisions has tasks, so no client could call it',
      'Serve 2025-11-25 or later, set mcp.tasks.tools.enabled, or remove required.',
      'error',
    );
}

/** A backend's call has no `ctx.once` around it, so a restart sends it again. One warning for an entry of `mcp.expose`. */
function warnOfRepeats({ methods, report }: Generation): void {
  const unsafe = new Map<number, string[]>();
  for (const { name, rules, definition } of methods.ofKind('tool')) {
    const index = exposedBy(definition);
    const { readOnlyHint, idempotentHint } = definition.annotations ?? {};
    if (index === undefined || !rules.task?.restart || rules.policy?.enabled === false) continue;
    if (!readOnlyHint && !idempotentHint && !unsafe.get(index)?.push(name)) unsafe.set(index, [name]);
  }
  for (const [index, names] of unsafe)
    report(
      ['mcp', 'expose', index],
      `a restart, as in a deploy, sends a call again while the backend may still be handling it, and these tools are not known to be read-only or idempotent: ${firstFew(names)}`,
      'Remove restart for them. If one is safe to repeat, name it under methods with annotations: { idempotentHint: true }.',
      'warning',
    );
}

/** Whether `mcp.search` or `mcp.tasks` brought the tool. */
const isBuiltIn = ([section, key]: KeyPath): boolean => section === 'mcp' && key !== 'expose';

/** Nobody means under a second, nor the 3.6 s or 86.4 s that an hour or a day in seconds comes to. */
function warnIfSeconds(ttl: number | undefined, report: Report): void {
  if (ttl === undefined || (ttl >= 1000 && (ttl > 86_400 || ttl % 1800 !== 0 || ttl % 1000 === 0))) return;
  report(
    `a task's ttl is ${ttl} ms`,
    `For seconds, write ${ttl}s in the file, or ${ttl}_000 in code.`,
    'warning',
  );
}
