import type { Filter } from '../call/filter.ts';
import { Code, frameworkError, RpcError } from '../errors/rpc-error.ts';

/** As in tRPC-Go, an unexpected throw becomes framework error 31. Its text still goes to the log alone. */
export const recovery: Filter = (ctx, _, next) =>
  next().catch((cause: unknown) => {
    if (cause instanceof RpcError) throw cause;
    throw frameworkError(Code.System, `Internal error (request id ${ctx.requestId})`, { cause });
  });
