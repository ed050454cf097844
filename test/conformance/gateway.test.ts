// The official suite through the gateway, with the fixture behind it in each kind of revision.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { ROOT } from '../support/berth.ts';
import { INSTALL_TIMEOUT } from '../support/programs.ts';
import { installSuite, RUN_TIMEOUT, serve, type Suite } from './suite.ts';

const REVISIONS = ['2025-11-25', '2026-07-28'];

/** The checks that do not pass, by the upstream's revision and the client's. */
const EXCEPTIONS = {
  '2025-11-25 2026-07-28': [
    {
      scenario: 'input-required-result-basic-elicitation',
      errorMessage: 'inputRequests missing expected key "user_name"',
    },
    {
      scenario: 'input-required-result-capability-check',
      errorMessage: expect.stringContaining('needs a client that supports elicitation'),
    },
    {
      scenario: 'input-required-result-ignore-extra-params',
      status: 'WARNING',
      errorMessage: expect.stringContaining('did not return complete result'),
    },
  ],
};

let suite: Suite;
beforeAll(async () => {
  suite = await installSuite();
}, INSTALL_TIMEOUT);

describe.each(REVISIONS)('in front of a %s upstream', (behind) => {
  let url: string;
  beforeAll(async () => {
    const upstream = await serve('mcp_config.yaml', { REVISION: behind }, 'upstream.yaml');
    url = await serve('gateway.yaml', { UPSTREAM: upstream });
  }, RUN_TIMEOUT);

  test.each(REVISIONS)(
    'a %s client passes every check but the listed ones',
    async (revision) => {
      const { faultsOf } = await suite.run(['server', '--url', url, '--requirements', revision]);
      const { scored, unscored } = suite.scenarios(revision);
      expect([...scored, ...unscored].flatMap(faultsOf)).toMatchObject(
        EXCEPTIONS[`${behind} ${revision}`] ?? [],
      );
    },
    RUN_TIMEOUT,
  );
});

test(
  "the check of capabilities passes in front of a 2025 upstream once `relay` lists just the client's",
  async () => {
    const scenario = 'input-required-result-capability-check';
    const upstream = await serve('mcp_config.yaml', { REVISION: '2025-11-25' }, 'upstream.yaml');
    const url = await serve('gateway.yaml', { UPSTREAM: upstream }, 'sampling-only.yaml');
    const { faultsOf } = await suite.run(['server', '--url', url, '--scenario', scenario]);
    expect(faultsOf(scenario)).toEqual([]);
  },
  RUN_TIMEOUT,
);

test('the manual gives a reason for just these exceptions', () => {
  const [, section] = readFileSync(join(ROOT, 'docs/upstream-revisions.md'), 'utf8').split('## Conformance');
  const explained = [...section.matchAll(/^\| `([\w-]+)`/gm)].map(([, scenario]) => scenario);
  expect(explained).toEqual(
    Object.values(EXCEPTIONS).flatMap((list) => list.map(({ scenario }) => scenario)),
  );
});
