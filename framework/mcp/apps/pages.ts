// The HTML files of views. Each is read once for a reading of the configuration, so it changes with a reload alone.
import { isUtf8 } from 'node:buffer';
import { createHash } from 'node:crypto';
import { channel } from 'node:diagnostics_channel';
import { readFileSync } from 'node:fs';
import { readText, type Unreadable } from '../../config/yaml/text.ts';
import { VIEW_FILES } from '../../method/app-options.ts';
import type { Generation } from '../../service/generation.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { referencesOf, type Reference } from './references.ts';

const MAX_MIB = 5;
/** A source that changes may name ever more. */
const MAX_FILES = 500;

export interface Page {
  readonly text: string;
  readonly hash: string;
  readonly hasDoctype: boolean;
  readonly references: readonly Reference[];
}

/** What is wrong with a file, as the end of a sentence about it. */
export interface Fault {
  readonly fault: string;
  readonly fix: string;
}

const UNREADABLE: Record<Unreadable['cause'], Fault> = {
  missing: {
    fault: 'does not exist',
    fix: 'Correct the path. If the module is compiled or bundled, copy the file along with it.',
  },
  folder: { fault: 'is a folder', fix: 'Name the HTML file in it.' },
  special: { fault: 'is a pipe or a device', fix: 'Use a file.' },
  large: {
    fault: `is larger than ${MAX_MIB} MiB`,
    fix: 'Load large scripts and images from an origin in app.csp.resourceDomains.',
  },
  other: { fault: 'cannot be read', fix: 'Check its path and its permissions.' },
};

/** For each reading of a service's configuration, by absolute path. A file with a fault is tried again. */
const files = new WeakMap<object, Map<string, Page | Fault>>();
const followed = new WeakSet<HostedService>();

const isSound = (outcome: Page | Fault | undefined): outcome is Page =>
  outcome !== undefined && 'hash' in outcome;

export function pageAt(path: string, { config, watchFile }: Generation): Page | Fault {
  const pages = files.get(config) ?? files.set(config, new Map()).get(config)!;
  if (!pages.has(path) && pages.size >= MAX_FILES)
    return { fault: `is one more than the ${MAX_FILES} files that views may have`, fix: 'Share views.' };
  if (!isSound(pages.get(path))) {
    watchFile(path);
    channel(VIEW_FILES).publish(path);
    pages.set(path, read(path));
  }
  return pages.get(path)!;
}

/** From now on, a reload that finds a file changed tells clients to list again, since its view has a new URI. */
export function followReloads(service: HostedService): void {
  if (followed.has(service)) return;
  followed.add(service);
  service.onReload((next, reload) => {
    const hasChanged = [...(files.get(next.config) ?? [])].some(([path, now]) => {
      const before = files.get(service.generation.config)?.get(path);
      return isSound(before) && isSound(now) && before.hash !== now.hash;
    });
    for (const kind of hasChanged ? (['tool', 'resource'] as const) : [])
      reload.afterCommit(() => service.changes.listChangedInBackground(kind, service.name));
  });
}

function read(path: string): Page | Fault {
  const text = readText(path, MAX_MIB * 1024 * 1024);
  if (typeof text !== 'string') return UNREADABLE[text.cause];
  if (text.trim() === '') return { fault: 'is empty', fix: 'Write an HTML document in it.' };
  // A bundled script may well hold either character. UTF-16 without its mark has a NUL at once.
  const damage = text.slice(0, 16).includes('\0') ? 0 : text.indexOf('\uFFFD');
  if (damage === 0 || (damage > 0 && !isUtf8(readFileSync(path)))) {
    const line = text.slice(0, damage).split('\n').length;
    return { fault: `is not UTF-8 text, in line ${line}`, fix: 'Save it as UTF-8.' };
  }
  if (!/<[a-z]/i.test(text) || text.startsWith('{\\rtf'))
    return { fault: 'is not HTML', fix: 'Save it as plain text, with its tags.' };
  const hash = createHash('sha256').update(text).digest('hex');
  return { text, hash, hasDoctype: /<!doctype\s+html/i.test(text), references: referencesOf(text) };
}
