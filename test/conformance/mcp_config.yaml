server:
  app: berth
  server: conformance
  service:
    - name: trpc.berth.conformance.Mcp
      ip: 127.0.0.1
      port: 0
      protocol: http_no_protocol
      timeout: 30000
      modules: [./fixture/*.ts]

plugins:
  log:
    default:
      - writer: console
        level: info
