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
SUSPECTED_EVIDENCE = 2.0
CONFIRMED_EVIDENCE = 3.1
_FULL_EVIDENCE = 6.0
_NEGLIGIBLE_EVIDENCE = 0.05

# A fingerprint is stored with its event, so a change to this layout must change its size:
# fingerprints of any other size are read as unknown content.
#   call     the tool and its arguments
#   outcome  the result and the error
#   topic    the tool, and for a success what the call was about
#   tool     the tool
#   failed   whether there was an error
#   words    one bit, of 128, for each word in the arguments
_FINGERPRINT = struct.Struct("<IIIH?16s")
FEATURES_SIZE = _SIZE = _FINGERPRINT.size
_CALL = slice(0, 4)
_OUTCOME_AND_TOPIC = slice(4, 12)
_TOOL = slice(12, 14)
_FAILED = 14
_WORDS = slice(15, _SIZE)
_NO_WORDS = bytes(16)
_WORD_BITS = tuple(1 << bit for bit in range(128))
_LOW_32 = 0xFFFF_FFFF

_WINDOW_STEPS = 16
_WINDOW_BYTES = _WINDOW_STEPS * _SIZE
_ARGS_EDGE_BYTES = 192
_NAMED_TOOLS = 3
_NAME_CHARACTERS = 40

_KEY_OR_ESCAPE = re.compile(rb'"\w+":|\\[nrt]')
_ONLY_WORDS = bytes(
    byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in bytes(range(256)).lower()
)
_ONLY_TERMS = bytes.maketrans(b"{}[]():,;?!'|", b" " * 13)
_QUOTE, _SPACE = b'" '


class Verdict(enum.IntEnum):
    """What one step says about the run."""

    PROGRESS = 0  # something new, or content that is unknown
    BREAKTHROUGH = 1  # a call that had been repeating now succeeds with a new result
    RECHECK = 2  # an earlier call and result, but there was progress in between
    NEW_ERROR = 3
    RECURRING_ERROR = 4  # an earlier error, from another call or after some progress
    RETRY = 5  # a call fails, as did the last one like it
    REWORDING = 6  # an earlier call in other words, same result, no progress in between
    REPEAT = 7  # an earlier call and outcome with no progress in between, or a third failure


class Weights:
    """How far each verdict moves the evidence. An exact repeat adds 1."""

    def __init__(self, *, near_repeat: float, kept_on_progress: float) -> None:
        effects = {
            Verdict.PROGRESS: (kept_on_progress, 0.0),
            Verdict.BREAKTHROUGH: (0.0, 0.0),
            Verdict.RECHECK: (1.0, 0.0),
            Verdict.NEW_ERROR: (1.0, near_repeat / 2),
            Verdict.RECURRING_ERROR: (1.0, near_repeat),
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


_WEIGHTS = Weights(near_repeat=0.5, kept_on_progress=0.65)


class LoopState(msgspec.Struct, array_like=True):
    """What a run remembers of its latest steps."""

    score: float = 0.0
    evidence: float = 0.0
    recent: bytes = b""  # fingerprints, oldest first
    stale_steps: int = 0  # steps since the last one that made progress
    stale_tools: tuple[str, ...] = ()  # the latest few tools among those steps
    finding: str = ""  # the latest thing that the score noticed, in tool names and numbers


def step_features(tool: str, args: bytes | None, result: bytes | None, error: str | None) -> bytes:
    """Fingerprint one tool call from its canonical JSON. Empty when its content is unknown."""
    if args is None or (result is None and not error):
        return b""
    tool_hash = _hash(tool.encode("utf-8", "replace"))
    call = _hash(args, tool_hash)
    outcome = _hash(result or b"")
    if len(args) > 2 * _ARGS_EDGE_BYTES:
        args = args[:_ARGS_EDGE_BYTES] + b" " + args[-_ARGS_EDGE_BYTES:]
    if error:
        outcome = _hash(error.encode("utf-8", "replace"), outcome)
        topic, words = tool_hash, _word_bits(_KEY_OR_ESCAPE.sub(b" ", args))
    elif _SPACE in args:
        values = _KEY_OR_ESCAPE.sub(b" ", args)
        topic = _hash(_identifiers(values), tool_hash)
        words = _word_bits(values)
    else:  # no free text, so nothing that could be reworded
        topic, words = call, _NO_WORDS
    return _FINGERPRINT.pack(
        call & _LOW_32,
        outcome & _LOW_32,
        topic & _LOW_32,
        tool_hash & 0xFFFF,
        bool(error),
        words,
    )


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
    since_progress = recent[-_SIZE * (state.stale_steps + 1) :]  # with the step that made it
    # On bytes, `find` is several times quicker than `in`.
    if since_progress.find(features) >= 0:
        return Verdict.REPEAT
    if features[_FAILED]:
        return _judge_failure(recent, features)
    if recent.find(features[_CALL]) >= 0:
        if features in recent:
            return Verdict.RECHECK
        last_try = next(_matching(recent, features, _CALL), None)
        if last_try and recent.count(last_try) > 1:
            return Verdict.BREAKTHROUGH
    if since_progress.find(features[_OUTCOME_AND_TOPIC]) >= 0 and any(
        _alike(old, features) for old in _matching(since_progress, features, _OUTCOME_AND_TOPIC)
    ):
        return Verdict.REWORDING
    return Verdict.PROGRESS


def _judge_failure(recent: bytes, features: bytes) -> Verdict:
    last_try = next(_similar_calls(recent, features), None)
    if last_try and not last_try[_FAILED]:
        return Verdict.NEW_ERROR  # it worked last time, so earlier failures were dealt with
    if recent.count(features) > 1:
        return Verdict.REPEAT
    if features[_OUTCOME_AND_TOPIC] in recent:
        return Verdict.RECURRING_ERROR
    return Verdict.RETRY if last_try else Verdict.NEW_ERROR


def _matching(recent: bytes, features: bytes, field: slice) -> Iterator[bytes]:
    """The earlier fingerprints that agree with this one in a field, latest first."""
    wanted = features[field]
    end = len(recent)
    while (at := recent.rfind(wanted, 0, end)) >= 0:
        start = at - field.start
        if start % _SIZE == 0:  # or else the bytes matched by chance, in another field
            yield recent[start : start + _SIZE]
        end = at + len(wanted) - 1


def _similar_calls(recent: bytes, features: bytes) -> Iterator[bytes]:
    """The earlier calls of this tool with much the same arguments, latest first."""
    return (old for old in _matching(recent, features, _TOOL) if _alike(old, features))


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
        others = [other for other in state.stale_tools if other != name]
        state.stale_tools = (*others, name)[-_NAMED_TOOLS:]
        if verdict is not Verdict.RECHECK:
            state.finding = _describe(state, name, features, verdict) or state.finding
    if state.evidence or verdict is not Verdict.PROGRESS:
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
    if verdict is Verdict.REPEAT:
        return _describe_repeat(state, tool, features)
    steps = state.recent + features
    times = steps.count(features[_OUTCOME_AND_TOPIC])
    if verdict is Verdict.REWORDING:
        return f"{tool} ×{times}, reworded, same result"
    if verdict is Verdict.RECURRING_ERROR:
        return f"{tool} ×{times}, same error"
    if verdict is Verdict.RETRY:
        times = sum(old[_FAILED] for old in _similar_calls(steps, features))
        return f"{tool} ×{times}, similar calls failed"
    if state.finding and state.evidence >= SUSPECTED_EVIDENCE:
        return ""  # one new error is not why the score is high
    failures = steps[_FAILED::_SIZE]
    if sum(failures) < 2:
        return ""
    return f"{sum(failures)} of the last {len(failures)} calls failed, most recently {tool}"


def _describe_repeat(state: LoopState, tool: str, features: bytes) -> str:
    steps = state.recent + features
    # The longest stretch that repeats decides the period, so that A A B is not read as A A.
    period, length = max(
        ((period, _periodic_length(steps, period)) for period in _distances(steps, features)),
        key=lambda found: found[1] - found[0],
        default=(1, 1),
    )
    laps = length // period
    or_more = "+" if length > _WINDOW_STEPS else ""  # it may have begun before the window
    if 1 < period <= state.stale_steps and (laps > 1 or or_more):
        tools = ", ".join(state.stale_tools[-period:])
        return f"cycle of {period} steps ×{laps}{or_more} ({tools})"
    outcome = "error" if features[_FAILED] else "result"
    return f"{tool} ×{steps.count(features)}{or_more}, same {outcome}"


def _distances(steps: bytes, features: bytes) -> Iterator[int]:
    """How many steps back the last step occurred before, nearest first."""
    last = at = len(steps) - _SIZE
    while (at := steps.rfind(features, 0, at)) >= 0:
        yield max(1, (last - at) // _SIZE)
        if steps.startswith(steps[last - at :]):
            return  # this period explains the whole window, and no longer one can do better


def _periodic_length(steps: bytes, period: int) -> int:
    """How many of the latest steps follow a pattern of this period."""
    earlier = steps[: -period * _SIZE]
    if steps.endswith(earlier):
        return len(steps) // _SIZE
    matched = 1
    while steps.endswith(earlier[-(matched + 1) * _SIZE :]):
        matched += 1
    return period + matched
