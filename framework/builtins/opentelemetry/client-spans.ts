import { SpanKind, SpanStatusCode, trace, type Context, type Tracer } from '@opentelemetry/api';
import { codeLabel } from '../../call/call-metrics.ts';
import type { Filter } from '../../call/filter.ts';
import type { Metadata } from '../../codec/metadata.ts';
import { Code, RpcError } from '../../errors/rpc-error.ts';
import { start } from '../../runtime/text.ts';
import { redactSpan } from './redaction.ts';
import {
  activeContext,
  readTraceContext,
  tracedCallIn,
  under,
  withContext,
  writeTraceContext,
} from './trace-context.ts';

/** A method may take the name of an RPC from its input. */
const MAX_NAME = 256;

/** The client side's `opentelemetry` filter: a span for each call of a backend, which becomes the backend's parent. */
export function clientSpans(tracerOf: () => Tracer | undefined): Filter {
  return async (ctx, _, next) => {
    const tracer = tracerOf();
    if (tracer === undefined) return next();
    const parent = parentOf(ctx.metadata);
    const call = tracedCallIn(parent)?.call;
    const method = start(call?.redact(ctx.method) ?? ctx.method, MAX_NAME);
    const isMcp = ctx.protocol === 'mcp';
    const target =
      isMcp && ctx.name !== ctx.method ? start(call?.redact(ctx.name!) ?? ctx.name!, MAX_NAME) : undefined;
    const span = tracer.startSpan(target ? `${method} ${target}` : method, { kind: SpanKind.CLIENT }, parent);
    if (isMcp) {
      const kind = method === 'tools/call' ? 'tool' : 'prompt';
      span.setAttributes({ 'mcp.method.name': method, [`gen_ai.${kind}.name`]: target });
    }
    writeTraceContext(span.spanContext(), ctx.metadata);
    let code: string | undefined;
    try {
      return await withContext(trace.setSpan(parent, span), next);
    } catch (error) {
      code = error instanceof RpcError ? codeLabel(error) : String(Code.Unknown);
      span.setStatus({ code: SpanStatusCode.ERROR });
      throw error;
    } finally {
      // Later filters may have added to it, and a user's SDK would send that as it is.
      if (call) redactSpan(span, call);
      span.setAttributes({
        'berth.service': ctx.service,
        'berth.protocol': ctx.protocol,
        'berth.request_id': ctx.requestId,
        'berth.code': code ?? '0',
        'rpc.method': method,
        'server.address': ctx.peer.replace(/:\d+$/, '') || undefined,
        'server.port': Number(/:(\d+)$/.exec(ctx.peer)?.[1]) || undefined,
        'error.type': code,
      });
      span.end();
    }
  };
}

/** The active span, which may be one that the method has made, unless the metadata names some other call's. */
function parentOf(metadata: Metadata): Context {
  const active = activeContext();
  const named = readTraceContext(metadata);
  const isActiveCall = metadata['traceparent'] === tracedCallIn(active)?.call.metadata['traceparent'];
  return named === undefined || isActiveCall ? active : under(named, active);
}
