"""When to give up on a run that has stopped sending."""

from dataclasses import dataclass

from keelwatch.runs.state import Run

UNANSWERED_AFTER = 7 * 86400.0
# Late events come in bursts, such as a backlog being resent: give the rest time to arrive.
LATE_EVENT_GRACE = 10.0


@dataclass(frozen=True)
class SilenceLimits:
    with_heartbeats: float = 5 * 60.0
    without_heartbeats: float = 60 * 60.0


def give_up_time(run: Run, limits: SilenceLimits) -> float | None:
    """When the run counts as lost, or its wait as unanswered, if nothing more is heard."""
    if run.finish or run.given_up_at is not None:
        return None
    if run.waiting:
        return run.active_at + UNANSWERED_AFTER
    limit = limits.with_heartbeats if run.sends_heartbeats else limits.without_heartbeats
    return run.seen_at + limit


def on_server_clock(run: Run, moment: float, resumed_at: float) -> float:
    """When the server may take it that `moment`, on the agent's clock, passed with no event.

    `resumed_at` is the end of the server's own last downtime, which is no silence of the agent's.
    """
    wait = moment - run.seen_at
    if run.heard_at < resumed_at and not run.waiting:
        return resumed_at + wait
    # A clock that is ahead cannot be trusted, nor one that already made this run look lost.
    if run.seen_at > run.heard_at or run.was_revived:
        return run.heard_at + wait
    return max(moment, run.heard_at + min(wait, LATE_EVENT_GRACE))
