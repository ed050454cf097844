// A proxy must pass on each event, and each hang-up, as it happens.
import { once } from 'node:events';
import { describe, expect, test } from '@jest/globals';
import { Code, Context, Service, Tool } from 'mcp-berth';
import { connect, WAYS } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { announcement, behindNginx, call, GZIP, initialize } from './support.ts';

const LARGE = '文档 0123456789'.repeat(50_000);

/** `work` reports progress and then waits for the test, so a proxy that holds the report back blocks it for ever. */
function worker() {
  const done = new AbortController();
  const state = { signal: undefined as AbortSignal, runs: 0, finish: () => done.abort() };

  @Service()
  class Worker {
    @Tool()
    async work(_: object, ctx: Context) {
      state.runs++;
      state.signal = ctx.signal;
      ctx.progress(1, 2);
      await Promise.race([once(done.signal, 'abort'), once(ctx.signal, 'abort')]);
      return 'finished';
    }

    @Tool()
    large() {
      return LARGE;
    }
  }
  return { state, classes: [Worker] };
}

describe.each([
  ["nginx's default buffering", ''],
  ['gzip', GZIP],
])('through %s', (_, directives) => {
  test.each(WAYS)('a %s client hears of progress while the call runs', async (way) => {
    const { state, classes } = worker();
    const { url } = await behindNginx({ classes, directives });
    expect(await call(way, await connect(way, url), 'work', { onprogress: state.finish })).toBe('finished');
  });

  test.each(WAYS)('a %s client gets a large result whole', async (way) => {
    const { url } = await behindNginx({ ...worker(), directives });
    expect((await call(way, await connect(way, url), 'large')) === LARGE).toBe(true);
  });

  test.each(WAYS)('a %s client cancels a call', async (way) => {
    const { state, classes } = worker();
    const { url } = await behindNginx({ classes, directives });
    const cancel = new AbortController();
    const options = { signal: cancel.signal, onprogress: () => cancel.abort('changed my mind') };
    await expect(call(way, await connect(way, url), 'work', options)).rejects.toThrow('changed my mind');
    await until(() => state.signal.aborted);
  });
});

test('that gzip does compress, and streams ask caches to leave them alone', async () => {
  const { url } = await behindNginx({ ...worker(), directives: GZIP });
  expect((await initialize(url)).headers.get('content-encoding')).toBe('gzip');
  const { headers } = await announcement(url);
  expect(headers.get('content-encoding')).toBe('gzip');
  expect(headers.get('cache-control')).toBe('no-cache, no-transform');
});

test('an nginx told to ignore X-Accel-Buffering does hold events back', async () => {
  const { state, classes } = worker();
  const { url } = await behindNginx({
    classes,
    directives: `${GZIP} proxy_ignore_headers X-Accel-Buffering;`,
  });
  const options = { onprogress: state.finish, timeout: 1000 };
  await expect(call('2025', await connect('2025', url), 'work', options)).rejects.toThrow('timed out');
});

describe('when nginx dies during a call', () => {
  async function interrupt(way: '2025' | '2026') {
    const { state, classes } = worker();
    const { url, nginx, startProxy } = await behindNginx({ classes });
    let begun = false;
    const outcome = call(way, await connect(way, url), 'work', { onprogress: () => (begun = true) }).catch(
      String,
    );
    await until(() => begun);
    await nginx.close();
    return { state, outcome, startProxy };
  }

  test('a 2025 client resumes, and gets the result that came meanwhile', async () => {
    const { state, outcome, startProxy } = await interrupt('2025');
    state.finish();
    await startProxy();
    expect(await outcome).toBe('finished');
    expect(state.runs).toBe(1);
  });

  test("a 2026 client's call is cancelled", async () => {
    const { state } = await interrupt('2026');
    expect(await until(() => state.signal.reason)).toMatchObject({ code: Code.Cancelled });
  });
});
