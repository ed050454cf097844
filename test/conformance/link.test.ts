// The suite's scenarios for clients, against the gateway's link to an upstream. Those of OAuth's flows for a user are left out.
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { ROOT } from '../support/berth.ts';
import { INSTALL_TIMEOUT } from '../support/programs.ts';
import { installSuite, RUN_TIMEOUT, type Suite } from './suite.ts';

const COMMAND = `"${process.execPath}" "${join(ROOT, 'test/conformance/link-client.mjs')}"`;

const SKIPPED = {
  // Its server has no tools, and the gateway declares capabilities only in a caller's request.
  'request-metadata': ['Roots', 'Sampling', 'Elicitation'].map((kind) => `ClientDeclares${kind}Capability`),
  // These two do not exist in 2026-07-28.
  'http-standard-headers': ['initialize', 'notifications_initialized'].map(
    (method) => `ClientMcpMethodHeader_${method}`,
  ),
};

let suite: Suite;
beforeAll(async () => {
  suite = await installSuite();
}, INSTALL_TIMEOUT);

test.each([
  ['2025-11-25', 'initialize'],
  ['2025-11-25', 'tools_call'],
  ['2025-11-25', 'elicitation-sep1034-client-defaults'],
  ['2025-11-25', 'sse-retry'],
  ['2026-07-28', 'tools_call'],
  ['2026-07-28', 'request-metadata'],
  ['2026-07-28', 'sep-2322-client-request-state'],
  ['2026-07-28', 'http-standard-headers'],
  ['2026-07-28', 'http-custom-headers'],
  ['2026-07-28', 'http-invalid-tool-headers'],
  ['2026-07-28', 'json-schema-ref-no-deref'],
  ['2026-07-28', 'json-schema-2020-12-preservation'],
])(
  'a %s server finds no fault in %s',
  async (revision, scenario) => {
    const args = ['client', '--command', COMMAND, '--scenario', scenario, '--spec-version', revision];
    const { outcome, faultsOf } = await suite.run(args);
    expect(faultsOf(scenario)).toMatchObject(
      (SKIPPED[scenario] ?? []).map((name) => ({ name, status: 'SKIPPED' })),
    );
    expect(outcome).toMatchObject({ code: 0 });
  },
  RUN_TIMEOUT,
);
