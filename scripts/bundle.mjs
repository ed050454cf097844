// Bundles the `berth` command with the libraries that it always loads. Node takes longer to find and link their
// 700 files than to run them, and a stdio server starts every time its client does. A program that imports the
// package gets the plain files, and the libraries as installed.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, posix, relative, sep } from 'node:path';
import { build } from 'esbuild';

const INLINED = /^(inversify|@inversifyjs\/.*|reflect-metadata|yaml|lru-cache|fastest-levenshtein)(\/|$)/;

/** @type {import('esbuild').Plugin} */
const keepInPlace = {
  name: 'keep-in-place',
  setup(bundler) {
    bundler.onResolve({ filter: /^[^.]/ }, ({ path }) =>
      INLINED.test(path) ? undefined : { external: true },
    );
    // A module finds its static files from its own URL, so it is given the URL of its plain copy.
    bundler.onLoad({ filter: /\.js$/ }, ({ path }) => {
      const place = relative('dist', path).replaceAll(sep, posix.sep);
      if (place.startsWith('..')) return undefined;
      const url = `new URL('../${place}', import.meta.url).href`;
      return { contents: readFileSync(path, 'utf8').replaceAll('import.meta.url', url) };
    });
  },
};

export async function bundleCommand() {
  const { metafile } = await build({
    entryPoints: {
      'cli/berth': './dist/cli/berth.js',
      'bundle/mcp-berth': './dist/index.js',
      'bundle/inversify': 'inversify',
    },
    outdir: 'dist',
    chunkNames: 'bundle/[name]-[hash]',
    allowOverwrite: true,
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node20.19',
    // yaml is CommonJS, and requires Node's own modules.
    banner: { js: 'const require = process.getBuiltinModule;' },
    metafile: true,
    plugins: [keepInPlace],
  });
  const packages = new Set(
    Object.keys(metafile.inputs).flatMap((path) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []),
  );
  const notices = [...packages].sort().map((folder) => {
    const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
    const texts = readdirSync(folder).filter((file) => /^(licen[cs]e|notice|copyright)/i.test(file));
    return [
      `${name} ${version} (${license})`,
      ...texts.map((file) => readFileSync(join(folder, file), 'utf8')),
    ].join('\n\n');
  });
  writeFileSync('dist/bundle/LICENSES.txt', notices.join(`\n${'-'.repeat(80)}\n`));
}
