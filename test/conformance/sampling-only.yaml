# An overlay of gateway.yaml.
client:
  service:
    - name: upstream
      mcp: { relay: [sampling] }
