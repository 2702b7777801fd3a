"""`keelwatch channels` and `keelwatch deliveries`."""

import time
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from keelwatch.cli.api import DEFAULT_URL, Api
from keelwatch.cli.listing import (
    Columns,
    Environment,
    Limit,
    Service,
    Since,
    show_list,
    tabulate,
    when,
)
from keelwatch.cli.output import AsJson, OutputFile, fail, show

app = typer.Typer(help="See and test where pages go.", no_args_is_help=True)
deliveries_app = typer.Typer(
    help="See the messages sent, and send one again.", no_args_is_help=True
)

DELIVERY_COLUMNS: Columns = {
    "Delivery": "id",
    "Incident": "incident_id",
    "Channel": "channel",
    "Type": lambda delivery: delivery["type"].removeprefix("incident."),
    "Status": "status",
    "Attempts": "attempts",
    "Written (UTC)": when("created_at"),
    "Error": "error",
}


@app.command("list")
def list_channels(as_json: AsJson = False, output: OutputFile = None) -> None:
    """List the channels, and whether each one works."""
    columns: Columns = {
        "Channel": "name",
        "Type": "type",
        "Threshold": "severity_threshold",
        "Status": "status",
        "Last sent (UTC)": when("sent_at"),
        "Waiting": "pending",
        "Error": "error",
    }
    show_list("/v1/channels", columns, "channels", None, as_json, output)


@app.command("test")
def send_tests(
    names: Annotated[list[str] | None, typer.Argument(help="Default: every channel.")] = None,
    config: Annotated[
        Path | None, typer.Option(help="Send from here with this file's channels, with no server.")
    ] = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Send a real test message, which can ring a phone. Exits with 1 if one does not arrive."""
    results = _test_from_here(config, names) if config else _test_through_server(names)
    if not results:
        fail("There is no channel to test. Add one under 'channels' in the configuration file.")
    columns: Columns = {"Channel": "channel", "Result": lambda result: result["error"] or "sent"}
    show(results, tabulate(columns, results), as_json=as_json, output=output)
    if not all(result["ok"] for result in results):
        raise typer.Exit(1)


def _test_through_server(names: list[str] | None) -> list[Any]:
    api = Api()
    names = names or [channel["name"] for channel in api.items("/v1/channels")]
    return [api.post(f"/v1/channels/{quote(name, safe='')}/test") for name in names]


def _test_from_here(path: Path, names: list[str] | None) -> list[Any]:
    from keelwatch.api.errors import NotFoundError
    from keelwatch.api.links import Links
    from keelwatch.cli.startup import read_settings
    from keelwatch.config import load_config
    from keelwatch.incidents.channels.calls import new_client
    from keelwatch.oncall.channel_health import TestResult, find_channel, send_test
    from keelwatch.rules.yaml_file import FileError

    try:
        channels = load_config(path).channels
        chosen = {name: find_channel(channels, name) for name in names or channels}
    except (FileError, NotFoundError) as error:
        fail(str(error))
    links = Links(read_settings().public_url or DEFAULT_URL)
    with new_client() as http:
        failures = {
            name: send_test(channel, http, links, "Somebody", time.time())
            for name, channel in chosen.items()
        }
    return [TestResult.of(name, failure).model_dump() for name, failure in failures.items()]


@app.command()
def callbacks(
    outcome: Annotated[
        str | None, typer.Option(help="applied, ignored, refused, pending or unmatched.")
    ] = None,
    limit: Limit = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """List what came back from PagerDuty and Slack in the last week."""
    columns: Columns = {
        "When (UTC)": when("received_at"),
        "Channel": "channel",
        "Action": "action",
        "Who": "actor",
        "About": "reference",
        "Outcome": "outcome",
    }
    show_list("/v1/callbacks", columns, "callbacks", limit, as_json, output, outcome=outcome)


@deliveries_app.command("list")
def list_deliveries(
    status: Annotated[str | None, typer.Option(help="pending, sent or failed.")] = None,
    channel: Annotated[str | None, typer.Option(help="Only this channel.")] = None,
    incident: Annotated[int | None, typer.Option(help="Only this incident.")] = None,
    service: Service = None,
    environment: Environment = None,
    since: Since = None,
    limit: Limit = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """List messages to channels, the newest first."""
    filters = {"status": status, "channel": channel, "incident": incident}
    filters |= {"service": service, "environment": environment, "since": since}
    show_list("/v1/deliveries", DELIVERY_COLUMNS, "deliveries", limit, as_json, output, **filters)


@deliveries_app.command()
def redeliver(
    delivery_ids: Annotated[list[int], typer.Argument(metavar="ID...")],
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Send messages again, each followed by the changes of state that came after it."""
    api = Api()
    queued = [
        delivery
        for delivery_id in sorted(set(delivery_ids))
        for delivery in api.post(f"/v1/deliveries/{delivery_id}/redeliver")["items"]
    ]
    show(queued, tabulate(DELIVERY_COLUMNS, queued), as_json=as_json, output=output)
