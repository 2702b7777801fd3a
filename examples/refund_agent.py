"""A refund agent that goes wrong in each way that Keelwatch can deal with. Its model is a script.

    python examples/refund_agent.py

It needs no server. With KEELWATCH_URL and KEELWATCH_TOKEN set, the runs also show on the board.
"""

import logging
from pathlib import Path

import keelwatch


def approve(call: keelwatch.Call | None) -> bool:
    """Stands in for the operator, who would run `keelwatch actions approve`."""
    print(f"  an operator approves {call.tool if call else 'the run'}")
    return True


watch = keelwatch.Client(
    agent="refund",
    release="2027.1",
    rules=Path(__file__).with_suffix(".yaml"),
    approver=approve,
    backoff=keelwatch.Backoff(first=0.05),
)
outages = {"A-1002": 2}


@watch.tool(idempotent=True, read_only=True, timeout=10)
def lookup_order(order_id: str) -> dict:
    print(f"  lookup_order({order_id})")
    if outages.get(order_id):
        outages[order_id] -= 1
        raise ConnectionError("the shop is busy")
    return {"total": 42.5} if order_id.startswith("A-") else {"error": "no such order"}


def release_funds(call: keelwatch.Call) -> None:
    print(f"  released {call.result}")


@watch.tool(compensate=release_funds)
def hold_funds(order_id: str, amount: float) -> str:
    print(f"  hold_funds({order_id}, ${amount})")
    return f"hold-{order_id}"


@watch.tool
def issue_refund(order_id: str, amount: float) -> str:
    print(f"  issue_refund({order_id}, ${amount})")
    return "paid"


def kill_agent(run: keelwatch.Run) -> None:
    """The model keeps looking for an order that does not exist, and heeds nothing."""
    while True:
        lookup_order("Z-0")


def nudge(run: keelwatch.Run) -> None:
    """The same loop, in a model that listens."""
    while not (advice := run.take_nudges()):
        lookup_order("Z-0")
    print(f"  the model is told: {advice[0]}")


def retry_with_backoff(run: keelwatch.Run) -> None:
    """The shop fails twice, and the model never hears of it."""
    issue_refund("A-1002", lookup_order("A-1002")["total"])


def rollback_last_two_steps(run: keelwatch.Run) -> None:
    """The model makes up an amount, and its self-consistency score gives it away."""
    lookup_order("A-1003")
    run.state["hold"] = hold_funds("A-1003", 425.0)
    run.score("self_consistency", 0.2)
    print(f"  the state is back to {run.state}")
    issue_refund("A-1003", lookup_order("A-1003")["total"])


def escalate_to_human(run: keelwatch.Run) -> None:
    """A payment cannot be undone, so this rollback goes to a person and nothing is paid twice."""
    issue_refund("A-1004", lookup_order("A-1004")["total"])
    run.score("self_consistency", 0.2)
    print(f"  the model is told: {run.take_nudges()[0]}")


def pause_for_approval(run: keelwatch.Run) -> None:
    """Constraints: no refund without a lookup, and none above $500 without approval."""
    try:
        issue_refund("A-1005", 900.0)
    except keelwatch.CallBlocked as refusal:
        print(f"  the model is told: {refusal}")
    lookup_order("A-1005")
    issue_refund("A-1005", 900.0)


memory = keelwatch.Memory(lambda old: f"{len(old)} messages about order A-1006", keep_last=2)


def compact_memory_and_switch_model(run: keelwatch.Run) -> None:
    """A long conversation is summarised, and goes on with a cheaper model."""
    for turn in range(4):
        memory.add({"role": "user", "content": f"question {turn}"})
        print(f"  {run.model} reads {len(memory.messages())} messages")
        memory.add({"role": "assistant", "content": f"answer {turn}"})
        run.model_call(model=run.model, input_tokens=7000, output_tokens=100)


SCENES = (
    kill_agent,
    nudge,
    retry_with_backoff,
    rollback_last_two_steps,
    escalate_to_human,
    pause_for_approval,
    compact_memory_and_switch_model,
)

if __name__ == "__main__":
    logging.getLogger("keelwatch").setLevel(logging.ERROR)
    for scene in SCENES:
        print(f"\n{scene.__name__}: {scene.__doc__}")
        try:
            with watch.run(input=scene.__doc__, max_steps=15, model="gpt-4o", memory=memory) as run:
                scene(run)
        except keelwatch.RunKilled as stop:
            print(f"  stopped by {stop}")
        print(f"  => {run.status}")
