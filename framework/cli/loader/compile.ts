import { transformSync } from 'oxc-transform';

/** TypeScript to JavaScript, with legacy decorators and the metadata that injection needs. */
export function compile(path: string, source: string): { code: string; map: unknown } {
  const { code, map, errors } = transformSync(path, source, {
    sourceType: 'module',
    target: 'node20.19',
    sourcemap: true,
    decorator: { legacy: true, emitDecoratorMetadata: true },
  });
  const fatal = errors.filter(({ severity }) => String(severity) === 'Error');
  if (fatal.length > 0)
    throw new SyntaxError(fatal.map((error) => error.codeframe ?? error.message).join('\n'));
  return { code, map };
}
