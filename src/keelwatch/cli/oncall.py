"""Adds the commands of the person on call."""

import typer


def add_to(app: typer.Typer) -> None:
    pass
