// Tests are compiled as users' modules are, so that both get the same decorator metadata.
import { transformSync } from 'oxc-transform';

export default {
  process(source, path) {
    const { code, map, errors } = transformSync(path, source, {
      sourceType: 'module',
      target: 'node20.19',
      sourcemap: true,
      decorator: { legacy: true, emitDecoratorMetadata: true },
    });
    if (errors.length > 0) throw new SyntaxError(errors.map((error) => error.codeframe).join('\n'));
    return { code, map };
  },
};
