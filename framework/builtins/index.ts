import { debugLogPlugin, validationPlugin } from './filter-settings.ts';
import { openTelemetryPlugin } from './opentelemetry/plugin.ts';
import { prometheusPlugin } from './prometheus/plugin.ts';
import { redisPlugin } from './redis.ts';

export const BUILT_IN_PLUGINS = [
  prometheusPlugin,
  redisPlugin,
  openTelemetryPlugin,
  debugLogPlugin,
  validationPlugin,
];
