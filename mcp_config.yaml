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

    # The same class as RPCs: curl 'http://127.0.0.1:8081/trpc.berth.Clock/current_time?zone=Asia/Tokyo'
    - name: trpc.berth.demo.Http
      ip: 127.0.0.1
      port: ${HTTP_PORT:-8081}
      protocol: http
      timeout: 30000
      modules: [./services/clock.ts]
      settings: *settings
    - name: trpc.berth.demo.Trpc
      ip: 127.0.0.1
      port: ${TRPC_PORT:-8000}
      protocol: trpc
      timeout: 30000
      modules: [./services/clock.ts]
      settings: *settings

plugins:
  log:
    default:
      - writer: console
        level: info
  metrics:
    prometheus:
      ip: 127.0.0.1
      port: ${METRICS_PORT:-9464}
