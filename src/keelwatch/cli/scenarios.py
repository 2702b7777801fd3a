"""`keelwatch scenarios ...`."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.output import OutputFile, fail
from keelwatch.cli.releases import CANNOT_TELL
from keelwatch.cli.runs import events_path

if TYPE_CHECKING:
    from keelwatch.evaluation.generate.variations import Variations
    from keelwatch.evaluation.model import Model
    from keelwatch.evaluation.scenarios import Scenario

app = typer.Typer(no_args_is_help=True, help="Make and check scenario files.")

ModelUrl = Annotated[
    str | None,
    typer.Option(envvar="KEELWATCH_MODEL_URL", help="An OpenAI-compatible API, up to its /v1."),
]
ModelName = Annotated[
    str | None,
    typer.Option(envvar="KEELWATCH_MODEL", help="Its key is read from KEELWATCH_MODEL_KEY."),
]
_DEFAULT_COUNT = 50
_MOST_RUNS_READ = 1000


@app.command()
def check(path: Path) -> None:
    """Report every problem in a scenario file."""
    suite, scenarios = load(path)
    typer.echo(f"ok: {len(scenarios)} in the suite {suite}")


@app.command()
def generate(
    examples: Annotated[Path | None, typer.Option(help="Vary the scenarios in this file.")] = None,
    schema: Annotated[Path | None, typer.Option(help="Invent inputs from a JSON Schema.")] = None,
    incident: Annotated[int | None, typer.Option(help="Take this incident's runs.")] = None,
    service: Annotated[str | None, typer.Option(help="Take this service's latest runs.")] = None,
    status: Annotated[str, typer.Option(help="Of the runs taken with --service.")] = "ended",
    since: Annotated[str | None, typer.Option(help="Of the runs taken, such as 7d.")] = None,
    count: Annotated[
        int | None,
        typer.Option(min=1, max=10_000, help="Default: 50, or for runs as many as there are."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same file.")] = 0,
    fault_rate: Annotated[str, typer.Option(help="The share that gets a tool fault.")] = "0.3",
    tool: Annotated[list[str] | None, typer.Option(help="A tool to put faults in.")] = None,
    model_url: ModelUrl = None,
    model: ModelName = None,
    paraphrase: Annotated[bool, typer.Option(help="Use the model, if one is given.")] = True,
    output: OutputFile = None,
) -> None:
    """Make scenarios from examples, a JSON Schema or stored runs."""
    from keelwatch.evaluation.generate.variations import Variations
    from keelwatch.evaluation.model import ModelError
    from keelwatch.evaluation.scenarios import dump_suite
    from keelwatch.rules.yaml_file import MAX_FILE_BYTES

    from_runs = incident is not None or service is not None
    if sum((examples is not None, schema is not None, from_runs)) != 1:
        fail("Give one of --examples, --schema, and --incident or --service.", CANNOT_TELL)
    if output and output.resolve() in [path.resolve() for path in (examples, schema) if path]:
        fail(f"{output} is what the scenarios are made from. Write to another file.", CANNOT_TELL)
    has_model = paraphrase and (model_url or model)
    writer = model_at(model_url, model, "Paraphrasing") if has_model else None
    variations = Variations(seed, share_in(fault_rate, "--fault-rate"), tool or (), writer)
    try:
        if schema:
            made = list(_invented(schema, variations, count or _DEFAULT_COUNT))
        elif examples:
            made = list(variations.of(load(examples)[1], count or _DEFAULT_COUNT))
        else:
            wanted = {"incident": incident, "service": service, "since": since}
            found = _from_runs(wanted | ({"status": status} if incident is None else {}), count)
            made = list(variations.of(found, count or len(found)))
    except ModelError as error:
        fail(f"Cannot paraphrase: {error}. To go without, give --no-paraphrase.", CANNOT_TELL)

    text = dump_suite(made, output.suffix if output else ".yaml")
    if len(text.encode(errors="replace")) > MAX_FILE_BYTES:
        fail(f"A scenario file may be {MAX_FILE_BYTES >> 20} MiB. Lower --count.", CANNOT_TELL)
    if output:
        save(output, text)
    else:
        typer.echo(text, nl=False)
    is_short = len(made) < (count or (0 if from_runs else _DEFAULT_COUNT))
    why = " No more distinct ones were found." if is_short else ""
    typer.echo(f"Made {len(made)}, {sum(bool(s.faults) for s in made)} with faults.{why}", err=True)


def load(path: Path) -> tuple[str, list["Scenario"]]:
    from keelwatch.evaluation.scenarios import load_suite
    from keelwatch.rules.yaml_file import FileError

    try:
        return load_suite(path)
    except FileError as error:
        fail(str(error), CANNOT_TELL)


def model_at(url: str | None, name: str | None, purpose: str) -> "Model":
    from keelwatch.evaluation.model import Model, ModelError

    if not url or not name:
        fail(f"{purpose} needs a model. Give both --model-url and --model.", CANNOT_TELL)
    try:
        return Model(url.strip(), name, os.environ.get("KEELWATCH_MODEL_KEY", "").strip())
    except ModelError as error:
        fail(f"{purpose} needs a model: {error}.", CANNOT_TELL)


def share_in(text: str, option: str) -> float:
    from keelwatch.rules.units import parse_quantity

    try:
        share = parse_quantity(text.strip())[0]
    except ValueError:
        share = -1.0
    if not 0 <= share <= 1:
        fail(f"{option} cannot be {text}. Write it like 0.9 or 90%.", CANNOT_TELL)
    return share


def save(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        fail(f"Cannot write {path}: {error.strerror}", CANNOT_TELL)


def _invented(path: Path, variations: "Variations", count: int) -> Iterator["Scenario"]:
    from keelwatch.evaluation.generate.from_schema import SchemaSampler, UnusableSchemaError
    from keelwatch.evaluation.scenarios import Expectation, Scenario, parse_json
    from keelwatch.rules.yaml_file import FileError, read_text

    try:
        sampler = SchemaSampler(parse_json(read_text(path), path), variations.random)
        for number, value in enumerate(sampler.distinct(count), start=1):
            # Nobody knows the right answer, so the agent only has to behave.
            scenario = Scenario(
                name=f"input-{number}", input=value, expect=Expectation(status="any")
            )
            yield variations.with_faults(scenario)
    except FileError as error:
        fail(str(error), CANNOT_TELL)
    except UnusableSchemaError as error:
        fail(f"{path}: {error}", CANNOT_TELL)


def _from_runs(wanted: dict[str, Any], count: int | None) -> list["Scenario"]:
    from keelwatch.evaluation.generate.from_runs import scenario_of

    api = Api(failure_code=CANNOT_TELL)
    if wanted["incident"] is not None:
        api.get(f"/v1/incidents/{wanted['incident']}")

    def read(run: dict[str, Any]) -> "Scenario | None":
        return scenario_of(run, api.items(events_path(run["run_id"])))

    runs = list(api.items("/v1/runs", most=_MOST_RUNS_READ, **wanted))
    if wanted["incident"] is None:
        runs = [run for run in runs if not run["parent_run_id"]]
    if not runs:
        fail("No run matches.", CANNOT_TELL)
    found = list(islice(filter(None, map(read, runs)), count or _DEFAULT_COUNT))
    if not found:
        fail("None of these runs has its input stored. Pass it to run(input=...).", CANNOT_TELL)
    return found
