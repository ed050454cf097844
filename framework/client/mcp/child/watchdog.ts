// Ends the children's process groups when this process cannot: after SIGKILL, a crash or `process.exit`.
import { spawn, type ChildProcess } from 'node:child_process';
import { existsSync } from 'node:fs';
import type { Socket } from 'node:net';
import type { Logger } from '../../../log/logger.ts';

const SHELL = '/bin/sh';
const RESTART_DELAY = 1000;

// Each line of input lists the groups, and the input ends when this process does. The children's input ends then too, so
// they get 0.5 s before TERM and 2 s more before KILL. A group is forgotten as soon as it is empty, since its number is
// then free for a stranger. BusyBox's kill takes no `--`.
const IN_SHELL = `# mcp-berth watchdog
trap '' HUP INT TERM
while read -r line; do groups=$line; done
tick=0
while [ -n "$groups" ] && [ $tick -le 25 ]; do
  case $tick in 5) signal=TERM;; 25) signal=KILL;; *) signal=0;; esac
  left=
  for group in $groups; do kill -$signal "-$group" && left="$left $group"; done
  groups=$left tick=$((tick + 1))
  sleep 0.1 || sleep 1
done`;

/** The same for an image without a shell, at the cost of a Node process. */
const IN_NODE = `// mcp-berth watchdog
for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) process.on(signal, () => {});
let groups = [];
const sweep = (tick) => {
  const signal = { 5: 'SIGTERM', 25: 'SIGKILL' }[tick] ?? 0;
  groups = groups.filter((group) => { try { return process.kill(-group, signal); } catch {} });
  if (groups.length > 0 && tick < 25) setTimeout(sweep, 100, tick + 1);
};
require('readline').createInterface(process.stdin)
  .on('line', (line) => (groups = line.match(/\\d+/g) ?? []))
  .on('close', () => sweep(0));`;

/** What it guards against is the end of the process, so the servers of one process share it. */
const groups = new Set<number>();
let watchdog: ChildProcess | undefined;

/** Call the returned function once the group is empty. The watchdog runs only while there are groups. */
export function guard(group: number, logger: Logger): () => void {
  groups.add(group);
  update(logger);
  return () => {
    if (groups.delete(group)) update(logger);
  };
}

function update(logger: Logger): void {
  if (groups.size > 0) watchdog ??= startWatchdog(logger);
  watchdog?.stdin?.write(`${[...groups].join(' ')}\n`);
  if (groups.size > 0) return;
  watchdog?.stdin?.end();
  watchdog = undefined;
}

function startWatchdog(logger: Logger): ChildProcess | undefined {
  let started: ChildProcess | undefined;
  const replace = (error: unknown): void => {
    if (watchdog !== started) return;
    watchdog = undefined;
    logger.warn('the watchdog of child processes has stopped, and is started again', { error });
    setTimeout(update, RESTART_DELAY, logger).unref();
  };
  const [program, ...args] = existsSync(SHELL) ? [SHELL, '-c', IN_SHELL] : [process.execPath, '-e', IN_NODE];
  try {
    // In a session of its own, it is spared by a signal to our group.
    started = spawn(program, args, {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
      cwd: '/',
      env: { PATH: `/usr/bin:/bin:${process.env['PATH'] ?? ''}` },
    });
    started.on('error', replace).on('exit', (code, signal) => replace(signal ?? code));
    started.unref();
    (started.stdin as Socket | undefined)?.on('error', () => {}).unref();
  } catch (error) {
    replace(error);
  }
  return started;
}
