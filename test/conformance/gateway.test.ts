// The official suite through the gateway, with the fixture behind it in each kind of revision.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { INSTALL_TIMEOUT } from '../support/programs.ts';
import { installSuite, RUN_TIMEOUT, serve, type Suite } from './suite.ts';

const REVISIONS = ['2025-11-25', '2026-07-28'];

/** The checks that do not pass, by the upstream's revision and the client's. */
const EXCEPTIONS: Record<string, { scenario: string; id: string }[]> = {};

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
