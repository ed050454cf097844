import {
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
  type Attributes,
  type Context,
  type Tracer,
  type TracerProvider,
} from '@opentelemetry/api';
import { unsuppressTracing } from '@opentelemetry/core';
import { codeLabel } from '../../call/call-metrics.ts';
import type { Call, RunningCall } from '../../call/call.ts';
import type { CallObserver } from '../../call/pipeline.ts';
import type { Operation } from '../../mcp/operation.ts';
import { start } from '../../runtime/text.ts';
import { redactSpan } from './redaction.ts';
import {
  activeContext,
  readTraceContext,
  spanIn,
  under,
  withContext,
  withPropagated,
  withTracedCall,
  writeTraceContext,
} from './trace-context.ts';

const MAX_ID = 256;

/**
 * A span for each served call, active while its filters and method run. It is made of declared names, codes and the
 * request's id: never of arguments, results, URIs or an error's text, any of which may hold a secret. What the call's
 * own code adds to it is redacted.
 *
 * `provider` is the plugin's, if `tracer` is. Call this in the async context in which the server starts.
 */
export function serverSpans(
  tracer: Tracer,
  provider: TracerProvider | undefined,
  beforeCall: () => void,
): CallObserver {
  const contexts = new WeakMap<Call, Context>();
  // Sockets inherit the context in which they were opened, but a span around the server's start is no call's parent.
  const atStart = trace.getSpan(activeContext());

  function ambientContext({ headers }: Call): Context {
    const active = activeContext();
    // Such as the span of an instrumented HTTP server, which has read the headers already.
    if (spanIn(active) && trace.getSpan(active) !== atStart) return active;
    const context = withPropagated(spanIn(active) ? ROOT_CONTEXT : active, headers);
    return under(readTraceContext(headers) ?? spanIn(context), context);
  }

  return {
    started(call) {
      beforeCall();
      const around = ambientContext(call);
      const ambient = spanIn(around);
      const carried = withPropagated(under(undefined, around), call.metadata);
      const own = readTraceContext(call.metadata) ?? spanIn(carried);
      // The message's context is the parent. That of the HTTP request which carried it becomes a link.
      const links = own && ambient && own.spanId !== ambient.spanId ? [{ context: ambient }] : [];
      // An HTTP instrumentation suppresses tracing on the paths that it ignores, but the file has asked for spans.
      const parent = under(own ?? ambient, provider ? unsuppressTracing(carried) : carried);
      const span = tracer.startSpan(nameOf(call), { kind: SpanKind.SERVER, links }, parent);
      contexts.set(call, withTracedCall(trace.setSpan(parent, span), { call, provider }));
      if (!trace.isSpanContextValid(span.spanContext())) return;
      writeTraceContext(span.spanContext(), call.metadata);
      call.incoming.traceId = span.spanContext().traceId;
      // The logger takes the id when it is first asked for, and the calls of a batch share their request.
      // oxlint-disable-next-line typescript/no-meaningless-void-operator
      void call.logger;
    },

    around: (call, run) => withContext(contexts.get(call)!, run),

    ended(call) {
      const span = trace.getSpan(contexts.get(call) ?? ROOT_CONTEXT);
      if (!span?.isRecording()) return;
      const errorType = call.errorType ?? (call.error && codeLabel(call.error));
      // Before our own part is added, which a caller must not be able to erase by sending it as a marked value.
      redactSpan(span, call);
      span.updateName(nameOf(call));
      span.setAttributes({
        'berth.service': call.service,
        'berth.protocol': call.protocol,
        'berth.request_id': call.requestId,
        'berth.code': codeLabel(call.error),
        'client.address': call.peer || undefined,
        'error.type': errorType,
        ...(call.protocol === 'mcp' ? mcpAttributes(call) : otherAttributes(call)),
      });
      if (errorType !== undefined) span.setStatus({ code: SpanStatusCode.ERROR });
      span.end();
    },
  };
}

function nameOf({ protocol, route, name }: Call): string {
  const named = protocol === 'mcp' && (route === 'tools/call' || route === 'prompts/get') && name;
  return named ? `${route} ${named}` : route;
}

function mcpAttributes(call: Call): Attributes {
  const { route, target, errorType, transport, client, conversation } = call as RunningCall;
  const id = (conversation as Operation | undefined)?.request.id;
  const named = (kind: string): string | undefined => (target?.kind === kind ? target.name : undefined);
  return {
    'mcp.method.name': route,
    'jsonrpc.request.id': typeof id === 'string' ? start(call.redact(id), MAX_ID) : id?.toString(),
    'mcp.protocol.version': client?.revision,
    'gen_ai.operation.name': route === 'tools/call' ? 'execute_tool' : undefined,
    'gen_ai.tool.name': named('tool'),
    'gen_ai.prompt.name': named('prompt'),
    'berth.resource.name': named('resource'),
    'berth.task_id': conversation?.isTask ? call.redact(call.taskId!) : undefined,
    'berth.transport': transport,
    'network.transport': transport === 'stdio' ? 'pipe' : 'tcp',
    'rpc.response.status_code': /^-?\d+$/.test(errorType ?? '') ? errorType : undefined,
  };
}

function otherAttributes({ protocol, route }: Call): Attributes {
  return protocol === 'http_no_protocol' ? { 'http.route': route } : { 'rpc.method': route };
}
