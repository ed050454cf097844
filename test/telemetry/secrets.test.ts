import { expect, test } from '@jest/globals';
import { Service, Tool } from 'mcp-berth';
import { freePort } from '../support/berth.ts';
import { connect, WAYS } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { callTool, collector, receiver, send } from './support.ts';

/** Each secret differs, so that one which the file names does not get another hidden. */
const secret = (place: string) => `MARKER-${place}-9f3a`;

@Service()
class Vault {
  @Tool({ redact: ['pin'] })
  open() {
    return { shown: 'plain-result', account: { api_key: secret('result'), pin: secret('marked-result') } };
  }
  @Tool()
  crash() {
    throw new Error(`cannot reach postgres://app:${secret('cause')}@db/orders`);
  }
}

test('a secret in a header, a query, arguments, a result or the file reaches no log, metric, span or admin route', async () => {
  const [otlp, gateway] = [await collector(), await receiver()];
  gateway.status = 401;
  const app = await start({
    classes: [Vault],
    server: { filter: ['prometheus', 'debuglog'], admin: { ip: '127.0.0.1', port: await freePort() } },
    service: {
      auth: { tokens: [{ name: 'ci', token: secret('token') }] },
      settings: { database: { password: secret('settings') } },
    },
    plugins: {
      ...otlp.plugins({ headers: { 'x-tenant': secret('collector') } }),
      metrics: {
        prometheus: {
          port: 0,
          enablepush: true,
          job: 'j',
          gateway: `http://u:${secret('url')}@${gateway.address}`,
          password: `u:${secret('gateway')}`,
        },
      },
    },
    register: (service) =>
      service.handle('/plain', (_, res) => res.setHeader('set-cookie', `id=${secret('set-cookie')}`).end()),
  });
  const headers = {
    authorization: `Bearer ${secret('token')}`,
    cookie: `id=${secret('cookie')}`,
    'x-custom': secret('header'),
  };
  const query = `?access_token=${secret('query')}`;
  const args = {
    shown: 'plain-argument',
    rows: [{ login: { password: secret('nested'), pin: secret('marked') } }],
    text: JSON.stringify({ client_secret: secret('in-text') }),
  };

  for (const way of WAYS) {
    const client = await connect(way, app.mcp, { headers });
    const result = await client.callTool({
      name: 'open',
      arguments: args,
      _meta: { api_key: secret('meta') },
    });
    expect(result.structuredContent.account.api_key).toBe(secret('result'));
    await client.close();
  }
  for (const name of ['open', 'crash', 'unknown'])
    await callTool(app.mcp + query, name, { arguments: args }, headers);
  await send(app.mcp, {
    method: 'resources/read',
    params: { uri: `db://orders?token=${secret('uri')}` },
    headers,
  });
  for (const path of ['/plain', '/missing']) await fetch(app.url + path + query, { headers });
  await fetch(`${app.url}/plain`, { headers: { authorization: `Bearer ${secret('wrong-token')}` } });

  const get = async (path: string) => (await fetch(app.server.urls.admin + path)).text();
  const outputs: Record<string, string> = { metrics: await app.metrics() };
  for (const path of ['/', '/cmds', ...JSON.parse(await get('/cmds')).cmds]) outputs[path] = await get(path);
  for (const path of ['/ui/api/overview', '/ui/api/calls']) outputs[path] = await get(path);
  const { calls } = JSON.parse(outputs['/ui/api/calls']);
  outputs.calls = (await Promise.all(calls.map(({ id }) => get(`/ui/api/calls/${id}`)))).join('\n');
  await app.server.close();
  outputs.log = app.logText();
  outputs.spans = otlp.requests.map(({ body }) => body).join();
  outputs.pushed = gateway.requests.map(({ body }) => body).join();

  expect(outputs).toMatchObject({
    log: expect.stringMatching(/plain-argument.*plain-result.*cannot reach postgres/s),
    metrics: expect.stringContaining('gen_ai_tool_name="open"'),
    pushed: expect.stringContaining('gen_ai_tool_name="open"'),
    calls: expect.stringMatching(/plain-argument.*plain-result/),
    '/ui/api/overview': expect.stringContaining('"crash"'),
    spans: expect.stringContaining('tools/call open'),
    '/cmds/config': expect.stringContaining('x-tenant'),
  });
  const leaks = Object.entries(outputs).flatMap(([name, text]) =>
    (text.match(/.{0,120}MARKER[\w-]*/g) ?? []).map((found) => `${name}: ${found}`),
  );
  expect(leaks).toEqual([]);
});
