// A server of the official SDKs that writes down each call before it runs it.
//
//   recorder.mjs 2025-stdio|2026-stdio|2025-http|2025-sse|2026-http JOURNAL [PORT]
import { randomUUID } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { NodeStreamableHTTPServerTransport, toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { serveStdio, StdioServerTransport } from '@modelcontextprotocol/server/stdio';
import { z } from 'zod';

const [kind, journal, port = '0'] = process.argv.slice(2);
const inputSchema = z.object({ id: z.string(), ms: z.number() });

function build() {
  const server = new McpServer({ name: 'recorder', version: '1' });
  server.registerTool('work', { description: 'Takes a while', inputSchema }, async ({ id, ms }) => {
    appendFileSync(journal, `${id} ${process.pid}\n`);
    await sleep(ms);
    return { content: [{ type: 'text', text: id }] };
  });
  return server;
}

const sessions = new Map();

async function streamable(req, res) {
  const id = req.headers['mcp-session-id'];
  if (id !== undefined) return sessions.get(id)?.handleRequest(req, res) ?? res.writeHead(404).end();
  const transport = new NodeStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (made) => void sessions.set(made, transport),
  });
  await build().connect(transport);
  return transport.handleRequest(req, res);
}

function sse(req, res) {
  if (req.method !== 'GET') {
    const id = new URLSearchParams(req.url.split('?')[1]).get('sessionId');
    return sessions.get(id)?.handlePostMessage(req, res) ?? res.writeHead(404).end();
  }
  const transport = new SSEServerTransport('/messages', res);
  sessions.set(transport.sessionId, transport);
  return build().connect(transport);
}

if (kind === '2025-stdio') await build().connect(new StdioServerTransport());
else if (kind === '2026-stdio') serveStdio(build, { legacy: 'reject' });
else {
  const stateless = () => toNodeHandler(createMcpHandler(build, { legacy: 'reject' }));
  const serve = { '2025-http': streamable, '2025-sse': sse }[kind] ?? stateless();
  const listener = createServer((req, res) => void serve(req, res));
  listener.listen(Number(port), '127.0.0.1', () =>
    console.log(`http://127.0.0.1:${listener.address().port}/mcp`),
  );
}
