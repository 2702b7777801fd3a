"""`keelwatch init` and `keelwatch rules ...`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.output import AsJson, OutputFile, fail, printable, show, table

if TYPE_CHECKING:
    from keelwatch.rules.rulebook import Rulebook

app = typer.Typer(no_args_is_help=True, help="Check, test and backtest rules.")

DEFAULT_CONFIG = Path("keelwatch.yaml")
_SCHEMA_FILE = "keelwatch.schema.json"
_INVALID = 2


def init(
    path: Annotated[Path, typer.Argument(help="Where to write it.")] = DEFAULT_CONFIG,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write the built-in rules to a file of your own, with a schema for your editor."""
    from keelwatch.rules.rulebook import builtin_text

    path = path / DEFAULT_CONFIG if path.is_dir() else path
    if path.exists() and not force:
        fail(f"{path} exists. Give another name, or --force to replace it.")
    show(
        None,
        f"# yaml-language-server: $schema={_SCHEMA_FILE}\n{builtin_text().rstrip()}",
        output=path,
    )
    schema(path.with_name(_SCHEMA_FILE))
    typer.echo(f"Wrote {path} and {_SCHEMA_FILE}. Next: keelwatch serve --config {path}")


@app.command()
def schema(output: OutputFile = None) -> None:
    """Print the JSON Schema of the configuration file."""
    from keelwatch.config import Config

    show(Config.model_json_schema(), "", as_json=True, output=output)


@app.command()
def check(
    files: Annotated[list[Path] | None, typer.Argument(help="Default: keelwatch.yaml.")] = None,
) -> None:
    """Report every problem in a configuration file. Secrets in variables need not be set."""
    from keelwatch.config import Config, ProjectConfig

    results = []
    for path in files or [DEFAULT_CONFIG]:
        results.append(_is_valid(path, Config))
        results += [_is_valid(file, ProjectConfig) for file in _project_files(path)]
    if not all(results):
        raise typer.Exit(1)


@app.command("test")
def run_tests(
    files: Annotated[list[Path], typer.Argument(help="Files of tests.")],
    config: Annotated[
        Path | None,
        typer.Option(help="Default: the file's `config`, or keelwatch.yaml beside it."),
    ] = None,
) -> None:
    """Play stories of events, and compare the rules that fire with those expected."""
    from keelwatch.authoring.replay import CompiledRules
    from keelwatch.authoring.rule_tests import RuleTests, failures
    from keelwatch.rules import yaml_file

    passed = failed = 0
    for path in files:
        try:
            suite = yaml_file.load_file(path, RuleTests)
        except yaml_file.FileError as error:
            fail(str(error), _INVALID)
        beside = path.parent / (suite.config or DEFAULT_CONFIG)
        source = config or (beside if suite.config or beside.exists() else None)
        rules = CompiledRules(_rulebook(source))
        typer.echo(f"{path}, against {source or 'the built-in rules'}")
        for case in suite.tests:
            found = failures(case, rules)
            typer.echo(printable(f"  {'FAIL' if found else 'ok  '}  {case.name}"))
            for failure in found:
                typer.echo(printable(f"          {failure}"))
            passed, failed = passed + (not found), failed + bool(found)
    typer.echo(f"{passed} passed, {failed} failed")
    if failed:
        raise typer.Exit(1)


@app.command()
def backtest(
    config: Annotated[
        Path | None,
        typer.Argument(help="The rules. Default: the server's; with --file, the built-in ones."),
    ] = None,
    condition: Annotated[
        str | None, typer.Option(help="Try one condition, as a rule that kills.")
    ] = None,
    window: Annotated[str | None, typer.Option(help="The window for --condition.")] = None,
    file: Annotated[
        list[Path] | None,
        typer.Option(help="Read this, not the server's history. Any format that import takes."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="Such as 24h or a date. Default: 7d, or all of a file.")
    ] = None,
    until: str | None = None,
    service: str | None = None,
    environment: str | None = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Show what rules would have done: firings, pages, kills, and what those would have saved."""
    wanted = {
        "rules": _rulebook(config).as_written() if config else None,
        "condition": condition,
        "window": window,
        "since": since,
        "until": until,
        "service": service,
        "environment": environment,
    }
    if file:
        from keelwatch.cli.backtest_files import backtest_files

        result = backtest_files(file, wanted)
    else:
        result = Api(timeout=3600).post("/v1/rules/backtest", wanted)
    show(result, _describe(result), as_json=as_json, output=output)


@app.command("list")
def list_rules(since: str = "24h", as_json: AsJson = False, output: OutputFile = None) -> None:
    """Show the rules that the server is running, and how each is doing."""
    status = Api().get("/v1/rules", since=since)
    shown = ("name", "state", "mode", "severity", "firings", "condition")
    text = table(
        [name.capitalize() for name in shown],
        ([rule[name] for name in shown] for rule in status["items"]),
    )
    if status["problem"]:
        text += f"\n\nThe configuration file has changed, and is not in force:\n{status['problem']}"
    show(status, text, as_json=as_json, output=output)


def _is_valid(path: Path, model: type["Rulebook"]) -> bool:
    from keelwatch.rules.yaml_file import FileError, load_file

    try:
        rulebook = load_file(path, model)
        noun = "rule" if "incidents" in rulebook.model_fields_set else "built-in rule"
        typer.echo(f"{path}: ok, {_count(len(rulebook.incidents), noun)}")
    except FileError as error:
        typer.echo(printable(str(error)), err=True)
        if not all(problem.is_unset_variable for problem in error.problems):
            return False
        typer.echo(f"{path}: ok, provided that the server has those variables")
    return True


def _project_files(path: Path) -> list[Path]:
    """They are found even if another section of the main file has a problem."""
    from keelwatch.config import Config
    from keelwatch.rules.yaml_file import FileError, load_file

    try:
        config = load_file(path, Config, without=Config.model_fields.keys() - {"projects"})
    except FileError:
        return []
    return list(config.project_files(path).values())


def _rulebook(path: Path | None) -> "Rulebook":
    from keelwatch.rules.rulebook import Rulebook
    from keelwatch.rules.yaml_file import FileError, load_file

    if path is None:
        return Rulebook()
    from keelwatch.config import Config

    try:
        return load_file(
            path, Rulebook, without=Config.model_fields.keys() - Rulebook.model_fields.keys()
        )
    except FileError as error:
        fail(str(error), _INVALID)


def _describe(result: dict[str, Any]) -> str:
    if not result["runs"]:
        return "There are no runs in this period. Try a longer --since."
    columns = {
        "Rule": "rule",
        "Firings": "firings",
        "Runs": "runs",
        "Incidents": "incidents",
        "Pages": "pages",
        "Killed": "runs_killed",
        "Would have completed": "completed_runs_killed",
        "Tokens saved": "tokens_saved",
    }
    rows = (
        [*(rule[key] for key in columns.values()), f"${rule['cost_saved_usd']:,.2f}"]
        for rule in result["rules"]
    )
    lines = [
        f"{_count(result['runs'], 'run')} and {_count(result['events'], 'event')}, "
        f"from {result['since'][:16]} to {result['until'][:16]} UTC",
        "",
        table([*columns, "Money saved"], rows),
        "",
        f"{_count(result['runs_killed'], 'run')} would have been killed, "
        f"of which {result['completed_runs_killed']:,} went on to complete"
        + (f" ({', '.join(result['wrongly_killed'])})." if result["wrongly_killed"] else "."),
        f"Stopping the others would have saved {_count(result['steps_saved'], 'step')}, "
        f"{_count(result['tokens_saved'], 'token')} and ${result['cost_saved_usd']:,.2f}.",
        f"Window rules were checked every {result['window_check_seconds']:.0f}s.",
    ]
    return "\n".join(lines)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
