// MCP by hand, for what a client library would not send or would hide.
import { request, type ClientRequest, type IncomingHttpHeaders } from 'node:http';
import { afterEach } from '@jest/globals';
import { until } from '../support/until.ts';

export const MODERN = '2026-07-28';
export const REVISIONS = ['2024-11-05', '2025-03-26', '2025-06-18', '2025-11-25', MODERN];
export const KEY = 'io.modelcontextprotocol/';
export const CAN_ANSWER = { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} };

const open = new Set<ClientRequest>();
afterEach(() => {
  for (const req of open) req.destroy();
  open.clear();
});

/** A response that is read as it arrives. */
export class Reply {
  status: number;
  headers: IncomingHttpHeaders;
  text = '';
  ended = false;
  /** Resolves when the headers have come. */
  readonly begun: Promise<this>;
  /** Resolves when the body has ended. */
  readonly whole: Promise<this>;
  readonly #req: ClientRequest;

  constructor(url: string, method: string, headers: object, body?: string | Buffer) {
    const given = Object.entries(headers).filter(([, value]) => value !== undefined);
    const req = (this.#req = request(url, { method, headers: Object.fromEntries(given), agent: false }));
    open.add(req);
    let end: (reply: this) => void;
    this.begun = new Promise((resolve, reject) => {
      req.on('error', reject).on('response', (res) => {
        ({ statusCode: this.status, headers: this.headers } = res);
        res.setEncoding('utf8').on('data', (text) => (this.text += text));
        res.on('close', () => {
          this.ended = true;
          end(this);
        });
        resolve(this);
      });
    });
    this.whole = new Promise((resolve, reject) => {
      end = resolve;
      this.begun.catch(reject);
    });
    this.whole.catch(() => undefined);
    req.end(body);
  }

  get isStream() {
    return this.headers?.['content-type'] === 'text/event-stream';
  }

  get events(): { id?: string; event?: string; data?: string; retry?: string }[] {
    const fieldsOf = (block) =>
      block
        .split('\n')
        .filter((line) => !line.startsWith(':'))
        .map((line) => /^(\w+): ?(.*)$/.exec(line).slice(1));
    return this.text
      .split('\n\n')
      .slice(0, -1)
      .map((block) => Object.fromEntries(fieldsOf(block)));
  }

  get messages(): any[] {
    if (!this.isStream) return this.ended && this.text ? [JSON.parse(this.text)].flat() : [];
    return this.events.filter(({ event }) => event === 'message').map(({ data }) => JSON.parse(data));
  }

  get result() {
    return this.messages.at(-1)?.result;
  }

  get error() {
    return this.messages.at(-1)?.error;
  }

  /** The text of a tool's result. */
  get said() {
    return this.result?.content?.[0]?.text;
  }

  /** Waits for a message with this method, or for the response with this id. */
  message(which: string | number) {
    return until(() => this.messages.find(({ method, id }) => (method ?? id) === which));
  }

  drop() {
    this.#req.destroy();
  }
}

export const rpc = (method: string, params?: object, id: unknown = 1) => ({
  jsonrpc: '2.0',
  id,
  method,
  params,
});
export const notification = (method: string, params?: object) => ({ jsonrpc: '2.0', method, params });
export const call = (name: string, args: unknown = {}, id: unknown = 1, rest = {}) =>
  rpc('tools/call', { name, arguments: args, ...rest }, id);
export const hello = (protocolVersion = '2025-11-25', capabilities = {}) =>
  rpc('initialize', { protocolVersion, capabilities, clientInfo: { name: 'raw', version: '1' } }, 'hello');

/** The message as revision 2026-07-28 writes it. */
export function modern(message: any, capabilities = {}) {
  const _meta = {
    [`${KEY}protocolVersion`]: MODERN,
    [`${KEY}clientCapabilities`]: capabilities,
    ...message.params?._meta,
  };
  return { ...message, params: { ...message.params, _meta } };
}

export function begin(url: string, body: unknown, headers = {}) {
  return new Reply(
    url,
    'POST',
    { 'content-type': 'application/json', accept: 'application/json, text/event-stream', ...headers },
    typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body),
  );
}

export const post = (url: string, body: unknown, headers = {}) => begin(url, body, headers).whole;
export const http = (method: string, url: string, headers = {}) => new Reply(url, method, headers).whole;
export const stream = (url: string, headers = {}) =>
  new Reply(url, 'GET', { accept: 'text/event-stream', ...headers }).begun;

/** A client of Streamable HTTP at one revision. Before 2026-07-28 it has shaken hands. */
export async function peer(url: string, revision = '2025-11-25', capabilities = {}, always = {}) {
  const greeting = revision === MODERN ? undefined : await post(url, hello(revision, capabilities), always);
  const session = greeting?.headers['mcp-session-id'] as string;
  const headers = { 'mcp-protocol-version': revision, 'mcp-session-id': session, ...always };
  const start = (message, extra = {}) => {
    if (greeting || Array.isArray(message)) return begin(url, message, { ...headers, ...extra });
    const mirrors = { 'mcp-method': message.method, 'mcp-name': message.params?.name ?? message.params?.uri };
    return begin(url, modern(message, capabilities), { ...headers, ...mirrors, ...extra });
  };
  const send = (message, extra = {}) => start(message, extra).whole;
  return {
    greeting,
    session,
    headers,
    start,
    send,
    call: (name: string, args = {}, rest = {}) => send(call(name, args, 1, rest)),
    get: (extra = {}) => stream(url, { ...headers, ...extra }),
    answer: (question, result) => send({ jsonrpc: '2.0', id: question.id, result }),
  };
}

/** A client of HTTP+SSE that has not shaken hands. */
export async function ssePeer(url: string, headers = {}) {
  const events = await stream(`${url}/sse`, headers);
  const { data: announced } = await until(() => events.events[0]);
  const send = (message, extra = {}) => post(new URL(announced, url).href, message, { ...headers, ...extra });
  const ask = async (message) => {
    await send(message);
    return events.message(message.id);
  };
  return { events, announced, send, ask };
}
