import { Durations } from './durations.ts';
import { promClient, type Counter, type Gauge, type Registry } from './prom-client.ts';

/** From the OpenTelemetry conventions for MCP. */
const MCP_BUCKETS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300];
const BUCKETS = [0.001, 0.005, ...MCP_BUCKETS];
const STREAM_BUCKETS = [0.01, 0.1, 1, 10, 60, 300, 1800, 7200];
const TASK_BUCKETS = [0.1, 1, 5, 15, 60, 180, 600, 1800, 3600, 14_400];

const MCP_LABELS = [
  'service',
  'mcp_method_name',
  'error_type',
  'code',
  'network_transport',
  'mcp_protocol_version',
  'gen_ai_prompt_name',
  'gen_ai_tool_name',
] as const;
const CALL_LABELS = ['service', 'code', 'route'] as const;
const UPSTREAM_LABELS = ['backend', 'mcp_method_name', 'code'] as const;
const TASK_LABELS = ['service', 'status', 'tool'] as const;
const HTTP_LABELS = ['service', 'method', 'status', 'route'] as const;

/** The `opentelemetry` plugin finds it by name. It is there without the plugin too, for the alerts that read it. */
export const DROPPED_SPANS = 'berth_trace_dropped_spans_total';

/** Metrics whose values are read when they are scraped. */
type Sampled =
  | 'berth_running_calls'
  | 'berth_request_bytes'
  | 'berth_unsent_bytes'
  | 'berth_mcp_sessions'
  | 'berth_mcp_streams'
  | 'berth_mcp_parked_calls'
  | 'berth_mcp_running_tasks'
  | 'berth_mcp_kept_tasks'
  | 'berth_mcp_kept_task_bytes'
  | 'berth_store_up'
  | 'berth_upstream_up'
  | 'berth_upstream_connections'
  | 'berth_upstream_list_entries'
  | 'berth_config_hash'
  | 'berth_config_last_reload_successful'
  | 'berth_config_last_reload_timestamp_seconds'
  | 'berth_config_reloads_total'
  | 'berth_received_bytes_total'
  | 'berth_sent_bytes_total';

export interface Sample {
  metric: Sampled;
  labels: Record<string, string>;
  /** A list is for series that come and go, each with labels of its own. */
  read(): number | Promise<number> | [labels: Record<string, string>, value: number][];
}

export interface Instruments {
  registry: Registry;
  mcpOperations: Durations<typeof MCP_LABELS>;
  calls: Durations<typeof CALL_LABELS>;
  streams: Durations<typeof CALL_LABELS>;
  httpRequests: Durations<typeof HTTP_LABELS>;
  waits: Durations<readonly ['service']>;
  tasks: Durations<typeof TASK_LABELS>;
  taskRestarts: Counter;
  rejections: Counter;
  repairs: Counter;
  streamMessages: Counter;
  droppedLines: Counter;
  upstreamCalls: Durations<typeof UPSTREAM_LABELS>;
  upstreamStarts: Counter;
  upstreamEnds: Counter;
  upstreamListChanges: Counter;
  upstreamRefusedCalls: Counter;
  upstreamRefusedQuestions: Counter;
}

export function createInstruments(samples: readonly Sample[]): Instruments {
  const prom = promClient();
  const registry = new prom.Registry();
  const registers = [registry];
  prom.collectDefaultMetrics({ register: registry });

  const sampled = (name: Sampled, help: string, labelNames: string[]): Counter | Gauge => {
    const collect = async (): Promise<void> => {
      const own = samples.filter((sample) => sample.metric === name);
      // A value that cannot be read, as when the store is down, is left out of this scrape.
      const values = await Promise.allSettled(own.map(async (sample) => sample.read()));
      metric.reset();
      for (const [i, read] of values.entries()) {
        if (read.status === 'rejected') continue;
        const series = typeof read.value === 'number' ? [[{}, read.value] as const] : read.value;
        for (const [labels, value] of series) metric.inc({ ...own[i]!.labels, ...labels }, value);
      }
    };
    const options = { name, help, labelNames, registers, collect };
    const metric = name.endsWith('_total') ? new prom.Counter(options) : new prom.Gauge(options);
    return metric;
  };
  sampled('berth_running_calls', 'Calls running now.', ['service']);
  sampled('berth_request_bytes', 'Memory that requests take now, as estimated.', []);
  sampled('berth_unsent_bytes', 'Bytes that wait for clients to read them.', []);
  sampled('berth_mcp_sessions', 'Open MCP sessions.', ['service', 'transport']);
  sampled('berth_mcp_streams', 'Open MCP event streams.', ['service', 'kind']);
  sampled('berth_mcp_parked_calls', 'Calls that wait for a 2026-07-28 client to answer.', ['service']);
  sampled('berth_mcp_running_tasks', 'Tasks running on this replica.', ['service']);
  sampled('berth_mcp_kept_tasks', 'Tasks in the store, ended ones included.', ['service']);
  sampled('berth_mcp_kept_task_bytes', 'What those tasks hold.', ['service']);
  sampled('berth_store_up', 'Whether the store answers.', []);
  sampled('berth_upstream_up', 'Whether an MCP upstream that is in use takes calls.', [
    'backend',
    'required',
  ]);
  sampled('berth_upstream_connections', 'Open connections to an MCP upstream, or its children.', [
    'backend',
    'kind',
  ]);
  sampled('berth_upstream_list_entries', "Entries in an MCP upstream's lists.", ['backend', 'list']);
  sampled('berth_config_hash', 'A hash of the configuration that serves.', []);
  sampled(
    'berth_config_last_reload_successful',
    'Whether the last reload, or else the start, succeeded.',
    [],
  );
  sampled('berth_config_last_reload_timestamp_seconds', 'When the last reload, or else the start, was.', []);
  sampled('berth_config_reloads_total', 'Reloads that were applied or refused.', ['outcome']);
  sampled('berth_received_bytes_total', 'Bytes of request bodies.', ['service']);
  sampled('berth_sent_bytes_total', 'Bytes of response bodies.', ['service']);

  const counter = (name: string, help: string, labelNames: string[]): Counter =>
    new prom.Counter({ name, help, labelNames, registers });
  counter(DROPPED_SPANS, 'Spans that did not reach the collector.', []);

  return {
    registry,
    mcpOperations: new Durations(
      registry,
      'mcp_server_operation_duration_seconds',
      'MCP requests and notifications.',
      MCP_BUCKETS,
      MCP_LABELS,
    ),
    calls: new Durations(
      registry,
      'berth_call_duration_seconds',
      'Calls other than MCP.',
      BUCKETS,
      CALL_LABELS,
    ),
    streams: new Durations(
      registry,
      'berth_stream_duration_seconds',
      'Streaming RPCs, once they have ended.',
      STREAM_BUCKETS,
      CALL_LABELS,
    ),
    httpRequests: new Durations(
      registry,
      'berth_http_request_duration_seconds',
      'HTTP exchanges; streams until they open.',
      BUCKETS,
      HTTP_LABELS,
    ),
    waits: new Durations(
      registry,
      'berth_call_wait_seconds',
      'How long calls waited for the event loop.',
      BUCKETS.filter((seconds) => seconds <= 10),
      ['service'],
    ),
    tasks: new Durations(
      registry,
      'berth_mcp_task_duration_seconds',
      'Tasks that have ended, from their creation.',
      TASK_BUCKETS,
      TASK_LABELS,
    ),
    taskRestarts: counter('berth_mcp_task_restarts_total', 'Tasks that this replica took over.', [
      'service',
      'tool',
      'reason',
    ]),
    rejections: counter('berth_rejections_total', 'Requests refused by a limit or guard.', [
      'service',
      'reason',
      'tool',
    ]),
    repairs: counter('berth_argument_repairs_total', 'Repairs made to arguments.', [
      'service',
      'tool',
      'kind',
    ]),
    streamMessages: counter('berth_stream_messages_total', 'Messages of streaming RPCs.', [
      'service',
      'route',
      'direction',
    ]),
    droppedLines: counter('berth_log_dropped_lines_total', 'Log lines that an output lost.', [
      'logger',
      'writer',
    ]),
    upstreamCalls: new Durations(
      registry,
      'berth_upstream_call_duration_seconds',
      'Calls of an MCP upstream.',
      BUCKETS,
      UPSTREAM_LABELS,
    ),
    upstreamStarts: counter('berth_upstream_starts_total', 'Attempts to connect to an MCP upstream.', [
      'backend',
      'reason',
    ]),
    upstreamEnds: counter(
      'berth_upstream_ends_total',
      'Connections to an MCP upstream that ended or failed.',
      ['backend', 'reason'],
    ),
    upstreamListChanges: counter('berth_upstream_list_changes_total', "Changes of an MCP upstream's lists.", [
      'backend',
    ]),
    upstreamRefusedCalls: counter(
      'berth_upstream_refused_calls_total',
      'Calls that could not have a connection of their own.',
      ['backend', 'reason'],
    ),
    upstreamRefusedQuestions: counter(
      'berth_upstream_refused_questions_total',
      'Questions of an MCP upstream that reached no caller.',
      ['backend', 'kind'],
    ),
  };
}
