"""What real frameworks sent, against its ground truth, in four orders of arrival."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from benchmarks.support.report import Report
from keelwatch.ingest.files.reader import read_file
from tests.support.harness import Harness

CAPTURES = Path(__file__).parents[2] / "shared/data/captures"

# What the telemetry does not show, and so what a run must say instead. See docs/frameworks.md.
NOT_SHOWN = {
    "shipit-agent/failed": {"outcome": "running", "model_errors": 2},
    "smolagents/failed": {"agent": None},
}


def main():
    if not CAPTURES.exists():
        print("Skipped: there are no shared captures")
        return 0
    captures = [
        (listing.parent / scenario, truth)
        for listing in sorted(CAPTURES.glob("*/expected.json"))
        for scenario, truth in json.loads(listing.read_text())["scenarios"].items()
        if (listing.parent / scenario).exists()
    ]
    report = Report()
    for order, arrange in ORDERS.items():
        right = _count_right(captures, lambda server, folder, by=arrange: _post(server, folder, by))
        report.figure(f"Captures right, {order}", right, "captures", at_least=len(captures))
    streams = [capture for capture in captures if (capture[0] / "events.jsonl").exists()]
    right = _count_right(streams, _import_stream)
    report.figure("shipit-agent streams right, imported", right, "streams", at_least=len(streams))
    return report.missed


def _merged(bodies):
    if not bodies[0].startswith(b"{"):
        return [b"".join(bodies)]  # Protobuf messages merge by being joined.
    batches = [batch for body in bodies for batch in json.loads(body)["resourceSpans"]]
    return [json.dumps({"resourceSpans": batches}).encode()]


ORDERS = {
    "as sent": lambda bodies: bodies,
    "reversed": lambda bodies: bodies[::-1],
    "in one request": _merged,
    "sent twice": lambda bodies: bodies * 2,
}


def _post(server, folder, arrange):
    for body in arrange([file.read_bytes() for file in sorted(folder.glob("[0-9]*"))]):
        kind = "json" if body.startswith(b"{") else "x-protobuf"
        headers = {"content-type": f"application/{kind}"}
        reply = server.http.post("/v1/traces", content=body, headers=headers)
        assert (reply.status_code, reply.content.strip(b"{}")) == (200, b""), reply.content
    return NOT_SHOWN.get(f"{folder.parent.name}/{folder.name}", {})


def _import_stream(server, folder):
    events = [entry.item for entry in read_file(folder / "events.jsonl")]
    assert not server.send(msgspec.to_builtins(events), origin="imported")["rejected"]
    return {"agent": "shipit-agent"}


def _count_right(captures, send):
    right, known = 0, set()
    with TemporaryDirectory() as folder, Harness(Path(folder)) as server:
        for capture, truth in captures:
            not_shown = send(server, capture)
            runs = server.every("/v1/runs", limit=1000)
            new = [run for run in runs if run["run_id"] not in known and not run["parent_run_id"]]
            known.update(run["run_id"] for run in runs)
            wanted, found = _wanted(capture.name, truth) | not_shown, _found(new)
            wrong = {
                key: (found.get(key), wanted[key])
                for key in wanted
                if found.get(key) != wanted[key]
            }
            if wrong:
                print(f"  {capture.parent.name}/{capture.name} (found, wanted): {wrong}")
            right += not wrong
    return right


def _wanted(scenario, truth):
    same = ("runs", "outcome", "model_calls", "model_errors", "input_tokens", "output_tokens")
    return {
        **{key: truth[key] for key in same},
        "agent": truth["agents"][0],
        "tool_calls": sum(truth["tool_calls"].values()),
        "tool_errors": sum(truth["tool_errors"].values()),
        "unknown_tool_calls": truth["unknown_tool_calls"],
        "denied_calls": truth["blocked_tool_calls"],
        "stuck_loop": truth["stuck_loop"] and not scenario.endswith("no_content"),
    }


def _found(runs):
    if len(runs) != 1:
        return {"runs": len(runs)}
    (run,) = runs
    return run | {
        "runs": 1,
        "outcome": "step_limit" if run["reason"] == "step_limit" else run["status"],
        "stuck_loop": any(firing["rule"] == "stuck_loop" for firing in run["fired"]),
    }
