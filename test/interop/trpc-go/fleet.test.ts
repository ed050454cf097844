// Our server and client against tRPC-Go's, live. With TRPC_GO_RECORD=1 the bytes replace test/rpc/trpc-go-calls.json.
import { writeFileSync } from 'node:fs';
import { connect as connectTcp } from 'node:net';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { callPeer, expectedOf, listen, queryOutcome, servePeer } from '../../rpc/fleet.ts';
import { afterTest, portOf } from '../../rpc/support.ts';
import { connect, WAYS } from '../../support/clients.ts';
import { start } from '../../support/server.ts';
import { until } from '../../support/until.ts';
import { FLEET_CASES, QUERIES } from './cases.ts';
import { callFromGo, PEER_BINARY, PEER_PROTO, serveFromGo } from './peer.ts';
import { EVERYTHING } from './samples.ts';

const TRACEPARENT = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';
const at = (port: number) => `ip://127.0.0.1:${port}`;

(PEER_BINARY ? describe : describe.skip)('a fleet with tRPC-Go, given TRPC_GO_PEER', () => {
  const recorded = { fromGo: {}, toGo: {}, queries: {} };
  let go: Awaited<ReturnType<typeof serveFromGo>>;
  let caller: ReturnType<typeof callFromGo>;

  beforeAll(async () => {
    go = await serveFromGo();
    caller = callFromGo();
  });

  afterAll(async () => {
    await Promise.all([caller.stop(), go.stop()]);
    if (!process.env.TRPC_GO_RECORD) return;
    const file = new URL('../../rpc/trpc-go-calls.json', import.meta.url);
    writeFileSync(file, `${JSON.stringify(recorded, null, 2)}\n`);
  });

  /** Passes bytes to and from the Go server, and keeps them. */
  async function tap(protocol: string) {
    const [sent, received] = [[], []];
    const port = await listen((socket) => {
      const onward = connectTcp(go.ports[protocol], '127.0.0.1');
      afterTest(() => onward.destroy());
      socket.on('data', (chunk) => sent.push(chunk)).pipe(onward);
      onward.on('data', (chunk) => received.push(chunk)).pipe(socket);
    });
    const bytes = () => ({
      request: Buffer.concat(sent).toString('base64'),
      response: Buffer.concat(received).toString('base64'),
    });
    return { port, bytes };
  }

  test.each(FLEET_CASES)(
    'Go gets from us what it gets from Go, over $name',
    async ({ name, protocol, call }) => {
      const { port, bytes } = await tap(protocol);
      const theirs = await caller.call({ ...call, protocol, target: at(port) });
      recorded.fromGo[name] = bytes();
      const ours = await caller.call({
        ...call,
        protocol,
        target: at(portOf((await servePeer(protocol)).url)),
      });
      if (call.method === 'Inspect') {
        expect(ours.body.timeout_ms).toBeGreaterThan(0);
        for (const outcome of [ours, theirs]) {
          const { text, metadata, attachment } = outcome.body;
          outcome.body = { text, metadata, attachment };
        }
      }
      expect(ours).toEqual(theirs);
      expect(ours.error?.code).toBe((call.body as { code?: number }).code);
    },
  );

  test.each(FLEET_CASES)('we call Go over $name', async ({ name, protocol, call }) => {
    const { port, bytes } = await tap(protocol);
    expect(await callPeer(protocol, port, call)).toMatchObject(expectedOf(protocol, call));
    recorded.toGo[name] = bytes();
  });

  test.each(QUERIES)('we read the query "%s" as Go does', async (query) => {
    const theirs = await queryOutcome(`http://127.0.0.1:${go.ports.http}/berth.interop.Plain/Query?${query}`);
    recorded.queries[query] = theirs;
    const { url } = await servePeer('http');
    expect(await queryOutcome(`${url}/berth.interop.Peer/Echo?${query}`)).toEqual(theirs);
  });

  test('one-way calls arrive in both directions, and Go’s stream is refused', async () => {
    const to = { protocol: 'trpc', target: at(portOf((await servePeer('trpc')).url)) } as const;
    const call = { method: 'Inspect', body: { text: 'no answer' }, oneWay: true };
    expect((await caller.call({ ...to, ...call })).error).toBeUndefined();
    await until(async () => (await caller.call({ ...to, method: 'Last' })).body.text === 'no answer');
    expect(await callPeer('trpc', go.ports.trpc, call)).toEqual({ body: undefined });
    await until(
      async () => (await callPeer('trpc', go.ports.trpc, { method: 'Last' })).body.text === 'no answer',
    );
    expect((await caller.call({ ...to, method: 'Watch', stream: true })).error.code).toBe(12);
  });

  describe.each(['trpc', 'http'] as const)('over %s', (protocol) => {
    const nap = { method: 'Sleep', body: { ms: 5000 } };

    test('each side times out', async () => {
      const target = at(portOf((await servePeer(protocol, { timeout: 300 })).url));
      expect((await caller.call({ ...nap, protocol, target })).error).toMatchObject({ type: 3, code: 21 });
      // Go's own timer and our answer to the same deadline race.
      expect([24, 101]).toContain((await caller.call({ ...nap, protocol, target, timeout: 50 })).error.code);
      const { error } = await callPeer(protocol, go.ports[protocol], { ...nap, timeout: 50 });
      expect(error).toMatchObject({ type: 'framework', code: 101 });
    });

    test('Go signs in with metadata', async () => {
      const token = 'a-long-enough-token-1234567890';
      const { url } = await servePeer(protocol, { auth: { tokens: [{ name: 'go', token }] } });
      const call = { protocol, target: at(portOf(url)), method: 'Inspect', body: { text: 'hi' } };
      expect((await caller.call(call)).error).toMatchObject({ type: 3, code: 41 });
      const { body } = await caller.call({ ...call, metadata: { authorization: `Bearer ${token}` } });
      expect([body.text, body.metadata]).toEqual(['hi', {}]);
    });

    test.each(WAYS)('an MCP client (%s) calls Go methods that YAML alone exposes', async (way) => {
      const token = 'a-long-enough-token-1234567890';
      const { mcp } = await start({
        text: `
server:
  service:
    - name: trpc.test.fleet.Mcp
      ip: 127.0.0.1
      protocol: http_no_protocol
      timeout: 20000
      auth: { tokens: [{ name: model, token: ${token} }] }
      mcp:
        expose:
          - backend: berth.interop.Peer
            methods: [{ method: Echo }, { method: Fail }, { method: Inspect, name: inspect }]
client:
  service:
    - name: berth.interop.Peer
      protocol: ${protocol}
      target: ${at(go.ports[protocol])}
      proto: [${JSON.stringify(PEER_PROTO)}]
`,
      });
      const client = await connect(way, mcp, { headers: { authorization: `Bearer ${token}` } });
      expect((await client.listTools()).tools.map(({ name }) => name)).toEqual(['Echo', 'Fail', 'inspect']);
      const result = async (name: string, args: object, _meta?: object) =>
        JSON.parse((await client.callTool({ name, arguments: args, _meta })).content[0].text);

      const everything = { ...EVERYTHING, precise: 0.25, palette: ['RED'] };
      expect(await result('Echo', everything)).toEqual(everything);
      const seen = await result('inspect', {}, { traceparent: TRACEPARENT });
      expect(seen).toMatchObject({ caller: 'trpc.test.fleet.Mcp' });
      expect(seen.metadata).toEqual({ traceparent: btoa(TRACEPARENT) });
      expect(seen.timeout_ms).toBeGreaterThan(0);
      expect(seen.timeout_ms).toBeLessThanOrEqual(20_000);
      expect(
        await client.callTool({ name: 'Fail', arguments: { code: 10001, message: '没有 stock' } }),
      ).toMatchObject({
        isError: true,
        content: [{ text: expect.stringContaining('没有 stock') }],
      });
    });
  });
});
