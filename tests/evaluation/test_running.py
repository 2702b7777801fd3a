import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.commands import at, keelwatch
from tests.support.process import KEELWATCH
from tests.support.releases import Traffic

EXAMPLES = Path(__file__).parents[2] / "examples"
MOODY = """
    @watch.tool
    def lookup(order): return "nothing"

    @watch.tool
    def stall(): time.sleep(60)

    async def run(task):
        print("noise on standard output")
        async with watch.run(run_id="always-the-same") as run:
            run.model_call(model="m", input_tokens=10, cost_usd=3 if task == "dear" else 0.01)
            lookup(1)
            while task == "loop": lookup(1)
            if task == "invent": run.unknown_tool("teleport")
            if task == "give up": run.fail("too hard")
            if task == "raise": raise KeyError("order\\x00")
            if task == "exit": os._exit(7)
            if task == "hang": stall()
        return {"answer": task, "amount": 12.5}
"""
CASES = {
    "fine": ({"expect": {"contains": "FINE", "fields": {"amount": 12.5}, "tools": "look*"}}, None),
    "wrong": ({"expect": {"equals": "right"}}, 'output: expected "right", got {'),
    "forbidden": ({"expect": {"not_tools": "lookup"}}, "tools: lookup must not be called"),
    "long": ({"expect": {"max_steps": 0}}, "max_steps: took 1 steps"),
    "over budget": ({"expect": {"max_cost": "$0.001"}}, "cost_spike: cost $0.01"),
    "loop": ({"allow": "loop_confirmed"}, "stuck_loop: lookup ×7"),
    "invent": ({}, "invented_tool: called teleport, which does not exist"),
    "allowed": ({"input": "invent", "allow": "invented_tool"}, None),
    "dear": ({}, "cost_spike: $3.00 is 300 times the median"),
    "give up": ({}, "status: the run did not complete (too hard)"),
    "meant to fail": ({"input": "give up", "expect": {"status": "failed"}}, None),
    "fault": ({"faults": [{"kind": "rate_limit"}]}, "raised ConnectionError: 429 Too Many"),
    "raise": ({"allow": "crash", "expect": {"status": "any"}}, "raised KeyError: 'order"),
    "exit": ({}, "the agent's process exited with code 7"),
    "hang": ({"timeout": "1s"}, "timed out after 1s, in a call of stall"),
}


def test_each_way_to_fail_is_named(evaluate, start, tmp_path):
    server, junit = start(), tmp_path / "reports/junit.xml"
    scenarios = [{"name": name, "input": name} | fields for name, (fields, _) in CASES.items()]
    result = evaluate(MOODY, scenarios, "--jobs", 2, "--junit", junit, **at(server))

    assert result.exit_code == 1
    expected = {name: words for name, (_, words) in CASES.items() if words}
    assert {
        n: text[: len(expected.get(n, text))] for n, text in result.problems.items()
    } == expected
    suite = ElementTree.parse(junit).find("testsuite")
    assert [case.get("name") for case in suite if len(case)] == list(expected)
    assert suite.get("failures") == str(len(expected))

    runs = server.every("/v1/runs", origin="evaluation")
    assert (len(runs), {run["release"] for run in runs}) == (2 * len(CASES), {"v1"})
    assert "running" not in {run["status"] for run in runs}
    server.advance(5)
    assert server.incidents() == server.every("/v1/releases") == []


def test_the_example_passes():
    agent, scenarios = EXAMPLES / "refund_under_test.py", EXAMPLES / "refund_scenarios.yaml"
    result = keelwatch("test", "--agent", agent, "--scenarios", scenarios, "-j", 1)
    assert (result.exit_code, "100% passed (4 of 4)" in result.output) == (0, True)


def test_a_hanging_agent_ends_with_the_command(tmp_path):
    (tmp_path / "agent.py").write_text("import time\ndef run(task): print('in'); time.sleep(99)")
    (tmp_path / "suite.yaml").write_text("[{name: a, input: 1}]")
    words = ("test", "--agent", "agent.py", "--scenarios", "suite.yaml", "--verbose")
    with subprocess.Popen([*KEELWATCH, *words], cwd=tmp_path, stderr=subprocess.PIPE) as command:
        assert command.stderr.readline() == b"in\n"
        command.kill()
        # The agent shares this pipe, which closes only once it has gone too.
        command.communicate(timeout=30)


UNUSABLE = {
    "import no_such_module": "ModuleNotFoundError: No module named 'no_such_module' (agent.py:5)",
    "os._exit(0)": "the agent's process exited with code 0",
    "def run(): pass": "run must take one argument",
    "def other(task): pass": "has no function named run or agent or main",
}


@pytest.mark.parametrize(("source", "words"), UNUSABLE.items())
def test_an_agent_that_cannot_be_loaded_never_passes(evaluate, source, words):
    result = evaluate(source, [{"name": "a", "input": 1}], "--threshold", 0)
    assert (result.exit_code, words in result.output) == (2, True), result.output


ORDERS = [{"name": name, "input": f"refund {name}-1001"} for name in "AB"]
ONLY_IN_A_NEW_PROCESS = (
    "a new process always gives the same prompt sizes, and a used one never does"
)
LEAKS = {
    "an earlier customer's order": (
        "seen = []\ndef run(task): seen.append(task); return seen[0]",
        {"B": "state_leak: used 'a-1001', which only the scenario 'A' was given"},
    ),
    "a growing prompt": (
        "seen = []\ndef run(task):\n seen.append(task)\n"
        " keelwatch.current_run().model_call(input_tokens=len(seen))",
        {"A": f"state_leak: {ONLY_IN_A_NEW_PROCESS}"},
    ),
    "an example that it knows itself": ("def run(task): return 'such as A-1001'", {}),
    "answers that are never the same": ("def run(task): return time.time()", {}),
    "state that it resets": (
        "seen = []\nreset = seen.clear\ndef run(task): seen.append(task); return seen",
        {},
    ),
}


@pytest.mark.parametrize(("source", "problems"), LEAKS.values(), ids=list(LEAKS))
def test_state_that_leaks(evaluate, source, problems):
    assert evaluate(source, ORDERS).problems == problems


def test_an_agent_may_be_given_a_new_process_each_time(evaluate):
    assert evaluate(LEAKS["an earlier customer's order"][0], ORDERS, "--isolate").problems == {}


RUBRIC = [
    {"name": "correct", "description": "The amount is right", "weight": 3, "key": True},
    {"name": "polite", "description": "It is polite"},
]
ECHO = "def run(task): return task"


def grades(correct, polite):
    def reply(prompt):
        score = correct if "The amount is right" in prompt else polite
        return f"Well:\n```json\n{json.dumps({'reason': 'because', 'score': score})}\n```"

    return reply


def test_a_key_criterion_is_held_to_production(evaluate, model, start, tmp_path):
    server, summary = start(), tmp_path / "summary.md"
    Traffic(server).send(20, {"v1": 1})
    pipeline = at(server) | {"KEELWATCH_TOKEN": server.token("agent")}

    def suite(expected):
        scenarios = [{"name": "a", "input": "x"}, {"name": "b", "input": "y", "expect": expected}]
        return {"defaults": {"rubric": RUBRIC}, "scenarios": scenarios}

    model.reply = grades(1, 0.2)
    first = evaluate(ECHO, suite("y"), *model.options, **pipeline)
    assert (first.exit_code, first.data["report"]["scenarios"][0]["score"]) == (0, 0.8)

    model.reply = grades(0.8, 1)
    options = ("--release", "v2", "--threshold", "50%", "--summary", summary)
    assert evaluate(ECHO, suite("z"), *model.options, *options, **pipeline).exit_code == 1
    for words in (
        "50% passed (1 of 2) against 100% for v1",
        "the key criterion correct fell from 1.00 to 0.80",
        "- Newly failing: b",
    ):
        assert words in summary.read_text()
    Traffic(server, session_id="later").send(1, {"v2": 1})
    [kept] = Traffic(server).compare()["evaluations"]
    assert "Newly failing: b" in keelwatch("evaluations", "show", kept["id"], **at(server)).output
    assert server.new_project("other").http.get(f"/v1/evaluations/{kept['id']}").status_code == 404


def test_a_judge_that_fails_is_an_error_at_any_threshold(evaluate, model):
    replies = {
        "down": 500,
        "prose": "Looks good!",
        "high": '{"score": 7}',
        "truth": '{"score": true}',
    }
    model.reply = lambda prompt: next(r for name, r in replies.items() if f'"{name}"' in prompt)
    scenarios = [{"name": name, "input": name, "rubric": RUBRIC} for name in replies]
    assert "needs a model" in evaluate(ECHO, scenarios).output
    result = evaluate(ECHO, scenarios, *model.options, "--threshold", 0)
    assert result.exit_code == 2
    assert {one["status"] for one in result.data["report"]["scenarios"]} == {"error"}


def test_a_server_that_refuses_the_result_loses_nothing_and_passes_nothing(evaluate, start):
    server = start()
    viewer = at(server) | {"KEELWATCH_TOKEN": server.token("viewer")}
    result = evaluate(ECHO, ORDERS, **viewer)
    assert (result.exit_code, result.problems) == (2, {})
    assert not result.data["assessment"]["gate_passed"]


@pytest.mark.parametrize(("define", "wait"), [("def", ""), ("async def", "await ")])
def test_a_slow_fault_counts_towards_the_tools_timeout(evaluate, define, wait):
    agent = f"""
        @watch.tool(timeout=0.5)
        {define} lookup():
            return "found"

        {define} run(task):
            try:
                return {wait}lookup()
            except keelwatch.ToolTimeout:
                return "gave up"
    """
    cases = {"found": 0.01, "gave up": 30}
    scenarios = [
        {"name": said, "input": "", "expect": said, "faults": [{"kind": "slow", "delay": delay}]}
        for said, delay in cases.items()
    ]
    suite = {"defaults": {"allow": "tool_time_limit"}, "scenarios": scenarios}
    assert evaluate(agent, suite, "--isolate").problems == {}
