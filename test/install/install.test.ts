// Installs the package outside the checkout, as a user would. It needs git and the npm registry.
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from '@jest/globals';
import { freePort, node, project, ROOT } from '../support/berth.ts';
import { connect } from '../support/clients.ts';

const sh = (cwd: string, command: string, ...args: string[]) =>
  execFileSync(command, args, { cwd, encoding: 'utf8', stdio: 'pipe' });

/** It compiles with declarations only if every type that these have can be named. */
const LIBRARY = `
import { Backend, Context, defineFilter, definePlugin, defineProtocol, defineScheme } from 'mcp-berth';
export const filter = defineFilter('a', (_, __, next) => next());
export const plugin = definePlugin({ type: 'a', name: 'a', setup() {} });
export const protocol = defineProtocol('a', () => ({}));
export const scheme = defineScheme('a', () => []);
export const loggerOf = (ctx: Context) => ctx.logger;
export class Stock extends Backend('a') {}
`;

/** The files that git tracks, as they are now, in a repository of their own. */
function repository(): string {
  const folder = project({});
  for (const path of sh(ROOT, 'git', 'ls-files', '-z').split('\0')) {
    if (path !== '' && existsSync(join(ROOT, path))) cpSync(join(ROOT, path), join(folder, path));
  }
  sh(folder, 'git', 'init');
  sh(folder, 'git', 'add', '.');
  sh(folder, 'git', '-c', 'user.name=test', '-c', 'user.email=test@example.com', 'commit', '-m', 'Snapshot');
  return `git+${pathToFileURL(folder).href}`;
}

function tarball(): string {
  const folder = project({});
  sh(ROOT, 'npm', 'pack', '--pack-destination', folder);
  return join(folder, readdirSync(folder)[0]);
}

test.each([
  ['a tarball', tarball],
  ['a git URL', repository],
])(
  'from %s, berth init writes a project that installs, passes its checks and serves a tool',
  async (_, source) => {
    const host = project({ 'package.json': '{}' });
    sh(host, 'npm', 'install', source());
    const app = join(project({}), 'My Notes');
    sh(host, 'npx', '--no', 'berth', 'init', app);

    sh(app, 'npm', 'install');
    sh(app, 'npm', 'test');
    expect(sh(app, 'npm', 'run', 'check')).toContain('2 tools');

    writeFileSync(join(app, 'library.ts'), LIBRARY);
    sh(app, 'npx', '--no', '--', 'tsc', '--declaration');

    // The first copy serves the project, as a global install would, and then the project's own.
    for (const copy of [host, app]) {
      const env = { PORT: 0, ADMIN_PORT: await freePort() };
      const server = node([join(copy, 'node_modules/.bin/berth'), 'serve'], { cwd: app, env });
      const client = await connect('2026', (await server.printed(/Streamable HTTP: (\S+)/))[1]);
      await client.callTool({ name: 'save_note', arguments: { title: 'a', text: 'b' } });
      const note = await client.callTool({ name: 'read_note', arguments: { title: 'a' } });
      expect(note.structuredContent).toEqual({ title: 'a', text: 'b' });
      expect((await fetch(`http://127.0.0.1:${env.ADMIN_PORT}/`)).status).toBe(200);
      server.child.kill('SIGTERM');
      expect((await server.exited).code).toBe(0);
    }
  },
  900_000,
);
