import { afterEach } from '@jest/globals';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { freePort } from '../support/berth.ts';
import { connect, type Way } from '../support/clients.ts';
import { startNginx, type Nginx } from '../support/nginx.ts';
import { start } from '../support/server.ts';

export const GZIP =
  'gzip on; gzip_proxied any; gzip_min_length 1; gzip_types application/json text/event-stream;';

interface Setup {
  classes: any[];
  /** The keys of `mcp`, given the endpoint as clients reach it. Without this, it is the `public_url`. */
  mcp?: (url: string) => object;
  /** Directives beside `proxy_pass`. Everything else is nginx's default, buffering included. */
  directives?: string;
  /** Passes to a named `upstream` over kept-alive HTTP/1.1, in place of an address over HTTP/1.0. */
  upstream?: string;
}

const proxies = new Set<Nginx>();
afterEach(async () => {
  await Promise.all([...proxies].map((nginx) => nginx.close()));
  proxies.clear();
});

/** A server behind nginx, which serves it under /team/ and nothing else. Both end after the test. */
export async function behindNginx(setup: Setup) {
  const { classes, mcp = (url) => ({ public_url: url }), directives = '', upstream } = setup;
  const port = await freePort();
  const url = `http://127.0.0.1:${port}/team/mcp`;
  const server = await start({ classes, service: { mcp: mcp(url) } });
  const address = new URL(server.url).host;
  const keepAlive = upstream ? 'proxy_http_version 1.1; proxy_set_header Connection "";' : '';
  const startProxy = async () => {
    const nginx = await startNginx(
      `location /team/ { proxy_pass http://${upstream ?? address}/; ${keepAlive} ${directives} }
      location / { return 404; }`,
      { port, http: upstream && `upstream ${upstream} { server ${address}; keepalive 8; }` },
    );
    proxies.add(nginx);
    return nginx;
  };
  return { url, server, nginx: await startProxy(), startProxy };
}

/** A client whose user accepts every question with what `answer` gives. */
export function connectUser(way: Way, url: string, answer: () => object | Promise<object>) {
  return connect(way, url, {
    capabilities: { elicitation: {} },
    prepare: (client) =>
      client.setRequestHandler(way === '2026' ? 'elicitation/create' : ElicitRequestSchema, async () => ({
        action: 'accept',
        content: await answer(),
      })),
  });
}

/** The text of a tool's result. */
export async function call(way: Way, client: any, name: string, options: object = {}): Promise<string> {
  const params = { name, arguments: {} };
  const result = await (way === '2026'
    ? client.callTool(params, options)
    : client.callTool(params, undefined, options));
  return result.content[0].text;
}

export function initialize(url: string, headers: Record<string, string> = {}): Promise<Response> {
  const params = {
    protocolVersion: '2025-11-25',
    capabilities: {},
    clientInfo: { name: 'test', version: '1' },
  };
  return fetch(url, {
    method: 'POST',
    headers: {
      'content-type': 'application/json',
      accept: 'application/json, text/event-stream',
      ...headers,
    },
    body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'initialize', params }),
  });
}

/** Opens HTTP+SSE, reads as far as the first event, and hangs up. */
export async function announcement(url: string, headers: Record<string, string> = {}) {
  const response = await fetch(`${url}/sse`, { headers: { accept: 'text/event-stream', ...headers } });
  let text = '';
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    text += chunk;
    if (text.includes('\n\n')) break;
  }
  return { headers: response.headers, endpoint: /^data: (.*)\?/m.exec(text)?.[1] };
}
