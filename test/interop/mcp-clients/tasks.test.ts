// Python's official client runs tasks in the 2025-11-25 form. test/cluster/tasks has the TypeScript clients.
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { serve } from '../../conformance/suite.ts';
import { ROOT } from '../../support/berth.ts';
import { INSTALL_TIMEOUT, run } from '../../support/programs.ts';
import { interpreterWith } from './drivers.ts';

test(
  'Python 1.30 polls, answers, cancels and reads an error, and logs no complaint',
  async () => {
    const url = await serve('mcp_config.yaml', {}, 'tasks/served.yaml');
    const script = join(ROOT, 'test/interop/mcp-clients/python/tasks.py');
    const { stdout, stderr } = await run(await interpreterWith('1.30.0'), [script, url], { timeout: 60_000 });
    expect(stderr).toBe('');
    expect(JSON.parse(stdout)).toEqual({
      computed: ['completed', 'Computed e.', false],
      asked: ['input_required', 'Deleted a.txt.', false],
      failed: ['failed', expect.stringContaining('The job failed.'), true],
      cancelled: ['working', 'cancelled'],
    });
  },
  INSTALL_TIMEOUT,
);
