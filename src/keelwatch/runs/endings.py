"""Works out how a run stands from reports that each see only a part of it.

A span does not say whether it is the run's outermost agent, and a framework may call a run a
success although its last turn failed or is waiting for approval. The run keeps the latest report
of each kind, so the answer does not depend on the order in which they arrive.
"""

from keelwatch.runs.events import RunFinished
from keelwatch.runs.state import Finish, Run

STEP_LIMIT = "step_limit"
# The reason of an agent whose last turn asked for tools, and that does not say why it stopped.
ASKED_FOR_TOOLS = "asked_for_tools"

# JavaScript rounds the start of a span down to this.
_CLOCK_STEP = 0.001


def record_finish(run: Run, event: RunFinished, at: float) -> None:
    if event.scope == "sub_agent":
        return
    kind: str = event.scope
    if event.scope == "agent" and event.status != "completed":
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
        if finish and finish.reason == ASKED_FOR_TOOLS:
            finish = _after_asking_for_tools(run, finish.at)
        if run.is_suspended and (finish is None or finish.status == "completed"):
            finish, run.waiting = None, True
    run.finish = finish
    if finish:
        run.open_calls = {}


def _likely_finish(run: Run) -> Finish | None:
    if root := run.endings.get("root"):
        return root
    standing = {kind: end for kind, end in run.endings.items() if end.at >= run.worked_at}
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


def _after_asking_for_tools(run: Run, at: float) -> Finish | None:
    """If the tools ran, the step limit stopped it. If not, they wait for a person."""
    ran_after = run.last_step_at - run.turn_began_at
    if ran_after < 0 or (ran_after < _CLOCK_STEP and run.steps < run.model_calls):
        run.suspended_at = max(run.suspended_at, at)
        return None
    if run.suspended_at == at:  # The end came before the calls that it follows.
        run.suspended_at, run.waiting = 0.0, False
    return Finish(at, "failed", STEP_LIMIT)


def _was_retried(run: Run, trouble: Finish, success: Finish | None) -> bool:
    """Whether another agent began once the trouble was over, and has completed since."""
    began_at = run.turn_began_at
    return success is not None and run.worked_at < began_at and trouble.at <= began_at < success.at
