# One group, so that the alerts see the values recorded just before them.
groups:
  - name: mcp-berth
    rules:
      # increase() misses the value that a series is born with, such as a tool's first failure. So a series born in
      # the last five minutes counts whole, provided that its process was scraped before then or has started since.
      - record: berth:watched:5m
        expr: |
          (process_start_time_seconds offset 5m or time() - process_start_time_seconds < 300)
            and on (job, instance) berth_store_up

      # `name` is an MCP method with its tool, an RPC or a route. Where targets have a label `service` of their own, as
      # under prometheus-operator, ours arrives as `exported_service`, and these rules give it its name back.
      - record: berth:calls:increase5m
        labels: { kind: mcp }
        expr: |
          sum by (job, service, name, code) (label_replace(label_replace(label_join(
              (mcp_server_operation_duration_seconds_count unless mcp_server_operation_duration_seconds_count offset 5m)
                and on (job, instance) berth:watched:5m
              or increase(mcp_server_operation_duration_seconds_count[5m]),
            "name", " ", "mcp_method_name", "gen_ai_tool_name"), "name", "$1", "name", "(.*) "),
            "service", "$1", "exported_service", "(.+)"))
      - record: berth:calls:increase5m
        labels: { kind: other }
        expr: |
          sum by (job, service, name, code) (label_replace(label_join(
              (berth_call_duration_seconds_count unless berth_call_duration_seconds_count offset 5m)
                and on (job, instance) berth:watched:5m
              or increase(berth_call_duration_seconds_count[5m]),
            "name", "", "route"),
            "service", "$1", "exported_service", "(.+)"))
      # An endless stream normally ends by its caller's leaving, which a tRPC-Go caller does without a word.
      - record: berth:calls:increase5m
        labels: { kind: stream }
        expr: |
          sum by (job, service, name, code) (label_replace(label_join(
              (berth_stream_duration_seconds_count{code!~"trpc_(161|255)"}
                unless berth_stream_duration_seconds_count offset 5m)
                and on (job, instance) berth:watched:5m
              or increase(berth_stream_duration_seconds_count{code!~"trpc_(161|255)"}[5m]),
            "name", "", "route"),
            "service", "$1", "exported_service", "(.+)"))
      - record: berth:call_buckets:increase5m
        labels: { kind: mcp }
        expr: |
          sum by (job, service, name, le) (label_replace(label_replace(label_join(
              (mcp_server_operation_duration_seconds_bucket unless mcp_server_operation_duration_seconds_bucket offset 5m)
                and on (job, instance) berth:watched:5m
              or increase(mcp_server_operation_duration_seconds_bucket[5m]),
            "name", " ", "mcp_method_name", "gen_ai_tool_name"), "name", "$1", "name", "(.*) "),
            "service", "$1", "exported_service", "(.+)"))
      - record: berth:call_buckets:increase5m
        labels: { kind: other }
        expr: |
          sum by (job, service, name, le) (label_replace(label_join(
              (berth_call_duration_seconds_bucket unless berth_call_duration_seconds_bucket offset 5m)
                and on (job, instance) berth:watched:5m
              or increase(berth_call_duration_seconds_bucket[5m]),
            "name", "", "route"),
            "service", "$1", "exported_service", "(.+)"))
      - record: berth:responses:increase5m
        expr: |
          sum by (job, service, status) (label_replace(
            (berth_http_request_duration_seconds_count unless berth_http_request_duration_seconds_count offset 5m)
              and on (job, instance) berth:watched:5m
            or increase(berth_http_request_duration_seconds_count[5m]),
            "service", "$1", "exported_service", "(.+)"))
      - record: berth:rejections:increase5m
        expr: |
          sum by (job, service, reason) (label_replace(
            (berth_rejections_total unless berth_rejections_total offset 5m)
              and on (job, instance) berth:watched:5m
            or increase(berth_rejections_total[5m]),
            "service", "$1", "exported_service", "(.+)"))
      - record: berth:lost_tasks:increase5m
        expr: |
          sum by (job, service, tool, status) (label_replace(
            (berth_mcp_task_duration_seconds_count{status=~"interrupted|expired"}
              unless berth_mcp_task_duration_seconds_count offset 5m)
              and on (job, instance) berth:watched:5m
            or increase(berth_mcp_task_duration_seconds_count{status=~"interrupted|expired"}[5m]),
            "service", "$1", "exported_service", "(.+)"))
      - record: berth:dropped_lines:increase5m
        expr: |
          sum by (job, instance) (
            (berth_log_dropped_lines_total unless berth_log_dropped_lines_total offset 5m)
              and on (job, instance) berth:watched:5m
            or increase(berth_log_dropped_lines_total[5m])
          )
      # Crashes, timeouts and unreachable backends, as opposed to refusals and the caller's mistakes.
      - record: berth:faults:increase5m
        expr: sum by (job, service, name) (berth:calls:increase5m{code=~"999|trpc_(2|21|31|999|1[0-57][0-9])"})
      # Under prometheus-operator, Services of one name in two namespaces have the same job.
      - record: berth:configurations:count
        expr: count by (job, namespace) (count_values by (job, namespace) ("hash", berth_config_hash))

      - alert: BerthTargetDown
        expr: up{job=~"mcp-berth.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} does not answer scrapes.'

      - alert: BerthNoTargets
        expr: absent(up{job=~"mcp-berth.*"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'Prometheus knows of no mcp-berth server.'

      - alert: BerthStoreDown
        expr: berth_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} cannot reach Redis, or write to it.'

      # A replica that is not registered gets no calls, and a target that keeps its last nodes misses the next rollout.
      - alert: BerthRegistryDown
        expr: berth_naming_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} cannot {{ $labels.role }} {{ $labels.name }} in {{ $labels.registry }}. Its log says why.'

      # It costs only its own tools. One that is `required` also makes the replica unready.
      - alert: BerthUpstreamDown
        expr: berth_upstream_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} cannot use the upstream {{ $labels.backend }}. Its log says why.'

      # One that comes back at once each time never shows as down.
      - alert: BerthUpstreamRestarting
        expr: sum without (reason) (increase(berth_upstream_ends_total{reason="lost"}[15m])) >= 10
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} keeps losing its connections to the upstream {{ $labels.backend }}.'

      - alert: BerthRestarting
        expr: changes(process_start_time_seconds[15m]) >= 3 and on (job, instance) berth_store_up
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has restarted {{ $value }} times in 15 minutes.'

      # The kubelet renews a ConfigMap and a Secret separately, so a reload may fail until the other has arrived.
      - alert: BerthReloadFailed
        expr: berth_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} refused a reload, and serves its old configuration. Its log says why.'

      # Replicas that keep starting are taken for a rollout. So are a crash loop and an autoscaler, so that excuse
      # ends after an hour.
      - alert: BerthReplicasDisagree
        expr: |
          (berth:configurations:count > 1
            unless on (job, namespace) (time() - process_start_time_seconds < 300 and on (job, instance) berth_config_hash))
          or (berth:configurations:count
            and berth:configurations:count offset 1h and min_over_time(berth:configurations:count[1h]) > 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'The replicas of {{ $labels.job }} serve different configurations.'

      - alert: BerthCallFaulted
        expr: berth:faults:increase5m > 0
        labels: { severity: info }
        annotations:
          summary: '{{ $labels.name }} on {{ $labels.service }} crashed, timed out or could not reach a backend.'

      - alert: BerthHighFaultRate
        expr: |
          berth:faults:increase5m / sum by (job, service, name) (berth:calls:increase5m) > 0.05
          and berth:faults:increase5m >= 5
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.name }} on {{ $labels.service }} faults in {{ $value | humanizePercentage }} of calls.'

      - alert: BerthHighErrorRate
        expr: |
          sum by (job, service, name) (berth:calls:increase5m{code!="0", name!~".*_OTHER"})
            / (sum by (job, service, name) (berth:calls:increase5m) >= 20) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.name }} on {{ $labels.service }} fails in {{ $value | humanizePercentage }} of calls.'

      # Also what fails before it becomes a call, as when Redis or a token's issuer is down. `for` is longer than the
      # window, so that one short burst does not fire it.
      - alert: BerthHigh5xxRate
        expr: |
          (sum by (job, service) (berth:responses:increase5m{status=~"5.."}) >= 5)
            / sum by (job, service) (berth:responses:increase5m) > 0.05
        for: 6m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.service }} answers {{ $value | humanizePercentage }} of HTTP requests with 5xx.'

      - alert: BerthSlowCalls
        expr: |
          histogram_quantile(0.95, berth:call_buckets:increase5m) > 5
          and on (job, service, name) sum by (job, service, name) (berth:calls:increase5m) >= 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.name }} on {{ $labels.service }} takes over 5 s at the 95th percentile.'

      - alert: BerthOverloaded
        expr: berth:rejections:increase5m{reason=~"max_calls|max_concurrent|max_parked|max_streams|max_wait|max_request_bytes|max_unsent_bytes|tasks_max|tasks_max_bytes|tasks_max_running"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.service }} keeps refusing work because of {{ $labels.reason }}.'

      # The call of a task that dies with its replica is never counted, so no other alert sees it.
      - alert: BerthTasksLost
        expr: berth:lost_tasks:increase5m > 0
        labels: { severity: warning }
        annotations:
          summary: 'Tasks of {{ $labels.tool }} on {{ $labels.service }} ended as {{ $labels.status }}.'

      # A block of any length is one sample, so percentiles miss it. The maximum starts anew at each scrape.
      - alert: BerthEventLoopBlocked
        expr: max_over_time(nodejs_eventloop_lag_max_seconds[1m]) > 0.25 and on (job, instance) berth_store_up
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} is blocked for over 250 ms at a time.'

      - alert: BerthLogLinesDropped
        expr: berth:dropped_lines:increase5m > 0
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} is losing log lines.'

      - alert: BerthSpansDropped
        expr: increase(berth_trace_dropped_spans_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} is losing spans.'
