"""How `keelwatch test` and `evaluations import` end: keep, compare, write and exit."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from pydantic import ValidationError

from keelwatch.cli.api import Api
from keelwatch.cli.output import fail, printable, show
from keelwatch.cli.releases import CANNOT_TELL, append_summary
from keelwatch.cli.scenarios import save, share_in
from keelwatch.evaluation import formats
from keelwatch.evaluation.report import Assessment, Report, assess
from keelwatch.evaluation.run_events import Event, bodies


@dataclass(frozen=True)
class Outputs:
    junit: Path | None
    summary: Path | None
    output: Path | None
    as_json: bool

    def write(self, report: Report, assessment: Assessment) -> None:
        data = {"report": report.model_dump(), "assessment": assessment.model_dump()}
        show(data, formats.as_text(report, assessment), as_json=self.as_json)
        if self.junit:
            save(self.junit, formats.as_junit(report, assessment))
        if self.output:
            save(self.output, json.dumps(data, indent=2))
        if self.summary:
            append_summary(self.summary, formats.as_markdown(report, assessment))


@dataclass(frozen=True)
class Gate:
    """Whatever can be checked is checked before the first scenario runs."""

    limits: dict[str, float]
    api: Api | None
    baseline_file: Report | None
    comparison: dict[str, str | None]

    @classmethod
    def of(
        cls,
        threshold: str,
        tolerance: str,
        baseline: str | None,
        environment: str | None,
        *,
        local: bool,
        needs_server: bool = False,
    ) -> "Gate":
        limits = {
            "threshold": share_in(threshold, "--threshold"),
            "tolerance": share_in(tolerance, "--tolerance"),
        }
        needs_server |= any(os.environ.get(f"KEELWATCH_{name}") for name in ("URL", "TOKEN"))
        api = Api(failure_code=CANNOT_TELL) if needs_server and not local else None
        if baseline and baseline.lower().endswith(".json"):
            return cls(limits, api, _read_report(Path(baseline)), {"environment": environment})
        if baseline and api is None:
            fail("--baseline names a release, which needs a server. Or give a file.", CANNOT_TELL)
        return cls(limits, api, None, {"baseline": baseline, "environment": environment})

    def report(
        self, service: str | None, release: str | None, suite: str, results: list[Any]
    ) -> Report:
        names = {"service": service or "agent", "release": release or "unreleased", "suite": suite}
        try:
            return Report.model_validate(names | self.limits | {"scenarios": results})
        except ValidationError as error:
            fail(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}", CANNOT_TELL)

    def conclude(
        self, report: Report, events: Iterable[Event], outputs: Outputs, *, is_named: bool = True
    ) -> None:
        assessment = assess(report, self.baseline_file)
        try:
            if self.api and is_named:
                assessment = self._keep(self.api, report, events)
            elif self.comparison.get("baseline"):
                fail("To compare with a release, give --service and --release.", CANNOT_TELL)
            elif self.api:
                typer.echo("Not kept or compared: give --service and --release.", err=True)
        except typer.Exit:
            assessment.gate_passed = False
            assessment.objections.append("it could not be kept and compared")
            raise
        finally:
            outputs.write(report, assessment)
        has_errors = any(scenario.status == "error" for scenario in report.scenarios)
        raise typer.Exit(CANNOT_TELL if has_errors else 0 if assessment.gate_passed else 1)

    def _keep(self, api: Api, report: Report, events: Iterable[Event]) -> Assessment:
        kept = api.post("/v1/evaluations", report.model_dump() | self.comparison)
        for body in bodies(events):
            receipt = api.request("POST", "/v1/events?origin=evaluation", content=body).json()
            for rejection in receipt["rejected"][:1]:
                typer.echo(printable(f"An event was not kept: {rejection['reason']}"), err=True)
        typer.echo(f"Kept as evaluation {kept['id']}.", err=True)
        if self.baseline_file:
            return assess(report, self.baseline_file)
        assessment = Assessment(**kept["assessment"])
        if not assessment.baseline:
            typer.echo("Production has no evaluation on this suite to compare with.", err=True)
        return assessment


def _read_report(path: Path) -> Report:
    try:
        return Report.model_validate(json.loads(path.read_text(encoding="utf-8-sig"))["report"])
    except OSError as error:
        fail(f"Cannot read {path}: {error.strerror}", CANNOT_TELL)
    except (ValueError, LookupError, TypeError):
        fail(f"{path} is not a result that --output wrote.", CANNOT_TELL)
