"""One file for each kind of destination. A channel tries once; the sender does the retrying."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainValidator, ValidationInfo

from keelwatch.incidents.channels.apprise import Apprise
from keelwatch.incidents.channels.base import Channel
from keelwatch.incidents.channels.pagerduty import PagerDuty
from keelwatch.incidents.channels.slack import SlackBot, SlackWebhook
from keelwatch.incidents.channels.webhook import Webhook
from keelwatch.rules.sections import AnyCase

_BY_TYPE: dict[str, type[Channel]] = {
    "webhook": Webhook,
    "pagerduty": PagerDuty,
    "apprise": Apprise,
}


class _Typed(BaseModel):
    type: Annotated[Literal["webhook", "pagerduty", "slack", "apprise"], AnyCase]


def _channel(entry: Any, info: ValidationInfo) -> Channel:
    """The type is read first, so that a mistake is reported for that kind of channel alone."""
    keys = {k.lower(): value for k, value in entry.items()} if isinstance(entry, dict) else entry
    kind = _BY_TYPE.get(_Typed.model_validate(keys).type) or _kind_of_slack(keys)
    return kind.model_validate(entry, context=info.context)


def _kind_of_slack(keys: dict[str, Any]) -> type[Channel]:
    if "url" in keys and "token" in keys:
        raise ValueError("give either 'url' or 'token'. The address of Slack's API is 'api_url'")
    if "url" in keys:
        return SlackWebhook
    if not keys.keys() & {"token", "channel"}:
        raise ValueError("Slack needs 'url' (an incoming webhook), or 'token' and 'channel'")
    if keys.get("channel", "") is None:
        raise ValueError("'channel' is empty, since # starts a comment. Write it like \"#on-call\"")
    return SlackBot


AnyChannel = Annotated[
    Channel,
    PlainValidator(
        _channel, json_schema_input_type=Webhook | PagerDuty | SlackWebhook | SlackBot | Apprise
    ),
]
