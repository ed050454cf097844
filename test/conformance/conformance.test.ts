// The official suite against the fixture, both revisions on one endpoint.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { parse } from 'yaml';
import { berth, project, ROOT } from '../support/berth.ts';
import { currentNode, INSTALL_TIMEOUT, npmPackage, run } from '../support/programs.ts';

const RUN_TIMEOUT = 300_000;

interface Check {
  id: string;
  status: 'SUCCESS' | 'INFO' | 'WARNING' | 'SKIPPED' | 'FAILURE';
}

let node: string;
let suite: string;
let url: string;

beforeAll(async () => {
  node = await currentNode('The conformance suite', '22');
  suite = await npmPackage(join(ROOT, 'test/conformance/suite'), '@modelcontextprotocol/conformance');
  const server = berth(['serve', '--conf', 'test/conformance/mcp_config.yaml'], { env: { PORT: 0 } });
  [url] = await server.printed(/http:\/\/127\.0\.0\.1:\d+\/mcp\b/);
}, INSTALL_TIMEOUT);

describe.each([
  { revision: '2025-11-25', scored: 30, unscored: 3 },
  { revision: '2026-07-28', scored: 37, unscored: 3 },
])('$revision', ({ revision, scored, unscored }) => {
  let outcome: Awaited<ReturnType<typeof run>>;
  let requirements: { server: string[]; not_scored: { scenario: string; leg: string }[] };
  const checks = new Map<string, Check[]>();

  beforeAll(async () => {
    requirements = parse(readFileSync(join(suite, `requirements/${revision}.yaml`), 'utf8'));
    const results = project({});
    const args = ['server', '--url', url, '--requirements', revision, '--output-dir', results];
    outcome = await run(node, [join(suite, 'dist/index.js'), ...args], { timeout: RUN_TIMEOUT });
    for (const folder of readdirSync(results)) {
      const [, scenario] = /^server-(.+)-\d{4}-\d\d-\d\dT/.exec(folder);
      checks.set(scenario, JSON.parse(readFileSync(join(results, folder, 'checks.json'), 'utf8')));
    }
  }, RUN_TIMEOUT);

  /** The suite passes a scenario that warns or skips. Here those count against it, as does checking nothing. */
  const faultsOf = (scenario: string): object[] => {
    const all = checks.get(scenario) ?? [];
    const faults = all.filter(({ status }) => status !== 'SUCCESS' && status !== 'INFO');
    if (faults.length > 0) return faults.map((check) => ({ scenario, ...check }));
    return all.some(({ status }) => status === 'SUCCESS')
      ? []
      : [{ scenario, status: 'nothing was checked' }];
  };

  test('the suite gives its verdict as a pass', () => {
    expect(outcome).toMatchObject({ code: 0, stdout: expect.stringMatching(/Total: [1-9]\d* passed/) });
  });

  test(`${scored} of ${scored} required scenarios pass, with no warning and no skipped check`, () => {
    expect(requirements.server).toHaveLength(scored);
    expect(requirements.server.flatMap(faultsOf)).toEqual([]);
  });

  test('so do the unscored ones, apart from those of the tasks extension', () => {
    const scenarios = requirements.not_scored
      .filter(({ scenario, leg }) => leg === 'server' && !scenario.startsWith('tasks-'))
      .map(({ scenario }) => scenario);
    expect(scenarios).toHaveLength(unscored);
    expect(scenarios.flatMap(faultsOf)).toEqual([]);
  });
});
