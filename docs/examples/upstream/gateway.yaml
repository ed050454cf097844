# docs/examples/upstream/gateway.yaml
server:
  service:
    - name: trpc.demo.gateway.Mcp
      ip: 127.0.0.1
      port: ${PORT:-8080}
      protocol: http_no_protocol
      auth:
        tokens:
          - { name: alice, token: '${ALICE_TOKEN}', scopes: [notes.write] }
          - { name: bob, token: '${BOB_TOKEN}' }
      mcp:
        expose:
          # Every caller may read notes.
          - { backend: notes, prefix: notes_, read_only: true }
          # Writing needs a scope.
          - backend: notes
            prefix: notes_
            methods: [{ method: write }]
            policy: { scopes: [notes.write] }
          - { backend: cart, prefix: cart_, include: ['*'] }
client:
  service:
    # A program. All callers share one process of it.
    - name: notes
      protocol: mcp
      command: [node, ./notes.mjs]
      timeout: 30s
      mcp: { relay: [elicitation] } # it may not ask for roots or sampling
    # A server over HTTP that keeps a cart for each session.
    - name: cart
      protocol: mcp
      target: ${CART_URL} # such as https://cart.example/mcp
      credentials: { headers: { X-Api-Key: '${CART_KEY}' } }
      timeout: 30s
      mcp: { isolation: caller } # each caller gets a session of its own
plugins:
  store:
    redis: { url: '${REDIS_URL}' } # for several replicas
