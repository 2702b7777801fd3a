import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from keelwatch import CallBlocked, Client, RunKilled
from keelwatch.rules.agent_policy import load_for_agent
from keelwatch.rules.yaml_file import FileError
from tests.support.agents import calls_until_killed, offline, record
from tests.support.events import one_rule

REFUNDS = """
incidents: {}
constraints:
  known_tools:
    allow: [lookup_*, refund]
  look_first:
    tool: refund
    after: lookup_order
    same: order_id
    message: Look the order up.
  large_refunds:
    tool: refund
    when: amount > $500
    needs_approval: true
  two_at_most:
    tool: refund
    max_calls: 2
"""


class Shop:
    def __init__(self, watch=None):
        self.watch, self.paid = watch or offline(), []

        @self.watch.tool(read_only=True)
        def lookup_order(order_id):
            if order_id == "missing":
                raise LookupError(order_id)

        @self.watch.tool
        def refund(order_id, amount=1000):
            self.paid.append(amount)

        self.lookup, self.refund = lookup_order, refund


def why_blocked(tool, *args, **kwargs):
    try:
        tool(*args, **kwargs)
    except CallBlocked as refusal:
        return str(refusal)
    return None


def test_a_refund_needs_a_lookup_of_the_same_order_that_succeeded():
    shop = Shop()
    with record(REFUNDS) as recording, shop.watch.run():
        shop.lookup("A")
        with suppress(LookupError):
            shop.lookup("missing")
        assert why_blocked(shop.refund, "missing", 5)
        assert why_blocked(shop.refund, "B", 5) == (
            "This call of refund was blocked: lookup_order must succeed first with the same "
            "order_id. Look the order up."
        )
        shop.refund("A", 500)
    assert shop.paid == [500]
    assert recording.events("tool_call")[-1]["allowed_by"] == "known_tools, look_first, two_at_most"
    assert [e["actions"] for e in recording.events("rule_fired")] == [["escalate_to_human"]] * 2


def test_a_lookup_that_was_rolled_back_proves_nothing():
    shop = Shop()
    rule = one_rule("self_consistency_score < 0.4", action="rollback_steps(1)")
    with record(REFUNDS.replace("incidents: {}\n", rule)), shop.watch.run() as run:
        shop.lookup("A")
        run.score("self_consistency", 0)
        assert why_blocked(shop.refund, "A", 5)


@pytest.mark.parametrize(
    ("approver", "paid"),
    [
        (lambda call: call.args["amount"] == 1000, [1000]),
        (lambda call: "no", []),
        (lambda call: 1 / 0, []),
        (None, []),
    ],
)
def test_a_large_refund_needs_a_plain_yes(approver, paid):
    shop = Shop()
    with record(REFUNDS, approver=approver), shop.watch.run() as run:
        shop.lookup("A")
        why_blocked(shop.refund, "A")
        assert run.status == "running"
    assert shop.paid == paid


def test_parallel_calls_cannot_pass_a_limit_and_blocked_ones_do_not_use_it():
    shop = Shop()
    with record(REFUNDS), shop.watch.run() as run, ThreadPoolExecutor(8) as pool:
        shop.lookup("A")
        assert why_blocked(shop.refund, "A", 900)
        list(pool.map(run.bind(lambda n: why_blocked(shop.refund, "A", n)), range(40)))
    assert len(shop.paid) == 2


def test_a_tool_that_is_not_listed_is_denied_even_outside_a_run():
    shell = offline().tool(name="shell")(lambda: pytest.fail("it ran"))
    with record(REFUNDS) as recording:
        assert "the tools allowed are: lookup_*, refund" in why_blocked(shell)
    assert recording.events("run_finished")[0]["status"] == "cancelled"


CASES = [
    ("amount <= $500", {"amount": 500}, True),
    ("amount <= $500", {"Amount": Decimal("500.01")}, False),
    ("amount <= $500", {"amount": "5"}, None),
    ("amount <= $500", {"amount": True}, None),
    ("amount <= $500", {"amount": None}, None),
    ("amount <= $500", {"amount": 1, "AMOUNT": 900}, None),
    ("not (amount > $500)", {"amount": float("nan")}, None),
    ("amount != 600", {"amount": "600"}, None),
    ("amount < 1", {"amount": 10**400}, None),
    ("amount / items < 10", {"amount": 5, "items": 0}, None),
    ('arg("order.total") * 2 < 10', {"order": {"total": 4}}, True),
    ('matches(to, "*@example.com") and length(cc) < 2', {"to": "a@example.com", "cc": []}, True),
    ('matches(to, "*@example.com")', {"to": ["a@example.com"]}, None),
    ('dry_run or currency == "USD"', {"dry_run": True}, True),
    ('dry_run or currency == "USD"', {"dry_run": "false", "currency": "EUR"}, None),
]


@pytest.mark.parametrize(("condition", "args", "holds"), CASES)
def test_a_condition_that_cannot_be_evaluated_denies_either_way(condition, args, holds):
    watch = offline()
    pay = watch.tool(name="pay")(lambda **args: None)
    with record(f"constraints:\n  c:\n    require: '{condition}'\n"), watch.run():
        assert (why_blocked(pay, **args) is None) == (holds is True)
    with record(f"constraints:\n  c:\n    when: '{condition}'\n    deny: pay\n"), watch.run():
        assert (why_blocked(pay, **args) is None) == (holds is False)


def test_an_agent_can_refuse_everything_until_it_has_constraints(tmp_path):
    file = tmp_path / "rules.yaml"
    for text, is_blocked in (("incidents: {}", True), ("constraints: {}", False)):
        file.write_text(text)
        shop = Shop(offline(require_constraints=True, rules=file))
        with shop.watch.run():
            assert bool(why_blocked(shop.lookup, "A")) == is_blocked


@pytest.mark.parametrize(("answer", "status"), [(True, "completed"), (False, "killed")])
def test_a_rule_can_pause_a_run_for_approval(answer, status):
    watch = offline()

    async def approver(call):
        assert (call, run.status) == (None, "waiting")
        return answer

    async def agent():
        async with run:
            run.score("risk", 1)

    rule = one_rule('score("risk") > 0', action="pause_for_approval")
    with record(rule, approver=approver), suppress(RunKilled):
        run = watch.run()
        asyncio.run(agent())
    assert run.status == status


WHOLE_FILE = """
Incidents:
  stuck_loop:
    condition: num_steps_without_progress > ${REPEATS:-2}
    severity: critical
    action: kill_agent
    runbook: ${WIKI}/loops
  slow:
    condition: tool_latency_p99 > ${SLOW}
    severity: warning
channels:
  ops: {type: webhook, url: "${HOOK}", secret: "${SECRET}"}
releases: {}
"""


def test_the_servers_whole_file_will_do_without_its_variables(tmp_path, monkeypatch):
    file = tmp_path / "keelwatch.yaml"
    file.write_bytes(WHOLE_FILE.replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.setenv("KEELWATCH_RULES", str(file))
    assert calls_until_killed(Client("refund")) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "constraint:\n  c: {deny: x}",
            "1:1: unknown key 'constraint'. Did you mean 'constraints'",
        ),
        (
            "constraints:\n  c:\n    deny: ${BANNED}",
            "3:11: the agent needs the environment variable BANNED",
        ),
        ("\n", "the file is empty"),
        ("constraints:\n  c:\n    tool: x", "constrains nothing"),
        ("constraints:\n  c:\n    same: id\n    deny: x", "Name its tool under 'after'"),
        (
            "constraints:\n  c:\n    require: lenght(x) < 2",
            "3:14: unknown function 'lenght'. Did you mean",
        ),
        ("constraints:\n  c:\n    require: amount + 1", "not a comparison"),
        ("constraints:\n  c:\n    allow:\n    deny: x", "'allow' is empty"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, message, tmp_path):
    (tmp_path / "k.yaml").write_text(text)
    with pytest.raises(FileError, match=message):
        load_for_agent(tmp_path / "k.yaml")
