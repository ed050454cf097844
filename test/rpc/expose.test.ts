import { fileURLToPath } from 'node:url';
import { expect, test } from '@jest/globals';
import { Method, Service } from 'mcp-berth';
import { z } from 'zod';
import { EVERYTHING } from '../interop/trpc-go/samples.ts';
import { freePort } from '../support/berth.ts';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { servePeer } from './fleet.ts';
import { PEER_PROTO, portOf } from './support.ts';

async function exposing(port: number, methods: object[], service = {}) {
  const { mcp } = await start({
    service: { mcp: { expose: [{ backend: 'peer', methods }] }, ...service },
    client: { service: [{ name: 'peer', target: `ip://127.0.0.1:${port}`, proto: [PEER_PROTO] }] },
  });
  return connect('2025', mcp);
}

test('the listed methods become tools, described by the .proto or the file, under their policy', async () => {
  const client = await exposing(
    portOf((await servePeer('trpc')).url),
    [
      { method: 'Echo' },
      { method: 'berth.interop.Peer/Fail', name: 'fail', description: 'Goes wrong.' },
      { method: 'Sleep' },
    ],
    { tools: { Sleep: { timeout: 30 } } },
  );
  const { tools } = await client.listTools();
  expect(tools.map(({ name, description }) => [name, description])).toEqual([
    ['Echo', 'Returns what it was given.'],
    ['fail', 'Goes wrong.'],
    ['Sleep', 'Answers after a while, or when its deadline passes.'],
  ]);
  expect(tools[0].inputSchema.properties.big).toMatchObject({
    type: 'string',
    description: expect.stringContaining('Needs all 64 bits.'),
  });

  const call = (name: string, args: object) => client.callTool({ name, arguments: args });
  const everything = { ...EVERYTHING, precise: 0.25, palette: ['RED'] };
  expect((await call('Echo', everything)).structuredContent).toEqual(everything);
  const failure = (text: string) => ({ isError: true, content: [{ text: expect.stringContaining(text) }] });
  expect(await call('fail', { code: 10001, message: 'out of stock' })).toMatchObject(failure('out of stock'));
  expect(await call('fail', { code: 41, message: 'who?', framework: true })).toMatchObject(failure('who?'));
  expect(await call('Echo', { colour: 'BLUE' })).toMatchObject(failure('colour'));
  expect(await call('Echo', { email: 'a@b.c', phone: '1' })).toMatchObject(failure('phone'));
  expect(await call('Sleep', { ms: 9000 })).toMatchObject(failure('timed out'));
  await expect(call('Inspect', {})).rejects.toThrow(/Unknown tool/);
});

test('a misspelt argument is renamed or refused, and never reaches the backend as a zero', async () => {
  const client = await exposing(portOf((await servePeer('trpc')).url), [{ method: 'Fail' }]);
  const text = async (args: object) =>
    (await client.callTool({ name: 'Fail', arguments: args })).content[0].text;
  expect(await text({ Code: '10001', MESSAGE: 'out of stock', framework: null })).toContain('out of stock');
  expect(await text({ code: 10001, msg: 'out of stock' })).toContain('msg: unknown key');
});

test('a backend that is down is a tool error, which does not give its address away', async () => {
  const client = await exposing(await freePort(), [{ method: 'Echo' }]);
  const { isError, content } = await client.callTool({ name: 'Echo', arguments: {} });
  expect([isError, content[0].text]).toEqual([true, expect.stringContaining('Cannot connect to peer')]);
  expect(content[0].text).not.toContain('127.0.0.1');
});

test('bare values and aliases work at both ends', async () => {
  @Service({ name: 'berth.test.Words' })
  class Words {
    @Method({ output: z.string() })
    Shout(word: string) {
      return word.toUpperCase();
    }
    @Method({ output: z.int() })
    Count(word: string) {
      return word.length;
    }
  }
  const proto = [fileURLToPath(new URL('words.proto', import.meta.url))];
  const { url } = await start({ service: { protocol: 'http', proto }, classes: [Words] });
  const { mcp } = await start({
    service: { mcp: { expose: [{ backend: 'words', methods: [{ method: 'Shout' }, { method: 'Count' }] }] } },
    client: {
      service: [{ name: 'words', protocol: 'http', target: `ip://127.0.0.1:${portOf(url)}`, proto }],
    },
  });
  const client = await connect('2025', mcp);
  const call = async (name: string) =>
    (await client.callTool({ name, arguments: { value: 'tea' } })).structuredContent;
  expect([await call('Shout'), await call('Count')]).toEqual([{ result: 'TEA' }, { result: 3 }]);
  const headers = { 'content-type': 'application/json' };
  expect(await (await fetch(`${url}/v1/shout`, { method: 'POST', headers, body: '"hi"' })).json()).toBe('HI');
});
