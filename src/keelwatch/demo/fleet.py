"""Three imaginary agents, and what each of their runs is going to do."""

import random
from dataclasses import dataclass, field
from typing import Any

REFUND, SUPPORT, RESEARCH = "refund-agent", "support-agent", "research-agent"
ENVIRONMENT = "production"


@dataclass(frozen=True)
class Release:
    service: str
    name: str
    model: str
    completion: float


GOOD_REFUND = Release(REFUND, "2027.1", "gpt-4.1", 0.89)
BAD_REFUND = Release(REFUND, "2027.2", "gpt-4.1-mini", 0.62)
SUPPORT_RELEASE = Release(SUPPORT, "4.12.0", "claude-haiku-4-5", 0.97)
RESEARCH_RELEASE = Release(RESEARCH, "0.9.3", "claude-sonnet-4-5", 0.93)
RELEASES = (GOOD_REFUND, BAD_REFUND, SUPPORT_RELEASE, RESEARCH_RELEASE)


@dataclass(frozen=True)
class Tool:
    name: str
    median_seconds: float
    failure_rate: float = 0.0
    server: str | None = None
    read_only: bool = True


LOOKUP_ORDER = Tool("lookup_order", 0.12, 0.04)
CHECK_POLICY = Tool("check_policy", 0.05)
ISSUE_REFUND = Tool("issue_refund", 0.6, 0.01, "payments", read_only=False)
GET_CUSTOMER = Tool("get_customer", 0.09, 0.02, "crm")
SEARCH_DOCS = Tool("search_docs", 0.3, 0.02)
WEB_SEARCH = Tool("web_search", 0.7, 0.02, "browser")
FETCH_PAGE = Tool("fetch_page", 0.9, 0.07, "browser")
TOOLS = (
    LOOKUP_ORDER,
    CHECK_POLICY,
    ISSUE_REFUND,
    GET_CUSTOMER,
    SEARCH_DOCS,
    WEB_SEARCH,
    FETCH_PAGE,
)

_QUESTIONS = ("change my address", "export my invoices", "add a team member", "reset two-factor")
_TOPICS = ("battery recycling", "port congestion", "heat pump sales", "rail freight prices")
_ERRORS = ("503 Service Unavailable", "429 Too Many Requests", "502 Bad Gateway")


@dataclass(frozen=True)
class ModelCall:
    seconds: float
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int

    def usage(self, release: Release) -> dict[str, Any]:
        tokens = {name: count for name, count in vars(self).items() if name != "seconds"}
        return {"model": release.model, "duration_ms": self.seconds * 1000, **tokens}


@dataclass(frozen=True)
class ToolCall:
    tool: Tool
    seconds: float
    args: dict[str, Any]
    result: Any = None
    error: str | None = None


@dataclass(frozen=True)
class Consistency:
    value: float
    reason: str | None = None


@dataclass
class Plan:
    run_id: str
    release: Release
    task: str
    labels: dict[str, str]
    session_id: str | None = None
    steps: list[ModelCall | ToolCall | Consistency] = field(default_factory=list)
    answer: str | None = None
    failure: str | None = None
    user_verified: bool | None = None


class Fleet:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self._owed_failures = dict.fromkeys(RELEASES, 0.0)
        self._conversation = ""

    def plan(self, release: Release, *, slow_web: bool = False) -> Plan:
        if release.service == REFUND:
            plan = self.refund(release, self.random.randint(12, 480))
        else:
            plan = self.support() if release.service == SUPPORT else self._research(slow_web)
        self._decide_outcome(plan)
        return plan

    def refund(self, release: Release, amount: int) -> Plan:
        order = f"A-{self.random.randint(10_000, 99_999)}"
        plan = self._start(release, f"Order {order} arrived damaged. Please refund it.")
        self._call_tool(
            plan, LOOKUP_ORDER, {"order_id": order}, {"total": amount, "status": "delivered"}
        )
        self._call_tool(
            plan, CHECK_POLICY, {"reason": "damaged", "total": amount}, {"refundable": True}
        )
        self._call_tool(
            plan, ISSUE_REFUND, {"order_id": order, "amount": amount}, {"status": "paid"}
        )
        return self._answer(plan, f"I have refunded ${amount} for order {order}.")

    def support(self, consistency: Consistency | None = None) -> Plan:
        question = self.random.choice(_QUESTIONS)
        plan = self._start(SUPPORT_RELEASE, f"How do I {question}?")
        if not self._conversation or self.random.random() < 0.4:
            self._conversation = f"chat-{self.random.getrandbits(24):06x}"
        plan.session_id = self._conversation
        self._call_tool(
            plan, GET_CUSTOMER, {"chat": self._conversation}, {"tier": plan.labels["tier"]}
        )
        self._call_tool(
            plan, SEARCH_DOCS, {"query": question}, [f"How to {question}", "Account basics"]
        )
        if consistency:
            plan.steps.append(consistency)
            self._call_tool(
                plan, SEARCH_DOCS, {"query": f"{question} step by step"}, ["Full guide"]
            )
        plan.steps.append(Consistency(round(self.random.uniform(0.72, 1), 2)))
        return self._answer(plan, f"You can {question} under Settings.")

    def loop(self) -> Plan:
        """It would go on for twenty steps if nothing stopped it."""
        topic = self.random.choice(_TOPICS)
        plan = self._start(RESEARCH_RELEASE, f"Find the 2031 figures for {topic}.")
        for _ in range(20):
            self._call_model(plan, 0.4)
            plan.steps.append(
                ToolCall(WEB_SEARCH, self._around(0.35), {"query": f"{topic} 2031"}, [])
            )
        plan.failure = "step_limit"
        return plan

    def _research(self, slow_web: bool) -> Plan:
        topic = self.random.choice(_TOPICS)
        plan = self._start(RESEARCH_RELEASE, f"Write a short brief on {topic}.")
        pages = [f"https://example.com/{n}" for n in self.random.sample(range(900), 3)]
        self._call_tool(plan, WEB_SEARCH, {"query": topic}, pages)
        for url in pages:
            self._call_tool(plan, FETCH_PAGE, {"url": url}, f"An article on {topic}, from {url}.")
            if slow_web and self.random.random() < 0.4:
                plan.steps[-1] = ToolCall(
                    FETCH_PAGE, self.random.uniform(11, 15), {"url": url}, "A page."
                )
        return self._answer(plan, f"Three sources agree about {topic}.")

    def _start(self, release: Release, task: str) -> Plan:
        run_id = f"{release.service.partition('-')[0]}-{self.random.getrandbits(40):010x}"
        return Plan(run_id, release, task, {"tier": self.random.choice(("free", "free", "pro"))})

    def _call_model(self, plan: Plan, median_seconds: float = 0.9) -> None:
        context = self.random.randint(1400, 2200) + 180 * len(plan.steps)
        written, cached = self.random.randint(40, 260), 1024 if plan.steps else 0
        plan.steps.append(ModelCall(self._around(median_seconds), context, written, cached))

    def _call_tool(self, plan: Plan, tool: Tool, args: dict[str, Any], result: object) -> None:
        self._call_model(plan)
        if self.random.random() < tool.failure_rate:
            error = self.random.choice(_ERRORS)
            plan.steps.append(ToolCall(tool, self._around(tool.median_seconds), args, error=error))
        plan.steps.append(ToolCall(tool, self._around(tool.median_seconds), args, result))

    def _answer(self, plan: Plan, answer: str) -> Plan:
        self._call_model(plan)
        plan.answer = answer
        return plan

    def _around(self, median: float) -> float:
        return median * self.random.lognormvariate(0, 0.4)

    def _decide_outcome(self, plan: Plan) -> None:
        """Failures come irregularly, but add up to the release's rate even over a short stretch."""
        release, chance = plan.release, self.random.random
        self._owed_failures[release] += 1 - release.completion
        had_trouble = any(isinstance(step, ToolCall) and step.error for step in plan.steps)
        if self._owed_failures[release] + had_trouble < self.random.uniform(0, 3):
            plan.user_verified = True if chance() < 0.85 else None
            return
        self._owed_failures[release] -= 1
        if chance() < 0.5:
            plan.user_verified = False
        else:
            plan.answer, plan.failure = None, "gave_up"
