"""Folds events into a run. Totals and the outcome do not depend on the order of arrival."""

from collections.abc import Iterable

from keelwatch.runs import delegation, endings, halves, usage
from keelwatch.runs.events import (
    Event,
    Feedback,
    Heartbeat,
    Message,
    ModelCall,
    RuleFired,
    RunFinished,
    RunStarted,
    Score,
    Step,
    ToolCall,
    ToolDenied,
    ToolStarted,
    Usage,
    Waiting,
    seconds,
)
from keelwatch.runs.identity import learn_identity
from keelwatch.runs.progress import Progress, overrule_latest_step, record_step
from keelwatch.runs.state import OpenCall, Run
from keelwatch.runs.tool_policy import ToolPolicy

MAX_TOOLS = 256
MAX_SCORES = 64
MAX_OPEN_CALLS = 64
MAX_SUB_AGENTS = 32


def apply(run: Run, event: Event, policy: ToolPolicy) -> bool:
    """Add one admitted event to the run, and report whether it changed whose run it is."""
    at = seconds(event)
    renamed = learn_identity(run, event, at)
    _note_sign_of_life(run, event, at)

    # `isinstance` is several times slower on these types.
    if type(event) is ToolCall:
        _count_tool_call(run, event)
        _take_step(run, event, at, policy)
    elif type(event) is ModelCall:
        usage.count_model_call(run, event)
        if at > run.worked_at:
            run.worked_at = at
        _begin_turn(run, at - (event.duration_ms or 0) / 1000)
    elif type(event) is RunStarted:
        _begin_turn(run, at)
    elif type(event) is ToolStarted:
        _open_call(run, event, at, policy)
    elif type(event) is ToolDenied:
        if event.by == "unknown_tool":
            run.unknown_tool_calls += 1
        else:
            run.denied_calls += 1
        _take_step(run, event, at, policy)
    elif type(event) is Score:
        _record_score(run, event, at)
    elif type(event) is RunFinished:
        endings.record_finish(run, event, at)
        if event.parent_id:
            delegation.note_agent(run, event.parent_id)
        _record_verdict(run, event.user_verified, at)
    elif type(event) is Feedback:
        _record_verdict(run, event.user_verified, at)
    elif type(event) is RuleFired:
        run.rule_fired = True
    elif type(event) is Usage:
        usage.record_totals(run, event, at)
    elif type(event) is Message:
        _join_halves(run, event, at, policy)
    elif type(event) is Waiting and event.suspended:
        run.suspended_at = max(run.suspended_at, at)

    if run.endings or run.suspended_at:
        endings.settle(run)
    return renamed


def _note_sign_of_life(run: Run, event: Event, at: float) -> None:
    run.events += 1
    if at < run.started_at:
        run.started_at = at
    if at > run.seen_at:
        run.seen_at = at
    if run.given_up_at is not None:
        run.given_up_at, run.was_revived = None, True

    if type(event) is Heartbeat:
        run.sends_heartbeats = True
    elif at >= run.active_at:
        if run.waiting and run.finish is None and not run.is_suspended:
            _end_wait(run, at - run.active_at)
        run.active_at = at
        run.waiting = type(event) is Waiting and not event.suspended
    elif run.waited or run.waiting or type(event) is Waiting:
        run.waited_is_unsure = True


def time_waited(events: Iterable[Event]) -> float:
    """What a run would have counted as waiting, had all its events come in order."""
    run, policy = Run(), ToolPolicy()
    for event in sorted(events, key=seconds):
        apply(run, event, policy)
    return run.waited


def _begin_turn(run: Run, at: float) -> None:
    if at > run.turn_began_at:
        if at >= run.suspended_at > run.turn_began_at:
            _end_wait(run, at - run.suspended_at)
            run.waiting = False
        run.turn_began_at = at


def _end_wait(run: Run, waited: float) -> None:
    run.waited += waited
    # A call that was held for approval has not been hanging.
    for call in run.open_calls.values():
        call.started_at += waited
        call.hung_at += waited


def _count_tool_call(run: Run, call: ToolCall) -> None:
    run.tool_calls += 1
    if call.error:
        run.tool_errors += 1
        run.tool_error_streak += 1
    else:
        run.tool_error_streak = 0
        if call.span_id:
            delegation.note_call(run, call.span_id)


def _open_call(run: Run, call: ToolStarted, at: float, policy: ToolPolicy) -> None:
    run.sends_starts = True
    # A start that arrives after later steps may have been overtaken by its own end.
    if at < run.last_step_at or run.finish or len(run.open_calls) >= MAX_OPEN_CALLS:
        return
    key = f"#{run.events}" if call.call_id is None else str(call.call_id)
    run.open_calls[key] = OpenCall(call.tool, at, at + policy.time_limit(call.tool))


def _close_call(run: Run, step: Step) -> None:
    if step.call_id is not None and run.open_calls.pop(str(step.call_id), None) is not None:
        return
    for key, call in run.open_calls.items():
        if call.tool == step.tool and (step.call_id is None or key.startswith("#")):
            del run.open_calls[key]
            return


def _take_step(run: Run, step: Step, at: float, policy: ToolPolicy) -> None:
    run.steps += 1
    run.last_tool = tool = step.tool
    if at > run.last_step_at:
        run.last_step_at = at
        if at > run.worked_at:
            run.worked_at = at
    if tool in run.calls or len(run.calls) < MAX_TOOLS:
        run.calls[tool] = run.calls.get(tool, 0) + 1
    if run.open_calls:
        _close_call(run, step)

    budget = policy.polling_budget(step) if policy.polling else None
    _judge_progress(run, step, step.agent, at, budget)


def _join_halves(run: Run, message: Message, at: float, policy: ToolPolicy) -> None:
    asked = ToolCall(run_id=message.run_id, tool=message.tool or "", args=message.args)
    if joined := halves.join(run, message, policy.polling_budget(asked)):
        call, budget = joined
        # Apart from the calls themselves, whose unknown content would end every streak.
        _judge_progress(run, call, f"{message.agent or ''} (messages)", at, budget)


def _judge_progress(
    run: Run, step: Step, agent: str | None, at: float, budget: float | None
) -> None:
    if budget is not None:
        run.polling_since = run.polling_since or at
        if at - run.polling_since <= budget:
            return

    assert step.digest is not None, "extract_content gives every step a digest"
    progress = _progress_of(run, agent)
    record_step(progress, step.tool, step.digest)
    if budget is None and progress.streak == 0:
        run.polling_since = None


def _progress_of(run: Run, agent: str | None) -> Progress:
    run.last_step_agent = name = agent or run.agent or ""
    progress = run.progress.get(name)
    if progress is None:
        if len(run.progress) >= MAX_SUB_AGENTS:
            del run.progress[next(iter(run.progress))]
        # Steps from before the run had a name are its own agent's.
        unnamed = run.progress.pop("", None) if name == run.agent else None
        progress = run.progress[name] = unnamed or Progress()
    return progress


def _record_score(run: Run, score: Score, at: float) -> None:
    known = run.scores.get(score.name)
    if (known is None and len(run.scores) < MAX_SCORES) or (known is not None and at >= known[0]):
        run.scores[score.name] = (at, score.value)
    if score.name == "progress" and at >= run.last_step_at:
        progress = run.progress.get(score.agent or "") or run.progress.get(run.last_step_agent)
        if progress:
            overrule_latest_step(progress, score.value)


def _record_verdict(run: Run, verified: bool | None, at: float) -> None:
    if verified is None:
        return
    # The later verdict wins, and at the same instant a rejection does.
    if run.verdict is None or (at, not verified) > (run.verdict[0], not run.verdict[1]):
        run.verdict = (at, verified)
