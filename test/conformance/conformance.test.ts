// The official suite against the fixture, both revisions on one endpoint.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { INSTALL_TIMEOUT } from '../support/programs.ts';
import { installSuite, RUN_TIMEOUT, serve, type Findings, type Suite } from './suite.ts';

let suite: Suite;
let url: string;

beforeAll(async () => {
  suite = await installSuite();
  url = await serve('mcp_config.yaml');
}, INSTALL_TIMEOUT);

describe.each([
  { revision: '2025-11-25', scored: 30, unscored: 3 },
  { revision: '2026-07-28', scored: 37, unscored: 3 },
])('$revision', ({ revision, scored, unscored }) => {
  let found: Findings;
  beforeAll(async () => {
    found = await suite.run(['server', '--url', url, '--requirements', revision]);
  }, RUN_TIMEOUT);

  test('the suite gives its verdict as a pass', () => {
    expect(found.outcome).toMatchObject({ code: 0, stdout: expect.stringMatching(/Total: [1-9]\d* passed/) });
  });

  test(`${scored} of ${scored} required scenarios pass, with no warning and no skipped check`, () => {
    expect(suite.scenarios(revision).scored).toHaveLength(scored);
    expect(suite.scenarios(revision).scored.flatMap(found.faultsOf)).toEqual([]);
  });

  test('so do the unscored ones, apart from those of the tasks extension', () => {
    expect(suite.scenarios(revision).unscored).toHaveLength(unscored);
    expect(suite.scenarios(revision).unscored.flatMap(found.faultsOf)).toEqual([]);
  });
});
