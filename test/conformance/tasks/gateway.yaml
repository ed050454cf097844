# An overlay of gateway.yaml: the file alone makes tasks of the upstream's tools.
server:
  service:
    - name: trpc.berth.conformance.Gateway
      tools:
        slow_compute: { task: true }
        failing_job: { task: { required: true } }
        protocol_error_job: { task: true }
        confirm_delete: { task: true }
        multi_input: { task: true }
        test_tool_with_task: { task: { required: true } }
