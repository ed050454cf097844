import { defineFilter, type Filter, type NamedFilter } from '../call/filter.ts';
import type { DebugLogConfig } from '../config/schema/plugins.ts';
import { Code, messageOf, RpcError } from '../errors/rpc-error.ts';
import { definePlugin, type PluginHost } from '../plugin/plugin.ts';

type Rule = DebugLogConfig['include'][number];

/** `plugins.tracing.debuglog` holds the settings of the filter, which works without it too. */
export const debugLogPlugin = definePlugin({ type: 'tracing', name: 'debuglog', setup: () => undefined });

/** tRPC-Go's `debuglog` family. */
export function debugLogFilters(host: PluginHost, side: 'server' | 'client'): NamedFilter[] {
  const config = host.config.plugins.tracing?.debuglog;
  const detail = config?.[`${side}_log_type`] ?? config?.log_type ?? 'json';
  return [
    defineFilter('debuglog', debugLog(host, side, detail, config), side),
    defineFilter('simpledebuglog', debugLog(host, side, 'simple'), side),
    defineFilter('jsondebuglog', debugLog(host, side, 'json'), side),
    defineFilter('pjsondebuglog', debugLog(host, side, 'prettyjson'), side),
  ];
}

/** Logs one line for each call, with its bodies unless `detail` is simple. */
function debugLog(
  host: PluginHost,
  side: 'server' | 'client',
  detail: string,
  config?: DebugLogConfig,
): Filter {
  const { include = [], exclude = [], nil_log_level = 'debug', err_log_level = 'error' } = config ?? {};
  const show = (service: string, value: unknown): string => {
    try {
      return host.redact(service, JSON.stringify(value, undefined, detail === 'prettyjson' ? 2 : 0) ?? '');
    } catch {
      return '[not JSON]';
    }
  };
  return async (ctx, request, next) => {
    const started = performance.now();
    const log = (failed: boolean, outcome: unknown): void => {
      const code = !failed ? 0 : outcome instanceof RpcError ? outcome.code : Code.Unknown;
      const level = failed ? err_log_level : nil_log_level;
      const matches = ({ method, retcode = code }: Rule): boolean =>
        retcode === code && (method === undefined || method === ctx.method || method === ctx.name);
      if (!ctx.logger.enabled(level) || (include.length > 0 ? !include.some(matches) : exclude.some(matches)))
        return;
      // A plain handler's request is its HTTP objects, and the access log has its bodies.
      const bodies = detail !== 'simple' && ctx.protocol !== 'http_no_protocol';
      ctx.logger[level](`${side} request`, {
        method: ctx.method,
        name: ctx.name,
        cost_ms: Math.round((performance.now() - started) * 1000) / 1000,
        peer: ctx.peer,
        ...(failed && { code, error: messageOf(outcome) }),
        ...(bodies && {
          req: show(ctx.service, request),
          rsp: failed ? undefined : show(ctx.service, outcome),
        }),
      });
    };
    try {
      const result = await next();
      log(false, result);
      return result;
    } catch (error) {
      log(true, error);
      throw error;
    }
  };
}
