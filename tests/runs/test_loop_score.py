import random
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import pytest

from keelwatch.runs.loop_score import (
    CONFIRMED,
    SUSPECTED,
    LoopState,
    observe_step,
    step_features,
)


class Call(NamedTuple):
    tool: str
    args: Any
    result: Any = None
    error: str | None = None


LOOKUP = Call("lookup_order", {"order_id": "A-1001"}, {"status": "shipped"})
NAMES = ["ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine"]


def features_of(call: Call) -> bytes:
    args, result = (None if part is None else msgspec.json.encode(part) for part in call[1:3])
    return step_features(call.tool, args, result, call.error)


def play(calls: Iterable[Call]) -> tuple[list[float], str]:
    """The score after each step and the last explanation, with the state stored in between."""
    state, scores = LoopState(), []
    for call in calls:
        observe_step(state, call.tool, features_of(call))
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=LoopState)
        scores.append(state.score)
    return scores, state.finding


def fresh(number: int) -> Call:
    return Call("read", {"path": f"src/{number}.py"}, f"contents of {number}")


def edit(number: int) -> Call:
    return Call("edit", {"path": "app.py", "text": f"limit = {number}"}, "ok")


def test_an_identical_call_is_suspected_at_three_and_confirmed_at_five() -> None:
    scores, _ = play([LOOKUP] * 7)
    assert scores[0] == 0
    assert scores[1] < SUSPECTED <= scores[2] < scores[3] < CONFIRMED <= scores[4]
    assert scores[6] == 1


@pytest.mark.parametrize(("times", "shown"), [(2, "2"), (7, "7"), (16, "16"), (500, "17+")])
def test_repeats_are_counted_as_far_as_the_window_reaches(times: int, shown: str) -> None:
    assert play([fresh(1), *[LOOKUP] * times])[1] == f"lookup_order ×{shown}, same result"


def test_three_tries_at_a_failing_call_are_not_confirmed_and_success_clears_them() -> None:
    scores, words = play([*[LOOKUP._replace(result=None, error="timeout")] * 3, LOOKUP])
    assert max(scores) < CONFIRMED
    assert (scores[-1], words) == (0, "")


@pytest.mark.parametrize("period", [2, 3, 5, 9, 16])
@pytest.mark.parametrize("laps", [4, 20])
def test_cycles_are_confirmed(period: int, laps: int) -> None:
    scores, words = play([fresh(number) for number in range(period)] * laps)
    assert scores[-1] >= CONFIRMED
    assert words.startswith(f"cycle of {period} steps")


@pytest.mark.parametrize(("laps", "shown"), [(4, "4"), (30, "5+")])
def test_a_cycle_names_its_tools_and_laps(laps: int, shown: str) -> None:
    cycle = [fresh(1), edit(1), Call("test", {}, error="1 failed")]
    assert play(cycle * laps)[1] == f"cycle of 3 steps ×{shown} (read, edit, test)"


def test_a_cycle_may_hold_a_step_twice() -> None:
    assert play([fresh(1), LOOKUP, LOOKUP] * 4)[1] == "cycle of 3 steps ×4 (read, lookup_order)"


def test_reworded_repeats_are_confirmed() -> None:
    queries = [
        "refund policy for damaged items",
        "damaged items refund policy",
        "what is the refund policy for damaged items?",
        "refund policy for broken items",
        "Refund policy, damaged items",
        "policy for refund of damaged items",
        "damaged items policy",
        "find the refund policy for damaged items",
    ]
    scores, words = play(Call("search", {"query": query}, []) for query in queries)
    assert scores[4] >= SUSPECTED
    assert scores[-1] >= CONFIRMED
    assert words == "search ×8, reworded, same result"


def test_one_error_from_different_calls_is_confirmed_without_quoting_it() -> None:
    scores, words = play(Call("fetch", {"host": name}, error="secret denied") for name in NAMES)
    assert scores[-1] >= CONFIRMED
    assert words == "fetch ×10, same error"


def test_an_error_is_recognised_though_its_request_id_changes() -> None:
    scores, words = play(Call("pay", {}, error=f"declined, request {n}") for n in range(8))
    assert scores[-1] >= CONFIRMED
    assert words == "pay ×8, similar calls failed"


def test_an_error_that_survives_every_edit_is_suspected() -> None:
    failure = Call("test", {}, error="1 failed")
    scores, words = play(call for n in range(6) for call in (edit(n), failure))
    assert scores[-1] >= SUSPECTED
    assert words == "test ×6, same error"


def test_a_streak_of_unrelated_failures_is_explained() -> None:
    scores, words = play(Call(name, {}, error=name) for name in NAMES[:8])
    assert SUSPECTED <= scores[-1] < CONFIRMED
    assert words == "8 of the last 8 calls failed, most recently maple"


HEALTHY = {
    "different orders": [LOOKUP._replace(args={"order_id": f"A-{n}"}) for n in range(50)],
    "one field of many differs": [
        Call("tag", {"note": "moved to the new shared plan today", "user": name}, "ok")
        for name in NAMES
    ],
    "a path in a command differs": [
        Call("shell", {"command": f"cp -r -v --force /srv/in/{name}.csv /srv/out"}, "")
        for name in NAMES
    ],
    "a number in a sentence differs": [
        Call("ask", {"query": f"what is the status of order {n}?"}, "shipped") for n in range(50)
    ],
    "polling that progresses": [Call("status", {}, f"{n}%") for n in range(100)],
    "polling with sleeps": [
        call for n in range(100) for call in (Call("sleep", {}, "ok"), Call("status", {}, n))
    ],
    "tests that pass after each edit": [
        call for n in range(100) for call in (edit(n), Call("test", {}, "passed"))
    ],
    "unknown arguments": [Call("lookup", None, "ok")] * 50,
    "unknown arguments and an error": [Call("lookup", None, error="timeout")] * 50,
    "unknown results": [Call("lookup", {}, error="")] * 50,
    "thousands of new steps": [fresh(n) for n in range(5000)],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_runs_score_nothing(name: str) -> None:
    scores, words = play(HEALTHY[name])
    assert (max(scores), words) == (0, "")


def test_debugging_that_gets_new_errors_is_never_suspected() -> None:
    calls = (call for n in range(200) for call in (edit(n), Call("test", {}, error=f"line {n}")))
    assert max(play(calls)[0]) < SUSPECTED


def test_a_flaky_tool_does_not_add_up_over_a_long_run() -> None:
    flaky = Call("sync", {}, error="rate limited")
    calls = (
        call
        for n in range(1000)
        for call in (fresh(n), flaky, flaky._replace(result="ok", error=None))
    )
    assert max(play(calls)[0]) < 0.25


def test_slow_polling_starts_afresh_whenever_the_result_moves() -> None:
    assert max(play(Call("status", {}, n // 4) for n in range(100))[0]) < CONFIRMED


def test_the_score_falls_back_to_nothing_once_the_run_moves_on() -> None:
    scores, words = play([*[LOOKUP] * 100, *map(fresh, range(12))])
    assert scores[102] < SUSPECTED
    assert (scores[-1], words) == (0, "")


def test_features_are_stable_because_they_are_stored() -> None:
    features = features_of(Call("search", {"query": "refund policy 2027"}, []))
    assert features.hex() == "1335b8c26aac300ea118efbdda000000200000000200000000000200000000"


@pytest.mark.parametrize("field", ["args", "result"])
def test_a_change_in_the_middle_of_a_huge_value_is_seen(field: str) -> None:
    padding = "word " * 200_000
    one, other = (LOOKUP._asdict() | {field: padding + mark + padding} for mark in "ab")
    assert features_of(Call(**one)) != features_of(Call(**other))


def test_features_of_another_layout_count_as_unknown() -> None:
    state = LoopState()
    for _ in range(10):
        observe_step(state, "lookup", b"12345678")
    assert state == LoopState()


@pytest.mark.parametrize("seed", range(10))
def test_any_run_keeps_a_small_state_and_a_score_in_range(seed: int) -> None:
    chance = random.Random(seed)
    tools = ["read", "é" * 256, "x" * 256, "y" * 256][: 1 + seed % 4]
    values = [None, b"", b'"a b"', b'"b a c"', b"{}", chance.randbytes(1000)][seed % 5 :]
    errors = [None, None, "", "secret", "\ud800"]
    state = LoopState()
    for _ in range(1000):
        tool = chance.choice(tools)
        features = step_features(
            tool, chance.choice(values), chance.choice(values), chance.choice(errors)
        )
        observe_step(state, tool, features)
        assert len(features) <= 64
        assert 0 <= state.score <= 1
        assert len(msgspec.msgpack.encode(state)) < 1000
        assert "secret" not in state.finding
        assert state.finding or state.score < SUSPECTED
