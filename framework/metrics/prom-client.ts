import { createRequire } from 'node:module';
import type * as PromClient from 'prom-client';

export type { Counter, Gauge, Registry } from 'prom-client';

/** The one place that names prom-client. It is loaded on demand, since a stdio server mostly exports nothing. */
export function promClient(): typeof PromClient {
  return createRequire(import.meta.url)('prom-client') as typeof PromClient;
}
