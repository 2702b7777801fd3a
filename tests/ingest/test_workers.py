"""Large bodies, which are prepared in other processes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import otlp
from tests.support.events import call

LARGE = "x" * 100_000


def workers_of(server):
    return psutil.Process(server.process.pid).children()


def test_a_worker_that_is_killed_is_replaced_and_none_outlives_the_server(launch):
    server = launch()
    server.send(call(result=LARGE))
    (first,) = workers_of(server)
    first.kill()
    psutil.wait_procs([first], timeout=30)
    assert server.send(call(result=LARGE))["accepted"] == 1

    (second,) = workers_of(server)
    server.process.kill()
    psutil.wait_procs([second], timeout=30)
    assert not second.is_running() or second.status() == psutil.STATUS_ZOMBIE


def test_each_of_many_requests_at_once_gets_its_own_reply(watch):
    def send(count):
        return watch.send([call(f"run {count}", result=LARGE * 2)] * count)["accepted"]

    with ThreadPoolExecutor(12) as senders:
        assert list(senders.map(send, range(1, 13))) == list(range(1, 13))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_a_body_of_empty_objects_is_refused_and_the_next_body_is_taken(watch):
    empty_resources = b"\x0a\x00" * 16_000_000
    headers = {"content-type": otlp.PROTOBUF}
    reply = watch.http.post("/v1/traces", content=empty_resources, headers=headers)
    assert (reply.status_code, b"too much memory" in reply.content) == (413, True)
    assert watch.send([call(result=LARGE)] * 300)["accepted"] == 300
