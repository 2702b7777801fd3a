import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.support.commands import at, keelwatch
from tests.support.events import THREE_RULES, finished, loop, one_rule

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(text):
    Path("keelwatch.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return keelwatch("rules", "check")


def test_init_writes_a_file_that_passes_its_own_schema():
    assert keelwatch("init").exit_code == 0
    assert keelwatch("rules", "check").exit_code == 0
    schema = json.loads(Path("keelwatch.schema.json").read_text())
    written = yaml.safe_load(Path("keelwatch.yaml").read_text())
    jsonschema.validate(written, schema)
    written["incidents"]["stuck_loop"]["severty"] = "major"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(written, schema)
    assert "exists" in keelwatch("init").output


def test_check_reports_every_problem_with_its_place_and_a_fix():
    result = check("""\
incidents:
  slow:
    condition: "tool_latency_p99 > 10"
    severity: majr
  typo:
    condition: step > 5
    severty: major
    action: kill
  slow: {}
  drastic:
    condition: run_count > 5
    severity: info
    action: kill_agent
    for: 5
chanels: {}
""")
    expected = [
        ("3:36", "10 has no unit. Write it like 10s"),
        ("4:15", "Did you mean 'major'?"),
        ("6:16", "Did you mean 'steps'?"),
        ("7:5", "Did you mean 'severity'?"),
        ("8:13", "Did you mean 'kill_agent'?"),
        ("9:3", "already set on line 2"),
        ("13:13", "kill_agent acts on one run"),
        ("14:10", "Write it like 30s"),
        ("15:1", "Did you mean 'channels'?"),
    ]
    assert result.exit_code == 1
    for line, (place, words) in zip(result.output.splitlines(), expected, strict=True):
        assert line.startswith(f"keelwatch.yaml:{place}: ")
        assert words in line


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)
BROKEN = {
    "incidents:\n\ta: b": "2:1: invalid YAML: a tab",
    'incidents:\n  a:\n    condition: "steps > 5\n': "3:16: invalid YAML",
    "incidents:\n": "'incidents' is empty",
    "incidents:\xa0\n  a: b": "no-break space",
    "- a": "must hold 'key: value' lines",
    "incidents: {a: {severity: info}}": "'condition' is missing",
    one_rule("steps > 5", window="5m"): "window has no effect",
    one_rule("spend > $5", window="5 runs"): "only signals about runs",
    one_rule('rate("fast") < 5%'): "no rate is named 'fast'",
    one_rule("steps > 5", summary="'{agnt}'"): "unknown placeholder",
    one_rule("steps > 5", action="rollback_steps(0)"): "needs a number of steps",
    "rates: {a: run_count > 3}": "takes run signals",
    BOMB: "aliases included",
    "a: " + "[" * 5000: "levels",
    THREE_RULES.encode("utf-16"): "not UTF-8",
}


@pytest.mark.parametrize("text", BROKEN, ids=list(BROKEN.values()))
def test_check_explains_a_broken_file(text):
    result = check(text)
    assert (result.exit_code, BROKEN[text] in result.output) == (1, True), result.output


def test_a_file_as_people_save_it_is_read_alike():
    text = THREE_RULES.replace("severity: critical", "Severity: CRITICAL").replace(
        "kill_agent", "Kill_Agent"
    )
    assert check(b"\xef\xbb\xbf" + text.replace("\n", "  \r\n\r\n").encode()).output.endswith(
        "ok, 3 rules\n"
    )


def test_check_needs_no_secrets():
    result = check(THREE_RULES + "channels: {ops: {type: webhook, url: '${NOT_SET_HERE}'}}")
    assert (result.exit_code, "NOT_SET_HERE is not set" in result.output) == (0, True)


def test_check_reads_the_files_of_projects_even_without_the_secrets():
    Path("team.yaml").write_text(one_rule("step > 5"))
    result = check("projects: {team: team.yaml}\nchannels: {a: {type: webhook, url: '${NOT_SET}'}}")
    assert (result.exit_code, "team.yaml:3:" in result.output) == (1, True)


def test_the_example_rule_tests_pass():
    result = keelwatch("rules", "test", EXAMPLES / "rule-tests.yaml")
    assert (result.exit_code, result.output.splitlines()[-1]) == (0, "3 passed, 0 failed")


def test_rule_tests_say_how_they_failed():
    Path("tests.yaml").write_text("""
tests:
  - name: late
    only: stuck_loop
    events: &loop [{type: tool_call, tool: t, args: 1, result: 1, repeat: 7}]
    expect: [{rule: stuck_loop, step: 5}]
  - {name: surprise, events: *loop, expect: [loop_suspected, loop_confirmed, hung_tool]}
  - {name: hang, events: [{type: tool_started, tool: t}, {wait: 11m}], expect: hung_tool}
  - {name: typo, events: *loop, expect: stuck_lop}
  - {name: verdict, events: *loop, only: release_regression, expect: []}
""")
    result = keelwatch("rules", "test", "tests.yaml")
    assert (result.exit_code, result.output.splitlines()[-1]) == (1, "1 passed, 4 failed")
    for words in (
        "at step 7, not 5",
        "hung_tool did not fire",
        "stuck_loop fired unexpectedly",
        "'stuck_loop'?",
        "release_regression cannot be tested",
    ):
        assert words in result.output


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "'tests' is missing"),
        ("tests: []", "nothing could fail"),
        (
            "tests: [{name: a, expect: [], events: [{type: score, name: s, valeu: 1}]}]",
            "Did you mean 'value'?",
        ),
        (
            "tests: [{name: a, expect: [], events: [{type: score, name: s, value: low}]}]",
            "Expected `float`",
        ),
    ],
)
def test_a_bad_test_file_never_passes(text, words):
    Path("tests.yaml").write_text(text)
    result = keelwatch("rules", "test", "tests.yaml")
    assert (result.exit_code, words in result.output) == (2, True), result.output


def test_backtest_sends_the_rules_of_a_file_and_none_of_its_secrets(watch):
    watch.send([*loop(times=4), finished()])
    Path("new.yaml").write_text(
        one_rule("steps > 3", action="kill_agent") + "channels: {a: {url: '${NOT_SET_HERE}'}}"
    )
    result = keelwatch("rules", "backtest", "new.yaml", **at(watch))
    assert "1 run would have been killed, of which 1 went on to complete (r)." in result.output


def test_backtest_reads_a_file_and_names_its_bad_lines():
    lines = [*loop("a", 9), finished("a", "failed"), {"type": "?"}, *loop("b", service="other")]
    Path("runs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = keelwatch("rules", "backtest", "--file", "runs.jsonl", "--service", "refund", "--json")
    assert "runs.jsonl:11: " in result.stderr
    assert (
        json.loads(result.stdout).items() >= {"runs": 1, "runs_killed": 1, "steps_saved": 2}.items()
    )
    assert keelwatch("rules", "backtest", "--file", "missing.jsonl").exit_code == 2
