import { SpanKind, SpanStatusCode, type Tracer } from '@opentelemetry/api';
import { codeLabel } from '../../call/call-metrics.ts';
import type { Filter } from '../../call/filter.ts';
import { Code, RpcError } from '../../errors/rpc-error.ts';
import { readTraceContext, under, writeTraceContext } from './trace-context.ts';

/** A method may take the name of an RPC from its input. */
const MAX_NAME = 256;

/** The client side's `opentelemetry` filter: a span for each call of a backend, which becomes the backend's parent. */
export function clientSpans(tracer: Tracer): Filter {
  return async (ctx, _, next) => {
    const parent = under(readTraceContext(ctx.metadata));
    const span = tracer.startSpan(ctx.method.slice(0, MAX_NAME), { kind: SpanKind.CLIENT }, parent);
    writeTraceContext(span.spanContext(), ctx.metadata);
    let code: string | undefined;
    try {
      return await next();
    } catch (error) {
      code = error instanceof RpcError ? codeLabel(error) : String(Code.Unknown);
      span.setStatus({ code: SpanStatusCode.ERROR });
      throw error;
    } finally {
      span.setAttributes({
        'berth.service': ctx.service,
        'berth.protocol': ctx.protocol,
        'berth.request_id': ctx.requestId,
        'berth.code': code ?? '0',
        'rpc.method': ctx.method,
        'server.address': ctx.peer.replace(/:\d+$/, '') || undefined,
        'server.port': Number(/:(\d+)$/.exec(ctx.peer)?.[1]) || undefined,
        'error.type': code,
      });
      span.end();
    }
  };
}
