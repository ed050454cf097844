// Replays what tRPC-Go sent and answered in test/interop/trpc-go/fleet.test.ts, against our server and our client.
import { readFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { expect, test } from '@jest/globals';
import { readBody } from '../../framework/codec/body.ts';
import { decompress } from '../../framework/codec/compression.ts';
import { loadProtos } from '../../framework/codec/protobuf/load-protos.ts';
import { decodeRequest } from '../../framework/transport/trpc/request-frame.ts';
import { decodeResponse } from '../../framework/transport/trpc/response-frame.ts';
import { FLEET_CASES, QUERIES } from '../interop/trpc-go/cases.ts';
import { callPeer, expectedOf, listen, queryOutcome, servePeer } from './fleet.ts';
import { afterTest, PEER_PROTO, portOf } from './support.ts';

const recorded = JSON.parse(readFileSync(new URL('trpc-go-calls.json', import.meta.url), 'utf8'));
const { methods } = (await loadProtos([PEER_PROTO])).services.get('berth.interop.Peer');
const bytes = (base64: string) => Buffer.from(base64, 'base64');

function splitHttp(message: Buffer) {
  const end = message.indexOf('\r\n\r\n');
  const [first, ...lines] = message.toString('utf8', 0, end).split('\r\n');
  const pairs = lines.map((line) => /^(.*?): ?(.*)$/.exec(line));
  const headers = Object.fromEntries(pairs.map(([, name, value]) => [name.toLowerCase(), value]));
  return { first, headers, body: message.subarray(end + 4) };
}

/** The next whole frame or HTTP message. */
function receive(protocol: string, socket: Socket) {
  let all = Buffer.alloc(0);
  const isWhole = () => {
    if (protocol === 'trpc') return all.length >= 16 && all.length === all.readUInt32BE(4);
    if (!all.includes('\r\n\r\n')) return false;
    const { headers, body } = splitHttp(all);
    return body.length === Number(headers['content-length']);
  };
  return new Promise<Buffer>((resolve) =>
    socket.on('data', (chunk) => {
      all = Buffer.concat([all, chunk]);
      if (isWhole()) resolve(all);
    }),
  );
}

/** What a message says, apart from how its maker happens to order, pack and compress it. */
async function meaning(protocol: string, message: Buffer, method: string, side: 'input' | 'output') {
  let parts: any;
  if (protocol === 'trpc') {
    const { error, ...frame } = (side === 'input' ? decodeRequest : decodeResponse)(message) as any;
    parts = { ...frame, error: error && [error.type, error.code, error.message] };
  } else {
    const { first, headers, body } = splitHttp(message);
    const { 'trpc-trans-info': metadata = '{}', ...rest } = headers;
    const own = Object.entries(rest).filter(([name]) => name.startsWith('trpc-'));
    const type = body.length > 0 ? headers['content-type'] : '';
    const compression = body.length > 0 && headers['content-encoding'] === 'gzip' ? 1 : 0;
    const serialization = type.includes('json') ? 2 : 0;
    parts = {
      first,
      ...Object.fromEntries(own),
      metadata: JSON.parse(metadata),
      type,
      serialization,
      compression,
      body,
    };
  }
  const plain = await decompress(parts.compression, parts.body, 1e6);
  const body: any = readBody(parts.serialization, plain, methods.get(method)[side]);
  // The rest of what Inspect reports is not in a Context, or differs from call to call.
  if (method === 'Inspect' && side === 'output')
    return { ...parts, body: [body.text, body.metadata, body.attachment] };
  return {
    ...parts,
    body,
    json: parts.serialization === 2 && plain.length > 0 && JSON.parse(plain.toString()),
  };
}

test.each(['trpc', 'http'])('our %s server answers tRPC-Go’s requests as tRPC-Go did', async (protocol) => {
  const { url } = await servePeer(protocol);
  for (const { name, call } of FLEET_CASES.filter((each) => each.protocol === protocol)) {
    const { request, response } = recorded.fromGo[name];
    const socket = connect(portOf(url), '127.0.0.1');
    afterTest(() => socket.destroy());
    socket.write(bytes(request));
    const ours = await meaning(protocol, await receive(protocol, socket), call.method, 'output');
    expect([name, ours]).toEqual([name, await meaning(protocol, bytes(response), call.method, 'output')]);
  }
});

test.each(FLEET_CASES)(
  'our client sends what tRPC-Go accepted, and reads its answer, over $name',
  async ({ name, protocol, call }) => {
    const { request, response } = recorded.toGo[name];
    let sent: Buffer;
    const port = await listen((socket) => {
      void receive(protocol, socket).then((message) => {
        sent = message;
        socket.write(bytes(response));
      });
    });
    expect(await callPeer(protocol, port, call)).toMatchObject(expectedOf(protocol, call));
    expect(await meaning(protocol, sent, call.method, 'input')).toEqual(
      await meaning(protocol, bytes(request), call.method, 'input'),
    );
  },
);

test('queries are read as tRPC-Go read them', async () => {
  const { url } = await servePeer('http');
  for (const query of QUERIES) {
    const ours = await queryOutcome(`${url}/berth.interop.Peer/Echo?${query}`);
    expect([query, ours]).toEqual([query, recorded.queries[query]]);
  }
});
