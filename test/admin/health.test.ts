import { expect, test } from '@jest/globals';
import { postConstruct } from 'inversify';
import { Admin, Service, Tool } from 'mcp-berth';
import { freePort } from '../support/berth.ts';
import { SERVICE } from '../support/server.ts';
import { setStoreHealth, startAdmin, statusOf } from './support.ts';

test('a serving server is alive and ready, and so are its service and its store', async () => {
  const { status } = await startAdmin();
  for (const path of [
    '/is_alive',
    '/is_healthy',
    '/is_healthy/',
    `/is_healthy/${SERVICE}`,
    '/is_healthy/store',
  ])
    expect([path, await status(path)]).toEqual([path, 200]);
  expect(await status('/is_healthy/unknown')).toBe(404);
  expect(await status('/is_healthy/%zz')).toBe(400);
});

test('readiness fails as soon as stopping begins, while calls are still served and the process is alive', async () => {
  const { status, server, url } = await startAdmin({
    server: { close_wait_time: 700 },
    register: (service) => service.handle('/hello', (_, res) => res.end('hi')),
  });
  const closing = server.close();
  expect(
    await Promise.all([
      status('/is_healthy'),
      status(`/is_healthy/${SERVICE}`),
      status('/is_alive'),
      statusOf(`${url}/hello`),
    ]),
  ).toEqual([503, 503, 200, 200]);
  await closing;
  await expect(status('/is_alive')).rejects.toThrow('ECONNREFUSED');
});

test.each([
  ['gives false', () => false],
  ['throws', () => JSON.parse('{')],
  ['never answers', () => new Promise(() => {})],
])('a check that %s fails readiness until it recovers, and leaves liveness alone', async (_, broken) => {
  let isHealthy: () => any = broken;
  const { status } = await startAdmin({
    register: (_, { admin }) => admin.check('db/main', () => isHealthy()),
  });
  const paths = ['/is_healthy', '/is_healthy/db/main', '/is_alive'];
  expect(await Promise.all(paths.map((path) => status(path)))).toEqual([503, 503, 200]);
  isHealthy = async () => true;
  expect(await status('/is_healthy')).toBe(200);
});

test('a server is alive but not ready while its classes start, and a class can add a check', async () => {
  const port = await freePort();
  const early: number[] = [];
  @Service()
  class Warming {
    constructor(admin: Admin) {
      admin.check('cache', () => true);
    }
    @postConstruct()
    async warm() {
      for (const path of ['/is_alive', '/is_healthy'])
        early.push(await statusOf(`http://127.0.0.1:${port}${path}`));
    }
    @Tool()
    noop() {}
  }
  const { status } = await startAdmin({ admin: { port }, classes: [Warming] });
  expect(early).toEqual([200, 503]);
  expect([await status('/is_healthy'), await status('/is_healthy/cache')]).toEqual([200, 200]);
});

test('a store that is down fails its own check and not readiness', async () => {
  const { status, server } = await startAdmin();
  setStoreHealth(server, false);
  expect([await status('/is_healthy/store'), await status('/is_healthy')]).toEqual([503, 200]);
});

test('a check cannot take a name that is in use', async () => {
  const { server } = await startAdmin();
  expect(() => server.admin.check('store', () => true)).toThrow('already named "store"');
});
