"""Runs the fleet against a server, and tells the visitor what arrives."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.resources import files
from itertools import chain, islice
from string import Template
from typing import Any

import httpx
import msgspec

from keelwatch.demo import history
from keelwatch.demo.fleet import Fleet
from keelwatch.demo.live import LiveFleet
from keelwatch.demo.receiver import Receiver

_SEED = 2027
_RUNS_A_REQUEST = 150


def configuration(receiver: Receiver) -> str:
    template = Template(files(__package__).joinpath("keelwatch.yaml").read_text(encoding="utf-8"))
    return template.substitute(receiver=receiver.url, secret=receiver.secret)


class Driver:
    def __init__(self, say: Callable[[str], object]) -> None:
        self._say = say
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._live: LiveFleet | None = None

    def start(self, url: str, token: str) -> None:
        self._thread = threading.Thread(target=self._run, args=(url, token), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def take_webhook(self, body: dict[str, Any]) -> bool:
        kind, data = body["type"], body["data"]
        heading = f"webhook {kind}, signature verified"
        if kind == "release.rollback":
            self._tell(
                heading,
                f"{data['service']}: deploying {data['target']} in place of {data['release']}",
            )
            return bool(self._live and self._live.deploy(data["service"], data["target"]))
        self._tell(heading, f"[{data['severity']}] {data['title']}", data["url"])
        return True

    def _run(self, url: str, token: str) -> None:
        agents, headers = Fleet(_SEED), {"authorization": f"Bearer {token}"}
        with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as http:
            try:
                self._send_history(http, agents)
            except httpx.HTTPError as error:
                if not self._stopping.wait(1):
                    self._tell(f"The history could not be sent: {error}")
                return
        if not self._stopping.is_set():
            self._live = LiveFleet(agents, url, token, self._stopping)
            self._live.run()
            self._live.close()

    def _send_history(self, http: httpx.Client, agents: Fleet) -> None:
        runs, sent = history.past_runs(agents, time.time()), 0
        while batch := list(islice(runs, _RUNS_A_REQUEST)):
            if self._stopping.is_set():
                return
            body = msgspec.json.encode(list(chain.from_iterable(batch)))
            http.post("/v1/events", content=body).raise_for_status()
            sent += len(batch)
        for route, report in history.pipeline_reports():
            http.post(route, json=report).raise_for_status()
        self._tell(f"Sent {history.HOURS} hours of history: {sent:,} runs. The fleet is live now.")

    def _tell(self, *lines: str) -> None:
        self._say(f"{datetime.now(UTC):%H:%M:%S}  " + f"\n{'':10}".join(lines))
