"""`keelwatch doctor`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.output import AsJson, OutputFile, show


def doctor(
    config: Annotated[
        Path | None, typer.Option(help="Check what this file alone can tell, with no server.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")] = False,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Check that a failing agent would reach a person. Exits with 1 if a check fails."""
    diagnosis = _of_file(config) if config else Api().get("/v1/doctor")
    lines = []
    for finding in diagnosis["findings"]:
        lines.append(f"{finding['status']:<9}{finding['check']:<15}{finding['message']}")
        lines += [f"{'':<24}{finding['fix']}"] if finding["fix"] else []
    counts = Counter(finding["status"] for finding in diagnosis["findings"])
    lines += ["", f"{counts['ok']} ok, {counts['warning']} to look at, {counts['failed']} failed"]
    show(diagnosis, "\n".join(lines), as_json=as_json, output=output)
    if counts["failed"] or (strict and counts["warning"]):
        raise typer.Exit(1)


def _of_file(path: Path) -> Any:
    from keelwatch.cli.startup import read_settings
    from keelwatch.config import load_config
    from keelwatch.oncall import findings
    from keelwatch.oncall.doctor import Diagnosis
    from keelwatch.rules.yaml_file import FileError

    try:
        settings = load_config(path)
    except FileError as error:
        found = [findings.failed("configuration", line) for line in str(error).splitlines()]
    else:
        found = [*findings.about_settings(settings), *findings.about_coverage(settings, [])]
    if public_url := read_settings().public_url:
        found.append(findings.about_links(public_url))
    return Diagnosis.of(found).model_dump()
