import { once } from 'node:events';
import { connect as dial, createServer as createNetServer } from 'node:net';
import { createInterface } from 'node:readline';
import { describe, expect, test } from '@jest/globals';
import { inject } from 'inversify';
import { definePlugin, defineProtocol, Service, Tool } from 'mcp-berth';
import { z } from 'zod';
import { gate, witness } from '../http/support.ts';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';

describe('plugins', () => {
  const plugin = (trail: string[], name: string, options: object = {}, lifecycle: object = {}) =>
    definePlugin({
      type: 'my',
      name,
      ...options,
      async setup() {
        trail.push(`setup ${name}`);
        return {
          start: () => void trail.push(`start ${name}`),
          close: () => void trail.push(`close ${name}`),
          ...lifecycle,
        };
      },
    });

  test('are set up dependencies first, only if configured, and closed in reverse though one fails', async () => {
    const trail: string[] = [];
    const { server, logText } = await start({
      extensions: [
        plugin(
          trail,
          'cache',
          { dependsOn: ['my-db'], after: ['my-unused'] },
          { close: () => Promise.reject(new Error('stuck lock')) },
        ),
        plugin(trail, 'api', { after: ['my-cache'] }),
        plugin(trail, 'db'),
        plugin(trail, 'unused'),
      ],
      plugins: { my: { api: null, cache: {}, db: {} } },
    });
    await server.close();
    expect(trail.join(', ')).toBe(
      'setup db, setup cache, setup api, start db, start cache, start api, close api, close db',
    );
    expect(logText()).toContain('stuck lock');
  });

  test('get their settings, and can add a filter and something to inject', async () => {
    @Service()
    class Greeter {
      constructor(@inject('greeting') private readonly greeting: string) {}
      @Tool()
      greet() {
        return this.greeting;
      }
    }
    const greeting = definePlugin<{ word: string }>({
      type: 'my',
      name: 'greeting',
      setup({ word }, host) {
        host.provide('greeting', word);
        host.addFilter('loud', async (ctx, _, next) => (ctx.name ? `${(await next()) as string}!` : next()));
      },
    });
    const { mcp } = await start({
      extensions: [greeting],
      plugins: { my: { greeting: { word: '你好' } } },
      service: { filter: ['loud'] },
      classes: [Greeter],
    });
    expect((await (await connect('2026', mcp)).callTool({ name: 'greet' })).content[0].text).toBe('你好!');
  });

  test.each<[string, object, object, RegExp]>([
    [
      'a missing dependency',
      { dependsOn: ['my-absent'] },
      {},
      /plugins\.my\.b: it depends on the plugin my-absent/,
    ],
    ['a dependency on itself', { dependsOn: ['my-b'] }, {}, /my-b -> my-b/],
    ['a failed start', {}, { start: () => Promise.reject(new Error('refused')) }, /start failed: refused/],
    ['a slow start', { timeout: 20 }, { start: () => new Promise(() => undefined) }, /longer than 20 ms/],
  ])('%s stops startup, and the others are closed', async (_, options, lifecycle, message) => {
    const trail: string[] = [];
    const extensions = [plugin(trail, 'a'), plugin(trail, 'b', options, lifecycle)];
    await expect(start({ extensions, plugins: { my: { a: {}, b: {} } } })).rejects.toThrow(message);
    expect(trail.at(-1)).toBe('close a');
  });

  test('a cycle is named', async () => {
    const extensions = [plugin([], 'a', { after: ['my-b'] }), plugin([], 'b', { dependsOn: ['my-a'] })];
    await expect(start({ extensions, plugins: { my: { a: {}, b: {} } } })).rejects.toThrow(
      'my-a -> my-b -> my-a',
    );
  });

  test('a setup that ends after its timeout is closed then', async () => {
    const slow = gate();
    let closed = false;
    const setup = () => slow.opened.then(() => ({ close: () => void (closed = true) }));
    const extensions = [definePlugin({ type: 'my', name: 'slow', timeout: 20, setup })];
    await expect(start({ extensions, plugins: { my: { slow: {} } } })).rejects.toThrow(
      'setup failed: it took longer than 20 ms',
    );
    slow.open();
    await until(() => closed);
  });
});

describe("a user's protocol", () => {
  const Text = z.object({ text: z.string() });

  @Service()
  class Words {
    @Tool({ input: Text })
    upper({ text }: z.infer<typeof Text>) {
      return text.toUpperCase();
    }
    @Tool()
    stuck() {
      return new Promise(() => undefined);
    }
  }

  const lines = defineProtocol('lines', (service) => ({
    server: createNetServer((socket) => {
      createInterface(socket).on('line', (request) => {
        const [method, text] = request.split(' ');
        void service
          .call(method, { text })
          .catch((error) => `error ${error.code}`)
          .then((answer) => socket.write(`${answer as string}\n`));
      });
    }),
  }));

  test('serves the same classes with filters, timeouts and metrics, and is closed with the server', async () => {
    const { filter, seen } = witness();
    const { url, metric, server } = await start({
      extensions: [lines],
      service: { protocol: 'lines', tools: { stuck: { timeout: 20 } } },
      classes: [Words],
      register: (service) => service.filter(filter),
    });
    expect(url).toMatch(/^lines:\/\/127\.0\.0\.1:\d+$/);
    const socket = dial(Number(new URL(url).port), '127.0.0.1').setEncoding('utf8');
    const answers: string[] = [];
    for (const request of ['upper abc', 'upper', 'stuck', 'absent']) {
      socket.write(`${request}\n`);
      answers.push((await once(socket, 'data'))[0]);
    }
    expect(answers.join('')).toBe('ABC\nerror 51\nerror 21\nerror 12\n');
    expect(seen.map(({ outcome }) => outcome)).toEqual([0, 51, 21]);
    expect(await metric('berth_call_duration_seconds_count', { route: '/Words/upper' })).toBe(2);
    await Promise.all([once(socket, 'close'), server.close()]);
  });

  test.each<[string, any]>([
    ['throws', () => JSON.parse('{')],
    ['returns nothing', () => undefined],
    ['cannot prepare', () => ({ prepare: () => Promise.reject(new Error('no')) })],
  ])('that %s is a mistake at its key', async (_, create) => {
    const starting = start({ extensions: [defineProtocol('mine', create)], service: { protocol: 'mine' } });
    await expect(starting).rejects.toThrow('server.service[0].protocol: the protocol "mine" cannot serve it');
  });
});
