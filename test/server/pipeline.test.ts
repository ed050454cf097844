import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectSecurely, createServer as createSecureServer } from 'node:tls';
import { describe, expect, test } from '@jest/globals';
import {
  Context,
  definePlugin,
  defineProtocol,
  defineSource,
  Service,
  Tool,
  type Call,
  type ProtocolService,
} from 'mcp-berth';
import { generate } from 'selfsigned';
import { z } from 'zod';
import { commands } from '../../docs/examples/commands.ts';
import { gate, line, send, witness } from '../http/support.ts';
import { dial } from '../rpc/support.ts';
import { project } from '../support/berth.ts';
import { start, type Setup } from '../support/server.ts';
import { until } from '../support/until.ts';

@Service()
class Bank {
  @Tool({ input: z.object({ card: z.string(), amount: z.number() }), redact: ['card'] })
  pay({ card, amount }) {
    return { card, paid: amount };
  }
  @Tool()
  hang() {
    return gate().opened;
  }
  @Tool()
  crash() {
    throw new Error('the disk is full');
  }
}

/** A service of a user's protocol, as that protocol sees it. */
async function startOwn(setup: Setup = {}) {
  let own: ProtocolService;
  const protocol = defineProtocol('own', (service) => ((own = service), { server: createServer() }));
  const running = await start({
    classes: [Bank],
    ...setup,
    extensions: [protocol, ...(setup.extensions ?? [])],
    service: { protocol: 'own', ...setup.service },
  });
  return { ...running, own };
}

describe("a call on a user's protocol", () => {
  const auth = { tokens: [{ name: 'alice', token: 'alice-0123456789abcdef' }] };
  const headers = { authorization: 'Bearer alice-0123456789abcdef' };

  test('writes two redacted lines to the access log', async () => {
    const running = await startOwn({ service: { auth } });
    await running.own.call('pay', { card: '4111-9999', amount: 5 }, { headers, peer: '10.1.2.3' });
    const [sent, answered] = [
      await line(running, 'message', { direction: 'in' }),
      await line(running, 'message', { direction: 'out' }),
    ];
    expect(sent).toMatchObject({ method: 'pay', peer: '10.1.2.3', body: '{"card":"[redacted]","amount":5}' });
    expect(answered).toMatchObject({
      request_id: sent.request_id,
      caller: 'alice',
      duration_ms: expect.any(Number),
      body: '{"card":"[redacted]","paid":5}',
    });
  });

  test.each([
    ['has no token', 'pay', {}, 41],
    ['names no method', 'absent', headers, 12],
    ['names no method and has no token', 'absent', {}, 41],
    ['has bad arguments', 'pay', headers, 51],
    ['throws', 'crash', headers, 999],
  ])('that %s is logged with its error', async (_, method, headers, code) => {
    const running = await startOwn({ service: { auth } });
    await expect(running.own.call(method, {}, { headers })).rejects.toMatchObject({ code });
    expect((await line(running, 'message', { direction: 'in' })).method).toBe(method);
    expect((await line(running, 'message', { direction: 'out' })).error).toContain(`code:${code},`);
  });

  test('can be authenticated before it runs, and is not asked for its token again', async () => {
    const running = await startOwn({ service: { auth } });
    const { own } = running;
    await expect(own.authenticate(own.receive(), 'Bearer wrong')).rejects.toMatchObject({ code: 41 });
    expect(await running.metric('berth_rejections_total', { reason: 'unauthenticated' })).toBe(1);

    const request = own.receive();
    await own.authenticate(request, headers.authorization);
    const caller = await new Promise((respond, fail) =>
      own.run(request, {
        method: 'who',
        decode: () => 1,
        invoke: (_, call) => call.caller.id,
        respond,
        fail,
      }),
    );
    expect(caller).toBe('alice');
  });

  test('outlasts its timeout once its deadline is lifted, and is not counted once it is released', async () => {
    const { own, metric } = await startOwn({ service: { timeout: 50 } });
    const invoke = async (_, call: Call) => {
      call.liftDeadline();
      await expect(own.call('hang', {})).rejects.toMatchObject({ code: 21 });
      await until(async () => (await metric('berth_running_calls')) === 1);
      call.release();
      return { running: await metric('berth_running_calls'), aborted: call.signal.aborted };
    };
    const result = await new Promise((respond, fail) =>
      own.run(own.receive(), { method: 'watch', decode: () => 1, invoke, respond, fail }),
    );
    expect(result).toEqual({ running: 0, aborted: false });
  });

  test('is served and logged whatever its arguments are', async () => {
    const source = defineSource('any', () => ({
      load: () => [{ kind: 'method', name: 'take', run: () => 'ok' }],
    }));
    const running = await startOwn({ classes: [source] });
    const cycle: any = {};
    cycle.self = cycle;
    for (const value of [Buffer.from('secret'), { file: Buffer.from('secret'), size: 6n }, cycle])
      expect(await running.own.call('take', value)).toBe('ok');
    const bodies = () => running.lines().flatMap(({ direction, body }) => (direction === 'in' ? [body] : []));
    await until(() => bodies().length === 3);
    expect(bodies()).toEqual(['"[6 bytes]"', '{"file":"[6 bytes]","size":"6"}', '"[not JSON]"']);
  });

  test("with the protocol's own handler is logged without its values, which may be secrets with no name", async () => {
    const running = await startOwn();
    await running.own.call('AUTH', ['alice', 'hunter2'], {}, (given) => given);
    await line(running, 'message', { direction: 'out' });
    expect((await line(running, 'message', { direction: 'in' })).method).toBe('AUTH');
    expect(running.logText()).not.toContain('hunter2');
  });

  test('is answered although the protocol passes on a name that is no string', async () => {
    const { own } = await startOwn();
    for (const name of [undefined, null, 7, { toString: 1 }] as any[])
      await expect(own.call(name, {})).rejects.toMatchObject({ code: 12 });
    expect(await own.call(7 as any, {}, { peer: 3 as any }, () => 'opcode')).toBe('opcode');
  });

  test('shows observers a name that is text, whatever the protocol passed on', async () => {
    const running = await startOwn({ server: { admin: { port: 0 } } });
    const { own } = running;
    const call: Call = await new Promise((resolve) =>
      own.run(own.receive(), {
        method: undefined,
        decode: () => 1,
        respond() {},
        fail: (_, call) => resolve(call),
      }),
    );
    expect(call.method).toBe('[undefined]');
    await line(running, 'message', { direction: 'out' });
    expect(running.logText()).not.toContain('could not be recorded');
  });

  test('that is answered in parts lasts until its last, and a stop waits for that', async () => {
    const { own, server, metric } = await startOwn();
    const more = gate();
    const trail: unknown[] = [];
    own.run(own.receive(), {
      method: 'count',
      decode: () => 1,
      async *invoke(from: number) {
        yield from;
        await more.opened;
        yield from + 1;
      },
      async respond(parts: AsyncIterable<number>) {
        for await (const part of parts) trail.push(part);
      },
      fail: (error) => void trail.push(error),
    });
    await until(() => trail.length === 1);
    expect(await metric('berth_running_calls')).toBe(1);
    const closing = server.close().then(() => trail.push('closed'));
    setTimeout(more.open, 100);
    await closing;
    expect(trail).toEqual([1, 2, 'closed']);
  });

  test('ends though its protocol and an observer throw', async () => {
    const broken = () => JSON.parse('{');
    const observer = definePlugin({
      type: 'my',
      name: 'spy',
      setup: (_, host) => host.observe({ started: broken, ended: (async () => broken()) as any }),
    });
    const running = await startOwn({ extensions: [observer], plugins: { my: { spy: {} } } });
    expect(await running.own.call('pay', { card: 'x', amount: 1 })).toMatchObject({ paid: 1 });
    running.own.run(running.own.receive(), {
      method: 'x',
      decode: () => 1,
      invoke: () => 1,
      respond: (_, call) => ((call.responseText = {} as any), broken()),
      fail: broken,
    });
    await line(running, 'a request could not be answered');
    await line(running, 'an observer failed');
    expect(await running.metric('berth_running_calls')).toBe(0);
  });
});

test("the manual's protocol decodes inside the pipeline, and its routes follow the methods", async () => {
  let names: string[] = [];
  let changed: () => Promise<boolean>;
  const source = defineSource('later', () => ({
    load: () => names.map((name) => ({ kind: 'method', name, run: () => name })),
    watch: (given) => void (changed = given),
  }));
  const { filter, seen } = witness();
  const { url, metric } = await start({
    extensions: [commands],
    service: { protocol: 'commands', tools: { crash: { enabled: false } } },
    classes: [Bank, source],
    register: (service) => service.filter(filter),
  });
  const socket = connect(Number(new URL(url).port), '127.0.0.1').setEncoding('utf8');
  const ask = async (command: string) => (
    socket.write(`${command}\n`),
    (await once(socket, 'data'))[0].trim()
  );

  expect(await ask('PAY {"card":"x","amount":2}')).toBe('OK {"card":"x","paid":2}');
  expect(await ask('PAY {')).toBe('ERR 1 "The arguments are not JSON."');
  expect(await ask('PING')).toMatch(/^ERR 12 /);
  expect(await ask('CRASH')).toBe('ERR 12 "No method is named \\"CRASH\\"."');
  names = ['ping'];
  await changed();
  expect(await ask('PING')).toBe('OK "ping"');
  expect(seen.map(({ outcome }) => outcome)).toEqual([0, 1, 12, 12, 0]);

  socket.write('HANG\n');
  await until(async () => (await metric('berth_running_calls')) === 1);
  socket.destroy();
  await until(() => seen.length === 6);
  expect(await metric('berth_call_duration_seconds_count', { code: 'trpc_161' })).toBe(1);
});

describe.each(['TCP', 'TLS'])("when a server stops, a user's protocol over %s", (transport) => {
  const SIZE = 16_000_000;

  /** A client that has been written a large answer, and has read none of it. */
  async function behind(max_close_wait_time: number) {
    const written = gate();
    const answer = (socket: Socket) => {
      socket.on('error', () => undefined).write(Buffer.alloc(SIZE));
      written.open();
    };
    const protocol = defineProtocol('own', ({ tls }) => ({
      server: tls ? createSecureServer(tls, answer) : createServer(answer),
    }));
    const pems = await generate([{ name: 'commonName', value: 'test' }], {
      keyType: 'ec',
      algorithm: 'sha256',
    });
    const folder = project({ cert: pems.cert, key: pems.private });
    const tls = transport === 'TLS' && { tls_cert: join(folder, 'cert'), tls_key: join(folder, 'key') };
    const { url, server } = await start({
      extensions: [protocol],
      service: { protocol: 'own', ...tls },
      server: { max_close_wait_time },
    });
    const address = { host: '127.0.0.1', port: Number(new URL(url).port) };
    const socket = tls ? connectSecurely({ ...address, rejectUnauthorized: false }) : connect(address);
    await written.opened;
    const received = async () => {
      let size = 0;
      socket.on('error', () => undefined).on('data', (chunk) => (size += chunk.length));
      await new Promise((resolve) => socket.on('close', resolve));
      return size;
    };
    return { server, received };
  }

  test('sends all that it has written', async () => {
    const { server, received } = await behind(20_000);
    const closing = server.close();
    await sleep(200);
    expect(await received()).toBe(SIZE);
    await closing;
  });

  test('does not wait beyond the limit for a client that reads nothing', async () => {
    const { server, received } = await behind(300);
    await server.close();
    expect(await received()).toBeLessThan(SIZE);
  });
});

describe('a method that leaves metadata which cannot be sent', () => {
  @Service({ name: 'Odd' })
  class Odd {
    @Tool()
    leave(_, ctx: Context) {
      ctx.metadata.query = Object.create(null);
      return {};
    }
  }

  test('gets error 999 over http', async () => {
    const { url } = await start({ service: { protocol: 'http' }, classes: [Odd] });
    const { status, headers } = await send(`${url}/Odd/leave`);
    expect([status, headers['trpc-func-ret']]).toEqual([500, '999']);
  });

  test('gets error 999 over trpc, on a connection that serves on', async () => {
    const { call } = await dial((await start({ service: { protocol: 'trpc' }, classes: [Odd] })).url);
    expect([(await call('/Odd/leave')).error.code, (await call('/Odd/leave')).error.code]).toEqual([
      999, 999,
    ]);
  });
});

test('a request is measured under the method that middleware gave it', async () => {
  const { url, metric } = await start({
    register: (service) => service.handle('/', (req, res) => ((req.method = 'DELETE'), res.end())),
  });
  await send(url, { method: 'POST' });
  expect(await metric('berth_http_request_duration_seconds_count', { method: 'DELETE' })).toBe(1);
});
