import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { berth, project } from '../support/berth.ts';
import { sumOf } from '../support/server.ts';
import { stateless, type Message } from './support.ts';

const SHOP = `
import { Service, Tool } from 'mcp-berth';
@Service() export class Shop { @Tool() real() { return { ok: true }; } }`;

/** Requests written to a connection at once, since an HTTP client would cost more than the server. */
const PIPELINED = 50;
const VERBS = ['PROPFIND', 'PURGE', 'LOCK', 'MERGE', 'SEARCH', 'COPY', 'MOVE'];

type Kind = (word: string, i: number) => { path: string; method: string; headers?: object; body?: string };
const mcp = (message: Message) => ({ path: '/mcp', ...stateless(message) });
const tool = (name: string, more = {}) => mcp({ method: 'tools/call', params: { name }, ...more });
const rpc = (path: string, headers = {}) => ({
  path,
  method: 'POST',
  headers: { 'content-type': 'application/json', ...headers },
  body: '{}',
});

/** By service, each way for a caller to put a word of its own into a request. */
const KINDS: ['mcp' | 'rpc', Kind][] = [
  ['mcp', (word) => tool(word)],
  ['mcp', (word) => tool('real', { version: word })],
  ['mcp', (word) => mcp({ method: word })],
  ['mcp', (word) => mcp({ method: 'prompts/get', params: { name: word } })],
  ['mcp', (word) => mcp({ method: 'resources/read', params: { uri: `x://${word}` } })],
  ['mcp', (word, i) => ({ path: `/${word}?${word}`, method: VERBS[i % VERBS.length] })],
  ['rpc', (word) => rpc(`/Shop/${word}`)],
  ['rpc', (word) => rpc(`/${word}/real`)],
  ['mcp', (word) => tool('real', { headers: { 'trpc-caller': `trpc.app.server.${word}` } })],
  ['rpc', (word) => rpc('/Shop/real', { 'trpc-caller': `trpc.app.server.${word}` })],
];

let sent = 0;
async function sendBatch(host: string, kind: Kind) {
  const requests = Array.from({ length: PIPELINED }, (_, i) => {
    const word = `w${createHash('sha1').update(String(sent++)).digest('hex').slice(0, 12)}`;
    const { method, path, headers, body = '' } = kind(word, sent);
    const connection = i === PIPELINED - 1 ? 'close' : 'keep-alive';
    const lines = Object.entries({ ...headers, host, connection, 'content-length': body.length });
    return [`${method} ${path} HTTP/1.1`, ...lines.map((pair) => pair.join(': ')), '', body].join('\r\n');
  });
  const socket = connect(Number(host.split(':')[1]), '127.0.0.1').resume();
  socket.write(requests.join(''));
  await once(socket, 'close');
}

test('10,000 calls with made-up names add a handful of label sets, also under the prometheus filter', async () => {
  const common = { ip: '127.0.0.1', port: 0, modules: ['./shop.ts'] };
  const file = stringify({
    server: {
      filter: ['prometheus'],
      access_log: { enabled: false },
      service: [
        { name: 'mcp', protocol: 'http_no_protocol', ...common },
        { name: 'rpc', protocol: 'http', ...common },
      ],
    },
    plugins: { metrics: { prometheus: { port: 0 } } },
  });
  const { printed } = berth(['serve'], { cwd: project({ 'shop.ts': SHOP, 'mcp_config.yaml': file }) });
  const [, url] = await printed(/metrics: (\S+)/);
  const metrics = async () => (await fetch(url)).text();
  const rounds = async (count: number) => {
    for (let round = 0; round < count; round++) {
      for (const [service, kind] of KINDS)
        await sendBatch((await printed(new RegExp(`${service} is listening on http://(\\S+)`)))[1], kind);
    }
  };
  /** A histogram's buckets and sum go with its count. */
  const labelSets = async () =>
    (await metrics())
      .split('\n')
      .filter((line) => /^(berth_|mcp_|Development_)/.test(line) && !/^\w+_(bucket|sum)\{/.test(line))
      .map((line) => line.replace(/ \S+$/, ''));

  const idle = await labelSets();
  await rounds(2);
  const early = await labelSets();
  await rounds(18);
  const late = await labelSets();

  expect(sumOf(await metrics(), 'berth_http_request_duration_seconds_count')).toBe(10_000);
  expect(late.length).toBe(early.length);
  const added = late.filter((line) => !idle.includes(line));
  const own = added.filter((line) => !line.startsWith('Development_'));
  expect(own.join('\n')).not.toMatch(/w[0-9a-f]{12}/);
  expect(own.length).toBeLessThanOrEqual(2 * KINDS.length);
  // In each of its two metrics, the filter keeps the names of the earliest 20 callers.
  expect(added.length - own.length).toBeLessThanOrEqual(2 * (20 + KINDS.length));
}, 120_000);
