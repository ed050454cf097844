import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { describe, expect, test } from '@jest/globals';
import compression from 'compression';
import express from 'express';
import { Context, contextOf, RpcError, Service, Tool, type NamedService } from 'mcp-berth';
import { z } from 'zod';
import { connect, WAYS } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { gate, line, send, witness } from './support.ts';

const JSON_POST = { method: 'POST', headers: { 'content-type': 'application/json' } };

describe.each([
  ['router', () => express.Router()],
  ['app', () => express()],
])('an express %s', (_, make) => {
  async function serve() {
    const { filter, seen } = witness();
    const routes: express.Router = make();
    routes.use(express.json());
    routes.get('/orders/:id', (req, res) => res.json({ id: req.params.id, page: req.query.page }));
    routes.post('/echo', (req, res) => res.json(req.body));
    routes.get('/refuse', () => Promise.reject(new RpcError(41, 'sign in')));
    routes.get('/break', () => {
      throw new Error('secret detail');
    });
    return { ...(await start({ register: (service) => service.filter(filter).use('/api', routes) })), seen };
  }

  test('serves its routes, which are measured by their pattern', async () => {
    const { url, metric } = await serve();
    expect((await send(`${url}/api/orders/7?page=2`)).text).toBe('{"id":"7","page":"2"}');
    await send(`${url}/api/orders/8`);
    expect(await metric('berth_http_request_duration_seconds_count', { route: '/api/orders/:id' })).toBe(2);
  });

  test("fails in tRPC's way, with no page of HTML", async () => {
    const { url, seen } = await serve();
    const answers = [
      await send(`${url}/api/refuse`),
      await send(`${url}/api/break`),
      await send(`${url}/api/none`),
      await send(`${url}/api/orders/%E0`),
      await send(`${url}/api/echo`, JSON_POST, '{"password":"hunter2'),
      await send(`${url}/api/echo`, JSON_POST, JSON.stringify(['a'.repeat(200_000)])),
    ];
    expect(answers.map(({ status }) => status)).toEqual([401, 500, 404, 400, 400, 413]);
    expect(answers.map(({ text }) => text).join('')).toBe('');
    expect(JSON.stringify(answers)).not.toMatch(/secret detail|hunter2/);
    expect(seen.map(({ outcome }) => outcome)).toEqual([41, 'secret detail', 12, 1, 1, 1]);
  });

  test('reads a body that the log shows too', async () => {
    const running = await serve();
    expect((await send(`${running.url}/api/echo`, JSON_POST, '{"city":"深圳"}')).text).toBe(
      '{"city":"深圳"}',
    );
    expect(await line(running, 'request')).toMatchObject({ url: '/api/echo', body: '{"city":"深圳"}' });
  });
});

test('an exact path comes before the catch-all, and may be Chinese', async () => {
  const { url } = await start({
    register: (service) =>
      service
        .use('/商店', (_, res) => res.end('prefix'))
        .use((_, res) => res.end('any'))
        .handle('/订单', (_, res) => res.end('exact')),
  });
  const texts = ['/订单?a=1', '/订单/1', '/商店/1'].map(async (path) => (await send(url + path)).text);
  expect(await Promise.all(texts)).toEqual(['exact', 'any', 'prefix']);
});

test("a user's error middleware answers first", async () => {
  const onError: any = (error, _req, res, _next) => res.status(418).send(error.message);
  const { url } = await start({ register: (service) => service.use(() => new Error('tea')).use(onError) });
  expect(await send(url)).toMatchObject({ status: 418, text: 'tea' });
});

test('compression works, on failures too, and the log gets no binary noise', async () => {
  const app = express().use(compression());
  app.get('/big', (_, res) => res.type('text').send('word '.repeat(2000)));
  app.get('/break', (_, res) => {
    res.type('text').write('half '.repeat(2000));
    throw new Error('broke');
  });
  const running = await start({ register: (service) => service.use(app) });
  const response = await fetch(`${running.url}/big`);
  expect(response.headers.get('content-encoding')).toBe('gzip');
  expect(await response.text()).toBe('word '.repeat(2000));
  expect((await line(running, 'response')).body).toMatch(/^[ -~]*gzip[ -~]*$/);
  expect(await (await fetch(`${running.url}/break`)).text()).toBe('half '.repeat(2000));
});

test('ownCalls skips filters and the timeout below its prefix alone, and is still logged and measured', async () => {
  const { filter, seen } = witness();
  const running = await start({
    service: { timeout: 20 },
    register: (service) =>
      service
        .filter(filter)
        .use('/own', (_, res) => void setTimeout(() => res.end('own'), 80), { ownCalls: true })
        .use(() => undefined),
  });
  expect((await send(`${running.url}/own/1`)).text).toBe('own');
  expect((await send(`${running.url}/owner`)).status).toBe(504);
  expect(seen).toEqual([{ method: '/owner', outcome: 21 }]);
  expect((await line(running, 'response', { status: 200 })).body).toBe('own');
  expect(await running.metric('berth_http_request_duration_seconds_count', { route: '/own/*' })).toBe(1);
});

test('a handler with ownCalls is signed in, has its errors mapped, and has no context', async () => {
  const running = await start({
    service: { auth: { tokens: [{ name: 'ci', token: 'a-token-of-enough-length' }] } },
    register: (service) => service.handle('/', (req) => contextOf(req), { ownCalls: true }),
  });
  expect((await send(running.url)).status).toBe(401);
  const headers = { authorization: 'Bearer a-token-of-enough-length' };
  expect((await send(running.url, { headers })).headers['trpc-func-ret']).toBe('999');
  expect((await line(running, 'request failed')).S).toContain('not a call');
});

describe('mcpHandler()', () => {
  const Text = z.object({ text: z.string() });
  let heard = gate();

  @Service()
  class Echo {
    @Tool({ input: Text })
    echo({ text }: z.infer<typeof Text>) {
      return text;
    }
    @Tool()
    async steps(_: object, ctx: Context) {
      ctx.progress(1);
      await heard.opened;
      return 'done';
    }
    @Tool()
    stuck() {
      return new Promise(() => undefined);
    }
  }

  function appOf(service: NamedService, path: string, parses: boolean) {
    const app = express().use(compression({ threshold: 0 }));
    if (parses) app.use(express.json({ limit: '1mb' }));
    return app.use(path, service.mcpHandler()).get('/hello', (_, res) => res.send('hi'));
  }

  describe.each([
    ['inside', true],
    ['inside', false],
    ['outside', true],
    ['outside', false],
  ])('%s the service, express.json() %p', (where, parses) => {
    test.each(WAYS)('serves %s, streams through compression, and filters each call once', async (way) => {
      const { filter, seen } = witness();
      let app!: express.Express;
      const running = await start({
        service: { mcp: { path: '/ai/mcp' } },
        classes: [Echo],
        register(service) {
          app = appOf(service.filter(filter), '/ai/mcp', parses);
          if (where === 'inside') service.use(app);
        },
      });
      const own = app.listen(0, '127.0.0.1').unref();
      await once(own, 'listening');
      try {
        const url =
          where === 'inside' ? running.url : `http://127.0.0.1:${(own.address() as AddressInfo).port}`;
        const client = await connect(way, `${url}/ai/mcp`);
        const text = 'x '.repeat(100_000);
        expect((await client.callTool({ name: 'echo', arguments: { text } })).content[0].text).toBe(text);

        heard = gate();
        const options = [...(way === '2026' ? [] : [undefined]), { onprogress: heard.open }];
        expect((await client.callTool({ name: 'steps' }, ...options)).content[0].text).toBe('done');

        expect((await send(`${url}/hello`)).text).toBe('hi');
        const methods = seen.map(({ method }) => method);
        expect(methods.filter((method) => method === 'tools/call')).toHaveLength(2);
        expect(methods.filter((method) => method.startsWith('/'))).toEqual(
          where === 'inside' ? ['/hello'] : [],
        );
        await until(() => running.lines().find(({ M, body }) => M === 'request' && body?.includes('x x x')));
        expect(
          await running.metric('berth_http_request_duration_seconds_count', {
            route: way === 'sse' ? '/ai/mcp/message' : '/ai/mcp',
          }),
        ).toBeGreaterThan(1);
        await client.close();
      } finally {
        own.close().closeAllConnections();
      }
    });
  });

  test('mounted away from mcp.path, a call is still timed and counted once', async () => {
    const { url } = await start({
      service: { timeout: 600, max_calls: 1 },
      classes: [Echo],
      register: (service) => service.use(appOf(service, '/elsewhere', false)),
    });
    const result = await (await connect('2026', `${url}/elsewhere`)).callTool({ name: 'stuck' });
    expect(result).toMatchObject({
      isError: true,
      content: [{ text: expect.stringContaining('timed out') }],
    });
  });
});
