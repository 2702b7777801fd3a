"""Walks the whole API, so that a route added later is held to the same rules."""

import os

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings

from tests.support.client import ADMIN_TOKEN
from tests.support.events import THREE_RULES, call, event, finished, loop, timed_calls

# Raise it for a deeper search.
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "6"))

OPEN = {"GET /healthz", "GET /readyz"}
CHECK_THEIR_OWN = {
    f"POST /v1/callbacks/{name}" for name in ("pagerduty", "slack", "flagger/{hook}")
}
FOR_AGENTS = {f"POST /v1/{name}" for name in ("events", "traces", "logs", "metrics")}
FOR_AGENTS |= {"GET /v1/orders"}
FOR_PIPELINES = {"POST /v1/releases", "POST /v1/evaluations"}
FOR_ADMINS = {
    "GET /v1/tokens",
    "POST /v1/tokens",
    "DELETE /v1/tokens/{token_id}",
    "POST /v1/erasures",
    "DELETE /v1/runs/{run_id}",
    "GET /v1/audit",
    "GET /v1/audit/export",
}
CHANGE_NOTHING = {"POST /v1/rules/backtest"}

MARK = "private"
THEIRS = {"run_id": f"{MARK}-run", "name": f"{MARK}-channel", "hook": "promotion"}
QUERY = {"run_id": THEIRS["run_id"], "service": "refund", "key": 1}
# One body that every route finds what it requires in.
FIELDS = {
    "kind": "pause",
    "title": "t",
    "service": "refund",
    "release": "2",
    "assignee": "a",
    "text": "t",
    "severity": "info",
    "reason": "r",
    "name": "n",
    "role": "viewer",
    "label": "user",
    "value": MARK,
    "suite": "s",
    "scenarios": [{"name": "n", "status": "passed"}],
}


def roles_for(route):
    if route in FOR_PIPELINES:
        return {"agent", "operator", "admin"}
    if route in FOR_AGENTS:
        return {"agent", "admin"}
    if route in FOR_ADMINS:
        return {"admin"}
    reads = (route.startswith("GET") and route != "GET /v1/doctor") or route in CHANGE_NOTHING
    return {"viewer", "operator", "admin"} if reads else {"operator", "admin"}


def routes(watch):
    """Each route, and a request for it that names the first project's things."""
    api = watch.get("/openapi.json")
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            parameters = [p for p in operation.get("parameters", []) if p.get("required")]
            request = {
                "method": method,
                "url": path.format(**{p["name"]: THEIRS.get(p["name"], 1) for p in parameters}),
                "params": {p["name"]: QUERY[p["name"]] for p in parameters if p["in"] == "query"},
            }
            if method == "post":
                content = operation.get("requestBody", {}).get("content", {})
                name = (
                    content.get("application/json", {})
                    .get("schema", {})
                    .get("$ref", "")
                    .split("/")[-1]
                )
                required = api["components"]["schemas"].get(name, {}).get("required", [])
                request["json"] = {field: FIELDS[field] for field in required}
            yield f"{method.upper()} {path}", request


@pytest.fixture
def busy(start, receiver):
    """A server on which the first project has some of everything, all marked."""
    watch = start(
        THREE_RULES.replace("stuck_loop", f"{MARK}_rule") + receiver.as_channel(THEIRS["name"])
    )
    marked = {"release": f"{MARK}-release", "labels": {"user": MARK}, "environment": f"{MARK}-env"}
    watch.send(loop(THEIRS["run_id"], tool=f"{MARK}_tool", args=MARK, **marked))
    watch.send([*timed_calls(20, 15_000, "slow", tool=MARK, **marked), finished("done", **marked)])
    watch.send([event("model_call", "done", model=MARK), call("other", service=MARK)])
    watch.post("/v1/silences", {"reason": MARK, "service": MARK, "duration": "1h"})
    watch.post("/v1/holds", {"kind": "pause", "service": MARK})
    watch.post("/v1/tokens", {"name": MARK, "role": "viewer"})
    watch.post(
        "/v1/evaluations",
        {name: FIELDS[name] for name in ("service", "release", "scenarios")} | {"suite": MARK},
    )
    watch.advance(30)
    return watch


def test_every_route_needs_a_token(watch):
    with httpx.Client(base_url=watch.url, trust_env=False) as stranger:
        for headers in (
            {},
            {"authorization": "Bearer wrong"},
            {"cookie": "keelwatch_session=wrong"},
        ):
            for route, request in routes(watch):
                status = stranger.request(**request, headers=headers).status_code
                expected = (
                    {200} if route in OPEN else {401, 422} if route in CHECK_THEIR_OWN else {401}
                )
                assert status in expected, route
            for path in (
                "/openapi.json",
                "/docs",
                "/ui/_dash-layout",
                "/ui/assets/x",
                "/v1/unknown",
            ):
                assert stranger.get(path, headers=headers).status_code == 401, path


def test_every_route_checks_the_role(watch):
    clients = {
        role: watch.using(watch.token(role)) for role in ("agent", "viewer", "operator", "admin")
    }
    allowed, expected = {}, {}
    for route, request in routes(watch):
        if route not in OPEN | CHECK_THEIR_OWN:
            statuses = {
                role: client.http.request(**request).status_code for role, client in clients.items()
            }
            allowed[route] = {role for role, status in statuses.items() if status not in (401, 403)}
            expected[route] = roles_for(route)
    assert allowed == expected


@pytest.mark.storage
def test_no_route_shows_or_changes_another_project(busy):
    def reads(client):
        return {
            route: client.http.request(**r)
            for route, r in routes(busy)
            if route.startswith("GET /v1")
        }

    before = {route: reply.text for route, reply in reads(busy).items()}
    assert sum(MARK in text for text in before.values()) > 20

    other = busy.new_project("other")
    for route, request in routes(busy):
        if route not in CHECK_THEIR_OWN:
            reply = other.http.request(**request)
            assert reply.status_code < 500, route
            assert reply.status_code == 404 or (MARK not in reply.text and "{" not in route), route
    assert {route: reply.text for route, reply in reads(busy).items()} == before


@pytest.mark.parametrize("new_store", ["postgres"], indirect=True)
def test_no_generated_request_gets_a_500(busy):
    schema = schemathesis.openapi.from_dict(busy.get("/openapi.json"))
    failures = set()
    for operation in (found.ok() for found in schema.get_all_operations()):

        @settings(
            max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
        )
        @given(operation.as_strategy())
        def fuzz(case):
            reply = case.call(base_url=busy.url, headers={"authorization": f"Bearer {ADMIN_TOKEN}"})
            if reply.status_code >= 500:
                failures.add(
                    f"{case.operation.label}: {reply.request.url} {reply.request.body!r:.300}"
                )

        fuzz()
    assert sorted(failures) == []


def test_no_route_reads_an_endless_body_or_trips_on_half_a_character(watch):
    as_json = {"content-type": "application/json"}
    for path, mebibytes in (("/v1/tokens", 49), ("/v1/callbacks/flagger/promotion", 5)):
        body = (b" " * 2**20 for _ in range(mebibytes))
        assert watch.http.post(path, content=body, headers=as_json).status_code == 413
    for service in (rb'"\ud800"', rb'"\u0000"'):
        body = b'{"service": %b}' % service
        assert (
            watch.http.post("/v1/rules/backtest", content=body, headers=as_json).status_code == 422
        )


def test_every_change_that_a_person_makes_is_in_the_audit_log(busy):
    not_by_people = FOR_AGENTS | CHECK_THEIR_OWN | CHANGE_NOTHING
    recorded = {}
    for route, request in routes(busy):
        if not route.startswith("GET") and route not in not_by_people:
            before = len(busy.every("/v1/audit"))
            if busy.http.request(**request).is_success:
                recorded[route] = len(busy.every("/v1/audit")) > before
    assert len(recorded) > 10
    assert [route for route, is_recorded in recorded.items() if not is_recorded] == []
