import re
from pathlib import Path

import pytest

from keelwatch.config import Config
from keelwatch.rules import yaml_file

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:apprise")

DOCS = Path(__file__).parents[2] / "docs"
OPS = "channels: {ops: {type: webhook, url: 'https://example.com'}}\n"


def channel(*lines):
    return "channels:\n  a:\n" + "".join(f"    {line}\n" for line in lines)


def bot(*lines):
    return channel("type: slack", "token: x", *lines)


def step(fields):
    return OPS + f"escalations:\n  a:\n    steps: [{{notify: ops, {fields}}}]"


def hours(zone="UTC", start="9:00", days="mon"):
    lines = f"time_zone: {zone}", f"from: {start}", "to: 17:00", f"days: {days}"
    return "working_hours:\n  office:\n" + "".join(f"    {line}\n" for line in lines)


MISTAKES = [
    (channel("type: pagerdoty"), "3:11", "Did you mean 'pagerduty'?"),
    (channel("url: x"), "2:3", "'type' is missing"),
    ("channels:\n  a: slack", "2:6", "a must hold 'key: value' lines"),
    (channel("type: pagerduty", "routing_kee: x"), "4:5", "Did you mean 'routing_key'?"),
    (channel("type: pagerduty", "routing_key: x", "poll_every: 5s"), "2:3", "needs an api_key"),
    (channel("type: slack"), "2:3", "Slack needs 'url'"),
    (channel("type: slack", "url: hooks.slack.com/x"), "4:10", "not a web address"),
    (channel("type: apprise", "url: pigeon://loft"), "4:10", "Apprise cannot use this URL"),
    (channel("type: webhook", "url: http://h", "secret: whsec_?"), "5:13", "must be base64"),
    (bot(), "2:3", "'channel' is missing"),
    (bot("channel: #ops"), "2:3", "# starts a comment"),
    (bot("channel: c", "url: http://h"), "2:3", "either 'url' or 'token'"),
    (bot("channel: c", "operators: '@ana'"), "6:16", "not a Slack member ID"),
    (OPS + "routes:\n  - notify: [ops, opps]", "3:19", "Did you mean 'ops'?"),
    (OPS + "routes:\n  - escalation: night", "3:17", "nothing under 'escalations'"),
    (OPS + "routes:\n  - match: {service: a}", "3:5", "either 'notify'"),
    (OPS + "routes:\n  - {match: {severity: high}, notify: ops}", "3:24", "cannot be 'high'"),
    (step("after: 10"), "4:34", "not a length of time"),
    (step("during: x"), "4:35", "nothing under 'working_hours'"),
    (hours(zone="Europe/Berln"), "3:16", "Did you mean 'Europe/Berlin'?"),
    (hours(start="25:00"), "4:11", "not a time of day"),
    (hours(days="mon-fry"), "6:11", "'fry' is not a day"),
    ("outbreak_share: 20", "1:17", "not a share"),
    ("heartbeat: {url: 'https://example.com', every: 0s}", "1:48", "1s or longer"),
]


def load(text, variables=None):
    return yaml_file.load(text, Config, name="k.yaml", variables=variables or {})


@pytest.mark.parametrize(("text", "place", "fix"), MISTAKES, ids=[fix for *_, fix in MISTAKES])
def test_a_mistake_is_reported_once_with_its_place_and_its_fix(text, place, fix):
    with pytest.raises(yaml_file.FileError) as raised:
        load(text)
    [line] = str(raised.value).splitlines()
    assert line.startswith(f"k.yaml:{place}: ")
    assert fix in line


def test_letter_case_does_not_matter():
    entry = "{TYPE: Slack, Token: x, Channel: c, Operators: u0ana}"
    config = load(f"Channels:\n  Ops: {entry}\nRoutes: [Notify: Ops]")
    assert (config.channels["Ops"].operators, config.routes[0].notify) == (("U0ANA",), ("Ops",))


@pytest.mark.parametrize("page", ["on-call.md", "channels.md"])
def test_the_examples_in_the_docs_load(page):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)", "".join(examples)), "https://example.com")
    variables["MAIL_PASSWORD"] = "secret"
    assert len([load(example, variables) for example in examples]) >= 3
