import { McpServer } from '@modelcontextprotocol/server';
import { add, input, names, output } from './tools.mjs';

export function makeServer() {
  const server = new McpServer({ name: 'bench', version: '0' });
  for (const name of names)
    server.registerTool(name, { description: 'Adds', inputSchema: input, outputSchema: output }, add);
  return server;
}
