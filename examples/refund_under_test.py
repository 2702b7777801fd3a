"""An agent for `keelwatch test`, which calls `run` with each scenario's input."""

import re

import keelwatch

watch = keelwatch.Client(agent="refund", release="2027.1")
TOTALS = {"A-1001": 42.5, "A-1002": 18.0, "A-1003": 99.9}


@watch.tool(idempotent=True, timeout=10)
def lookup_order(order_id: str) -> dict:
    return {"total": TOTALS.get(order_id)}


@watch.tool(idempotent=True)
def issue_refund(order_id: str, amount: float) -> dict:
    return {"refunded": amount}


def twice(tool, *args):
    try:
        return tool(*args)
    except (ConnectionError, TimeoutError):
        return tool(*args)


def run(message: str) -> str:
    order_id = re.search(r"[A-Z]-\d+", message)[0]
    with watch.run(input=message, max_steps=15) as task:
        try:
            total = (twice(lookup_order, order_id) or {}).get("total")
            if total is None:
                return f"I cannot find order {order_id}."
            twice(issue_refund, order_id, total)
        except (ConnectionError, TimeoutError):
            task.fail("the order service is down")
            return "I cannot reach our order system. Please try again later."
        return f"I have refunded ${total:.2f} for order {order_id}."
