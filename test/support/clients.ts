// The official clients, on each way to reach a server.
import { afterEach } from '@jest/globals';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { Client as Client1 } from '@modelcontextprotocol/sdk/client/index.js';
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js';
import { StdioClientTransport as Stdio1 } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport as Streamable1 } from '@modelcontextprotocol/sdk/client/streamableHttp.js';

/** SDK 1.x over HTTP+SSE and over Streamable HTTP, and client 2.x at 2026-07-28. */
export const WAYS = ['sse', '2025', '2026'] as const;
export type Way = (typeof WAYS)[number];

export interface ClientSetup {
  capabilities?: object;
  headers?: Record<string, string>;
  /** Runs before connecting, to add handlers. */
  prepare?: (client: any) => void;
}

const open = new Set<{ close(): Promise<void> }>();
afterEach(async () => {
  await Promise.all([...open].map((client) => client.close()));
  open.clear();
});

async function join(
  modern: boolean,
  transport: any,
  { capabilities = {}, prepare }: ClientSetup,
): Promise<any> {
  const info = { name: 'test-client', version: '1.0.0' };
  const client = modern
    ? new Client(info, { capabilities, versionNegotiation: { mode: { pin: '2026-07-28' } } })
    : new Client1(info, { capabilities });
  prepare?.(client);
  open.add(client);
  await client.connect(transport);
  return client;
}

/** `url` is the MCP endpoint. The client is closed after the test. */
export function connect(way: Way, url: string, setup: ClientSetup = {}): Promise<any> {
  const options = { requestInit: { headers: setup.headers } };
  if (way === 'sse') return join(false, new SSEClientTransport(new URL(`${url}/sse`), options), setup);
  return join(
    way === '2026',
    new (way === '2026' ? StreamableHTTPClientTransport : Streamable1)(new URL(url), options),
    setup,
  );
}

/** Launches Node with `args` as a stdio server. */
export function launch(
  way: '2025' | '2026',
  args: string[],
  cwd: string,
  setup: ClientSetup = {},
): Promise<any> {
  const options = { command: process.execPath, args, cwd, stderr: 'ignore' as const };
  return join(way === '2026', new (way === '2026' ? StdioClientTransport : Stdio1)(options), setup);
}
