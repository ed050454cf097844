// server-everything over Streamable HTTP on loopback, since its own HTTP modes listen on every address.
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { createServer as createEverything } from '../packages/node_modules/@modelcontextprotocol/server-everything/dist/server/index.js';

const sessions = new Map();

async function serve(req, res) {
  const id = req.headers['mcp-session-id'];
  if (id !== undefined) return sessions.get(id)?.handleRequest(req, res) ?? res.writeHead(404).end();
  const { server, cleanup } = createEverything();
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (made) => void sessions.set(made, transport),
    onsessionclosed(closed) {
      sessions.delete(closed);
      cleanup(closed);
    },
  });
  await server.connect(transport);
  return transport.handleRequest(req, res);
}

const listener = createServer((req, res) => void serve(req, res));
listener.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${listener.address().port}/mcp`));
