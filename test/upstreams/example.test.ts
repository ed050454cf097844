import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { createTestClient } from 'mcp-berth/testing';
import { berth, project, ROOT } from '../support/berth.ts';
import { textOf } from '../support/server.ts';
import { fronting, raw, said } from './support.ts';

const conf = join(ROOT, 'docs/examples/upstream/mcp_config.yaml');

test("berth call reaches the example's upstream through its class", async () => {
  const { code, stdout, stderr } = await berth(['call', 'digest', '--conf', conf]).exited;
  expect({ code, stdout, stderr }).toEqual({ code: 0, stdout: 'welcome: Hello.\n', stderr: '' });
});

test('berth tools lists what the example selects', async () => {
  const { stdout } = await berth(['tools', '--conf', conf]).exited;
  expect(stdout.match(/^\w+/gm)).toEqual(['digest', 'notes_list', 'notes_read', 'save_note']);
});

test('the test client serves what an upstream has', async () => {
  const client = await createTestClient({ text: textOf(fronting(await raw())) });
  expect(said(await client.callTool('echo', { text: 'hi' }))).toBe('hi');
  await client.close();
});

test('berth check starts no upstream, and says what it could not check', async () => {
  const up = await raw();
  const setup = fronting(up, { service: { tools: { later: { timeout: '1m' } } } });
  const { code, stdout } = await berth(['check'], { cwd: project({ 'mcp_config.yaml': textOf(setup) }) })
    .exited;
  expect(code).toBe(0);
  expect(stdout).toContain('expose[0]: not checked against the MCP server up');
  expect(stdout).toContain('not checked, since an MCP server may have them: later');
  expect(up.pids).toEqual([]);
});
