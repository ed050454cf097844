// A child with all that it starts, such as the server behind npx, uvx or a shell script.
import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '../../../log/logger.ts';
import type { Program } from './program.ts';
import { guard } from './watchdog.ts';

/** One that is `busy` seldom ends with its input, and a stop that has aborted its call has little time left. */
const AFTER_INPUT = { idle: 1000, busy: 100 };
const AFTER_TERM = 2000;
/** What KILL leaves is a zombie that nobody reaps, or is stuck in the kernel. */
const AFTER_KILL = 500;
const POLL = 20;
/** Windows has no process groups. There, Node puts its children in a job that ends with it. */
const HAS_GROUPS = process.platform !== 'win32';

export class ProcessGroup {
  /** It has no `pid`, and may have no pipes, if it could not be started. An `error` event then follows. */
  readonly leader: ChildProcessWithoutNullStreams;

  readonly #release: (() => void) | undefined;
  #isEmpty: boolean;
  #ended: Promise<void> | undefined;

  constructor(
    { command: [file, ...args], cwd, env }: Program,
    private readonly logger: Logger,
  ) {
    // A session of its own also keeps a terminal's Ctrl-C from it, so that it serves while we drain.
    this.leader = spawn(file!, args, { cwd, env, detached: HAS_GROUPS, windowsHide: true });
    const { pid } = this.leader;
    this.#isEmpty = pid === undefined;
    if (pid !== undefined && HAS_GROUPS) this.#release = guard(pid, logger);
    // From here on only its descendants keep the number from being reused, so they are watched until they are gone.
    this.leader.once('exit', () => void this.end());
  }

  /** Closes its input, then sends TERM, then KILL. Resolves when all are gone, and never rejects. */
  end(isBusy = false): Promise<void> {
    return (this.#ended ??= this.#end(isBusy ? AFTER_INPUT.busy : AFTER_INPUT.idle));
  }

  get #hasExited(): boolean {
    return this.leader.exitCode !== null || this.leader.signalCode !== null;
  }

  async #end(afterInput: number): Promise<void> {
    const { stdin, stdout, stderr } = this.leader;
    const isEmpty = (): boolean => !this.#signal(0);
    // It may never read what is still to be written.
    stdin?.destroy();
    await until(() => this.#isEmpty || this.#hasExited, afterInput);
    if (this.#signal('SIGTERM') && !(await until(isEmpty, AFTER_TERM))) {
      this.logger.debug('the process group outlasted SIGTERM, and is killed');
      this.#signal('SIGKILL');
      if (!(await until(isEmpty, AFTER_KILL)) && process.pid === 1)
        this.logger.warn('as process 1, the gateway cannot reap what a child leaves behind', {
          fix: 'Run it under an init, as with docker run --init.',
        });
    }
    this.#isEmpty = true;
    this.#release?.();
    this.leader.unref();
    // A descendant that has left the group may hold these for good. What is in them is still read.
    setTimeout(() => [stdout, stderr].forEach((pipe) => pipe?.destroy()), AFTER_KILL).unref();
  }

  /** Returns whether anybody is left. Once nobody is, the number may be a stranger's, and is not used again. */
  #signal(signal: NodeJS.Signals | 0): boolean {
    if (this.#isEmpty) return false;
    const pid = this.leader.pid!;
    if (HAS_GROUPS) {
      try {
        process.kill(-pid, signal);
      } catch {
        this.#isEmpty = true;
      }
    } else if (this.#hasExited) this.#isEmpty = true;
    else if (signal !== 0)
      spawn('taskkill', ['/pid', String(pid), '/t', '/f'], { stdio: 'ignore', windowsHide: true }).on(
        'error',
        () => this.leader.kill(),
      );
    return !this.#isEmpty;
  }
}

async function until(isDone: () => boolean, limit: number): Promise<boolean> {
  const deadline = performance.now() + limit;
  while (!isDone()) {
    if (performance.now() >= deadline) return false;
    await sleep(POLL);
  }
  return true;
}
