import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { editorSchema } from '../framework/config/editor-schema.ts';
import { keyTables } from '../scripts/config-reference.mjs';
import { berth, ROOT } from './support/berth.ts';
import { connect } from './support/clients.ts';

const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');
const manual = readdirSync(join(ROOT, 'docs'))
  .filter((name) => name.endsWith('.md'))
  .map((name) => `docs/${name}`);
const pages = ['README.md', ...manual];

const examples = pages.flatMap((page) =>
  [...read(page).matchAll(/^```\w+\n((?:\/\/|#|<!--) (docs\/examples\/\S+)(?: -->)?\n[^]*?)^```/gm)].map(
    ([, text, path]) => ({ page, path, text }),
  ),
);

test.each(examples)('$page shows $path as it is', ({ path, text }) => {
  const withoutPath = (source: string) => source.replace(/^(\/\/|#) docs\/examples\/\S+\n/, '');
  expect(withoutPath(text)).toBe(withoutPath(read(path)));
});

test.each(pages)('the links of %s lead somewhere', (page) => {
  const slug = (heading: string) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\w -]/g, '')
      .trim()
      .replaceAll(' ', '-');
  const broken = [...read(page).matchAll(/]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].filter(([, file, anchor]) => {
    const path = file ? join(dirname(page), file) : page;
    if (!existsSync(join(ROOT, path))) return true;
    return (
      anchor !== '' && ![...read(path).matchAll(/^#+ (.*)/gm)].some(([, heading]) => slug(heading) === anchor)
    );
  });
  expect(broken.map(([link]) => link)).toEqual([]);
});

test('the README lists every page of the manual', () => {
  expect(manual.filter((page) => !read('README.md').includes(`(${page})`))).toEqual([]);
});

const rowsOf = (text: string) =>
  text
    .split('\n')
    .filter((line) => line.startsWith('|'))
    .slice(2)
    .map((line) => line.split(/ *\| */).slice(1));

/** Every key of the schema by its whole path, with its type, and its default as the manual writes it. */
const keys = new Map(
  keyTables(editorSchema())
    .split(/^### /m)
    .flatMap((section) =>
      rowsOf(section).map(([key, type, initial]) => [
        `${section.split('\n')[0]}.${key}`.replaceAll('`', ''),
        { type, initial: initial.startsWith('`') ? initial : 'unset' },
      ]),
    ),
);
const limits = rowsOf(read('docs/limits.md'))
  .filter(([title, , key]) => !title.startsWith('**') && key !== 'fixed')
  .map(([, initial, key]) => [
    key.replaceAll('`', '').replace(/^(?!(server|client|plugins)\.)/, 'server.service[].'),
    initial.split(':')[0],
  ]);

test('each key in the table of limits is in the schema, with that default', () => {
  expect(limits).toEqual(limits.map(([path]) => [path, keys.get(path)?.initial]));
});

test('each size, timeout and maximum of a service or backend is in the table of limits', () => {
  const bounds = [...keys]
    .filter(([path]) => /^(server|client)\.service\[]/.test(path))
    .filter(([path, { type }]) => type === 'size' || (type !== 'flag' && /\.max(_\w+)?$|timeout$/.test(path)))
    .map(([path]) => path);
  expect(bounds).toContain('server.service[].max_calls');
  expect(bounds.filter((path) => !limits.some(([listed]) => listed === path))).toEqual([]);
});

test("the README's class and file serve a tool", async () => {
  const server = berth(['serve', '--conf', 'docs/examples/greeter.yaml'], { env: { PORT: 0 } });
  const client = await connect('2025', (await server.printed(/Streamable HTTP: (\S+)/))[1]);
  expect((await client.callTool({ name: 'greet', arguments: { name: 'world' } })).content[0].text).toBe(
    'Hello, world!',
  );
});
