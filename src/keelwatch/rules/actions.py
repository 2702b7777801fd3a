"""What a rule can do when it fires."""

import re
from dataclasses import dataclass
from typing import Literal

from xxhash import xxh3_128_hexdigest

from keelwatch.rules.spelling import suggest

KILL = "kill_agent"
ESCALATE = "escalate_to_human"
ROLLBACK_RELEASE = "rollback_release"


@dataclass(frozen=True)
class ActionKind:
    meaning: str
    argument: Literal["none", "optional", "text", "count"] = "none"
    # Too drastic to apply to every run of a service because an average moved.
    needs_one_run: bool = False


ACTIONS = {
    KILL: ActionKind("Stop the run", needs_one_run=True),
    "retry_with_backoff": ActionKind("Retry failed calls of the tool"),
    "rollback_last_two_steps": ActionKind("Undo the last two steps", needs_one_run=True),
    "rollback_steps": ActionKind("Undo that many steps", "count", needs_one_run=True),
    "nudge": ActionKind("Give the model a message on its next turn", "optional"),
    "switch_model": ActionKind("Carry on with the named model", "text"),
    "compact_memory": ActionKind("Summarise the oldest messages"),
    "pause_for_approval": ActionKind("Wait for an operator's decision"),
    ROLLBACK_RELEASE: ActionKind("Deploy the last good release, once an operator has confirmed it"),
    ESCALATE: ActionKind("Notify whatever the severity, and stay open until acknowledged"),
}

_ACTION = re.compile(
    r"""\s*(\w+)\s*(?:\(\s*("[^"]*"|'[^']*'|[^()"']*)\s*\))?\s*(?:\+(?=\s*\S)|$)"""
)


@dataclass(frozen=True)
class Action:
    name: str
    argument: str | None = None

    def __str__(self) -> str:
        return f"{self.name}({self.argument})" if self.argument else self.name


def parse_actions(chain: str) -> list[Action]:
    """Read a chain such as `nudge("Try another tool") + escalate_to_human`."""
    actions, position = [], 0
    while position < len(chain):
        found = _ACTION.match(chain, position)
        if not found:
            raise ValueError(
                f"cannot read {chain[position:].strip()!r}. "
                "Join actions with +, as in: kill_agent + escalate_to_human"
            )
        argument = (found[2] or "").strip()
        argument = argument[1:-1] if argument.startswith(("'", '"')) else argument
        actions.append(_checked(Action(found[1].lower(), argument or None)))
        position = found.end()
    return actions


def _checked(action: Action) -> Action:
    name, argument = action.name, action.argument
    if name not in ACTIONS:
        raise ValueError(f"unknown action {name!r}. {suggest(name, ACTIONS)}")
    takes = ACTIONS[name].argument
    if takes == "none" and argument:
        raise ValueError(f"{name} takes no argument")
    if takes == "text" and not argument:
        raise ValueError(f"{name} needs a name, as in {name}(gpt-4o-mini)")
    if takes == "count" and not re.fullmatch(r"[1-9][0-9]{0,2}", argument or ""):
        raise ValueError(f"{name} needs a number of steps from 1 to 999, as in {name}(3)")
    return action


def directive_id(run_id: str, rule: str, occurrence: int | str, action: str) -> str:
    """The same wherever it is derived, so an agent and the server agree on what was done."""
    return "dir_" + xxh3_128_hexdigest(f"{run_id}\0{rule}\0{occurrence}\0{action}".encode())[:24]
