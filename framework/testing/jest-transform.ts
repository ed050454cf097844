// `mcp-berth/jest`: compiles tests and classes as `berth` does, so that injection works in them.
import { createRequire } from 'node:module';
import { compile } from '../cli/loader/compile.ts';

const { resolve } = createRequire(import.meta.url);

export default {
  process(source: string, path: string): { code: string; map: unknown } {
    const { code, map } = compile(path, source);
    // The helpers are this package's dependency, which the project may not be able to see.
    const located = code.replaceAll(
      /(?<=^import \w+ from )"(@oxc-project\/runtime\/helpers\/\w+)"/gm,
      (_, name: string) => JSON.stringify(resolve(name)),
    );
    return { code: located, map };
  },
};
