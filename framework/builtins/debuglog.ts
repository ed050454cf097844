import type { Filter } from '../call/filter.ts';
import type { DebugLogConfig } from '../config/schema/plugins.ts';
import { Code, messageOf, RpcError } from '../errors/rpc-error.ts';

/** Gives a value of the named service as redacted JSON of bounded length. */
export type Show = (service: string, value: unknown, indent: number) => string;

type Rule = DebugLogConfig['include'][number];

/** tRPC-Go's `debuglog` family: one line for each call, with its bodies unless `detail` is simple. */
export function debugLog(
  side: 'server' | 'client',
  detail: string,
  show: Show,
  config?: DebugLogConfig,
): Filter {
  const { include = [], exclude = [], nil_log_level = 'debug', err_log_level = 'error' } = config ?? {};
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
      const indent = detail === 'prettyjson' ? 2 : 0;
      ctx.logger[level](`${side} request`, {
        method: ctx.method,
        name: ctx.name,
        cost_ms: Math.round((performance.now() - started) * 1000) / 1000,
        peer: ctx.peer,
        ...(failed && { code, error: messageOf(outcome) }),
        ...(bodies && {
          req: show(ctx.service, request, indent),
          rsp: failed ? undefined : show(ctx.service, outcome, indent),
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
