# prometheus --config.file=ops/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each server, with a name that starts with mcp-berth. List every replica, not their load balancer.
  - job_name: mcp-berth
    static_configs:
      - targets: ['127.0.0.1:9464']
