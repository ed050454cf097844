import { once } from 'node:events';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, test } from '@jest/globals';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';

const post = (body: string) =>
  `POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: ${body.length}\r\n\r\n${body}`;

async function open(handler) {
  const server = await start({ register: (service) => service.handle('/echo', handler) });
  const socket = connect(Number(new URL(server.url).port), '127.0.0.1').on('error', () => undefined);
  await once(socket, 'connect');
  return { server, socket };
}

test('requests sent ahead are answered in order, and logged with their bodies', async () => {
  const { server, socket } = await open(async (req, res) => res.end(`<${await text(req)}>`));
  let received = '';
  socket.on('data', (chunk) => (received += chunk)).write(post('one') + post('two') + post('three'));
  await until(() => received.includes('<three>'));
  socket.destroy();

  expect(received.match(/<\w+>/g)).toEqual(['<one>', '<two>', '<three>']);
  const logged = () => server.lines().filter(({ M }) => M === 'request');
  await until(() => logged().length === 3);
  expect(logged().map(({ body }) => body)).toEqual(['one', 'two', 'three']);
});

test('a request does not run while the answer before it is unsent, and too many close the connection', async () => {
  let calls = 0;
  const { server, socket } = await open(() => calls++);
  socket.resume().write(post('x').repeat(200));
  await until(() => socket.destroyed);
  await until(async () => (await server.metric('berth_running_calls')) === 0);
  expect(calls).toBe(1);
});
