import asyncio
import json
import threading
from contextlib import suppress

import pytest

from keelwatch import CallBlocked, Verifier
from tests.support.agents import offline, record, results
from tests.support.chat_model import ChatModel


def saying(*replies):
    replies = iter(replies)
    return lambda prompt: next(replies)


def calls_made(verifier, count=1):
    watch, made = offline(verifier=verifier), []
    step = watch.tool(name="step")(lambda n: made.append(n))
    with record() as recording, watch.run(input="Refund A-1") as run:
        for n in range(count):
            with suppress(CallBlocked):
                step(n)
            made += run.take_nudges()
    return made, recording


@pytest.mark.parametrize(
    ("reply", "is_stopped"),
    [
        ('{"veto": true, "confidence": 0.6, "reason": "wrong order"}', True),
        ('Sure!\n```json\n{"veto": true, "confidence": 1, "more": {}}\n```', True),
        ('{"veto": true, "confidence": 0.59}', False),
        ('{"veto": false, "confidence": 0.9}', False),
        ('{"veto": "no", "confidence": 0.9}', False),
        ('{"veto": true, "confidence": 90}', False),
        ('{"veto": true}', False),
        ("{" * 5000, False),
        (None, False),
    ],
)
def test_only_a_clear_and_confident_veto_stops_a_call(reply, is_stopped):
    made, recording = calls_made(Verifier(saying(reply), progress=False))
    assert made == ([] if is_stopped else [0])
    assert [e["by"] for e in recording.events("tool_denied")] == ["verifier"] * is_stopped


def test_three_low_scores_in_a_row_bring_one_nudge():
    scores = [0.1, 0.1, 0.4, 0.3, 0.3, 0.39, 0.1]
    model = saying(*(json.dumps({"progress": score}) for score in scores))
    made, recording = calls_made(Verifier(model, veto=False), len(scores))
    assert [n for n, item in enumerate(made) if isinstance(item, str)] == [6]
    assert [event["value"] for event in recording.events("score")] == scores
    assert results(recording) == [("applied", None)]


@pytest.mark.parametrize(
    "model",
    [
        lambda _: 1 / 0,
        lambda _: "fine",
        lambda _: '{"progress": NaN}',
        lambda _: '{"progress": false}',
    ],
)
def test_a_verifier_that_fails_or_talks_nonsense_gives_no_score(model):
    made, recording = calls_made(Verifier(model), 4)
    assert (made, recording.events("score")) == ([0, 1, 2, 3], [])


def test_a_verifier_that_hangs_is_left_behind():
    may_end = threading.Event()
    made, _ = calls_made(Verifier(lambda _: may_end.wait(30), timeout=0.01))
    may_end.set()
    assert made == [0]


def test_calls_are_capped_for_each_run():
    asked = []
    verifier = Verifier(asked.append, max_calls=5)
    calls_made(verifier, 9)
    calls_made(verifier, 9)
    assert len(asked) == 10


@pytest.mark.parametrize(
    ("verdict", "score", "undone"),
    [
        ("[true, false, false]", 1 / 3, ["hold"]),
        ("[true, true, true]", 1, []),
        ("[false]", None, []),
    ],
)
def test_an_answer_that_fresh_samples_disagree_with_is_rolled_back(verdict, score, undone):
    replies, released = iter(["$40", "$42", "$42", f'{{"agrees": {verdict}}}']), []

    async def model(prompt):
        assert "the total is $42" in prompt
        return next(replies)

    watch = offline(verifier=Verifier(model, veto=False, progress=False))

    @watch.tool(compensate=lambda call: released.append(call.tool))
    async def hold():
        return "the total is $42"

    async def agent():
        async with watch.run(input="What is owed?") as run:
            await hold()
            return await run.acheck_consistency("$40")

    with record():
        assert asyncio.run(agent()) == score
    assert released == undone


def test_an_openai_compatible_endpoint(caplog):
    with ChatModel(key="key") as model:
        model.reply = lambda _: '{"veto": true, "confidence": 0.9}'
        url = f"{model.address}/v1"
        assert calls_made(Verifier.endpoint(url, "judge", api_key="key"))[0] == []
        assert calls_made(Verifier.endpoint(url, "judge", api_key="wrong"))[0] == [0]
    assert "no answer (status 401)" in caplog.text


@pytest.mark.parametrize(
    "url", ["localhost:11434/v1", "", "http://localhost:port", "ftp://localhost"]
)
def test_an_address_that_can_never_work_is_refused_at_once(url):
    with pytest.raises(ValueError, match="must start with http"):
        Verifier.endpoint(url, "small")


def test_async_runs_do_not_queue_for_a_sync_verifier():
    """The model answers only once all the runs have asked it."""
    all_have_asked = threading.Barrier(50)

    def model(_):
        all_have_asked.wait(10)
        return '{"veto": true, "confidence": 1}'

    watch = offline(verifier=Verifier(model, timeout=30))

    @watch.tool
    async def wipe(): ...

    async def task():
        async with watch.run():
            await wipe()

    async def agent():
        return await asyncio.gather(*(task() for _ in range(50)), return_exceptions=True)

    assert {type(ending) for ending in asyncio.run(agent())} == {CallBlocked}
