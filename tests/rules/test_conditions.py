import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.rules.condition import Condition, InvalidConditionError, run_reader
from keelwatch.rules.run_signals import RUN_SIGNALS
from keelwatch.rules.units import Kind, parse_quantity
from keelwatch.rules.window_signals import WINDOW_SIGNALS
from keelwatch.runs.state import Run

RUN = Run(
    started_at=10,
    active_at=95,
    steps=10,
    tool_errors=3,
    input_tokens=60_000,
    cost_nanos=2_500_000_000,
    priced_calls=1,
    calls={"search": 4},
    labels={"tier": "gold"},
    scores={"faithfulness": (1, 0.7)},
)
UNKNOWN = "self_consistency_score < 0.4"
VALUES = {
    "steps > 9 and steps < 11 and steps == 10 and steps != 9": True,
    "steps > 20 or steps > 5 and steps < 8": False,
    "(steps > 20 or steps > 5) and not steps < 8": True,
    "STEPS > 5 AND NOT (Tokens <= 50k)": True,
    "2 + 3 * steps - 2 == 30 and -steps < 0 and steps - 4 - 3 == 3": True,
    "tool_errors / steps >= 30%": True,
    "cost >= $2.50 and cost / steps < $0.26": True,
    "duration == 1m30s and idle_time > 4999ms and idle_time < 0.1 minutes": True,
    "duration / idle_time == 18": True,
    'score("faithfulness") - 0.5 == 0.2': True,
    "calls('search') == 4 and calls('other') == 0": True,
    'label("tier") == "gold" and status != "waiting"': True,
    UNKNOWN: None,
    f"not {UNKNOWN}": None,
    f"{UNKNOWN} and steps > 5": None,
    f"{UNKNOWN} and steps > 50": False,
    f"{UNKNOWN} or steps > 5": True,
    f"steps > 50 or {UNKNOWN}": None,
    "steps / model_calls > 1": None,
    'label("region") != "eu"': None,
    'outcome == "failed" or user_verified': None,
}


@pytest.mark.parametrize(("text", "expected"), VALUES.items())
def test_a_condition_is_true_false_or_unknown(text, expected):
    assert Condition.parse(text).compile(run_reader)(RUN, 100) is expected


@pytest.mark.parametrize(
    ("text", "value", "kind"),
    [
        ("500ms", 0.5, Kind.DURATION),
        ("5m", 300, Kind.DURATION),
        ("1h30m", 5400, Kind.DURATION),
        ("10S", 10, Kind.DURATION),
        ("5M", 5e6, Kind.NUMBER),
        ("50k", 50_000, Kind.NUMBER),
        ("7%", 0.07, Kind.RATIO),
        ("$1.2k", 1200, Kind.MONEY),
    ],
)
def test_units(text, value, kind):
    assert parse_quantity(text) == (value, kind)


MISTAKES = {
    "tool_latency_p99 > 10": (19, "has no unit. Write it like 10s"),
    "10 < duration": (0, "has no unit"),
    "cost > 2": (7, "$2.50"),
    "tokens > 5m": (9, "50k or 2M"),
    "steps > 80%": (8, "is a count, but 80% is a share"),
    "task_completion_rate < 80": (23, "Did you mean 80%?"),
    "steps > 10x": (8, "cannot read '10x'"),
    "step > 5": (0, "Did you mean 'steps'?"),
    "latency > 10s": (0, "_latency_p"),
    "steps > 5 and run_count > 3": (14, "about one run"),
    "steps = 5": (6, "Write =="),
    "steps > 5 && cost > $1": (10, "Write 'and'"),
    "1 < steps < 5": (10, "Join two comparisons"),
    "tokens > 50,000": (11, "50k"),
    "(steps > 5": (10, "a closing ')'"),
    "steps >": (7, "a signal or a value"),
    "": (0, "a signal or a value"),
    "steps": (0, "Compare it: steps > 20"),
    "1 > 0": (0, "reads no signal"),
    "score > 1": (0, "takes a name in quotes"),
    "steps(3) > 1": (0, "takes no argument"),
    'status == "faild"': (10, "Did you mean 'failed'?"),
    'label("tier") > 3': (0, "is text"),
    "cost * duration > 1": (5, "cannot multiply"),
    "earlier(steps) > 1": (0, "takes a window signal"),
    "burn_rate(99) > 1": (0, "under 100%"),
    "__import__('os')": (0, "unknown signal"),
    "not " * 900 + "user_verified": (3344, "more than 64 levels"),
    "(" * 5000: (0, "longer than 4000"),
}


@pytest.mark.parametrize("text", MISTAKES, ids=lambda text: text[:30])
def test_a_mistake_is_placed_and_explained(text):
    with pytest.raises(InvalidConditionError) as raised:
        Condition.parse(text)
    (problem,) = raised.value.problems
    offset, words = MISTAKES[text]
    assert words in str(problem)
    assert problem.offset == offset


def test_every_mistake_is_reported_at_once():
    with pytest.raises(InvalidConditionError) as raised:
        Condition.parse("duration > 10 or cost > 2")
    assert [problem.offset for problem in raised.value.problems] == [11, 24]


WORDS = [*RUN_SIGNALS, *WINDOW_SIGNALS, "earlier", "baseline"]
PIECES = ["(", ")", "(", ")", ",", "and", "or", "not", ">", "==", "+", "-", "*", "/", "true"]
VALUE_TEXTS = ["0", "5", "1d", "9%", "$1", '"x"', "9" * 39]
ATOMS = st.sampled_from(WORDS) | st.sampled_from(VALUE_TEXTS)
WELL_FORMED = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(PIECES[5:-1]), inner)
        | st.builds("{}({})".format, st.sampled_from([*WORDS[-2:], "score", "not", "-"]), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(WORDS[-2:]), inner, inner)
    ),
    max_leaves=5,
)


@settings(max_examples=1000)
@given(
    st.text() | WELL_FORMED | st.lists(ATOMS | st.sampled_from(PIECES), max_size=9).map(" ".join)
)
def test_the_parser_raises_nothing_but_its_own_errors(text):
    try:
        condition = Condition.parse(text)
    except InvalidConditionError as error:
        problems = error.problems
    else:
        if condition.is_about_a_run:
            assert condition.compile(run_reader)(RUN, 100) in (True, False, None)
        return
    assert all(0 <= problem.offset <= len(text) for problem in problems)
