// The official scenarios of the tasks extension, against classes and through a gateway.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { INSTALL_TIMEOUT } from '../support/programs.ts';
import { installSuite, serve, type Findings, type Suite } from './suite.ts';

/** How many checks each scenario makes of its own. */
const CHECKS = {
  'tasks-lifecycle': 8,
  'tasks-capability-negotiation': 4,
  'tasks-wire-fields': 3,
  'tasks-request-state-removal': 2,
  'tasks-mrtr-input': 3,
  'tasks-request-headers': 4,
  'tasks-dispatch-and-envelope': 8,
  'tasks-required-task-error': 2,
  'tasks-mrtr-composition': 1,
};
const SKIPPED = 'tasks-status-notifications';

let suite: Suite;
let direct: Findings;
let gateway: Findings;

beforeAll(async () => {
  suite = await installSuite();
  const run = (url: string) => suite.run(['server', '--url', url, '--suite', 'pending']);
  // The scenarios spend their time waiting, so the two runs overlap.
  [direct, gateway] = await Promise.all([
    serve('mcp_config.yaml', {}, 'tasks/served.yaml').then(run),
    serve('mcp_config.yaml', {}, 'tasks/upstream.yaml')
      .then((UPSTREAM) => serve('gateway.yaml', { UPSTREAM }, 'tasks/gateway.yaml'))
      .then(run),
  ]);
}, INSTALL_TIMEOUT);

describe('tools of a class', () => {
  test.each(Object.entries(CHECKS))('%s passes every check, of which it has %i', (scenario, count) => {
    expect(direct.faultsOf(scenario)).toEqual([]);
    const own = direct.checksOf(scenario).filter(({ id }) => /^(tasks|sep-2663)-/.test(id));
    expect(own.map(({ status }) => status)).toEqual(Array(count).fill('SUCCESS'));
  });

  test('the suite has one more scenario, and skips it whatever the server does', () => {
    expect(suite.scenarios('2026-07-28').tasks.toSorted()).toEqual([...Object.keys(CHECKS), SKIPPED].sort());
    expect(direct.faultsOf(SKIPPED)).toMatchObject([
      { status: 'SKIPPED', errorMessage: expect.stringContaining('The harness needs a rewrite') },
    ]);
  });
});

test("an upstream's tools pass too, but for asking before the task, which the file cannot set", () => {
  expect(Object.keys(CHECKS).flatMap(gateway.faultsOf)).toMatchObject([
    {
      scenario: 'tasks-mrtr-composition',
      errorMessage: expect.stringContaining('round 1 MUST be InputRequiredResult'),
    },
  ]);
});
