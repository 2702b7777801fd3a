import json
import queue
import socket
import threading
import time
from contextlib import suppress

import pytest
from websockets import ConnectionClosed
from websockets.sync.server import serve

from tests.support.on_call import breach, configuration, detail
from tests.support.slack import APP_TOKEN


class Sockets:
    """Slack's end of Socket Mode."""

    def __init__(self):
        self.opened, self.closed, self.heard = queue.Queue(), queue.Queue(), queue.Queue()

    def talk(self, connection):
        self.opened.put(connection)
        with suppress(ConnectionClosed):
            for message in connection:
                self.heard.put(json.loads(message))
        self.closed.put(connection)

    def press(self, connection, payload):
        envelope = {"type": "interactive", "envelope_id": "one", "payload": payload}
        connection.send(json.dumps(envelope))
        assert self.heard.get(timeout=30) == {"envelope_id": "one"}


@pytest.fixture
def sockets(slack):
    sockets = Sockets()
    # The client can only close between two frames, so frequent pings keep the tests quick.
    with serve(sockets.talk, "127.0.0.1", 0, close_timeout=0.1, ping_interval=0.05) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        slack.socket_url = f"ws://127.0.0.1:{listener.socket.getsockname()[1]}/link?ticket=1"
        yield sockets


@pytest.fixture
def server(sockets, wired, slack):
    return wired(slack.as_bot(app_token=APP_TOKEN))


def complaints(server):
    findings = server.get("/v1/doctor")["findings"]
    return [finding["message"] for finding in findings if "Socket Mode" in finding["message"]]


def tick_until(server, condition):
    """The client's own thread has to notice first that its connection is gone."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
        server.advance(10)


def test_presses_arrive_and_go_on_when_slack_asks_for_a_new_connection(server, sockets, slack):
    incident = breach(server)
    first = sockets.opened.get(timeout=30)
    sockets.press(first, slack.interaction(slack.posts[0], "Acknowledge"))
    assert detail(server, incident)["acknowledged_by"] == "ana (Slack)"

    first.send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
    sockets.press(sockets.opened.get(timeout=30), slack.interaction(slack.posts[0], "Resolve"))
    assert detail(server, incident)["resolved_by"] == "ana (Slack)"


@pytest.mark.parametrize("how", ["closed", "cut"])
def test_a_lost_connection_is_reported_until_it_is_back(server, sockets, slack, how):
    incident = breach(server)
    first = sockets.opened.get(timeout=30)
    url, slack.socket_url = slack.socket_url, None
    if how == "closed":
        first.close()
    else:
        first.socket.shutdown(socket.SHUT_RDWR)
    tick_until(server, lambda: complaints(server))
    assert complaints(server) == ["Socket Mode for the channel chat: Slack answered 503"]

    slack.socket_url = url
    server.advance(10)
    sockets.press(sockets.opened.get(timeout=30), slack.interaction(slack.posts[0], "Resolve"))
    assert (detail(server, incident)["status"], complaints(server)) == ("resolved", [])


def test_a_changed_token_closes_the_connection_and_its_refusal_is_reported(server, sockets, slack):
    first = sockets.opened.get(timeout=30)
    server.reconfigure(configuration(slack.as_bot(app_token="xapp-revoked")))
    server.advance(10)
    assert sockets.closed.get(timeout=30) is first
    assert "Slack refused the app_token" in complaints(server)[0]
