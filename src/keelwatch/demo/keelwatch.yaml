# The configuration of `keelwatch demo`. It is reloaded when you save it.

incidents:
  stuck_loop:
    condition: "num_steps_without_progress > 5"
    severity: critical
    action: kill_agent + escalate_to_human
    summary: "Runs of {service} are stuck in a loop"
  tool_timeout:
    condition: "tool_latency_p99 > 10s"
    severity: warning
    action: retry_with_backoff
    summary: "{tool} is slow in {service}"
  hallucination_detected:
    condition: "self_consistency_score < 0.4"
    severity: major
    action: rollback_last_two_steps
    summary: "Answers of {service} are not consistent"
  release_regression:
    condition: "release_regressed"
    severity: critical
    action: rollback_release
    summary: "Release {release} of {service} is worse than its baseline"
  long_run:
    condition: "steps > 5"
    severity: info
    mode: shadow

rates:
  quick_answers:
    condition: "duration < 10s"
    description: "Customers are promised an answer in ten seconds."

constraints:
  large_refund:
    tool: issue_refund
    when: "amount > $$500"
    needs_approval: true

releases:
  rollback:
    type: webhook
    url: $receiver/deployments
    secret: $secret

channels:
  terminal:
    type: webhook
    url: $receiver/incidents
    secret: $secret
    severity_threshold: warning
