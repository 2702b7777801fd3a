# The rules and constraints of refund_agent.py. A server can read the same file.
incidents:
  stuck_loop:
    condition: "num_steps_without_progress > 5"
    severity: critical
    action: kill_agent + escalate_to_human
  going_in_circles:
    condition: "loop_score >= 0.5 and tool_errors == 0"
    severity: info
    action: nudge("That lookup will not change. Answer with what you know.")
  flaky_tool:
    condition: "tool_errors > 0"
    severity: warning
    action: retry_with_backoff
  hallucination_detected:
    condition: "self_consistency_score < 0.4"
    severity: major
    action: rollback_last_two_steps
  long_conversation:
    condition: "tokens > 20k"
    severity: info
    action: compact_memory + switch_model(gpt-4o-mini)

constraints:
  known_tools:
    allow: [lookup_order, hold_funds, issue_refund]
  look_first:
    tool: issue_refund
    after: lookup_order
    same: order_id
  large_refunds:
    tool: issue_refund
    when: "amount > $500"
    needs_approval: true
