import { createInstruments, type Instruments, type Sample } from './instruments.ts';
import type { Registry } from './prom-client.ts';

export type Rejection =
  | 'unauthenticated'
  | 'scope'
  | 'host'
  | 'origin'
  | 'tls_handshake'
  | 'header_size'
  | 'body_size'
  | 'malformed'
  | 'session'
  | 'rate_limit'
  | 'max_concurrent'
  | 'max_calls'
  | 'max_wait'
  | 'max_request_bytes'
  | 'max_unsent_bytes'
  | 'max_streams'
  | 'max_parked'
  | 'tasks_max'
  | 'tasks_max_per_caller'
  | 'tasks_max_bytes'
  | 'tasks_max_bytes_per_caller'
  | 'tasks_max_running'
  | 'tasks_max_running_per_caller'
  | 'tasks_max_request_size'
  | 'retry'
  | 'max_result_size'
  | 'slow_reader'
  | 'draining';

/** One server's metrics. Nothing is recorded until something asks for the registry. */
export class Metrics {
  instruments: Instruments | undefined;
  readonly #samples: Sample[] = [];

  get registry(): Registry {
    return this.startRecording().registry;
  }

  startRecording(): Instruments {
    return (this.instruments ??= createInstruments(this.#samples));
  }

  sample(metric: Sample['metric'], labels: Sample['labels'], read: Sample['read']): void {
    this.#samples.push({ metric, labels, read });
  }
}

/** What one service counts beside its calls. */
export class ServiceMetrics {
  /** Bytes of request and response bodies. Whoever reads or writes them adds to these. */
  bytesReceived = 0;
  bytesSent = 0;

  constructor(
    private readonly metrics: Metrics,
    private readonly service: string,
  ) {
    metrics.sample('berth_received_bytes_total', { service }, () => this.bytesReceived);
    metrics.sample('berth_sent_bytes_total', { service }, () => this.bytesSent);
  }

  rejected(reason: Rejection, tool = ''): void {
    this.metrics.instruments?.rejections.inc({ service: this.service, reason, tool });
  }

  repaired(tool: string, kind: string): void {
    this.metrics.instruments?.repairs.inc({ service: this.service, tool, kind });
  }

  streamed(route: string, direction: 'in' | 'out'): void {
    this.metrics.instruments?.streamMessages.inc({ service: this.service, route, direction });
  }

  /** `method` and `route` become labels, so neither may be a client's own text. */
  httpRequest(method: string, status: number, route: string, seconds: number): void {
    this.metrics.instruments?.httpRequests.observe([this.service, method, status, route], seconds);
  }
}
