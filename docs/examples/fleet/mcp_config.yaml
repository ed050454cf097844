# docs/examples/fleet/mcp_config.yaml
server:
  service:
    - name: trpc.shop.stock.Rpc
      ip: 127.0.0.1
      port: ${TRPC_PORT:-8000}
      protocol: trpc # or http
      modules: [./stock.ts]
      proto: [./stock.proto] # without it, JSON alone
    - name: trpc.shop.counter.Mcp
      ip: 127.0.0.1
      port: ${PORT:-8080}
      protocol: http_no_protocol
      modules: [./counter.ts]
      mcp:
        expose:
          - backend: trpc.shop.Stock
            methods: [{ method: Count, name: count_stock }]
client:
  service:
    - name: trpc.shop.Stock
      target: ip://127.0.0.1:${TRPC_PORT:-8000}
      protocol: trpc
      timeout: 2000
      proto: [./stock.proto]
