"""`keelwatch test` and `keelwatch evaluations ...`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keelwatch.cli import scenarios as scenario_commands
from keelwatch.cli.api import Api
from keelwatch.cli.output import AsJson, fail, printable, show, table
from keelwatch.cli.releases import CANNOT_TELL, Service, SummaryFile, append_summary, seconds_in
from keelwatch.cli.scenarios import ModelName, ModelUrl, load, model_at

if TYPE_CHECKING:
    from keelwatch.evaluation.report import Assessment, Report
    from keelwatch.evaluation.run_events import Event
    from keelwatch.evaluation.runner import Outcome

evaluations = typer.Typer(no_args_is_help=True, help="List, show and import evaluations.")

_Threshold = Annotated[str, typer.Option(help="The share of scenarios that must pass.")]
_Tolerance = Annotated[str, typer.Option(help="How far the mean of a key criterion may fall.")]
_Baseline = Annotated[
    str | None,
    typer.Option(help="A release, or a .json file from --output. Default: production's release."),
]
_Junit = Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")]
_Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write JSON to this file.")]
_Environment = Annotated[str | None, typer.Option(help="Where production is.")]


def add_to(app: typer.Typer) -> None:
    app.command("test")(run_scenarios)
    app.add_typer(scenario_commands.app, name="scenarios")
    app.add_typer(evaluations, name="evaluations")


def run_scenarios(
    agent: Annotated[str, typer.Option(help="A file or module, optionally with :FUNCTION.")],
    scenarios: Annotated[Path, typer.Option(help="A YAML, JSON or JSON Lines file.")],
    threshold: _Threshold = "0.90",
    service: Annotated[
        str | None, typer.Option(envvar="KEELWATCH_SERVICE", help="Default: the agent's own.")
    ] = None,
    release: Annotated[str | None, typer.Option(help="Default: the agent's own.")] = None,
    baseline: _Baseline = None,
    tolerance: _Tolerance = "0.05",
    environment: _Environment = None,
    rules: Annotated[
        Path | None, typer.Option(help="Default: the agent's own, or else the built-in ones.")
    ] = None,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, max=256, help="At once.")] = 4,
    timeout: Annotated[str, typer.Option(help="For a scenario that sets none.")] = "60s",
    isolate: Annotated[
        bool, typer.Option("--isolate", help="A new process for each scenario, and no leak check.")
    ] = False,
    model_url: ModelUrl = None,
    model: ModelName = None,
    junit: _Junit = None,
    summary: SummaryFile = None,
    output: _Output = None,
    local: Annotated[bool, typer.Option("--local", help="Tell no server.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show what the agent prints.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run an agent on scenarios. Exits with 0 if it passes, 1 if not, and 2 for an error."""
    from keelwatch.evaluation.agent_process import AgentError, AgentOptions
    from keelwatch.evaluation.run_events import events_of
    from keelwatch.evaluation.runner import Runner

    gate = _Gate.of(threshold, tolerance, baseline, environment, local=local)
    suite, wanted = load(scenarios)
    if not (limit := seconds_in(timeout, "--timeout")):
        fail("--timeout must be above 0.", CANNOT_TELL)
    needs_judge = any(scenario.rubric for scenario in wanted)
    judge = model_at(model_url, model, "A rubric") if needs_judge else None
    runner = Runner(
        AgentOptions(agent, rules, limit, verbose), jobs=jobs, judge=judge, isolate=isolate
    )
    done = count(1)

    def tell(outcome: "Outcome") -> None:
        result = outcome.result
        line = f"[{next(done)}/{len(wanted)}] {result.status} {result.name} ({result.seconds:.1f}s)"
        typer.echo(printable(line), err=True)

    try:
        outcomes = runner.run(wanted, tell)
    except AgentError as error:
        fail(str(error), CANNOT_TELL)
    told = [event for outcome in outcomes for event in outcome.run.events[:2]]
    service = service or _first(told, "service") or _first(told, "agent")
    release = release or _first(told, "release")
    report = gate.report(service, release, suite, [outcome.result for outcome in outcomes])
    events = (
        event
        for outcome, result in zip(outcomes, report.scenarios, strict=True)
        for event in events_of(report, result, outcome.run.events)
    )
    files = _Files(junit, summary, output, as_json)
    gate.conclude(report, events, files, is_named=bool(service and release))


@evaluations.command("import")
def import_harbor(
    path: Annotated[Path, typer.Argument(help="A Harbor job, trial or result.json.")],
    service: Service,
    release: Annotated[str, typer.Option(help="The release that was evaluated.")],
    suite: Annotated[str, typer.Option(help="What to keep it under.")] = "harbor",
    threshold: _Threshold = "0",
    reward: Annotated[str, typer.Option(help="The reward that decides.")] = "reward",
    pass_reward: Annotated[float, typer.Option(help="The least reward that passes.")] = 1.0,
    key: Annotated[bool, typer.Option("--key", help="Fail if the mean reward falls.")] = False,
    baseline: _Baseline = None,
    tolerance: _Tolerance = "0.05",
    environment: _Environment = None,
    junit: _Junit = None,
    summary: SummaryFile = None,
    output: _Output = None,
    local: Annotated[bool, typer.Option("--local", help="Tell no server.")] = False,
    as_json: AsJson = False,
) -> None:
    """Keep Harbor's results as an evaluation of a release, with any trajectories as its runs."""
    from xxhash import xxh3_128_hexdigest

    from keelwatch.evaluation.harbor import HarborError, read_trials
    from keelwatch.evaluation.run_events import events_of

    gate = _Gate.of(threshold, tolerance, baseline, environment, local=local, needs_server=True)
    try:
        trials = read_trials(path, reward=reward, passing=pass_reward, key=key)
    except HarborError as error:
        fail(str(error), CANNOT_TELL)
    traced = [(trial.result, trial.name, trial.trajectory) for trial in trials if trial.trajectory]
    for result, name, _ in traced:
        result.run_id = f"eval-{xxh3_128_hexdigest(ascii((service, release, name)).encode())}"
    report = gate.report(service, release, suite, [trial.result for trial in trials])
    events = (
        event for result, _, file in traced for event in events_of(report, result, _read(file))
    )
    gate.conclude(report, events, _Files(junit, summary, output, as_json))


@evaluations.command("list")
def list_evaluations(
    service: str | None = None,
    release: str | None = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: AsJson = False,
) -> None:
    """List evaluations, the newest first."""
    found = list(Api().items("/v1/evaluations", most=limit, service=service, release=release))
    columns = ("id", "service", "release", "suite", "summary")
    rows = [[*(e[c] for c in columns), "passed" if e["gate_passed"] else "failed"] for e in found]
    show(found, table((*columns, "gate"), rows) if rows else "No evaluations.", as_json=as_json)


@evaluations.command("show")
def show_evaluation(
    evaluation_id: Annotated[int, typer.Argument(metavar="ID")], as_json: AsJson = False
) -> None:
    """Show an evaluation's failures, and how it compares."""
    from keelwatch.evaluation.formats import as_text
    from keelwatch.evaluation.report import Assessment, Report

    found = Api().get(f"/v1/evaluations/{evaluation_id}")
    text = as_text(Report(**found["report"]), Assessment(**found["assessment"]))
    show(found, text, as_json=as_json)


@dataclass(frozen=True)
class _Files:
    junit: Path | None
    summary: Path | None
    output: Path | None
    as_json: bool

    def write(self, report: "Report", assessment: "Assessment") -> None:
        import json

        from keelwatch.evaluation import formats

        data = {"report": report.model_dump(), "assessment": assessment.model_dump()}
        show(data, formats.as_text(report, assessment), as_json=self.as_json)
        if self.junit:
            scenario_commands.save(self.junit, formats.as_junit(report, assessment))
        if self.output:
            scenario_commands.save(self.output, json.dumps(data, indent=2))
        if self.summary:
            append_summary(self.summary, formats.as_markdown(report, assessment))


@dataclass(frozen=True)
class _Gate:
    """Whatever can be checked is checked before the first scenario runs."""

    limits: dict[str, float]
    api: Api | None
    earlier: "Report | None"
    where: dict[str, str | None]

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
    ) -> "_Gate":
        limits = {
            "threshold": scenario_commands.share_in(threshold, "--threshold"),
            "tolerance": scenario_commands.share_in(tolerance, "--tolerance"),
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
    ) -> "Report":
        from pydantic import ValidationError

        from keelwatch.evaluation.report import Report

        names = {"service": service or "agent", "release": release or "unreleased", "suite": suite}
        try:
            return Report.model_validate(names | self.limits | {"scenarios": results})
        except ValidationError as error:
            fail(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}", CANNOT_TELL)

    def conclude(
        self, report: "Report", events: Iterable["Event"], files: _Files, *, is_named: bool = True
    ) -> None:
        from keelwatch.evaluation.report import assess

        assessment = assess(report, self.earlier)
        try:
            if self.api and is_named:
                assessment = self._keep(self.api, report, events)
            elif self.where.get("baseline"):
                fail("To compare with a release, give --service and --release.", CANNOT_TELL)
            elif self.api:
                typer.echo("Not kept or compared: give --service and --release.", err=True)
        except typer.Exit:
            assessment.gate_passed = False
            assessment.objections.append("it could not be kept and compared")
            raise
        finally:
            files.write(report, assessment)
        has_errors = any(scenario.status == "error" for scenario in report.scenarios)
        raise typer.Exit(CANNOT_TELL if has_errors else 0 if assessment.gate_passed else 1)

    def _keep(self, api: Api, report: "Report", events: Iterable["Event"]) -> "Assessment":
        from keelwatch.evaluation.report import Assessment, assess
        from keelwatch.evaluation.run_events import bodies

        kept = api.post("/v1/evaluations", report.model_dump() | self.where)
        for body in bodies(events):
            receipt = api.request("POST", "/v1/events?origin=evaluation", content=body).json()
            for rejection in receipt["rejected"][:1]:
                typer.echo(printable(f"An event was not kept: {rejection['reason']}"), err=True)
        assessment = Assessment(**kept["assessment"])
        note = "" if assessment.baseline else " Production has none on this suite to compare with."
        typer.echo(f"Kept as evaluation {kept['id']}.{'' if self.earlier else note}", err=True)
        return assess(report, self.earlier) if self.earlier else assessment


def _first(events: Iterable["Event"], name: str) -> str | None:
    return next((event[name] for event in events if event.get(name)), None)


def _read_report(path: Path) -> "Report":
    import json

    from keelwatch.evaluation.report import Report

    try:
        return Report.model_validate(json.loads(path.read_text(encoding="utf-8-sig"))["report"])
    except OSError as error:
        fail(f"Cannot read {path}: {error.strerror}", CANNOT_TELL)
    except (ValueError, LookupError, TypeError):
        fail(f"{path} is not a result that --output wrote.", CANNOT_TELL)


def _read(trajectory: Path) -> Iterator["Event"]:
    import msgspec

    from keelwatch.ingest.files.reader import read_file

    for entry in read_file(trajectory):
        if isinstance(entry.item, Exception):
            typer.echo(printable(f"{entry.place(trajectory)}: {entry.item}"), err=True)
        else:
            yield msgspec.json.decode(msgspec.json.encode(entry.item))
