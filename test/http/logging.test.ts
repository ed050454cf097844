import { readdirSync, readFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { text as readAll } from 'node:stream/consumers';
import { expect, test } from '@jest/globals';
import { contextOf, Service, Tool, type HttpHandler } from 'mcp-berth';
import { z } from 'zod';
import { project } from '../support/berth.ts';
import { connect, WAYS } from '../support/clients.ts';
import { SERVICE, start, type Setup } from '../support/server.ts';
import { until } from '../support/until.ts';
import { gate, line, openStream, send } from './support.ts';

const echo: HttpHandler = (req, res) => req.pipe(res.setHeader('content-type', 'application/json'));
const serve = (handler: HttpHandler, setup: Setup = {}) =>
  start({ ...setup, register: (service) => service.handle('/', handler) });
const POST = { method: 'POST', headers: { 'content-type': 'application/json' } };

test("both directions and the handler's own lines are logged at info under one request id", async () => {
  const running = await serve(async (req, res) => {
    const body = await readAll(req);
    contextOf(req).logger.info('mine');
    res.writeHead(201, { 'Content-Type': 'text/plain' }).end(`got ${body}`);
  });
  const { headers } = await send(`${running.url}/?page=2`, POST, '{"a":1}');
  const common = { L: 'INFO', service: SERVICE, request_id: headers['x-request-id'] };
  expect(await line(running, 'request')).toMatchObject({
    ...common,
    method: 'POST',
    url: '/?page=2',
    headers: POST.headers,
    body: '{"a":1}',
  });
  expect(await line(running, 'mine')).toMatchObject(common);
  expect(await line(running, 'response')).toMatchObject({
    ...common,
    status: 201,
    headers: { 'content-type': 'text/plain' },
    body: 'got {"a":1}',
    duration_ms: expect.any(Number),
  });
  expect(await running.metric('berth_received_bytes_total')).toBe(7);
  expect(await running.metric('berth_sent_bytes_total')).toBe(11);
});

test('a body is logged although the handler never reads it, and is whole for one that reads it late', async () => {
  const ignoring = await serve((_, res) => res.end());
  await send(ignoring.url, POST, '{"a":1}');
  expect((await line(ignoring, 'request')).body).toBe('{"a":1}');

  const late = await serve((req, res, next) => void setTimeout(echo, 30, req, res, next));
  const body = JSON.stringify('a b '.repeat(250_000));
  expect((await send(late.url, POST, body)).text).toBe(body);
});

test('a body that is answered before it has arrived is logged with its true size', async () => {
  const running = await serve((_, res) => res.end());
  const sending = request(running.url, { method: 'POST', headers: { 'content-length': 1000 } });
  sending.on('error', () => undefined).write('the start');
  expect(await line(running, 'request')).toMatchObject({ body_size: 1000, truncated: true });
  sending.destroy();
});

test('each SSE event is sent and logged as it is written, however the writes are cut', async () => {
  const next = gate();
  const running = await serve(async (_, res) => {
    res.writeHead(200, { 'Content-Type': 'text/event-stream' });
    res.write(': keep-alive\n\nevent: a\ndata: one\n\n');
    await next.opened;
    const bytes = Buffer.from('data: {"city":"深圳","token":"marker-1"}\r\n\r\n');
    for (const byte of bytes) res.write(Uint8Array.of(byte));
    res.end();
  });
  const stream = await openStream(running.url);
  await until(() => stream.text.includes('data: one'));
  const first = await line(running, 'event');
  expect(first).toMatchObject({
    body: 'event: a\ndata: one',
    request_id: stream.response.headers.get('x-request-id'),
  });
  next.open();
  await line(running, 'response');
  const events = running.lines().filter(({ M }) => M === 'event');
  expect(events.map(({ body }) => body)).toEqual([first.body, expect.stringContaining('"city":"深圳"')]);
  expect(running.logText()).not.toContain('marker-1');
});

test('a long body is cut on a character boundary, with its true size', async () => {
  const running = await serve(echo, { service: { access_log: { max_body: 20 } } });
  await send(running.url, { method: 'POST' }, '深'.repeat(100));
  for (const direction of ['request', 'response'])
    expect(await line(running, direction)).toMatchObject({
      body: '深'.repeat(6),
      body_size: 300,
      truncated: true,
    });
});

test('the file can hide more, and turn the log off', async () => {
  const hiding = await serve(echo, { server: { access_log: { redact: ['phone'] } } });
  await send(`${hiding.url}/?phone=marker-1`, POST, '{"user":{"phone":"marker-2","city":"Paris"}}');
  expect((await line(hiding, 'response')).body).toContain('Paris');
  expect(hiding.logText()).not.toContain('marker');

  const silent = await serve(echo, { service: { access_log: { enabled: false } } });
  await send(silent.url, POST, '{}');
  await silent.server.close();
  expect(silent.lines().map(({ M }) => M)).toContain('stopped');
  expect(silent.lines().filter(({ request_id }) => request_id)).toEqual([]);
});

test.each(WAYS)(
  'no secret of a tool call over %s reaches the log, and the tool gets them all',
  async (way) => {
    @Service()
    class Vault {
      @Tool({ input: z.looseObject({}), redact: ['pin'] })
      keep(args: Record<string, unknown>) {
        return args;
      }
      @Tool()
      fail() {
        throw new Error('cannot reach redis://user:marker-7@db with marker-token-of-the-file');
      }
    }
    const running = await start({
      classes: [Vault],
      service: {
        filter: ['jsondebuglog'],
        auth: { tokens: [{ name: 'ci', token: 'marker-token-of-the-file' }] },
      },
    });
    const headers = {
      authorization: 'Bearer marker-token-of-the-file',
      'x-api-key': 'marker-1',
      cookie: 'a=marker-2',
    };
    const client = await connect(way, running.mcp, { headers });
    const args = {
      db: { password: 'marker-3' },
      pin: 'marker-4',
      nested: '{"apiKey":"marker-5"}',
      city: 'Paris',
    };
    expect(JSON.parse((await client.callTool({ name: 'keep', arguments: args })).content[0].text)).toEqual(
      args,
    );
    await client.callTool({ name: 'fail' });
    await send(`${running.url}/none?token=marker-6`);
    await client.close();
    await running.server.close();
    const mentions = running.lines().filter((entry) => JSON.stringify(entry).includes('Paris'));
    expect(mentions.map(({ M }) => M)).toEqual([
      'request',
      'server request',
      expect.stringMatching(/response|event/),
    ]);
    expect(running.logText().match(/.{40}marker-.{10}/g)).toBeNull();
  },
);

test('a file output has every line once the server has closed', async () => {
  const folder = project({});
  const output = { writer: 'file', writer_config: { log_path: folder, filename: 'access.log' } };
  const { url, server } = await serve(echo, { plugins: { log: { default: [output] } } });
  await send(url, POST, '{"city":"Paris"}');
  await server.close();
  expect(readdirSync(folder)).toEqual(['access.log']);
  expect(readFileSync(join(folder, 'access.log'), 'utf8')).toMatch(
    /\tINFO\trequest\t.*Paris.*\n.*\tINFO\tresponse\t.*Paris[^]*stopped/,
  );
});
