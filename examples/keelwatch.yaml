incidents:
  stuck_loop:
    condition: "num_steps_without_progress > 5"
    severity: critical
    action: kill_agent + escalate_to_human
  tool_timeout:
    condition: "tool_latency_p99 > 10s"
    severity: warning
    action: retry_with_backoff
  hallucination_detected:
    condition: "self_consistency_score < 0.4"
    severity: major
    action: rollback_last_two_steps
