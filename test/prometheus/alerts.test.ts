// The shipped alerts on real servers' metrics, with their minutes of waiting cut to seconds.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { berth, project, ROOT } from '../support/berth.ts';
import { until } from '../support/until.ts';
import { opsFile, startPrometheus } from './prometheus.ts';

const TOKEN = 'a-long-enough-token-1234567890';
const jwtOf = (iss: string) =>
  [{ alg: 'ES256' }, { iss }, {}]
    .map((part) => Buffer.from(JSON.stringify(part)).toString('base64url'))
    .join('.');

async function startServer(name: string, issuer: string) {
  const auth = {
    tokens: [{ name: 'ci', token: TOKEN }],
    jwt: { issuer, audience: 'shop', jwks_url: issuer },
  };
  const modules = [`${ROOT}/test/prometheus/shop.ts`];
  const file = stringify({
    server: { service: [{ name, ip: '127.0.0.1', port: 0, protocol: 'http', modules, auth }] },
    // The shop injects it, and nothing here calls it.
    client: { service: [{ name: 'broken', protocol: 'mcp', command: ['false'] }] },
    plugins: { metrics: { prometheus: { port: 0 } } },
  });
  const { printed } = berth(['serve'], { cwd: project({ 'mcp_config.yaml': file }) });
  const [, url] = await printed(/is listening on (\S+)/);
  return {
    instance: new URL((await printed(/metrics: (\S+)/))[1]).host,
    async call(method: string, token = TOKEN) {
      const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
      const response = await fetch(`${url}/test.Shop/${method}`, { method: 'POST', headers, body: '{}' });
      await response.text();
      return response.status;
    },
  };
}

test('an outage of the issuer and a loop that is blocked 1 s in 5 fire alerts, and a healthy server fires none', async () => {
  const issuer = createServer((_, res) => res.writeHead(500).end()).listen(0, '127.0.0.1');
  await once(issuer.unref(), 'listening');
  const issuerUrl = `http://127.0.0.1:${(issuer.address() as AddressInfo).port}`;
  const [sick, healthy] = await Promise.all(['sick', 'healthy'].map((name) => startServer(name, issuerUrl)));
  const rules = opsFile('prometheus/alerts.yml')
    .replaceAll(/for: (\d+)m/g, (_, minutes) => `for: ${minutes * 2}s`)
    .replace('[1m]', '[7s]');
  const prometheus = await startPrometheus([sick.instance, healthy.instance], rules);

  const stop = new AbortController();
  const traffic = (async () => {
    for (let turn = 0; !stop.signal.aborted; turn++) {
      if (turn % 8 === 0) await sick.call('block');
      expect([await sick.call('scarce', jwtOf(issuerUrl)), await sick.call('scarce')]).toEqual([503, 200]);
      expect([await healthy.call('scarce', 'wrong'), await healthy.call('scarce')]).toEqual([401, 200]);
      await sleep(500);
    }
  })();
  const firing = async () =>
    (await prometheus.query('ALERTS{alertstate="firing",alertname=~".*(5xx|Blocked).*"}'))
      .map(({ labels }) => `${labels.alertname} ${labels.service ?? labels.instance}`)
      .sort();
  try {
    await Promise.race([traffic, until(async () => (await firing()).length >= 2, 60_000)]);
    expect(await firing()).toEqual([`BerthEventLoopBlocked ${sick.instance}`, 'BerthHigh5xxRate sick']);
  } finally {
    stop.abort();
    await Promise.allSettled([traffic, prometheus.close()]);
    issuer.close().closeAllConnections();
  }
}, 120_000);
