# docs/examples/upstream/mcp_config.yaml
server:
  service:
    - name: trpc.demo.gateway.Mcp
      ip: 127.0.0.1
      port: ${PORT:-8080}
      protocol: http_no_protocol
      modules: [./digest.ts]
      mcp:
        expose:
          - backend: notes
            read_only: true
            prefix: notes_
          - backend: notes
            methods: [{ method: write, name: save_note }]
            policy: { rate_limit: { calls: 10, per: 1m } }
client:
  service:
    - name: notes
      protocol: mcp
      command: [node, ./notes.mjs]
