import { createReadStream, createWriteStream } from 'node:fs';
import { readdir, rm, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { timeFormat } from './time-format.ts';

export interface Retention {
  max_age?: number;
  max_backups?: number;
  compress?: boolean;
}

const DAY_MS = 86_400_000;
const SUFFIX = /^\.\d{8}-\d{6}\.\d{3}(-\d+)?(\.gz)?$/;
const stamp = timeFormat('20060102-150405.000').format;

/** The name for a file that rolls now. `attempt` counts from 1 while the name is taken. */
export function rolledName(path: string, attempt: number): string {
  return `${path}.${stamp(Date.now())}${attempt > 1 ? `-${attempt}` : ''}`;
}

/**
 * Deletes and compresses the rolled files of `path`. The rotation library has no age limit, and takes no
 * lines while it compresses, so this runs beside it.
 */
export async function tidyRolledFiles(
  path: string,
  { max_age, max_backups, compress }: Retention,
): Promise<void> {
  const name = basename(path);
  const all = await readdir(dirname(path));
  const rolled = all
    .filter((file) => file.startsWith(name) && SUFFIX.test(file.slice(name.length)))
    // An archive beside its source is unfinished, and is written again below.
    .filter((file) => !(file.endsWith('.gz') && all.includes(file.slice(0, -3))))
    .map((file) => join(dirname(path), file))
    .sort()
    .reverse();
  for (const [index, file] of rolled.entries()) {
    const surplus = max_backups && index >= max_backups;
    if (surplus || (max_age && (await stat(file)).mtimeMs < Date.now() - max_age * DAY_MS)) {
      await rm(file, { force: true });
    } else if (compress && !file.endsWith('.gz')) {
      // On a full disk this fails, and the older files must still be deleted.
      await gzip(file).catch(() => rm(`${file}.gz`, { force: true }));
    }
  }
}

async function gzip(file: string): Promise<void> {
  const { createGzip } = await import('node:zlib');
  const { mode } = await stat(file);
  await pipeline(createReadStream(file), createGzip(), createWriteStream(`${file}.gz`, { mode }));
  await rm(file);
}
