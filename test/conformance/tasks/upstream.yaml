# An overlay of mcp_config.yaml: the same tools, on a server that requires no task.
server:
  service:
    - name: trpc.berth.conformance.Mcp
      modules: [./fixture/*.ts, ./tasks/*.ts]
      tools:
        failing_job: { task: false }
        test_tool_with_task: { task: false }
