// The public names. Each is a promise to keep.
export { Admin } from './admin/admin.ts';
export { Context, type Answer, type Caller, type ClientInfo, type Metadata } from './call/context.ts';
export { defineFilter, type Filter, type NamedFilter, type Next } from './call/filter.ts';
export { Backend, type BackendCallOptions, type BackendClient } from './client/backend.ts';
export { defineScheme, type Scheme } from './client/scheme.ts';
export type { BackendConfig, Config, ServiceConfig } from './config/config.ts';
export { Code, RpcError, type RpcErrorOptions } from './errors/rpc-error.ts';
export { StartupError, type Problem } from './errors/startup-error.ts';
export { Logger } from './log/logger.ts';
export type { Plugin, PluginLifecycle } from './plugin/plugin.ts';
export { definePlugin, type PluginHost } from './plugin/host.ts';
export { contextOf, type HandlerOptions, type HttpHandler } from './protocols/http_no_protocol/handler.ts';
export {
  defineProtocol,
  type CallOptions,
  type Protocol,
  type ProtocolServer,
  type ProtocolService,
} from './transport/protocol.ts';
export type { Extension } from './server/assembly.ts';
export type { NamedService } from './server/named-service.ts';
export { createServer, type ServeOptions, type Server, type ServerOptions } from './server/server.ts';
export { Changes } from './method/changes.ts';
export { Content } from './method/content.ts';
export type {
  MethodOptions,
  PromptOptions,
  ResourceOptions,
  ToolOptions,
} from './sources/classes/declarations.ts';
export { Method, Prompt, Resource, Service, Tool, type Message } from './sources/classes/decorators.ts';
export { Settings } from './sources/classes/settings.ts';
