# Run with: keelwatch rules test examples/rule-tests.yaml
config: keelwatch.yaml

tests:
  - name: the seventh identical call is a loop
    events:
      - {type: tool_call, tool: lookup_order, args: {id: A-1}, result: not found, repeat: 7}
    expect:
      - {rule: stuck_loop, step: 7}

  - name: looking up many orders is not
    events:
      - {type: tool_call, tool: lookup_order, args: {id: "A-{n}"}, result: found, repeat: 30}
    expect: []

  - name: a tool that is slow in many runs
    events:
      - repeat: 20
        run_id: "run-{group}"
        events:
          - {type: tool_call, tool: search, duration_ms: 12000}
          - {type: run_finished, status: completed}
      - wait: 10s
    expect: [tool_timeout]
