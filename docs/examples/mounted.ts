// docs/examples/mounted.ts
import express from 'express';
import type { NamedService } from 'mcp-berth';

export function mount(service: NamedService): void {
  const app = express();
  app.use('/api/ai', service.mcpHandler());
  app.use(express.json());
  service.use(app, { ownCalls: true });
}
