import type { ServerResponse } from 'node:http';
import type { HostedService, Shared } from '../service/hosted-service.ts';

/** The server as its admin port sees it. */
export interface AdminHost {
  readonly shared: Shared;
  services(): HostedService[];
  /** Where a service that speaks MCP can be reached, once it listens. */
  mcpUrl(service: string): string | undefined;
  version(): string;
  /** Metrics are not recorded until something wants them. */
  startRecording(): void;
  sendMetrics(res: ServerResponse): Promise<void>;
  announce(url: string): void;
}
