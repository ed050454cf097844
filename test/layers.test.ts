import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, relative, sep } from 'node:path';
import { expect, test } from '@jest/globals';
import { ROOT } from './support/berth.ts';

const FRAMEWORK = join(ROOT, 'framework');
const [, table] = /^## Folders$([^]*?)^## /m.exec(readFileSync(join(ROOT, 'docs/architecture.md'), 'utf8'));
/** The row of each folder in the table, which is where the rule is stated. */
const rows = new Map(
  [...table.matchAll(/^\| (`.*?)\|/gm)].flatMap(([, cell], row) =>
    [...cell.matchAll(/`([^`/]+)\/?`/g)].map(([, name]) => [name, row] as const),
  ),
);
const files = readdirSync(FRAMEWORK, { recursive: true, encoding: 'utf8' }).filter((file) =>
  file.endsWith('.ts'),
);
const folderOf = (file: string) => file.split(sep)[0];

test('the architecture page lists exactly the folders of framework/', () => {
  expect(new Set(rows.keys())).toEqual(new Set(files.map(folderOf)));
});

test('a folder imports from the rows above it alone', () => {
  const imports = files.flatMap((file) =>
    [...readFileSync(join(FRAMEWORK, file), 'utf8').matchAll(/(?:from |import\()'(\.[^']+)'/g)].map(
      ([, path]) => ({
        file,
        imported: relative(FRAMEWORK, join(FRAMEWORK, dirname(file), path)),
      }),
    ),
  );
  expect(imports.length).toBeGreaterThan(files.length);
  const upward = imports.filter(({ file, imported }) => {
    const [from, to] = [folderOf(file), folderOf(imported)];
    return from !== to && rows.get(to) >= rows.get(from);
  });
  expect(upward).toEqual([]);
});
