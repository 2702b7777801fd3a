"""Scores how stuck a run looks, from 0 to 1, in bounded state."""

import msgspec
from xxhash import xxh3_64_digest

SUSPECTED = 0.5
CONFIRMED = 0.8

_WINDOW_BYTES = 8 * 24


class LoopState(msgspec.Struct, array_like=True):
    """What a run remembers of its latest steps."""

    score: float = 0.0
    recent: bytes = b""
    tool: str = ""


def step_features(tool: str, args: bytes | None, result: bytes | None, error: str | None) -> bytes:
    """Fingerprint one tool call. Empty when its content is unknown."""
    outcome = error.encode(errors="replace") if error else result
    if args is None or outcome is None:
        return b""
    return xxh3_64_digest(b"\0".join((tool.encode(errors="replace"), args, outcome)))


def observe_step(state: LoopState, tool: str, features: bytes) -> None:
    """Fold one step into the state."""
    change = 0.17 if features and features in state.recent else -0.17
    state.score = min(1.0, max(0.0, state.score + change))
    state.recent = (state.recent + features)[-_WINDOW_BYTES:]
    state.tool = tool


def explain(state: LoopState) -> str:
    """Say in words what the score has noticed."""
    return f"{state.tool} repeated, same result" if state.score else ""
