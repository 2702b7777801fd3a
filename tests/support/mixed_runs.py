"""Runs of every kind, for checking figures against the lists behind them."""

import random

from tests.support.events import call, event, finished


def mixed_runs(now, count=150, seed=1, hours=50):
    rng, events = random.Random(seed), []
    for number in range(count):
        run_id, at = f"run-{number}", now - 60 - rng.uniform(0, hours * 3600)
        identity = {
            "agent": rng.choice(["refund", "support"]),
            "environment": rng.choice(["production", "staging"]),
        }
        if rng.random() < 0.1:
            identity["parent_run_id"] = "run-0"
        usage = {
            "model": "own-model",
            "input_tokens": 100,
            "cost_usd": rng.choice([0.02, 0.05, None]),
        }
        events.append(event("model_call", run_id, time=at, **identity, **usage))
        for step in range(rng.randint(0, 3)):
            error = "timed out" if rng.random() < 0.2 else None
            took = rng.randint(5, 900)
            events.append(
                call(run_id, time=at + step, args=step, error=error, duration_ms=took, **identity)
            )
        status = rng.choice(["completed"] * 6 + ["failed", "killed", "cancelled", None])
        if status:
            verdict = rng.choice([True, False, None])
            events.append(finished(run_id, status, time=at + 30, user_verified=verdict, **identity))
    return events


def release_runs(release, count, completion, until, **fields):
    """One a second, with the failures spread evenly."""
    return [
        finished(
            f"{release}-{until}-{number}",
            "completed" if int((number + 1) * completion) > int(number * completion) else "failed",
            time=until - count + number,
            release=release,
            **fields,
        )
        for number in range(count)
    ]
