"""What the scenarios of spans share."""

import random

from tests.support.otlp import in_trace, send, span

WEB, CALL, INNER = "01" * 8, "02" * 8, "03" * 8
DOWN = ("GatewayError", "down")


def oi(kind, name, start, end, scope, attributes=None, **options):
    facts = {"openinference.span.kind": kind} | (attributes or {})
    return span(name, start, end, facts, scope=f"openinference.instrumentation.{scope}", **options)


def oi_llm(start, scope, **options):
    return oi("LLM", "llm", start, start + 0.5, scope, {"llm.token_count.prompt": 100}, **options)


def check_in_every_order(server, scenarios):
    """Each scenario is its spans, and fields of the one run that they must give."""
    for number, (scenario, (spans, expected)) in enumerate(scenarios.items(), start=1):
        shuffled = random.Random(number).sample(spans, len(spans))
        orders = [[spans], *([[one] for one in order] for order in (spans, spans[::-1], shuffled))]
        if scenario.startswith("two instrumentations"):  # They end, and so arrive, side by side.
            orders[-1] = orders[1] * 2
        for variant, requests in enumerate(orders):
            run_id = f"{number:030x}{variant:02x}"
            for request in requests:
                send(server, *in_trace(run_id, request))
            run = server.run(run_id)
            run["rules"] = [firing["rule"] for firing in run["fired"]]
            run["stuck"] = "stuck_loop" in run["rules"]
            assert {key: run[key] for key in expected} == expected, (scenario, variant)
