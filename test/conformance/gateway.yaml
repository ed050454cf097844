server:
  service:
    - name: trpc.berth.conformance.Gateway
      ip: 127.0.0.1
      port: 0
      protocol: http_no_protocol
      timeout: 30000
      mcp: { expose: [{ backend: upstream, include: ['*'] }] }

client:
  service:
    - name: upstream
      protocol: mcp
      target: ${UPSTREAM}

plugins:
  log:
    default:
      - writer: console
        level: info
