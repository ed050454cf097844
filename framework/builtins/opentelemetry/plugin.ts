import { validateHeaderName, validateHeaderValue } from 'node:http';
import type { Filter } from '../../call/filter.ts';
import type { OpenTelemetryConfig } from '../../config/schema/plugins.ts';
import { StartupError } from '../../errors/startup-error.ts';
import { definePlugin, type PluginHost } from '../../plugin/plugin.ts';
import { httpUrl } from '../http-url.ts';

const KEY = ['plugins', 'telemetry', 'opentelemetry'];

const passThrough: Filter = (_ctx, _request, next) => next();

/** `plugins.telemetry.opentelemetry`: a span for each call, exported over OTLP/HTTP. */
export const openTelemetryPlugin = definePlugin<OpenTelemetryConfig>({
  type: 'telemetry',
  name: 'opentelemetry',
  timeout: 30_000,
  async setup(config, host) {
    const url = httpUrl(config.addr, host, [...KEY, 'addr']);
    if (url.pathname === '/') url.pathname = '/v1/traces';
    checkHeaders(config.headers, host);

    const { openExporter } = await import('./exporter.ts');
    const { serverSpans } = await import('./server-spans.ts');
    const { clientSpans } = await import('./client-spans.ts');
    const { tracer, close } = openExporter(url, config, host);
    host.observe(serverSpans(tracer));
    // tRPC-Go's files list this filter. Served calls are traced whether or not it is listed.
    if (!host.hasFilter('opentelemetry')) host.addFilter('opentelemetry', passThrough);
    if (!host.hasFilter('opentelemetry', 'client'))
      host.addFilter('opentelemetry', clientSpans(tracer), 'client');
    return { close };
  },
});

function checkHeaders(headers: Record<string, string>, host: PluginHost): void {
  for (const [name, value] of Object.entries(headers)) {
    try {
      validateHeaderName(name);
      validateHeaderValue(name, value);
    } catch {
      const fix = 'Use a name without spaces, and a value of ASCII on one line.';
      throw new StartupError([host.problem([...KEY, 'headers', name], 'HTTP cannot carry this header', fix)]);
    }
  }
}
