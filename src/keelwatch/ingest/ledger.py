"""The runs that one transaction touches: folds events into them and keeps the rollups in step."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from math import inf

from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.incidents.responder import Responder
from keelwatch.metrics import rollups
from keelwatch.metrics.cells import Place, encode
from keelwatch.metrics.contribution import Counter, decode_contribution
from keelwatch.metrics.tally import Tally
from keelwatch.rules.firing import Firing
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.run_judge import RunJudge
from keelwatch.runs.delegation import is_among
from keelwatch.runs.events import ActionResult, Event, Heartbeat, ModelCall, RuleFired
from keelwatch.runs.fold import time_waited
from keelwatch.runs.state import Run
from keelwatch.runs.usage import totals_as_calls
from keelwatch.store import event_rows, run_rows
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun


class Engine:
    """A rulebook, compiled."""

    def __init__(self, rulebook: Rulebook) -> None:
        self.rulebook = rulebook
        self.judge = RunJudge(rulebook)
        self.counter = Counter(rulebook)


class Ledger:
    def __init__(
        self, tx: Transaction, project_id: int, engine: Engine, lifecycle: Lifecycle
    ) -> None:
        self._tx = tx
        self._project_id = project_id
        self._engine = engine
        self._has_slices = bool(engine.rulebook.slices)
        self._responder = Responder(tx, project_id, lifecycle)
        self._tally = Tally()
        self._places: dict[tuple[str | None, ...], Place] = {}
        self._changed: dict[str, list[StoredRun]] = defaultdict(list)  # By service.
        self._fired: list[tuple[StoredRun, Firing]] = []
        self._results: list[tuple[StoredRun, ActionResult | RuleFired]] = []
        # Those in which a run has begun or been suspended.
        self.sessions: set[str] = set()

    def add(self, stored: StoredRun, events: Sequence[Event]) -> None:
        """Fold in all of a run's new events. Call it, or `wake`, once for each run."""
        run, judge = stored.run, self._engine.judge
        before, next_check, session_id = _outline(run), run.next_check, run.session_id
        totals, delegations = totals_as_calls(run) if run.totals else (), run.delegations
        for event in events:
            if firings := judge.observe(run, event):
                self._fired += [(stored, firing) for firing in firings]
            if type(event) is ActionResult or type(event) is RuleFired:
                self._results.append((stored, event))
        run.heard_at = self._tx.now
        if run.waited_is_unsure and run.finish:
            earlier = event_rows.without_content(self._tx, stored.key, stored.run_id)
            run.waited, run.waited_is_unsure = time_waited([*earlier, *events]), False
        if run.session_id and (session_id is None or run.is_suspended):
            self.sessions.add(run.session_id)

        is_as_before = before == _outline(run) and delegations is run.delegations
        place = self._place_kept(stored) if is_as_before and not (totals or run.totals) else None
        place = place or self._recount(stored, totals, delegations)
        counted = _as_counted(events, run.delegations) if run.delegations else events
        self._tally.count_events(place, counted)

        # Otherwise the deadline has only moved later, and the sweep will find that out.
        if stored.columns_changed or run.next_check < next_check:
            due_at = judge.due_at(run)
            if stored.columns_changed or (due_at or inf) < (stored.check_at or inf):
                stored.check_at, stored.columns_changed = due_at, True
        stored.seal()
        self._changed[place.service].append(stored)

    def wake(self, stored: StoredRun, resumed_at: float) -> None:
        """Apply whatever has come due for a run without an event."""
        run, judge = stored.run, self._engine.judge
        self._fired += [(stored, firing) for firing in judge.wake(run, self._tx.now, resumed_at)]
        self._recount(stored, totals_as_calls(run), run.delegations)
        stored.check_at = judge.due_at(run, resumed_at)
        stored.seal()
        self._changed[run.service_name].append(stored)

    def close(self) -> None:
        """Save the runs, which gives new ones their keys, and all that follows from them."""
        run_rows.save(self._tx, self._project_id, list(chain(*self._changed.values())))
        rollups.append(self._tx, self._project_id, self._tally)
        if self._fired:
            self._responder.to_firings(self._fired)
        self._responder.to_activity(self._changed, self._engine.rulebook)
        self._responder.to_results(self._results)

    def _place_kept(self, stored: StoredRun) -> Place | None:
        """Where a run of unchanged outline is counted. None if it has to be counted again."""
        run, counter = stored.run, self._engine.counter
        if run.finish:
            return None
        if self._has_slices:  # A label, or a change of rules, may have moved it.
            place = counter.place(run, stored.origin)
            return place if place == decode_contribution(stored.counted).place else None
        names = (stored.origin, run.service or run.agent, run.environment, run.release)
        known = self._places.get(names)
        return known or self._places.setdefault(names, counter.place(run, stored.origin))

    def _recount(self, stored: StoredRun, totals: Sequence[ModelCall], delegations: bytes) -> Place:
        """Correct what the run adds to the rollups, and return where its events count.

        `totals` and `delegations` are as they were when it was last counted.
        """
        run, counter, tally = stored.run, self._engine.counter, self._tally
        current = counter.contribution(run, stored.origin)
        if stored.counted:
            former = decode_contribution(stored.counted)
            tally.count_run(former, -1)
            tally.count_usage(former.place, totals, -1)
            if former.place != current.place or delegations != run.delegations:
                earlier = event_rows.without_content(self._tx, stored.key, stored.run_id)
                tally.count_events(former.place, _as_counted(earlier, delegations), -1)
                tally.count_events(current.place, _as_counted(earlier, run.delegations))
        tally.count_run(current)
        if run.totals:
            tally.count_usage(current.place, totals_as_calls(run))
        stored.counted, stored.columns_changed = encode(current), True
        return current.place


def _outline(run: Run) -> object:
    """While this stays the same, so do a live run's columns and what it adds to the rollups."""
    return (
        run.started_at,
        run.finish,
        run.given_up_at,
        run.waiting,
        run.sends_heartbeats,
        run.agent,
        run.service,
        run.release,
        run.environment,
        run.session_id,
        run.parent_run_id,
    )


def _as_counted(events: Sequence[Event], delegations: bytes) -> Sequence[Event]:
    """The call of a sub-agent counts as an event, and not towards the figures of a tool."""
    return [
        Heartbeat(run_id=event.run_id, time=event.time) if is_among(delegations, event) else event
        for event in events
    ]
