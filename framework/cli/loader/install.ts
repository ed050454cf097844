import module from 'node:module';

/** From here on, `import()` loads TypeScript. `copy` is the build of the framework that such code gets. */
export async function installLoader(copy: 'bundled' | 'plain' = 'bundled'): Promise<void> {
  const hooks = new URL(`./hooks.js?${copy}`, import.meta.url).href;
  const { registerHooks } = module as { registerHooks?: (hooks: object) => void };
  if (registerHooks) registerHooks((await import(hooks)) as object);
  else module.register(hooks);
  process.setSourceMapsEnabled(true);
}
