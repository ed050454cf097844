// The slips that are made in keys which name a file.
import { existsSync } from 'node:fs';
import { isAbsolute, relative, resolve, sep } from 'node:path';
import type { Place, Report } from './place.ts';
import type { Origin } from './yaml/text.ts';

const PATH_KEY = /\.(?:tls_cert|tls_key|ca_cert|modules|proto|proto_paths|cwd)(?:\[\d+])?$/;

/** `main` is the file that paths are relative to. */
export function checkPath(path: string, place: Place, main: Origin, report: Report): void {
  if (!PATH_KEY.test(place.key)) return;
  if (place.secrets.some((secret) => /\n|-----BEGIN/.test(secret))) {
    report(place, 'this key takes the path of a file, not its content', 'Write PATH for ${file:PATH}.');
    return;
  }
  if (place.origin.directory === main.directory || isAbsolute(path)) return;

  const rule = `paths in an overlay are relative to the folder of ${main.path}`;
  const fixed = path.replace(/[^/]*[*{].*/s, '');
  const [beside, taken] = [place.origin, main].map(({ directory }) => resolve(directory, fixed));
  if (fixed !== '' && beside !== taken && existsSync(beside!)) {
    const meant = relative(main.directory, resolve(place.origin.directory, path)).replaceAll(sep, '/');
    const message = `${rule}, so this is not the one beside the overlay`;
    report(place, message, `For that one, write ${meant}. For the other, write an absolute path.`, 'warning');
  }
  place.note = `Note that ${rule}.`;
}
