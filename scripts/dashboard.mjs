// Writes ops/grafana/dashboard.json. With --check, fails if that file is not what would be written.
import { readFileSync, writeFileSync } from 'node:fs';
import * as common from '@grafana/grafana-foundation-sdk/common';
import * as dashboard from '@grafana/grafana-foundation-sdk/dashboard';
import * as prometheus from '@grafana/grafana-foundation-sdk/prometheus';
import * as stat from '@grafana/grafana-foundation-sdk/stat';
import * as timeseries from '@grafana/grafana-foundation-sdk/timeseries';
import { format, resolveConfig } from 'prettier';

const FILE = new URL('../ops/grafana/dashboard.json', import.meta.url);
const DATASOURCE = { type: 'prometheus', uid: '${datasource}' };

const MCP = 'mcp_server_operation_duration_seconds';
const CALLS = 'berth_call_duration_seconds';
const STREAMS = 'berth_stream_duration_seconds';
const HTTP = 'berth_http_request_duration_seconds';
const TASKS = 'berth_mcp_task_duration_seconds';
const WAIT = 'berth_call_wait_seconds';

const PROCESS = 'job=~"$job",instance=~"$instance"';
const DEPLOYMENT = 'job, namespace';
const CHOSEN = 'service=~"$service"';
const SERVICE = `${PROCESS},${CHOSEN}`;
const TOOL = `${SERVICE},mcp_method_name="tools/call",gen_ai_tool_name=~"$tool"`;
const FAILED = 'code!="0"';
/** Crashes, timeouts and unreachable backends. ops/prometheus/alerts.yml has the same list. */
const FAULT = 'code=~"999|trpc_(2|21|31|999|1[0-57][0-9])"';

const STEP = { window: '$__rate_interval', seconds: '($__rate_interval_ms / 1000)' };
const RANGE = { window: '${__range_s}s', seconds: '${__range_s}' };

/**
 * Where targets have a label `service` of their own, as under prometheus-operator, Prometheus renames ours to
 * `exported_service`. This makes an expression choose by ours, and return it as `service`, under either name.
 */
function byOurService(expr, chosen = CHOSEN) {
  if (!expr.includes(chosen)) return expr;
  const plain = expr.replaceAll(chosen, `${chosen},exported_service=""`);
  const renamed = expr.replaceAll(chosen, `exported_${chosen},exported_service!=""`);
  return `(${plain} or label_join(${renamed}, "service", "", "exported_service"))`;
}

/**
 * How much a counter grew. increase() misses the value that a series is born with, such as a tool's first
 * failure, so a series born in the window counts whole. That needs its process to have been scraped before the
 * window or started in it: otherwise the series is merely new to Prometheus.
 */
function growth(series, { window, seconds }, except = '') {
  const start = `process_start_time_seconds{${PROCESS}}`;
  const watched = `${start} offset ${window} or time() - ${start} < ${seconds}`;
  return byOurService(
    `((${series} unless ${series} offset ${window}${except}) and on (job, instance) (${watched}) or increase(${series}[${window}]))`,
  );
}
/** A series that was born and then reset by a restart has grown by more than its present value. */
const total = (series) => `sum(${growth(series, RANGE, ` unless resets(${series}[${RANGE.window}]) > 0`)})`;
const rate = (by, series) => `sum by (${by}) (${growth(series, STEP)}) / ${STEP.seconds}`;
const count = (histogram, ...matchers) => `${histogram}_count{${matchers.join(',')}}`;
const quantile = (q, by, histogram, matchers) =>
  `histogram_quantile(${q}, sum by (le, ${by}) (${growth(`${histogram}_bucket{${matchers}}`, STEP)}))`;
const everyCall = (...matchers) =>
  `round(${[MCP, CALLS, STREAMS].map((name) => `(${total(count(name, SERVICE, ...matchers))} or vector(0))`).join(' + ')})`;

const sessions = (matcher) => byOurService(`berth_mcp_sessions{${SERVICE},${matcher}}`);
/** With Redis each replica reports all streamable sessions, and in memory there is one replica. */
const SESSIONS = `sum by (service, transport) (
  max by (job, service, transport) (${sessions('transport="streamable"')})
  or ${sessions('transport!="streamable"')})`.replaceAll(/\n */g, ' ');

let nextId = 1;
const panel = (builder, title, description) =>
  builder.id(nextId++).title(title).description(description).datasource(DATASOURCE);
const query = (expr, i) =>
  new prometheus.DataqueryBuilder().datasource(DATASOURCE).refId('ABCDEF'[i]).expr(expr);

/** `colors` maps the value from which a color applies to that color. */
function figure(title, description, expr, colors = { 0: 'text' }) {
  const steps = Object.entries(colors).map(([value, color], i) => ({
    value: i ? Number(value) : null,
    color,
  }));
  return panel(new stat.PanelBuilder(), title, description)
    .span(4)
    .height(4)
    .decimals(0)
    .graphMode(common.BigValueGraphMode.None)
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(['lastNotNull']))
    .thresholds(new dashboard.ThresholdsConfigBuilder().mode(dashboard.ThresholdsMode.Absolute).steps(steps))
    .withTarget(query(expr, 0).instant());
}

/** `lines` maps a legend to its query. */
function chart(title, description, unit, lines) {
  return panel(new timeseries.PanelBuilder(), title, description)
    .span(8)
    .height(8)
    .unit(unit)
    .min(0)
    .fillOpacity(10)
    .legend(
      new common.VizLegendOptionsBuilder()
        .showLegend(true)
        .displayMode(common.LegendDisplayMode.List)
        .placement(common.LegendPlacement.Bottom),
    )
    .tooltip(
      new common.VizTooltipOptionsBuilder()
        .mode(common.TooltipDisplayMode.Multi)
        .sort(common.SortOrder.Descending),
    )
    .targets(Object.entries(lines).map(([legend, expr], i) => query(expr, i).legendFormat(legend).range()));
}

const legendOf = (by) => by.replaceAll(/\w+/g, '{{$&}}').replaceAll(',', '');
const rateChart = (title, description, by, series, unit = 'reqps') =>
  chart(title, description, unit, { [legendOf(by)]: rate(by, series) });

/** Rate, errors and latency of one histogram. */
function trio(subject, histogram, matchers, by, { failed = FAILED, reason = 'code' } = {}) {
  const latency = [50, 95, 99].map((p) => [
    `${legendOf(by)} p${p}`,
    quantile(p / 100, by, histogram, matchers),
  ]);
  return [
    rateChart(`${subject}: rate`, 'Finished each second.', by, count(histogram, matchers)),
    rateChart(
      `${subject}: errors`,
      `Failures each second, by ${reason}.`,
      `${by}, ${reason}`,
      count(histogram, matchers, failed),
    ),
    chart(`${subject}: latency`, 'Estimated from histogram buckets.', 's', Object.fromEntries(latency)),
  ];
}

const perInstance = (title, description, unit, expr) =>
  chart(title, description, unit, { '{{instance}}': expr });
const gauge = (by, name) => ({ [legendOf(by)]: `sum by (${by}) (${byOurService(`${name}{${SERVICE}}`)})` });

const ROWS = {
  Overview: [
    figure('Replicas up', 'Targets that answer scrapes.', `sum(up{${PROCESS}})`, { 0: 'red', 1: 'green' }),
    figure(
      'Replicas without store',
      'Replicas that cannot reach Redis.',
      `sum(1 - berth_store_up{${PROCESS}})`,
      { 0: 'green', 1: 'red' },
    ),
    figure('Calls', 'On every protocol, in the time range.', everyCall()),
    figure('Failed calls', "With any error, the caller's mistakes included.", everyCall(FAILED)),
    figure('Server faults', 'Crashes, timeouts and unreachable backends.', everyCall(FAULT), {
      0: 'green',
      1: 'red',
    }),
    figure(
      'Rejected',
      'Refused by a limit or guard.',
      `round(${total(`berth_rejections_total{${SERVICE}}`)} or vector(0))`,
      { 0: 'green', 1: 'orange' },
    ),
  ],
  Tools: trio('Tools', MCP, TOOL, 'service, gen_ai_tool_name', { failed: 'error_type!=""' }),
  MCP: [
    ...trio('MCP', MCP, SERVICE, 'service, mcp_method_name', {
      failed: 'error_type!=""',
      reason: 'error_type',
    }),
    chart('Sessions', 'Open sessions. 2026-07-28 clients have none.', 'short', {
      '{{service}} {{transport}}': SESSIONS,
    }),
    chart('Streams', 'Open event streams.', 'short', gauge('service, kind', 'berth_mcp_streams')),
    rateChart('Revisions', 'Calls by MCP revision.', 'mcp_protocol_version', count(MCP, SERVICE)),
  ],
  'RPCs and plain handlers': trio('RPCs and handlers', CALLS, SERVICE, 'service, route'),
  'Streaming RPCs': [
    ...trio('Streaming RPCs', STREAMS, SERVICE, 'service, route').slice(0, 2),
    rateChart(
      'Streaming RPCs: messages',
      'Requests that methods took, and replies that they sent.',
      'service, route, direction',
      `berth_stream_messages_total{${SERVICE}}`,
      'ops',
    ),
  ],
  HTTP: trio('HTTP', HTTP, SERVICE, 'service, route', { failed: 'status=~"[45].."', reason: 'status' }),
  'Load and limits': [
    chart(
      'Running calls',
      "Streaming RPCs are counted, and MCP's long-lived streams are not.",
      'short',
      gauge('service', 'berth_running_calls'),
    ),
    chart(
      'Parked calls',
      'Methods that wait for the answer of a 2026-07-28 client. max_parked limits them on each replica.',
      'short',
      gauge('service', 'berth_mcp_parked_calls'),
    ),
    chart(
      'Wait before a call',
      'The part of the latency that calls spent waiting for the event loop.',
      's',
      Object.fromEntries(
        [50, 99].map((p) => [`{{service}} p${p}`, quantile(p / 100, 'service', WAIT, SERVICE)]),
      ),
    ),
    chart('Bytes held', 'Memory that requests take, and bytes that wait for clients to read them.', 'bytes', {
      '{{instance}} requests': `berth_request_bytes{${PROCESS}}`,
      '{{instance}} unsent': `berth_unsent_bytes{${PROCESS}}`,
    }),
    rateChart(
      'Rejections',
      'Refused by a limit or guard.',
      'service, reason, tool',
      `berth_rejections_total{${SERVICE}}`,
    ),
    rateChart(
      'Argument repairs',
      'Many repairs suggest an unclear schema.',
      'tool, kind',
      `berth_argument_repairs_total{${SERVICE},tool=~"$tool"}`,
      'ops',
    ),
  ],
  Tasks: [
    chart(
      'Running tasks',
      'max_running limits them on each replica.',
      'short',
      gauge('service', 'berth_mcp_running_tasks'),
    ),
    chart('Tasks: ends and restarts', 'An interrupted task has failed with its replica.', 'ops', {
      '{{service}} {{tool}} {{status}}': rate(
        'service, tool, status',
        count(TASKS, SERVICE, 'tool=~"$tool"'),
      ),
      restarts: `${rate('', `berth_mcp_task_restarts_total{${SERVICE},tool=~"$tool"}`)} or vector(0)`,
    }),
    chart(
      'Kept tasks',
      'Ended ones stay until their ttl. mcp.tasks.max limits them over all replicas.',
      'short',
      {
        '{{service}}': `sum by (service) (max by (job, service) (${byOurService(`berth_mcp_kept_tasks{${SERVICE}}`)}))`,
      },
    ),
  ],
  Process: [
    perInstance(
      'CPU',
      '100% is one core.',
      'percentunit',
      `rate(process_cpu_seconds_total{${PROCESS}}[${STEP.window}])`,
    ),
    chart('Memory', 'Resident memory, and the used heap.', 'bytes', {
      '{{instance}} resident': `process_resident_memory_bytes{${PROCESS}}`,
      '{{instance}} heap': `nodejs_heap_size_used_bytes{${PROCESS}}`,
    }),
    chart(
      'Event loop delay',
      'An idle process shows about 10 ms. Rare blocks show in the maximum alone.',
      's',
      {
        '{{instance}} p99': `nodejs_eventloop_lag_p99_seconds{${PROCESS}}`,
        '{{instance}} max': `max_over_time(nodejs_eventloop_lag_max_seconds{${PROCESS}}[${STEP.window}])`,
      },
    ),
    chart('Body traffic', 'Bytes of request and response bodies.', 'Bps', {
      '{{service}} in': rate('service', `berth_received_bytes_total{${SERVICE}}`),
      '{{service}} out': rate('service', `berth_sent_bytes_total{${SERVICE}}`),
    }),
    perInstance('Uptime', 'A drop is a restart.', 's', `time() - process_start_time_seconds{${PROCESS}}`),
    chart('Lost telemetry', 'Log lines and spans dropped each second.', 'ops', {
      'log lines': `${rate('', `berth_log_dropped_lines_total{${PROCESS}}`)} or vector(0)`,
      spans: rate('', `berth_trace_dropped_spans_total{${PROCESS}}`),
    }),
  ],
  Configuration: [
    chart('Reloads', 'Since each replica started.', 'short', {
      '{{instance}} {{outcome}}': `berth_config_reloads_total{${PROCESS}}`,
    }),
    chart(
      'Agreement',
      'Configurations in use, which is 1 outside a rollout, and replicas whose last reload was refused.',
      'short',
      {
        '{{job}} {{namespace}} configurations': `count by (${DEPLOYMENT}) (count_values by (${DEPLOYMENT}) ("hash", berth_config_hash{${PROCESS}}))`,
        '{{job}} {{namespace}} refusing': `sum by (${DEPLOYMENT}) (1 - berth_config_last_reload_successful{${PROCESS}})`,
      },
    ),
    perInstance(
      'Time since the last reload',
      'Applied or refused, or else since the start. A replica that does not drop with the others has missed a change.',
      's',
      `time() - berth_config_last_reload_timestamp_seconds{${PROCESS}}`,
    ),
  ],
  'MCP upstreams': [
    ...trio('Upstreams', 'berth_upstream_call_duration_seconds', PROCESS, 'backend'),
    chart('Upstreams up', 'The share of replicas on which each takes calls.', 'percentunit', {
      '{{backend}}': `avg by (backend) (berth_upstream_up{${PROCESS}})`,
    }),
    chart('Upstream connections', 'Open connections or children, on all replicas.', 'short', {
      '{{backend}} {{kind}}': `sum by (backend, kind) (berth_upstream_connections{${PROCESS}})`,
    }),
    rateChart(
      'Upstream ends and refusals',
      'Connections that ended, and refused calls and questions, each second.',
      'backend, reason, kind',
      `{__name__=~"berth_upstream_(ends|refused_calls|refused_questions)_total",${PROCESS}}`,
      'ops',
    ),
  ],
};

function variable(name, source, all) {
  const builder = new dashboard.QueryVariableBuilder(name)
    .label(name[0].toUpperCase() + name.slice(1))
    .datasource(DATASOURCE)
    .query(source)
    .refresh(dashboard.VariableRefresh.OnTimeRangeChanged)
    .sort(dashboard.VariableSort.AlphabeticalAsc)
    .current({ selected: true, text: 'All', value: '$__all' })
    .multi(true)
    .includeAll(true);
  return all ? builder.allValue(all) : builder;
}

/** `label_values` takes a plain selector, which cannot cover both names of `service`. */
function serviceVariable(name, label, series, chosen) {
  const seen = byOurService(`last_over_time(${series}[${RANGE.window}])`, chosen);
  return variable(name, `query_result(count by (${label}) (${seen}))`, '.*').regex(`/${label}="([^"]+)"/`);
}

const board = new dashboard.DashboardBuilder('mcp-berth')
  .uid('mcp-berth')
  .tags(['mcp', 'mcp-berth'])
  .refresh('30s')
  .time({ from: 'now-1h', to: 'now' })
  .tooltip(dashboard.DashboardCursorSync.Crosshair)
  .withVariable(new dashboard.DatasourceVariableBuilder('datasource').label('Data source').type('prometheus'))
  // "All" jobs are those listed, since other programs also export `up` and `process_*`.
  .withVariable(variable('job', 'label_values(berth_store_up, job)'))
  .withVariable(variable('instance', 'label_values(up{job=~"$job"}, instance)', '.*'))
  .withVariable(
    serviceVariable('service', 'service', 'berth_running_calls{job=~"$job",service!=""}', 'service!=""'),
  )
  .withVariable(serviceVariable('tool', 'gen_ai_tool_name', count(MCP, SERVICE)));
for (const [title, panels] of Object.entries(ROWS)) {
  board.withRow(new dashboard.RowBuilder(title).id(nextId++));
  for (const each of panels) board.withPanel(each);
}

const text = await format(JSON.stringify(board.build()), { ...(await resolveConfig(FILE)), parser: 'json' });
if (!process.argv.includes('--check')) writeFileSync(FILE, text);
else if (readFileSync(FILE, 'utf8') !== text) {
  console.error('ops/grafana/dashboard.json is stale. Run: node scripts/dashboard.mjs');
  process.exitCode = 1;
}
