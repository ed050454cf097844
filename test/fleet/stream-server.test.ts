// trpc streams as a server sends and takes them, seen from a bare connection.
import { gunzipSync, gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import { frameworkError } from '../../framework/errors/rpc-error.ts';
import { decodeResponse } from '../../framework/transport/trpc/response-frame.ts';
import * as wire from '../../framework/transport/trpc/stream-frame.ts';
import { requestFrame } from '../rpc/support.ts';
import { until } from '../support/until.ts';
import {
  Close,
  Data,
  dataFrame,
  dialFeed,
  FEED,
  Feedback,
  Init,
  initFrame,
  serveFeed,
  settled,
  upTo,
} from './stream-feed.ts';

const { encodeClose, encodeData, encodeFeedback } = wire;
const ENDLESS = { count: 1e9, size: 1000 };
const pad = 'x'.repeat(1000);
const count = (id: number, plan: object, more = {}) => [
  initFrame(id, 'Count', more),
  dataFrame(id, plan),
  encodeClose(id),
];
const held = (id: number, more = {}) => [initFrame(id, 'Sum', more), dataFrame(id, { hold: true })];
const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

async function connected(service?: object, server?: object) {
  const served = await serveFeed(service, server);
  return { ...served, peer: await dialFeed(served.port, true) };
}

describe('replies', () => {
  test('stop at the caller’s window, overshoot it once, and go on by as much as it returns', async () => {
    const { peer, state } = await connected();
    peer.write(...count(1, ENDLESS, { window: 2500 }));
    expect(await settled(() => state.sent)).toBe(3);
    peer.write(encodeFeedback(1, 500));
    expect(await peer.status()).toEqual({ count: 3, sum: 1 });
    peer.write(encodeFeedback(1, 2000), ...count(2, { count: 0 }));
    expect((await peer.outcome(2)).error).toBeUndefined();
    await until(() => peer.replies(1).length === 5);
    expect(await settled(() => state.sent)).toBe(5);
  });

  test.each([0, 0xffffffff])('wait for the socket when the window is %d', async (window) => {
    const { peer, state } = await connected();
    peer.socket.pause();
    peer.write(...count(1, { count: 400, size: 100_000 }, { window }));
    expect(await settled(() => state.sent)).toBeLessThan(200);
    peer.socket.resume();
    await until(() => peer.endOf(1));
    expect(peer.of(1, Data)).toHaveLength(400);
  });

  test.each([
    ['as they were sent', (packed: Buffer) => packed.length],
    ['after decompression, as tRPC-Go does', (packed: Buffer) => gunzipSync(packed).length],
  ])('are held back for a caller that counts them %s', async (_, sizeOf) => {
    const { peer, state } = await connected();
    const plan = gzipSync(JSON.stringify({ count: 1e9, size: 300 }));
    peer.write(initFrame(1, 'Count', { window: 2000, compression: 1 }), encodeData(1, plan));
    const sizes = () => peer.of(1, Data).map((frame) => sizeOf(wire.payloadOf(frame)));
    await settled(() => state.sent);
    let [returned, owed] = [0, 0];
    for (const size of sizes()) {
      if ((owed += size) < 500) continue;
      peer.write(encodeFeedback(1, owed));
      [returned, owed] = [returned + owed, 0];
    }
    await until(() => sum(sizes()) - returned >= 2000);
    await settled(() => state.sent);
    expect(sum(sizes().slice(0, -1)) - returned).toBeLessThan(2000);
  });

  test('one that is too large for a frame is error 2', async () => {
    const { peer } = await connected();
    peer.write(...count(1, { count: 1, size: 11 << 20 }));
    expect(await peer.outcome(1)).toMatchObject({ replies: [], error: { code: 2, type: 'callee' } });
  });
});

describe('requests', () => {
  test('return room only as the method takes them', async () => {
    const { peer, state, release } = await connected();
    peer.write(...held(1), ...upTo(64).map((n) => dataFrame(1, { n, pad })));
    await until(() => state.taken);
    await peer.status();
    expect(peer.of(1, Feedback)).toEqual([]);
    release();
    const returns = () => peer.of(1, Feedback).map((frame) => wire.decodeFeedback(frame, 1));
    await until(() => state.taken === 65 && sum(returns()) >= 3 * 16_383);
    expect(Math.max(...returns()) >> 11).toBe(8);
    peer.write(encodeClose(1));
    expect((await peer.outcome(1)).replies).toEqual([{ count: 65, sum: 2080 }]);
  });

  test('may overshoot the window by one of any size, and empty ones take no memory', async () => {
    const { peer, state, release, metric } = await connected();
    peer.write(...held(1), ...Array(20_000).fill(encodeData(1, Buffer.alloc(0))));
    await until(() => state.taken);
    await peer.status();
    expect(await metric('berth_request_bytes')).toBeLessThan(1000);
    peer.write(dataFrame(1, { n: 7, pad: pad.repeat(2000) }), encodeClose(1));
    await peer.status();
    expect(await metric('berth_request_bytes')).toBeGreaterThan(2_000_000);
    release();
    expect((await peer.outcome(1)).replies).toEqual([{ count: 20_002, sum: 7 }]);
    await until(async () => (await metric('berth_request_bytes')) === 0);
  });

  test('far beyond the window end their stream alone', async () => {
    const { peer, state } = await connected();
    peer.write(...held(1), ...held(2), ...upTo(1100).map(() => dataFrame(1, { pad })));
    expect((await peer.outcome(1)).error).toMatchObject({
      code: 1,
      message: expect.stringContaining('its window'),
    });
    await peer.status();
    expect(peer.endOf(2)).toBeUndefined();
    expect(state.completed).toBe(0);
  });

  test('of a caller with no flow control are held back by TCP, and none is lost', async () => {
    const { peer, release, metric } = await connected();
    peer.write(
      ...held(1, { window: 0 }),
      ...upTo(100).map((n) => dataFrame(1, { n, pad: pad.repeat(100) })),
      encodeClose(1),
    );
    expect(await settled(() => metric('berth_request_bytes'))).toBeLessThan(3_000_000);
    release();
    expect((await peer.outcome(1)).replies).toEqual([{ count: 101, sum: 5050 }]);
  });

  test('that wait count against max_request_bytes', async () => {
    const { peer, metric, state } = await connected({}, { max_request_bytes: '1MiB' });
    for (const id of upTo(20)) {
      peer.write(...held(id), ...upTo(60).map(() => dataFrame(id, { pad })));
      // A stream that is not yet admitted when the memory fills is refused, whichever came first.
      await until(() => state.taken);
    }
    const refused = await until(() => upTo(20).map(peer.endOf).find(Boolean));
    expect(refused.error).toMatchObject({ code: 22, message: expect.stringContaining('max_request_bytes') });
    expect(peer.endOf(1)).toBeUndefined();
    peer.socket.destroy();
    await until(async () => (await metric('berth_request_bytes')) < 20_000);
  });
});

describe('a stream ends alone', () => {
  const withKind = (frame: Buffer, kind: number) => frame.fill(kind, 3, 4);
  const garbage = (id: number, kind: number) => withKind(encodeData(id, Buffer.of(0xff)), kind);
  const big = new Map([['k', 'x'.repeat(70_000)]]);
  test.each([
    ['an unknown method', [initFrame(5, 'Nope')], 12, /No method/],
    ['a unary method', [initFrame(5, 'Status')], 12, /is a unary RPC/],
    ['an unknown compression', [initFrame(5, 'Echo', { compression: 77 })], 1, /compression 77/],
    ['an INIT that cannot be read', [garbage(5, Init)], 1, /Cannot read the frame/],
    ['an INIT over 64 KiB', [withKind(encodeData(5, Buffer.from(big.get('k'))), Init)], 1, /over 65535/],
    ['an id that is in use', [initFrame(5, 'Echo'), initFrame(5, 'Echo')], 1, /open already/],
    ['an id that was never opened', [dataFrame(5, {})], 1, /no stream has the id 5/],
    ['an unknown kind', [initFrame(5, 'Echo'), garbage(5, 9)], 1, /kind 9/],
    ['a FEEDBACK that cannot be read', [initFrame(5, 'Echo'), garbage(5, Feedback)], 1, /Cannot read/],
    ['a CLOSE that cannot be read', [initFrame(5, 'Sum'), garbage(5, Close)], 1, /Cannot read/],
    ['a request that cannot be decoded', [initFrame(5, 'Echo'), garbage(5, Data)], 1, /Cannot decode/],
    ['a request that is not gzip', [initFrame(5, 'Echo', { compression: 1 }), dataFrame(5, {})], 1, /gzip/],
    [
      'a request over max_body_size',
      [initFrame(5, 'Echo'), dataFrame(5, pad.repeat(300))],
      1,
      /max_body_size/,
    ],
    ['a request after the end', [...held(5), encodeClose(5), dataFrame(5, {})], 1, /after the end/],
    ['a second request', [initFrame(5, 'Count'), dataFrame(5, ENDLESS), dataFrame(5, {})], 1, /one request/],
    ['no request', [initFrame(5, 'Count'), encodeClose(5)], 1, /before its request/],
  ])('after %s', async (_, frames, code, message) => {
    const { peer } = await connected({ max_body_size: 100_000 });
    peer.write(initFrame(1, 'Echo'), ...frames, dataFrame(1, { n: 1 }));
    expect((await peer.outcome(5)).error).toMatchObject({
      code,
      type: 'callee',
      message: expect.stringMatching(message),
    });
    const before = peer.of(5, Close).length;
    peer.write(encodeFeedback(5, 1), encodeClose(1));
    expect(await peer.outcome(1)).toMatchObject({ replies: [{ n: 1 }], error: undefined });
    await peer.status();
    expect(peer.of(5, Close)).toHaveLength(before);
  });

  test('when its caller resets it, and is not answered', async () => {
    const { peer, state } = await connected();
    peer.write(...count(1, ENDLESS, { window: 1 }), initFrame(2, 'Sum'));
    await until(() => state.running === 2);
    peer.write(...[1, 2].map((id) => encodeClose(id, frameworkError(161, 'enough'))));
    await until(() => state.running === 0);
    expect(state.calls.map(({ signal }) => signal.reason.code)).toEqual([161, 161]);
    expect(state.completed).toBe(0);
    peer.write(...count(1, { count: 0 }));
    expect((await peer.outcome(1)).error).toBeUndefined();
    expect(peer.endOf(2)).toBeUndefined();
  });

  test('when its connection has too many', async () => {
    const { peer } = await connected({ max_wait: -1 }, { access_log: { enabled: false } });
    peer.write(...upTo(4097).map((id) => initFrame(id, 'Count')));
    expect((await peer.outcome(4097)).error).toMatchObject({
      code: 22,
      message: expect.stringContaining('4096'),
    });
    peer.write(dataFrame(4096, { count: 1 }));
    expect((await peer.outcome(4096)).replies).toHaveLength(1);
  });
});

describe('a connection', () => {
  test('that closes cancels its streams, and their requests do not look complete', async () => {
    const { peer, state } = await connected();
    peer.write(...count(1, ENDLESS), initFrame(2, 'Sum'), dataFrame(2, { n: 1 }));
    await until(() => state.running === 2);
    peer.socket.destroy();
    await until(() => state.running === 0);
    expect(state.completed).toBe(0);
  });

  test('that closes cancels a stream which has nothing to send', async () => {
    const { peer, state } = await connected();
    peer.write(...held(1), encodeClose(1));
    await until(() => state.taken && peer.of(1, Init).length);
    peer.socket.destroy();
    expect(await until(() => state.calls[0].signal.reason)).toMatchObject({ code: 161 });
  });

  test('that is half-closed gets the answers that need nothing more from it', async () => {
    const { peer, state, release } = await connected();
    peer.write(...held(1), encodeClose(1), initFrame(2, 'Sum'), ...count(3, ENDLESS, { window: 1 }));
    await until(() => state.running === 3);
    peer.socket.end(requestFrame(`/${FEED}/Status`));
    expect((await peer.outcome(2)).error.code).toBe(161);
    expect((await peer.outcome(3)).error.code).toBe(161);
    await until(() => peer.of(1, Feedback).length === 2);
    release();
    expect(await peer.outcome(1)).toMatchObject({ replies: [{ count: 1, sum: 0 }], error: undefined });
    expect(decodeResponse(peer.frames.find((frame) => frame[2] === 0)).error).toBeUndefined();
    await peer.closed;
  });

  test('that stops making sense ends its streams, and says why', async () => {
    const { peer } = await connected();
    peer.write(initFrame(1, 'Echo'), Buffer.from('GET / HTTP/1.1\r\n\r\n'));
    expect((await peer.outcome(1)).error.message).toContain('not the trpc protocol');
    await until(() => peer.socket.readableEnded);
  });

  test('is not idle while it has a stream', async () => {
    const { peer } = await connected({ idletime: 100, stream_idletime: 500 });
    peer.write(initFrame(1, 'Echo'));
    expect((await peer.outcome(1)).error.message).toContain('stream_idletime');
    await until(() => peer.socket.readableEnded);
  });

  test('finishes its streams in a drain, and is refused new ones', async () => {
    const { peer, state, server } = await connected();
    peer.write(initFrame(1, 'Echo'));
    await until(() => state.running);
    const closing = server.close();
    let id = 1;
    await until(async () => (peer.write(...count(++id, {})), (await peer.outcome(id)).error?.code === 22));
    peer.write(dataFrame(1, { n: 1 }), encodeClose(1));
    expect(await peer.outcome(1)).toMatchObject({ replies: [{ n: 1 }], error: undefined });
    peer.socket.end();
    await closing;
  });
});

test('the token travels in the INIT, and is not echoed', async () => {
  const token = 'a-token-of-some-length';
  const { peer, state } = await connected({ auth: { tokens: [{ name: 'ci', token }] } });
  const metadata = new Map([['Authorization', `Bearer ${token}`]]);
  peer.write(...count(1, { count: 1 }), ...count(2, { count: 1 }, { metadata }));
  expect((await peer.outcome(1)).error.code).toBe(41);
  expect([...(await peer.outcome(2)).metadata.keys()]).toEqual(['greeted']);
  expect(state.calls.map(({ caller }) => caller.id)).toEqual(['ci']);
});
