"""Scores how stuck a run looks, from 0 to 1, in bounded state.

Each tool call is reduced to a fingerprint and judged against the run's latest ones. Steps that
go over old ground add evidence, and steps that make progress shrink it. What counts is not that
a call was made before, but that nothing has happened since to make it worth making again.
docs/loop-detection.md has the reasoning and the measurements.
"""

import enum
import re
import struct
from collections.abc import Iterator

import msgspec
from xxhash import xxh3_64_intdigest as _hash

SUSPECTED = 0.5
CONFIRMED = 0.8

# The evidence, counted in exact repeats, at which the score reaches each level, and 1.
SUSPECTED_EVIDENCE = 1.99
CONFIRMED_EVIDENCE = 2.99
_FULL_EVIDENCE = 6.0
_NEGLIGIBLE_EVIDENCE = 0.05

# A fingerprint is stored with its event, so a change to this layout must change its size:
# fingerprints of any other size are read as unknown content.
#   call     the tool and its arguments
#   outcome  the result and the error
#   topic    the tool, with a failure's text less its digits, or with a success's identifiers
#   tool     the tool, with the lowest bit set for a failure
#   words    one bit, of 128, for each word in the arguments
_FINGERPRINT = struct.Struct("<IIIH16s")
_SIZE = _FINGERPRINT.size
_CALL = slice(0, 4)
_STEP = slice(0, 8)
_OUTCOME_AND_TOPIC = slice(4, 12)
_TOPIC = slice(8, 12)
_TOOL = slice(12, 14)
_WORDS = slice(14, _SIZE)
_NO_WORDS = bytes(16)
_WORD_BITS = tuple(1 << bit for bit in range(128))
_LOW_32 = 0xFFFF_FFFF

_WINDOW_STEPS = 16
_WINDOW_BYTES = _WINDOW_STEPS * _SIZE
_ARGS_EDGE_BYTES = 192
_ERROR_HEAD_BYTES = 200
_NAMED_TOOLS = 3
_NAME_CHARACTERS = 40

_KEY_OR_ESCAPE = re.compile(rb'"\w+":|\\[nrt]')
_ONLY_WORDS = bytes(
    byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in bytes(range(256)).lower()
)
_ONLY_TERMS = bytes.maketrans(b"{}[]():,;?!'|", b" " * 13)
_QUOTE = ord('"')


class Verdict(enum.IntEnum):
    """What one step says about the run."""

    PROGRESS = 0  # something new, or content that is unknown
    BREAKTHROUGH = 1  # a call that had been repeating now succeeds with a new result
    RECHECK = 2  # an earlier call and result, but there was progress in between
    NEW_ERROR = 3
    RECURRING_ERROR = 4  # an unrelated call fails with an earlier error
    RETRY = 5  # a call much like one that failed fails too
    REWORDING = 6  # an earlier question in other words, with the same answer
    REPEAT = 7  # an earlier call and error, or call and result with no progress in between


class Weights:
    """How far each verdict moves the evidence. An exact repeat adds 1."""

    def __init__(self, *, near_repeat: float, error: float, kept_on_progress: float) -> None:
        effects = {
            Verdict.PROGRESS: (kept_on_progress, 0.0),
            Verdict.BREAKTHROUGH: (0.0, 0.0),
            Verdict.RECHECK: (1.0, 0.0),
            Verdict.NEW_ERROR: (1.0, 0.0),
            Verdict.RECURRING_ERROR: (1.0, error),
            Verdict.RETRY: (1.0, near_repeat),
            Verdict.REWORDING: (1.0, near_repeat),
            Verdict.REPEAT: (1.0, 1.0),
        }
        self._effects = tuple(effects[verdict] for verdict in Verdict)

    def apply(self, evidence: float, verdict: Verdict) -> float:
        """The evidence after a step with this verdict."""
        kept, added = self._effects[verdict]
        evidence = evidence * kept + added
        return 0.0 if evidence < _NEGLIGIBLE_EVIDENCE else min(evidence, _FULL_EVIDENCE)


_WEIGHTS = Weights(near_repeat=0.5, error=0.25, kept_on_progress=0.65)


class LoopState(msgspec.Struct, array_like=True):
    """What a run remembers of its latest steps."""

    score: float = 0.0
    evidence: float = 0.0
    recent: bytes = b""  # fingerprints, oldest first
    stale_steps: int = 0  # steps since the last one that made progress
    stale_tools: tuple[str, ...] = ()  # the latest few tools among those steps
    finding: str = ""


def step_features(tool: str, args: bytes | None, result: bytes | None, error: str | None) -> bytes:
    """Fingerprint one tool call from its canonical JSON. Empty when its content is unknown."""
    if args is None or (result is None and error is None):
        return b""
    tool_hash = _hash(tool.encode("utf-8", "replace"))
    call = _hash(args, tool_hash)
    outcome = _hash(result or b"")
    if len(args) > 2 * _ARGS_EDGE_BYTES:
        args = args[:_ARGS_EDGE_BYTES] + b" " + args[-_ARGS_EDGE_BYTES:]
    if error is not None:
        message = error.encode("utf-8", "replace")
        outcome = _hash(message, outcome)
        head = message[:_ERROR_HEAD_BYTES] + (result or b"")[:_ERROR_HEAD_BYTES]
        topic = _hash(head.translate(None, b"0123456789"), tool_hash)
        words = _word_bits(_KEY_OR_ESCAPE.sub(b" ", args))
    elif b" " in args:
        values = _KEY_OR_ESCAPE.sub(b" ", args)
        topic = _hash(_identifiers(values), tool_hash)
        words = _word_bits(values)
    else:  # no free text, so nothing that could be reworded
        topic, words = call, _NO_WORDS
    tool_bits = tool_hash & 0xFFFE | (error is not None)
    return _FINGERPRINT.pack(call & _LOW_32, outcome & _LOW_32, topic & _LOW_32, tool_bits, words)


def _word_bits(values: bytes) -> bytes:
    bits = 0
    for word in values.translate(_ONLY_WORDS).split():
        bits |= _WORD_BITS[_hash(word) & 127]
    return bits.to_bytes(16)


def _identifiers(values: bytes) -> bytes:
    """The numbers, paths and one-word values: change one, and the call is about something else."""
    found = []
    for term in values.translate(_ONLY_TERMS).split():
        bare = term.strip(b'".-\\')
        if bare and (not bare.isalpha() or term[0] == _QUOTE == term[-1]):
            found.append(bare)
    found.sort()
    return b" ".join(found)


def judge_step(state: LoopState, features: bytes) -> Verdict:
    """Compare a step with the run's latest ones, changing nothing."""
    if len(features) != _SIZE:
        return Verdict.PROGRESS
    recent = state.recent
    failed = _failed(features)
    if features[_CALL] in recent:
        if steps_back := _steps_back(recent, features):
            in_vain = failed or steps_back <= state.stale_steps + 1
            return Verdict.REPEAT if in_vain else Verdict.RECHECK
        last_try = next(_matching(recent, features, _CALL), None)
        if not failed and last_try and recent.count(last_try) > 1:
            return Verdict.BREAKTHROUGH
    if failed:
        if _retries(recent, features):
            return Verdict.RETRY
        return Verdict.RECURRING_ERROR if features[_TOPIC] in recent else Verdict.NEW_ERROR
    if features[_OUTCOME_AND_TOPIC] in recent and any(
        _alike(old, features) for old in _matching(recent, features, _OUTCOME_AND_TOPIC)
    ):
        return Verdict.REWORDING
    return Verdict.PROGRESS


def _failed(features: bytes) -> bool:
    return bool(features[_TOOL.start] & 1)


def _steps_back(recent: bytes, features: bytes) -> int:
    """How long ago this very step was last seen, or 0 if it was not."""
    at = recent.rfind(features)
    return 0 if at < 0 else (len(recent) - at) // _SIZE


def _matching(recent: bytes, features: bytes, field: slice) -> Iterator[bytes]:
    """The earlier fingerprints that agree with this one in a field, latest first."""
    wanted = features[field]
    end = len(recent)
    while (at := recent.rfind(wanted, 0, end)) >= 0:
        start = at - field.start
        if start % _SIZE == 0:
            yield recent[start : start + _SIZE]
        end = at + len(wanted) - 1


def _retries(recent: bytes, features: bytes) -> int:
    """How many earlier failures of this tool had much the same arguments."""
    return sum(_alike(old, features) for old in _matching(recent, features, _TOOL))


def _alike(one: bytes, other: bytes) -> bool:
    """Whether two calls share three quarters of the shorter's words and a third of the longer's."""
    if one[_CALL] == other[_CALL]:
        return True
    first, second = int.from_bytes(one[_WORDS]), int.from_bytes(other[_WORDS])
    shared = (first & second).bit_count()
    fewer, more = sorted((first.bit_count(), second.bit_count()))
    return shared > 0 and 4 * shared >= 3 * fewer and 3 * shared >= more


def observe_step(state: LoopState, tool: str, features: bytes) -> None:
    """Fold one step into the state."""
    verdict = judge_step(state, features)
    if verdict <= Verdict.BREAKTHROUGH:
        state.stale_steps = 0
        state.stale_tools = ()
    else:
        name = tool[:_NAME_CHARACTERS]
        state.stale_steps += 1
        if name not in state.stale_tools:
            state.stale_tools = (*state.stale_tools, name)[-_NAMED_TOOLS:]
        if verdict >= Verdict.RECURRING_ERROR:
            state.finding = _describe(state, name, features, verdict)
    if state.finding:  # set for as long as there is evidence
        state.evidence = _WEIGHTS.apply(state.evidence, verdict)
        state.score = _score(state.evidence)
        if not state.evidence:
            state.finding = ""
    if len(features) == _SIZE:
        state.recent = state.recent[_SIZE - _WINDOW_BYTES :] + features


def _score(evidence: float) -> float:
    """Stretch the evidence, in straight pieces, so that the levels fall on round scores."""
    if evidence < SUSPECTED_EVIDENCE:
        return SUSPECTED * evidence / SUSPECTED_EVIDENCE
    if evidence < CONFIRMED_EVIDENCE:
        share = (evidence - SUSPECTED_EVIDENCE) / (CONFIRMED_EVIDENCE - SUSPECTED_EVIDENCE)
        return SUSPECTED + (CONFIRMED - SUSPECTED) * share
    share = (evidence - CONFIRMED_EVIDENCE) / (_FULL_EVIDENCE - CONFIRMED_EVIDENCE)
    return CONFIRMED + (1 - CONFIRMED) * share


def _describe(state: LoopState, tool: str, features: bytes, verdict: Verdict) -> str:
    recent = state.recent
    if verdict is Verdict.REWORDING:
        times = recent.count(features[_OUTCOME_AND_TOPIC]) + 1
        return f"{tool} ×{times}, reworded, same result"
    if verdict is Verdict.RETRY:
        return f"{tool} ×{_retries(recent, features) + 1}, similar calls, all failed"
    if verdict is Verdict.RECURRING_ERROR:
        return f"{tool} ×{recent.count(features[_TOPIC]) + 1}, different calls, same error"

    period = _steps_back(recent, features)
    steps = recent + features
    lap = steps[-period * _SIZE :]
    laps = 1
    while steps.endswith(lap * (laps + 1)):
        laps += 1
    if steps.startswith(steps[period * _SIZE :]) and len(recent) == _WINDOW_BYTES:
        laps = max(laps, state.stale_steps // period)  # it began before the window
    if 1 < period <= state.stale_steps and laps > 1:
        return f"cycle of {period} steps ×{laps} ({', '.join(state.stale_tools[-period:])})"
    times = max(laps, steps.count(features))
    return f"{tool} ×{times}, same {'error' if _failed(features) else 'result'}"


def explain(state: LoopState) -> str:
    """The latest thing the score noticed, in tool names and numbers; empty while it is 0."""
    return state.finding
