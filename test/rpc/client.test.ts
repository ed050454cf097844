import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect as connectTcp } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { Context, defineFilter, definePlugin, defineScheme, Service, Tool } from 'mcp-berth';
import { generate } from 'selfsigned';
import { z } from 'zod';
import { freePort } from '../support/berth.ts';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { listen, withBackend } from './fleet.ts';
import { afterTest, portOf, shop } from './support.ts';

const callee = 'trpc.test.Shop';
const at = (...ports: number[]) => `ip://${ports.map((port) => `127.0.0.1:${port}`).join(',')}`;
const codeOf = (call: Promise<unknown>) =>
  call.then(
    () => 0,
    ({ code }) => code,
  );

function folder() {
  const path = mkdtempSync(join(tmpdir(), 'berth-'));
  afterTest(() => rmSync(path, { recursive: true, force: true }));
  return path;
}

describe.each(['trpc', 'http'])('over %s', (protocol) => {
  async function node(service = {}) {
    const made = shop();
    const running = await start({
      service: { protocol, ...service },
      classes: [made.Shop],
      plugins: { metrics: undefined },
    });
    return { ...made, ...running, port: portOf(running.url) };
  }
  const clientOf = (target: string, entry = {}, setup = {}) =>
    withBackend({ protocol, callee, target, ...entry }, setup);

  /** Counts the connections to a node, and can cut them. */
  async function relay(port: number) {
    const sockets = [];
    const own = await listen((socket) => {
      sockets.push(socket);
      const onward = connectTcp(port, '127.0.0.1').on('error', () => socket.destroy());
      socket
        .on('close', () => onward.destroy())
        .pipe(onward)
        .pipe(socket);
    });
    return { port: own, sockets };
  }

  test('a reply is checked by its schema, and failures have tRPC-Go’s codes and metrics', async () => {
    const { port } = await node();
    const { backend, metric } = await clientOf(at(port), { filter: ['prometheus'], max_body_size: 500 });
    const Sum = z.object({ sum: z.number().transform(String) });
    expect(await backend.call(undefined, 'add', { a: 1, b: 2 }, Sum)).toEqual({ sum: '3' });
    await expect(backend.call(undefined, 'echo', { sum: 'x' }, Sum)).rejects.toMatchObject({
      code: 151,
      message: expect.stringContaining('sum'),
    });
    await expect(backend.call(undefined, 'fail', { code: 7 })).rejects.toMatchObject({
      type: 'business',
      message: '没有 such order',
    });
    await expect(backend.call(undefined, 'nothing')).rejects.toMatchObject({
      type: 'callee',
      code: 12,
      message: expect.stringContaining('trpc.test.remote.Backend does not serve /trpc.test.Shop/nothing: '),
    });
    expect(await codeOf(backend.call(undefined, '../admin?x'))).toBe(121);
    expect(await codeOf(backend.call(undefined, 'give', { kind: 'text', size: 600 }))).toBe(171);
    expect(await codeOf(backend.call(undefined, 'hold', {}, undefined, { timeout: 20 }))).toBe(101);
    const count = (labels) =>
      metric('Development_trpc_ClientFilter_requests', { CalleeService: 'Backend', ...labels });
    expect(await count({ CalleeMethod: 'add', Code: 0, RemoteAddr: '127.0.0.1' })).toBe(1);
    expect([await count({ Code: 7 }), await count({ Code: 'trpc_101' })]).toEqual([1, 1]);
  });

  test('a port of the other protocol is suspected until the node has answered', async () => {
    const other = protocol === 'http' ? 'trpc' : 'http';
    const mistaken = await clientOf(at((await node({ protocol: other })).port));
    await expect(mistaken.backend.call(undefined, 'echo')).rejects.toThrow(`"protocol: ${other}"`);

    const { port, seen } = await node();
    const wire = await relay(port);
    const { backend } = await clientOf(at(wire.port));
    await backend.call(undefined, 'echo');
    const lost = backend.call(undefined, 'hold').catch(({ message }) => message);
    await until(() => seen.length === 2);
    wire.sockets[0].destroy();
    expect(await lost).toMatch(/may have been delivered\.$/);
  });

  test('a connection is made on first use, kept and made again, and a lost call is not repeated', async () => {
    const [one, two] = [await node(), await node()];
    const wire = await relay(one.port);
    let ports = [wire.port];
    const scheme = defineScheme('list', () => ports.map((port) => `127.0.0.1:${port}`));
    const { backend } = await clientOf('list://shop', {}, { extensions: [scheme] });
    expect(wire.sockets).toHaveLength(0);
    for (let i = 0; i < 3; i++) await backend.call(undefined, 'echo');
    expect(wire.sockets).toHaveLength(1);

    const lost = codeOf(backend.call(undefined, 'hold'));
    await until(() => one.seen.length === 4);
    ports = [wire.port, two.port];
    await Promise.all([backend.call(undefined, 'echo'), backend.call(undefined, 'echo')]);
    wire.sockets[0].destroy();
    expect(await lost).toBe(141);
    expect([...one.seen, ...two.seen].filter(({ name }) => name === 'hold')).toHaveLength(1);
    ports = [wire.port];
    expect(await backend.call(undefined, 'echo', { again: true })).toEqual({ again: true });
    ports = [];
    expect(await codeOf(backend.call(undefined, 'echo'))).toBe(131);
  });

  test('a dead node costs no call, and is used again once it is back', async () => {
    const [alive, port] = [await node(), await freePort()];
    const { backend, logText } = await clientOf(at(alive.port, port));
    await Promise.all(Array.from({ length: 6 }, () => backend.call(undefined, 'echo')));
    expect(alive.seen).toHaveLength(6);
    await until(() => logText().includes('a backend node is left out'));
    const revived = await node({ port });
    await until(async () => (await backend.call(undefined, 'echo')) && revived.seen.length >= 3);
    await Promise.all([alive.server.close(), revived.server.close()]);
    await until(async () => (await codeOf(backend.call(undefined, 'echo'))) === 111);
  });

  test('a node that turns calls away is left out', async () => {
    const [busy, free] = [await node({ max_calls: 1 }), await node()];
    void codeOf((await clientOf(at(busy.port))).backend.call(undefined, 'hold'));
    await until(() => busy.seen.length === 1);
    const { backend } = await clientOf(at(busy.port, free.port));
    const codes = [];
    for (let i = 0; i < 8; i++) codes.push(await codeOf(backend.call(undefined, 'echo')));
    busy.release();
    expect(codes.filter((code) => code === 22)).toHaveLength(3);
  });

  test('a node that answers nothing is left out, and one that answers nonsense gives 171', async () => {
    const silent = await listen(() => undefined);
    const { backend, logText } = await clientOf(at(silent), { timeout: 15 });
    for (let i = 0; i < 3; i++) expect(await codeOf(backend.call(undefined, 'echo'))).toBe(101);
    await until(() => logText().includes('calls time out'));
    const wrong = await listen((socket) => socket.once('data', () => socket.write('SSH-2.0-OpenSSH_9\r\n')));
    expect(await codeOf((await clientOf(at(wrong))).backend.call(undefined, 'echo'))).toBe(171);
  });

  test('the deadline, metadata, trace and cancellation of an MCP call pass down, and its token does not', async () => {
    const { port, seen } = await node();
    const codes = [];
    @Service()
    class Tools {
      @Tool()
      async relay(_, ctx: Context) {
        codes.push(await codeOf(front.backend.call(ctx, 'hold')));
      }
    }
    const stamp = defineFilter(
      'stamp',
      (ctx, _, next) => {
        ctx.metadata['stamp'] = `${ctx.caller.id} ${ctx.method}`;
        return next();
      },
      'client',
    );
    const token = 'a-long-enough-token-1234567890';
    const front = await clientOf(
      at(port),
      { filter: ['stamp'] },
      {
        classes: [Tools],
        extensions: [stamp],
        service: { timeout: 20_000, auth: { tokens: [{ name: 'ci', token }] } },
      },
    );
    const traceparent = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';
    const headers = { authorization: `Bearer ${token}`, traceparent };
    const cancel = new AbortController();
    const _meta = { tenant: 't1', Authorization: headers.authorization };
    const client = await connect('2026', front.mcp, { headers });
    const result = client.callTool({ name: 'relay', _meta }, { signal: cancel.signal });
    const [down] = await until(() => seen.length === 1 && seen);
    expect(down.metadata).toEqual({ tenant: 't1', traceparent, stamp: 'ci /trpc.test.Shop/hold' });
    expect(JSON.stringify(down.headers)).not.toMatch(
      new RegExp(`${token}|${btoa(headers.authorization).slice(0, 30)}`),
    );
    expect(down.deadline - Date.now()).toBeLessThan(21_000);
    cancel.abort();
    await expect(result).rejects.toThrow(/abort/i);
    await until(() => down.signal.aborted);
    expect([down.signal.reason.code, codes]).toEqual([161, [161]]);

    const hurried = await connect('2026', front.mcp, { headers: { ...headers, 'trpc-timeout': '300' } });
    expect((await hurried.callTool({ name: 'relay' })).isError).toBe(true);
    await until(() => codes.length === 2);
    expect(codes[1]).toBe(102);
  });

  test('unix sockets and dns names are reached, and a plugin adds a scheme', async () => {
    const address = join(folder(), 'shop.sock');
    await node({ network: 'unix', address, ip: undefined });
    const { port } = await node();
    const setup = (_, host) => host.addScheme(defineScheme('local', (endpoint) => [`127.0.0.1:${endpoint}`]));
    const extensions = [definePlugin({ type: 'selector', name: 'local', setup })];
    for (const target of [`unix://${address}`, `dns://localhost:${port}`, `local://${port}`]) {
      const { backend } = await clientOf(target, {}, { extensions, plugins: { selector: { local: {} } } });
      expect(await backend.call(undefined, 'echo', { target })).toEqual({ target });
    }
  });

  test('TLS checks both ends', async () => {
    const altNames = [{ type: 2 as const, value: 'shop.test' }];
    const pems = await generate([{ name: 'commonName', value: 'shop.test' }], {
      keyType: 'ec',
      algorithm: 'sha256',
      extensions: [{ name: 'subjectAltName', altNames }],
    });
    const [tls_cert, tls_key] = [join(folder(), 'cert.pem'), join(folder(), 'key.pem')];
    writeFileSync(tls_cert, pems.cert);
    writeFileSync(tls_key, pems.private);
    const mutual = { tls_cert, tls_key, ca_cert: tls_cert };
    const { port, seen } = await node(mutual);
    const outcome = async (entry) =>
      codeOf((await clientOf(at(port), entry)).backend.call(undefined, 'echo'));
    expect(await outcome({ ...mutual, tls_server_name: 'other.test' })).toBe(111);
    expect(await outcome({ ...mutual, ca_cert: 'root', tls_server_name: 'shop.test' })).toBe(111);
    expect([111, 141]).toContain(await outcome({ ca_cert: 'none' }));
    expect(seen).toEqual([]);
    expect(await outcome({ ...mutual, tls_server_name: 'shop.test' })).toBe(0);
  });
});

test('a bare HTTP status becomes the code, and its body stays out of the message', async () => {
  const port = await listen((socket) =>
    socket.once('data', () => socket.end('HTTP/1.1 502 Bad Gateway\r\ncontent-length: 6\r\n\r\nsecret')),
  );
  const { backend, metric } = await withBackend({
    protocol: 'http',
    target: at(port),
    filter: ['prometheus'],
  });
  await expect(backend.call(undefined, 'Get')).rejects.toMatchObject({
    code: 502,
    message: 'trpc.test.remote.Backend answered with HTTP status 502.',
  });
  expect(await metric('Development_trpc_ClientFilter_requests', { Code: 'http_502' })).toBe(1);
});
