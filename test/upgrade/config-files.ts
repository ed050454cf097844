import { readFileSync } from 'node:fs';
import { globSync } from 'tinyglobby';
import { freePort } from '../support/berth.ts';
import type { Build } from './builds.ts';

export const TOKEN = 'token-of-support-0123456789';

/** The configuration files of a release, and the one that its `berth init` wrote. */
export function configFiles({ programs }: Build): string[] {
  const patterns = [
    'mcp_config.yaml',
    'docs/examples/**/*.yaml',
    'test/{conformance,interop}/**/*_config.yaml',
  ];
  const files = globSync(patterns, { cwd: programs });
  if (files.length < patterns.length) throw new Error(`${programs} has too few files: ${files.join(', ')}`);
  return [...files.sort(), 'starter/mcp_config.yaml'];
}

/** Values for a file's variables, so that it uses no port or Redis of its own choice. */
export async function variablesOf(file: string, redis: string) {
  const ports = new Map<string, string>();
  for (const [, name] of readFileSync(file, 'utf8').matchAll(/\$\{(\w*PORT)\b/g)) {
    while (!ports.has(name)) {
      const port = String(await freePort());
      if (![...ports.values()].includes(port)) ports.set(name, port);
    }
  }
  return { ...Object.fromEntries(ports), REDIS_URL: redis, SUPPORT_TOKEN: TOKEN };
}
