# An overlay of mcp_config.yaml: the fixture, with the tools that are tasks.
server:
  service:
    - name: trpc.berth.conformance.Mcp
      modules: [./fixture/*.ts, ./tasks/*.ts]
