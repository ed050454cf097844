# promtool test rules ops/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a first failure is seen, and then forgotten
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'mcp_server_operation_duration_seconds_count{job="mcp-berth",instance="a",service="s",mcp_method_name="tools/call",gen_ai_tool_name="pay",code="999"}'
        values: _x10 1x30
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthCallFaulted, exp_alerts: [] }
      - eval_time: 10m
        alertname: BerthCallFaulted
        exp_alerts:
          - exp_labels: { severity: info, job: mcp-berth, service: s, name: tools/call pay }
            exp_annotations:
              { summary: 'tools/call pay on s crashed, timed out or could not reach a backend.' }
      - { eval_time: 16m, alertname: BerthCallFaulted, exp_alerts: [] }
      - { eval_time: 16m, alertname: BerthHighFaultRate, exp_alerts: [] }

  - name: a failure before the first scrape of a new process is seen
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: 0x10
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'mcp_server_operation_duration_seconds_count{job="mcp-berth",instance="a",service="s",mcp_method_name="tools/call",gen_ai_tool_name="pay",code="trpc_21"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 1m
        alertname: BerthCallFaulted
        exp_alerts:
          - exp_labels: { severity: info, job: mcp-berth, service: s, name: tools/call pay }
            exp_annotations:
              { summary: 'tools/call pay on s crashed, timed out or could not reach a backend.' }

  - name: the old failures of a process that is new to Prometheus are not
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'mcp_server_operation_duration_seconds_count{job="mcp-berth",instance="a",service="s",mcp_method_name="tools/call",gen_ai_tool_name="pay",code="999"}'
        values: 500x10
    alert_rule_test:
      - { eval_time: 1m, alertname: BerthCallFaulted, exp_alerts: [] }

  - name: the caller's mistakes are errors but not faults, and unknown tools are neither
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'mcp_server_operation_duration_seconds_count{job="mcp-berth",instance="a",service="s",mcp_method_name="tools/call",gen_ai_tool_name="pay",code="trpc_51"}'
        values: 0+30x40
      - series: 'mcp_server_operation_duration_seconds_count{job="mcp-berth",instance="a",service="s",mcp_method_name="tools/call",gen_ai_tool_name="pay",code="0"}'
        values: 0+10x40
      - series: 'mcp_server_operation_duration_seconds_count{job="mcp-berth",instance="a",service="s",mcp_method_name="tools/call",gen_ai_tool_name="_OTHER",code="trpc_12"}'
        values: 0+30x40
    alert_rule_test:
      - { eval_time: 20m, alertname: BerthCallFaulted, exp_alerts: [] }
      - { eval_time: 5m, alertname: BerthHighErrorRate, exp_alerts: [] }
      - eval_time: 20m
        alertname: BerthHighErrorRate
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, service: s, name: tools/call pay }
            exp_annotations: { summary: 'tools/call pay on s fails in 75% of calls.' }

  - name: faults are weighed for each tool and RPC
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'berth_call_duration_seconds_count{job="mcp-berth",instance="a",service="s",route="/a/b",code="trpc_111"}'
        values: 0+10x40
      - series: 'berth_call_duration_seconds_count{job="mcp-berth",instance="a",service="s",route="/a/b",code="0"}'
        values: 0+90x40
      - series: 'mcp_server_operation_duration_seconds_count{job="mcp-berth",instance="a",service="s",mcp_method_name="tools/call",gen_ai_tool_name="pay",code="999"}'
        values: 0+2x40
      - series: 'mcp_server_operation_duration_seconds_count{job="mcp-berth",instance="a",service="s",mcp_method_name="tools/call",gen_ai_tool_name="pay",code="0"}'
        values: 0+98x40
    alert_rule_test:
      - eval_time: 20m
        alertname: BerthHighFaultRate
        exp_alerts:
          - exp_labels: { severity: critical, job: mcp-berth, service: s, name: /a/b }
            exp_annotations: { summary: '/a/b on s faults in 10% of calls.' }
      - { eval_time: 20m, alertname: BerthHighErrorRate, exp_alerts: [] }

  - name: a stream that crashes is a fault, and one that its caller leaves is none
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'berth_stream_duration_seconds_count{job="mcp-berth",instance="a",service="s",route="/a/b",code="999"}'
        values: 0+10x40
      - series: 'berth_stream_duration_seconds_count{job="mcp-berth",instance="a",service="s",route="/a/b",code="0"}'
        values: 0+90x40
      - series: 'berth_stream_duration_seconds_count{job="mcp-berth",instance="a",service="s",route="/a/watch",code="trpc_161"}'
        values: 0+90x40
    alert_rule_test:
      - eval_time: 20m
        alertname: BerthHighFaultRate
        exp_alerts:
          - exp_labels: { severity: critical, job: mcp-berth, service: s, name: /a/b }
            exp_annotations: { summary: '/a/b on s faults in 10% of calls.' }
      - { eval_time: 20m, alertname: BerthHighErrorRate, exp_alerts: [] }

  - name: calls become slow
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'berth_call_duration_seconds_count{job="mcp-berth",instance="a",service="s",route="/a/b",code="0"}'
        values: 0+10x40
      - series: 'berth_call_duration_seconds_bucket{job="mcp-berth",instance="a",service="s",route="/a/b",le="5"}'
        values: 0+10x15 150x24
      - series: 'berth_call_duration_seconds_bucket{job="mcp-berth",instance="a",service="s",route="/a/b",le="10"}'
        values: 0+10x40
      - series: 'berth_call_duration_seconds_bucket{job="mcp-berth",instance="a",service="s",route="/a/b",le="+Inf"}'
        values: 0+10x40
    alert_rule_test:
      - { eval_time: 15m, alertname: BerthSlowCalls, exp_alerts: [] }
      - eval_time: 30m
        alertname: BerthSlowCalls
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, service: s, name: /a/b, kind: other }
            exp_annotations: { summary: '/a/b on s takes over 5 s at the 95th percentile.' }

  - name: a target goes down
    interval: 1m
    input_series:
      - series: 'up{job="mcp-berth",instance="a"}'
        values: 1x4 0x10
      - series: 'up{job="other",instance="b"}'
        values: 0x15
    alert_rule_test:
      - { eval_time: 6m, alertname: BerthTargetDown, exp_alerts: [] }
      - eval_time: 7m
        alertname: BerthTargetDown
        exp_alerts:
          - exp_labels: { severity: critical, job: mcp-berth, instance: a }
            exp_annotations: { summary: 'a does not answer scrapes.' }
      - { eval_time: 7m, alertname: BerthNoTargets, exp_alerts: [] }

  - name: there is no target
    interval: 1m
    input_series:
      - series: 'up{job="other",instance="b"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 6m
        alertname: BerthNoTargets
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: 'Prometheus knows of no mcp-berth server.' }

  - name: Redis is down for more than a moment
    interval: 1m
    input_series:
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1 0 1 0 0
    alert_rule_test:
      - { eval_time: 2m, alertname: BerthStoreDown, exp_alerts: [] }
      - eval_time: 4m
        alertname: BerthStoreDown
        exp_alerts:
          - exp_labels: { severity: critical, job: mcp-berth, instance: a }
            exp_annotations: { summary: 'a cannot reach Redis, or write to it.' }

  - name: a registry stays out of reach, and another is away for a moment
    interval: 1m
    input_series:
      - series: 'berth_naming_up{job="mcp-berth",instance="a",registry="etcd",role="register",name="Orders"}'
        values: 1 0 0 0 1
      - series: 'berth_naming_up{job="mcp-berth",instance="a",registry="etcd",role="discover",name="Stock"}'
        values: 1 0 0 0 1
      - series: 'berth_naming_up{job="mcp-berth",instance="b",registry="consul",role="discover",name="Stock"}'
        values: 0 1 0 0 1
    alert_rule_test:
      - { eval_time: 2m, alertname: BerthRegistryDown, exp_alerts: [] }
      - eval_time: 3m
        alertname: BerthRegistryDown
        exp_alerts:
          - exp_labels:
              {
                severity: critical,
                job: mcp-berth,
                instance: a,
                registry: etcd,
                role: register,
                name: Orders,
              }
            exp_annotations: { summary: 'a cannot register Orders in etcd. Its log says why.' }
          - exp_labels:
              { severity: critical, job: mcp-berth, instance: a, registry: etcd, role: discover, name: Stock }
            exp_annotations: { summary: 'a cannot discover Stock in etcd. Its log says why.' }
      - { eval_time: 4m, alertname: BerthRegistryDown, exp_alerts: [] }

  - name: an upstream stays down, and another keeps restarting
    interval: 1m
    input_series:
      - series: 'berth_upstream_up{job="mcp-berth",instance="a",backend="files",required="false"}'
        values: 1 0 0 0 1
      - series: 'berth_upstream_ends_total{job="mcp-berth",instance="a",backend="git",reason="lost"}'
        values: 0+1x20
      - series: 'berth_upstream_ends_total{job="mcp-berth",instance="a",backend="files",reason="idle"}'
        values: 0+9x20
    alert_rule_test:
      - { eval_time: 2m, alertname: BerthUpstreamDown, exp_alerts: [] }
      - eval_time: 3m
        alertname: BerthUpstreamDown
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, instance: a, backend: files, required: 'false' }
            exp_annotations: { summary: 'a cannot use the upstream files. Its log says why.' }
      - { eval_time: 4m, alertname: BerthUpstreamDown, exp_alerts: [] }
      - { eval_time: 5m, alertname: BerthUpstreamRestarting, exp_alerts: [] }
      - eval_time: 15m
        alertname: BerthUpstreamRestarting
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, instance: a, backend: git }
            exp_annotations: { summary: 'a keeps losing its connections to the upstream git.' }

  - name: a task is lost, and others are cancelled
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: 0x20
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x20
      - series: 'berth_mcp_task_duration_seconds_count{job="mcp-berth",instance="a",service="s",tool="t",status="interrupted"}'
        values: _x8 1x12
      - series: 'berth_mcp_task_duration_seconds_count{job="mcp-berth",instance="a",service="s",tool="t",status="cancelled"}'
        values: 0+1x20
    alert_rule_test:
      - { eval_time: 7m, alertname: BerthTasksLost, exp_alerts: [] }
      - eval_time: 9m
        alertname: BerthTasksLost
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, service: s, tool: t, status: interrupted }
            exp_annotations: { summary: 'Tasks of t on s ended as interrupted.' }
      - { eval_time: 15m, alertname: BerthTasksLost, exp_alerts: [] }

  - name: a process keeps restarting
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: 0 0 100 100 200 200 350
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
    alert_rule_test:
      - { eval_time: 5m, alertname: BerthRestarting, exp_alerts: [] }
      - eval_time: 6m
        alertname: BerthRestarting
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, instance: a }
            exp_annotations: { summary: 'a has restarted 3 times in 15 minutes.' }

  - name: caps count as overload, and rate limits do not
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'berth_rejections_total{job="mcp-berth",instance="a",service="s",reason="max_calls"}'
        values: 0+1x40
      - series: 'berth_rejections_total{job="mcp-berth",instance="a",service="s",reason="rate_limit"}'
        values: 0+1x40
    alert_rule_test:
      - { eval_time: 5m, alertname: BerthOverloaded, exp_alerts: [] }
      - eval_time: 15m
        alertname: BerthOverloaded
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, service: s, reason: max_calls }
            exp_annotations: { summary: 's keeps refusing work because of max_calls.' }

  - name: shedding and the caps on bytes count as overload
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'berth_rejections_total{job="mcp-berth",instance="a",service="s",reason="max_wait"}'
        values: 0+1x40
      - series: 'berth_rejections_total{job="mcp-berth",instance="a",service="s",reason="max_request_bytes"}'
        values: 0+1x40
      - series: 'berth_rejections_total{job="mcp-berth",instance="a",service="s",reason="max_unsent_bytes"}'
        values: 0+1x40
    alert_rule_test:
      - eval_time: 15m
        alertname: BerthOverloaded
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, service: s, reason: max_wait }
            exp_annotations: { summary: 's keeps refusing work because of max_wait.' }
          - exp_labels: { severity: warning, job: mcp-berth, service: s, reason: max_request_bytes }
            exp_annotations: { summary: 's keeps refusing work because of max_request_bytes.' }
          - exp_labels: { severity: warning, job: mcp-berth, service: s, reason: max_unsent_bytes }
            exp_annotations: { summary: 's keeps refusing work because of max_unsent_bytes.' }

  - name: lasting 5xx responses fire, unlike 4xx, a trickle, a few, or one burst
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'berth_http_request_duration_seconds_count{job="mcp-berth",instance="a",service="down",status="200"}'
        values: 0+90x40
      - series: 'berth_http_request_duration_seconds_count{job="mcp-berth",instance="a",service="down",status="503"}'
        values: _x10 10+10x30
      - series: 'berth_http_request_duration_seconds_count{job="mcp-berth",instance="a",service="refusing",status="429"}'
        values: 0+100x40
      - series: 'berth_http_request_duration_seconds_count{job="mcp-berth",instance="a",service="trickle",status="200"}'
        values: 0+1000x40
      - series: 'berth_http_request_duration_seconds_count{job="mcp-berth",instance="a",service="trickle",status="500"}'
        values: 0+10x40
      - series: 'berth_http_request_duration_seconds_count{job="mcp-berth",instance="a",service="few",status="500"}'
        values: 0+0.5x40
      - series: 'berth_http_request_duration_seconds_count{job="mcp-berth",instance="a",service="burst",status="200"}'
        values: 0+10x40
      - series: 'berth_http_request_duration_seconds_count{job="mcp-berth",instance="a",service="burst",status="503"}'
        values: _x10 500x30
    alert_rule_test:
      - { eval_time: 15m, alertname: BerthHigh5xxRate, exp_alerts: [] }
      - { eval_time: 16m, alertname: BerthHigh5xxRate, exp_alerts: [] }
      - eval_time: 20m
        alertname: BerthHigh5xxRate
        exp_alerts:
          - exp_labels: { severity: critical, job: mcp-berth, service: down }
            exp_annotations: { summary: 'down answers 10% of HTTP requests with 5xx.' }

  - name: the event loop is blocked again and again, although not before every scrape
    interval: 30s
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'nodejs_eventloop_lag_p99_seconds{job="mcp-berth",instance="a"}'
        values: 0.014x40
      - series: 'nodejs_eventloop_lag_max_seconds{job="mcp-berth",instance="a"}'
        values: 0.02x19 1.05 0.02 1.05 0.02 1.05 0.02 1.05 0.02 1.05 0.02 1.05 0.02 1.05 0.02 1.05 0.02 1.05 0.02 1.05 0.02
    alert_rule_test:
      - { eval_time: 14m, alertname: BerthEventLoopBlocked, exp_alerts: [] }
      - eval_time: 16m
        alertname: BerthEventLoopBlocked
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, instance: a }
            exp_annotations: { summary: 'a is blocked for over 250 ms at a time.' }

  - name: the event loop is blocked once
    interval: 30s
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'nodejs_eventloop_lag_max_seconds{job="mcp-berth",instance="a"}'
        values: 0.02x9 3 0.02x29
    alert_rule_test:
      - { eval_time: 6m, alertname: BerthEventLoopBlocked, exp_alerts: [] }
      - { eval_time: 10m, alertname: BerthEventLoopBlocked, exp_alerts: [] }

  - name: log lines are dropped once
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_store_up{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'berth_log_dropped_lines_total{job="mcp-berth",instance="a",logger="default",writer="file"}'
        values: _x10 7x20
    alert_rule_test:
      - eval_time: 10m
        alertname: BerthLogLinesDropped
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, instance: a }
            exp_annotations: { summary: 'a is losing log lines.' }
      - { eval_time: 16m, alertname: BerthLogLinesDropped, exp_alerts: [] }

  - name: spans keep being dropped
    interval: 1m
    input_series:
      - series: 'berth_trace_dropped_spans_total{job="mcp-berth",instance="a"}'
        values: 0x9 5+5x20
    alert_rule_test:
      - { eval_time: 12m, alertname: BerthSpansDropped, exp_alerts: [] }
      - eval_time: 22m
        alertname: BerthSpansDropped
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, instance: a }
            exp_annotations: { summary: 'a is losing spans.' }

  - name: a refused reload is mended at once on one replica, and late on another
    interval: 1m
    input_series:
      - series: 'berth_config_last_reload_successful{job="mcp-berth",instance="a"}'
        values: 1x9 0x2 1x20
      - series: 'berth_config_last_reload_successful{job="mcp-berth",instance="b"}'
        values: 1x9 0x9 1x10
    alert_rule_test:
      - { eval_time: 12m, alertname: BerthReloadFailed, exp_alerts: [] }
      - { eval_time: 14m, alertname: BerthReloadFailed, exp_alerts: [] }
      - eval_time: 15m
        alertname: BerthReloadFailed
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, instance: b }
            exp_annotations:
              { summary: 'b refused a reload, and serves its old configuration. Its log says why.' }
      - { eval_time: 20m, alertname: BerthReloadFailed, exp_alerts: [] }

  - name: one replica misses a change, and the hashes differ in their last digit
    interval: 1m
    input_series:
      - series: 'berth_config_hash{job="mcp-berth",instance="a"}'
        values: 281474976710654x9 281474976710655x30
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_config_hash{job="mcp-berth",instance="b"}'
        values: 281474976710654x29 281474976710655x10
      - series: 'process_start_time_seconds{job="mcp-berth",instance="b"}'
        values: -1000x40
    alert_rule_test:
      - { eval_time: 19m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - eval_time: 20m
        alertname: BerthReplicasDisagree
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth }
            exp_annotations: { summary: 'The replicas of mcp-berth serve different configurations.' }
      - { eval_time: 30m, alertname: BerthReplicasDisagree, exp_alerts: [] }

  - name: two changes in a row each reach a replica three minutes late
    interval: 1m
    input_series:
      - series: 'berth_config_hash{job="mcp-berth",instance="a"}'
        values: 1x9 2x3 3x20
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x40
      - series: 'berth_config_hash{job="mcp-berth",instance="b"}'
        values: 1x12 2x3 3x20
      - series: 'process_start_time_seconds{job="mcp-berth",instance="b"}'
        values: -1000x40
    alert_rule_test:
      - { eval_time: 12m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - { eval_time: 16m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - { eval_time: 20m, alertname: BerthReplicasDisagree, exp_alerts: [] }

  - name: a rollout takes half an hour, with a new replica every ten minutes
    interval: 1m
    input_series:
      - series: 'berth_config_hash{job="mcp-berth",instance="old"}'
        values: 1x39 stale
      - series: 'process_start_time_seconds{job="mcp-berth",instance="old"}'
        values: -1000x39 stale
      - series: 'berth_config_hash{job="mcp-berth",instance="a"}'
        values: _x10 2x50
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: _x10 600x50
      - series: 'berth_config_hash{job="mcp-berth",instance="b"}'
        values: _x20 2x40
      - series: 'process_start_time_seconds{job="mcp-berth",instance="b"}'
        values: _x20 1200x40
      - series: 'berth_config_hash{job="mcp-berth",instance="c"}'
        values: _x30 2x30
      - series: 'process_start_time_seconds{job="mcp-berth",instance="c"}'
        values: _x30 1800x30
    alert_rule_test:
      - { eval_time: 19m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - { eval_time: 20m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - { eval_time: 29m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - { eval_time: 30m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - { eval_time: 39m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - { eval_time: 45m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - { eval_time: 55m, alertname: BerthReplicasDisagree, exp_alerts: [] }

  - name: a rollout stops halfway
    interval: 1m
    input_series:
      - series: 'berth_config_hash{job="mcp-berth",instance="old"}'
        values: 1x40
      - series: 'process_start_time_seconds{job="mcp-berth",instance="old"}'
        values: -1000x40
      - series: 'berth_config_hash{job="mcp-berth",instance="a"}'
        values: _x10 2x30
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: _x10 600x30
    alert_rule_test:
      - { eval_time: 24m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - eval_time: 25m
        alertname: BerthReplicasDisagree
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth }
            exp_annotations: { summary: 'The replicas of mcp-berth serve different configurations.' }

  - name: a replica that keeps restarting hides a disagreement for an hour only
    interval: 1m
    input_series:
      - series: 'berth_config_hash{job="mcp-berth",instance="a"}'
        values: 1x9 2x80
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: -1000x90
      - series: 'berth_config_hash{job="mcp-berth",instance="b"}'
        values: 1x90
      - series: 'process_start_time_seconds{job="mcp-berth",instance="b"}'
        values: 0+60x90
    alert_rule_test:
      - { eval_time: 78m, alertname: BerthReplicasDisagree, exp_alerts: [] }
      - eval_time: 80m
        alertname: BerthReplicasDisagree
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth }
            exp_annotations: { summary: 'The replicas of mcp-berth serve different configurations.' }

  - name: that hour is not over merely because the deployment is younger
    interval: 1m
    input_series:
      - series: 'berth_config_hash{job="mcp-berth",instance="a"}'
        values: 1x40
      - series: 'process_start_time_seconds{job="mcp-berth",instance="a"}'
        values: 0+60x40
      - series: 'berth_config_hash{job="mcp-berth",instance="b"}'
        values: 2x40
      - series: 'process_start_time_seconds{job="mcp-berth",instance="b"}'
        values: 0+60x40
    alert_rule_test:
      - { eval_time: 30m, alertname: BerthReplicasDisagree, exp_alerts: [] }

  - name: deployments are told apart by job and by namespace, in their hashes and their rollouts
    interval: 1m
    input_series:
      - series: 'berth_config_hash{job="mcp-berth",namespace="live",instance="a"}'
        values: 1x20
      - series: 'process_start_time_seconds{job="mcp-berth",namespace="live",instance="a"}'
        values: -1000x20
      - series: 'berth_config_hash{job="mcp-berth",namespace="live",instance="b"}'
        values: 2x20
      - series: 'process_start_time_seconds{job="mcp-berth",namespace="live",instance="b"}'
        values: -1000x20
      - series: 'berth_config_hash{job="mcp-berth",namespace="staging",instance="c"}'
        values: 3x20
      - series: 'process_start_time_seconds{job="mcp-berth",namespace="staging",instance="c"}'
        values: 0+60x20
      - series: 'berth_config_hash{job="mcp-berth-desk",namespace="live",instance="d"}'
        values: 4x20
      - series: 'process_start_time_seconds{job="mcp-berth-desk",namespace="live",instance="d"}'
        values: 0+60x20
      - series: 'berth_config_hash{job="mcp-berth",namespace="test",instance="e"}'
        values: 5x20
      - series: 'berth_config_hash{job="mcp-berth-desk",namespace="test",instance="f"}'
        values: 6x20
    alert_rule_test:
      - eval_time: 15m
        alertname: BerthReplicasDisagree
        exp_alerts:
          - exp_labels: { severity: warning, job: mcp-berth, namespace: live }
            exp_annotations: { summary: 'The replicas of mcp-berth serve different configurations.' }
