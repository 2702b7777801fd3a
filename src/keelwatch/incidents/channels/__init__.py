"""One file for each kind of destination. A channel tries once; the sender does the retrying."""

from typing import TypeAlias

from keelwatch.incidents.channels.webhook import Webhook

AnyChannel: TypeAlias = Webhook
