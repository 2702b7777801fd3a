"""The rules and constraints in force in an agent, from its own file and from its server."""

from functools import lru_cache, partial

from keelwatch.rules.actions import Action
from keelwatch.rules.agent_policy import AgentPolicy
from keelwatch.rules.orders import Instruction
from keelwatch.rules.run_judge import RunJudge
from keelwatch.sdk.runtime.constraints import ToolConstraints

_FEWEST_STEPS_KEPT = 16


def steps_undone_by(action: Action | Instruction) -> int:
    name = action.name if isinstance(action, Action) else action.action
    if name == "rollback_steps":
        return int(action.argument or 0)
    return 2 if name == "rollback_last_two_steps" else 0


class ActiveRules:
    """The agent's own file decides, but one with no constraints leaves those to the server."""

    def __init__(self, own: AgentPolicy | None, served: AgentPolicy | None) -> None:
        policy = own or served or AgentPolicy()
        self.judge = RunJudge(policy)
        self.are_a_fallback = own is None and served is None
        constraining = own if own and "constraints" in own.model_fields_set else served
        self.prices = (policy if policy.prices or not served else served).price_list
        self.has_loaded_constraints = constraining is not None
        self.constraints = constraining.constraints if constraining else {}
        self.constraints_on = lru_cache(maxsize=4096)(partial(ToolConstraints, self.constraints))
        rules = [rule for book in (policy, served) if book for rule in book.run_rules.values()]
        deepest = max((steps_undone_by(a) for rule in rules for a in rule.action), default=0)
        # How many steps each run remembers, for rollbacks.
        self.steps_kept = max(_FEWEST_STEPS_KEPT, 3 * deepest)
