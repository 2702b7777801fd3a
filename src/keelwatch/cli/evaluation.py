"""`keelwatch test`, `keelwatch scenarios ...` and `keelwatch evaluations ...`."""

import typer


def add_to(app: typer.Typer) -> None:
    pass
