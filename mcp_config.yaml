# yaml-language-server: $schema=./dist/config.schema.json
server:
  app: berth
  server: demo
  filter: [prometheus]
  admin:
    ip: 127.0.0.1
    port: ${ADMIN_PORT:-9028}
  service:
    - name: trpc.berth.demo.Mcp
      ip: 127.0.0.1
      port: ${PORT:-8080}
      protocol: http_no_protocol
      timeout: 30000
      modules: [./services/*.ts]
      settings: &settings
        default_zone: UTC
      mcp:
        name: berth-demo
        instructions: Tells the time in any zone, and looks up China's administrative divisions.

plugins:
  log:
    default:
      - writer: console
        level: info
  metrics:
    prometheus:
      ip: 127.0.0.1
      port: ${METRICS_PORT:-9464}
