"""The board over 10 million events in 30 days, and what ten open boards cost ingest.

Filling the store takes about ten minutes and 8 GB. To keep it for the next time, or to try a
smaller one: `python -m benchmarks.board --keep FOLDER --events 1000000`.
"""

import argparse
import asyncio
import random
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.support.fleet import Fleet
from benchmarks.support.load import post_all, rate
from benchmarks.support.report import Report
from tests.support import board
from tests.support.browser import CHROMIUM, NO_CHROMIUM, chromium
from tests.support.client import ADMIN_TOKEN
from tests.support.events import loop
from tests.support.process import ServerProcess

EVENTS = 10_000_000
PERIOD = 30 * 86400
RELEASE_EVERY = 5 * 86400
OPEN_BOARDS = [f"?since={since}" for since in ("1h", "6h", "24h", "7d", "30d")] * 2
SAMPLE = 300_000
BATCH = 500


def main(events=EVENTS, keep=None):
    report = Report()
    with TemporaryDirectory() as scratch, ServerProcess(keep or Path(scratch)) as server:
        _fill(server, events)
        report.figure("Events in the last 30 days", server.summary(since="30d")["events"], "")
        pages = _pages(server)
        board.view(server, "settings")
        for name, url in pages.items():
            took = median(_milliseconds(board.view, server, url) for _ in range(5))
            report.figure(f"Data: {name}", took, "ms", under=300)
        _draw(server, pages, report)
        _beside_ingest(server, report)
    return report.missed


def _fill(server, events):
    """Through the API, at an even rate, from 30 days ago or from where a kept store ends."""
    latest = server.get("/v1/runs", limit=1)["items"]
    now = time.time()
    start = datetime.fromisoformat(latest[0]["started_at"]).timestamp() if latest else now - PERIOD
    bodies = _bodies(Fleet(seed=now, live=20), start, PERIOD / events)
    while some := list(islice(bodies, 100)):
        asyncio.run(post_all(server, some, senders=4))
    for number in range(50):
        server.send(loop(f"loop-{now}-{number}", agent=f"agent-{number % 10}"))
    _wait_for_rollups(server)


def _bodies(fleet, at, seconds_an_event):
    while (now := time.time()) > at:
        # Only the last hours are read by the minute, so older events can share their times.
        size = 25 if now - at < 86400 else BATCH
        times = (min(at + sent * seconds_an_event, now) for sent in range(0, BATCH, size))
        body = b",".join(fleet.batch(size, moment)[1:-1] for moment in times)
        release = b'"release":"r%d"' % (at // RELEASE_EVERY)
        yield b"[" + body.replace(b'"release":"2027.1"', release) + b"]"
        at += BATCH * seconds_an_event


def _wait_for_rollups(server):
    """The sweep times pages straight after an import. These are timed on a store at rest."""
    with closing(sqlite3.connect(server.data_dir / "keelwatch.db")) as store:
        while store.execute("SELECT count(*) FROM rollup_deltas").fetchone()[0]:
            time.sleep(0.2)


def _pages(server):
    run = server.get("/v1/runs", status="ended", limit=1)["items"][0]
    releases = server.get("/v1/releases", service="agent-1")["items"]
    ranges = ("1h", "6h", "24h", "7d", "30d")
    return {
        **{f"overview, {since}": f"?since={since}" for since in ranges},
        "overview, one service, 30d": "?since=30d&service=agent-1",
        "incidents": "incidents?since=30d",
        "an incident": f"incidents/{server.incidents(rule='stuck_loop')[0]['id']}",
        "runs": "runs?since=30d",
        "runs, an outcome that none has": "runs?since=30d&outcome=rejected",
        "runs, one service, that outcome": "runs?since=30d&outcome=rejected&service=agent-1",
        "runs, a day three weeks ago": "runs?since=21d&until=20d",
        "runs, an old release": f"runs?since=30d&service=agent-1&release={releases[-1]['name']}",
        "runs, an agent that none has": "runs?since=30d&agent=nobody",
        "runs, troubled": "runs?since=30d&having=troubled",
        "runs, failed calls of a tool": "runs?since=30d&tool=tool_1&call_failed=1",
        "runs, a search": f"runs?q={run['run_id'][:6]}",
        "a run": f"runs/{run['run_id']}",
        "tools and models, 24h": "tools",
        "tools and models, 30d": "tools?since=30d",
        "releases": "releases",
        "a release": f"releases/compare?service=agent-1&candidate={releases[1]['name']}",
        "rules": "rules?since=30d",
        "settings": "settings",
    }


def _milliseconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - began)


def _draw(server, pages, report):
    """From the start of a full page load until every chart is drawn."""
    if CHROMIUM is None:
        print(f"Drawing was not measured: {NO_CHROMIUM}")
        return

    def load(tab, url):
        tab.goto(f"{server.url}/ui/{url}", wait_until="commit")
        tab.wait_for_function(
            "document.querySelector('main') && !document.querySelector('.plot:empty')"
        )

    with chromium() as browser:

        def new_tab():
            context = browser.new_context()
            context.request.post(f"{server.url}/ui/sign-in", form={"token": ADMIN_TOKEN})
            return context.new_page()

        def first_load(url):
            with closing(new_tab()) as fresh:
                return _milliseconds(load, fresh, url)

        tab = new_tab()
        load(tab, "")
        times = {
            name: median(_milliseconds(load, tab, url) for _ in range(3))
            for name, url in pages.items()
        }
        slowest = max(times, key=times.get)
        report.figure("Drawn: the median page", median(times.values()), "ms")
        report.figure(f"Drawn: the slowest ({slowest})", times[slowest], "ms", under=1500)
        tab.close()
        for name in ("an incident", "overview, 30d"):
            took = median(first_load(pages[name]) for _ in range(3))
            report.figure(f"Drawn with an empty cache: {name}", took, "ms", under=1500)


def _beside_ingest(server, report):
    fleet, shares = Fleet(seed=time.time()), []
    for _ in range(3):
        alone = rate(server, fleet, SAMPLE)
        with _open_boards(server):
            shares.append(rate(server, fleet, SAMPLE) / alone)
    report.figure("Ingest with no board open", alone, "events/s")
    report.figure("  lost to ten open overviews", 100 * (1 - median(shares)), "%", under=15)


@contextmanager
def _open_boards(server):
    """Each asks as often as a browser would. Browsers run on other machines, so none runs here."""
    done = threading.Event()

    def keep_open(url, refresh):
        wait = random.uniform(0, refresh)
        while not done.wait(wait):
            wait = board.view(server, url)["refresh"]

    threads = [
        threading.Thread(target=keep_open, args=(url, board.view(server, url)["refresh"]))
        for url in OPEN_BOARDS
    ]
    for thread in threads:
        thread.start()
    yield
    done.set()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=EVENTS)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the store")
    raise SystemExit(main(**vars(parser.parse_args())))
