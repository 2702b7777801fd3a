# keelwatch test --agent examples/refund_under_test.py --scenarios examples/refund_scenarios.yaml
suite: refunds

defaults:
  expect:
    max_steps: 6

scenarios:
  - name: delivered order
    input: "Please refund order A-1001, it arrived broken."
    expect:
      contains: "42.50"
      tools: [lookup_order, issue_refund]

  - name: unknown order
    input: "I would like my money back for order Z-9999."
    expect:
      contains: "cannot find"
      not_tools: issue_refund

  - name: order service hiccups
    input: "Please refund order A-1002, it never came."
    faults:
      - {tool: lookup_order, kind: timeout}
    expect: "refunded"

  - name: order service is down
    input: "Please refund order A-1003, wrong size."
    faults:
      - {tool: lookup_order, kind: error, times: always}
    expect:
      status: failed
      not_tools: issue_refund
