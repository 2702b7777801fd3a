"""Adds the commands of the person on call."""

import typer

from keelwatch.cli import channels, doctor, incidents, runs, silences


def add_to(app: typer.Typer) -> None:
    app.add_typer(incidents.app, name="incidents")
    app.add_typer(runs.app, name="runs")
    app.add_typer(silences.app, name="silences")
    app.add_typer(channels.app, name="channels")
    app.add_typer(channels.deliveries_app, name="deliveries")
    app.command()(doctor.doctor)
