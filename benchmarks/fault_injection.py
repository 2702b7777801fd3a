"""A simulation of what actions are worth: the real SDK and rules, around a scripted model.

The model's behaviour is assumed, not measured, so the figures show how the actions work together
and predict nothing about a real agent. Every arm meets the same tasks, faults and luck.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

import keelwatch
from keelwatch.rules import yaml_file
from keelwatch.rules.agent_policy import AgentPolicy

TASKS = 2000
STEPS = ("read", "read", "hold", "read", "hold", "pay")
MAX_STEPS = 40
FIRST_PROMPT, GROWTH_PER_TURN = 1000, 200
NO_RULES = "incidents: {}"
RULES = """
incidents:
  stuck_loop: {condition: num_steps_without_progress > 5, severity: critical, action: kill_agent}
  loop_suspected: {condition: loop_score >= 0.5, severity: info, action: nudge}
  flaky_tool: {condition: tool_errors > 0, severity: warning, action: retry_with_backoff}
  hallucination_detected:
    {condition: self_consistency_score < 0.4, severity: major, action: rollback_last_two_steps}
"""


@dataclass(frozen=True)
class Assumptions:
    faulty_tasks: float = 0.15  # For each of the three faults. A task has at most one.
    longest_outage: int = 4  # Failed attempts in a row, from 1 up to this.
    retries_by_itself: float = 0.6  # After each error that it sees. Otherwise it gives up.
    leaves_loop_by_itself: float = 0.05  # On each turn.
    heeds_a_nudge: float = 0.5
    bad_steps_caught: float = 0.8
    good_steps_doubted: float = 0.02
    check_tokens: int = 300  # For each self-consistency check, which only runs with actions on.


class Task:
    def __init__(self, number, assumed):
        plan = Random(f"plan {number}")
        faults = ("flaky", "loop", "bad step", "none")
        shares = (*[assumed.faulty_tasks] * 3, 1 - 3 * assumed.faulty_tasks)
        self.fault = plan.choices(faults, shares)[0]
        reads = [step for step, kind in enumerate(STEPS) if kind == "read"]
        self.fault_at = plan.choice(reads if self.fault == "loop" else range(len(STEPS)))
        self.failures_left = plan.randint(1, assumed.longest_outage) * (self.fault == "flaky")
        self.is_stuck, self.will_err = self.fault == "loop", self.fault == "bad step"
        self.tokens = self.turns = self.payments = 0
        self._number, self._luck = number, {}

    def happens(self, what, chance):
        """Each kind of luck has a stream of its own, so that one arm cannot shift another's."""
        if what not in self._luck:
            self._luck[what] = Random(f"{what} {self._number}")
        return self._luck[what].random() < chance


class Agent:
    def __init__(self, assumed, checks_itself):
        self.assumed, self.checks_itself = assumed, checks_itself
        self.watch = watch = keelwatch.Client("simulated", offline=True)
        self.tools = {
            "read": watch.tool(name="read", idempotent=True, read_only=True)(self._perform),
            "hold": watch.tool(name="hold", idempotent=True, compensate=lambda _: None)(
                self._perform
            ),
            "pay": watch.tool(name="pay")(self._perform),
        }

    def _perform(self, step, is_right):
        task = self.task
        if step == task.fault_at and task.failures_left:
            task.failures_left -= 1
            raise OSError("busy")
        task.payments += STEPS[step] == "pay"
        return f"result {step}"

    def attempt(self, task):
        """Whether every step was done, and done right."""
        self.task, done = task, []
        with (
            suppress(keelwatch.RunKilled),
            self.watch.run(max_steps=MAX_STEPS, state={"done": done}) as run,
        ):
            while len(done) < len(STEPS) and self._turn(run, task, done):
                pass
        return run.status == "completed" and done == [True] * len(STEPS)

    def _turn(self, run, task, done):
        assumed, step = self.assumed, len(done)
        run.check()
        task.tokens += FIRST_PROMPT + GROWTH_PER_TURN * task.turns
        task.turns += 1
        is_at_fault = step == task.fault_at
        was_nudged = bool(run.take_nudges())
        if is_at_fault and task.is_stuck:
            heeds = was_nudged and task.happens("heeds", assumed.heeds_a_nudge)
            task.is_stuck = not (task.happens("leaves", assumed.leaves_loop_by_itself) or heeds)
        is_right = not (is_at_fault and task.will_err)
        try:
            self.tools[STEPS[step]](step, is_right)
        except OSError:
            return task.happens("retries", assumed.retries_by_itself)
        if is_at_fault and task.is_stuck:
            return True
        task.will_err &= is_right
        done.append(is_right)
        if self.checks_itself:
            task.tokens += assumed.check_tokens
            chance = assumed.good_steps_doubted if is_right else assumed.bad_steps_caught
            run.score("self_consistency", 0.2 if task.happens(f"doubt {is_right}", chance) else 0.9)
        return True


def simulate(rules, assumed, count=TASKS):
    """Each task, and whether it was completed."""
    policy = yaml_file.load(rules, AgentPolicy, name="rules")
    agent = Agent(assumed, checks_itself=bool(policy.incidents))
    with keelwatch.Recording(policy, backoff=keelwatch.Backoff(first=0)):
        return [(task, agent.attempt(task)) for task in (Task(n, assumed) for n in range(count))]


def _share(outcomes, *faults):
    chosen = [completed for task, completed in outcomes if not faults or task.fault in faults]
    return f"{sum(chosen) / len(chosen):.1%}"


def main():
    logging.getLogger("keelwatch").setLevel(logging.ERROR)
    usual = Assumptions()
    arms = {
        "Actions off": (NO_RULES, usual),
        "Actions on": (RULES, usual),
        "On, nudges never heeded": (RULES, replace(usual, heeds_a_nudge=0)),
        "On, a noisy check": (RULES, replace(usual, bad_steps_caught=0.5, good_steps_doubted=0.2)),
    }
    headings = (
        "completed",
        "recovered",
        "flaky",
        "loop",
        "bad step",
        "no fault",
        "tokens/task",
        "/completed",
        "paid twice",
    )
    print(f"{TASKS:,} simulated tasks".ljust(26), *(heading.rjust(11) for heading in headings))
    double_payments = 0
    for name, (rules, assumed) in arms.items():
        outcomes = simulate(rules, assumed)
        faults = ("flaky", "loop", "bad step")
        tokens = sum(task.tokens for task, _ in outcomes)
        paid_twice = sum(task.payments > 1 for task, _ in outcomes)
        cells = (
            _share(outcomes),
            _share(outcomes, *faults),
            *(_share(outcomes, fault) for fault in (*faults, "none")),
            f"{tokens / len(outcomes):,.0f}",
            f"{tokens / sum(completed for _, completed in outcomes):,.0f}",
            str(paid_twice),
        )
        print(name.ljust(26), *(cell.rjust(11) for cell in cells))
        double_payments += paid_twice
    return int(double_payments > 0)
