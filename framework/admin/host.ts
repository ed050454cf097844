import type { ConfigChange } from '../config/differences.ts';
import type { Problem } from '../errors/startup-error.ts';
import type { Tasks } from '../mcp/tasks/tasks.ts';
import type { Application } from '../service/application.ts';
import type { HostedService } from '../service/hosted-service.ts';

/** The server as its admin port sees it. */
export interface AdminHost {
  readonly app: Application;
  readonly services: readonly HostedService[];
  /** Where a service that speaks MCP can be reached, once it listens. */
  mcpUrl(service: HostedService): string | undefined;
  /** Undefined unless the service has tasks. */
  tasksOf(service: HostedService): Tasks | undefined;
  version(): string;
  /** Rejects with a `StartupError` if the reload is refused, and with a plain `Error` if the server is stopping. */
  reload(): Promise<{ changes: ConfigChange[]; warnings: Problem[] }>;
  announce(url: string): void;
}
