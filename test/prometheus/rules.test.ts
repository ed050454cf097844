import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from '@jest/globals';
import { ROOT } from '../support/berth.ts';
import { opsFile } from './prometheus.ts';

const promtool = async (...args: string[]) =>
  (await promisify(execFile)('promtool', args, { cwd: `${ROOT}/ops/prometheus` })).stdout;

test('promtool accepts the scrape configuration and its rules', async () => {
  expect(await promtool('check', 'config', 'prometheus.yml')).toMatch(/SUCCESS: \d+ rules found/);
});

test('the alerts fire when they should, and not otherwise', async () => {
  expect(await promtool('test', 'rules', 'alerts.test.yml')).toContain('SUCCESS');
});

test('the dashboard and the alerts mean the same by a fault', () => {
  const [codes] = /(?<=code=~")[^"]+/.exec(opsFile('prometheus/alerts.yml'));
  expect(opsFile('grafana/dashboard.json')).toContain(`code=~\\"${codes}\\"`);
});
