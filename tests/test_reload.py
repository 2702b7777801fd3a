from tests.support.events import THREE_RULES, call, loop, one_rule


def rule_names(watch):
    return [rule["name"] for rule in watch.get("/v1/rules")["items"]]


def test_a_changed_file_takes_over_and_a_removed_rule_resolves_its_incidents(watch, receiver):
    watch.send(loop())
    assert watch.get("/v1/rules")["items"][0].items() >= {"state": "firing", "firings": 1}.items()
    watch.config_file.write_text(one_rule("steps > 7", severity="info") + receiver.as_channel())
    watch.tick()
    watch.tick()
    assert watch.send(call())["directives"] == [], "the removed rule's kill is withdrawn"
    assert [(i["rule"], i["resolution"]) for i in watch.incidents()] == [
        ("rule", None),
        ("stuck_loop", "rule_removed"),
    ]
    assert receiver.types == ["opened", "resolved"]


def test_a_bad_file_leaves_the_old_rules_running_and_says_so(watch):
    for text, problem in (
        (one_rule("stps > 1"), "keelwatch.yaml:3:17: unknown signal"),
        ("", "is empty"),
    ):
        watch.reconfigure(text)
        assert problem in watch.get("/v1/rules")["problem"]
        assert rule_names(watch) == ["stuck_loop", "tool_timeout", "hallucination_detected"]
    assert len(watch.send(loop())["directives"]) == 1
    watch.reconfigure(THREE_RULES)
    assert watch.get("/v1/rules")["problem"] is None


def test_mending_a_new_projects_file_brings_the_main_file_into_force(watch):
    team, file = watch.new_project("team"), watch.config_file.with_name("team.yaml")
    watch.reconfigure("projects: {team: team.yaml}")
    for text, problem in ((one_rule("stps > 1"), "cannot read"), (one_rule("steps > 1"), "stps")):
        assert problem in watch.get("/v1/rules")["problem"]
        file.write_text(text)
        watch.tick()
        watch.tick()
    assert (watch.get("/v1/rules")["problem"], rule_names(team)) == (None, ["rule"])
