"""Nodes that share a store, and what they do when one of them, the store or the disk fails."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, takewhile

import httpx
import psutil
import pytest

from tests.support.events import THREE_RULES, call
from tests.support.harness import START, Harness
from tests.support.process import ServerProcess
from tests.support.streams import VARIED_RULES, cut, mixed_stream
from tests.test_promises import outcome_of


@pytest.fixture
def two_nodes(new_store, tmp_path):
    store = new_store()
    with ExitStack() as stack:
        yield lambda config: [
            stack.enter_context(Harness(tmp_path / "shared", config, **store)) for _ in range(2)
        ]


@pytest.mark.storage
def test_events_spread_over_two_nodes_give_what_one_node_gives(start, two_nodes):
    events, rng = mixed_stream(2, START - 900), random.Random(2)
    alone, nodes = start(VARIED_RULES), two_nodes(VARIED_RULES)
    alone.send(events)
    for batch in cut(events, rng):
        rng.choice(nodes).send(batch)
    assert outcome_of(nodes[0]) == outcome_of(nodes[1]) == outcome_of(alone)


@pytest.mark.storage
def test_two_nodes_racing_over_the_same_runs_count_once_and_page_once(two_nodes, receiver):
    nodes = two_nodes(THREE_RULES + receiver.as_channel())

    def send(seed):
        rng = random.Random(seed)
        for step in rng.sample(range(8), 8):
            wave = [
                call(f"run-{n}", id=step, time=START - 9 + step) for n in rng.sample(range(60), 60)
            ]
            nodes[seed % 2].send(wave)
            nodes[seed % 2].server.ticker.check_windows()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(send, range(6)))
        list(pool.map(Harness.tick, nodes))
    assert {run["steps"] for run in nodes[0].every("/v1/runs")} == {8}
    assert nodes[1].summary().items() >= {"events": 480, "runs": 60}.items()
    assert [incident["run_count"] for incident in nodes[1].incidents()] == [60]
    assert receiver.types == ["opened"]


@pytest.mark.storage
def test_another_node_takes_over_the_timers(two_nodes):
    first, second = two_nodes("services: {refund: {lost_after: 10s}}")
    first.send(call())
    second.advance(4)
    second.advance(11)
    assert second.run()["status"] == "lost"


def test_nodes_that_start_together_migrate_once(postgres, tmp_path):
    url = postgres.new_database()
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        starting = [ServerProcess(tmp_path, KEELWATCH_DATABASE_URL=url) for _ in range(3)]
        nodes = list(pool.map(stack.enter_context, starting))
        assert [len(node.every("/v1/tokens")) for node in nodes] == [1, 1, 1]


class Load:
    """Senders that resend whatever was not acknowledged, as an SDK does."""

    def __init__(self, nodes):
        self.nodes, self.acknowledged, self.refusals = nodes, [], set()
        self._numbers, self._stopping, self._progress = count(), False, threading.Condition()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(3)
        self._senders = [self._pool.submit(self._send) for _ in range(3)]
        return self

    def __exit__(self, *_):
        self._stopping = True
        for sender in self._senders:
            sender.result()

    def until(self, condition):
        with self._progress:
            assert self._progress.wait_for(condition, 60)

    def until_more_is_stored(self):
        goal = len(self.acknowledged) + 10
        self.until(lambda: len(self.acknowledged) >= goal)

    def _send(self):
        run_id = None
        for attempt in takewhile(lambda _: not self._stopping, range(20_000)):
            run_id = run_id or f"run-{next(self._numbers)}"
            events = [call(run_id, id=n, args=random.randbytes(200).hex()) for n in range(20)]
            try:
                status = (
                    self.nodes[attempt % len(self.nodes)]
                    .http.post("/v1/events", json=events)
                    .status_code
                )
            except httpx.TransportError:
                status = "no answer"
            with self._progress:
                if status == 200:
                    self.acknowledged.append(run_id)
                    run_id = None
                else:
                    self.refusals.add(status)
                self._progress.notify_all()

    def check(self, node):
        steps = {run["run_id"]: run["steps"] for run in node.every("/v1/runs", limit=1000)}
        assert steps.keys() >= set(self.acknowledged)
        assert set(steps.values()) == {20}
        assert node.summary()["events"] == 20 * len(steps)


def test_restarting_postgres_and_killing_a_node_lose_nothing(postgres, launch):
    url = postgres.new_database()
    nodes = [launch(KEELWATCH_DATABASE_URL=url) for _ in range(2)]
    with Load(nodes) as load:
        load.until_more_is_stored()
        postgres.crash()
        try:
            load.until(lambda: load.refusals)
            assert [node.http.get("/readyz").status_code for node in nodes] == [503, 503]
            assert "127.0.0.1" not in nodes[0].http.get("/v1/summary").text
        finally:
            postgres.start()
        load.until_more_is_stored()
        assert load.refusals == {503}
        nodes[0].process.kill()
        load.until_more_is_stored()
    load.check(nodes[1])


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux's limit on file size")
def test_a_full_disk_answers_503_until_there_is_room(launch):
    server = launch()
    process = psutil.Process(server.process.pid)
    with Load([server]) as load:
        load.until_more_is_stored()
        process.rlimit(psutil.RLIMIT_FSIZE, (100_000, psutil.RLIM_INFINITY))
        load.until(lambda: load.refusals)
        assert server.http.get("/readyz").status_code == 503
        assert server.summary()["events"] > 0, "reading goes on"
        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
        load.until_more_is_stored()
    assert load.refusals == {503}
    load.check(server)
