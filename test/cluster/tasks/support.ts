import { join } from 'node:path';
import { ROOT } from '../../support/berth.ts';
import { until } from '../../support/until.ts';
import { bearer, extensionClient, legacyClient } from '../../tasks/support.ts';
import { TOKENS } from '../group.ts';
import type { Entry, Trail } from './trail.ts';

export const CALLERS = { ...TOKENS, cyd: 'token-of-cyd-0123456789' };
export const FORMS = ['extension', 'legacy'] as const;
export type Form = (typeof FORMS)[number];

/** Keys of a group's service, with these under `mcp.tasks`. */
export const withJobs = (tasks: object) => ({
  modules: [join(ROOT, 'test/cluster/tasks/jobs.ts')],
  auth: { tokens: Object.entries(CALLERS).map(([name, token]) => ({ name, token })) },
  tools: {},
  mcp: { tasks: { poll_interval: 20, ...tasks } },
});

export const clientOf = (form: Form, url: string, token = TOKENS.ann, headers = {}): Promise<any> =>
  (form === 'legacy' ? legacyClient : extensionClient)(url, { ...bearer(token), ...headers });

export const colour = (name: string) => ({ action: 'accept', content: { colour: name } });

/** Waits for the `nth` such entry. */
export const seen = (trail: Trail, wanted: Partial<Entry>, nth = 1) =>
  until(() => trail.find(wanted)[nth - 1], 30_000).catch(() => {
    const sofar = trail.find({ tag: wanted.tag }).map((entry) => JSON.stringify(entry));
    throw new Error(`No entry ${nth} with ${JSON.stringify(wanted)} in:\n${sofar.join('\n')}`);
  });
