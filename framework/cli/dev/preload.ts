// The first module of a server under `berth dev`, and of its worker threads.
import { subscribe } from 'node:diagnostics_channel';
import module, { createRequire } from 'node:module';
import { dirname, resolve as resolvePath } from 'node:path';
import { pathToFileURL } from 'node:url';
import { isMainThread } from 'node:worker_threads';
import { VIEW_FILES } from '../../method/app-options.ts';
import { packagePath } from '../../runtime/package.ts';
import { reportImport, reportMissing, resolve } from './hooks.ts';
import { reportOwnWrites } from './own-writes.ts';
import { send, STOP_LIMIT, underDev } from './reports.ts';

interface Modules {
  registerHooks?: (hooks: object) => void;
  _resolveFilename: (request: string, parent?: { filename?: string | null }) => string;
}
const modules = module as unknown as Modules;

function addHook(): void {
  if (modules.registerHooks) modules.registerHooks({ resolve });
  else module.register(pathToFileURL(packagePath('dist/cli/dev/hooks.js')));
}

/** Hooks do not see `require` before Node 22.15. */
function reportRequires(): void {
  modules._resolveFilename = new Proxy(modules._resolveFilename, {
    apply(original, self, args: Parameters<Modules['_resolveFilename']>) {
      const [request, parent] = args;
      try {
        const path = original.apply(self, args);
        if (!module.isBuiltin(path)) reportImport(path);
        return path;
      } catch (error) {
        if (request.startsWith('.') && parent?.filename)
          reportMissing(resolvePath(dirname(parent.filename), request));
        throw error;
      }
    },
  });
}

/** A server outlives its terminal, so without this it would keep its ports after the watcher was killed. */
function stopWithWatcher(watcher: number): void {
  const looking = setInterval(() => {
    if (process.ppid === watcher) return;
    clearInterval(looking);
    process.kill(process.pid, 'SIGTERM');
    setTimeout(() => process.exit(1), STOP_LIMIT).unref();
  }, 250).unref();
}

// A process that the server forks has another use for the descriptor of the reports.
process.execArgv = process.execArgv.filter((flag) => flag !== `--import=${import.meta.url}`);
if (new URL(import.meta.url).searchParams.get('watcher') === String(process.ppid)) {
  const require = createRequire(import.meta.url);
  Object.keys(require.cache).forEach(reportImport);
  addHook();
  reportRequires();
  reportOwnWrites();
  subscribe(VIEW_FILES, (path) => reportImport(path as string));
  if (isMainThread) stopWithWatcher(process.ppid);
  // The last hook runs first, and so sees the imports that the loader resolves by itself.
  underDev.loaderInstalled = addHook;
  underDev.serving = () => send({ type: 'serving' });
  // Node would wait for a debugger to leave, and keep the port from the next server.
  if (isMainThread && process.features.inspector)
    process.on('exit', () => (require('node:inspector') as typeof import('node:inspector')).close());
}
