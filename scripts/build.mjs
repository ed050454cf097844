// Compiles framework/ to dist/, with its static files, the bundled command and the JSON Schema of the configuration file.
import { spawnSync } from 'node:child_process';
import { chmodSync, cpSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { bundleCommand } from './bundle.mjs';

process.chdir(join(import.meta.dirname, '..'));
rmSync('dist', { recursive: true, force: true });

const typescript = dirname(createRequire(import.meta.url).resolve('typescript/package.json'));
const { status } = spawnSync(process.execPath, [join(typescript, 'bin/tsc'), '-p', 'framework'], {
  stdio: 'inherit',
});
if (status !== 0) process.exit(status ?? 1);

cpSync('framework', 'dist', { recursive: true, filter: (path) => !/(\.ts|tsconfig\.json)$/.test(path) });
await bundleCommand();
chmodSync('dist/cli/berth.js', 0o755);

const { editorSchema } = await import('../dist/config/editor-schema.js');
writeFileSync('dist/config.schema.json', `${JSON.stringify(editorSchema(), null, 2)}\n`);
