# Keelwatch's built-in rules. Change them freely, then run: keelwatch rules check
#
# Channels hear of major and critical incidents. With `page: if_unhandled`, a single run pages
# only when its action did not deal with it; five affected runs always page.

incidents:
  # The same call with the same result, for the seventh time.
  stuck_loop:
    condition: "num_steps_without_progress > 5"
    severity: critical
    action: kill_agent + escalate_to_human
    page: if_unhandled
    summary: "Runs of {service} are stuck in a loop"

  # Checked for each tool, over the last five minutes.
  tool_timeout:
    condition: "tool_latency_p99 > 10s"
    severity: warning
    action: retry_with_backoff
    summary: "{tool} is slow in {service}: p99 is {value}"

  # Needs a self_consistency score from the agent.
  hallucination_detected:
    condition: "self_consistency_score < 0.4"
    severity: major
    action: rollback_last_two_steps
    page: if_unhandled
    summary: "Answers of {service} are not consistent"

  # loop_score also sees reworded repeats, cycles and recurring errors.
  loop_suspected:
    condition: "loop_score >= 0.5"
    severity: info
    action: nudge
    summary: "Runs of {service} may be going in circles"

  loop_confirmed:
    condition: "loop_score >= 0.8"
    severity: major
    # action: kill_agent   # Uncomment this line to stop such runs.
    page: if_unhandled
    # An exact loop reaches stuck_loop two steps later, and one page is enough.
    inhibited_by: {rule: stuck_loop, wait: 30s}
    summary: "Runs of {service} are going in circles"

  # A call that is past its tool's hung_after (see `tools` below). Needs tool_started events.
  hung_tool:
    condition: "time_overdue > 0s"
    severity: major
    page: if_unhandled
    summary: "A call of {tool} is hanging in {service}"

  invented_tool:
    condition: "unknown_tool_calls > 0"
    severity: warning
    action: nudge("You called a tool that does not exist. Use only the tools you were given.")
    summary: "{service} calls tools that do not exist"

  blocked_action:
    condition: "denied_calls > 0"
    severity: major
    action: nudge("A call of yours was blocked. Do not try it again; find another way, or say why you cannot.")
    page: if_unhandled
    summary: "{service} tried an action that is not allowed"

  # Set this to several times the cost of your dearest healthy run.
  cost_blowout:
    condition: "cost > $50"
    severity: major
    action: nudge("This task has become very expensive. Finish it now, or say why you cannot.")
    page: if_unhandled
    summary: "A run of {service} has cost {value}"

  # Five failures in a row are an outage of a quiet service. A busy one meets them by chance,
  # so there the streak must also be too long for its usual failure rate.
  failed_runs_in_a_row:
    condition: "failed_in_a_row >= 5 and (run_count < 100 or streak_chance < 0.1%)"
    window: 1d
    severity: critical
    resolve_after: 1d
    summary: "The last {value} runs of {service} failed"

  completion_drop:
    condition: "task_completion_rate < baseline(task_completion_rate, 7d) - 15%"
    window: 200 runs
    min_samples: 200
    severity: major
    inhibited_by: [release_regression, failed_runs_in_a_row]
    summary: "Task completion of {service} fell to {value}"

  # The rollback waits for an operator, and needs `rollback` in a `releases` section.
  release_regression:
    condition: "release_regressed"
    severity: critical
    action: rollback_release
    summary: "Release {release} of {service} is worse than its baseline"

# Calls that are meant to repeat are not a loop, for up to `budget` at a stretch.
# polling:
#   - tool: get_build_status
#     budget: 3h
#   - tool: bash
#     args: gh run view
#     budget: 3h

# A call counts as hung after 10 minutes, unless its tool has a limit here.
# tools:
#   run_tests:
#     hung_after: 1h

# channels:
#   ops:
#     type: webhook
#     url: https://example.com/alerts
#     secret: ${WEBHOOK_SECRET}
