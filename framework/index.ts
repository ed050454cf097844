// The public names. Each is a promise to keep.
export { Admin } from './admin/admin.ts';
export type { Caller } from './auth/caller.ts';
export { Verifier } from './auth/verifier.ts';
export type { Call } from './call/call.ts';
export { Context, type Answer, type ClientInfo } from './call/context.ts';
export { defineFilter, type FilterOptions, type NamedFilter, type Next } from './call/filter.ts';
export { InputRequired, type McpCalls } from './call/mcp-calls.ts';
export type { CallHandler, CallObserver } from './call/pipeline.ts';
export type { CallOptions, IncomingRequest, RequestOptions } from './call/request.ts';
export type { StreamHandler } from './call/stream.ts';
export { Backend, BackendEntry, type BackendCallOptions, type BackendClient } from './client/backend.ts';
export { defineScheme, type Scheme, type SchemeNode } from './client/scheme.ts';
export type { Metadata } from './codec/metadata.ts';
export type { BackendConfig, Config, ServiceConfig } from './config/config.ts';
export type { ConfigChange } from './config/differences.ts';
export { Code, RpcError, type RpcErrorOptions } from './errors/rpc-error.ts';
export { StartupError, type Problem } from './errors/startup-error.ts';
export { Logger } from './log/logger.ts';
export type { AppOptions } from './method/app-options.ts';
export { Changes } from './method/changes.ts';
export { Content, type Message } from './method/content.ts';
export type {
  MethodDefinition,
  MethodOptions,
  PromptOptions,
  ResourceOptions,
  ResourcePage,
  TaskOptions,
  ToolOptions,
} from './method/definition.ts';
export type { MethodInfo } from './method/served-method.ts';
export type { ToolDefinition, ToolSourceDefinition, ToolSourceOptions } from './method/tool-source.ts';
export { definePlugin, type Plugin, type PluginHost, type PluginLifecycle } from './plugin/plugin.ts';
export { contextOf, type HandlerOptions, type HttpHandler } from './protocols/http_no_protocol/handler.ts';
export type { Lifecycle } from './runtime/lifecycle.ts';
export type { Extension } from './server/assembly.ts';
export type { NamedService } from './server/named-service.ts';
export { createServer, type ServeOptions, type Server, type ServerOptions } from './server/server.ts';
export { defineSource, type MethodSource, type NamedSource, type SourceHost } from './service/source.ts';
export { Method, Prompt, Resource, Service, Tool } from './sources/classes/decorators.ts';
export { Filter } from './sources/classes/filters.ts';
export { Launch } from './sources/classes/launch.ts';
export { Route, type RouteOptions, type RouteRequest } from './sources/classes/routes.ts';
export { onSettingsChange, Settings } from './sources/classes/settings.ts';
export { ToolSource } from './sources/classes/tool-source.ts';
export type { Store } from './store/store.ts';
export {
  defineProtocol,
  type Protocol,
  type ProtocolServer,
  type ProtocolService,
  type ViewInput,
  type WatchedStream,
} from './transport/protocol.ts';
