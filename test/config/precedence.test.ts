import { networkInterfaces } from 'node:os';
import { expect, test } from '@jest/globals';
import { places, read } from './support.ts';

const addresses = (text) => read(text).config.server.service.map(({ address }) => address);

test('an empty file gives the defaults', () => {
  const { config, problems } = read('# nothing\n');
  expect(problems).toEqual([]);
  expect(config.server).toMatchObject({
    service: [],
    max_close_wait_time: 10_000,
    admin: { ip: '127.0.0.1', port: 0 },
  });
});

const INHERITING = `server:
  protocol: http
  timeout: 90000
  filter: [a, b, a]
  access_log: { level: debug, max_body: 10 }
  service:
    - { port: 1 }
    - { name: one, ip: "::1", port: 2, timeout: 0 }
    - name: two
      protocol: kafka
      timeout: -1
      filter: [b, ~, c]
      access_log: { level: info }
`;

test('services inherit from server, key by key', () => {
  const [one, two] = read(INHERITING).config.server.service;
  expect(one).toMatchObject({
    network: 'tcp',
    protocol: 'http',
    timeout: 90_000,
    idletime: 90_000,
    filter: ['a', 'b'],
    address: '[::1]:2',
  });
  expect(two).toMatchObject({
    protocol: 'kafka',
    timeout: -1,
    idletime: 60_000,
    filter: ['a', 'b', 'c'],
    access_log: { level: 'info', max_body: 10, enabled: true },
  });
});

test.each([
  [[0, 'protocol'], 2, 'server.protocol'],
  [[1, 'protocol'], 10, 'server.service[2].protocol'],
  [[1, 'filter', 1], 4, 'server.filter[1]'],
  [[1, 'filter', 2], 12, 'server.service[2].filter[2]'],
  [[1, 'access_log', 'max_body'], 5, 'server.access_log.max_body'],
  [[1, 'modules', 0], 9, 'server.service[2].modules[0]'],
])('a problem at service %j points to where the value was written', (path, line, key) => {
  const problem = read(INHERITING).problem(['server', 'service', ...path], 'm', 'f');
  expect(problem).toEqual({ severity: 'error', file: '<text>', line, key, message: 'm', fix: 'f' });
});

test('address wins over ip, ip over nic, and nic over local_ip', () => {
  const [nic] = Object.entries(networkInterfaces()).find(([, list]) => list[0].address === '127.0.0.1');
  expect(
    addresses(`global: { local_ip: 10.0.0.1 }
server:
  service:
    - { name: a, address: "h:1", ip: 10.0.0.2, port: 9 }
    - { name: b, ip: 10.0.0.2, nic: missing0, port: 2 }
    - { name: c, nic: ${nic}, port: 3 }
    - { name: d, port: 4 }`),
  ).toEqual(['h:1', '10.0.0.2:2', '127.0.0.1:3', '10.0.0.1:4']);
});

test("local_ip defaults to the first service's ip, which the admin port does not take", () => {
  const text = 'server: { admin: { port: 9 }, service: [{ name: a, port: 1 }, { name: b, ip: 10.0.0.2 }] }';
  expect(addresses(text)).toEqual(['10.0.0.2:1', '10.0.0.2:0']);
  expect(read(text).config.server.admin.ip).toBe('127.0.0.1');
});

test('with no address it binds loopback and says how to change that', () => {
  const file = read('server:\n  service:\n    - { name: a, port: 1 }');
  expect(file.config.server.service[0].address).toBe('127.0.0.1:1');
  expect(places(file)).toEqual(['warning 3 server.service[0]']);
  expect(file.problems[0].fix).toContain('ip: 0.0.0.0');
});

test('backends inherit from client, and name and callee from each other', () => {
  const { config } = read(`global: { namespace: Dev }
client:
  timeout: 1s
  filter: [a]
  service: [{ name: n, filter: [b, a] }, { callee: p.S, timeout: 5, protocol: http, namespace: Prod }]`);
  expect(config.client.service).toMatchObject([
    { name: 'n', callee: 'n', timeout: 1000, filter: ['a', 'b'], protocol: 'trpc', namespace: 'Dev' },
    { name: 'p.S', callee: 'p.S', timeout: 5, filter: ['a'], protocol: 'http', namespace: 'Prod' },
  ]);
});

test('own keys win over merged ones, and an earlier merge over a later', () => {
  const file = read(`shared:
  one: &one { port: 1, timeout: 1, ip: 127.0.0.1 }
  two: &two { timeout: 2, protocol: http }
server:
  service:
    - { port: 3, <<: [*one, *two], name: a }`);
  expect(file.problems).toEqual([]);
  expect(file.config.server.service[0]).toMatchObject({ port: 3, timeout: 1, protocol: 'http' });
});
