// What a child is started with, and what can be said against it without starting it.
import { createHash } from 'node:crypto';
import { accessSync, constants, statSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';
import type { BackendConfig, KeyPath, Report } from '../../../config/config.ts';

export interface Program {
  readonly command: readonly string[];
  readonly cwd: string;
  readonly env: Readonly<Record<string, string>>;
  /** Variables that it would have inherited, but for a password in them. */
  readonly withheld: readonly string[];
}

/** Something about this machine that keeps a program from starting. `reason` names no path, so callers may read it. */
export interface Obstacle {
  readonly key: KeyPath;
  readonly reason: string;
  readonly message: string;
  readonly fix: string;
}

const IS_WINDOWS = process.platform === 'win32';

/** Where things are, and how packages are reached. None of these grants access or makes a runtime load code. */
const INHERITED = new RegExp(
  `^(?:${[
    'PATH|HOME|USER|LOGNAME|SHELL|LANG|LANGUAGE|LC_[A-Z]+|TZ|TMPDIR|TEMP|TMP',
    'XDG_(?:CACHE|CONFIG|DATA|STATE)_HOME',
    '(?:HTTPS?|ALL|NO)_PROXY|SSL_CERT_(?:FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE',
    'NPM_CONFIG_(?:REGISTRY|CACHE)|PIP_INDEX_URL',
    'UV_(?:DEFAULT_INDEX|INDEX_URL|CACHE_DIR|TOOL_DIR|PYTHON_INSTALL_DIR)',
    '(?:ASDF|MISE)_DATA_DIR|VOLTA_HOME|PYENV_ROOT|JAVA_HOME',
    ...(IS_WINDOWS
      ? [
          '(?:LOCAL)?APPDATA|COMSPEC|HOME(?:DRIVE|PATH)|PATHEXT|PROGRAMFILES|SYSTEM(?:DRIVE|ROOT)|USER(?:NAME|PROFILE)',
        ]
      : []),
  ].join('|')})$`,
  'i',
);
const ADDRESS = /_(?:PROXY|REGISTRY|URL|INDEX)$/i;

/** A digest of each program between the outermost gateway and the child. A gateway that is its own child finds itself there. */
const ANCESTORS = 'BERTH_ANCESTORS';
const MAX_ANCESTORS = 8;

const SHELL_OPERATOR = /^(?:\|\|?|&&|<|[12]?>>?|2>&1|[12]?>\/dev\/null)$/;

export function programOf({ command = [], env = {}, cwd = '.' }: BackendConfig, directory: string): Program {
  const folder = resolve(directory, cwd);
  const given = new Set(Object.keys(env).map(folded));
  const inherited: Record<string, string> = {};
  const withheld: string[] = [];
  for (const [name, value = ''] of Object.entries(process.env)) {
    if (!INHERITED.test(name) || given.has(folded(name))) continue;
    if (ADDRESS.test(name) && /[@?]/.test(value)) withheld.push(name);
    else inherited[name] = value;
  }
  const digest = createHash('sha256')
    .update(JSON.stringify([command, folder, env]))
    .digest('hex');
  const ancestors = `${process.env[ANCESTORS] ?? ''} ${digest.slice(0, 8)}`.trim();
  return { command, cwd: folder, env: { ...inherited, ...env, [ANCESTORS]: ancestors }, withheld };
}

const folded = (name: string): string => (IS_WINDOWS ? name.toUpperCase() : name);

/** No message quotes an argument or a value, which may be a secret. */
export function checkProgram({ env = {} }: BackendConfig, program: Program, report: Report): void {
  const { command } = program;
  const [file = ''] = command;
  const checkText = (key: KeyPath, text: string): void => {
    if (text.includes('\0')) report(key, 'it has a NUL character', 'Remove it.');
    else if (/^(?:~|\$[A-Z_]{2,})(?:$|[/:])/.test(text))
      report(
        key,
        'no shell reads it, so ~ and $NAME are not expanded',
        'Write ${HOME} or ${NAME}.',
        'warning',
      );
  };
  for (const [name, value] of Object.entries(env)) {
    if (!/^[^=\0]+$/.test(name))
      report(['env'], 'the name of a variable is empty or has "=" in it', 'Write each as NAME: value.');
    else checkText(['env', name], value);
  }
  for (const [at, argument] of command.entries()) {
    const key = ['command', at];
    if (SHELL_OPERATOR.test(argument)) {
      const message = `no shell reads the command, so "${argument}" is passed to the program as it is`;
      report(key, message, "For a shell, write [sh, -c, '...'].", 'warning');
    } else checkText(key, argument);
  }
  if (file.trim() === '')
    return report(['command'], 'it names no program', 'Write [program, argument, ...].');
  if (/\s|^\w+=/.test(file) && !filesOf(program).some(isFile)) {
    const fix = 'Write [program, argument, ...], with an item for each argument, and put variables in env.';
    return report(
      ['command'],
      'no shell reads the command, so all of its first item is taken for the program',
      fix,
    );
  }
  // An upstream that cannot start costs only its own tools, and the file may be checked on another machine.
  const obstacle = loopOf(program) ?? obstacleTo(program);
  if (obstacle) report(obstacle.key, obstacle.message, obstacle.fix, 'warning');
}

export function loopOf({ env }: Program): Obstacle | undefined {
  const ancestors = env[ANCESTORS]!.split(' ');
  if (new Set(ancestors).size === ancestors.length && ancestors.length <= MAX_ANCESTORS) return undefined;
  return {
    key: ['command'],
    reason: 'gateways start each other in a loop',
    message: `this process was started by the same command, or by more than ${MAX_ANCESTORS - 1} gateways in a row`,
    fix: 'Give the child a file of its own.',
  };
}

export function obstacleTo(program: Program): Obstacle | undefined {
  const { command, cwd } = program;
  if (!statOf(cwd)?.isDirectory()) {
    const fix = 'Check the path, which is relative to this file.';
    return { key: ['cwd'], reason: 'its folder was not found', message: `there is no folder ${cwd}`, fix };
  }
  const key = ['command', 0];
  const candidates = filesOf(program);
  const files = candidates.filter(isFile);
  if (files.some(isExecutable)) return undefined;
  if (files.length > 0) {
    const fix = IS_WINDOWS
      ? 'Only a shell runs a .cmd or .bat file: write [cmd, /c, program, ...].'
      : 'Make it executable, or put its interpreter first, as in [node, server.js].';
    return { key, reason: 'its program cannot be run', message: `${files[0]} is not executable`, fix };
  }
  const reason = 'its program was not found';
  if (isPath(command[0]!)) {
    const fix = 'Check the path, which is relative to cwd, or else to this file.';
    return { key, reason, message: `there is no program ${resolve(cwd, command[0]!)}`, fix };
  }
  const fix = isFile(resolve(cwd, command[0]!)) ? `Write ./${command[0]}.` : 'Install it, or give its path.';
  return { key, reason, message: `there is no program "${command[0]}" on the PATH`, fix };
}

const isPath = (file: string): boolean => file.includes('/') || (IS_WINDOWS && file.includes('\\'));

/** Where the system would look for it. */
function filesOf({ command: [file = ''], cwd, env }: Program): string[] {
  const path = Object.entries(env).find(([name]) => folded(name) === 'PATH')?.[1] ?? '/usr/bin:/bin';
  const endings = IS_WINDOWS ? ['.exe', '.com', '.cmd', '.bat', ''] : [''];
  return (isPath(file) ? [''] : path.split(delimiter)).flatMap((folder) =>
    endings.map((ending) => resolve(cwd, folder, file + ending)),
  );
}

function statOf(path: string): ReturnType<typeof statSync> {
  try {
    return statSync(path);
  } catch {
    return undefined;
  }
}

const isFile = (path: string): boolean => statOf(path)?.isFile() === true;

function isExecutable(path: string): boolean {
  if (IS_WINDOWS) return /\.(?:exe|com)$/i.test(path);
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
