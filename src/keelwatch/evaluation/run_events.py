"""The runs behind an evaluation, as events for the server."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from keelwatch.evaluation.report import Report, ScenarioResult

Event: TypeAlias = dict[str, Any]

_BODY_BYTES = 4 * 2**20


def events_of(report: Report, result: ScenarioResult, events: Iterable[Event]) -> Iterator[Event]:
    """Under the result's run id, so that an agent's own fixed id cannot join a live run."""
    run_ids: dict[str, str | None] = {}

    def renamed(run_id: str) -> str | None:
        own = f"{result.run_id}.{len(run_ids)}" if run_ids else result.run_id
        return run_ids.setdefault(run_id, own)

    finished, latest = set(), None
    for event in events:
        parent = event.get("parent_run_id")
        names = {"parent_run_id": renamed(parent)} if parent else {}
        names |= {"run_id": renamed(event["run_id"])}
        if event["type"] == "run_finished":
            finished.add(names["run_id"])
        latest = event.get("time", latest)
        yield event | names | {"service": report.service, "release": report.release}
    if not run_ids:
        return

    status = "completed" if result.status == "passed" else "failed"
    ending = {"type": "run_finished", "status": status, "reason": next(iter(result.problems), None)}
    for run_id in set(run_ids.values()) - finished:
        yield {"run_id": run_id, "id": "cut-short", "time": latest, **ending}
    about = {"run_id": result.run_id, "time": latest}
    if result.status != "error":
        yield about | {"id": "verdict", "type": "feedback", "user_verified": status == "completed"}
    for number, criterion in enumerate(result.criteria):
        scored = {"name": criterion.name, "value": criterion.score, "reason": criterion.reason}
        yield about | {"id": f"criterion-{number}", "type": "score", **scored}


def bodies(events: Iterable[Event]) -> Iterator[bytes]:
    body = bytearray()
    for event in events:
        line = json.dumps(event).encode() + b"\n"
        if body and len(body) + len(line) > _BODY_BYTES:
            yield bytes(body)
            body.clear()
        body += line
    if body:
        yield bytes(body)
