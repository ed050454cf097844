import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { statSync, watch, type FSWatcher } from 'node:fs';
import { basename, dirname, join, relative, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { globSync } from 'tinyglobby';
import { readConfig } from '../../config/read-config.ts';

const SOURCE = /\.([cm]?[jt]s|proto)$/;
const SKIPPED = /^(\.|node_modules$|dist$|coverage$)/;
const MAX_FOLDERS = 2000;
/** Editors save in several steps. */
const SETTLE = 100;
/** A restart does not wait out a whole drain. */
const STOP_LIMIT = 2000;

/** Runs `berth serve` in a child process, and again whenever the file or a source file changes. */
export async function devCommand({ conf }: { conf?: string }): Promise<number> {
  const names = conf === undefined ? ['mcp_config.yaml', 'trpc_go.yaml'] : [basename(conf)];
  const home = conf === undefined ? process.cwd() : dirname(resolve(conf));
  let child: ChildProcess | undefined;
  let watchers: FSWatcher[] = [];
  let settling: NodeJS.Timeout | undefined;
  let turn = Promise.resolve();
  let leaving = false;

  const stop = async (): Promise<void> => {
    const running = child;
    child = undefined;
    if (running === undefined || running.exitCode !== null || running.signalCode !== null) return;
    const impatience = setTimeout(() => running.kill('SIGKILL'), STOP_LIMIT);
    running.kill('SIGTERM');
    await once(running, 'exit');
    clearTimeout(impatience);
  };

  const restart = async (): Promise<void> => {
    await stop();
    if (leaving) return;
    const previous = watchers;
    watchers = foldersToWatch(home, conf).flatMap((folder) => watchFolder(folder, changed));
    for (const watcher of previous) watcher.close();
    const args = [
      fileURLToPath(new URL('../berth.js', import.meta.url)),
      'serve',
      ...(conf === undefined ? [] : ['--conf', conf]),
    ];
    const started = (child = spawn(process.execPath, [...process.execArgv, ...args], { stdio: 'inherit' }));
    started.on(
      'exit',
      () =>
        child === started &&
        !leaving &&
        console.error('berth dev: the server is down. Waiting for a change.'),
    );
  };

  const changed = (path: string): void => {
    const name = basename(path);
    const isFolder = statSync(path, { throwIfNoEntry: false })?.isDirectory() && !SKIPPED.test(name);
    if (isFolder && watchers.length < MAX_FOLDERS) watchers.push(...watchFolder(path, changed));
    if (!names.includes(name) && (!SOURCE.test(name) || name.startsWith('.'))) return;
    clearTimeout(settling);
    settling = setTimeout(() => {
      console.error(`berth dev: ${relative(home, path)} changed. Restarting.`);
      turn = turn.then(restart);
    }, SETTLE);
  };

  await restart();
  await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM'), once(process, 'SIGHUP')]);
  leaving = true;
  await turn.then(stop);
  return 0;
}

function watchFolder(folder: string, changed: (path: string) => void): FSWatcher[] {
  try {
    return [watch(folder, (_, name) => name && changed(join(folder, name))).on('error', () => undefined)];
  } catch {
    // It has gone since it was listed.
    return [];
  }
}

/** The file's folder and those of its modules, with what lies below them. */
function foldersToWatch(home: string, conf: string | undefined): string[] {
  let patterns: string[] = [];
  try {
    const { server } = readConfig({ conf }).config;
    patterns = [...server.modules, ...server.service.flatMap(({ modules, proto }) => [...modules, ...proto])];
  } catch {
    // The server reports what is wrong with the file.
  }
  const roots = new Set([
    home,
    ...patterns.map((pattern) => dirname(resolve(home, pattern.replace(/[*{].*/, 'x')))),
  ]);
  const ignore = ['**/node_modules', '**/dist', '**/coverage'];
  const below = [...roots].flatMap((cwd) =>
    globSync('**', { cwd, ignore, onlyDirectories: true, absolute: true, deep: 8 }),
  );
  return [...new Set([...roots, ...below.map((folder) => resolve(folder))])].slice(0, MAX_FOLDERS);
}
