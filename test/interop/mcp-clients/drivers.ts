// Each client behind one interface. What they need is installed on first use, under git-ignored folders.
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { project } from '../../support/berth.ts';
import {
  currentNode,
  INSTALL_TIMEOUT,
  installOnce,
  npmPackage,
  outputOf,
  run,
} from '../../support/programs.ts';

const HERE = fileURLToPath(new URL('.', import.meta.url));
const CACHE = join(HERE, '.cache');
/** Several clients may start at once on a small machine. */
const timeout = 120_000;

export interface Step {
  /** The gateway's drivers also take `listen`, for changes of the tools, and `hear`, which waits for the notification `name`. */
  method: string;
  params?: { name?: string; uri?: string; arguments?: object; [more: string]: unknown };
  /** The call is cancelled at its first progress. */
  cancel?: boolean;
  /** What the user says to each question, by its message. */
  answers?: Record<string, object>;
}

export interface Outcome {
  /** As the client parsed it. A list has all its pages. */
  result?: any;
  error?: string;
  progress?: number[];
  /** The `data` of log messages, from `info` up. */
  logs?: unknown[];
}

export interface Report {
  outcomes: Outcome[];
  /** The client's warnings and errors. */
  complaints: string;
}

export interface Target {
  transport: 'sse' | 'http' | 'stdio';
  /** `legacy` begins with `initialize`, and `auto` with `server/discover`. */
  era: 'legacy' | 'auto';
  /** For stdio, the JSON of the command's words. */
  url: string;
}

/** Takes the steps in order. */
export type Driver = (target: Target, steps: Step[]) => Promise<Report>;

/** A program that takes the target and the steps, prints the outcomes, and logs to stderr. */
export function program(command: string, ...args: string[]): Driver {
  return async ({ transport, era, url }, steps) => {
    const { code, stdout, stderr } = await run(
      command,
      [...args, transport, era, url, JSON.stringify(steps)],
      { timeout },
    );
    if (code !== 0) throw new Error(`${command} exited with ${code}:\n${stderr}`);
    return { outcomes: JSON.parse(stdout), complaints: stderr };
  };
}

export async function mcpGo(): Promise<Driver> {
  const binary = join(CACHE, 'mcp-go-client');
  const args = ['build', '-buildvcs=false', '-o', binary, '.'];
  await outputOf('go', args, { cwd: join(HERE, 'go'), timeout: INSTALL_TIMEOUT });
  return program(binary);
}

/** The interpreter of a virtual environment that has these requirements. */
export async function pythonWith(pins: string, venv: string): Promise<string> {
  const interpreter = join(venv, 'bin/python');
  await installOnce(pins, venv, async () => {
    await outputOf('python3', ['-m', 'venv', '--clear', venv], { timeout: INSTALL_TIMEOUT });
    await outputOf(interpreter, ['-m', 'pip', 'install', '--no-compile', '--requirement', pins], {
      timeout: INSTALL_TIMEOUT,
    });
  });
  return interpreter;
}

export const PYTHON_CLIENT = join(HERE, 'python/client.py');

/** A Python that has this version of the official client. */
export const interpreterWith = (version: string) =>
  pythonWith(join(HERE, `python/mcp-${version}.txt`), join(CACHE, `python-${version}`));

export async function python(version: string): Promise<Driver> {
  return program(await interpreterWith(version), PYTHON_CLIENT);
}

/** The Inspector's CLI makes one request and exits, so each step is a process. */
export async function inspector(): Promise<Driver> {
  const node = await currentNode('The MCP Inspector', '22.19');
  const folder = await npmPackage(join(HERE, 'inspector'), '@modelcontextprotocol/inspector');
  // These keep it away from the user's own settings and keychain.
  const env = { HOME: project({}), MCP_INSPECTOR_SECRET_STORE: 'memory' };
  return async ({ transport, era, url }, steps) => {
    const report: Report = { outcomes: [], complaints: '' };
    const command = [
      join(folder, 'clients/launcher/build/index.js'),
      '--cli',
      url,
      `--transport=${transport}`,
      `--protocol-era=${era}`,
      '--format=json',
    ];
    for (const step of steps) {
      const { code, stdout, stderr } = await run(node, [...command, ...flagsOf(step)], { env, timeout });
      report.outcomes.push(stdout ? JSON.parse(stdout) : { error: stderr });
      if (code === 0) report.complaints += stderr;
    }
    return report;
  };
}

function flagsOf({ method, params: { name, uri, arguments: args = {} } = {} }: Step): string[] {
  const flags = {
    // It then reports whatever in a schema some client would refuse.
    'tools/list': ['--strict'],
    'tools/call': ['--tool-name', name, '--tool-args-json', JSON.stringify(args)],
    'resources/read': ['--uri', uri],
    'prompts/get': [
      '--prompt-name',
      name,
      '--prompt-args',
      ...Object.entries(args).map((pair) => pair.join('=')),
    ],
  };
  return ['--method', method, ...(flags[method] ?? [])];
}
