"""Short ways to write events and rules."""

from pathlib import Path

THREE_RULES = (Path(__file__).parents[2] / "examples/keelwatch.yaml").read_text()


def event(kind, run_id="r", **fields):
    return {"run_id": run_id, "type": kind, "agent": "refund", **fields}


def call(run_id="r", **fields):
    return event(
        "tool_call", run_id, **{"tool": "lookup", "args": {"id": 1}, "result": "none"} | fields
    )


def loop(run_id="r", times=7, **fields):
    return [call(run_id, **fields) for _ in range(times)]


def finished(run_id="r", status="completed", **fields):
    return event("run_finished", run_id, status=status, **fields)


def score(value, run_id="r", name="self_consistency", **fields):
    return event("score", run_id, name=name, value=value, **fields)


def timed_calls(count, duration_ms, run_id="r", **fields):
    """Calls that differ from each other and from those of any other duration."""
    return [
        call(run_id, args=[n, duration_ms], duration_ms=duration_ms, **fields) for n in range(count)
    ]


def one_rule(condition, name="rule", **options):
    lines = {"condition": f"'{condition}'", "severity": "major"} | options
    body = "".join(f"    {key.rstrip('_')}: {value}\n" for key, value in lines.items())
    return f"incidents:\n  {name}:\n{body}"
