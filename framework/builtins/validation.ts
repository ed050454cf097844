import type { Filter } from '../call/filter.ts';
import type { ValidationConfig } from '../config/schema/plugins.ts';
import { Code, RpcError } from '../errors/rpc-error.ts';
import { definePlugin } from '../plugin/plugin.ts';

/** `plugins.auth.validation` holds the settings of the filter, which works without it too. */
export const validationPlugin = definePlugin({ type: 'auth', name: 'validation', setup: () => undefined });

/** Schemas are checked with or without this filter. It makes a failure the business error that tRPC-Go's returns. */
export function validation(side: 'server' | 'client', config: ValidationConfig | undefined): Filter {
  const own = side === 'server' ? Code.Validation : Code.ClientValidation;
  const code =
    (side === 'server' ? config?.server_validate_err_code : config?.client_validate_err_code) || own;
  return (ctx, _, next) =>
    next().catch((error: unknown) => {
      // A subclass is a protocol's own error, whose form the protocol prescribes.
      if (!(error instanceof RpcError) || error.constructor !== RpcError || error.code !== own) throw error;
      if (config?.enable_error_log)
        ctx.logger.error('validation failed', { method: ctx.method, reason: error.message });
      throw new RpcError(code, error.message);
    });
}
