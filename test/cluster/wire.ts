// MCP by hand, for what the official clients do not let a test choose: the replica of each request.
import { afterEach } from '@jest/globals';
import { until } from '../support/until.ts';
import { TOKENS } from './group.ts';

type Headers = Record<string, string>;

const BASE = {
  authorization: `Bearer ${TOKENS.ann}`,
  accept: 'application/json, text/event-stream',
  'content-type': 'application/json',
};

const open = new Set<AbortController>();
afterEach(() => {
  for (const controller of open) controller.abort();
  open.clear();
});

/** A response whose messages are gathered as they come, whether it is JSON or an event stream. */
export async function send(method: string, url: string, headers: Headers = {}, body?: object) {
  const controller = new AbortController();
  open.add(controller);
  const response = await fetch(url, {
    method,
    headers: { ...BASE, ...headers },
    signal: controller.signal,
    ...(body && { body: JSON.stringify({ jsonrpc: '2.0', ...body }) }),
  });
  const reply = {
    status: response.status,
    headers: response.headers,
    messages: [] as any[],
    lastEventId: undefined as string | undefined,
    /** What an HTTP+SSE stream announced. */
    endpoint: undefined as string | undefined,
    ended: false,
    drop: () => controller.abort(),
    /** The last message, once the response has ended. */
    answer: () => until(() => reply.ended, 30_000).then(() => reply.messages.at(-1)),
    /** The URIs of the resource updates so far. */
    updates: () => reply.messages.flatMap(({ params }) => params?.uri ?? []),
  };
  const read = async () => {
    const type = response.headers.get('content-type') ?? '';
    if (type.includes('json')) return void reply.messages.push(await response.json());
    let rest = '';
    for await (const chunk of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
      const events = (rest + chunk).split('\n\n');
      rest = events.pop();
      for (const event of events) {
        const data = /^data: (.+)$/m.exec(event)?.[1];
        reply.lastEventId = /^id: (.+)$/m.exec(event)?.[1] ?? reply.lastEventId;
        if (/^event: endpoint$/m.test(event)) reply.endpoint = data;
        else if (data) reply.messages.push(JSON.parse(data));
      }
    }
  };
  void read()
    .catch(() => undefined)
    .then(() => (reply.ended = true));
  return reply;
}

let nextId = 0;
export const request = (method: string, params: object = {}) => ({ id: ++nextId, method, params });
export const call = (name: string, args: object = {}, _meta?: object) =>
  request('tools/call', { name, arguments: args, _meta });

export function initialize(url: string, protocolVersion = '2025-11-25', capabilities = {}) {
  const clientInfo = { name: 'by-hand', version: '1' };
  return send('POST', url, {}, request('initialize', { protocolVersion, capabilities, clientInfo }));
}

/** Gives the header that names the new session. */
export async function openSession(...args: Parameters<typeof initialize>): Promise<Headers> {
  return { 'mcp-session-id': (await initialize(...args)).headers.get('mcp-session-id') };
}

/** The answer to one request of a session. */
export const ask = async (url: string, session: Headers, body: object) =>
  (await send('POST', url, session, body)).answer();

/** One 2026-07-28 tool call. */
export function stateless(url: string, name: string, args: object = {}, more: object = {}) {
  const _meta = {
    'io.modelcontextprotocol/protocolVersion': '2026-07-28',
    'io.modelcontextprotocol/clientCapabilities': { elicitation: {} },
  };
  const headers = { 'mcp-protocol-version': '2026-07-28', 'mcp-method': 'tools/call', 'mcp-name': name };
  return send('POST', url, headers, request('tools/call', { name, arguments: args, _meta, ...more }));
}

export const resultOf = async (...args: Parameters<typeof stateless>) =>
  (await (await stateless(...args)).answer()).result;

/** Opens an HTTP+SSE stream. `at` gives the URL to post to on any replica. */
export async function openSse(url: string) {
  const stream = await send('GET', `${url}/sse`);
  await until(() => stream.endpoint);
  return { stream, at: (other: string) => new URL(stream.endpoint, other).href };
}

/** Whether the replica lists the tool `spare`. */
export async function listsSpare(url: string) {
  const { result } = await ask(url, await openSession(url), request('tools/list'));
  return result.tools.some(({ name }) => name === 'spare');
}
