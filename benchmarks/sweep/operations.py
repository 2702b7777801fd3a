"""A shared installation: many teams and tokens, and one team with a long history of short runs."""

import json
import signal
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.support.laps import COMMAND_MS, INSTANT_MS, Lap
from benchmarks.support.load import command
from keelwatch.access import audit
from keelwatch.access.projects import Projects
from keelwatch.access.tokens import add_token, new_secret
from keelwatch.store.database import Database
from keelwatch.store.duties import LEASE
from keelwatch.store.migrate import migrate
from tests.support.events import THREE_RULES, call, finished, one_rule
from tests.support.postgres import Postgres, find_postgres
from tests.support.process import ServerProcess

USERS = 1000
IDLE_SECONDS = 4


def measure(laps):
    with TemporaryDirectory() as folder:
        many_teams(laps, Path(folder))
    with TemporaryDirectory() as folder:
        long_history(laps, Path(folder))


def many_teams(laps, folder):
    teams = [f"team-{number}" for number in range(30 * laps.size)]
    tokens, load = 500 * laps.size, f"{len(teams)} projects"
    for name in teams:
        (folder / f"{name}.yaml").write_text(THREE_RULES)
    with closing(new_store(folder)) as database:
        secrets = [Projects(database).new_admin_token(name, "set-up") for name in teams]
        with database.write() as tx:
            for number in range(tokens - 1):
                add_token(tx, len(teams), f"agent {number}", "agent", new_secret())

    config = json.dumps({"projects": {name: f"{name}.yaml" for name in teams}})
    server = ServerProcess(folder, config)
    with laps.time("Start", "serve", f"{load}, each with a file", limit_ms=3000):
        server.__enter__()
    try:
        last_team, process = server.using(secrets[-1]), psutil.Process(server.process.pid)
        wait_until(lambda: last_team.get("/v1/audit", action="rules.change")["items"])
        time.sleep(2)  # The first round visits every project.
        before = sum(process.cpu_times()[:2])
        time.sleep(IDLE_SECONDS)
        used_ms = (sum(process.cpu_times()[:2]) - before) * 1000 / IDLE_SECONDS
        laps.taken["CPU for a second of ticking", "serve"] = Lap(load, used_ms, limit_ms=100)

        with laps.time("List tokens", "CLI", f"{tokens:,} tokens", limit_ms=COMMAND_MS):
            listed = command(server, "tokens", "list", KEELWATCH_TOKEN=secrets[-1])
        assert len(listed.splitlines()) == 1 + tokens

        (folder / f"{teams[-1]}.yaml").write_text(one_rule("steps > 7"))
        with laps.time("Reload every file", "SIGHUP", load):
            process.send_signal(signal.SIGHUP)
            wait_until(lambda: len(last_team.get("/v1/rules")["items"]) == 1)
    finally:
        server.__exit__()


def long_history(laps, folder):
    runs, services, entries = 20_000 * laps.size, 30 * laps.size, 10_000 * laps.size
    load = f"{runs:,} runs"
    with closing(new_store(folder)) as database:
        Projects(database).new_admin_token("default", "set-up")
        with database.write() as tx:
            for number in range(entries):
                audit.record(tx, 1, f"person {number % 50}", "incident.resolve", number)

    with ServerProcess(folder, THREE_RULES) as server:
        for first in range(0, runs, 2000):
            server.send([e for n in range(first, first + 2000) for e in short_run(n, services)])
        time.sleep(4)  # Until the rollups are merged, as they are when Prometheus comes by.

        with laps.time("Scrape", "/metrics", f"{services} services", limit_ms=INSTANT_MS):
            scraped = server.http.get("/metrics").text
        assert scraped.count("keelwatch_task_completion_rate{") == 2 * services

        with laps.time("One person's actions", "API", f"{entries:,} entries", limit_ms=INSTANT_MS):
            page = server.get("/v1/audit", actor="person 7", since="30d")
        assert [entry["actor"] for entry in page["items"]] == ["person 7"] * 100

        with laps.time("Export the audit log", "CLI", f"{entries:,} entries, {runs:,} calls"):
            exported = command(server, "audit", "export")
        assert exported.count('"incident.resolve"') == entries
        assert exported.count('"tool_call"') == runs

        with laps.time("Erase a run", "API", load, limit_ms=INSTANT_MS):
            assert server.http.delete("/v1/runs/run-0").json()["runs"] == 1
        with laps.time("Erase a person's runs", "CLI", load):
            said = command(server, "erase", "--label", "user=customer-42", "--yes")
        assert f"Runs deleted: {runs // USERS}\n" in said
        runs -= 1 + runs // USERS

        copy(laps, server, folder, load, runs)
        prune(laps, server, load)


def copy(laps, server, folder, load, runs):
    backup, restored = folder / "backup.db", {"KEELWATCH_DATA_DIR": str(folder / "restored")}
    with laps.time("Back up a running server", "CLI", load):
        command(server, "store", "backup", backup)
    lease_ends = time.time() + LEASE  # The backup holds the lease that its server had.
    with laps.time("Restore", "CLI", load):
        command(server, "store", "restore", backup, **restored)
    assert stored_runs(folder / "restored/keelwatch.db") == runs
    if programs := find_postgres():
        with Postgres(programs) as postgres:
            url = postgres.new_database()
            time.sleep(max(0, lease_ends - time.time()))
            with laps.time("Move to PostgreSQL", "CLI", load):
                command(server, "store", "move", url, **restored)
            assert stored_runs(url) == runs


def prune(laps, server, load):
    """An agent goes on reporting, and the slowest answer that it gets is a row of its own."""
    newest = server.get("/v1/runs", limit=1)["items"][0]["run_id"]
    server.config_file.write_text(THREE_RULES + "retention: {content: 1s, events: 1s, runs: 1s}")
    server.process.send_signal(signal.SIGHUP)
    slowest = 0.0
    with laps.time("Prune a backlog", "serve", load):
        for step in count():
            began = time.perf_counter()
            server.send(call("live", args=step))
            slowest = max(slowest, time.perf_counter() - began)
            if server.http.get(f"/v1/runs/{newest}").status_code == 404:
                break
            time.sleep(0.05)
    assert server.run("live")["steps"] == step + 1
    laps.taken["Slowest event meanwhile", "API"] = Lap(load, slowest * 1000, INSTANT_MS)


def short_run(number, services):
    run_id = f"run-{number}"
    labels = {"user": f"customer-{number % USERS}", "region": "eu"}
    about = {"service": f"service-{number % services}", "labels": labels}
    return call(run_id, args={"order": number}, duration_ms=40, **about), finished(run_id)


def new_store(folder):
    (folder / "data").mkdir()
    database = Database(folder / "data/keelwatch.db")
    migrate(database)
    return database


def stored_runs(location):
    with closing(Database(location)) as database, database.read() as tx:
        return tx.connection().exec_driver_sql("SELECT count(*) FROM runs").scalar()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
