import { createServer } from 'node:net';
import { expect, test } from '@jest/globals';
import { postConstruct, preDestroy } from 'inversify';
import { definePlugin, defineProtocol, defineSource, Service, type Lifecycle } from 'mcp-berth';
import { createTestClient } from 'mcp-berth/testing';
import { gate, send } from '../http/support.ts';
import { freePort } from '../support/berth.ts';
import { SERVICE, start } from '../support/server.ts';
import { until } from '../support/until.ts';

const STEPS = ['prepare', 'start', 'serving', 'leave', 'drain', 'close'] as const;

const noting = (trail: string[], name: string): Lifecycle =>
  Object.fromEntries(STEPS.map((step) => [step, () => void trail.push(`${step} ${name}`)]));

const withPlugin = (lifecycle: any) => ({
  extensions: [definePlugin({ type: 'my', name: 'registry', setup: () => lifecycle })],
  plugins: { my: { registry: {} } },
});

test('plugins, classes, sources and protocols go through one lifecycle', async () => {
  const trail: string[] = [];
  @Service()
  class Shop {
    @postConstruct()
    open() {
      trail.push('start class');
    }
    @preDestroy()
    close() {
      trail.push('close class');
    }
  }
  const { extensions, plugins } = withPlugin(noting(trail, 'plugin'));
  const protocol = defineProtocol('own', () => ({ server: createServer(), ...noting(trail, 'protocol') }));
  const { server } = await start({
    extensions: [...extensions, protocol],
    plugins,
    service: { protocol: 'own' },
    classes: [Shop, defineSource('own', () => ({ load: () => [], ...noting(trail, 'source') }))],
  });
  await server.close();
  const of = (step: string, ...names: string[]) => names.map((name) => `${step} ${name}`);
  expect(trail).toEqual([
    ...of('prepare', 'plugin', 'source', 'protocol'),
    ...of('start', 'plugin', 'class', 'source', 'protocol'),
    ...of('serving', 'plugin', 'source', 'protocol'),
    ...of('leave', 'plugin', 'source', 'protocol'),
    ...of('drain', 'source', 'protocol', 'plugin'),
    ...of('close', 'source', 'protocol', 'class', 'plugin'),
  ]);
});

test('the port answers during serving, and until leave has finished', async () => {
  const left = gate();
  const answers: string[] = [];
  let service;
  const ping = async () => void answers.push((await send(`${service.url}/ping`)).text);
  const { server } = await start({
    ...withPlugin({ serving: ping, leave: () => left.opened.then(ping) }),
    register: (given) => (service = given.handle('/ping', (_, res) => res.end('pong'))),
  });
  const closing = server.close();
  setTimeout(left.open, 100);
  await closing;
  expect(answers).toEqual(['pong', 'pong']);
});

test('a failure in serving stops the start, and the plugin still leaves and closes', async () => {
  const trail: string[] = [];
  const lifecycle = { ...noting(trail, 'plugin'), serving: () => Promise.reject(new Error('no registry')) };
  await expect(start(withPlugin(lifecycle))).rejects.toThrow(
    "plugins.my.registry: the plugin's serving failed: no registry",
  );
  expect(trail.slice(-3)).toEqual(['leave plugin', 'drain plugin', 'close plugin']);
});

test('a leave that never ends does not keep the rest from closing', async () => {
  const trail: string[] = [];
  const { server, logText } = await start(
    withPlugin({ ...noting(trail, 'plugin'), leave: () => gate().opened }),
  );
  await server.close();
  expect(trail.at(-1)).toBe('close plugin');
  await until(() => logText().includes('plugin my-registry did not stop in time'));
});

test("a library's client that setup returns is closed, and its own prepare, leave and drain are left alone", async () => {
  const trail: string[] = [];
  class Database {
    prepare() {
      trail.push('prepare');
    }
    drain() {
      trail.push('drain');
    }
    leave(room: string) {
      trail.push(`leave ${room}`);
    }
    close() {
      trail.push('close');
    }
  }
  await (await start(withPlugin(new Database()))).server.close();
  await (
    await start(
      withPlugin({ ...noting(trail, 'plain'), start: undefined, serving: undefined, leave: undefined }),
    )
  ).server.close();
  expect(trail).toEqual(['close', 'close plain']);
});

test('a plugin may return an instance of a class', async () => {
  const trail: string[] = [];
  class Registrar {
    serving() {
      trail.push('serving');
    }
    leave() {
      trail.push('leave');
    }
  }
  await (await start(withPlugin(new Registrar()))).server.close();
  expect(trail).toEqual(['serving', 'leave']);
});

test('a plugin learns the address that was bound', async () => {
  let seen: string;
  const setup = (_, host) => ({ serving: () => (seen = host.urlOf(SERVICE)) });
  const { url } = await start({
    extensions: [definePlugin({ type: 'my', name: 'registry', setup })],
    plugins: { my: { registry: {} } },
  });
  expect(seen).toBe(url);
  expect(url).not.toMatch(/:0$/);
});

test('where nothing listens, serving and leave are skipped', async () => {
  const trail: string[] = [];
  const { extensions, plugins } = withPlugin(noting(trail, 'plugin'));
  const text = JSON.stringify({ server: { service: [{ name: 's', ip: '127.0.0.1' }] }, plugins });
  await (await createTestClient({ text, extensions, classes: [] })).close();
  expect(trail).toEqual(['prepare plugin', 'start plugin', 'drain plugin', 'close plugin']);
});

test('a start that fails after the server has stopped binds no port', async () => {
  const held = gate();
  const port = await freePort();
  const fails = () => held.opened.then(() => Promise.reject(new Error('too late')));
  let closing: Promise<void>;
  const starting = start({
    ...withPlugin({ start: fails }),
    server: { max_close_wait_time: 200 },
    service: { port },
    register: (_, server) => setImmediate(() => void (closing = server.close().then(held.open))),
  });
  await expect(starting).rejects.toThrow('too late');
  await closing;
  await expect(send(`http://127.0.0.1:${port}`, { timeout: 1000 })).rejects.toMatchObject({
    code: 'ECONNREFUSED',
  });
});
