import { createInstruments, type Instruments, type Sample } from './instruments.ts';
import type { Registry } from './prom-client.ts';

export type Rejection =
  | 'unauthenticated'
  | 'scope'
  | 'host'
  | 'origin'
  | 'body_size'
  | 'malformed'
  | 'session'
  | 'rate_limit'
  | 'max_concurrent'
  | 'max_calls'
  | 'max_streams'
  | 'max_result_size'
  | 'slow_reader'
  | 'draining';

/** One server's metrics. Nothing is recorded until something asks for the registry. */
export class Metrics {
  instruments: Instruments | undefined;
  readonly #samples: Sample[] = [];

  get registry(): Registry {
    this.instruments ??= createInstruments(this.#samples);
    return this.instruments.registry;
  }

  sample(metric: Sample['metric'], labels: Sample['labels'], read: Sample['read']): void {
    this.#samples.push({ metric, labels, read });
  }

  rejected(service: string, reason: Rejection, tool = ''): void {
    this.instruments?.rejections.inc({ service, reason, tool });
  }
}
