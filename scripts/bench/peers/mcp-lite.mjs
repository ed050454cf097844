// Stateless, on Hono's Node adapter with no router in between.
import { serve } from '@hono/node-server';
import { McpServer, StreamableHttpTransport } from 'mcp-lite';
import { z } from 'zod';
import { add, input, names, output } from './tools.mjs';

const server = new McpServer({
  name: 'bench',
  version: '0',
  schemaAdapter: (schema) => z.toJSONSchema(schema),
});
for (const name of names)
  server.tool(name, { description: 'Adds', inputSchema: input, outputSchema: output, handler: add });
const handle = new StreamableHttpTransport().bind(server);

serve({ fetch: (request) => handle(request), port: Number(process.env.PORT), hostname: '127.0.0.1' });
