// docs/examples/official-sdk.ts
import {
  localhostHostValidation,
  localhostOriginValidation,
  toNodeHandler,
} from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import type { NamedService } from 'mcp-berth';
import { z } from 'zod';

export function mountOfficialSdk(service: NamedService): void {
  const handler = toNodeHandler(
    createMcpHandler(() => {
      const server = new McpServer({ name: 'official', version: '1.0.0' });
      server.registerTool('greet', { inputSchema: z.object({ name: z.string() }) }, ({ name }) => ({
        content: [{ type: 'text', text: `Hello, ${name}` }],
      }));
      return server;
    }),
  );
  const guards = [localhostHostValidation(), localhostOriginValidation()];
  service.handle('/mcp', (req, res) => guards.every((allows) => allows(req, res)) && handler(req, res));
}
