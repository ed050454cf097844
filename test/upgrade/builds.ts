// The releases that build-releases.mjs made, each beside today's build.
import { readdirSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { node, ROOT } from '../support/berth.ts';
import { outputOf } from '../support/programs.ts';

export class Build {
  readonly command: string;

  constructor(
    /** The package. */
    readonly root: string,
    /** The release's examples, services and fixtures, in which `mcp-berth` is this build. */
    readonly programs: string,
  ) {
    this.command = join(root, 'dist/cli/berth.js');
  }

  /** What `berth` prints. It must succeed. */
  berth(args: string[], env?: Record<string, string>) {
    return outputOf(process.execPath, [this.command, ...args], { cwd: this.programs, env });
  }

  /** What a module prints, as JSON. */
  async evaluate(source: string) {
    const args = ['--input-type=module', '--eval', source];
    return JSON.parse(await outputOf(process.execPath, args, { cwd: this.programs }));
  }

  /** Resolves once it has printed the URL of its MCP endpoint. */
  async serve(conf: string, env: Record<string, string | number> = {}) {
    const server = node([this.command, 'serve', '--conf', conf], { cwd: this.programs, env });
    const [, url] = await server.printed(/Streamable HTTP: (\S+)\s/);
    const stop = () => (server.child.kill('SIGTERM'), server.exited);
    return { ...server, url, stop };
  }
}

const folder = process.env.BUILT_RELEASES;

export const RELEASES = readdirSync(folder).map((commit) => ({
  commit,
  old: new Build(join(folder, commit, 'built'), join(folder, commit, 'built')),
  today: new Build(realpathSync(ROOT), join(folder, commit, 'upgraded')),
}));
