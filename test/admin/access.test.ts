import { expect, test } from '@jest/globals';
import { BERTH, berth, project } from '../support/berth.ts';
import { launch } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { startAdmin } from './support.ts';

const OPEN = ['/is_alive', '/is_healthy', '/is_healthy/store', '/metrics'];
const PAGE = ['/', '/ui/main.js', '/ui/uplot.js'];
const DATA = [
  '/cmds',
  '/version',
  '/cmds/config',
  '/cmds/loglevel',
  '/cmds/tasks',
  '/cmds/upstreams',
  '/own',
  '/ui/api/overview',
  '/ui/api/calls',
];
/** Short for 127.0.0.1. The server does not know that and takes it for another address, so no test leaves loopback. */
const OFF_LOOPBACK = '127.1';

async function serve(admin = {}) {
  const running = await startAdmin({ admin });
  running.server.admin.handle('/own', (_, res) => res.end());
  const distinct = async (paths: string[], headers: object) =>
    [...new Set(await Promise.all(paths.map((path) => running.status(path, headers))))].join();
  /** The statuses of the probes, the page's files and the data. */
  const statuses = (headers = {}) => Promise.all([OPEN, PAGE, DATA].map((paths) => distinct(paths, headers)));
  return { ...running, statuses };
}

test('an unlisted Host gets only health and metrics', async () => {
  const { statuses } = await serve({ allowed_hosts: ['admin.example'] });
  expect(await statuses({ host: 'other.example' })).toEqual(['200', '403', '403']);
  expect(await statuses({ host: 'admin.example:9028' })).toEqual(['200', '200', '200']);
});

test("another origin's page gets no data", async () => {
  const { statuses, base } = await serve();
  for (const headers of [
    { origin: 'https://other.example' },
    { origin: 'http://127.0.0.1:1' },
    { origin: 'null' },
    { 'sec-fetch-site': 'cross-site' },
  ])
    expect(await statuses(headers)).toEqual(['200', '200', '403']);
  expect(await statuses({ origin: base })).toEqual(['200', '200', '200']);
});

test.each(['127.0.0.1', OFF_LOOPBACK])('on %s, a token that is set is needed for all data', async (ip) => {
  const { statuses, base } = await serve({ ip, token: 'right-token' });
  expect(await statuses()).toEqual(['200', '200', '401']);
  expect(await statuses({ authorization: 'Bearer wrong-token' })).toEqual(['200', '200', '401']);
  expect(await statuses({ authorization: 'Bearer right-token' })).toEqual(['200', '200', '200']);
  expect((await fetch(`${base}/ui/api/calls/1`)).headers.get('www-authenticate')).toMatch(/^Bearer/);
});

test('off loopback with no token, only health and metrics are served, and the server says what to set', async () => {
  const { statuses, json, logText } = await serve({ ip: OFF_LOOPBACK });
  expect(await statuses({ authorization: 'Bearer anything' })).toEqual(['200', '403', '403']);
  expect((await json('/')).message).toContain('server.admin.token');
  await until(() => logText().includes('set server.admin.token'));
});

test('berth check warns of a missing token, and opens no port', async () => {
  const { server } = await startAdmin();
  const taken = server.config.server.admin.port;
  const cwd = project({
    'mcp_config.yaml': `server: { admin: { ip: 0.0.0.0, port: ${taken} }, service: [{ name: a, port: 0, protocol: http_no_protocol }] }`,
  });
  const { code, stdout, stderr } = await berth(['check'], { cwd }).exited;
  expect(stdout + stderr).toContain('set server.admin.token');
  expect(code).toBe(0);
});

test('berth stdio opens no admin port', async () => {
  const { server } = await startAdmin();
  const taken = server.config.server.admin.port;
  const cwd = project({
    'mcp_config.yaml': `server: { admin: { port: ${taken} }, service: [{ name: a, port: 0, protocol: http_no_protocol, mcp: {} }] }`,
  });
  expect(await (await launch('2025', [BERTH, 'stdio'], cwd)).ping()).toEqual({});
});

test('the page may load nothing but its own files, and no other file is served', async () => {
  const { base, status } = await serve();
  const policy = (await fetch(base)).headers.get('content-security-policy');
  expect(policy).toContain("default-src 'none'");
  expect(policy).not.toMatch(/unsafe|\*|http/);
  expect(await status('/ui/..%2fapp.ts')).toBe(404);
});
