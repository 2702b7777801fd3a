import asyncio

import pytest

from keelwatch import Memory, RunKilled, Task, TaskFailed, supervise
from tests.support.agents import offline, record, results
from tests.support.events import one_rule


async def succeed(run, inputs):
    return inputs


async def fail(run, inputs):
    raise ValueError("no")


async def hang(run, inputs):
    await asyncio.sleep(30)


def under_a_parent(watch, tasks):
    async def parent():
        async with watch.run("parent", session_id="s"):
            return await supervise(watch, tasks)

    return asyncio.run(parent())


def endings(recording):
    return sorted((e["agent"], e["status"]) for e in recording.events("run_finished"))


def test_tasks_run_side_by_side_as_child_runs_with_their_own_state():
    both_began, shared = asyncio.Barrier(2), {}

    async def research(run, inputs):
        await both_began.wait()
        assert run.state == {}
        run.state["mine"] = True
        return "facts"

    async def write(run, inputs):
        run.state["draft"] = inputs

    tasks = [
        Task("write", write, depends_on=["a", "b"], options={"state": shared}),
        *(Task(name, research, deadline=30) for name in "ab"),
    ]
    with record() as recording:
        under_a_parent(offline(), tasks)
    assert shared == {"draft": {"a": "facts", "b": "facts"}}
    children = recording.events("run_started")[1:]
    facts = [(e["parent_run_id"], e["service"], e["session_id"]) for e in children]
    assert facts == [("parent", "refund", "s")] * 3


@pytest.mark.parametrize(
    ("needs", "message"),
    [({"a": "b", "b": "a", "c": ()}, "depend on each other"), ({"a": "z"}, "no such task")],
)
def test_a_plan_that_cannot_work_starts_nothing(needs, message):
    tasks = [Task(name, succeed, depends_on=earlier) for name, earlier in needs.items()]
    with record() as recording, pytest.raises(ValueError, match=message):
        asyncio.run(supervise(offline(), tasks))
    assert recording.events() == []


def test_skipping_a_task_skips_its_dependants_only():
    tasks = [
        Task("late", hang, deadline=0.01, on_failure="skip"),
        Task("next", succeed, depends_on="late"),
        Task("other", succeed),
    ]
    outcomes = under_a_parent(offline(), tasks)
    assert (list(outcomes.results), list(outcomes.skipped)) == (["other"], ["late", "next"])


def test_aborting_comes_after_the_retries_and_cancels_the_rest():
    with record() as recording, pytest.raises(TaskFailed, match="bad failed: ValueError: no"):
        under_a_parent(offline(), [Task("bad", fail, retries=2), Task("slow", hang)])
    assert endings(recording) == [
        *[("bad", "failed")] * 3,
        ("refund", "failed"),
        ("slow", "cancelled"),
    ]


def test_an_attempt_that_did_something_irreversible_is_not_retried():
    watch, paid = offline(), []
    pay = watch.tool(lambda: paid.append(1))

    async def pay_and_fail(run, inputs):
        pay()
        raise ValueError

    with record():
        under_a_parent(watch, [Task("pay", pay_and_fail, retries=3, on_failure="skip")])
    assert paid == [1]


def test_killing_the_parent_stops_its_children():
    async def doom(run, inputs):
        await asyncio.sleep(0)
        run.parent.score("risk", 1)

    tasks = [
        Task("slow", hang, on_failure="skip"),
        Task("doom", doom, on_failure="skip"),
        Task("never", succeed, depends_on="slow"),
    ]
    rule = one_rule('score("risk") > 0', action="kill_agent")
    with record(rule) as recording, pytest.raises(RunKilled) as stop:
        under_a_parent(offline(), tasks)
    assert stop.value.run_id == "parent"
    assert endings(recording) == [("doom", "killed"), ("refund", "killed"), ("slow", "killed")]


def conversation(summarise, **options):
    memory = Memory(summarise, keep_last=2, count_tokens=lambda message: 10, **options)
    roles = ["system", "user", "assistant", "user", "assistant", "tool", "tool"]
    memory.add(*({"role": role, "content": str(n)} for n, role in enumerate(roles)))
    return memory


def contents(messages):
    return [message["content"][-3:] for message in messages]


def joined(messages):
    return "".join(message["content"] for message in messages)


def test_memory_summarises_only_past_its_threshold_and_keeps_calls_with_their_results():
    assert len(conversation(pytest.fail, max_tokens=70).messages()) == 7
    memory = conversation(joined, max_tokens=69)
    assert contents(memory.messages()) == ["0", "123", "4", "5", "6"]
    assert memory.tokens == 50


@pytest.mark.parametrize("summarise", [lambda _: 1 / 0, lambda _: ""])
def test_a_failing_summariser_loses_nothing(summarise):
    assert len(conversation(summarise, max_tokens=1).messages()) == 7


def test_compact_memory_acts_under_the_threshold():
    async def summarise(messages):
        return joined(messages)

    memory = conversation(summarise)

    async def agent():
        async with offline().run(memory=memory) as run:
            run.model_call(input_tokens=200)
            await run.acheck()
            return await memory.amessages()

    with record(one_rule("tokens > 100", action="compact_memory")) as recording:
        assert contents(asyncio.run(agent())) == ["0", "123", "4", "5", "6"]
    assert results(recording)[0][0] == "applied"
