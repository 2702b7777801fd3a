"""Whose run it is. When events disagree the earliest one wins, in whatever order they arrive."""

from keelwatch.runs.events import MAX_LABELS, Event, RunStarted
from keelwatch.runs.state import Run

IDENTITY_FIELDS = ("agent", "service", "release", "environment", "session_id", "parent_run_id")
_HEAD_START = 1e-6  # `run_started` wins a tie.


def learn_identity(run: Run, event: Event, at: float) -> bool:
    """Take in what the event says about its run, and report whether that changed anything."""
    if at > run.seen_at and not _tells_something_new(run, event):
        return False
    if type(event) is RunStarted:
        at -= _HEAD_START

    changed = False
    for field in IDENTITY_FIELDS:
        value, known = getattr(event, field), getattr(run, field)
        if field == "parent_run_id" and value == event.run_id:
            continue
        if value and (known is None or (at, value) < (run.told_at[field], known)):
            setattr(run, field, value)
            run.told_at[field] = at
            changed |= value != known
    for name, label in (event.labels or {}).items():
        known, slot = run.labels.get(name), f"label:{name}"
        if label is None or (known is None and len(run.labels) >= MAX_LABELS):
            continue
        value = (
            str(label).lower() if isinstance(label, bool) else str(label).replace("\0", "\ufffd")
        )
        if known is None or (at, value) < (run.told_at[slot], known):
            run.labels[name] = value
            run.told_at[slot] = at
            changed |= value != known
    return changed


def _tells_something_new(run: Run, event: Event) -> bool:
    return bool(
        (event.agent and not run.agent)
        or (event.service and not run.service)
        or (event.release and not run.release)
        or (event.environment and not run.environment)
        or (event.session_id and not run.session_id)
        or (event.parent_run_id and not run.parent_run_id)
        or (event.labels and not event.labels.keys() <= run.labels.keys())
    )
