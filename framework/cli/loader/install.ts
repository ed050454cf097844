import module from 'node:module';

/** From here on, `import()` loads TypeScript. */
export async function installLoader(): Promise<void> {
  process.setSourceMapsEnabled(true);
  const { registerHooks } = module as { registerHooks?: (hooks: object) => void };
  if (registerHooks) registerHooks(await import('./hooks.ts'));
  else module.register('./hooks.js', import.meta.url);
}
