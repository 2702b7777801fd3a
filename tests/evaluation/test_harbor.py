import json
from pathlib import Path

import pytest

from tests.support.commands import at, keelwatch

SHARED = Path(__file__).parents[3] / "shared/data/harbor"
TRAJECTORY = {
    "schema_version": "ATIF-v1.4",
    "session_id": "s",
    "agent": {"name": "solver", "version": "1"},
    "steps": [
        {"step_id": 1, "source": "user", "message": "Fix it"},
        {
            "step_id": 2,
            "source": "agent",
            "message": "",
            "tool_calls": [{"tool_call_id": "c", "function_name": "bash", "arguments": {}}],
        },
    ],
}


def trial(job, name, reward=None, error=None):
    result = {
        "task_name": name.partition("__")[0],
        "trial_name": name,
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": error and {"exception_type": error, "exception_message": "it broke"},
    }
    (job / name / "agent").mkdir(parents=True)
    (job / name / "result.json").write_text(json.dumps(result))
    (job / name / "agent/result.json").write_text("a task's own output")
    return result


def imported(path, *words, **variables):
    names = ("-s", "solver", "--release", "v1", "--json")
    result = keelwatch("evaluations", "import", path, *names, *words, **variables)
    return result.exit_code, json.loads(result.stdout) if result.stdout else result.output


@pytest.mark.storage
def test_a_job_is_kept_with_its_trajectories(start, tmp_path):
    server, job = start(), tmp_path / "job"
    trials = [
        trial(job, "a__1", 1),
        trial(job, "a__2", 0.6),
        trial(job, "b__1", None, "AgentTimeoutError"),
    ]
    (job / "result.json").write_text(json.dumps({"n_total_trials": 3, "trial_results": trials}))
    (job / "a__1/agent/trajectory.json").write_text(json.dumps(TRAJECTORY))

    code, result = imported(job, **at(server))
    scenarios = result["report"]["scenarios"]
    assert (code, [(one["name"], one["status"]) for one in scenarios]) == (
        0,
        [("a", "passed"), ("a #2", "failed"), ("b", "failed")],
    )
    run = server.run(scenarios[0]["run_id"])
    assert (run["service"], run["release"], run["tool_calls"]) == ("solver", "v1", 1)

    words = ("--release", "v2", "--baseline", "v1", "--pass-reward", 0.5, "--threshold", 0.9)
    code, result = imported(job, *words, **at(server))
    assert (code, result["assessment"]["newly_passing"]) == (1, ["a #2"])
    assert [one["release"] for one in server.every("/v1/evaluations", limit=1)] == ["v2", "v1"]


def test_a_trial_that_was_never_verified_is_an_error(tmp_path):
    trial(tmp_path, "a__1", None, "EnvironmentStartTimeoutError")
    code, result = imported(tmp_path, "--local")
    assert (code, result["report"]["scenarios"][0]["status"]) == (2, "error")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "is not a Harbor result"),
        ('{"trial_name": "a"}', "no task_name"),
        ("{}", "holds no result.json of a trial"),
    ],
)
def test_other_files_are_refused(tmp_path, text, words):
    (tmp_path / "result.json").write_text(text)
    code, output = imported(tmp_path, "--local")
    assert (code, words in output) == (2, True)


@pytest.mark.skipif(not SHARED.exists(), reason="the real trial is kept outside the project")
def test_a_real_trial():
    [scenario] = imported(SHARED, "--local")[1]["report"]["scenarios"]
    assert (scenario["status"], scenario["score"], round(scenario["seconds"])) == (
        "failed",
        0.4417,
        166,
    )
