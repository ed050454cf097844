import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { ROOT } from '../support/berth.ts';
import { ORDINARY, ORDINARY_LINKS, ORDINARY_RESULT } from './ordinary.ts';
import { NODES, PACKAGES, projectWith, run } from './support.ts';

const testsFor = (runner: string) => `import { expect, test } from '${runner}';
import { createTestClient } from 'mcp-berth/testing';
import { Clock } from '@app/barrel';
import { Main } from './main';

test.each([{ classes: [Main] }, {}])('serves %#', async (options) => {
  const client = await createTestClient({ ...options, replace: [[Clock, { now: () => 'night' }]] });
  expect((await client.callTool('probe', {})).structuredContent).toEqual(${JSON.stringify({ ...ORDINARY_RESULT, now: 'night' })});
  expect(Main.name).toBe('Main');
  await client.close();
}, 60_000);`;

const links = { ...ORDINARY_LINKS, 'node_modules/mcp-berth': ROOT };

test.each(NODES)(
  'vitest on %s runs classes and the file as berth does, with one plugin',
  async (on) => {
    const cwd = projectWith(
      {
        ...ORDINARY,
        'vitest.config.ts': `import berth from 'mcp-berth/vitest'; export default { plugins: [berth()] };`,
        'main.test.ts': testsFor('vitest'),
        'commonjs.test.ts': `import { expect, test } from 'vitest'; import plain from './plain.cts'; import { two } from './modern.cts';
test('.cts', () => expect([plain, two]).toEqual([{ one: 1 }, 2]));`,
        'views/board.html': '<p>Board',
        'views/board.ts': `import { Service, Tool } from 'mcp-berth';
@Service() export class Board { @Tool({ app: { html: './board.html' } }) board() {} }`,
        'view.test.ts': `import { expect, test } from 'vitest'; import { createTestClient } from 'mcp-berth/testing';
import { Board } from './views/board';
test('a view', async () => {
  const client = await createTestClient({ classes: [Board] });
  const { contents } = await client.readResource((await client.listTools())[0]._meta.ui.resourceUri);
  expect(contents[0].text).toBe('<p>Board');
  await client.close();
}, 60_000);`,
        'plain.cts': 'export = { one: 1 as number };',
        'modern.cts': 'export const two: number = 2;',
      },
      { ...links, 'node_modules/vitest': 'vitest' },
    );
    const { stdout, stderr } = await run(on, cwd, [join(PACKAGES, 'vitest/vitest.mjs'), 'run']);
    expect(stdout + stderr).toMatch(/Tests +4 passed \(4\)/);
  },
  160_000,
);

test('jest runs them too, mocks an alias, and sees a change to tsconfig through its cache', async () => {
  const cwd = projectWith(
    {
      ...ORDINARY,
      'jest.config.json': {
        extensionsToTreatAsEsm: ['.ts', '.tsx'],
        transform: { '\\.[cm]?tsx?$': 'mcp-berth/jest' },
        moduleNameMapper: { '^@app/mapped$': '<rootDir>/src/major.ts' },
        cacheDirectory: '<rootDir>/.cache',
      },
      'main.test.ts': testsFor('@jest/globals'),
      'src/mapped.ts': 'export const major = 0;',
      'mock.test.ts': `import { expect, jest, test } from '@jest/globals';
import { major } from '@app/mapped';
import plain from './plain.cts';
jest.unstable_mockModule('@app/card', () => ({ Card: 'mock' }));
test('mocks', async () => expect([major, plain, (await import('@app/card')).Card]).toEqual([4, 1, 'mock']));`,
      'plain.cts': 'export = 1 as number;',
    },
    links,
  );
  const jest = ['--experimental-vm-modules', join(ROOT, 'node_modules/jest/bin/jest.js'), '--runInBand'];
  expect((await run('this Node', cwd, jest)).stderr).toMatch(/Tests: +3 passed, 3 total/);
  writeFileSync(join(cwd, 'tsconfig.json'), '{}');
  expect((await run('this Node', cwd, [...jest, 'mock'])).stderr).toContain('@app/card');
}, 160_000);
