# An overlay of mcp_config.yaml: its tools are those of a stdio child.
server:
  service:
    - name: trpc.bench.server.Adder
      modules: []
      mcp: { expose: [{ backend: adder, include: ['*'] }] }
client:
  service:
    - name: adder
      protocol: mcp
      command: ['${NODE}', '${CHILD}']
      env: { NODE_ENV: production }
      # The revision that mcp-proxy speaks to its child.
      mcp: { revision: '${CHILD_REVISION:-2025-11-25}' }
