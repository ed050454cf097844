// One reading of the file, applied whole or not at all.
import type { ConfigFile, KeyPath } from '../config/config.ts';
import { differences, type ConfigChange } from '../config/differences.ts';
import type { Reload } from '../config/reload.ts';
import { messageOf } from '../errors/rpc-error.ts';
import {
  distinctProblems,
  hasErrors,
  problemsOf,
  StartupError,
  type Problem,
} from '../errors/startup-error.ts';
import type { FileStamps } from '../runtime/file-stamps.ts';
import { runStep } from '../runtime/lifecycle.ts';
import type { Assembly } from './assembly.ts';
import { stageLogs } from './log-outputs.ts';

export interface Outcome {
  changes: ConfigChange[];
  warnings: Problem[];
}

export class Stopping extends Error {
  constructor() {
    super('The server is stopping, so it was not reloaded.');
  }
}

class Staging implements Reload {
  readonly steps = {
    before: [] as (() => Promise<unknown>)[],
    commit: [] as (() => void)[],
    after: [] as (() => unknown)[],
    discard: [] as (() => void)[],
  };

  constructor(
    readonly file: ConfigFile,
    readonly problems: Problem[],
  ) {}

  beforeCommit(step: () => Promise<unknown>): void {
    this.steps.before.push(step);
  }
  onCommit(apply: () => void): void {
    this.steps.commit.push(apply);
  }
  afterCommit(tell: () => unknown): void {
    this.steps.after.push(tell);
  }
  onDiscard(undo: () => void): void {
    this.steps.discard.push(undo);
  }
}

/**
 * Rejects with a `StartupError` that has every mistake. `mayGoOn` is asked before each phase that has effects. If it
 * says no, nothing is applied, and this resolves to undefined.
 */
export async function reloadOnce(
  app: Assembly,
  files: FileStamps,
  unattended: boolean,
  mayGoOn: () => Promise<boolean>,
): Promise<Outcome | undefined> {
  let reload: Staging | undefined;
  let changes: ConfigChange[];
  const shown = (problems: readonly Problem[]): Problem[] =>
    distinctProblems(problems).map((problem) => ({ ...problem, message: app.logs.hide(problem.message) }));

  try {
    const file = app.file.readAgain(files);
    const { problems, steps } = (reload = new Staging(file, app.relevant(file, file.problems)));
    const goesOn = async (): Promise<boolean> => {
      app.backlog.excuse();
      if (!(await mayGoOn())) return false;
      if (hasErrors(problems)) throw new StartupError(problems);
      return true;
    };
    stageLogs(app, reload);
    // A faulty value is left out of the configuration, and would be taken for a change.
    if (!(await goesOn())) return discard(reload);
    const found = differences(app.file, file);
    changes = found.changes;
    problems.push(...app.relevant(file, found.problems));
    if (unattended) problems.push(...lostGuards(app, file));
    if (!(await goesOn())) return discard(reload);

    const backends = await app.clients.stage(reload);
    for (const service of app.services) {
      app.backlog.excuse();
      await service.stage(reload, backends);
    }
    if (!(await goesOn())) return discard(reload);
    for (const step of steps.before) if (!hasErrors(problems)) await step();
    if (!(await goesOn())) return discard(reload);
  } catch (error) {
    if (reload) discard(reload);
    if (error instanceof Stopping) throw error;
    const fix = 'Correct what it names, and reload again.';
    const unforeseen = (): Problem => ({
      severity: 'error',
      file: app.file.path,
      message: messageOf(error),
      fix,
    });
    // The first line is taken for the cause.
    const rank = ({ severity }: Problem): number => Number(severity !== 'error');
    throw new StartupError(shown(problemsOf(error, unforeseen)).sort((a, b) => rank(a) - rank(b)));
  }

  app.file = reload.file;
  for (const apply of reload.steps.commit) apply();
  const parts = [...app.infrastructure, ...app.serviceParts];
  for (const tell of [...reload.steps.after, ...parts.map((part) => () => runStep(part, 'reloaded'))]) {
    void (async () => tell())().catch((error: unknown) =>
      app.logs.logger().error('the reload was applied, but what it told failed', { error }),
    );
  }
  return { changes, warnings: shown(reload.problems) };
}

/** A file that is cut short may be sound by itself, so nothing but a person's word opens a port to everyone. */
function lostGuards({ file: before, overStdio }: Assembly, file: ConfigFile): Problem[] {
  if (overStdio) return [];
  const { service, admin } = before.config.server;
  const guarded = new Set(service.filter(({ auth }) => auth).map(({ name }) => name));
  const fix = 'Put it back. If this is meant, send SIGHUP or POST /cmds/reload.';
  const lost = (key: KeyPath, what: string): Problem =>
    file.problem(key, `${what} is gone, and watching alone does not remove it`, fix);
  return [
    ...file.config.server.service.flatMap(({ name, auth }, i) =>
      guarded.has(name) && !auth ? lost(['server', 'service', i], 'its auth') : [],
    ),
    ...(admin.token && !file.config.server.admin.token ? [lost(['server', 'admin'], 'its token')] : []),
  ];
}

function discard({ steps }: Staging): undefined {
  for (const undo of steps.discard.toReversed()) undo();
}
