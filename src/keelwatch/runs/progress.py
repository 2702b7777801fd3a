"""Whether an agent's steps are getting anywhere."""

from msgspec import Struct, field
from xxhash import xxh3_64_digest

from keelwatch.runs.loop_score import LoopState, observe_step, step_features

REMEMBERED_STEPS = 256
NO_PROGRESS_BELOW = 0.4

_FINGERPRINT_SIZE = 8
_UNKNOWN = bytes(_FINGERPRINT_SIZE)
_BLANK = b'""'
# What instrumentations send in place of content that they withhold.
_WITHHELD = frozenset({None, b'"__REDACTED__"', b'"[REDACTED]"', b'"<redacted>"', b'"[redacted]"'})


class Progress(Struct, array_like=True, gc=False):
    streak: int = 0
    streak_before_latest: int = 0
    seen: bytes = b""  # Fingerprints of distinct steps, the most recent last.
    loop: LoopState = field(default_factory=LoopState)
    # The latest step was scored as no progress, so the next one's score is waited for.
    expects_score: bool = False
    streak_if_unscored: int | None = None


def step_digest(tool: str, args: bytes | None, result: bytes | None, error: str | None) -> bytes:
    """All that loop detection needs from a step, given its whole content as canonical JSON."""
    if args in _WITHHELD:
        args = None
    if result in _WITHHELD:
        result = None
    if args == _BLANK and result in (None, _BLANK):  # As a scrubber leaves them.
        args = None
    if args is None or (result is None and not error):
        fingerprint = _UNKNOWN
    else:
        parts = (tool.encode(), args, result or b"", error.encode() if error else b"")
        fingerprint = xxh3_64_digest(b"\0".join(parts))
    return fingerprint + step_features(tool, args, result, error)


def has_content(digest: bytes | None) -> bool:
    return digest is not None and not digest.startswith(_UNKNOWN)


def record_step(progress: Progress, tool: str, digest: bytes) -> None:
    observe_step(progress.loop, tool, digest[_FINGERPRINT_SIZE:])
    if progress.streak_if_unscored is not None:
        progress.streak, progress.streak_if_unscored = progress.streak_if_unscored, None
    progress.streak_before_latest = progress.streak
    expects_score, progress.expects_score = progress.expects_score, False

    fingerprint, seen = digest[:_FINGERPRINT_SIZE], progress.seen
    if fingerprint != _UNKNOWN and seen.find(fingerprint) >= 0:
        progress.streak += 1
        progress.seen = seen.replace(fingerprint, b"", 1) + fingerprint
        return
    if fingerprint != _UNKNOWN:
        progress.seen = (seen + fingerprint)[-REMEMBERED_STEPS * _FINGERPRINT_SIZE :]
    # Ending the streak just until the score comes would make a rule fire anew at every step.
    if expects_score:
        progress.streak_if_unscored = 0
    else:
        progress.streak = 0


def overrule_latest_step(progress: Progress, score: float) -> None:
    progress.expects_score, progress.streak_if_unscored = score < NO_PROGRESS_BELOW, None
    progress.streak = progress.streak_before_latest + 1 if progress.expects_score else 0
