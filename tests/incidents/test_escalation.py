from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keelwatch.incidents.paging.hours import Hours
from tests.support.events import loop
from tests.support.on_call import act, breach, configuration, detail, one_policy
from tests.support.pagerduty import API_KEY, WEBHOOK_SECRET
from tests.support.slack import SIGNING_SECRET

POLICY = """
routes:
  - escalation: payments
escalations:
  payments:
    steps:
      - notify: first
      - {after: 2m, notify: second}
      - {after: 5m, notify: [first, second]}
"""


@pytest.fixture
def escalating(wired, receiver, other):
    return lambda more, **options: wired(
        receiver.as_entry("first"), other.as_entry("second"), more=more, **options
    )


@pytest.mark.storage
def test_steps_keep_their_times_across_restarts(escalating, receiver, other):
    server = escalating(POLICY)
    incident = breach(server)
    server.restart(after=119)
    assert (receiver.types, other.types) == (["opened"], [])
    server.advance(1)
    assert other.types == ["opened"]
    server.restart(after=179)
    assert (receiver.types, other.types) == (["opened"], ["opened"])
    server.advance(1)
    server.advance(300)
    assert receiver.types == other.types == ["opened", "escalated"]
    assert [e["text"] for e in detail(server, incident)["timeline"] if e["kind"] == "paged"] == [
        "Paged second (payments, step 2)",
        "Paged first, second (payments, step 3)",
    ]


def test_steps_that_fell_due_in_downtime_page_each_channel_once(escalating, receiver, other):
    server = escalating(POLICY)
    breach(server)
    server.restart(after=600)
    server.advance(60)
    assert (receiver.types, other.types) == (["opened", "escalated"], ["opened"])


@pytest.mark.parametrize("side", ["the API", "Slack", "PagerDuty's webhook", "PagerDuty, polled"])
def test_an_acknowledgement_from_any_side_stops_it(wired, pagerduty, slack, other, side):
    way_back = {"api_key": API_KEY} if "polled" in side else {"webhook_secret": WEBHOOK_SECRET}
    server = wired(
        pagerduty.as_entry(**way_back),
        slack.as_bot("first", signing_secret=SIGNING_SECRET),
        other.as_entry("second"),
        more=POLICY.replace("notify: first", "notify: [first, pager]") + "    remind_every: 1m\n",
    )
    incident = breach(server)
    server.restart(after=10)
    if side == "the API":
        server.post(f"/v1/incidents/{incident['id']}/acknowledge")
    elif side == "Slack":
        slack.press(server, slack.posts[0], "Acknowledge")
    elif "polled" in side:
        pagerduty.alerts[0].status = "acknowledged"
    else:
        pagerduty.tell(server, pagerduty.alerts[0], "acknowledged")
    server.advance(330)
    assert detail(server, incident)["status"] == pagerduty.alerts[0].status == "acknowledged"
    assert other.requests == []
    assert [reply["text"].split()[0] for reply in slack.posts[0].replies] == ["Acknowledged"]


def test_reminders_repeat_until_somebody_answers(wired, receiver, pagerduty):
    policy = one_policy("remind_every: 58s, steps: [notify: [ops, pager]]")
    server = wired(receiver.as_entry(), pagerduty.as_entry(), more=policy)
    incident = breach(server)
    server.advance(3 * 58 - 1)
    act(server, incident, "acknowledge")
    server.advance(120)
    assert receiver.types == ["opened", "reminder", "reminder", "acknowledged"]
    assert pagerduty.actions == ["trigger", "acknowledge"]


def test_reminders_do_not_pile_up_behind_a_channel_that_is_down(wired, receiver):
    policy = one_policy("remind_every: 20s, steps: [notify: ops]")
    server = wired(receiver.as_entry(), more=policy)
    receiver.status = 500
    incident = breach(server)
    server.advance(200)
    assert [d["type"] for d in detail(server, incident)["deliveries"]] == [
        "incident.opened",
        "incident.reminder",
    ]


def test_a_step_waits_for_its_working_hours(escalating, receiver, other):
    # The clock starts on a Tuesday at 21:00 in Seoul.
    server = escalating("""
working_hours:
  office: {time_zone: Asia/Seoul, from: "9:00", to: "18:00"}
routes: [escalation: p]
escalations:
  p:
    steps:
      - {notify: first, during: office}
      - {notify: second, during: office, after: 1m}
""")
    breach(server)
    server.restart(after=12 * 3600 - 1)
    assert receiver.types == []
    server.advance(1)
    server.advance(59)
    assert (receiver.types, other.types) == (["opened"], [])
    server.advance(1)
    server.restart(after=86400)
    assert (receiver.types, other.types) == (["opened"], ["opened"])


def hours(zone="Europe/Berlin", **fields):
    return Hours.model_validate({"time_zone": zone, "from": "09:00", "to": "17:00"} | fields)


@pytest.mark.parametrize(
    ("fields", "moment", "is_inside"),
    [
        ({}, "2030-03-29T08:00", True),  # A Friday in winter time.
        ({}, "2030-03-29T07:59", False),
        ({}, "2030-04-01T07:00", True),  # The Monday after the clocks changed.
        ({}, "2030-04-01T15:00", False),
        ({}, "2030-03-30T12:00", False),
        ({"days": "Sat to Mon"}, "2030-03-31T07:00", True),
        ({"days": ["tue", "FRIDAY"], "from": "9am", "to": "5 pm"}, "2030-03-29T15:59", True),
        ({"holidays": ["2030-03-29"]}, "2030-03-29T12:00", False),
        ({"from": "22:00", "to": "06:00"}, "2030-03-30T04:00", True),  # Friday's night shift.
        ({"from": "22:00", "to": "06:00"}, "2030-04-01T02:00", False),
    ],
)
def test_working_hours(fields, moment, is_inside):
    now = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()
    assert hours(**fields).stretch_at(now).is_inside == is_inside


ZONES = {
    zone: hours(zone)
    for zone in ("America/Sao_Paulo", "Australia/Lord_Howe", "Europe/London", "Asia/Kathmandu")
}


@given(st.sampled_from(sorted(ZONES)), st.integers(1_500_000_000, 2_000_000_000))
def test_working_hours_agree_with_the_clock_on_the_wall(zone, now):
    wall = datetime.fromtimestamp(now, ZoneInfo(zone))
    stretch = ZONES[zone].stretch_at(now)
    assert stretch.is_inside == (wall.weekday() < 5 and 9 <= wall.hour < 17)
    assert stretch.start <= now < stretch.end
    assert ZONES[zone].stretch_at(stretch.end).is_inside != stretch.is_inside


ROUTES = """
routes:
  - match: {environment: staging}
    notify: []
  - match: {labels: {tier: enterprise}}
    notify: second
    continue: true
  - match: {service: "refund*", min_severity: critical}
    notify: first
  - match: {severity: [info, major]}
    notify: second
"""


def test_routing(escalating, receiver, other):
    server = escalating(ROUTES)
    cases = {
        "refund-a": ({}, ["first"]),
        "refund-b": ({"environment": "staging"}, []),
        "refund-c": ({"labels": {"tier": "enterprise"}}, ["first", "second"]),
        "search-a": ({"labels": {"tier": "enterprise"}}, ["second"]),
        "search-b": ({"labels": {"tier": "free"}}, ["first", "second"]),  # No route: everybody.
    }
    for service, (fields, expected) in cases.items():
        incident = breach(server, service, service=service, **fields)
        assert [
            d["channel"]
            for d in sorted(detail(server, incident)["deliveries"], key=lambda d: d["channel"])
        ] == expected
    manual = server.post(
        "/v1/incidents", {"title": "Odd", "service": "refund", "severity": "major"}
    )
    assert [delivery["channel"] for delivery in manual["deliveries"]] == ["second"]


@pytest.mark.storage
def test_a_run_that_joins_later_is_routed_by_its_own_labels(escalating, receiver, other):
    server = escalating(ROUTES)
    incident = breach(server, labels={"tier": "free"})
    server.advance(30)
    assert other.types == []
    server.send([*loop("big", labels={"tier": "enterprise"}), *loop("small")])
    server.tick()
    act(server, incident, "resolve")
    assert receiver.types == other.types == ["opened", "resolved"]


def test_a_step_added_by_a_reload_applies_to_open_incidents(escalating, receiver, other):
    server = escalating("routes: [notify: first]")
    breach(server)
    server.reconfigure(
        configuration(receiver.as_entry("first"), other.as_entry("second"), more=POLICY)
    )
    server.advance(120)
    assert (receiver.types, other.types) == (["opened"], ["opened"])
