import json
from random import Random

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keelwatch.evaluation.faults import FaultInjector
from keelwatch.evaluation.generate.from_schema import SchemaSampler
from keelwatch.evaluation.scenarios import Fault, Scenario, dump_suite, load_suite
from keelwatch.sdk.tools import Call
from tests.support.commands import at, keelwatch
from tests.support.events import call, event, loop

BAD_FILES = {
    "empty.yaml": ("", "1:1: there is no scenario here"),
    "none.yaml": ("scenarios: []", "there is no scenario here"),
    "blank.jsonl": ("\n\n", "there is no scenario here"),
    "words.yaml": ("just words", "must hold 'key: value' lines"),
    "typo.yaml": ("scenarios:\n- name: a\n  input: x\n  expcet: y", "4:3: unknown key 'expcet'"),
    "listed.yaml": ("- name: a\n  input: x\n- name: b\n  inptu: y", "4:3: unknown key 'inptu'"),
    "twice.yaml": ("[{name: a, input: 1}, {name: a, input: 2}]", "2 scenarios are named 'a'"),
    "regex.yaml": ("[{name: a, input: 1, expect: {matches: (}}]", "not a regular expression"),
    "cut.jsonl": ('{"name": "a", "input": 1}\n\n{"name": ', "cut.jsonl:3:10: invalid JSON"),
    "zeros.yaml": ("[{name: a, input: 1, expect: 42.50}]", "in quotes"),
    "short.jsonl": ('{"name": "a", "input": 1}\n\n{"name": "b"}', "short.jsonl:3:1: input"),
}


@pytest.mark.parametrize(("name", "text", "words"), [(n, *v) for n, v in BAD_FILES.items()])
def test_a_bad_file_is_explained_and_never_passes(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    result = keelwatch("test", "--agent", "unused.py", "--scenarios", tmp_path / name)
    assert (result.exit_code, words in result.output) == (2, True), result.output


def test_input_keeps_its_types_and_defaults_merge(tmp_path):
    file = tmp_path / "suite.yaml"
    file.write_bytes(
        b"\xef\xbb\xbfDefaults: {expect: {max_steps: 3}}\r\nScenarios:\r\n"
        b"- {Name: 1, expect: 7, input: [12.5, '7', no, 007, true, 2027-01-02, '${HOME}']}\r\n"
    )
    name, [scenario] = load_suite(file)
    assert scenario.input == [12.5, "7", "no", "007", True, "2027-01-02", "${HOME}"]
    assert (name, scenario.expect.max_steps, scenario.expect.contains) == ("suite", 3, ("7",))


scalars = st.text() | st.integers(-(10**15), 10**15) | st.booleans() | st.sampled_from(["1e5", 0.5])
values = st.recursive(scalars, lambda x: st.lists(x) | st.dictionaries(st.text(), x), max_leaves=6)


@given(values, st.sampled_from([".yaml", ".json", ".jsonl"]))
def test_what_is_written_is_read_back(tmp_path_factory, value, suffix):
    file = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    file.write_text(dump_suite([Scenario(name="a", input=value)], suffix))
    assert load_suite(file)[1][0].input == value


def test_a_fault_strikes_only_the_calls_that_it_names():
    saboteur = FaultInjector([Fault(tool="get_*", kind="result", value=5, after=1, times=2)])
    stand_ins = [saboteur(Call(tool, {})) for tool in ("get_a", "put", "get_b", "get_a", "get_a")]
    assert [stand_in and stand_in() for stand_in in stand_ins] == [None, None, 5, 5, None]


EXAMPLES = """
- name: refund
  input: {message: "Please refund order {order}, it arrived broken", tier: gold}
  expect: {contains: "{amount}", tools: lookup}
  vary: {order: [A-1, B-2], amount: [10.5, 99]}
"""


@pytest.fixture
def generate(tmp_path):
    (tmp_path / "examples.yaml").write_text(EXAMPLES)

    def run(*words, **variables):
        result = keelwatch(
            "scenarios", "generate", *words, "-o", tmp_path / "made.yaml", **variables
        )
        assert result.exit_code == 0, result.output
        return load_suite(tmp_path / "made.yaml")[1]

    return run


def test_variations_are_seeded_distinct_and_still_right(generate, tmp_path):
    words = ("--examples", tmp_path / "examples.yaml", "--count", 200)
    made = generate(*words)
    assert made == generate(*words) != generate(*words, "--seed", 1)
    assert len({json.dumps([one.input, str(one.faults)]) for one in made}) == 200
    assert 40 < sum(bool(one.faults) for one in made) < 120
    for scenario in made:
        amount = "10.5" if "A-1," in scenario.input["message"] else "99"
        is_lasting = any(fault.times == "always" for fault in scenario.faults)
        assert scenario.expect.contains == (() if is_lasting else (amount,))
        assert scenario.input["tier"] == "gold"
        assert {fault.tool for fault in scenario.faults} <= {"lookup"}


def test_a_paraphrase_must_keep_the_identifiers(generate, model, tmp_path):
    words = ("--examples", tmp_path / "examples.yaml", "--count", 3, *model.options)
    model.reply = lambda _: json.dumps({"paraphrase": f"A-1 or B-2, take {len(model.prompts)}"})
    assert [one.input["message"] for one in generate(*words)][1:] == [
        "A-1 or B-2, take 1",
        "A-1 or B-2, take 2",
    ]
    model.reply = lambda _: '{"paraphrase": "I want my money"}'
    assert keelwatch("scenarios", "generate", *words).exit_code == 2


SCHEMA = {
    "type": "object",
    "required": ["order", "amount", "lines"],
    "additionalProperties": False,
    "properties": {
        "order": {"type": "string", "pattern": "^[A-C]-[0-9]{4}$"},
        "amount": {"type": "number", "exclusiveMinimum": 0, "maximum": 500},
        "email": {"type": "string", "format": "email"},
        "note": {"anyOf": [{"type": "null"}, {"type": "string", "maxLength": 20}]},
        "lines": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/line"}},
    },
    "$defs": {
        "line": {
            "allOf": [{"required": ["count"]}],
            "properties": {
                "count": {"type": "integer", "minimum": 5, "multipleOf": 5},
                "parts": {"type": "array", "items": {"$ref": "#/$defs/line"}},
            },
        }
    },
}


def test_inputs_fit_the_schema_and_reach_its_edges(generate, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    inputs = [one.input for one in generate("--schema", tmp_path / "schema.json")]
    jsonschema.validate(inputs, {"items": SCHEMA, "minItems": 50, "$defs": SCHEMA["$defs"]})
    assert {0.01, 500} <= {one["amount"] for one in inputs}
    assert inputs == [one.input for one in generate("--schema", tmp_path / "schema.json")]
    assert sorted(SchemaSampler({"enum": [1, 2]}, Random(1)).distinct(9)) == [1, 2]


BAD_SCHEMAS = {
    '{"type": "strnig"}': "$.type",
    '{"$ref": "other.json"}': "other.json is not in this file",
    '{"$ref": "#"}': "no value was found that fits",
    '{"type": "integer", "minimum": 5, "maximum": 1}': "no value was found that fits",
    '{"type": "array", "minItems": 1000000000}': "too large",
    "[]": "a schema is a JSON object",
}


@pytest.mark.parametrize(("text", "words"), BAD_SCHEMAS.items())
def test_a_bad_schema_is_explained(tmp_path, text, words):
    (tmp_path / "schema.json").write_text(text)
    result = keelwatch("scenarios", "generate", "--schema", tmp_path / "schema.json")
    assert (result.exit_code, words in result.output) == (2, True), result.output


def test_an_incident_becomes_scenarios_that_the_same_fault_fails(
    generate, evaluate, watch, tmp_path
):
    watch.send([event("run_started", "a/b", input={"order": 7}), *loop("a/b"), *loop("no input")])
    [scenario] = generate("--incident", watch.incidents()[0]["id"], **at(watch))
    assert scenario.input == {"order": 7}

    stubborn = """
        @watch.tool
        def lookup(id): return "found"

        def run(task):
            while lookup(task["order"]) == "none": pass
    """
    suite = json.loads(dump_suite([scenario], ".json"))
    assert "stuck_loop" in evaluate(stubborn, suite).problems["run-a/b"]


def test_a_stored_runs_passing_errors_are_replayed(generate, watch):
    steps = [call(args=1), call(args=2, error="reset"), call(args=2, error="reset"), call(args=2)]
    watch.send([event("run_started", input="hi"), *steps, event("run_finished", status="failed")])
    [scenario] = generate("--service", "refund", "--status", "failed", **at(watch))
    assert scenario.faults == (Fault(tool="lookup", message="reset", after=1, times=2),)
    assert scenario.expect.status == "completed"
