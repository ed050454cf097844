// Other people's programs, installed on first use and kept out of the package's own dependencies.
import { spawn } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export const INSTALL_TIMEOUT = 600_000;

interface RunOptions {
  cwd?: string;
  env?: Record<string, string>;
  /** It is killed after this many milliseconds. */
  timeout?: number;
}

/** Runs a program to its end, whatever its exit code. */
export function run(command: string, args: string[], { cwd, env, timeout = 25_000 }: RunOptions = {}) {
  return new Promise<{ code: number | null; stdout: string; stderr: string }>((resolve, reject) => {
    const child = spawn(command, args, {
      cwd,
      env: { ...process.env, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
      signal: AbortSignal.timeout(timeout),
      killSignal: 'SIGKILL',
    });
    const output = { stdout: '', stderr: '' };
    child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text));
    child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text));
    child.once('error', (error) => {
      const cause =
        error.name === 'AbortError' ? `took over ${timeout} ms` : `did not start: ${error.message}`;
      reject(new Error(`${command} ${cause}\n${output.stdout}${output.stderr}`));
    });
    child.once('close', (code) => resolve({ code, ...output }));
  });
}

/** What a program prints. It must succeed. */
export async function outputOf(command: string, args: string[], options?: RunOptions): Promise<string> {
  const { code, stdout, stderr } = await run(command, args, options);
  if (code !== 0) throw new Error(`${command} ${args.join(' ')} exited with ${code}:\n${stdout}${stderr}`);
  return stdout;
}

/** Runs `install`, which makes the folder `target`, unless it has succeeded with these very pins. */
export async function installOnce(pins: string, target: string, install: () => Promise<unknown>) {
  const wanted = readFileSync(pins, 'utf8');
  const stamp = join(target, '.pins');
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === wanted) return;
  await install();
  writeFileSync(stamp, wanted);
}

/** Installs the lockfile of `folder`, and gives the folder of its package `name`. */
export async function npmPackage(folder: string, name: string): Promise<string> {
  const modules = join(folder, 'node_modules');
  const args = ['ci', '--prefix', folder, '--ignore-scripts', '--no-audit', '--no-fund'];
  await installOnce(join(folder, 'package-lock.json'), modules, () =>
    outputOf('npm', args, { cwd: folder, timeout: INSTALL_TIMEOUT }),
  );
  return join(modules, name);
}

/** The Node in `CURRENT_NODE`, else the running one, for a `program` that needs a newer Node than the package does. */
export async function currentNode(program: string, oldest: string): Promise<string> {
  const node = process.env.CURRENT_NODE || process.execPath;
  const version = (await outputOf(node, ['--print', 'process.versions.node'])).trim();
  if (version.localeCompare(oldest, 'en', { numeric: true }) >= 0) return node;
  throw new Error(
    `${program} needs Node ${oldest} or later, and ${node} is ${version}. Set CURRENT_NODE to the path of a newer node.`,
  );
}
