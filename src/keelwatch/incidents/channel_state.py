"""Each channel's rate limit and health, in the store so that every node shares them."""

from keelwatch.incidents.channels.base import Pace, PermanentError, RetryableError, SendError
from keelwatch.store.database import Transaction
from keelwatch.store.tables.outbox import ChannelState

LONGEST_RETRY_AFTER = 3600.0
# A channel that has only met passing errors counts as failing after this long.
FAILING_AFTER = 60.0
# One that has been down this long rests between attempts, however many messages are waiting.
_DOWN_AFTER, _REST = 5.0, 1.0


def for_update(tx: Transaction, project_id: int, channel: str) -> ChannelState:
    state = tx.get(ChannelState, (project_id, channel))
    tx.add(state := state or ChannelState(project_id=project_id, channel=channel))
    return state


def allowance(state: ChannelState | None, pace: Pace | None, now: float, most: int) -> int:
    """How many messages, up to `most`, may start now."""
    if state and now < state.paused_until:
        return 0
    if pace is None:
        return most
    owed = max(0.0, state.rested_at - now) if state else 0.0
    # The margin keeps rounding from costing a message its turn.
    return max(0, min(most, int(pace.burst - owed / pace.interval + 1e-4)))


def spend(state: ChannelState, pace: Pace, now: float, messages: int) -> None:
    state.rested_at = max(state.rested_at, now) + messages * pace.interval


def note_attempt(state: ChannelState, pace: Pace | None, outcome: object, now: float) -> None:
    if pace:  # The service counts from when the message arrived, not from its lease.
        state.rested_at = max(state.rested_at, now + pace.interval)
    if not isinstance(outcome, SendError):
        state.sent_at, state.failing_since, state.error, state.needs_report = now, None, None, False
        return
    state.failing_since, state.error = state.failing_since or now, str(outcome)
    if isinstance(outcome, PermanentError) or now - state.failing_since >= FAILING_AFTER:
        state.needs_report = True
    if isinstance(outcome, RetryableError):
        pause = outcome.after or (_REST if now - state.failing_since >= _DOWN_AFTER else 0.0)
        state.paused_until = max(state.paused_until, now + min(pause, LONGEST_RETRY_AFTER))
