import { SpanKind, SpanStatusCode, type Attributes, type Span, type Tracer } from '@opentelemetry/api';
import { codeLabel } from '../../call/call-metrics.ts';
import type { Call } from '../../call/call.ts';
import type { CallObserver } from '../../call/pipeline.ts';
import { readTraceContext, under, writeTraceContext } from './trace-context.ts';

/**
 * A span for each served call. It is made of declared names and codes: never of arguments, results, URIs or an
 * error's text, any of which may hold a secret.
 */
export function serverSpans(tracer: Tracer): CallObserver {
  const spans = new WeakMap<Call, Span>();
  return {
    started(call) {
      const own = readTraceContext(call.metadata);
      const ambient = readTraceContext(call.headers);
      // The message's context is the parent. That of the HTTP request which carried it becomes a link.
      const links = own && ambient && own.spanId !== ambient.spanId ? [{ context: ambient }] : [];
      const span = tracer.startSpan('call', { kind: SpanKind.SERVER, links }, under(own ?? ambient));
      if (span.isRecording()) spans.set(call, span);
      writeTraceContext(span.spanContext(), call.metadata);
      call.incoming.traceId = span.spanContext().traceId;
      // The logger takes the id when it is first asked for, and the calls of a batch share their request.
      // oxlint-disable-next-line typescript/no-meaningless-void-operator
      void call.logger;
    },

    ended(call) {
      const span = spans.get(call);
      if (span === undefined) return;
      const mcp = call.protocol === 'mcp';
      const named = mcp && (call.route === 'tools/call' || call.route === 'prompts/get') && call.name;
      const errorType = call.errorType ?? (call.error && codeLabel(call.error));
      span.updateName(named ? `${call.route} ${named}` : call.route);
      span.setAttributes({
        'berth.service': call.service,
        'berth.protocol': call.protocol,
        'berth.request_id': call.requestId,
        'berth.code': codeLabel(call.error),
        'client.address': call.peer || undefined,
        'error.type': errorType,
        ...(mcp ? mcpAttributes(call) : otherAttributes(call)),
      });
      if (errorType !== undefined) span.setStatus({ code: SpanStatusCode.ERROR });
      span.end();
    },
  };
}

function mcpAttributes({ route, target, errorType, transport, client }: Call): Attributes {
  const nameOf = (kind: string): string | undefined => (target?.kind === kind ? target.name : undefined);
  return {
    'mcp.method.name': route,
    'mcp.protocol.version': client?.revision,
    'gen_ai.operation.name': route === 'tools/call' ? 'execute_tool' : undefined,
    'gen_ai.tool.name': nameOf('tool'),
    'gen_ai.prompt.name': nameOf('prompt'),
    'berth.resource.name': nameOf('resource'),
    'berth.transport': transport,
    'network.transport': transport === 'stdio' ? 'pipe' : 'tcp',
    'rpc.response.status_code': /^-?\d+$/.test(errorType ?? '') ? errorType : undefined,
  };
}

function otherAttributes({ protocol, route }: Call): Attributes {
  return protocol === 'http_no_protocol' ? { 'http.route': route } : { 'rpc.method': route };
}
