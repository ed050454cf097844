# docs/examples/durable/mcp_config.yaml
server:
  app: demo # These two keep deployments apart in one Redis.
  server: billing
  service:
    - name: trpc.demo.billing.Mcp
      ip: 127.0.0.1
      port: ${PORT:-8080}
      protocol: http_no_protocol
      modules: [./billing.ts]
      mcp:
        tasks:
          lease: ${LEASE:-15s}
plugins:
  store:
    redis:
      url: ${REDIS_URL}
