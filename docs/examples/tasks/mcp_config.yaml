# docs/examples/tasks/mcp_config.yaml
server:
  service:
    - name: trpc.shop.search.Mcp
      ip: 127.0.0.1
      port: ${PORT:-8080}
      protocol: http_no_protocol
      timeout: 30s # a task is not held to this
      modules: [./search-index.ts]
      tools:
        rebuild: { timeout: 20m }
      mcp:
        tasks:
          ttl: 2h
          tools: { enabled: true } # for clients without tasks
