import asyncio
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from keelwatch import BudgetSpent, RunKilled
from keelwatch.sdk.values import as_json
from tests.support.agents import calls_until_killed, ending, offline, record, results
from tests.support.events import THREE_RULES, one_rule


class Plain:
    def __init__(self, value):
        self.value = value


class Terse(Plain):
    def __repr__(self):
        return "<Terse>"


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@dataclass
class Record:
    value: object


class Model(BaseModel):
    value: int


def cyclic(value):
    node = Plain(value)
    node.myself = node
    return node


def nested(value):
    for _ in range(300):
        value = [value]
    return value


def fail(value):
    raise OSError(f"{Plain(0)!r} refused {value}")


SHAPES = {
    "object": Plain,
    "constant repr": Terse,
    "slots": Slotted,
    "dataclass holding an object": lambda n: Record(Plain(n)),
    "pydantic": lambda n: Model(value=n),
    "cycle": cyclic,
    "deep": nested,
    "number keys": lambda n: {1: n, (2, 3): None},
    "mixed set": lambda n: {n, "a"},
    "surrogate": lambda n: f"\ud800{n}",
    "bytes": lambda n: bytes([n]),
    "path": lambda n: Path(str(n)),
    "deque": lambda n: deque([n]),
    "huge": lambda n: "x" * 400_000 + str(n),
    "error with an address": fail,
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=list(SHAPES))
def test_a_repeat_is_stopped_after_seven_calls_whatever_it_returns(shape):
    with record():
        assert calls_until_killed(offline(), lambda: shape(1)) == 7


@pytest.mark.parametrize("shape", [*SHAPES.values(), lambda n: (n for n in ())])
def test_changing_results_are_no_loop_though_addresses_are_reused(shape):
    client, numbers = offline(), count()
    poll = client.tool(lambda: shape(next(numbers)))
    with record(), client.run() as run:
        for _ in range(12):
            with suppress(OSError):
                poll()
    assert run.status == "completed"


def test_a_tool_with_no_arguments_and_no_result_is_seen_looping():
    client, made = offline(), []
    ping = client.tool(lambda: made.append(1))
    with record(), suppress(RunKilled), client.run():
        for _ in range(30):
            ping()
    assert len(made) == 7


def test_one_call_spelt_in_several_ways_is_one_call():
    client, made, lock = offline(), [], threading.Lock()

    @client.tool
    def search(guard, query, limit=5):
        made.append(query)

    with record(), suppress(RunKilled), client.run():
        for _ in range(10):
            search(lock, "a")
            search(lock, query="a", limit=5)
    assert len(made) == 7


def test_the_built_in_rules_apply_with_no_file_and_no_server():
    assert calls_until_killed(offline()) == 7


def test_content_that_is_not_sent_still_shows_a_loop():
    with record() as recording:
        assert calls_until_killed(offline(send_content=False), lambda: "a secret") == 7
    assert not [line for line in recording.lines if b"a secret" in line or b"A-1" in line]


def test_exempt_polling_is_left_alone():
    client = offline()
    status = client.tool(name="build_status")(lambda: "pending")
    with record(THREE_RULES + "polling:\n  - tool: build_*\n"), client.run() as run:
        for _ in range(20):
            status()
    assert run.status == "completed"


def test_a_kill_that_is_swallowed_is_raised_again_and_reported_once():
    client, made = offline(), []
    lookup = client.tool(lambda: made.append(1))

    def stubborn():
        for _ in range(20):
            with suppress(BaseException):
                lookup()

    with record() as recording, pytest.raises(RunKilled, match="stuck_loop"), client.run() as run:
        stubborn()
    assert len(made) == 7
    assert results(recording) == [("applied", None)]
    assert ending(recording, run) == ("killed", "stuck_loop")


def test_a_kill_inside_a_task_group_comes_out_bare():
    client, made = offline(), []

    @client.tool
    async def lookup():
        made.append(1)

    async def work():
        while True:
            await lookup()

    async def agent():
        async with client.run(), asyncio.TaskGroup() as group:
            group.create_task(work())

    with record(), pytest.raises(RunKilled):
        asyncio.run(agent())
    assert len(made) == 7


def test_a_shadow_rule_is_noted_and_does_nothing():
    client = offline()
    step = client.tool(lambda: None)
    rule = one_rule("steps > 0", action="kill_agent", mode="shadow")
    with record(rule) as recording, client.run() as run:
        step()
        step()
    assert [firing.name for firing in recording.firings[run.id]] == ["rule"]
    assert (run.status, recording.events("rule_fired")) == ("completed", [])


def test_runs_on_many_threads_and_tasks_keep_apart():
    client = offline()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: calls_until_killed(client), range(16))) == [7] * 16

    @client.tool
    async def lookup(made):
        await asyncio.sleep(0)

    async def agent(number):
        with suppress(RunKilled):
            async with client.run() as run:
                for step in range(20):
                    await lookup(step * (number % 2))
        return run.status

    async def fleet():
        return await asyncio.gather(*map(agent, range(10)))

    assert asyncio.run(fleet()) == ["killed", "completed"] * 5


def test_a_bound_function_keeps_its_run_on_a_pool_and_parallel_calls_share_the_budget():
    client, made = offline(), []
    step = client.tool(lambda n: made.append(n))
    with (
        record(),
        pytest.raises(BudgetSpent),
        client.run(max_steps=25) as run,
        ThreadPoolExecutor(8) as pool,
    ):
        list(pool.map(run.bind(step), range(100)))
    assert len(made) == 25


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ValueError("no such order"), ("failed", "ValueError: no such order")),
        (StopIteration(), ("failed", "StopIteration")),
        (KeyboardInterrupt(), ("cancelled", "KeyboardInterrupt")),
        (SystemExit(0), ("completed", None)),
    ],
)
def test_a_tools_own_exception_passes_through_unchanged(error, expected):
    client = offline()

    @client.tool(timeout=30)
    def broken():
        raise error

    with record() as recording, pytest.raises(type(error)) as raised, client.run() as run:
        broken()
    assert raised.value is error
    assert ending(recording, run) == expected


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(st.characters()) | st.binary(),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.integers() | st.text(), inner) | inner.map(Plain)
    ),
    max_leaves=10,
)


@given(VALUES)
def test_a_copy_of_any_value_has_the_same_json(value):
    from copy import deepcopy

    assert as_json(deepcopy(value)) == as_json(value)


def test_an_objects_fields_are_not_sent():
    assert b"sk-secret" not in bytes(as_json({"client": Plain("sk-secret")}))
