"""`keelwatch test` and `keelwatch evaluations ...`."""

from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.listing import Columns, Limit, show_list
from keelwatch.cli.output import AsJson, OutputFile, fail, printable, show
from keelwatch.cli.releases import CANNOT_TELL, Service, SummaryFile, seconds_in
from keelwatch.cli.scenarios import ModelName, ModelUrl, load, model_at

if TYPE_CHECKING:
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
    from keelwatch.cli.evaluation_gate import Gate, Outputs
    from keelwatch.evaluation.agent_process import AgentError, AgentOptions
    from keelwatch.evaluation.run_events import events_of
    from keelwatch.evaluation.runner import Runner

    gate = Gate.of(threshold, tolerance, baseline, environment, local=local)
    suite, wanted = load(scenarios)
    if not (limit := seconds_in(timeout, "--timeout")):
        fail("--timeout must be above 0.", CANNOT_TELL)
    needs_judge = any(scenario.rubric for scenario in wanted)
    judge = model_at(model_url, model, "A rubric") if needs_judge else None
    runner = Runner(
        AgentOptions(agent, rules, limit, verbose), jobs=jobs, judge=judge, isolate=isolate
    )
    done = count(1)

    def show_progress(outcome: "Outcome") -> None:
        result = outcome.result
        line = f"[{next(done)}/{len(wanted)}] {result.status} {result.name} ({result.seconds:.1f}s)"
        typer.echo(printable(line), err=True)

    try:
        outcomes = runner.run(wanted, show_progress)
    except AgentError as error:
        fail(str(error), CANNOT_TELL)
    openings = [event for outcome in outcomes for event in outcome.run.events[:2]]
    service = service or _first(openings, "service") or _first(openings, "agent")
    release = release or _first(openings, "release")
    report = gate.report(service, release, suite, [outcome.result for outcome in outcomes])
    events = (
        event
        for outcome, result in zip(outcomes, report.scenarios, strict=True)
        for event in events_of(report, result, outcome.run.events)
    )
    outputs = Outputs(junit, summary, output, as_json)
    gate.conclude(report, events, outputs, is_named=bool(service and release))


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

    from keelwatch.cli.evaluation_gate import Gate, Outputs
    from keelwatch.evaluation.harbor import HarborError, read_trials
    from keelwatch.evaluation.run_events import events_of

    gate = Gate.of(threshold, tolerance, baseline, environment, local=local, needs_server=True)
    try:
        trials = read_trials(path, reward=reward, passing=pass_reward, key=key)
    except HarborError as error:
        fail(str(error), CANNOT_TELL)
    traced = [(trial.result, trial.name, trial.trajectory) for trial in trials if trial.trajectory]
    for result, name, _ in traced:
        result.run_id = f"eval-{xxh3_128_hexdigest(ascii((service, release, name)).encode())}"
    report = gate.report(service, release, suite, [trial.result for trial in trials])
    events = (
        event
        for result, _, file in traced
        for event in events_of(report, result, _read_trajectory(file))
    )
    gate.conclude(report, events, Outputs(junit, summary, output, as_json))


@evaluations.command("list")
def list_evaluations(
    service: str | None = None,
    release: str | None = None,
    limit: Limit = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """List evaluations, the newest first."""
    columns: Columns = {
        **{field: field for field in ("id", "service", "release", "suite", "summary")},
        "gate": lambda evaluation: "passed" if evaluation["gate_passed"] else "failed",
    }
    filters = {"service": service, "release": release}
    show_list("/v1/evaluations", columns, "evaluations", limit, as_json, output, **filters)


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


def _first(events: Iterable["Event"], name: str) -> str | None:
    return next((event[name] for event in events if event.get(name)), None)


def _read_trajectory(trajectory: Path) -> Iterator["Event"]:
    import msgspec

    from keelwatch.ingest.files.reader import read_file

    for entry in read_file(trajectory):
        if isinstance(entry.item, Exception):
            typer.echo(printable(f"{entry.place(trajectory)}: {entry.item}"), err=True)
        else:
            yield msgspec.json.decode(msgspec.json.encode(entry.item))
