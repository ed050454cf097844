// Jest's global setup. Builds each commit of releases.txt in a temporary folder, which goes when the run ends.
import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';

const ROOT = join(import.meta.dirname, '../..');
/** What stays behind when a release's programs are moved onto today's build. */
const OF_THE_PACKAGE = ['framework', 'dist', 'node_modules', 'package.json', 'jest.config.js'];
/** A project shares these with mcp-berth, so npm would install one copy of each. */
const SHARED = ['zod', 'inversify'];

const sh = (cwd, command, ...args) => execFileSync(command, args, { cwd, encoding: 'utf8', stdio: 'pipe' });
const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'));

export default function buildReleases() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'berth-releases-')));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  process.once('SIGINT', () => process.exit(130));
  process.env.BUILT_RELEASES = folder;
  for (const commit of readFileSync(join(import.meta.dirname, 'releases.txt'), 'utf8').match(/\S+/g)) {
    const home = join(folder, commit.slice(0, 7));
    build(commit, home);
    upgrade(home);
  }
}

/** Makes `built/`: the commit, with its own dependencies and its own build. */
function build(commit, home) {
  if (spawnSync('git', ['cat-file', '-e', `${commit}^{commit}`], { cwd: ROOT }).status !== 0) {
    throw new Error(
      `The release ${commit} is not in this clone's history. In a shallow clone, run "git fetch --unshallow".`,
    );
  }
  const built = join(home, 'built');
  mkdirSync(built, { recursive: true });
  sh(ROOT, 'git', 'archive', '--output', join(home, 'source.tar'), commit);
  sh(built, 'tar', '-xf', '../source.tar');
  sh(built, 'npm', 'ci', '--include=dev', '--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund');
  sh(built, 'npm', 'run', 'build');
}

/** Makes `upgraded/`: the release's programs, in which `mcp-berth` is today's build. `starter/` is its `berth init`. */
function upgrade(home) {
  const [built, upgraded] = [join(home, 'built'), join(home, 'upgraded')];
  const filter = (path) => !OF_THE_PACKAGE.includes(relative(built, path));
  cpSync(built, upgraded, { recursive: true, filter });
  sh(upgraded, process.execPath, join(built, 'dist/cli/berth.js'), 'init', 'starter', '--from', ROOT);
  cpSync(join(upgraded, 'starter/package.json'), join(upgraded, 'package.json'));

  const tsconfig = readJson(join(built, 'tsconfig.json'));
  delete tsconfig.compilerOptions.paths;
  writeFileSync(join(upgraded, 'tsconfig.json'), JSON.stringify(tsconfig));

  // Any other library is found one folder up, in the version that the release locked.
  symlinkSync(join(built, 'node_modules'), join(home, 'node_modules'));
  mkdirSync(join(upgraded, 'node_modules'));
  symlinkSync(ROOT, join(upgraded, 'node_modules/mcp-berth'));
  for (const name of SHARED)
    symlinkSync(join(ROOT, 'node_modules', name), join(upgraded, 'node_modules', name));
}
