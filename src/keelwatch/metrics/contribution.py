"""What one run adds to the rollups of runs."""

import msgspec

from keelwatch.metrics.cells import Cell, Place
from keelwatch.metrics.figures import COMPLETED
from keelwatch.metrics.histogram import bin_of
from keelwatch.rules.condition import run_reader
from keelwatch.rules.rulebook import Rulebook
from keelwatch.runs.state import Run

_WHOLE_SERVICE = ("",)


class Contribution(msgspec.Struct, array_like=True, gc=False):
    """A run is counted at its start while it is live, and at its end from then on."""

    place: Place
    at: float
    cell: Cell


decode_contribution = msgspec.msgpack.Decoder(Contribution).decode


class Counter:
    def __init__(self, rulebook: Rulebook) -> None:
        self._slices = rulebook.slices
        self._rates = [
            (
                name,
                rate.condition.compile(run_reader),
                rate.among.compile(run_reader) if rate.among else None,
            )
            for name, rate in rulebook.rates.items()
        ]

    def place(self, run: Run, origin: str) -> Place:
        slices: tuple[str, ...] = _WHOLE_SERVICE
        if self._slices:
            slices += tuple(name for name, match in self._slices.items() if match.covers_slice(run))
        return Place(origin, run.service_name, run.environment_name, run.release or "", slices)

    def contribution(self, run: Run, origin: str) -> Contribution:
        at = run.started_at if run.ended_at is None else run.ended_at
        cell = Cell() if run.parent_run_id else self._cell(run, at)
        return Contribution(self.place(run, origin), at, cell)

    def _cell(self, run: Run, at: float) -> Cell:
        outcome = run.outcome
        if outcome is None:
            return Cell({"runs": 1, run.status: 1})

        counts: dict[str, int | float] = {"runs": 1, "ended": 1, outcome: 1, "steps": run.steps}
        if run.troubled:
            counts["troubled"] = 1
            counts["recovered"] = int(outcome in COMPLETED)
        if run.verdict:
            counts["with_verdict"] = 1
        if run.priced_calls and not run.unpriced_calls:
            counts["priced"] = 1
            counts["priced_completed"] = int(outcome in COMPLETED)
            counts["cost_usd"] = run.known_cost_usd or 0.0
        for name, holds, among in self._rates:
            if (among is None or among(run, at)) and (verdict := holds(run, at)) is not None:
                counts[f"of:{name}"] = 1
                counts[f"true:{name}"] = int(verdict)
        # How long a lost run took is not known.
        bins = {} if outcome == "lost" else {bin_of(run.duration(at) * 1000): 1}
        return Cell(counts, bins)
