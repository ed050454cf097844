import module from 'node:module';
import { pathToFileURL } from 'node:url';
import { packagePath } from '../../runtime/package.ts';

/** From here on, `import()` loads TypeScript. */
export async function installLoader(): Promise<void> {
  const hooks = pathToFileURL(packagePath('dist/cli/loader/hooks.js')).href;
  const { registerHooks } = module as { registerHooks?: (hooks: object) => void };
  if (registerHooks) registerHooks((await import(hooks)) as object);
  else module.register(hooks);
  process.setSourceMapsEnabled(true);
}
