import { authorizationServers } from '../auth/issuers.ts';
import type { Report, ServiceConfig } from '../config/config.ts';
import { RESTART } from '../config/reload.ts';
import { messageOf } from '../errors/rpc-error.ts';
import { asksForTasks } from '../method/policy.ts';
import type { HttpHandler } from '../protocols/http_no_protocol/handler.ts';
import { NoProtocolServer } from '../protocols/http_no_protocol/no-protocol-server.ts';
import type { HostedService } from '../service/hosted-service.ts';
import { defineSource } from '../service/source.ts';
import { exchangeOf } from '../transport/http/exchange.ts';
import { Endpoint } from './endpoint.ts';
import { McpHttp } from './transports/http.ts';

const searchTools = defineSource('search', () => ({
  load: async ({ config }) =>
    config.mcp?.search.enabled ? (await import('./search/tools.ts')).searchTools : [],
}));

const taskTools = defineSource('tasks', () => ({
  load: async ({ config }) =>
    config.mcp?.tasks?.tools.enabled ? (await import('./tasks/plain-tools.ts')).plainTools : [],
}));

/** Decides whether a service speaks MCP, and registers MCP's handlers on it. */
export class McpMount {
  /** Set by `attach`, if the service speaks MCP. */
  endpoint: Endpoint | undefined;
  /** Set if the user mounts MCP's handler in an app of their own. */
  #inUsersApp: McpHttp | undefined;

  constructor(private readonly service: HostedService) {}

  get isInUsersApp(): boolean {
    return this.#inUsersApp !== undefined;
  }

  /** Where clients reach it, once the service listens on a port. */
  get url(): string | undefined {
    const { url } = this.service;
    const config = this.endpoint?.config;
    return config && (config.public_url ?? (url?.startsWith('http') ? url + config.path : undefined));
  }

  /** All of MCP's paths as one handler, for the user to mount. */
  handler(): HttpHandler {
    if (this.#inUsersApp === undefined) this.service.mustBeUnprepared();
    return (this.#inUsersApp ??= new McpHttp((this.endpoint = new Endpoint(this.service)))).mountable;
  }

  /** Call it once everything is registered on the service, and before the service is prepared. */
  attach(): void {
    const { service } = this;
    const { config, protocol, app } = service;
    const routes = protocol instanceof NoProtocolServer ? protocol : undefined;
    if (app.overStdio || (routes && (config.mcp !== undefined || service.hasSources)))
      this.endpoint ??= new Endpoint(service);
    if (this.endpoint) {
      service.addSource(searchTools, ['mcp', 'search']);
      service.addSource(taskTools, ['mcp', 'tasks', 'tools']);
    }
    service.view(async (generation) => {
      if (asksForTasks(generation))
        (await import('./tasks/checks.ts')).checkTasks(service, generation, this.endpoint !== undefined);
    });
    if (routes && this.endpoint) this.#register(routes, this.endpoint);
    else this.#refuseSection(config, service.report);
    if (protocol === undefined) return;

    service.onReload(({ config: next, report }) => {
      if (!routes) return this.#refuseSection(next, report);
      const speaksMcp = next.mcp !== undefined || service.hasSources || this.isInUsersApp;
      if (speaksMcp && !this.endpoint) report(['mcp'], 'adding MCP to a service needs a restart', RESTART);
      if (!speaksMcp && this.endpoint)
        report(['mcp'], 'MCP is still served here, with nothing in it', 'A restart ends that.', 'warning');
    });
  }

  #refuseSection({ mcp, protocol }: ServiceConfig, report: Report): void {
    if (mcp && this.service.protocol)
      report(['mcp'], `MCP is not served on the protocol "${protocol}"`, 'Set protocol: http_no_protocol.');
  }

  /** The lines that tell where it can be reached. */
  announcements(): string[] {
    const { url } = this.service;
    if (this.endpoint === undefined || url === undefined || this.isInUsersApp) return [];
    const { path, transports } = this.endpoint.config;
    const base = this.url ?? path;
    return [
      ...(transports.includes('streamable') ? [`MCP over Streamable HTTP: ${base}`] : []),
      ...(transports.includes('sse') ? [`MCP over HTTP+SSE: ${base.replace(/\/$/, '')}/sse`] : []),
    ];
  }

  #register(routes: NoProtocolServer, endpoint: Endpoint): void {
    const { service } = this;
    const http = this.#inUsersApp ?? new McpHttp(endpoint);
    const claim = (report: Report, take: () => void): void => {
      try {
        take();
      } catch (error) {
        report(['mcp', 'path'], messageOf(error), 'Move that handler, or set another mcp.path.');
      }
    };
    const checkMetadata = (config: ServiceConfig): void =>
      http.metadataOf(config)?.locations.forEach(({ label }) => routes.mustBeFree(label));
    claim(service.report, () => {
      http.register((path, handler, options) =>
        this.isInUsersApp ? routes.expect(path, options) : routes.handle(path, handler, options),
      );
      checkMetadata(service.config);
    });
    service.onReload((next, reload) => {
      claim(next.report, () => checkMetadata(next.config));
      // No change reaches a stream that the reload is about to end.
      reload.afterCommit(() => endpoint.fanOut.waitFor(service.streams.judged));
    });

    routes.configured = (config) => http.metadataOf(config)?.locations;
    routes.metadataUrl = (req) =>
      http.metadataOf(exchangeOf(req)!.incoming.generation.config)?.urlFor(req, 'host') ?? '';
    if (!this.isInUsersApp) routes.notFoundBody = () => notFoundHint(endpoint);
  }
}

function notFoundHint({ config, service }: Endpoint): string {
  const { auth } = service.config;
  return JSON.stringify({
    error: `Nothing is served at this path. MCP is at ${config.path}.`,
    // An OAuth client that is told of no issuer tries /register and /authorize here, and shows this member.
    error_description:
      auth && authorizationServers(auth).length === 0
        ? 'This server has no OAuth sign-in. Have the client send the header "Authorization: Bearer <token>".'
        : undefined,
  });
}
