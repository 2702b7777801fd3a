"""Seeded streams of events in time order, with loops, errors, pauses and late feedback."""

import random

from tests.support.events import call, event, finished, score


def mixed_stream(seed, start, runs=12, prefix="run"):
    rng = random.Random(seed)
    events = []
    for number in range(runs):
        run_id, at = f"{prefix}-{number}", start + rng.uniform(0, 60)
        for position, item in enumerate(_story(rng, run_id)):
            at += rng.choice([0.01, 0.5, 2, 25])
            events.append(item | {"id": position, "time": round(at, 3)})
    return sorted(events, key=lambda item: item["time"])


def _story(rng, run_id):
    yield event("run_started", run_id, service=rng.choice("ab"), labels={"tier": rng.choice("xy")})
    variety = rng.choice([1, 2, 50])
    for step in range(rng.randint(1, 14)):
        tool = rng.choice(["lookup", "search"][:variety])
        if rng.random() < 0.3:
            yield event("tool_started", run_id, tool=tool, call_id=step)
        error = "down" if rng.random() < 0.15 else None
        took = rng.lognormvariate(6, 2)
        yield call(
            run_id,
            tool=tool,
            call_id=step,
            args=rng.randrange(variety),
            error=error,
            duration_ms=took,
        )
        yield rng.choice(
            [
                event(
                    "model_call", run_id, model="m", input_tokens=step * 900, cost_usd=rng.random()
                ),
                score(rng.random(), run_id),
                event("heartbeat", run_id),
                event("waiting", run_id),
            ]
        )
    if rng.random() < 0.9:
        yield finished(run_id, rng.choice(["completed"] * 4 + ["failed", "killed", "cancelled"]))
    for _ in range(rng.randrange(3)):
        yield event("feedback", run_id, user_verified=rng.random() < 0.6)


def cut(events, rng):
    """The same events in batches of random sizes."""
    position = 0
    while position < len(events):
        size = rng.choice([1, 2, 7, 40])
        yield events[position : position + size]
        position += size


VARIED_RULES = """
incidents:
  stuck: {condition: num_steps_without_progress > 2, severity: critical, action: kill_agent}
  doubtful: {condition: self_consistency_score < 0.4, severity: major, action: nudge}
  idle: {condition: idle_time > 20s, severity: warning, action: nudge}
  hanging: {condition: time_in_tool > 1.5s, severity: warning}
  dear: {condition: cost > $2 and steps > 3, severity: major, match: {labels: {tier: x}}}
  erring: {condition: error_streak >= 1, for: 10s, severity: info, mode: shadow}
  rejected: {condition: not user_verified or outcome == "killed", severity: info}
"""
