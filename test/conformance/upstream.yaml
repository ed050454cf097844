# An overlay of mcp_config.yaml: the fixture, limited to one revision.
server:
  service:
    - name: trpc.berth.conformance.Mcp
      mcp: { revisions: ['${REVISION}'] }
