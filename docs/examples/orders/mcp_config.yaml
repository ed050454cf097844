# docs/examples/orders/mcp_config.yaml
server:
  app: shop
  server: orders
  service:
    - name: trpc.shop.orders.Mcp
      ip: 127.0.0.1
      port: ${PORT:-8080}
      protocol: http_no_protocol
      timeout: 30s
      modules: [./orders.ts]
      settings: { currency: CNY }
      auth:
        tokens: [{ name: support, token: '${SUPPORT_TOKEN}', scopes: [orders.write] }]
plugins:
  metrics:
    prometheus: { port: '${METRICS_PORT:-9464}' }
  store:
    redis: { url: '${REDIS_URL:-redis://127.0.0.1:6379}' } # for several replicas; leave it out for one
