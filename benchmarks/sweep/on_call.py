"""Incidents and paging: a storm of causes, a year of history, and one incident of many runs."""

import json
from uuid import uuid4

from sqlalchemy import insert, select

from benchmarks.support.laps import COMMAND_MS, INSTANT_MS
from benchmarks.support.load import command, fresh_server
from keelwatch.store.database import Database
from keelwatch.store.tables.incidents import Incident
from tests.support.events import call, event, finished, one_rule, score
from tests.support.on_call import configuration
from tests.support.receiver import Receiver

BATCH = 500
ENVIRONMENTS = TOOLS = 10
UNSURE = one_rule("self_consistency_score < 0.4", "unsure", severity="critical", action="nudge")
SLOW = one_rule("tool_latency_p99 > 10s", "slow", action="retry_with_backoff", min_samples=1)


def measure(laps):
    with Receiver() as receiver:
        storm(laps, receiver)
    with Receiver() as receiver:
        outage(laps, receiver)
    with Receiver() as receiver:
        one_large_incident(laps, receiver)


def storm(laps, receiver):
    """Each team has a route and a silence, and a rule fires in all of their environments."""
    teams, incidents = 20 * laps.size, 20 * laps.size * ENVIRONMENTS
    routes = "routes:\n" + "".join(
        f"  - {{match: {{service: 'team-{team}-*'}}, notify: ops}}\n" for team in range(teams)
    )
    with fresh_server(configuration(receiver.as_entry(), more=routes, rules=UNSURE)) as server:
        for team in range(teams):
            wanted = {"service": f"team-{team}-*", "environment": "staging", "duration": "1h"}
            server.post("/v1/silences", wanted | {"reason": "Load test"})
        scores = [
            score(0.1, f"run-{team}-{n}", service=f"team-{team}-api", environment=f"region-{n}")
            for team in range(teams)
            for n in range(ENVIRONMENTS)
        ]
        load = f"{incidents:,} incidents"
        with laps.time("Open a storm", "API", f"{load}, {teams} routes, {teams} silences"):
            assert len(send(server, scores)) == incidents
        with laps.time("Deliver the rest of its pages", "webhook", load):
            receiver.wait_until(lambda: len(receiver.requests) == incidents, 300)
        with laps.time("Take 200 single events beside it", "API", f"{load} open"):
            for number in range(200):
                server.send(call("healthy", args=number))
        with laps.time("Doctor", "CLI", f"{teams} routes", limit_ms=COMMAND_MS):
            assert json.loads(command(server, "doctor", "--json"))["ok"]
        with laps.time("Silence everything", "API", f"{load} open", limit_ms=INSTANT_MS):
            server.post("/v1/silences", {"service": "*", "duration": "1h", "reason": "Known"})
        with laps.time("Remove the rule, until every resolve arrives", "webhook", load):
            server.config_file.write_text(configuration(receiver.as_entry(), rules=SLOW))
            receiver.wait_until(lambda: len(receiver.requests) == 2 * incidents, 300)
        assert receiver.types.count("resolved") == incidents
        history(laps, server, 10 * incidents)


def history(laps, server, incidents):
    add_earlier_storms(server, 9)
    server.post("/v1/incidents/1/assign", {"assignee": "ana"})
    load = f"{incidents:,} incidents"
    with laps.time("Find one by its assignee", "API", load, limit_ms=INSTANT_MS):
        assert [found["id"] for found in server.incidents(assignee="ana", since="365d")] == [1]
    with laps.time("Response times of a year", "API", load, limit_ms=INSTANT_MS):
        assert server.get("/v1/incidents/stats", since="365d")["incidents"] == incidents
    with laps.time("List every incident as JSON", "CLI", load):
        assert len(json.loads(command(server, "incidents", "list", "--json"))) == incidents


def add_earlier_storms(server, months):
    """Straight into the store, since no interface can open an incident in the past."""
    database = Database(server.data_dir / "keelwatch.db")
    with database.write() as tx:
        storm = tx.connection().execute(select(Incident)).mappings().all()
        copies = [
            {name: value for name, value in row.items() if name != "id"}
            | {name: row[name] - month * 30 * 86400 for name in ("opened_at", "resolved_at")}
            | {"uid": uuid4().hex, "review_at": None, "gather_at": None}
            for month in range(1, months + 1)
            for row in storm
        ]
        tx.connection().execute(insert(Incident), copies)
    database.close()


def outage(laps, receiver):
    """Every tool of every service turns slow, and each new run joins ten window incidents."""
    services = 10 * laps.size

    def slow_runs(wave):
        return [
            call(f"{wave}-{n}", service=f"service-{n}", tool=f"tool-{tool}", duration_ms=30_000)
            for n in range(services)
            for tool in range(TOOLS)
        ]

    with fresh_server(configuration(receiver.as_entry(), rules=SLOW)) as server:
        incidents = services * TOOLS
        with laps.time("Page an outage of every tool", "webhook", f"{incidents:,} incidents"):
            send(server, slow_runs("first"))
            receiver.wait_until(lambda: len(receiver.requests) == incidents, 300)
        events = [step for wave in range(5) for step in slow_runs(wave)]
        with laps.time("Act on the runs that join it", "API", f"{len(events):,} slow calls"):
            assert len(send(server, events)) == len(events)


def one_large_incident(laps, receiver):
    runs = 5000 * laps.size
    with fresh_server(configuration(receiver.as_entry(), rules=UNSURE)) as server:
        spent = {"model": "small", "input_tokens": 90, "output_tokens": 10, "release": "v2"}
        send(server, [finished(f"fine-{n}", release="v1") for n in range(100)])
        send(server, [event("model_call", f"run-{n}", **spent) for n in range(runs)])
        send(server, [score(0.1, f"run-{n}") for n in range(runs)])
        load = f"{runs:,} affected runs"
        with laps.time("Acknowledge a growing incident", "API", load, limit_ms=INSTANT_MS):
            incident = server.post("/v1/incidents/1/acknowledge")
        assert incident["facts"]["Keelwatch did"] == f"nudge: {runs:,} pending"
        with laps.time("Draft its post-mortem", "CLI", load, limit_ms=COMMAND_MS):
            assert f"{runs:,} runs of refund" in command(server, "incidents", "postmortem", "1")


def send(server, events):
    """Returns the ids of the directives that came back."""
    replies = (server.send(events[n : n + BATCH]) for n in range(0, len(events), BATCH))
    return {directive["id"] for reply in replies for directive in reply["directives"]}
