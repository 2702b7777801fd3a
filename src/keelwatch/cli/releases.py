"""`keelwatch releases ...`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.listing import Columns, Limit, Since, show_list, when
from keelwatch.cli.output import AsJson, OutputFile, fail, printable, show, table

app = typer.Typer(no_args_is_help=True, help="Announce, judge, gate and roll back releases.")

EXIT_CODES = {"safe": 0, "regressed": 1, "undecided": 3}
# Also what a mistake in the command line exits with.
CANNOT_TELL = 2
_FIGURE_HEADINGS = ("figure", "baseline", "candidate", "change")
_ROLLBACK_PATIENCE = 45.0

Service = Annotated[str, typer.Option("--service", "-s", envvar="KEELWATCH_SERVICE")]
Environment = Annotated[str | None, typer.Option(help="Default: production, if it is one.")]
SummaryFile = Annotated[
    Path | None,
    typer.Option("--summary", envvar="GITHUB_STEP_SUMMARY", help="Append Markdown to this file."),
]
_Candidate = Annotated[str | None, typer.Option("--candidate", help="Default: the newest release.")]
_Baseline = Annotated[str | None, typer.Option(help="Default: the one it replaces.")]
_Margin = Annotated[str | None, typer.Option(help="Such as 5%. Default: as configured.")]
_Component = Annotated[str | None, typer.Option(help="Part of what the release consists of.")]


@app.command("list")
def list_releases(
    service: Annotated[str | None, typer.Option("--service", "-s")] = None,
    environment: str | None = None,
    since: Since = None,
    limit: Limit = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """List releases, the newest first."""
    fields = ("service", "environment", "name", "verdict", "baseline")
    columns: Columns = {**{field: field for field in fields}, "began (UTC)": when("began_at")}
    filters = {"service": service, "environment": environment, "since": since}
    show_list("/v1/releases", columns, "releases", limit, as_json, output, **filters)


@app.command()
def mark(
    release: Annotated[str, typer.Argument(help="The version, as its runs report it.")],
    service: Service,
    environment: Environment = None,
    model: _Component = None,
    prompt: _Component = None,
    image: _Component = None,
    commit: _Component = None,
    skill: Annotated[list[str] | None, typer.Option(help="NAME=VERSION, once for each.")] = None,
    component: Annotated[list[str] | None, typer.Option(help="Any other NAME=VALUE.")] = None,
    baseline: Annotated[str | None, typer.Option(help="Pin what it is judged against.")] = None,
    at: Annotated[str | None, typer.Option(help="When it was deployed. Default: now.")] = None,
    as_json: AsJson = False,
) -> None:
    """Announce a release and what it consists of. Marking it again adds to that."""
    named = {"model": model, "prompt": prompt, "image": image, "commit": commit}
    components = {name: value for name, value in named.items() if value is not None}
    components |= {f"skill:{name}": value for name, value in _pairs(skill, "--skill")}
    components |= dict(_pairs(component, "--component"))
    body = {"service": service, "release": release, "environment": environment, "at": at}
    marked = Api().post("/v1/releases", body | {"components": components, "baseline": baseline})
    show(marked, f"Marked {release} of {service} in {marked['environment']}.", as_json=as_json)


@app.command()
def compare(
    service: Service,
    candidate: _Candidate = None,
    baseline: _Baseline = None,
    environment: Environment = None,
    margin: _Margin = None,
    as_json: AsJson = False,
) -> None:
    """Show the verdict on a release, the figures behind it and what changed."""
    pair = {"candidate": candidate, "baseline": baseline, "environment": environment}
    comparison = Api().get("/v1/releases/compare", service=service, margin=margin, **pair)
    show(comparison, _as_text(comparison), as_json=as_json)


@app.command()
def check(
    service: Service,
    candidate: Annotated[str, typer.Option("--candidate", "--release", help="The new release.")],
    baseline: _Baseline = None,
    environment: Environment = None,
    margin: _Margin = None,
    wait: Annotated[bool, typer.Option("--wait", help="Keep asking while undecided.")] = False,
    timeout: Annotated[str, typer.Option(help="How long --wait waits.")] = "30m",
    interval: Annotated[str, typer.Option(help="How often --wait asks.")] = "5s",
    summary: SummaryFile = None,
    as_json: AsJson = False,
) -> None:
    """A deploy gate. Exits with 0 for safe, 1 for regressed, 3 for undecided, 2 for an error."""
    deadline = time.monotonic() + seconds_in(timeout, "--timeout")
    pause = max(0.1, seconds_in(interval, "--interval"))
    api = Api(failure_code=CANNOT_TELL)
    pair = {"service": service, "candidate": candidate, "baseline": baseline, "margin": margin}
    pair = {name: v for name, v in (pair | {"environment": environment}).items() if v is not None}
    if not candidate.strip():
        fail("--candidate is empty. Name the release to check.", CANNOT_TELL)
    if wait:
        _wait_for_a_verdict(api, pair, deadline, pause)
    comparison = api.get("/v1/releases/compare", **pair)
    show(comparison, _as_text(comparison), as_json=as_json)
    if summary:
        append_summary(summary, _as_markdown(comparison))
    raise typer.Exit(EXIT_CODES[comparison["verdict"]])


@app.command()
def rollback(
    release: Annotated[str, typer.Argument(help="The release to take out.")],
    service: Service,
    to: Annotated[str | None, typer.Option(help="Default: the last good one before it.")] = None,
    environment: Environment = None,
    reason: str | None = None,
    force: Annotated[
        bool, typer.Option("--force", help="Repeat one, or go back to a release that regressed.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Roll a release back, with or without a verdict."""
    api, which = Api(), {"service": service, "release": release}
    plan = api.get("/v1/releases/rollback-plan", **which, environment=environment)
    if plan["obstacle"] and not to and not force:
        fail(f"Cannot roll back: {plan['obstacle']}.")
    target, where = to or plan["target"], plan["environment"]
    if target and not yes:
        question = f"Roll {service} in {where} back from {release} to {target}?"
        typer.confirm(printable(question), abort=True, err=True)
    order = {"environment": where, "target": target, "reason": reason, "force": force}
    result = api.post("/v1/rollbacks", which | order)
    deadline = time.monotonic() + _ROLLBACK_PATIENCE
    while result["status"] == "pending" and time.monotonic() < deadline:
        time.sleep(0.25)
        result = api.get(f"/v1/rollbacks/{result['id']}")
    show(result, _rollback_line(result), as_json=as_json)
    raise typer.Exit(result["status"] != "sent")


@app.command()
def status(
    release: Annotated[str, typer.Argument(help="The release that regressed or was rolled back.")],
    service: Service,
    environment: Environment = None,
    as_json: AsJson = False,
) -> None:
    """Show what became of a rollback: whether traffic moved and completion came back."""
    which = {"service": service, "release": release, "environment": environment}
    plan = Api().get("/v1/releases/rollback-plan", **which)
    if plan["rollback"]:
        lines = [_rollback_line(plan["rollback"])]
    elif plan["obstacle"]:
        lines = [f"{release} has not been rolled back, and cannot be: {plan['obstacle']}."]
    else:
        lines = [f"{release} has not been rolled back. A rollback would go to {plan['target']}."]
    if plan["aftermath"]:
        lines.append(f"{plan['aftermath']['summary']}.")
    show(plan, "\n".join(lines), as_json=as_json)


def seconds_in(text: str, option: str) -> float:
    """A bare number is seconds."""
    from keelwatch.rules.units import parse_duration

    try:
        return parse_duration(f"{text}s" if text.replace(".", "", 1).isdecimal() else text)
    except ValueError as error:
        fail(f"{option}: {error}", CANNOT_TELL)


def append_summary(path: Path, markdown: str) -> None:
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(f"{markdown}\n")
    except OSError as error:
        fail(f"Cannot write {path}: {error.strerror}", CANNOT_TELL)


def _wait_for_a_verdict(api: Api, pair: dict[str, Any], deadline: float, pause: float) -> None:
    """A server that is restarting is waited for, like a release that has sent nothing yet."""
    import httpx

    said = None
    while (left := deadline - time.monotonic()) > 0:
        try:
            reply = api.http.get("/v1/releases/gate", params=pair, timeout=max(left, 1.0))
        except httpx.TransportError as error:
            news = f"Cannot reach Keelwatch at {api.url}: {error}"
        else:
            if reply.is_server_error:
                news = f"Keelwatch answered {reply.status_code}."
            elif not reply.is_success or reply.json()["verdict"] != "undecided":
                return
            else:
                news = reply.json()["summary"]
        if news != said:
            typer.echo(printable(f"Waiting. {news}"), err=True)
        said = news
        time.sleep(max(0.0, min(pause, deadline - time.monotonic())))


def _pairs(texts: list[str] | None, option: str) -> list[tuple[str, str]]:
    parts = [text.partition("=") for text in texts or ()]
    if any(not name.strip() or not sign for name, sign, _ in parts):
        fail(f"{option} takes NAME=VALUE.", CANNOT_TELL)
    return [(name.strip(), value.strip()) for name, _, value in parts]


def _rollback_line(result: dict[str, Any]) -> str:
    what = f"the rollback from {result['release']} to {result['target']}"
    return {
        "sent": f"The deployer accepted {what}.",
        "pending": f"Still trying to send {what}: {result['detail'] or 'no answer yet'}.",
        "failed": f"Could not start {what}: {result['detail']}.",
        "unclear": f"It is unclear whether {what} was taken: {result['detail']}. Check there.",
    }[result["status"]]


def _figure_rows(comparison: dict[str, Any]) -> list[list[str]]:
    figures = (f for f in comparison["figures"] if f["baseline"] or f["candidate"])
    return [[figure["label"], *figure["cells"]] for figure in figures]


def _notes(comparison: dict[str, Any]) -> list[str]:
    return [
        *(f"Changed {change['text']}" for change in comparison["changes"]),
        *(f"Evaluation {one['suite']}: {one['summary']}" for one in comparison["evaluations"]),
    ]


def _heading(comparison: dict[str, Any]) -> str:
    return "{service} {candidate} in {environment}: {verdict}".format_map(comparison)


def _as_text(comparison: dict[str, Any]) -> str:
    rows = _figure_rows(comparison)
    parts = [
        f"{_heading(comparison)}\n{comparison['summary']}",
        table(_FIGURE_HEADINGS, rows) if rows else "",
        "\n".join(_notes(comparison)),
    ]
    return "\n\n".join(filter(None, parts))


def _as_markdown(comparison: dict[str, Any]) -> str:
    from keelwatch.evaluation import markdown

    return markdown.document(
        markdown.heading(_heading(comparison)),
        markdown.escape(comparison["summary"]),
        markdown.table(_FIGURE_HEADINGS, _figure_rows(comparison)),
        markdown.bullets(_notes(comparison)),
    )
