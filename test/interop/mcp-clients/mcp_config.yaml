server:
  app: berth
  server: interop
  service:
    - name: trpc.berth.interop.Mcp
      ip: 127.0.0.1
      port: ${PORT}
      protocol: http_no_protocol
      timeout: 30000
      modules: [./shop.ts]
      mcp:
        # So short that every stream carries heartbeats between its events.
        heartbeat: 50
        page_size: 4

plugins:
  log:
    default:
      - writer: console
        level: info
