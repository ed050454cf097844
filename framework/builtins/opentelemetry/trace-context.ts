// W3C trace context in a call's metadata or headers.
import { ROOT_CONTEXT, trace, type Context, type SpanContext } from '@opentelemetry/api';
import { W3CTraceContextPropagator } from '@opentelemetry/core';
import type { Metadata } from '../../codec/metadata.ts';

const propagator = new W3CTraceContextPropagator();

const getter = {
  keys: (): string[] => [],
  get(carrier: Readonly<Record<string, unknown>>, key: string): string | undefined {
    const value = carrier[key];
    return typeof value === 'string' ? value : undefined;
  },
};

/** Undefined if there is no valid `traceparent`. */
export function readTraceContext(carrier: Readonly<Record<string, unknown>>): SpanContext | undefined {
  return trace.getSpanContext(propagator.extract(ROOT_CONTEXT, carrier, getter));
}

export function under(parent: SpanContext | undefined): Context {
  return parent ? trace.setSpanContext(ROOT_CONTEXT, parent) : ROOT_CONTEXT;
}

export function writeTraceContext(span: SpanContext, metadata: Metadata): void {
  // A state that came with another trace, or with none, must not be passed on as this one's.
  if ('tracestate' in metadata) delete metadata['tracestate'];
  propagator.inject(under(span), metadata, {
    set(_, key, value) {
      if (value !== '') metadata[key] = value;
    },
  });
}
