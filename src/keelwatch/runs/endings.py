"""Works out how a run stands from reports that each see only a part of it.

A span does not say whether it is the run's outermost agent, and a framework may call a run a
success although its last turn failed or is waiting for approval. The run keeps the latest report
of each kind, so the answer does not depend on the order in which they arrive.
"""

from collections.abc import Iterable

from keelwatch.runs.events import RunFinished
from keelwatch.runs.state import Finish, Run

STEP_LIMIT = "step_limit"
# Begins the reason of an agent whose last turn asked for tools. It does not say why it stopped.
ASKED_FOR_TOOLS = "asked_for_tools"
# The reason of a tool call that either returned nothing or was held for approval. It was held if
# the run completes with no further turn.
NO_RESULT = "tool_gave_no_result"
# The reason of an agent whose stream broke off, either by a model's error or by its caller.
CUT_SHORT = "cut_short"
# The reason of a turn on which the model is given no tools, so that it has to answer. That is how
# shipit-agent spends its last step, unless the model's misuse of them came just before.
TOOLS_WITHDRAWN = "tools_withdrawn"
TOOLS_MISUSED = "tools_misused"

# These reports end nothing, and bear on how the run's end is read.
_HINTS = {NO_RESULT: "held", TOOLS_WITHDRAWN: "withdrawn", TOOLS_MISUSED: "misused"}

# JavaScript rounds the start of a span down to this.
_CLOCK_STEP = 0.001


def asked_for(tools: Iterable[str]) -> str:
    """The reason of an agent that stopped on these tools. There are none with content off."""
    return " ".join([ASKED_FOR_TOOLS, *dict.fromkeys(tool for tool in tools if " " not in tool)])


def record_finish(run: Run, event: RunFinished, at: float) -> None:
    kind: str = event.scope
    if event.scope == "sub_agent":
        if event.reason not in _HINTS:
            return
        kind = _HINTS[event.reason]
    elif event.scope == "agent" and event.status != "completed":
        kind = "trouble"
    elif event.max_turns is not None:
        kind = "capped"
    finish, known = Finish(at, event.status, event.reason or ""), run.endings.get(kind)
    if known is None or finish > known:
        run.endings[kind] = finish
        if kind == "capped":
            run.max_turns = event.max_turns or 0


def settle(run: Run) -> None:
    """Bring `finish` and `waiting` in line with the reports."""
    finish = run.endings.get("run")
    if finish is None:
        finish = _likely_finish(run)
        if finish and finish.reason.startswith(ASKED_FOR_TOOLS):
            finish = _after_asking_for_tools(run, finish)
        elif finish and finish.reason == CUT_SHORT and run.model_errors:
            finish = Finish(finish.at, "failed", "a model call failed")
        elif finish and (held := run.endings.get("held")) and held.at > run.turn_began_at:
            run.suspended_at = max(run.suspended_at, held.at)
        if run.is_suspended and (finish is None or finish.status == "completed"):
            finish, run.waiting = None, True
    if finish and "withdrawn" in run.endings and _was_made_to_answer(run, finish):
        finish = Finish(finish.at, "failed", STEP_LIMIT)
    run.finish = finish
    if finish:
        run.open_calls = {}


def _likely_finish(run: Run) -> Finish | None:
    if root := run.endings.get("root"):
        return root
    standing = {
        kind: end
        for kind, end in run.endings.items()
        if end.at >= run.worked_at and end.reason not in _HINTS
    }
    trace = standing.pop("trace", None)
    if not standing:
        return trace
    last = max(end.at for end in standing.values())
    trouble = standing.get("trouble")
    if trouble and not _was_retried(run, trouble, standing.get("agent")):
        return Finish(last, trouble.status, trouble.reason)
    if "agent" not in standing and run.model_calls > run.max_turns:
        return Finish(last, "failed", STEP_LIMIT)
    return Finish(last, "completed", standing["agent"].reason if "agent" in standing else "")


def _after_asking_for_tools(run: Run, finish: Finish) -> Finish | None:
    """If the tools ran, the step limit stopped it. If not, they wait for a person."""
    at, trouble = finish.at, run.endings.get("trouble")
    if trouble and trouble.at >= run.worked_at:  # The turn after them failed.
        return Finish(at, trouble.status, trouble.reason)
    ran_after = run.last_step_at - run.turn_began_at
    none_ran = ran_after < 0 or (ran_after < _CLOCK_STEP and run.steps < run.model_calls)
    if none_ran or any(tool not in run.calls for tool in finish.reason.split()[1:]):
        run.suspended_at = max(run.suspended_at, at)
        return None
    if run.suspended_at == at:  # The end came before the calls that it follows.
        run.suspended_at, run.waiting = 0.0, False
    if run.model_calls == 1:  # No loop was asked for: the caller wanted the tools' results.
        return Finish(at, "completed", "")
    return Finish(at, "failed", STEP_LIMIT)


def _was_made_to_answer(run: Run, finish: Finish) -> bool:
    misused = run.endings.get("misused")
    return (
        finish.status == "completed"
        and 0 < run.last_step_at <= run.endings["withdrawn"].at
        and not (misused and misused.at >= run.last_step_at)
    )


def _was_retried(run: Run, trouble: Finish, success: Finish | None) -> bool:
    """Whether another agent began once the trouble was over, and has completed since."""
    began_at = run.turn_began_at
    return success is not None and run.worked_at < began_at and trouble.at <= began_at < success.at
