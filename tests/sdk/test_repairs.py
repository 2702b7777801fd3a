"""Rollbacks, retries, time-outs, nudges and budgets."""

import asyncio
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keelwatch import Backoff, BudgetSpent, RunKilled, ToolTimeout
from keelwatch.sdk.runtime import undo
from tests.support.agents import ending, offline, record, results
from tests.support.events import one_rule

RETRY_RULE = one_rule("tool_errors > 0", action="retry_with_backoff")


class Shop:
    def __init__(self):
        self.watch, self.log = offline(), []
        tool = self.watch.tool
        self.look = tool(name="look", read_only=True)(lambda n: n)
        self.pay = tool(name="pay")(lambda n: self.log.append(f"pay {n}"))
        self.hold = tool(name="hold", compensate=self.release)(lambda n: f"hold-{n}")

    def release(self, call):
        self.log.append(f"release {call.args['n']} {call.result}")


def escalations(recording):
    fired = recording.events("rule_fired")
    return [event["cause"] for event in fired if event.get("actions") == ["escalate_to_human"]]


def test_a_rollback_compensates_latest_first_and_restores_state_in_place():
    shop, notes = Shop(), []
    with record() as recording, shop.watch.run(state={"notes": notes}) as run:
        for n in (1, 2, 3):
            notes.append(shop.hold(n))
            run.state[f"saw {n}"] = True
        run.score("self_consistency", 0.1)
        assert run.state == {"notes": ["hold-1"], "saw 1": True}
        assert "undone" in run.take_nudges()[0]
    assert notes == ["hold-1"]
    assert shop.log == ["release 3 hold-3", "release 2 hold-2"]
    assert results(recording) == [("applied", "undid hold, hold")]


def test_a_checkpoint_moves_the_point_that_a_step_returns_to():
    shop = Shop()
    with record(), shop.watch.run() as run:
        run.checkpoint()
        run.state["plan"] = "look"
        shop.look(1)
        run.score("self_consistency", 0.1)
    assert run.state == {}


@given(st.lists(st.sampled_from(["look", "hold", "pay"]), max_size=6), st.integers(1, 8))
def test_a_rollback_undoes_all_of_its_steps_or_none(steps, depth):
    shop = Shop()
    rule = one_rule("self_consistency_score < 0.4", action=f"rollback_steps({depth})")
    with record(rule) as recording, shop.watch.run() as run:
        for n, step in enumerate(steps):
            getattr(shop, step)(n)
            run.state["done"] = n + 1
        run.score("self_consistency", 0.1)
    is_blocked = "pay" in steps[-depth:]
    released = [line for line in shop.log if line.startswith("release")]
    assert len(released) == (0 if is_blocked else steps[-depth:].count("hold"))
    assert run.state.get("done", 0) == (len(steps) if is_blocked else max(0, len(steps) - depth))
    assert (
        escalations(recording) == ["a run cannot be rolled back: pay cannot be undone"] * is_blocked
    )


@pytest.mark.parametrize(
    ("error", "status"),
    [(ValueError(), "applied"), (TimeoutError(), "declined"), (ConnectionResetError(), "declined")],
)
def test_a_call_that_lost_its_reply_counts_as_having_happened(error, status):
    watch = offline()

    @watch.tool
    def pay():
        raise error

    with record() as recording, watch.run() as run:
        with suppress(Exception):
            pay()
        run.score("self_consistency", 0.1)
    assert results(recording)[0][0] == status


@pytest.mark.parametrize("ends", [True, False])
def test_a_timed_out_call_is_compensated_only_once_it_has_ended(ends, monkeypatch):
    watch, may_end, undone = offline(), threading.Event(), []
    monkeypatch.setattr(undo, "LATE_CALL_SECONDS", 30 if ends else 0.05)

    @watch.tool(
        timeout=0.05, compensate=lambda call: undone.append((call.result, call.is_uncertain))
    )
    def hold():
        may_end.wait(30)
        return "hold-1"

    with record() as recording, watch.run() as run:
        with pytest.raises(ToolTimeout):
            hold()
        if ends:
            may_end.set()
        run.score("self_consistency", 0.1)
    may_end.set()
    assert undone == [("hold-1", True)] * ends
    assert len(escalations(recording)) == (not ends)
    assert recording.events("rule_fired")[0]["rule"] == "tool_time_limit"


def test_a_failed_compensation_escalates_and_is_never_tried_again():
    watch, tries = offline(), []
    hold = watch.tool(name="hold", compensate=lambda call: tries.append(1) or 1 / 0)(lambda: None)
    with record() as recording, watch.run() as run:
        hold()
        for value in (0.1, 0.9, 0.1):
            run.score("self_consistency", value)
    assert tries == [1]
    assert [status for status, _ in results(recording)] == ["failed", "declined"]
    assert len(escalations(recording)) == 2


def test_an_async_compensation_runs_before_the_next_call_and_is_no_step():
    watch, log = offline(), []

    @watch.tool
    async def release():
        log.append("release")

    async def undo(call):
        await release()

    @watch.tool(compensate=undo)
    async def hold(n):
        log.append(f"hold {n}")

    async def agent():
        async with watch.run() as run:
            await hold(1)
            run.score("self_consistency", 0.1)
            await hold(2)

    with record() as recording:
        asyncio.run(agent())
    assert log == ["hold 1", "release", "hold 2"]
    assert len(recording.events("tool_call")) == 2


def test_a_rollback_waits_for_a_parallel_call_and_will_not_cross_its_payment():
    watch, may_end = offline(), asyncio.Event()

    @watch.tool
    async def pay():
        await may_end.wait()

    async def agent():
        async with watch.run() as run:
            paying = asyncio.create_task(pay())
            await asyncio.sleep(0)
            run.score("self_consistency", 0.1)
            assert results(recording) == []
            may_end.set()
            await paying

    with record() as recording:
        asyncio.run(agent())
    assert results(recording) == [("declined", "pay cannot be undone")]


def test_a_rollback_runs_before_the_kill_that_it_is_chained_to():
    shop = Shop()
    rule = one_rule("steps > 0", action="kill_agent + rollback_steps(1)")
    with record(rule), pytest.raises(RunKilled), shop.watch.run():
        shop.hold(1)
    assert shop.log == ["release 1 hold-1"]


@pytest.mark.parametrize(
    ("idempotent", "failures", "calls", "status"),
    [(True, 2, 3, "applied"), (True, 9, 4, "applied"), (False, 2, 1, "declined")],
)
def test_retries_are_bounded_and_only_for_idempotent_tools(idempotent, failures, calls, status):
    watch, made = offline(), []

    @watch.tool(idempotent=idempotent)
    def flaky():
        made.append(1)
        if len(made) <= failures:
            raise OSError("busy")

    with record(RETRY_RULE) as recording, suppress(OSError), watch.run() as run:
        flaky()
    assert (len(made), len(recording.events("tool_call"))) == (calls, calls)
    assert run.status == ("completed" if calls > failures else "failed")
    assert results(recording)[0][0] == status


def test_an_async_call_that_times_out_is_cancelled_and_retried():
    watch, made = offline(), []

    @watch.tool(idempotent=True, timeout=0.02)
    async def slow():
        made.append(1)
        await asyncio.sleep(30 if len(made) == 1 else 0)
        return "at last"

    async def agent():
        async with watch.run():
            return await slow()

    with record(RETRY_RULE):
        assert asyncio.run(agent()) == "at last"


def test_waits_grow_are_jittered_and_have_a_ceiling():
    backoff = Backoff(first=1, longest=5)
    for retry, most in enumerate([1, 2, 4, 5, 5]):
        delays = {backoff.delay(retry) for _ in range(20)}
        assert len(delays) > 1
        assert all(most / 2 <= delay <= most for delay in delays)


@pytest.mark.parametrize("is_taken", [True, False])
def test_a_nudge_and_a_switch_count_as_applied_only_once_taken(is_taken):
    shop = Shop()
    rule = one_rule("steps > 0", action="nudge(Stop) + switch_model(small)")
    with record(rule) as recording, shop.watch.run(model="large") as run:
        assert run.model == "large"
        shop.look(1)
        if is_taken:
            assert (run.take_nudges(), run.take_nudges(), run.model) == (["Stop"], [], "small")
    assert [status for status, _ in results(recording)] == [
        "applied" if is_taken else "declined"
    ] * 2


def spend_steps(shop, run, clock):
    for n in range(9):
        shop.pay(n)


def spend_tokens(shop, run, clock):
    for n in range(9):
        with shop.watch.run(agent="helper") as child:
            child.model_call(model="gpt-4o", input_tokens=900_000, output_tokens=100_000)
        shop.pay(n)


def idle(shop, run, clock):
    for n in range(9):
        clock.now += 20 * n
        shop.pay(n)


@pytest.mark.parametrize(
    ("budget", "agent", "limit"),
    [
        ({"max_steps": 3}, spend_steps, "step_limit"),
        ({"max_tokens": 3_000_000}, spend_tokens, "token_limit"),
        ({"max_cost": 6}, spend_tokens, "cost_limit"),
        ({"max_idle": 40}, idle, "idle_limit"),
    ],
)
def test_a_spent_budget_fails_the_run_and_is_reported(budget, agent, limit):
    shop, clock = Shop(), SimpleNamespace(now=1.9e9)
    prices = "prices:\n  gpt-4o: {input: 2, output: 2}\n"
    with (
        record(prices, clock=lambda: clock.now) as recording,
        pytest.raises(BudgetSpent),
        shop.watch.run(**budget) as run,
    ):
        agent(shop, run, clock)
    assert len(shop.log) == 3
    assert ending(recording, run) == ("failed", limit)
    assert [event["rule"] for event in recording.events("rule_fired")] == [limit]


def test_an_idle_async_run_is_interrupted():
    async def agent():
        async with offline().run(max_idle=0.01):
            await asyncio.sleep(30)

    with pytest.raises(BudgetSpent, match="idle_limit"):
        asyncio.run(agent())


REPLIES = {
    "OpenAI chat": {
        "prompt_tokens": 130,
        "completion_tokens": 7,
        "prompt_tokens_details": {"cached_tokens": 100},
    },
    "OpenAI responses": {
        "input_tokens": 130,
        "output_tokens": 7,
        "input_tokens_details": {"cached_tokens": 100},
    },
    "Anthropic": {
        "input_tokens": 10,
        "output_tokens": 7,
        "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 20,
    },
}


@pytest.mark.parametrize("usage", REPLIES.values(), ids=list(REPLIES))
@pytest.mark.parametrize("shape", [dict, SimpleNamespace])
def test_cached_tokens_count_once(usage, shape):
    reply = shape(model="m", usage=shape(**usage))
    with record() as recording, offline().run() as run:
        assert run.model_call(reply) is reply
    (call,) = recording.events("model_call")
    assert (call["input_tokens"], call["cache_read_tokens"], call["output_tokens"]) == (130, 100, 7)


def test_bad_figures_are_left_out_and_stop_nothing(caplog):
    with record() as recording, offline().run(labels={"a": object()}, input=object()) as run:
        for value in (float("nan"), None, "high"):
            run.score("self_consistency", value)
        run.model_call(input_tokens=-1)
        run.model_call(object())
    assert [e["type"] for e in recording.events() if e["type"] != "heartbeat"] == [
        "run_started",
        "model_call",
        "run_finished",
    ]
    assert caplog.text.count("ignored") == 4
