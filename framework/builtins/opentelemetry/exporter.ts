// From a tracer to the collector. Nothing is registered with OpenTelemetry's global API.
import { hostname } from 'node:os';
import type { Tracer } from '@opentelemetry/api';
import { ExportResultCode } from '@opentelemetry/core';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { defaultResource, resourceFromAttributes } from '@opentelemetry/resources';
import {
  BasicTracerProvider,
  BatchSpanProcessor,
  ParentBasedSampler,
  TraceIdRatioBasedSampler,
  type SpanExporter,
  type SpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import type { OpenTelemetryConfig } from '../../config/schema/plugins.ts';
import { messageOf } from '../../errors/rpc-error.ts';
import { DROPPED_SPANS } from '../../metrics/instruments.ts';
import type { Counter } from '../../metrics/prom-client.ts';
import type { PluginHost } from '../../plugin/plugin.ts';
import { within } from '../../runtime/timers.ts';

const MAX_QUEUE = 4096;
const BATCH = 512;
const BATCH_DELAY = 1000;
/** For one batch, retries included. */
const EXPORT_TIMEOUT = 5000;
const CLOSE_TIMEOUT = 2000;

interface Exporter {
  readonly tracer: Tracer;
  /** Sends the waiting spans, but does not wait long for a collector that is down. */
  readonly close: () => Promise<void>;
}

export function openExporter(url: URL, config: OpenTelemetryConfig, host: PluginHost): Exporter {
  const { app, server } = host.config.server;
  const exporter = new OTLPTraceExporter({
    url: url.href,
    headers: config.headers,
    timeoutMillis: EXPORT_TIMEOUT,
  });
  const provider = new BasicTracerProvider({
    resource: defaultResource().merge(
      resourceFromAttributes({
        'service.name': config.service_name ?? ([app, server].filter(Boolean).join('.') || 'mcp-berth'),
        'host.name': hostname(),
        'process.pid': process.pid,
        ...Object.fromEntries(config.attributes.map(({ key, value }) => [key, value])),
      }),
    ),
    sampler: new ParentBasedSampler({ root: new TraceIdRatioBasedSampler(config.sampler.fraction) }),
    spanLimits: { attributeValueLengthLimit: 256 },
    spanProcessors: [accountedBatches(exporter, host)],
  });
  return {
    tracer: provider.getTracer('mcp-berth'),
    async close() {
      if (!(await within(CLOSE_TIMEOUT, provider.shutdown())))
        host.logger.warn('the collector did not take the last spans in time');
    },
  };
}

/** The SDK reports losses to its process-wide logger alone, so they are counted and logged around it. */
function accountedBatches(exporter: SpanExporter, host: PluginHost): SpanProcessor {
  const { logger } = host;
  const lose = (spans: number): void =>
    (host.registry.getSingleMetric(DROPPED_SPANS) as Counter | undefined)?.inc(spans);
  let queued = 0;
  let failing = false;

  const accounted: SpanExporter = {
    export(spans, done) {
      queued -= spans.length;
      exporter.export(spans, ({ code, error }) => {
        const failed = code !== ExportResultCode.SUCCESS;
        if (failed) lose(spans.length);
        if (failed && !failing) logger.warn('spans could not be exported', { reason: messageOf(error) });
        if (failing && !failed) logger.info('spans are being exported again');
        failing = failed;
        done({ code: ExportResultCode.SUCCESS });
      });
    },
    shutdown: () => exporter.shutdown(),
  };
  const batches = new BatchSpanProcessor(accounted, {
    maxQueueSize: MAX_QUEUE,
    maxExportBatchSize: BATCH,
    scheduledDelayMillis: BATCH_DELAY,
  });
  return {
    onStart: () => undefined,
    onEnd(span) {
      if (queued >= MAX_QUEUE) return lose(1);
      queued++;
      batches.onEnd(span);
    },
    forceFlush: () => batches.forceFlush(),
    shutdown: () => batches.shutdown(),
  };
}
