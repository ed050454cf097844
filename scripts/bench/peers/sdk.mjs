// The official SDK on bare node:http, answering JSON. It makes a server for each 2026-07-28 request, as its API
// requires, and keeps one for each 2025 session.
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { NodeStreamableHTTPServerTransport, toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler } from '@modelcontextprotocol/server';
import { makeServer } from './sdk-server.mjs';

const stateless = toNodeHandler(createMcpHandler(makeServer, { responseMode: 'json' }));
const sessions = new Map();

async function serve(req, res, body) {
  if (req.headers['mcp-protocol-version'] === '2026-07-28') return stateless(req, res, body);
  let transport = sessions.get(req.headers['mcp-session-id']);
  if (!transport) {
    transport = new NodeStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      enableJsonResponse: true,
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    await makeServer().connect(transport);
  }
  return transport.handleRequest(req, res, body);
}

createServer((req, res) => {
  const chunks = [];
  req.on('data', (chunk) => chunks.push(chunk));
  req.on('end', () => void serve(req, res, JSON.parse(Buffer.concat(chunks).toString())));
}).listen(process.env.PORT, '127.0.0.1');
