# docs/examples/greeter.yaml
server:
  service:
    - name: trpc.demo.greeter.Mcp
      ip: 127.0.0.1
      port: ${PORT:-8080}
      protocol: http_no_protocol
      modules: [./greeter.ts]
