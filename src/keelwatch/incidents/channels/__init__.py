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
    "slack": SlackWebhook,
    "apprise": Apprise,
}


class _Typed(BaseModel):
    type: Annotated[Literal["webhook", "pagerduty", "slack", "apprise"], AnyCase]


def _channel(entry: Any, info: ValidationInfo) -> Channel:
    """The type is read first, so that a mistake is reported for that kind of channel alone."""
    keys = (
        {key.lower(): value for key, value in entry.items()} if isinstance(entry, dict) else entry
    )
    kind = _BY_TYPE[_Typed.model_validate(keys).type]
    if kind is SlackWebhook and "url" not in keys and not keys.keys() & {"token", "channel"}:
        raise ValueError(
            "a Slack channel needs 'url' (an incoming webhook), or 'token' and 'channel'"
        )
    if kind is SlackWebhook and ("token" in keys or "url" not in keys):
        kind = SlackBot
    return kind.model_validate(entry, context=info.context)


AnyChannel = Annotated[
    Channel,
    PlainValidator(
        _channel, json_schema_input_type=Webhook | PagerDuty | SlackWebhook | SlackBot | Apprise
    ),
]
