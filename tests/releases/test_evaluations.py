def submit(server, release, *statuses, **more):
    scenarios = [{"name": f"case {n}", "status": status} for n, status in enumerate(statuses)]
    report = {"service": "refund", "release": release, "suite": "s", "scenarios": scenarios}
    return server.post("/v1/evaluations", report | more)["assessment"]


def test_an_evaluation_that_could_not_be_judged_is_the_baseline_only_if_there_is_no_other(watch):
    submit(watch, "v1", "error", "error")
    assert submit(watch, "v2", "passed", "failed", baseline="v1")["newly_passing"] == ["case 0"]
    submit(watch, "v1", "passed", "passed")
    submit(watch, "v1", "error", "error")
    assert submit(watch, "v2", "passed", "failed", baseline="v1")["newly_failing"] == ["case 1"]
