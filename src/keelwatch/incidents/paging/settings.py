"""The sections of the configuration file that decide who hears of an incident."""

from pydantic import Field

from keelwatch.incidents.channels import AnyChannel
from keelwatch.rules.rulebook import Name, Rulebook


class PagingSections(Rulebook):
    channels: dict[Name, AnyChannel] = Field(default_factory=dict)
    """Where people hear of incidents, by name."""
