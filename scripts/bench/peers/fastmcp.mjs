// With sessions, since its stateless mode builds a server for each request, and with JSON answers.
import { FastMCP } from 'fastmcp';
import { add, input, names, output } from './tools.mjs';

const silent = () => undefined;
const logger = { debug: silent, info: silent, log: silent, warn: silent, error: console.error };
const server = new FastMCP({
  name: 'bench',
  version: '0.0.0',
  logger,
  ping: { enabled: false },
  roots: { enabled: false },
});
for (const name of names) {
  server.addTool({
    name,
    description: 'Adds',
    parameters: input,
    outputSchema: output,
    execute: async (args) => add(args).structuredContent,
  });
}

await server.start({
  transportType: 'httpStream',
  httpStream: { host: '127.0.0.1', port: Number(process.env.PORT), enableJsonResponse: true },
});
