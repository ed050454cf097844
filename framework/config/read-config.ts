import { resolve } from 'node:path';
import { byPosition, hasErrors, StartupError, type Problem } from '../errors/startup-error.ts';
import { FileStamps } from '../runtime/file-stamps.ts';
import { answersTo } from './backend-keys.ts';
import { checkConfig } from './checks.ts';
import type { Config, ConfigFile } from './config.ts';
import { Decoder, type VariableUse } from './decoder.ts';
import { effectiveConfig } from './effective.ts';
import { parseEnvFile } from './env-file.ts';
import { maskConfig } from './mask.ts';
import { applyOtelVariables } from './otel-variables.ts';
import { applyOverlay } from './overlay.ts';
import { Place, type Report } from './place.ts';
import { fileSchema } from './schema/file.ts';
import { SecretFiles } from './secret-files.ts';
import { IGNORED } from './unknown-keys.ts';
import { loadFile, loadText } from './yaml/text.ts';
import { parseTree, type YamlNode } from './yaml/tree.ts';
import type { Environment } from './yaml/variables.ts';

export interface ReadOptions {
  /** The file. Defaults to mcp_config.yaml, else trpc_go.yaml, in `cwd`. */
  conf?: string;
  /** YAML to read in place of a file. */
  text?: string;
  /** Files that are merged over it, in this order. */
  overlay?: string | readonly string[];
  /** The values of `${VARIABLES}`. Defaults to the environment of the process. */
  env?: Environment;
  /** Files with the variables that `env` lacks. The last that has one wins. */
  envFile?: string | readonly string[];
  cwd?: string;
}

export interface ReadFile extends ConfigFile {
  /** What the env files hold, even where `env` wins. */
  readonly fromEnvFiles: ReadonlyMap<string, string>;
  readonly variables: readonly VariableUse[];
}

/**
 * Throws a `StartupError` when a file cannot be read or parsed. Every other mistake is returned in `problems`,
 * so that the caller can add its own and report them all at once. `before` is for `readAgain`: the secrets,
 * overlays and env files that had content in the last reading.
 */
export function readConfig(
  options: ReadOptions,
  files = new FileStamps(),
  before?: ReadonlySet<string>,
): ReadFile {
  const { cwd = process.cwd() } = options;
  const { tree, main, env, fromEnvFiles, filled, problems } = readFiles(options, cwd, files, before);
  const secretFiles = new SecretFiles(files, before ?? new Set());
  const problemAt = (
    { key, origin, line, secrets, note }: Place,
    message: string,
    fix: string,
    severity: Problem['severity'] = 'error',
  ): Problem => ({
    severity,
    file: origin.path,
    line,
    key: key || undefined,
    message: secretFiles.hideInComplaint(message, secrets),
    fix: secretFiles.hide(note ? `${fix.replace(', relative to this file', '')} ${note}` : fix, secrets),
  });
  const report: Report = (...problem) => void problems.push(problemAt(...problem));

  const root = new Place('', tree);
  const decoder = new Decoder(report, secretFiles, main);
  const declared = fileSchema.parse(decoder.decode(tree, fileSchema, root) ?? {}, { jitless: true });
  reportGoOnly(decoder.goOnly, report);
  const config = effectiveConfig(declared, root, report);
  applyOtelVariables(config, env, root, report);
  checkConfig(config, root, report);
  // The file that tRPC's generator writes has `local_ip: ${local_ip}`, and an address for each service.
  const takesLocalIp = declared.server.service.some(({ ip, nic, address }) => !(ip ?? nic ?? address));
  for (const [i, problem] of problems.entries())
    if (!takesLocalIp && problem.key === 'global.local_ip' && problem.message.endsWith('is not set'))
      problems[i] = { ...problem, severity: 'warning' };
  weighByProtocol(config, root, problems);

  return {
    path: main.path,
    directory: main.directory,
    config,
    problems: problems.sort(byPosition),
    secrets: maskConfig(config, root, secretFiles).secrets,
    problem: (key, message, fix, severity) => problemAt(root.at(...key), message, fix, severity),
    has: (key) => root.at(...key.slice(0, -1)).has(String(key.at(-1))),
    readBuiltIn(key) {
      const place = root.at(...key);
      const section = decoder.deferred.get(place);
      if (section === undefined) return undefined;
      const found: Problem[] = [];
      const add: Report = (...problem) => void found.push(problemAt(...problem));
      const own = new Decoder(add, secretFiles, main);
      const value = own.decode(section.node, section.schema.meta({ whenEmpty: {} }), place);
      reportGoOnly(own.goOnly, add);
      const isSound = value !== undefined && !place.faulty;
      return { value: isSound ? section.schema.parse(value, { jitless: true }) : undefined, problems: found };
    },
    masked: (hideVariables) => maskConfig(config, root, secretFiles, hideVariables).masked,
    files,
    readAgain: (stamps) =>
      readConfig({ ...options, conf: main.path, cwd }, stamps, new Set([...filled, ...secretFiles.paths])),
    fromEnvFiles,
    variables: decoder.variables,
  };
}

/** The protocols that read each of these keys of a backend. Over another, it may be another program's, in any form. */
const READ_OVER: [key: RegExp, protocols: string[]][] = [
  [/^(?:command|env|cwd|mcp)$/, ['mcp']],
  [/^(?:openapi|slashes|reply_headers)$/, ['restful']],
  [/^(?:base_path|credentials)$/, ['restful', 'mcp']],
];

function weighByProtocol({ client, server }: Config, root: Place, problems: Problem[]): void {
  const backends = new Map(client.service.map((each, i) => [root.at('client', 'service', i).key, each]));
  // Beside an MCP server an unknown key may be meant to keep callers apart, or hold `--read-only`.
  const upstreams = [...backends].filter(([, { protocol }]) => protocol === 'mcp');
  const closed = upstreams.map(([key]) => key);
  for (const [i, { mcp }] of server.service.entries())
    for (const [j, { backend }] of (mcp?.expose ?? []).entries())
      if (upstreams.some(([, each]) => answersTo(each, backend)))
        closed.push(root.at('server', 'service', i, 'mcp', 'expose', j).key);
  for (const [i, problem] of problems.entries()) {
    const [, entry = '', key = ''] =
      /^(client\.service\[\d+])\.(\w+)(?:$|[.[])/.exec(problem.key ?? '') ?? [];
    const protocol = backends.get(entry)?.protocol;
    if (protocol && READ_OVER.some(([keys, protocols]) => keys.test(key) && !protocols.includes(protocol)))
      problems[i] = { ...problem, severity: 'warning' };
    else if (problem.message === IGNORED && closed.some((above) => problem.key?.startsWith(`${above}.`)))
      problems[i] = { ...problem, severity: 'error', message: 'unknown key' };
  }
}

const BLANK = {
  overlay: { message: 'the overlay is empty', fix: 'If it is meant to change nothing, write {} in it.' },
  env: { message: 'the env file is empty', fix: 'If it is meant to set nothing, write a comment in it.' },
};

interface Files {
  tree: YamlNode;
  main: YamlNode['origin'];
  env: Environment;
  fromEnvFiles: Map<string, string>;
  /** The absolute paths of the overlays and env files that are not blank. */
  filled: string[];
  problems: Problem[];
}

/** Throws with the mistakes of every file that cannot be used. */
function readFiles(
  options: ReadOptions,
  cwd: string,
  files: FileStamps,
  before?: ReadonlySet<string>,
): Files {
  const [envFiles, overlays] = [pathsOf(options, 'envFile'), pathsOf(options, 'overlay')];
  for (const path of [...envFiles, ...overlays]) files.add(resolve(cwd, path));
  const problems: Problem[] = [];
  const attempt = <T>(read: () => T): T[] => {
    try {
      return [read()];
    } catch (error) {
      if (!(error instanceof StartupError)) throw error;
      for (const problem of error.problems) problems.push(problem);
      return [];
    }
  };

  const filled: string[] = [];
  // A write that failed, or has just begun, leaves a blank file. It may have held a service's authentication.
  const noteContent = (file: string, isBlank: boolean, kind: keyof typeof BLANK): void => {
    const hadContent = before?.has(resolve(cwd, file));
    if (!isBlank) filled.push(resolve(cwd, file));
    else if (hadContent || kind === 'overlay')
      problems.push({ severity: hadContent ? 'error' : 'warning', file, ...BLANK[kind] });
  };

  const fromEnvFiles = new Map(
    envFiles.flatMap((path) =>
      attempt(() => {
        const source = loadFile(path, cwd, 'file');
        noteContent(path, source.text.trim() === '', 'env');
        return [...parseEnvFile(source, problems)];
      }).flat(),
    ),
  );
  const { env: real = process.env } = options;
  const set = (): [string, string | undefined][] =>
    Object.entries(real).filter(([, value]) => value !== undefined);
  const env = fromEnvFiles.size === 0 ? real : Object.fromEntries([...fromEnvFiles, ...set()]);

  const [base] = attempt(() =>
    parseTree(loadText(options.conf, options.text, cwd, files, !before), env, problems),
  );
  const layers = overlays.flatMap((path, i) =>
    attempt(() => {
      const layer = parseTree(loadFile(path, cwd, 'YAML file'), env, problems, i + 1);
      noteContent(path, layer.kind === 'scalar' && layer.written === '', 'overlay');
      return layer;
    }),
  );
  if (base === undefined || hasErrors(problems)) throw new StartupError(problems.sort(byPosition));
  const tree = layers.reduce((beneath, layer) => applyOverlay(beneath, layer, problems), base);
  return { tree, main: base.origin, env, fromEnvFiles, filled, problems };
}

function pathsOf(options: ReadOptions, option: 'envFile' | 'overlay'): string[] {
  const paths = [options[option] ?? []].flat();
  if (paths.every((path) => typeof path === 'string' && path !== '')) return paths;
  throw new TypeError(`${option} takes the path of a file, or a list of them.`);
}

function reportGoOnly(keys: ReadonlyMap<string, Place>, report: Report): void {
  for (const origin of new Set([...keys.values()].map((place) => place.origin))) {
    const own = [...keys].filter(([, place]) => place.origin === origin);
    const message = `these keys of tRPC-Go have no effect here: ${own.map(([key]) => key).join(', ')}`;
    report(
      new Place('', own[0]![1]),
      message,
      'Remove them, unless a Go service reads this file too.',
      'warning',
    );
  }
}
