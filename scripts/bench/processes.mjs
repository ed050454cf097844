// Starts the servers under test, and reads the CPU and memory that they have used.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

export const here = (path) => join(import.meta.dirname, path);
export const scratch = mkdtempSync(join(tmpdir(), 'berth-bench-'));
export const berth = (command, overlay) => [
  here('../../dist/cli/berth.js'),
  command,
  '--conf',
  here('servers/mcp_config.yaml'),
  ...(overlay ? ['--overlay', here(`servers/${overlay}`)] : []),
];

const children = new Set();
process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL');
  rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
});
process.on('SIGINT', () => process.exit(130));

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}

export function launch(command, args, env, stdio) {
  const child = spawn(command, args, {
    env: { ...process.env, NODE_ENV: 'production', LOG_PATH: mkdtempSync(join(scratch, 'log-')), ...env },
    stdio,
  });
  children.add(child);
  return child;
}

/** Among a server's arguments, it stands for the port. */
export const PORT = '<port>';

/** Resolves once the server accepts connections. */
export async function startServer({ command = process.execPath, args, env }, ipc = false) {
  const [port, adminPort] = [await freePort(), await freePort()];
  const filled = args.map((arg) => (arg === PORT ? String(port) : arg));
  const child = launch(command, filled, { PORT: port, ADMIN_PORT: adminPort, ...env }, [
    'ignore',
    'ignore',
    'inherit',
    ipc ? 'ipc' : 'ignore',
  ]);
  for (let attempt = 0; attempt < 600 && child.exitCode === null; attempt++) {
    const socket = connect(port, '127.0.0.1');
    const up = await once(socket, 'connect').catch(() => false);
    socket.destroy();
    if (up) return { child, port, adminPort };
    await sleep(100);
  }
  throw new Error(`${command} ${args.join(' ')} did not start.`);
}

/** User and system time of all the threads of a process, in microseconds. */
export function cpuOf(pid) {
  if (existsSync(`/proc/${pid}/stat`)) {
    const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ');
    return (Number(fields[11]) + Number(fields[12])) * 10_000;
  }
  const time = execFileSync('ps', ['-o', 'time=', '-p', String(pid)], { encoding: 'utf8' });
  return time.split(':').reduce((seconds, part) => seconds * 60 + Number(part), 0) * 1e6;
}

/** The most bytes of a process that have been resident at once. Only Linux tells. */
export function peakMemoryOf(pid) {
  if (!existsSync(`/proc/${pid}/status`)) return NaN;
  return Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024;
}
