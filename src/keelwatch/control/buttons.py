"""Approve, deny and kill, on an incident's Slack message."""

from collections.abc import Sequence

from keelwatch.access.callers import Caller
from keelwatch.api.errors import RequestError
from keelwatch.control.kills import live_runs_of
from keelwatch.control.runs import RunControl, open_questions
from keelwatch.control.views import ApprovalQuery
from keelwatch.incidents.hooks import Button
from keelwatch.rules.orders import APPROVE, DENY
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident

_KILL = "kill"
_SHOWN_OF_ID = 40


class RunButtons:
    def __init__(self, runs: RunControl) -> None:
        self._runs = runs

    def offers(self, tx: Transaction, incident: Incident) -> Sequence[Button]:
        """Runs that wait are offered one at a time, the oldest first."""
        buttons = []
        wanted = ApprovalQuery(incident=incident.id, limit=1)
        for asked, run_id, *_ in open_questions(tx, incident.project_id, wanted)[:1]:
            value, question = f"{asked.id} {run_id}", f"Let the run {run_id[:_SHOWN_OF_ID]} go on?"
            buttons += [Button(APPROVE, "Approve", value, question), Button(DENY, "Deny", value)]
        if tx.exec(live_runs_of(incident).limit(1)).first() is not None:
            question = "Stop every live run that this incident affects?"
            buttons.append(Button(_KILL, "Kill live runs", confirm=question, is_drastic=True))
        return buttons

    def press(self, caller: Caller, incident_id: int, action: str, value: str) -> str:
        if action == _KILL:
            orders = self._runs.kill_affected(caller, incident_id)
            told = sum(order.status == "pending" for order in orders)
            return f"Asked {told} of {len(orders)} live runs to stop"
        if action not in (APPROVE, DENY):
            raise RequestError("there is no such button")
        approval_id, _, run_id = value.partition(" ")
        self._runs.decide(caller, run_id, approve=action == APPROVE, approval_id=approval_id)
        return "Approved" if action == APPROVE else "Denied"
