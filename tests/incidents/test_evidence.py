import random

import pytest
from sqlalchemy import delete

from keelwatch.incidents.evidence.contrast import differences
from keelwatch.incidents.hooks import ReleaseChange
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.incidents import IncidentRun
from tests.support.events import call, event, finished, loop, score
from tests.support.on_call import act, breach, detail


def model_call(run_id, model):
    return event(
        "model_call", run_id, model=model, input_tokens=900, output_tokens=100, cost_usd=0.25
    )


def bad_release(server):
    """Forty runs go well. Then ten of the next release loop, and eight of them are killed."""
    for n in range(40):
        facts = {"release": "v1", "labels": {"tier": ("free", "paid")[n % 2]}}
        server.send([model_call(f"ok-{n}", "old"), call(f"ok-{n}"), finished(f"ok-{n}", **facts)])
    events = []
    for n in range(10):
        facts = {"release": "v2", "labels": {"tier": ("free", "paid")[n % 2]}}
        error = f"order A-{1000 + n} of jo@example.com: 503"
        events += [model_call(f"bad-{n}", "new"), *loop(f"bad-{n}", error=error, **facts)]
    directives = server.send(events)["directives"]
    for directive in directives[:8]:
        run_id = directive["run_id"]
        result = event("action_result", run_id, directive_id=directive["id"], status="applied")
        server.send([result, finished(run_id, "killed")])
    server.send(finished(directives[8]["run_id"]))
    return server.incidents()[0]


@pytest.mark.storage
def test_the_evidence_says_what_broke_what_was_done_and_what_changed(watch):
    change = ReleaseChange(
        release="v2", previous="v1", at=watch.now - 600, changes=["model: old → new"]
    )
    watch.server.on_call.hooks.release_change = lambda tx, incident: change
    found = detail(watch, bad_release(watch))
    assert found["signals"] == {"num_steps_without_progress": 6}
    assert found["facts"] == {
        "Cause": found["cause"],
        "Affected": "10 runs of refund in default (1 completed, 8 killed, 1 running)",
        "Keelwatch did": "kill_agent: 8 applied, 1 pending, 1 undeliverable",
        "Lost": "9,000 tokens and $2.25 in runs that have not completed",
        "Last release": "v1 → v2, 10m before this began (model: old → new)",
        "Sets them apart": "; ".join(
            f"{trait} in 100% of them and 0% of the rest"
            for trait in ('error "order # of jo@example.com: 503"', "model new", "release v2")
        ),
    }
    assert [run["status"] for run in found["evidence"]["examples"]] == ["killed"] * 3


def test_a_waiting_run_has_lost_nothing_and_a_rejected_one_is_called_so(watch):
    endings = {"waits": event("waiting", "waits"), "no": finished("no", user_verified=False)}
    for run_id, ending in endings.items():
        watch.send([model_call(run_id, "new"), score(0.1, run_id), ending])
    facts = detail(watch, watch.incidents()[0])["facts"]
    assert facts["Affected"].endswith("(1 rejected, 1 waiting)")
    assert facts["Lost"].startswith("1,000 tokens and $0.25")


def test_totals_over_part_of_the_runs_are_given_as_a_lower_bound(watch, monkeypatch):
    monkeypatch.setattr("keelwatch.incidents.evidence.gatherer._MOST_RUNS", 2)
    watch.send([e for run_id in "abc" for e in (model_call(run_id, "new"), score(0.1, run_id))])
    facts = detail(watch, watch.incidents()[0])["facts"]
    assert facts["Lost"].startswith("at least 2,000 tokens and $0.50")


def test_error_text_leaves_only_for_a_channel_that_asks(wired, receiver, pagerduty, slack):
    server = wired(
        receiver.as_entry(), pagerduty.as_entry(), slack.as_webhook(include_error_text="true")
    )
    bad_release(server)
    server.deliver()
    assert "jo@example.com" in slack.posts[0].words
    assert "one error text in 100%" in str(pagerduty.events)
    assert "example.com" not in f"{pagerduty.events} {receiver.taken}"


@pytest.mark.parametrize("is_resolved", [False, True])
def test_the_evidence_outlives_its_runs(watch, is_resolved):
    incident = bad_release(watch)
    watch.advance(20)
    if is_resolved:
        act(watch, incident, "resolve")
    before = detail(watch, incident)
    with watch.server.database.write() as tx:
        for table in (Directive, IncidentRun):
            tx.exec(delete(table))
    watch.advance(60)
    after = detail(watch, incident)
    assert (after["evidence"], after["facts"]) == (before["evidence"], before["facts"])
    assert after["evidence"]["tokens_lost"] == 9000


def test_an_erased_run_leaves_nothing_of_itself_in_the_evidence(watch):
    incident = bad_release(watch)
    act(watch, incident, "resolve")
    erased = detail(watch, incident)["evidence"]["examples"][0]["run_id"]
    assert watch.http.delete(f"/v1/runs/{erased}").is_success
    found = detail(watch, incident)
    assert erased not in str(found)
    assert "jo@example.com" not in str(found)
    assert (len(found["evidence"]["examples"]), found["evidence"]["tokens_lost"]) == (2, 9000)


def test_runs_that_differ_only_by_chance_are_rarely_set_apart():
    rng = random.Random(6)

    def runs(count):
        return [{("tool", f"t{n}") for n in range(12) if rng.random() < 0.4} for _ in range(count)]

    assert sum(bool(differences(runs(8), runs(60))) for _ in range(300)) <= 15


def test_the_post_mortem_holds_the_timeline_and_keeps_text_as_text(watch):
    incident = breach(watch, service="[a](b) <img>")
    watch.advance(90)
    act(watch, incident, "acknowledge")
    act(watch, incident, "notes", {"text": "a | b\n# not a heading"})
    act(watch, incident, "resolve")
    reply = watch.http.get(f"/v1/incidents/{incident['id']}/postmortem")
    assert reply.headers["content-type"].startswith("text/markdown")
    lines = reply.text.splitlines()
    assert lines[0] == r"# Post-mortem: stuck_loop: \[a\](b) \<img\>"
    assert "- **Time to acknowledge:** 90s" in lines
    assert "| 2030-01-01 12:00:00 | Keelwatch | Reached ops |" in lines
    assert r"| 2030-01-01 12:01:32 | admin | a \| b \# not a heading |" in lines


@pytest.mark.storage
def test_statistics_give_response_times_and_the_noisiest_rule(watch):
    for n, wait in enumerate((10, 20, 90)):
        incident = breach(watch, f"loop-{n}")
        watch.advance(wait)
        act(watch, incident, "acknowledge")
        act(watch, incident, "resolve")
    watch.send([score(0.1, f"odd-{n}", service=f"s{n}") for n in range(4)])
    watch.advance(900)

    found = watch.get("/v1/incidents/stats")
    assert found["time_to_acknowledge"] == {"count": 3, "median": 20, "p90": 90}
    assert found["time_to_resolve"] == {"count": 7, "median": 900, "p90": 900}
    assert [(r["rule"], r["paged"], r["ignored"]) for r in found["rules"]] == [
        ("hallucination_detected", 4, 4),
        ("stuck_loop", 3, 0),
    ]
    assert watch.get("/v1/incidents/stats", service="refund")["incidents"] == 3
    assert watch.get("/v1/incidents/stats", since="1m")["time_to_resolve"]["median"] is None
