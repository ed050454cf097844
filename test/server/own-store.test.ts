// A store from a user's plugin serves as the built-in Redis one does.
import { Agent } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { Service, Tool } from 'mcp-berth';
import { MemoryStore } from '../../framework/store/memory-store.ts';
import { line, send } from '../http/support.ts';
import { call, peer, post } from '../mcp/wire.ts';
import { start, withStore, type Setup } from '../support/server.ts';

@Service()
class Clock {
  @Tool()
  tick() {
    return 'tock';
  }
}

test('a session that one server opened goes on at another with the same store', async () => {
  const setup = { classes: [Clock], ...withStore(new MemoryStore()) };
  const [opener, other, alone] = [await start(setup), await start(setup), await start({ classes: [Clock] })];
  const { headers } = await peer(opener.mcp);
  expect((await post(other.mcp, call('tick'), headers)).said).toBe('tock');
  expect((await post(alone.mcp, call('tick'), headers)).status).toBe(404);
});

test('its health is reported, and it is closed once', async () => {
  let closed = 0;
  const store = Object.assign(new MemoryStore(), { close: async () => void (closed += 1) });
  const { server, metric } = await start(withStore(store));
  expect(await metric('berth_store_up')).toBe(1);
  Object.assign(store, { healthy: false });
  expect(await metric('berth_store_up')).toBe(0);
  await server.close();
  expect(closed).toBe(1);
});

test.each<[string, Setup, string]>([
  ['with a shared store answers', withStore(new MemoryStore()), 'pong'],
  ['that runs alone refuses', {}, 'ECONNREFUSED'],
])('a stopping server %s one more request from an idle connection', async (_, setup, outcome) => {
  const running = await start({
    ...setup,
    register: (service) => service.handle('/ping', (_, res) => res.end('pong')),
  });
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  const ping = () =>
    send(`${running.url}/ping`, { agent }).then(
      ({ text }) => text,
      ({ code }) => code,
    );
  await ping();
  const closing = running.server.close();
  await line(running, 'stopping');
  await sleep(300);
  expect(await ping()).toBe(outcome);
  await closing;
});
