import { beforeAll, describe, expect, test } from '@jest/globals';
import { berth } from '../../support/berth.ts';
import { INSTALL_TIMEOUT } from '../../support/programs.ts';
import { BEHAVIOURS, type Feature } from './behaviours.ts';
import { inspector, mcpGo, python, type Driver, type Report, type Target } from './drivers.ts';

const RUN_TIMEOUT = 300_000;
const MODERN = '2026-07-28';

interface Client {
  name: string;
  install: () => Promise<Driver>;
  /** Each is tried on both transports. */
  revisions: string[];
  lacks?: (transport: Target['transport'], revision: string) => Feature[];
}

const CLIENTS: Client[] = [
  {
    name: 'mcp-go',
    install: mcpGo,
    revisions: ['2025-11-25', MODERN],
    // Its HTTP+SSE transport takes no requests from the server.
    lacks: (transport, revision) => (transport === 'sse' && revision !== MODERN ? ['elicitation'] : []),
  },
  { name: 'Python 2.4', install: () => python('2.4.1'), revisions: ['2025-11-25', MODERN] },
  { name: 'Python 1.30', install: () => python('1.30.0'), revisions: ['2025-11-25'] },
  // This one takes a comment and a blank line for an event, and fails on an event with no data.
  {
    name: 'Python 1.9',
    install: () => python('1.9.4'),
    revisions: ['2025-03-26'],
    lacks: () => ['elicitation'],
  },
  {
    name: 'Inspector',
    install: inspector,
    revisions: ['2025-11-25', MODERN],
    lacks: () => ['progress', 'elicitation'],
  },
];

let url: string;
beforeAll(async () => {
  const server = berth(['serve', '--conf', 'test/interop/mcp-clients/mcp_config.yaml'], { env: { PORT: 0 } });
  [url] = await server.printed(/http:\/\/127\.0\.0\.1:\d+\/mcp\b/);
});

describe.each(CLIENTS)('$name', ({ install, revisions, lacks }) => {
  let drive: Driver;
  beforeAll(async () => {
    drive = await install();
  }, INSTALL_TIMEOUT);

  const routes = (['sse', 'http'] as const).flatMap((transport) =>
    revisions.map((revision) => ({ transport, revision })),
  );
  describe.each(routes)('over $transport, on $revision', ({ transport, revision }) => {
    const behaviours = BEHAVIOURS.filter(({ needs }) => !lacks?.(transport, revision).includes(needs));
    let report: Report;
    beforeAll(async () => {
      report = await drive(
        {
          transport,
          era: revision === MODERN ? 'auto' : 'legacy',
          url: transport === 'sse' ? `${url}/sse` : url,
        },
        behaviours.map(({ step }) => step),
      );
    }, RUN_TIMEOUT);

    test.each(behaviours)('$name', (behaviour) => {
      expect(report.outcomes[behaviours.indexOf(behaviour)]).toMatchObject({
        ...behaviour.outcome(revision),
      });
    });

    test('logs no warning or error', () => {
      expect(report.complaints).toBe('');
    });
  });
});
