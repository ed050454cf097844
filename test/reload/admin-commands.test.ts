import { writeFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { defineSource, Service, Tool } from 'mcp-berth';
import { MODERN, peer, rpc } from '../mcp/wire.ts';
import { freePort } from '../support/berth.ts';
import { SERVICE, start, textOf, type Setup } from '../support/server.ts';
import { until } from '../support/until.ts';

@Service()
class Shop {
  @Tool({ description: 'Buy' }) buy() {
    return 'bought';
  }
  @Tool({ description: 'Sell' }) sell() {}
}

async function serve(setup: Setup = {}) {
  const server = { admin: { port: await freePort() } };
  const running = await start({ onDisk: true, classes: [Shop], server, ...setup });
  const ask = async (
    path: string,
    method = 'GET',
    body?: string,
    type = 'application/x-www-form-urlencoded',
  ) => {
    const response = await fetch(running.server.urls.admin + path, {
      method,
      body,
      headers: { 'content-type': type },
    });
    return { status: response.status, ...((await response.json()) as any) };
  };
  const client = await peer(running.mcp, MODERN);
  return {
    ...running,
    ask,
    client,
    put: (body: string, type?: string) => ask('/cmds/tools', 'PUT', body, type),
    write: (service: object) => writeFileSync(running.conf, textOf({ server, service })),
    listed: async () => (await client.send(rpc('tools/list'))).result.tools.map(({ name }) => name),
  };
}

const state = (name: string, ...off_by: string[]) => ({
  name,
  service: SERVICE,
  enabled: off_by.length === 0,
  off_by,
});

test('POST /cmds/reload answers with the changes, or with what was refused', async () => {
  const { ask, write, conf, listed } = await serve();
  write({
    timeout: 700,
    settings: { db_password: 'hunter2-0123456789' },
    tools: { sell: { enabled: false } },
  });
  for (const method of ['GET', 'PUT', 'DELETE']) expect((await ask('/cmds/reload', method)).status).toBe(405);
  expect(await listed()).toEqual(['buy', 'sell']);

  const applied = await ask('/cmds/reload', 'POST');
  expect(applied).toMatchObject({ status: 200, errorcode: 0 });
  expect(applied.changes).toContainEqual({ key: `server.service[${SERVICE}].timeout`, from: 0, to: 700 });
  expect(JSON.stringify(applied)).not.toContain('hunter2');
  expect((await ask('/cmds/reload', 'POST')).changes).toEqual([]);

  write({ filter: ['recovry'] });
  expect(await ask('/cmds/reload', 'POST')).toMatchObject({
    status: 422,
    errorcode: 422,
    problems: [{ severity: 'error', file: conf, line: 9, fix: expect.stringContaining('"recovery"') }],
  });
  expect((await ask('/cmds/config')).content.server.service[0].timeout).toBe(700);
  const { methods } = await ask('/ui/api/overview');
  expect(methods.find(({ name }) => name === 'sell').enabled).toBe(false);
});

test('an applied reload answers with its warnings too', async () => {
  const { ask, write } = await serve();
  write({ settings: { database: '${file:./mistyped}' } });
  expect(await ask('/cmds/reload', 'POST')).toMatchObject({
    status: 200,
    problems: [{ severity: 'warning', key: 'server.service[0].settings.database' }],
  });
});

test('a reload that a stop overtakes is answered with 503, and so is a later one', async () => {
  const gates: (() => void)[] = [];
  const wait = () => new Promise<void>((resolve) => gates.push(resolve));
  const slow = defineSource('slow', () => ({
    load: async ({ config }) => (config.timeout && (await wait()), []),
    drain: wait,
  }));
  const { ask, write, server } = await serve({ classes: [Shop, slow] });
  write({ timeout: 700 });
  const overtaken = ask('/cmds/reload', 'POST');
  await until(() => gates.length === 1);
  const closed = server.close();
  gates[0]();
  const stopping = { status: 503, errorcode: 503, message: expect.stringContaining('stopping') };
  expect(await overtaken).toMatchObject(stopping);
  expect(await ask('/cmds/reload', 'POST')).toMatchObject(stopping);
  (await until(() => gates[1]))();
  await closed;
  expect(server.config.server.service[0].timeout).toBe(0);
});

test("the page keeps as much of a body as the call's own file allows, and shows no more than the current", async () => {
  const { ask, client, reload } = await serve({ service: { access_log: { max_body: 0 } } });
  await reload({ service: {} });
  await client.call('buy');
  const { id } = (await ask('/ui/api/calls')).calls[0];
  expect((await ask(`/ui/api/calls/${id}`)).response.text).toContain('bought');
  await reload();
  expect((await ask(`/ui/api/calls/${id}`)).response).toBeUndefined();
});

test('PUT /cmds/tools takes a form or JSON, tells clients, and logs who did it', async () => {
  const { ask, put, client, listed, lines, reload } = await serve();
  const heard = await client.start(rpc('subscriptions/listen', { notifications: { toolsListChanged: true } }))
    .begun;
  expect(await put('name=sell&enabled=false&by=ann')).toMatchObject({
    status: 200,
    tools: [state('sell', 'switch')],
  });
  await heard.message('notifications/tools/list_changed');
  await reload({ service: { timeout: 700 } });
  expect([await listed(), (await client.call('sell')).error.code]).toEqual([['buy'], -32602]);
  expect(await ask('/cmds/tools')).toMatchObject({
    shared: false,
    tools: [state('buy'), state('sell', 'switch')],
  });
  expect(await until(() => lines().find(({ tool }) => tool === 'sell'))).toMatchObject({
    enabled: false,
    by: 'ann',
    peer: '127.0.0.1',
  });

  await put('{"name":"sell","enabled":true}', 'application/json');
  await put('{"name":"buy","enabled":false}');
  expect(await listed()).toEqual(['sell']);
  await ask('/cmds/tools?name=buy', 'PUT', 'enabled=true');
  expect(await listed()).toEqual(['buy', 'sell']);

  for (const [body, status, message] of [
    ['name=sel&enabled=false', 404, 'Did you mean "sell"?'],
    ['name=sell', 400, 'enabled must be true or false'],
    ['name=sell&enabled=no', 400, 'enabled must be true or false'],
    ['', 400, 'name must be'],
    ['name=buy&name=sell&enabled=false', 400, 'name is given twice'],
    ['name=buy&enabled=false&service=other', 400, '"service" is no field'],
    ['{"name":["buy"],"enabled":false}', 400, 'name must be'],
    ['{"name"', 400, 'not valid JSON'],
    [`name=${'x'.repeat(5000)}`, 413, 'cannot be read'],
  ] as const)
    expect(await put(body)).toMatchObject({
      status,
      errorcode: status,
      message: expect.stringContaining(message),
    });
  expect((await ask('/cmds/tools', 'POST', 'name=buy&enabled=false')).status).toBe(405);
  expect(await listed()).toEqual(['buy', 'sell']);
});

test('a switch cannot turn on what the file has turned off', async () => {
  const { put, listed, reload } = await serve({ service: { tools: { sell: { enabled: false } } } });
  expect((await put('name=sell&enabled=false')).tools).toEqual([state('sell', 'file', 'switch')]);
  expect(await put('name=sell&enabled=true')).toMatchObject({
    status: 409,
    message: expect.stringContaining('tools.sell.enabled'),
    tools: [state('sell', 'file')],
  });
  expect(await listed()).toEqual(['buy']);
  await reload({ service: {} });
  expect(await listed()).toEqual(['buy', 'sell']);
});

test('the switch of a tool that a reload has removed can be seen and cleared', async () => {
  const source = defineSource('extra', () => ({
    load: ({ config }) =>
      config.settings.none ? [] : [{ kind: 'tool' as const, name: 'extra', run: () => 1 }],
  }));
  const { ask, put, listed, reload } = await serve({ classes: [source] });
  await put('name=extra&enabled=false');
  await reload({ service: { settings: { none: true } } });
  expect((await ask('/cmds/tools')).tools).toEqual([{ ...state('extra', 'switch'), service: null }]);
  expect((await put('name=extra&enabled=false')).status).toBe(404);
  expect(await put('name=extra&enabled=true')).toMatchObject({ status: 200, tools: [] });
  await reload();
  expect(await listed()).toEqual(['extra']);
});

test("a program's own route takes the place of a command", async () => {
  const paths = ['/cmds/reload', '/cmds/tasks', '/cmds/tools'];
  const { ask } = await serve({
    register: (_, server) =>
      paths.forEach((path) => server.admin.handle(path, (_req, res) => res.end('{"own":true}'))),
  });
  for (const path of paths) expect((await ask(path, 'POST')).own).toBe(true);
  expect((await ask('/cmds')).cmds.filter((path) => paths.includes(path))).toEqual(paths);
});
