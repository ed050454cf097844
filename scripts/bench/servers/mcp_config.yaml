# Everything is on: a timeout, the redacted log of requests and responses in a file, metrics, and the admin page.
server:
  admin: { ip: 127.0.0.1, port: '${ADMIN_PORT:-0}' }
  access_log: { max_body: '${MAX_BODY:-4096}' }
  service:
    - name: trpc.bench.server.Adder
      ip: 127.0.0.1
      port: ${PORT:-0}
      protocol: ${PROTOCOL:-http_no_protocol}
      timeout: 30s
      modules: [./tools.ts]
plugins:
  log:
    default:
      - writer: file
        level: info
        formatter: json
        writer_config: { log_path: '${LOG_PATH}', max_size: 500, max_backups: 1 }
  metrics:
    prometheus: { port: 0 }
