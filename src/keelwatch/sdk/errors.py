"""All that the SDK raises into a running agent."""

# ruff: noqa: N818 (they are named for what happened, as StopIteration is)


class RunKilled(BaseException):
    """The run must stop. Not an Exception, so that an agent's own error handling lets it pass."""

    def __init__(self, run_id: str, rule: str, reason: str) -> None:
        super().__init__(run_id, rule, reason)
        self.run_id, self.rule, self.reason = run_id, rule, reason

    def __str__(self) -> str:
        return f"{self.rule}: {self.reason}"


class BudgetSpent(RunKilled):
    """`rule` is step_limit, idle_limit, token_limit or cost_limit. The run counts as failed."""


class CallBlocked(Exception):
    """A constraint or the verifier refused a call. The text is written for the model."""


class ToolTimeout(TimeoutError):
    """A call outlasted its tool's `timeout`. It may still have taken effect."""


class TaskFailed(Exception):
    """A supervised task failed and aborted the others. Its own error is the `__cause__`."""

    def __init__(self, task: str, problem: str) -> None:
        super().__init__(task, problem)
        self.task, self.problem = task, problem

    def __str__(self) -> str:
        return f"the task {self.task} failed: {self.problem}"
